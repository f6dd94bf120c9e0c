//! What has happened behind an editor so far.

use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::scope::Scope;

/// What the report holds. It is redacted.
#[derive(Default, Serialize)]
pub(super) struct Record {
    pub(super) agents: Vec<Value>,
    pub(super) sweeps: Vec<Value>,
    #[serde(skip)]
    pub(super) broke: bool,
}

impl Record {
    /// Reports an error that came after an agent's end, when no editor waits for it.
    pub(super) fn broke(&mut self, scope: &Scope, error: &Error) {
        scope.error(error);
        self.broke = true;
    }
}
