//! Commands joined by `&&` and `|`, run without a shell.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;
use std::time::{Duration, Instant};

use stockade_sandbox::{Command, Error, Exit, Result, Sandbox, Stdio, Tap};

use crate::split::stages;

/// Commands joined by `&&` and `|`, as a check is written. No shell runs: the line is split as by
/// [`split`](crate::split), and every stage's status counts.
///
/// ```
/// use stockade_harness::Pipeline;
/// use stockade_sandbox::{Policy, Sandbox};
///
/// # if !cfg!(target_os = "linux") { return Ok(()); }
/// let check: Pipeline = "echo built && false | cat && echo unreached".parse()?;
/// let mut log = Vec::new();
/// let ran = check.run(&Sandbox::start(&Policy::default())?, None, |_| {}, &mut log)?;
/// assert_eq!(log, b"built\n");
/// assert_eq!(ran.decisive().0, ["false"]);
/// # Ok::<(), stockade_sandbox::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pipeline {
    line: String,
    groups: Vec<Vec<Vec<String>>>,
}

/// How the stages of a [`Pipeline`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the pipeline may have failed"]
pub struct PipelineExit {
    /// Never empty.
    stages: Vec<(Vec<String>, Exit)>,
}

impl FromStr for Pipeline {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        Ok(Self {
            line: line.trim().to_owned(),
            groups: stages(line)?,
        })
    }
}

impl Pipeline {
    /// Each stage's arguments, the program first.
    pub fn stages(&self) -> impl Iterator<Item = &[String]> {
        self.groups.iter().flatten().map(Vec::as_slice)
    }

    /// The same line, with each stage's words changed.
    pub(crate) fn adjusted(&self, change: impl FnMut(&mut Vec<String>)) -> Self {
        let mut adjusted = self.clone();
        adjusted.groups.iter_mut().flatten().for_each(change);
        adjusted
    }

    /// Whether the two differ at most in their quotes and spaces.
    pub fn has_same_words(&self, other: &Self) -> bool {
        self.groups == other.groups
    }

    /// Refuses the pipeline unless every stage's program is in the list, spelled exactly so. An
    /// empty list allows nothing.
    pub fn only(self, programs: &[impl AsRef<str>]) -> Result<Self> {
        let unlisted = self
            .stages()
            .find(|stage| !programs.iter().any(|program| program.as_ref() == stage[0]))
            .map(|stage| stage[0].clone());
        match unlisted {
            Some(program) => Err(Error::refused(format!(
                "`{self}` runs {program}, which is not among the allowed programs; list it, or change the line"
            ))),
            None => Ok(self),
        }
    }

    /// Runs the stages until one fails, within `timeout` for them all. `prepare` gives each its
    /// environment, folder and filter. Their errors and each last stage's output go to `log`.
    pub fn run(
        &self,
        sandbox: &Sandbox,
        timeout: Option<Duration>,
        prepare: impl Fn(&mut Command),
        log: &mut dyn Write,
    ) -> Result<PipelineExit> {
        let began = Instant::now();
        let mut ran = PipelineExit { stages: Vec::new() };
        for group in &self.groups {
            let (mut children, mut taps) = (Vec::new(), Vec::new());
            let mut input = Stdio::null();
            for (index, stage) in group.iter().enumerate() {
                let mut command = sandbox.command(&stage[0]);
                prepare(command.args(&stage[1..]));
                if let Some(timeout) = timeout {
                    command.timeout(timeout.saturating_sub(began.elapsed()));
                }
                let pipe = || io::pipe().map_err(|cause| Error::io("make a pipe", cause));
                let (our_log, their_log) = pipe()?;
                let their_log = Stdio::from(their_log);
                command.stdin(std::mem::replace(&mut input, Stdio::null()));
                command.stdout(their_log.clone()).stderr(their_log);
                if index + 1 < group.len() {
                    let (next_input, output) = pipe()?;
                    input = next_input.into();
                    command.stdout(output);
                }
                let child = command.spawn_unmetered()?;
                taps.push(child.tap(our_log, 0)?);
                children.push(child);
            }
            Tap::pump(taps, &mut [&mut *log])?;
            for (stage, mut child) in group.iter().zip(children) {
                let exit = child.wait()?;
                child.finish_output(&exit, &mut [&mut *log]);
                ran.stages.push((stage.clone(), exit));
            }
            if !ran.success() {
                break;
            }
        }
        Ok(ran)
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.line)
    }
}

impl PipelineExit {
    /// Whether every stage ran and succeeded.
    pub fn success(&self) -> bool {
        self.stages.iter().all(|(_, exit)| exit.success())
    }

    /// The stages that ran, in order.
    pub fn stages(&self) -> impl Iterator<Item = (&[String], Exit)> {
        self.stages
            .iter()
            .map(|(stage, exit)| (stage.as_slice(), *exit))
    }

    /// The stage that says most about the result: one that hit a limit, else the last that failed,
    /// else the last.
    pub fn decisive(&self) -> (&[String], Exit) {
        let weight = |(_, exit): &(_, Exit)| (exit.limit.is_some(), !exit.success());
        self.stages()
            .max_by_key(weight)
            .expect("a pipeline has a stage")
    }
}
