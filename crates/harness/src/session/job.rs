//! A command that runs on while the end of its output is kept.

use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, io};

use stockade_envguard::{RedactingWriter, Redactor};
use stockade_sandbox::{Child, Command, Exit, Stdio};

use crate::error::Result;
use crate::stderr_tail::StderrTail;

/// A background command. Dropping it ends the command and all that it started.
#[derive(Debug)]
pub struct Job {
    child: Child,
    log: StderrTail,
    reader: Option<JoinHandle<RedactingWriter<StderrTail>>>,
}

/// What a command has printed, and how it ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobOutput {
    /// `None` while it runs.
    pub exit: Option<Exit>,
    /// The end of its stdout and stderr together, redacted.
    pub text: String,
    /// Whether it has printed more than that.
    pub is_cut: bool,
}

impl fmt::Display for JobOutput {
    /// How it stands, then its text, as a model would be shown them.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.exit.as_ref().map_or("running".into(), Exit::to_string);
        let cut = if self.is_cut { "..." } else { "" };
        write!(f, "{state}: {cut}{}", self.text)
    }
}

impl Job {
    pub(super) fn start(command: &mut Command, secrets: &Redactor, keep: usize) -> Result<Self> {
        let (mut output, writer) = io::pipe()?;
        let child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // The command holds the pipe's other end, and the log would never end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let log = StderrTail::new(keep);
        // It redacts before it cuts.
        let mut clean = secrets.writer(log.clone());
        let read = move || {
            let _ = io::copy(&mut output, &mut clean);
            clean
        };
        let reader = Some(std::thread::Builder::new().name("job".into()).spawn(read)?);
        Ok(Self { child, log, reader })
    }

    /// Its output so far. It does not wait.
    pub fn poll(&mut self) -> Result<JobOutput> {
        let exit = self.child.try_wait()?;
        Ok(self.output(exit))
    }

    /// Waits for its end.
    pub fn wait(&mut self) -> Result<JobOutput> {
        let exit = self.child.wait()?;
        Ok(self.output(Some(exit)))
    }

    /// Ends it, and all that it started.
    pub fn stop(&mut self) -> Result<JobOutput> {
        self.child.kill();
        self.wait()
    }

    fn output(&mut self, exit: Option<Exit>) -> JobOutput {
        if let Some(reader) = self.reader.take_if(|_| exit.is_some()) {
            // What it left running could keep the pipe open for ever.
            self.child.kill();
            // A job that was killed may have been in the middle of a secret.
            let is_whole = exit.as_ref().is_some_and(|exit| {
                exit.code.is_some_and(|code| code < 128) && exit.limit.is_none()
            });
            let _ = reader.join().map(|clean| {
                if is_whole {
                    clean.finish()
                } else {
                    clean.finish_cut()
                }
            });
        }
        let (text, is_cut) = self.log.unescaped(Duration::ZERO);
        JobOutput { exit, text, is_cut }
    }
}
