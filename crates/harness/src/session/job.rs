//! A command that runs on while the end of its output is kept.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use stockade_envguard::{RedactingWriter, Redactor};
use stockade_sandbox::{Child, Command, Exit};

use crate::error::Result;

/// A background command. Dropping it ends the command and all that it started.
#[derive(Debug)]
pub struct Job {
    child: Child,
    log: Log,
    reader: Option<JoinHandle<RedactingWriter<Log>>>,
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
        write!(
            f,
            "{state}: {}{}",
            if self.is_cut { "..." } else { "" },
            self.text
        )
    }
}

#[derive(Clone, Debug)]
struct Log(Arc<Mutex<Tail>>);

#[derive(Debug)]
struct Tail {
    bytes: VecDeque<u8>,
    keep: usize,
    is_cut: bool,
}

impl Job {
    pub(super) fn start(command: &mut Command, secrets: &Redactor, keep: usize) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        let writer = OwnedFd::from(writer);
        let child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // The command holds the pipe's other end, and the log would never end.
        command
            .stdout(stockade_sandbox::Stdio::null())
            .stderr(stockade_sandbox::Stdio::null());
        let log = Log(Arc::new(Mutex::new(Tail {
            bytes: VecDeque::new(),
            keep,
            is_cut: false,
        })));
        let (kept, secrets) = (log.clone(), secrets.clone());
        let reader = std::thread::Builder::new()
            .name("job".into())
            .spawn(move || kept.fill(output, &secrets))?;
        Ok(Self {
            child,
            log,
            reader: Some(reader),
        })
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
        let mut tail = self.log.lock();
        JobOutput {
            exit,
            is_cut: tail.is_cut,
            text: String::from_utf8_lossy(tail.bytes.make_contiguous()).into_owned(),
        }
    }
}

impl Log {
    fn lock(&self) -> MutexGuard<'_, Tail> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Redacts before it cuts.
    fn fill(self, mut output: PipeReader, secrets: &Redactor) -> RedactingWriter<Self> {
        let mut clean = secrets.writer(self);
        let _ = io::copy(&mut output, &mut clean);
        clean
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut tail = self.lock();
        tail.bytes.extend(bytes);
        let over = tail.bytes.len().saturating_sub(tail.keep);
        tail.bytes.drain(..over);
        tail.is_cut |= over > 0;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
