//! What a test needs of the machine.

use std::io::Write;
use std::path::PathBuf;

/// Says that a test cannot run here, past the test runner's capture. Under CI that is a failure.
#[track_caller]
pub(crate) fn lacks(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "this host lacks {what}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: this host lacks {what}");
}

/// A program on this process's `PATH`.
#[track_caller]
pub(crate) fn program(name: &str) -> Option<PathBuf> {
    let found = stockade_sandbox::Host::current()
        .unwrap()
        .find_program(name);
    if found.is_none() {
        lacks(name);
    }
    found
}
