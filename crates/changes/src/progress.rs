//! Reports on long operations.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

/// What a long operation is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Listing folders. The total is not known.
    Listing,
    /// Reading and hashing files.
    Reading,
    /// Writing a copy of a tree.
    Copying,
    /// Changing the checkout.
    Applying,
}

/// How far one phase has come. An operation may go through a phase several times.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The phase.
    pub phase: Phase,
    /// The entries done so far, which may be reported more than once. Listing, reading and copying each begin with a report of 0.
    pub done: u64,
    /// How many there are, when that is known.
    pub total: Option<u64>,
}

/// The caller's callback and its flag for stopping, if it gave them.
#[derive(Clone, Default)]
pub(crate) struct Reporter {
    pub(crate) callback: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    pub(crate) stop: Option<Arc<AtomicBool>>,
}

impl Reporter {
    pub(crate) fn new(callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self {
            callback: Some(Arc::new(callback)),
            stop: None,
        }
    }

    /// Fails once the caller has asked to stop.
    pub(crate) fn check_stop(&self) -> Result<()> {
        match &self.stop {
            Some(stop) if stop.load(Relaxed) => Err(Error::Stopped),
            _ => Ok(()),
        }
    }

    pub(crate) fn report(&self, phase: Phase, done: u64, total: Option<u64>) {
        if let Some(callback) = &self.callback {
            callback(Progress { phase, done, total });
        }
    }

    /// A counter for many threads. Each call adds to it, reports, and gives the new count.
    pub(crate) fn counter(
        &self,
        phase: Phase,
        total: Option<usize>,
    ) -> impl Fn(usize) -> u64 + Sync + '_ {
        let count = AtomicU64::new(0);
        self.report(phase, 0, total.map(|total| total as u64));
        move |more| {
            let done = count.fetch_add(more as u64, Relaxed) + more as u64;
            self.report(phase, done, total.map(|total| total as u64));
            done
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reporter")
    }
}
