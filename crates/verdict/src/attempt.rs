//! What was observed of one try at a task.

use std::fmt;
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::{Code, Comparison, Digest, NodeRecord, Reason};

/// The facts of one try at a task, as the trusted side observed them: the input of [`close`](crate::close).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Attempt {
    /// What the agent submitted.
    pub node: NodeRecord,
    /// What kept its turn from ending normally.
    pub faults: Vec<Fault>,
    /// The result of each check that was run.
    pub checks: Vec<CheckResult>,
    /// Whatever else the trusted side holds against it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<Reason>,
    /// The runs of each differential check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    /// The tree that was checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<Digest>,
}

impl Attempt {
    /// An attempt whose turn ended normally, and whose checks have not run.
    pub fn new(node: NodeRecord) -> Self {
        Self {
            node,
            faults: Vec::new(),
            checks: Vec::new(),
            objections: Vec::new(),
            comparisons: Vec::new(),
            tree: None,
        }
    }

    /// Records that the turn did not end normally.
    #[must_use]
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Records one run of a check. If a check is run twice, both runs must pass.
    #[must_use]
    pub fn check(mut self, name: impl Into<String>, status: CheckStatus) -> Self {
        self.checks.push(CheckResult::new(name, status));
        self
    }

    /// Records the runs of a differential check.
    #[must_use]
    pub fn comparison(mut self, runs: Comparison) -> Self {
        self.comparisons.push(runs);
        self
    }

    /// Records which tree was checked. A receipt needs it.
    #[must_use]
    pub fn on_tree(mut self, tree: impl Into<Digest>) -> Self {
        self.tree = Some(tree.into());
        self
    }

    /// Records something that the caller found, such as a secret in a change. Its code decides how
    /// much it weighs, and none helps an attempt to pass.
    #[must_use]
    pub fn objection(mut self, reason: Reason) -> Self {
        self.objections.push(reason);
        self
    }

    /// Records a change to a path that the operator froze.
    #[must_use]
    pub fn frozen_change(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_string_lossy();
        let what = format!("the frozen path {path:?} changed");
        self.objection(Reason::new(Code::FrozenChanged, what).about(&path))
    }
}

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
