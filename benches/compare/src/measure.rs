//! Taking turns, checking that both sides did the same, and reading peak memory.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// What a row is given.
pub(crate) struct Bench {
    size: f64,
    effort: f64,
    /// Shared by the rows of one run, and removed after the last.
    pub(crate) scratch: PathBuf,
}

/// What a row found.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Figures {
    /// In the row's unit: seconds or bytes.
    pub(crate) ours: f64,
    pub(crate) peer: Option<f64>,
    /// The most bytes that our side had resident.
    pub(crate) peak: u64,
}

/// One side's turn: how long it took, and evidence of the work that it did.
pub(crate) struct Turn<T> {
    pub(crate) took: Duration,
    pub(crate) work: T,
}

impl<T> Turn<T> {
    pub(crate) fn time(work: impl FnOnce() -> Result<T>) -> Result<Self> {
        let began = Instant::now();
        let work = work()?;
        let took = began.elapsed();
        Ok(Self { took, work })
    }

    /// Gathers the evidence with the clock stopped.
    pub(crate) fn then<U>(self, gather: impl FnOnce(T) -> Result<U>) -> Result<Turn<U>> {
        let (took, work) = (self.took, gather(self.work)?);
        Ok(Turn { took, work })
    }
}

impl Bench {
    pub(crate) fn new(size: f64, effort: f64, scratch: &Path) -> Self {
        let scratch = scratch.to_owned();
        Self {
            size,
            effort,
            scratch,
        }
    }

    /// A row's `usual` size, as this run wants it.
    pub(crate) fn sized(&self, usual: usize) -> usize {
        times(usual, self.size)
    }

    /// Gives each side's median time. They take turns at going first, so that neither always finds
    /// the caches warm. It is an error if a turn's work is not the `expected` one.
    pub(crate) fn race<T: PartialEq + Debug>(
        &self,
        usual_rounds: usize,
        expected: &T,
        mut ours: impl FnMut() -> Result<Turn<T>>,
        mut peer: impl FnMut() -> Result<Turn<T>>,
    ) -> Result<Figures> {
        let mut seconds = [Vec::new(), Vec::new()];
        for round in 0..times(usual_rounds, self.effort) {
            for side in [round % 2, 1 - round % 2] {
                let name = ["our side", "the peer"][side];
                let Turn { took, work } = if side == 0 { ours() } else { peer() }.context(name)?;
                ensure!(work == *expected, "{name} did {work:?}, not {expected:?}");
                seconds[side].push(took.as_secs_f64());
            }
        }
        let [ours, peer] = seconds.map(median);
        Ok(Figures {
            ours,
            peer: Some(peer),
            peak: own_memory("VmHWM")?,
        })
    }
}

pub(crate) fn times(usual: usize, factor: f64) -> usize {
    ((usual as f64 * factor).round() as usize).max(1)
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Bytes of this process: `VmHWM` is the most that were resident, and `VmRSS` those that are.
pub(crate) fn own_memory(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kibibytes.context("no such field")?.parse::<u64>()? << 10)
}

/// Runs a command that must succeed, with this process's output.
pub(crate) fn succeed(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).status();
    let status = status.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?}: {status}", command.get_program());
    Ok(())
}

/// What a command that must succeed printed, on its output and then on its error stream.
pub(crate) fn printed(command: &mut Command) -> Result<String> {
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    text_of(output.status.success(), output.stdout, output.stderr)
}

/// Like [`printed`], in a sandbox.
pub(crate) fn printed_inside(command: &mut stockade_sandbox::Command) -> Result<String> {
    let output = command.output()?;
    text_of(output.exit.success(), output.stdout, output.stderr)
}

fn text_of(success: bool, stdout: Vec<u8>, stderr: Vec<u8>) -> Result<String> {
    let text = String::from_utf8([stdout, stderr].concat())?;
    ensure!(success, "a command failed: {text}");
    Ok(text)
}

/// A program that `scripts/compare` built beside this one.
pub(crate) fn sibling(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.exists(), "{path:?} is not built; use scripts/compare");
    Ok(path)
}
