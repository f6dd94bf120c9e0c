//! Ending a run from another thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use stockade_sandbox::Sandbox;
use stockade_verdict::{Fault, FaultKind};

/// Ends the runs that were given it. Their processes die, and a task that had begun is signed as inconclusive.
///
/// Clones are the same handle. It cannot be reset.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    cancelled: AtomicBool,
    live: Mutex<Vec<Weak<dyn Stop>>>,
}

/// What a cancellation ends.
pub(crate) trait Stop: Send + Sync {
    fn stop(&self);
}

impl Stop for Shared {
    fn stop(&self) {
        self.cancelled.store(true, SeqCst);
        let live = std::mem::take(&mut *self.live.lock().unwrap_or_else(PoisonError::into_inner));
        live.iter()
            .filter_map(Weak::upgrade)
            .for_each(|live| live.stop());
    }
}

impl Stop for Sandbox {
    fn stop(&self) {
        Sandbox::stop(self);
    }
}

impl<F: Fn() + Send + Sync> Stop for F {
    fn stop(&self) {
        self();
    }
}

impl Cancel {
    /// A handle that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels, and returns when the processes of the runs' sandboxes are gone.
    pub fn cancel(&self) {
        self.0.stop();
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(SeqCst)
    }

    /// A handle that this one cancels, and that cancels nothing else.
    pub fn child(&self) -> Self {
        let child = Self::new();
        self.stops(&child.0);
        child
    }

    /// Has a cancellation stop this for as long as it lives, even one that has come already.
    pub(crate) fn stops<T: Stop + 'static>(&self, running: &Arc<T>) {
        let mut live = self.0.live.lock().unwrap_or_else(PoisonError::into_inner);
        live.retain(|live| live.strong_count() > 0);
        live.push(Arc::downgrade(running) as Weak<dyn Stop>);
        if self.is_cancelled() {
            running.stop();
        }
    }

    /// The fault of whatever was running, once it has been cancelled.
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.is_cancelled()
            .then(|| Fault::new(FaultKind::Interrupted, "stockade was told to stop"))
    }
}
