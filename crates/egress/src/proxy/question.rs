//! Asks the caller about a host that no rule settles.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::Target;

/// Whether a child may connect to a host that no rule allows, and none denies.
///
/// The child chose the host, so redact it like the child's output. It is printable ASCII.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// What a yes would allow.
    pub target: Target,
    /// The allowed name that led to `target`, which is then an address that is not public.
    pub name: Option<Target>,
    waiting: Weak<()>,
}

impl Question {
    /// Whether nothing waits for the answer any more, as when the run has ended.
    pub fn is_withdrawn(&self) -> bool {
        self.waiting.strong_count() == 0
    }
}

/// The answer to a [`Question`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    /// Refuses this host and port from now on.
    Never,
    /// Allows this one connection.
    Once,
    /// Allows this host and port from now on.
    Always,
}

/// Whom to ask, and the answers that last.
pub(crate) struct Questions {
    answer: Arc<dyn Fn(&Question) -> Permit + Send + Sync>,
    settled: Mutex<HashMap<String, bool>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Questions {
    pub(crate) fn new(answer: impl Fn(&Question) -> Permit + Send + Sync + 'static) -> Self {
        Self {
            answer: Arc::new(answer),
            settled: Mutex::default(),
            turn: Arc::default(),
        }
    }

    /// Whether one connection may be made. Once `room` answers are kept, nothing more is asked.
    pub(super) async fn ask(&self, target: &Target, name: Option<&Target>, room: usize) -> bool {
        let key = target.to_string();
        let known = || {
            let settled = self.settled();
            let full = settled.len() >= room;
            settled.get(&key).copied().or(full.then_some(false))
        };
        if let Some(allowed) = known() {
            return allowed;
        }
        let turn = self.turn.clone().lock_owned().await;
        if let Some(allowed) = known() {
            return allowed;
        }
        let waiting = Arc::new(());
        let question = Question {
            target: target.clone(),
            name: name.cloned(),
            waiting: Arc::downgrade(&waiting),
        };
        let answer = self.answer.clone();
        // The turn goes along, so that a withdrawn question is over before the next is asked.
        let asking = tokio::task::spawn_blocking(move || (answer(&question), turn));
        let Ok((permit, _turn)) = asking.await else {
            return false;
        };
        if permit != Permit::Once {
            self.settled().insert(key, permit == Permit::Always);
        }
        permit != Permit::Never
    }

    fn settled(&self) -> MutexGuard<'_, HashMap<String, bool>> {
        self.settled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
