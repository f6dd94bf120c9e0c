//! How objects are named.

/// The hash that names a repository's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// The usual one.
    Sha1,
    /// That of `git init --object-format=sha256`.
    Sha256,
}

impl Hash {
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }
}
