//! The thread that minds a running sandbox, and stops it when it may not go on.

use super::{gauge::Gauge, upkeep::Upkeep};
use crate::{HeldReadOnly, Limit, Result, error::During, lock};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{
    io::Write,
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// The time between two rounds. A round that takes long is followed by a longer pause.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    state: Arc<Mutex<State>>,
    held: HeldReadOnly,
    /// The thread ends when this socket is shut down.
    thread: Option<(UnixStream, JoinHandle<()>)>,
}

struct State {
    upkeep: Option<Upkeep>,
    gauge: Option<Gauge>,
    /// A byte on it has the supervisor end the sandbox.
    lifeline: UnixStream,
    /// Why a hidden path stopped the sandbox.
    uncovered: Option<String>,
    /// The default limit that stopped it.
    exhausted: Option<Limit>,
}

impl State {
    fn measure(&mut self) {
        let gauge = self.gauge.as_ref().filter(|_| self.exhausted.is_none());
        if let Some(limit) = gauge.and_then(Gauge::reached) {
            let _ = self.lifeline.write(&[0]);
            self.exhausted = Some(limit);
        }
    }

    fn keep_up(&mut self, step: fn(&mut Upkeep) -> Result<(), String>) {
        let upkeep = self.upkeep.as_mut().filter(|_| self.uncovered.is_none());
        if let Some(Err(why)) = upkeep.map(step) {
            let _ = self.lifeline.write(&[0]);
            self.uncovered = Some(why);
        }
    }
}

impl Monitor {
    /// Starts no thread if there is nothing to mind. The thread closes `namespace` as it ends, and so
    /// waits for the kernel to take the mounts down in place of whoever stops the sandbox.
    pub(super) fn start(
        upkeep: Option<Upkeep>,
        gauge: Option<Gauge>,
        lifeline: UnixStream,
        namespace: Option<OwnedFd>,
    ) -> Result<Self> {
        let upkeep = upkeep.filter(|upkeep| !upkeep.is_idle());
        let is_needed = upkeep.is_some() || gauge.is_some();
        let state = Arc::new(Mutex::new(State {
            upkeep,
            gauge,
            lifeline,
            uncovered: None,
            exhausted: None,
        }));
        let mut thread = None;
        if is_needed {
            let (ours, theirs) = UnixStream::pair().during("make a socket pair")?;
            let state = Arc::clone(&state);
            let spawned = thread::Builder::new()
                .name("stockade-monitor".into())
                .spawn(move || {
                    mind(&state, &theirs);
                    drop(namespace);
                });
            thread = Some((ours, spawned.during("start a thread")?));
        }
        Ok(Self {
            state,
            held: HeldReadOnly::default(),
            thread,
        })
    }

    /// Why a hidden path stopped the sandbox. It looks first, since a command can end before the
    /// thread has woken.
    pub(super) fn uncovered(&self) -> Option<String> {
        let mut state = lock(&self.state);
        state.keep_up(Upkeep::hear);
        state.uncovered.clone()
    }

    /// The default limit that has stopped the sandbox, by the last round or the end of the last command.
    pub(super) fn stopped_by(&self) -> Option<Limit> {
        lock(&self.state).exhausted
    }

    /// The default limit that stops the sandbox. This too looks first.
    pub(super) fn exhausted(&self) -> Option<Limit> {
        let mut state = lock(&self.state);
        state.measure();
        state.exhausted
    }

    pub(super) fn held(&self) -> HeldReadOnly {
        self.held.clone()
    }

    /// Takes a last look, and tells the thread to end. Call it once the sandbox's processes are gone.
    pub(super) fn finish(&self) {
        let mut state = lock(&self.state);
        // The supervisor's id may now be another process's.
        state.gauge = None;
        if let Some(upkeep) = &mut state.upkeep {
            self.held.0.get_or_init(|| upkeep.finish());
        }
        if let Some((socket, _)) = &self.thread {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.finish();
        if let Some((_, thread)) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn mind(state: &Mutex<State>, ended: &UnixStream) {
    let events = lock(state).upkeep.as_ref().and_then(Upkeep::events);
    let mut next_round = Instant::now() + SHORTEST_PAUSE;
    loop {
        let sources = [ended.as_fd()].into_iter();
        let mut sources: Vec<_> = sources
            .chain(events.as_deref().map(AsFd::as_fd))
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
            .collect();
        let pause = Timespec::try_from(next_round.saturating_duration_since(Instant::now()));
        let _ = poll(&mut sources, pause.ok().as_ref());
        if !sources[0].revents().is_empty() {
            return;
        }
        let mut state = lock(state);
        state.keep_up(Upkeep::hear);
        let began = Instant::now();
        if began >= next_round {
            state.keep_up(Upkeep::inspect);
            state.measure();
            let pause = (began.elapsed() * 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            next_round = Instant::now() + pause;
        }
        if state.uncovered.is_some() || state.exhausted.is_some() {
            return;
        }
    }
}
