//! Stands where the confining backends are on Linux.

use crate::{Error, Explanation, Host, Policy, Result, engine::Started};
use std::path::Path;

fn unsupported() -> Error {
    Error::unenforceable(
        "confinement needs Linux; use a Linux machine or VM, or run unconfined with setting `backend = none`",
    )
}

pub(crate) fn start(_: &Policy, _: &Host) -> Result<Started> {
    Err(unsupported())
}

pub(crate) fn machine_size() -> (Option<u64>, Option<u64>) {
    (None, None)
}

pub(crate) fn explain(_: &Policy, _: &Host, _: &Path) -> Result<Explanation> {
    Err(unsupported())
}
