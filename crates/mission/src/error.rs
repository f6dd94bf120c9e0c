//! What can go wrong.

use std::time::Duration;

/// A refusal or a failure. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A plan or a patch has a mistake.
    #[error("{file}, line {line}: {message}")]
    #[non_exhaustive]
    Plan {
        /// The name of its [`Source`](crate::Source).
        file: String,
        /// The line, from 1.
        line: usize,
        /// The mistake and its fix.
        message: String,
    },
    /// A plan or a patch could not be read.
    #[error("cannot read {0}")]
    Unreadable(String, #[source] std::io::Error),
    /// The mission's state does not allow it.
    #[error("{0}")]
    Refused(String),
    /// Another process held the mission for this long.
    #[error(
        "project_busy: another process has held this mission for {0:?}; try again when it ends"
    )]
    Busy(Duration),
    /// The stored state is damaged, or is of a later format.
    #[error("the mission's state cannot be read: {0}")]
    Damaged(String),
    /// The store's files could not be read or written.
    #[error(transparent)]
    Io(#[from] stockade_confine::Error),
}

impl Error {
    /// Whether a rule refused it, as opposed to the system failing.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Plan { .. } | Self::Refused(_) => true,
            Self::Io(error) => error.is_refusal(),
            Self::Unreadable(..) | Self::Busy(_) | Self::Damaged(_) => false,
        }
    }
}
