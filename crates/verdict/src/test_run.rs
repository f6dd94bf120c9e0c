//! What one run of a check says of each test.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// How one test ended. A later variant is a worse ending.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TestStatus {
    /// It ran to its end.
    Passed,
    /// It was skipped, ignored or expected to fail.
    Skipped,
    /// It never reached an answer: a name was missing, its set-up broke, or its time ran out.
    Errored,
    /// It ran the code, and an assertion or the code itself said no.
    Failed,
}

impl TestStatus {
    /// Whether it failed or errored.
    pub fn is_red(self) -> bool {
        self >= Self::Errored
    }
}

/// One test in one run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TestResult {
    /// How it ended.
    pub status: TestStatus,
    /// The file that holds it, as its runner names it.
    pub file: Option<String>,
    /// The line of that file at which it failed, or else at which it begins. The first is 1.
    pub line: Option<u32>,
}

impl TestResult {
    /// `FILE` or `FILE:LINE`, where the runner gave one.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(match self.line {
            Some(line) => format!("{file}:{line}"),
            None => file.clone(),
        })
    }
}

impl From<TestStatus> for TestResult {
    fn from(status: TestStatus) -> Self {
        Self {
            status,
            file: None,
            line: None,
        }
    }
}

/// One run of one check, by test.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TestRun {
    /// Whether the check exited with 0.
    pub passed: bool,
    /// Each test, by a name that starts with its suite's and `::`.
    pub tests: BTreeMap<String, TestResult>,
    /// The suites that did not build, did not load or were cut short. The empty name stands for all.
    pub incomplete: BTreeSet<String>,
}

impl TestRun {
    /// A run with these tests, whose check passed unless one of them is red.
    pub fn of<'a>(tests: impl IntoIterator<Item = (&'a str, TestStatus)>) -> Self {
        let mut run = Self::default();
        for (name, status) in tests {
            run.record(name, status.into());
        }
        run.passed = run.tests.values().all(|test| !test.status.is_red());
        run
    }

    /// Adds a result. Of two for one name the worse stands, so a second report cannot unsay the first.
    pub fn record(&mut self, name: impl Into<String>, result: TestResult) {
        let known = self.tests.entry(name.into()).or_insert(result.clone());
        if result.status > known.status {
            *known = result;
        }
    }

    /// How the test of this name ended, if it was reported.
    pub fn status(&self, name: &str) -> Option<TestStatus> {
        self.tests.get(name).map(|result| result.status)
    }

    /// The names of the tests that failed or errored.
    pub fn red(&self) -> impl Iterator<Item = &str> {
        let red = self.tests.iter().filter(|(_, test)| test.status.is_red());
        red.map(|(name, _)| name.as_str())
    }

    /// Whether it says nothing of any test or suite.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.incomplete.is_empty()
    }

    /// Whether a test of this name would lie in one of the incomplete suites.
    pub fn may_lack(&self, name: &str) -> bool {
        let starts = name.match_indices("::").map(|(at, _)| &name[..at]);
        starts
            .chain([""])
            .any(|suite| self.incomplete.contains(suite))
    }
}
