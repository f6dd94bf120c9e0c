//! The one way to skip a test. Each crate's tests reach this file through a link.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::fmt::Display;
use std::io::Write;

/// Says aloud that this host cannot run the current test. When `CI` is set, that is a failure.
#[track_caller]
pub(crate) fn skip(why: impl Display) {
    assert!(
        std::env::var_os("CI").is_none(),
        "CI must be able to run this test: {why}"
    );
    say(why);
}

/// As [`skip`], for what `scripts/kernels` runs on a host that has what it needs. So it is no failure in CI.
pub(crate) fn leave_to_the_kernel_matrix(why: impl Display) {
    say(format_args!("{why}; scripts/kernels covers it"));
}

fn say(why: impl Display) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {why}\n", thread.name().unwrap_or("a test"));
    // Past the harness's capture.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
