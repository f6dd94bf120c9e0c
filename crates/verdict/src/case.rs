//! Everything that the closure rule looks at.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Assessment, CheckResult, CheckStatus, Comparison, Digest, Fault, NodeRecord, Reason, Task,
};

/// The facts of a mission, as the trusted side observed them: the input of [`Case::close`].
///
/// A single task is the smallest case: see [`Case::single`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Case {
    /// Whether the mission has neither closed nor been aborted.
    pub running: bool,
    /// The final tree.
    pub tree: Option<Digest>,
    /// The operator's checks. Its targets are the assertions that a validator must have passed.
    pub required: Task,
    /// The mission's tasks.
    pub steps: Vec<Step>,
    /// Every turn that an agent took, in the order in which they ended.
    pub turns: Vec<Turn>,
    /// The open attention items, for display.
    pub attention: Vec<String>,
    /// The tree that `checks`, `comparisons` and `tests` were run on. They count for no other.
    pub checked_tree: Option<Digest>,
    /// The result of each check that was run.
    pub checks: Vec<CheckResult>,
    /// The runs of each differential check.
    pub comparisons: Vec<Comparison>,
    /// What each check came to by test. One that has no entry was not assessed so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<Assessment>,
    /// Whatever else the trusted side holds against the final tree.
    pub objections: Vec<Reason>,
}

/// What a [`Step`] is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// An agent changes the tree.
    Work,
    /// An agent judges assertions on a copy of the tree.
    Validate,
    /// No agent: it clears when every validator of its targets has passed them.
    Gate,
    /// An agent looks over the final tree, and can only veto.
    Review,
    /// An agent with no workspace reads the validators' answers, and can only veto.
    Judge,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One task of a mission.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Step {
    /// What its turns name it by.
    pub id: String,
    /// What it is for.
    pub role: Role,
    /// The assertions that it is given.
    pub targets: BTreeSet<String>,
    /// Whether it was superseded or cancelled. It then need not clear, and passes nothing.
    pub retired: bool,
}

impl Step {
    /// A live step.
    pub fn new(
        id: impl Into<String>,
        role: Role,
        targets: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            id: id.into(),
            role,
            targets: targets.into_iter().map(Into::into).collect(),
            retired: false,
        }
    }
}

/// One agent's turn at one [`Step`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Turn {
    /// The step's id.
    pub step: String,
    /// The tree that the verdict was given on. For a worker, the tree that it left.
    pub tree: Option<Digest>,
    /// How many of the case's turns had ended when this one began. It came after those alone.
    #[serde(default)]
    pub after: usize,
    /// What the agent submitted, and what it was served.
    pub node: NodeRecord,
    /// What kept the turn from ending normally.
    pub faults: Vec<Fault>,
    /// Whatever else the trusted side holds against the turn.
    pub objections: Vec<Reason>,
}

impl Turn {
    /// A turn that ended normally, and that is not known to have begun after any other.
    pub fn new(step: impl Into<String>, tree: Digest, node: NodeRecord) -> Self {
        Self {
            step: step.into(),
            after: 0,
            tree: Some(tree),
            node,
            faults: Vec::new(),
            objections: Vec::new(),
        }
    }
}

impl Case {
    /// A running mission with no steps yet.
    pub fn new(required: Task, tree: Digest) -> Self {
        Self {
            running: true,
            tree: Some(tree),
            required,
            ..Self::default()
        }
    }

    /// The case of one agent's turn at `task`, which left `tree`. The operator's checks stand in for validators.
    pub fn single(task: &Task, tree: Digest, node: NodeRecord) -> Self {
        Self {
            steps: vec![Step::new("task", Role::Work, task.targets())],
            turns: vec![Turn::new("task", tree, node)],
            checked_tree: Some(tree),
            ..Self::new(task.without_targets(), tree)
        }
    }

    /// Records one run of a check on [`checked_tree`](Self::checked_tree). If a check is run twice, both runs must pass.
    #[must_use]
    pub fn check(mut self, name: impl Into<String>, status: CheckStatus) -> Self {
        self.checks.push(CheckResult::new(name, status));
        self
    }

    /// The step's latest turn, which is the only one that can clear it.
    pub fn latest(&self, step: &str) -> Option<&Turn> {
        self.turns.iter().rfind(|turn| turn.step == step)
    }
}
