//! How a task ended.

use std::ops::Deref;
use std::path::PathBuf;

use serde::Serialize;
use stockade_verdict::{Assessment, Reason};

use crate::signing::Verification;

/// How a task ended. Whichever way, it has a signed receipt, and gives its [`Summary`].
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// Every check passed, and nothing stands against the work.
    Passed(Passed),
    /// A check failed, the agent gave up, or it broke a rule.
    Failed(Summary),
    /// A timeout, a cancellation or a fault kept the checks from deciding.
    Inconclusive(Summary),
}

/// Proof that one tree passed. Only that tree can be [applied](crate::Work::apply) with it.
#[derive(Debug)]
pub struct Passed {
    pub(super) summary: Summary,
    pub(super) tree: Option<stockade_changes::Digest>,
}

/// What there is to know of an outcome.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The work's id.
    pub id: String,
    /// How it ended.
    pub outcome: stockade_verdict::Outcome,
    /// Why it did not pass.
    pub reasons: Vec<Reason>,
    /// What each check that ran came to by test.
    pub tests: Vec<Assessment>,
    /// Whether the work changed nothing but what is withheld. A pass then says only that the checks passed already.
    pub unchanged: bool,
    /// The receipt's file.
    pub receipt: PathBuf,
    /// With the setting `best-of`, the other runs that had an outcome. They are kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Rival>,
    /// How many changes are staged. `None` after a direct run.
    #[serde(skip)]
    pub changes: Option<usize>,
    /// Whether an agent can take another turn. The work of a command or of a model loop has none.
    #[serde(skip)]
    pub has_agent: bool,
    /// What it takes to verify the receipt.
    #[serde(skip)]
    pub verification: Verification,
}

/// A run at the same task that was not the best.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Rival {
    /// Its work's id.
    pub id: String,
    /// How it ended.
    pub outcome: stockade_verdict::Outcome,
}

impl Outcome {
    pub(super) fn into_summary(self) -> Summary {
        match self {
            Self::Passed(Passed { summary, .. })
            | Self::Failed(summary)
            | Self::Inconclusive(summary) => summary,
        }
    }

    pub(super) fn summary_mut(&mut self) -> &mut Summary {
        match self {
            Self::Passed(Passed { summary, .. })
            | Self::Failed(summary)
            | Self::Inconclusive(summary) => summary,
        }
    }
}

impl Deref for Outcome {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        match self {
            Self::Passed(Passed { summary, .. })
            | Self::Failed(summary)
            | Self::Inconclusive(summary) => summary,
        }
    }
}
