//! The two files that an operator writes. A text with a `brief` is a plan, and any other a policy.
#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "the harness uses the rest of its modules"
)]

mod plan;
mod policy;

// The reader of policy files is private to the harness.
#[path = "../../../crates/harness/src/config/mod.rs"]
mod config;
#[path = "../../../crates/harness/src/error.rs"]
mod error;
#[path = "../../../crates/harness/src/paths.rs"]
mod paths;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.contains("brief") {
        plan::check(text);
    } else {
        policy::check(text);
    }
});
