//! What can go wrong.

use std::path::{Path, PathBuf};

/// A file of git's that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{path:?}: {why}")]
#[non_exhaustive]
pub struct Error {
    /// The file or folder.
    pub path: PathBuf,
    /// The cause and the fix. Text from the repository is escaped in it.
    pub why: String,
}

/// The result of reading git's files.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(path: impl AsRef<Path>, why: impl ToString) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            why: why.to_string(),
        }
    }
}

/// Names the path in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::new(path, cause))
    }
}
