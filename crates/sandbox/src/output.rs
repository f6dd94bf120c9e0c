//! Runs a command to its end, and keeps or streams its output.

use crate::{Command, Exit, Result, Tap, stdio::pipe};
use std::{io::Write, sync::Arc};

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
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let exit = self.stream_capped(&mut [&mut stdout, &mut stderr], Some(self.output_cap()))?;
        Ok(Output {
            exit,
            stdout,
            stderr,
        })
    }

    /// Runs the command to its end, and passes on what it writes as it comes. If a writer fails,
    /// the command finds that stream closed.
    pub fn stream(&mut self, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<Exit> {
        self.stream_capped(&mut [stdout, stderr], self.shared.jail.report.limits.output)
    }

    pub(crate) fn output_cap(&self) -> u64 {
        self.shared.jail.report.limits.output.unwrap_or(DEFAULT_CAP)
    }

    fn stream_capped(&mut self, sinks: &mut [&mut dyn Write; 2], cap: Option<u64>) -> Result<Exit> {
        let ((our_stdout, stdout), (our_stderr, stderr)) = (pipe()?, pipe()?);
        let mut child = self.launch([self.streams[0].open(0)?.0, stdout, stderr])?;
        child.meter = Arc::new(self.meter(cap));
        Tap::pump(
            vec![child.tap(our_stdout, 0)?, child.tap(our_stderr, 1)?],
            sinks,
        )?;
        let exit = child.wait()?;
        child.finish_output(&exit, sinks);
        Ok(exit)
    }
}
