//! What the operator's checks said of a tree.

use serde::{Deserialize, Serialize};
use stockade_verdict::{Assessment, CheckResult, CheckStatus, Code, Comparison, Digest};

use super::{Mission, Status};

/// One run of a mission's checks, for [`Mission::record_checks`]. Each is named as in its
/// [`Terms`](crate::Terms).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct CheckRun {
    pub(super) tree: Digest,
    pub(super) checks: Vec<CheckResult>,
    pub(super) comparisons: Vec<Comparison>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) tests: Vec<Assessment>,
    pub(super) output: String,
}

impl CheckRun {
    /// A run on this tree, with no result yet. It counts for no other tree.
    pub fn on(tree: Digest) -> Self {
        Self {
            tree,
            checks: Vec::new(),
            comparisons: Vec::new(),
            tests: Vec::new(),
            output: String::new(),
        }
    }

    /// Adds how one check ended.
    pub fn check(mut self, name: impl Into<String>, status: CheckStatus) -> Self {
        self.checks.push(CheckResult::new(name, status));
        self
    }

    /// Adds the runs of one differential check.
    pub fn comparison(mut self, runs: Comparison) -> Self {
        self.comparisons.push(runs);
        self
    }

    /// Adds what one check came to by test.
    pub fn assessment(mut self, tests: Assessment) -> Self {
        self.tests.push(tests);
        self
    }

    /// Sets what a worker may be shown of the failures. It is stored, so redact it first.
    pub fn output(mut self, output: impl Into<String>) -> Self {
        self.output = output.into();
        self
    }
}

impl Mission {
    /// Records a run of the checks, in place of any earlier, and opens an attention item if one did
    /// not show what it had to.
    pub fn record_checks(&mut self, mut run: CheckRun) {
        if self.status != Status::Running {
            return;
        }
        // It may quote what no agent is to see.
        if !self.plan.terms().check_files.is_empty() {
            run.output.clear();
        }
        let output = self.checked.insert(run).output.clone();
        let mut reasons = self.case().check_blockers();
        reasons.retain(|reason| reason.code != Code::CheckNotRun);
        // A changed test is the operator's to accept, when closing.
        reasons.retain(|reason| self.plan.is_single() || !reason.code.can_be_accepted());
        if !reasons.is_empty() {
            let is_about_work = reasons.iter().any(|reason| {
                matches!(
                    reason.code,
                    Code::CheckFailed
                        | Code::Regression
                        | Code::NotReproduced
                        | Code::FailureUnproven
                        | Code::TestFailing
                        | Code::TestFlaky
                        | Code::CanarySurvived
                )
            });
            let retry = self.last_worker().filter(|_| is_about_work);
            self.open(None, reasons, output, retry.into_iter().collect());
        }
    }
}
