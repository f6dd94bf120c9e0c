//! A command that is talked to while it runs.

use std::io::{self, PipeWriter, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use stockade_sandbox::{Child, Exit, Signaller, Tap};

use super::Session;
use super::launch::{Launch, Started};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::scope::Scope;

/// How much unread output of one stream makes the command wait.
const UNREAD: usize = 256 << 10;

/// One of a command's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Its standard output.
    Stdout,
    /// Its standard error.
    Stderr,
}

/// A running command, from [`Session::spawn`]. Any number of threads may use it. Dropping it ends the command and all that it started.
#[derive(derive_more::Debug)]
#[debug("Process {{ .. }}")]
pub struct Process {
    stdin: Mutex<Option<Arc<PipeWriter>>>,
    signaller: Arc<Signaller>,
    output: Arc<Output>,
}

#[derive(Default)]
struct Output {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    unread: [Vec<u8>; 2],
    /// The command is gone, so what it left in its pipes is taken whether or not anyone reads.
    has_ended: bool,
    /// Set once all of the output is in `unread`.
    exit: Option<Result<Exit, String>>,
}

impl Session {
    /// Starts a command with a pipe for each stream. Its output is redacted. As with any pipe, it waits while its output is not read.
    pub fn spawn(&self, launch: &Launch) -> Result<Process> {
        let Started {
            mut child,
            taps,
            signaller,
        } = self.start_allowed(launch)?;
        let process = Process {
            stdin: Mutex::new(child.stdin.take().map(Arc::new)),
            signaller,
            output: Arc::default(),
        };
        let (output, scope) = (process.output.clone(), self.scope.clone());
        let thread = std::thread::Builder::new().name("process".into());
        thread.spawn(move || output.collect(child, taps, &scope))?;
        Ok(process)
    }
}

impl Process {
    /// Writes all of these bytes to its stdin.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let stdin = lock(&self.stdin).clone();
        let stdin = stdin.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
        Ok((&*stdin).write_all(bytes)?)
    }

    /// Ends its stdin.
    pub fn close_stdin(&self) {
        lock(&self.stdin).take();
    }

    /// Waits for more of an output. It is empty only once the command has ended and all was read.
    pub fn read(&self, stream: Stream) -> Vec<u8> {
        let index = stream as usize;
        let is_ready = |state: &State| !state.unread[index].is_empty() || state.exit.is_some();
        let bytes = std::mem::take(&mut self.output.when(is_ready).unread[index]);
        self.output.changed.notify_all();
        bytes
    }

    /// Sends a signal to its process group.
    pub fn signal(&self, signal: i32) -> Result<()> {
        Ok(self.signaller.signal(signal)?)
    }

    /// Waits until it and its descendants are gone.
    pub fn wait(&self) -> Result<Exit> {
        let state = self.output.when(|state| state.exit.is_some());
        let exit = state.exit.clone().unwrap_or(Err(String::new()));
        exit.map_err(Error::refused)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signaller.kill();
    }
}

impl Output {
    fn when(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(lock(&self.state), |state| !is_ready(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn collect(&self, mut child: Child, taps: Vec<Tap>, scope: &Scope) {
        let sinks = || [Sink(self, 0), Sink(self, 1)];
        let exit = scope.redacting(|| {
            std::thread::scope(|threads| {
                let pump = || Tap::pump(taps, &mut sinks());
                std::thread::Builder::new().spawn_scoped(threads, pump)?;
                let _ = child.wait();
                self.change(|state| state.has_ended = true);
                Ok::<_, Error>(())
            })?;
            // Only now is it known whether the output went over its limit.
            let exit = child.wait()?;
            child.finish_output(&exit, &mut sinks());
            Ok(exit)
        });
        self.change(|state| state.exit = Some(exit.map_err(|error| error.to_string())));
    }
}

struct Sink<'a>(&'a Output, usize);

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(output, index) = *self;
        let has_room = |state: &State| state.unread[index].len() < UNREAD || state.has_ended;
        output.when(has_room).unread[index].extend(bytes);
        output.changed.notify_all();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
