//! How to ask a test runner for results by test, and how to read them.
//!
//! ```
//! use stockade_verdict::TestStatus;
//!
//! let report = r#"<testsuite><testcase classname="calc" name="adds"><failure/></testcase></testsuite>"#;
//! let run = stockade_testrun::read(report.as_bytes(), b"", "/project")?;
//! assert_eq!(run.status("calc::adds"), Some(TestStatus::Failed));
//! # Ok::<(), stockade_testrun::TooLarge>(())
//! ```
//!
//! [`Runners`] says which runners a command may start, and a [`Probe`] makes them report. [`Definitions`] finds the
//! tests in their source, to follow a rename or to plant a canary. A [`Home`] finds those that live among the code, and [`Embedded`] compares them.
//! [`stockade_verdict::TestEvidence`] weighs the results.
//! This crate starts no process.

#![forbid(unsafe_code)]

/// A regular expression that is compiled once.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*REGEX
    }};
}

mod name;
mod npm;
mod probe;
mod reach;
mod read;
mod runners;
mod source;

pub use name::title;
pub use npm::without_npm;
pub use probe::{Probe, Selection};
pub use reach::Reach;
pub use read::{MAX_BYTES, MAX_TESTS, TooLarge, read, without_passes};
pub use runners::Runners;
pub use source::{
    Definitions, Embedded, Home, graft_embedded, graft_inline_tests, is_all_tests, is_test_module,
    may_define_tests,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
