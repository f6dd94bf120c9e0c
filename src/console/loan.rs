//! Lends the terminal to a question. Meanwhile nothing of the sandbox's is shown, and it gets no key.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, TryLockError};

use rustix::event::{PollFd, PollFlags, poll};
use stockade_jail::lock;

use super::keyboard::GLANCE;

static TERMINAL: Mutex<State> = Mutex::new(State {
    is_relayed: false,
    was_lent: false,
});
/// Asks a question to give the terminal back.
static RECALLED: AtomicBool = AtomicBool::new(false);

/// Whoever holds this has the terminal.
pub(crate) struct State {
    is_relayed: bool,
    was_lent: bool,
}

/// Waits until no question stands, and keeps the next one waiting.
pub(super) fn hold() -> MutexGuard<'static, State> {
    lock(&TERMINAL)
}

/// The terminal, while a question has it.
pub(super) struct Loan(MutexGuard<'static, State>);

impl Loan {
    pub(super) fn take() -> Self {
        let mut state = hold();
        state.was_lent = true;
        Self(state)
    }

    /// Whether a command's own terminal is being relayed to this one.
    pub(super) fn is_relayed(&self) -> bool {
        self.0.is_relayed
    }

    pub(super) fn is_recalled(&self) -> bool {
        RECALLED.load(SeqCst)
    }
}

/// Stands for the loop that carries a command's keys and output. Dropping it ends any question.
pub(crate) struct Relay(());

impl Relay {
    pub(crate) fn begin() -> Self {
        hold().is_relayed = true;
        Self(())
    }

    /// The terminal, unless a question has had it since the last call: what was ready may then be gone.
    ///
    /// It waits for a question that stands, and recalls it once one of `urgent` can be read.
    pub(crate) fn hold(&self, urgent: [BorrowedFd<'_>; 2]) -> Option<MutexGuard<'static, State>> {
        let mut urgent = urgent.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let mut state = loop {
            match TERMINAL.try_lock() {
                Ok(state) => break state,
                Err(TryLockError::WouldBlock) if poll(&mut urgent, Some(&GLANCE)) == Ok(0) => {}
                Err(_) => break recall(),
            }
        };
        (!std::mem::take(&mut state.was_lent)).then_some(state)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        recall().is_relayed = false;
    }
}

fn recall() -> MutexGuard<'static, State> {
    RECALLED.store(true, SeqCst);
    let state = hold();
    RECALLED.store(false, SeqCst);
    state
}
