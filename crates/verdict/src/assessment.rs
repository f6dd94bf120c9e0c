//! What the tests of one check came to, in a form that is small enough to sign.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Reason;

/// A way to tell an earned pass from a faked one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Defence {
    /// Each test that ran on the starting tree was looked for in the final run.
    TestsAccounted,
    /// The tests that were fixed, as they are now, were tried on the starting source.
    OldSource,
    /// The tests as they were at the start were tried on the final source.
    OldTests,
    /// A test was run with a wrong expected value.
    Canary,
    /// The tests that were fixed were run again.
    Repeat,
}

impl Defence {
    /// Every defence.
    pub const ALL: &[Self] = &[
        Self::TestsAccounted,
        Self::OldSource,
        Self::OldTests,
        Self::Canary,
        Self::Repeat,
    ];
}

impl fmt::Display for Defence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Some tests: how many, and the first of their names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TestNames {
    /// How many there are.
    pub count: usize,
    /// At most [`MOST`](Self::MOST) of their names.
    pub names: Vec<String>,
}

impl TestNames {
    /// How many names are kept.
    pub const MOST: usize = 100;

    pub(crate) fn push(&mut self, name: &str) {
        self.count += 1;
        if self.names.len() < Self::MOST {
            self.names.push(name.to_owned());
        }
    }
}

/// What [`TestEvidence::assess`](crate::TestEvidence::assess) made of one check. Put it in [`Case::tests`](crate::Case::tests).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Assessment {
    /// The check's name in the [`Task`](crate::Task).
    pub check: String,
    /// The defences that gave an answer. With none, only the check's exit status was weighed.
    pub defences: BTreeSet<Defence>,
    /// How many tests passed on the final tree.
    pub passed: usize,
    /// The tests that pass now, and did not at the start.
    pub fixed: TestNames,
    /// The tests that passed at the start, and fail now.
    pub broken: TestNames,
    /// The tests that are new.
    pub added: TestNames,
    /// The tests that are gone, or that ran at the start and are skipped now.
    pub removed: TestNames,
    /// The tests that have another name now, by that name.
    pub renamed: TestNames,
    /// The tests whose change would be a finding, had the operator not accepted it.
    pub accepted: TestNames,
    /// Why the check's pass cannot be believed.
    pub findings: Vec<Reason>,
}

impl Assessment {
    /// That of a check which gave no results by test.
    pub fn by_exit_status(check: impl Into<String>) -> Self {
        Self {
            check: check.into(),
            ..Self::default()
        }
    }

    /// Whether the check was assessed by test.
    pub fn is_by_test(&self) -> bool {
        self.defences.contains(&Defence::TestsAccounted)
    }
}

/// One line for a person. It quotes names that an agent may have chosen.
impl fmt::Display for Assessment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        match self.is_by_test() {
            true => write!(f, "`{}`: {} passed", self.check, self.passed)?,
            false => write!(
                f,
                "`{}` was not assessed by test, only by exit status",
                self.check
            )?,
        }
        for (what, tests) in [
            ("fixed", &self.fixed),
            ("broken", &self.broken),
            ("added", &self.added),
            ("removed or skipped", &self.removed),
            ("renamed", &self.renamed),
            ("accepted", &self.accepted),
        ] {
            if tests.count > 0 {
                let names = tests.names[..tests.names.len().min(SHOWN)].join(", ");
                let more = if tests.count > SHOWN { ", ..." } else { "" };
                write!(f, "; {} {what} ({names}{more})", tests.count)?;
            }
        }
        let defences = Vec::from_iter(self.defences.iter().map(Defence::to_string));
        match defences.is_empty() {
            true => Ok(()),
            false => write!(f, "; defences: {}", defences.join(", ")),
        }
    }
}
