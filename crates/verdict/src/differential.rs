//! Checks that are run on two trees, to show a fix or a regression.

use serde::{Deserialize, Serialize};

use crate::{CheckStatus, Code, Digest, Reason};

/// What a differential check must show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Expect {
    /// It fails on the starting tree, and passes on the final one.
    Fix,
    /// It passes on the starting tree, and fails on the final one.
    Regression,
}

/// What agreeing runs on two trees showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    /// It failed before, and passes after.
    Fixed,
    /// It passed before, and fails after.
    Regressed,
    /// It passes on both trees.
    StillPassing,
    /// It fails on both trees.
    StillFailing,
}

/// One run of a differential check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Trial {
    /// How it ended.
    pub status: CheckStatus,
    /// A digest of all but the tree that could change its answer: command, variables and confinement.
    pub environment: Digest,
}

/// The runs of one check on the starting tree and on the final one.
///
/// ```
/// use stockade_verdict::{CheckStatus, Comparison, Difference, Digest};
///
/// let environment = Digest::of("cargo test, native, no network");
/// let mut runs = Comparison::new("cargo test");
/// for _ in 0..Comparison::RUNS {
///     runs = runs.before(CheckStatus::Failed { code: 101 }, environment);
///     runs = runs.after(CheckStatus::Passed, environment);
/// }
/// assert_eq!(runs.difference(), Ok(Difference::Fixed));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Comparison {
    /// The check's name in the [`Task`](crate::Task).
    pub name: String,
    /// Its runs on the starting tree.
    pub before: Vec<Trial>,
    /// Its runs on the final tree.
    pub after: Vec<Trial>,
    /// Why its failures show nothing, if they came from collection, time or set-up and not from a test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unproven: Option<String>,
}

impl Comparison {
    /// How many agreeing runs each tree needs.
    pub const RUNS: usize = 3;

    /// A comparison with no runs yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            before: Vec::new(),
            after: Vec::new(),
            unproven: None,
        }
    }

    /// Records a run on the starting tree.
    #[must_use]
    pub fn before(mut self, status: CheckStatus, environment: Digest) -> Self {
        self.before.push(Trial {
            status,
            environment,
        });
        self
    }

    /// Records a run on the final tree.
    #[must_use]
    pub fn after(mut self, status: CheckStatus, environment: Digest) -> Self {
        self.after.push(Trial {
            status,
            environment,
        });
        self
    }

    /// What the runs show. This is a pure function.
    ///
    /// # Errors
    /// An inconclusive reason, unless each tree has at least [`RUNS`](Self::RUNS) runs that all gave
    /// the same exit code, and every run had the same environment. A difference that is
    /// [`unproven`](Self::unproven) is an error too.
    pub fn difference(&self) -> Result<Difference, Reason> {
        let before = self.passes(&self.before, "starting")?;
        let after = self.passes(&self.after, "final")?;
        let mut trials = self.before.iter().chain(&self.after);
        if trials.any(|trial| trial.environment != self.before[0].environment) {
            return Err(self.reason(Code::RunsIncomparable, "ran in differing environments"));
        }
        if let Some(why) = self.unproven.as_ref().filter(|_| before != after) {
            return Err(self.reason(Code::FailureUnproven, why));
        }
        Ok(match (before, after) {
            (false, true) => Difference::Fixed,
            (true, false) => Difference::Regressed,
            (true, true) => Difference::StillPassing,
            (false, false) => Difference::StillFailing,
        })
    }

    fn passes(&self, trials: &[Trial], tree: &str) -> Result<bool, Reason> {
        for trial in trials {
            if let CheckStatus::Faulted(fault) = &trial.status {
                let what = format!("on the {tree} tree {fault}");
                return Err(self.reason(Code::CheckFaulted, &what).caused_by(fault.kind));
            }
        }
        if trials.iter().any(|trial| trial.status != trials[0].status) {
            let what = format!("gave differing answers on the {tree} tree");
            return Err(self.reason(Code::RunsDisagree, &what));
        }
        if trials.len() < Self::RUNS {
            let what = format!(
                "has {} of {} runs on the {tree} tree",
                trials.len(),
                Self::RUNS
            );
            return Err(self.reason(Code::RunsIncomparable, &what));
        }
        Ok(trials[0].status == CheckStatus::Passed)
    }

    /// Why the runs do not show what was expected, if they do not.
    pub(crate) fn shortfall(&self, expect: Expect) -> Option<Reason> {
        use Difference::{Fixed, Regressed, StillFailing, StillPassing};
        let (code, what) = match (expect, self.difference()) {
            (_, Err(reason)) => return Some(reason),
            (Expect::Fix, Ok(Fixed)) | (Expect::Regression, Ok(Regressed)) => return None,
            (Expect::Fix, Ok(Regressed)) => (
                Code::Regression,
                "passed on the starting tree, and fails now",
            ),
            (Expect::Fix, Ok(StillFailing)) => (Code::CheckFailed, "fails on both trees"),
            (Expect::Fix, Ok(StillPassing)) => (
                Code::BaselineMismatch,
                "already passed on the starting tree, so it shows no fix",
            ),
            (Expect::Regression, Ok(StillPassing)) => (Code::NotReproduced, "passes on both trees"),
            (Expect::Regression, Ok(Fixed | StillFailing)) => (
                Code::BaselineMismatch,
                "already failed on the starting tree, so it shows no regression",
            ),
        };
        Some(self.reason(code, what))
    }

    fn reason(&self, code: Code, what: &str) -> Reason {
        Reason::new(code, format!("`{}` {what}", self.name)).about(&self.name)
    }
}
