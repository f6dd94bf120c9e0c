//! What a run has been told about hosts.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::lock::lock;

/// A run's answers. They outlast each of its sandboxes.
#[derive(Default)]
pub(crate) struct Answers {
    /// Held while a question stands, so that two sandboxes do not ask the same.
    pub(super) turn: Mutex<()>,
    /// Whether each `HOST:PORT` is allowed for the rest of the run.
    pub(super) settled: Mutex<BTreeMap<String, bool>>,
    pub(super) allowed: Mutex<Vec<String>>,
}

impl Answers {
    /// Each `HOST:PORT` that an answer has allowed, if only once.
    pub(crate) fn allowed(&self) -> Vec<String> {
        lock(&self.allowed).clone()
    }
}
