//! How a check or a turn ended.

use std::fmt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

/// One run of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CheckResult {
    /// The check's name in the [`Task`](crate::Task).
    pub name: String,
    /// How it ended.
    pub status: CheckStatus,
}

impl CheckResult {
    /// One run of the check of this name.
    pub fn new(name: impl Into<String>, status: CheckStatus) -> Self {
        Self {
            name: name.into(),
            status,
        }
    }
}

/// How a check ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum CheckStatus {
    /// It ran to its end and exited 0.
    Passed,
    /// It ran to its end and said no.
    Failed {
        /// Its exit code.
        code: i32,
    },
    /// It gave no answer.
    Faulted(Fault),
}

impl CheckStatus {
    /// Reads a finished process: 0 passes, a signal is a crash, and another code fails.
    ///
    /// What it printed has no say, since the code under test chooses that. If you find the disk
    /// full after a failure, record [`FaultKind::DiskFull`] instead.
    pub fn from_exit(status: ExitStatus) -> Self {
        match status.code() {
            Some(0) => Self::Passed,
            Some(code) => Self::Failed { code },
            None => Self::Faulted(Fault::new(FaultKind::Crash, status.to_string())),
        }
    }
}

/// Something that stopped a turn or a check from giving an answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fault {
    /// What kind of thing it was.
    pub kind: FaultKind,
    /// The particulars, for a person.
    pub detail: String,
}

impl Fault {
    /// A fault of this kind.
    pub fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self {
            kind,
            detail: detail.into(),
        }
    }
}

/// The kinds of [`Fault`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// A deadline passed.
    Timeout,
    /// The process died.
    Crash,
    /// A disk filled up.
    DiskFull,
    /// A limit on a resource, such as memory or tokens, was hit.
    Limit,
    /// It was cancelled.
    Cancelled,
    /// It could not be started.
    NotStarted,
    /// The agent broke the protocol, or answered with an error.
    Protocol,
    /// The model's provider ended the turn.
    Provider,
    /// The operator, or a signal, ended the run.
    Interrupted,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            FaultKind::Timeout => "timed out",
            FaultKind::Crash => "crashed",
            FaultKind::DiskFull => "met a full disk",
            FaultKind::Limit => "hit a limit",
            FaultKind::Cancelled => "was cancelled",
            FaultKind::NotStarted => "could not start",
            FaultKind::Protocol => "ended in an error",
            FaultKind::Provider => "was ended by the provider",
            FaultKind::Interrupted => "was interrupted",
        };
        write!(f, "{what}: {}", self.detail)
    }
}
