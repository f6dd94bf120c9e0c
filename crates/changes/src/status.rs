//! Where a stage is in its life.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Outcome;

/// Where a stage is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// An agent may be working in it, or was until its run was cut short.
    Open,
    /// It has a candidate, and no outcome yet.
    Sealed,
    /// Its candidate passed.
    Passed,
    /// Its candidate failed.
    Failed,
    /// Its candidate's run proved nothing.
    Inconclusive,
    /// Its candidate was applied.
    Applied,
}

impl Status {
    pub(crate) fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Passed => Some(Outcome::Passed),
            Self::Failed => Some(Outcome::Failed),
            Self::Inconclusive => Some(Outcome::Inconclusive),
            _ => None,
        }
    }
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::Failed => Self::Failed,
            Outcome::Inconclusive => Self::Inconclusive,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Open => "open",
            Self::Sealed => "sealed",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Inconclusive => "inconclusive",
            Self::Applied => "applied",
        })
    }
}
