//! What an agent says of its own turn.

use serde::{Deserialize, Serialize};

/// An agent's claim about its turn. Every field is untrusted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether the agent says that the task is done. `false` is a veto.
    pub done: bool,
    /// The agent's account of what it did.
    pub report: String,
    /// Its judgement of each assigned assertion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
    /// Paths of the files that it cites.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// A question or a warning for the operator. The task does not clear while it stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attention: Option<String>,
}

/// An agent's judgement of one assertion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Item {
    /// The assertion's id.
    pub id: String,
    /// Whether the agent says that it holds. `false` is a veto.
    pub passed: bool,
}

impl Verdict {
    /// A claim that the task is done.
    pub fn done(report: impl Into<String>) -> Self {
        Self {
            done: true,
            report: report.into(),
            items: Vec::new(),
            evidence: Vec::new(),
            attention: None,
        }
    }

    /// A veto: the task is not done.
    pub fn not_done(report: impl Into<String>) -> Self {
        Self {
            done: false,
            ..Self::done(report)
        }
    }

    /// Judges one assertion.
    #[must_use]
    pub fn item(mut self, id: impl Into<String>, passed: bool) -> Self {
        self.items.push(Item {
            id: id.into(),
            passed,
        });
        self
    }

    /// Cites a file.
    #[must_use]
    pub fn cite(mut self, path: impl Into<String>) -> Self {
        self.evidence.push(path.into());
        self
    }

    /// Sorts the lists, so that their order alone never makes two verdicts differ.
    pub(crate) fn normalize(&mut self) {
        self.items.sort_by(|a, b| a.id.cmp(&b.id));
        self.evidence.sort();
        self.evidence.dedup();
        self.attention.take_if(|request| request.trim().is_empty());
    }
}
