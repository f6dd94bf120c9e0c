//! What a walk could not read.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::TreePath;

/// A path that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unreadable {
    /// The path.
    pub path: TreePath,
    /// The cause, safe to print.
    pub why: String,
}

impl Unreadable {
    pub(crate) fn new(path: &TreePath, why: impl ToString) -> Self {
        Self {
            path: path.clone(),
            why: why.to_string(),
        }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path, self.why)
    }
}
