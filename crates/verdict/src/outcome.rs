//! The three outcomes, and the reasons for not passing.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::FaultKind;

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Every check passed, and the agent did not veto.
    Passed,
    /// The work was shown to fall short.
    Failed,
    /// Nothing was shown either way.
    Inconclusive,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// One reason why a run did not pass.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Reason {
    /// What a program should match on.
    pub code: Code,
    /// The check, assertion or path that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The step that it is about, in a mission of several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The kind of fault behind it, when a turn or a check gave no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<FaultKind>,
    /// Where to read, as `FILE` or `FILE:LINE`, when it is about a test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// A sentence for a person. Its wording may change, and it may quote the agent.
    pub message: String,
}

impl Reason {
    /// A reason to add to [`Case::objections`](crate::Case::objections).
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            subject: None,
            step: None,
            fault: None,
            at: None,
            message: message.into(),
        }
    }

    /// Names the check, assertion or path that it is about.
    #[must_use]
    pub fn about(self, subject: &str) -> Self {
        Self {
            subject: Some(subject.to_owned()),
            ..self
        }
    }

    pub(crate) fn in_step(self, step: &str) -> Self {
        Self {
            step: Some(step.to_owned()),
            ..self
        }
    }

    pub(crate) fn caused_by(self, fault: FaultKind) -> Self {
        Self {
            fault: Some(fault),
            ..self
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.step {
            Some(step) => write!(f, "{}: {step}: {}", self.code, self.message),
            None => write!(f, "{}: {}", self.code, self.message),
        }
    }
}

/// How much a reason weighs. The heaviest one present decides the outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// It may explain another reason, and stops nothing alone.
    Context,
    /// Something that a pass needs is missing.
    Gap,
    /// The work falls short.
    Failure,
    /// The turn cannot be relied on, so what it left behind proves nothing.
    Void,
    /// The agent broke the operator's rules, however its turn ended.
    Violation,
}

impl Weight {
    pub(crate) fn outcome(self) -> Outcome {
        match self {
            Self::Context | Self::Gap | Self::Void => Outcome::Inconclusive,
            Self::Failure | Self::Violation => Outcome::Failed,
        }
    }
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $text:literal, $weight:ident;)*) => {
        /// The stable code of a [`Reason`]. Codes are added, but never renamed or reused.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The code as it appears in JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub(crate) fn weight(self) -> Weight {
                match self {
                    $(Self::$variant => Weight::$weight,)*
                }
            }
        }
    };
}

codes! {
    /// A frozen path was changed, created or removed.
    FrozenChanged = "frozen-changed", Violation;
    /// A path was changed outside those that the run was kept to.
    OutOfScope = "out-of-scope", Violation;
    /// A change holds a granted secret in its path or content.
    SecretInChange = "secret-in-change", Violation;
    /// The model's provider ended the turn, as with 401, 429 or 5xx.
    ProviderFault = "provider-fault", Void;
    /// The operator, or a signal, ended the run.
    Interrupted = "interrupted", Void;
    /// A login that was lent to the agent changed during its turn.
    LoginChanged = "login-changed", Void;
    /// A credential changed within a mission.
    CredentialRotated = "credential-rotated", Void;
    /// A validator or a reviewer changed the source that it was judging.
    WorkspaceMutated = "workspace-mutated", Void;
    /// A validator or a reviewer read a skill that it was not given.
    Contaminated = "contaminated", Void;
    /// The tree is no longer the one that was checked, or could not be read whole.
    TreeUnverified = "tree-unverified", Void;
    /// The operator's set-up command did not succeed.
    SetupFailed = "setup-failed", Void;
    /// The agent's turn did not end normally.
    TurnFaulted = "turn-faulted", Void;
    /// Two differing verdicts came with the node's token.
    VerdictConflict = "verdict-conflict", Void;
    /// The verdict judges an assertion that the task does not assign.
    TargetUnassigned = "target-unassigned", Void;
    /// A check ran and said no.
    CheckFailed = "check-failed", Failure;
    /// The agent says that the task is not done.
    AgentVeto = "agent-veto", Failure;
    /// The agent says that an assertion does not hold.
    TargetVetoed = "target-vetoed", Failure;
    /// A check that had to fail on the starting tree passed there, or the reverse.
    BaselineMismatch = "baseline-mismatch", Failure;
    /// A check passed on the starting tree, and fails now.
    Regression = "regression", Failure;
    /// A check that had to show a regression passes on both trees.
    NotReproduced = "not-reproduced", Failure;
    /// A validator failed an assertion on the final tree.
    AssertionFailed = "assertion-failed", Failure;
    /// The mission has closed, or was aborted.
    NotRunning = "not-running", Gap;
    /// An attention item awaits a decision.
    AttentionOpen = "attention-open", Gap;
    /// The agent asks for the operator's attention.
    AttentionRequested = "attention-requested", Gap;
    /// A task has not run.
    TaskOpen = "task-open", Gap;
    /// A target of a gate has not passed.
    GateOpen = "gate-open", Gap;
    /// A verdict was given on a tree that has since changed.
    VerdictStale = "verdict-stale", Gap;
    /// An assertion lacks a validator's pass on the final tree.
    AssertionUnproven = "assertion-unproven", Gap;
    /// A verdict cites a file that was never served to its agent.
    EvidenceUnread = "evidence-unread", Gap;
    /// Runs of one check on one tree gave different answers.
    RunsDisagree = "runs-disagree", Gap;
    /// A differential check has too few runs, or they did not share one environment.
    RunsIncomparable = "runs-incomparable", Gap;
    /// A differential check failed, but not because a test ran and said no.
    FailureUnproven = "failure-unproven", Gap;
    /// A test that ran on the starting tree gave no result on the final one.
    TestVanished = "test-vanished", Gap;
    /// A test that ran on the starting tree is skipped on the final one.
    TestSkipped = "test-skipped", Gap;
    /// A test fails, though its check exited with 0.
    TestFailing = "test-failing", Gap;
    /// A test that was failing now passes on the starting source too.
    TestWeakened = "test-weakened", Gap;
    /// A test passes as it was edited, and not as it was at the start.
    TestRewritten = "test-rewritten", Gap;
    /// A test that was fixed gave both answers on one tree.
    TestFlaky = "test-flaky", Gap;
    /// A test passed with a wrong expected value.
    CanarySurvived = "canary-survived", Gap;
    /// The configuration of what runs the checks was edited, and the operator did not allow that.
    RunnerEdited = "runner-edited", Gap;
    /// A change could not be scanned for secrets.
    ChangeUnscanned = "change-unscanned", Gap;
    /// A protected path changed in the operator's own checkout.
    ProtectedChanged = "protected-changed", Gap;
    /// A run in the operator's own checkout changed what no digest covers, such as a branch or an ignored file.
    CheckoutDrifted = "checkout-drifted", Gap;
    /// The paths that a receipt must name do not fit in one.
    ReceiptLimit = "receipt-limit", Gap;
    /// A check gave no answer.
    CheckFaulted = "check-faulted", Gap;
    /// A required check has no result.
    CheckNotRun = "check-not-run", Gap;
    /// The task has no check.
    NoChecks = "no-checks", Gap;
    /// The agent submitted no valid verdict.
    NoVerdict = "no-verdict", Gap;
    /// The verdict leaves out an assigned assertion.
    TargetUnjudged = "target-unjudged", Gap;
    /// The agent was denied a permission. It is listed only beside a reason that stops the run.
    PermissionDenied = "permission-denied", Context;
}

impl Code {
    /// Whether an honest change to a test can cause it, so that [`accepted`](crate::TestEvidence::accepted) clears it.
    pub fn can_be_accepted(self) -> bool {
        matches!(
            self,
            Self::TestVanished | Self::TestSkipped | Self::TestWeakened | Self::TestRewritten
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
