//! What sealing a stage found.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::tree::Entry;
use crate::{Digest, Kind, Outcome, TreePath};

/// The starting tree plus exactly what `apply` would write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The digest of the candidate's tree, which is the subject of a receipt.
    pub digest: Digest,
    /// The digest of the starting tree.
    pub start_digest: Digest,
    /// What `apply` would do, in path order.
    pub changes: Vec<Change>,
    /// What the agent changed and `apply` leaves out.
    pub withheld: Vec<Withheld>,
    /// The changes that touch tests.
    pub test_edits: Vec<TreePath>,
    /// The changes that touch what runs the tests.
    pub runner_edits: Vec<TreePath>,
    /// Why this candidate cannot pass, whatever its checks say.
    pub objections: Vec<Objection>,
    /// The ignored folders that checks see. No digest covers them.
    pub borrowed: Vec<TreePath>,
    /// The ignored files and folders that the agent made. They are not changes.
    #[serde(default)]
    pub ignored: Vec<TreePath>,
    /// How many commits the agent made in the workspace's own repository. Only [`Stage::branch`](crate::Stage::branch) lands them.
    #[serde(default)]
    pub commits: usize,
    /// Why its commits could not be read, and so count as none. It is safe to print.
    #[serde(default)]
    pub commits_lost: Option<String>,
    /// Whether the agent left a stash. Its edits are not changes, and may be the operator's uncommitted ones.
    #[serde(default)]
    pub has_stash: bool,
    /// Whether it left commits on a branch that its `HEAD` does not reach. Those are not changes either.
    #[serde(default)]
    pub has_other_branch: bool,
    /// The submodules and nested repositories that it left at another commit. Only their files are changes.
    #[serde(default)]
    pub moved_heads: Vec<MovedHead>,
}

/// A submodule or a nested repository whose `HEAD` the agent moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MovedHead {
    /// Its folder, relative to the workspace.
    pub path: TreePath,
    /// The commit that it is at now, in hex. The agent may have made it.
    pub commit: String,
}

/// A file or link that differs from the starting tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// Where, relative to the workspace.
    pub path: TreePath,
    /// How.
    pub kind: ChangeKind,
    /// What was there.
    pub old: Option<Version>,
    /// What is there now.
    pub new: Option<Version>,
}

/// How a path changed. A rename is a deletion and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content, kind or executable bit differs.
    Modified,
    /// It is gone.
    Deleted,
}

/// One side of a [`Change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// A file or a link.
    pub kind: Kind,
    /// Whether its owner may run it.
    pub executable: bool,
    /// The size of its content.
    pub len: u64,
    /// The SHA-256 of its content.
    pub digest: Digest,
}

impl Change {
    pub(crate) fn new(path: TreePath, old: Option<&Entry>, new: Option<&Entry>) -> Self {
        let version = |e: &Entry| Version {
            kind: e.kind,
            executable: e.is_executable(),
            len: e.len,
            digest: e.digest,
        };
        let kind = match (old, new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        Self {
            path,
            kind,
            old: old.map(version),
            new: new.map(version),
        }
    }
}

/// A change that is left out of the candidate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Withheld {
    /// Where. It is `None` when the path itself holds a secret, or could not be scanned.
    pub path: Option<TreePath>,
    /// Why.
    pub reason: WithheldReason,
}

/// Why a change is withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WithheldReason {
    /// The path is protected or hidden.
    Protected,
    /// It is, or lies in, a new nested repository, an embedded bare one, or a submodule that is not checked out.
    Repository,
    /// Its path or content holds a secret.
    Secret,
    /// It could not be read or scanned.
    Unscanned,
    /// It is a FIFO, a socket or a device.
    Special,
    /// It would replace something that stays: a withheld path, an ignored folder, or a file outside the capsule.
    Blocked,
    /// A hidden check file takes its place in every check, so no check would see it.
    Covered,
    /// The stage's git has changed it outside the sparse checkout, so the agent's tree has no file to take.
    Sparse,
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.reason {
            WithheldReason::Protected => "protected or hidden",
            WithheldReason::Repository => {
                "a nested or embedded repository, or moved with or into one"
            }
            WithheldReason::Secret => "holds a secret",
            WithheldReason::Unscanned => "could not be read or scanned",
            WithheldReason::Special => "not a file or a link",
            WithheldReason::Blocked => {
                "would replace or alter something that stays, such as an ignored folder"
            }
            WithheldReason::Covered => "a check file takes its place, so no check would see it",
            WithheldReason::Sparse => {
                "changed only in the stage's git, outside its sparse checkout"
            }
        };
        match &self.path {
            Some(path) => write!(f, "{path}: {why}"),
            None => write!(f, "(path not shown): {why}"),
        }
    }
}

/// A reason why a candidate cannot pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Objection {
    /// Stable: `frozen-changed`, `out-of-scope`, `secret-in-change`, `change-unscanned`, `conflict-unresolved` or `runner-edited`.
    pub code: String,
    /// The best that the run can now be: failed or inconclusive.
    pub outcome: Outcome,
    /// A sentence for the operator, safe to print.
    pub message: String,
    /// The paths concerned, where they can be shown.
    pub paths: Vec<TreePath>,
}

impl Candidate {
    /// Whether the agent left work in a stash or on another branch.
    pub fn has_set_aside(&self) -> bool {
        self.has_stash || self.has_other_branch
    }

    /// What `outcome` becomes once the objections count. They never improve it.
    pub fn limit(&self, outcome: Outcome) -> Outcome {
        let all = || {
            self.objections
                .iter()
                .map(|objection| objection.outcome)
                .chain([outcome])
        };
        [Outcome::Failed, Outcome::Inconclusive]
            .into_iter()
            .find(|worst| all().any(|o| o == *worst))
            .unwrap_or(outcome)
    }

    /// Objects if `paths` has any item, even one that cannot be shown.
    pub(crate) fn object(
        &mut self,
        code: &str,
        outcome: Outcome,
        message: &str,
        paths: Vec<Option<TreePath>>,
    ) {
        if paths.is_empty() {
            return;
        }
        let name = |path: &Option<TreePath>| {
            path.as_ref()
                .map_or("(path not shown)".into(), TreePath::to_string)
        };
        let mut names: Vec<String> = paths.iter().take(5).map(name).collect();
        names.extend((paths.len() > 5).then(|| format!("{} more", paths.len() - 5)));
        let code = code.to_owned();
        let message = format!("{message}: {}", names.join(", "));
        self.objections.push(Objection {
            code,
            outcome,
            message,
            paths: paths.into_iter().flatten().collect(),
        });
    }
}
