//! What the operator asks for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Expect;

/// What the operator requires of one task. Nothing that an agent sends can change it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    checks: Vec<String>,
    targets: BTreeSet<String>,
    differentials: BTreeMap<String, Expect>,
}

impl Task {
    /// A task with no checks and no targets. It needs at least one check to pass.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires a check to pass. Its name, usually its command line, ties it to its result.
    #[must_use]
    pub fn check(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        if !self.checks.contains(&name) {
            self.checks.push(name);
        }
        self
    }

    /// Requires a check to show a fix or a regression. Its name ties it to its
    /// [`Comparison`](crate::Comparison).
    #[must_use]
    pub fn differential(mut self, name: impl Into<String>, expect: Expect) -> Self {
        self.differentials.insert(name.into(), expect);
        self
    }

    /// The required differential checks, sorted.
    pub fn differentials(&self) -> impl Iterator<Item = (&str, Expect)> {
        self.differentials
            .iter()
            .map(|(name, expect)| (name.as_str(), *expect))
    }

    pub(crate) fn without_targets(&self) -> Self {
        Self {
            targets: BTreeSet::new(),
            ..self.clone()
        }
    }

    /// Assigns the agent an assertion, by id, that its verdict must judge.
    #[must_use]
    pub fn target(mut self, id: impl Into<String>) -> Self {
        self.targets.insert(id.into());
        self
    }

    /// The required checks, in the order given.
    pub fn checks(&self) -> impl Iterator<Item = &str> {
        self.checks.iter().map(String::as_str)
    }

    /// The assigned assertions, sorted.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(String::as_str)
    }
}
