//! Stands where the confining backends are on Linux.

use crate::{Error, Explanation, Host, Policy, Result, shared::Shared};
use std::path::Path;

fn unsupported() -> Error {
    Error::unenforceable(
        "confinement needs Linux; use a Linux machine or VM, or run unconfined with setting `backend = none`",
    )
}

/// There is none here.
pub(crate) enum Groundwork {}

impl Groundwork {
    pub(crate) fn usual() -> Option<Self> {
        None
    }
}

pub(crate) fn start(
    _: Option<Groundwork>,
    _: &Policy,
    _: &Host,
    _: &mut dyn FnMut(),
) -> Result<Shared> {
    Err(unsupported())
}

pub(crate) fn explain(_: &Policy, _: &Host, _: &Path) -> Result<Explanation> {
    Err(unsupported())
}

impl crate::Host {
    /// The names of its variables that a sandbox reads to bring tools in. This system has no sandbox, and so none.
    pub fn tool_variables(&self) -> Vec<String> {
        Vec::new()
    }
}
