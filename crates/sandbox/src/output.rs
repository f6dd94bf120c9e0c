//! Runs a command to its end, and keeps or streams its output.

use crate::{Child, Command, Exit, Result, Tap};
use std::{io::Write, sync::Arc};
use stockade_jail::files::pipe;

/// What [`Command::output`] keeps when the policy sets no limit.
const DEFAULT_CAP: u64 = 16 << 20;

/// What a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Command {
    /// Runs the command to its end and keeps what it writes, whatever its output was set to.
    ///
    /// Past the policy's output limit, or 16 MiB if there is none, the command is ended and the
    /// result names [`Limit::Output`](crate::Limit::Output).
    pub fn output(&mut self) -> Result<Output> {
        self.start_tapped(Some(self.output_cap()))?.output()
    }

    /// Runs the command to its end, and passes on what it writes as it comes. If a writer fails,
    /// the command finds that stream closed.
    pub fn stream(&mut self, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<Exit> {
        let tapped = self.start_tapped(self.shared.jail.report.limits.output)?;
        tapped.stream(&mut [stdout, stderr])
    }

    pub(crate) fn output_cap(&self) -> u64 {
        self.shared.jail.report.limits.output.unwrap_or(DEFAULT_CAP)
    }

    pub(crate) fn start_tapped(&self, cap: Option<u64>) -> Result<Tapped> {
        let (our_stdout, stdout) = pipe()?;
        let (our_stderr, stderr) = pipe()?;
        let mut child = self.launch([self.streams[0].open(0)?.0, stdout, stderr])?;
        child.meter = Arc::new(self.meter(cap));
        let taps = vec![child.tap(our_stdout, 0)?, child.tap(our_stderr, 1)?];
        Ok(Tapped { child, taps })
    }
}

/// A running command whose output waits to be read.
pub(crate) struct Tapped {
    pub(crate) child: Child,
    taps: Vec<Tap>,
}

impl Tapped {
    pub(crate) fn output(self) -> Result<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let exit = self.stream(&mut [&mut stdout, &mut stderr])?;
        Ok(Output {
            exit,
            stdout,
            stderr,
        })
    }

    fn stream(mut self, sinks: &mut [&mut dyn Write; 2]) -> Result<Exit> {
        Tap::pump(self.taps, sinks)?;
        let exit = self.child.wait()?;
        self.child.finish_output(&exit, sinks);
        Ok(exit)
    }
}
