//! What was done about a commit that did not end normally.

use std::fmt;
use std::path::PathBuf;

/// What was done about a commit that failed or was cut short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The commit had already happened, so it was finished and not rolled back.
    pub finished: bool,
    /// Paths that someone changed, or was writing, after their step. They were left as they are.
    pub kept: Vec<PathBuf>,
    /// The files that could not go back to their paths.
    pub rescued: Vec<Rescued>,
}

/// One of two versions of a path. The other is in the tree. Nothing removes it but its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rescued {
    /// The path that it had, relative to the root.
    pub path: PathBuf,
    /// The absolute path that it has now.
    pub at: PathBuf,
}

impl fmt::Display for Rescued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another version of {:?} is at {:?}", self.path, self.at)
    }
}
