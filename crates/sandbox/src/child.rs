//! A running command.

use crate::{During, Exit, Result, Tap, exit::Ending, meter::Meter, shared::Shared};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{
    io::{PipeReader, PipeWriter, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};
use stockade_jail::{Counters, Event, send_signal};

/// A running command.
///
/// When the command ends, so do its descendants, whatever session they moved to. Dropping this
/// ends them all, and leaves the sandbox's other commands alone.
#[derive(derive_more::Debug)]
#[must_use = "dropping this ends the command"]
#[debug("Child {{ ended: {:?}, .. }}", self.has_ended())]
pub struct Child {
    /// Writes to the command's input, if that is piped.
    pub stdin: Option<PipeWriter>,
    /// Reads the command's output, if that is piped.
    pub stdout: Option<PipeReader>,
    /// Reads the command's errors, if they are piped.
    pub stderr: Option<PipeReader>,
    pub(crate) socket: UnixStream,
    pub(crate) meter: Arc<Meter>,
    /// The thread that meters its output, when there is a limit and we do not read it ourselves.
    pub(crate) relay: Option<JoinHandle<()>>,
    shared: Arc<Shared>,
    began: Instant,
    before: Counters,
    timed_out: bool,
    ending: Option<Ending>,
    uncovered: Option<String>,
}

impl Child {
    pub(crate) fn new(
        shared: Arc<Shared>,
        socket: UnixStream,
        before: Counters,
        meter: Meter,
    ) -> Self {
        Self {
            stdin: None,
            stdout: None,
            stderr: None,
            meter: Arc::new(meter),
            relay: None,
            began: Instant::now(),
            timed_out: false,
            ending: None,
            uncovered: None,
            socket,
            shared,
            before,
        }
    }

    /// Sends a signal to the command's process group. It is no error if the command has ended.
    pub fn signal(&self, signal: i32) -> Result<()> {
        let signal = u8::try_from(signal)
            .ok()
            .filter(|signal| (1..=64).contains(signal));
        let signal =
            signal.ok_or_else(|| crate::Error::refused("a signal's number is from 1 to 64"))?;
        send_signal(&self.socket, signal.into());
        Ok(())
    }

    /// Ends the command and all its descendants. [`wait`](Self::wait) returns when they are gone.
    pub fn kill(&self) {
        send_signal(&self.socket, libc::SIGKILL);
    }

    /// Closes the command's input, and waits until it and its descendants are gone. If a hidden
    /// path came into its sight, that is [an error](crate::ErrorKind::Uncovered), however it ended.
    pub fn wait(&mut self) -> Result<Exit> {
        self.stdin = None;
        loop {
            if let Some(ending) = self.ending {
                if let Some(relay) = self.relay.take().filter(|_| !ending.was_killed()) {
                    let _ = relay.join();
                }
                return self.exit(ending);
            }
            self.next_event()?;
        }
    }

    /// Says how the command ended, if it has. Never waits.
    pub fn try_wait(&mut self) -> Result<Option<Exit>> {
        while self.ending.is_none() && self.has_event(Duration::ZERO) {
            self.next_event()?;
        }
        let relayed = self.relay.as_ref().is_none_or(JoinHandle::is_finished);
        self.ending
            .filter(|ending| relayed || ending.was_killed())
            .map(|ending| self.exit(ending))
            .transpose()
    }

    /// Reads `source`, an output of a command from [`spawn_unmetered`](crate::Command::spawn_unmetered),
    /// into the writer with the index `sink`. Call [`finish_output`](Self::finish_output) at the end.
    pub fn tap(&self, source: impl Into<OwnedFd>, sink: usize) -> Result<Tap> {
        Ok(Tap {
            source: source.into(),
            sink,
            command: self.socket.try_clone().during("watch the command")?,
            meter: Arc::clone(&self.meter),
        })
    }

    /// Writes what the filters of this command's taps still hold back.
    pub fn finish_output(&self, exit: &Exit, sinks: &mut [impl Write]) {
        self.meter.finish(exit.ended_by_itself(), sinks);
    }

    /// Whether [`next_event`](Self::next_event) or a wait has seen the command end.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    fn has_event(&self, patience: Duration) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut socket, Timespec::try_from(patience).ok().as_ref()))
            .is_ok_and(|ready| ready > 0)
    }

    /// Waits until the command ends, times out or is stopped at its terminal. Returns whether it was stopped.
    pub fn next_event(&mut self) -> Result<bool> {
        if self.has_ended() {
            return Ok(false);
        }
        let event = Event::read(&self.socket).during("wait for the command")?;
        let (status, cpu_time, largest_process) = match event {
            Some(Event::Exited {
                status,
                cpu_time,
                largest_process,
            }) => (status, cpu_time, largest_process),
            Some(event) => {
                self.timed_out |= matches!(event, Event::TimedOut);
                return Ok(matches!(event, Event::Stopped));
            }
            // Its keeper was killed, with the sandbox or by the command, and the rest goes too.
            None => (libc::SIGKILL, Duration::ZERO, 0),
        };
        let engine = &self.shared.jail.engine;
        self.uncovered = engine.uncovered();
        self.ending = Some(Ending {
            status,
            elapsed: self.began.elapsed(),
            cpu_time,
            largest_process,
            timed_out: self.timed_out || status == libc::SIGKILL && engine.timed_out(),
            exhausted: engine.exhausted(),
            before: self.before,
            after: engine.counters(),
        });
        Ok(false)
    }

    fn exit(&self, ending: Ending) -> Result<Exit> {
        if let Some(why) = &self.uncovered {
            return Err(crate::Error::uncovered(why));
        }
        self.shared.hints.read(&self.meter.tail());
        let exit = Exit::new(ending, &self.shared, &self.meter);
        self.shared.hints.read_exit(&exit);
        Ok(exit)
    }
}

impl AsFd for Child {
    /// Readable when [`Child::next_event`] would not wait.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Another command can trace this one and delay its end, so the wait is bounded.
        const PATIENCE: Duration = Duration::from_secs(10);
        if self.ending.is_none() {
            self.kill();
            while self.ending.is_none() && self.has_event(PATIENCE) && self.next_event().is_ok() {}
        }
    }
}
