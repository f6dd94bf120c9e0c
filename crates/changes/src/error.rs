//! The crate's one error type.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use stockade_confine::{ErrorKind, Recovery};

use crate::{Status, TreePath, Unreadable};

/// The result of an operation in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or a failure. Messages escape control characters, so they are safe to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No stage has that id, or the workspace has none.
    #[error("there is no staged work {0}")]
    NoSuchStage(String),
    /// The stage is at the wrong point of its life for this call.
    #[error("cannot {action}: the staged work is {status}")]
    #[non_exhaustive]
    WrongStatus {
        /// What was asked for.
        action: &'static str,
        /// Where the stage is.
        status: Status,
    },
    /// `apply` was not told to accept a run that did not pass.
    #[error(
        "the run did not pass (it is {0}); review its diff, then apply it explicitly as unpassed"
    )]
    NotPassed(Status),
    /// The staged tree is not the one that was checked or reviewed.
    #[error("the staged tree is no longer the one that was checked; check and review it again")]
    StageChanged,
    /// The checkout is no longer where it was staged. See [`Stage::relocate`](crate::Stage::relocate).
    #[error("the workspace {0:?} has been moved or removed")]
    WorkspaceGone(PathBuf),
    /// The operator has changed paths that `apply` would touch, or has files in its way.
    #[error("changed in the checkout since staging, or in the way: {}", first_few(.0))]
    Conflict(Vec<TreePath>),
    /// `apply` failed and was rolled back, apart from paths that somebody was saving meanwhile.
    #[error("{cause}{}", left_by(.recovery))]
    #[non_exhaustive]
    SavedMeanwhile {
        /// Why it failed.
        cause: Box<Error>,
        /// The paths that stay as they were saved, and where their other versions are.
        recovery: Recovery,
    },
    /// The flag of [`Store::with_stop`](crate::Store::with_stop) was set.
    #[error("it was stopped before it had finished")]
    Stopped,
    /// Some of the tree could not be read, so nothing can be said about the whole.
    #[error("the tree could not be read in full: {}; mend that, move it out of the tree, or have git ignore it and not track it", first_few(.0))]
    Incomplete(Vec<Unreadable>),
    /// A tree is over one of its [`Limits`](crate::Limits).
    #[error(
        "the tree has more than {0}; move that out of the tree or, before staging, have git ignore it and not track it"
    )]
    TooLarge(String),
    /// An option or an argument cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A repository cannot be read, or cannot be trusted.
    #[error("cannot use the repository at {path:?}: {why}")]
    #[non_exhaustive]
    Git {
        /// The file or folder at fault.
        path: PathBuf,
        /// What is wrong with it.
        why: String,
    },
    /// A stored file is damaged, or of another format version.
    #[error(
        "{0:?} is damaged or was written by another version; discard the work that it belongs to"
    )]
    Damaged(PathBuf),
    /// Another process is using the stage, or is applying to the workspace.
    #[error("{0:?} is locked by another run; try again when that ends")]
    Busy(PathBuf),
    /// The disk or the quota is full.
    #[error(
        "the disk is full, at {0:?}; free some space, for example by discarding old staged work"
    )]
    DiskFull(PathBuf),
    /// Confined file access was refused, or failed.
    #[error(transparent)]
    Confine(stockade_confine::Error),
    /// Any other failure of the operating system.
    #[error("cannot use {path:?}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The file concerned.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}

impl Error {
    /// Whether a rule refused the operation, as opposed to the system failing it. A repository
    /// that cannot be used is a refusal.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Confine(error) => error.is_refusal(),
            Self::SavedMeanwhile { cause, .. } => cause.is_refusal(),
            Self::Stopped
            | Self::Incomplete(_)
            | Self::Damaged(_)
            | Self::Busy(_)
            | Self::DiskFull(_)
            | Self::Io { .. } => false,
            Self::NoSuchStage(_)
            | Self::WrongStatus { .. }
            | Self::NotPassed(_)
            | Self::StageChanged
            | Self::WorkspaceGone(_)
            | Self::Conflict(_)
            | Self::TooLarge(_)
            | Self::Invalid(_)
            | Self::Git { .. } => true,
        }
    }
}

fn left_by(recovery: &Recovery) -> String {
    let kept: Vec<_> = recovery.kept.iter().map(TreePath::new).collect();
    let kept = (!kept.is_empty()).then(|| format!("; left as it was saved: {}", first_few(&kept)));
    let rescued = recovery.rescued.iter().map(|file| format!("; {file}"));
    kept.into_iter().chain(rescued).collect()
}

fn first_few(items: &[impl Display]) -> String {
    at_most(20, items)
}

/// The first items, and how many more there are.
pub(crate) fn at_most(most: usize, items: &[impl Display]) -> String {
    let shown = items
        .iter()
        .take(most)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > most {
        format!("{shown} and {} more", items.len() - most)
    } else {
        shown
    }
}

impl From<stockade_confine::Error> for Error {
    fn from(error: stockade_confine::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull => Self::DiskFull(error.path().to_owned()),
            ErrorKind::Busy => Self::Busy(error.path().to_owned()),
            ErrorKind::InvalidPattern => Self::Invalid(error.to_string()),
            _ => Self::Confine(error),
        }
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| {
            let path = path.as_ref().to_owned();
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull(path),
                _ => Error::Io { path, cause },
            }
        })
    }
}

/// Turns "nothing is there" into `None`. A path beneath a file or a link is not there either.
pub(crate) fn present<T>(result: stockade_confine::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Symlink) => Ok(None),
        Err(error) if error.io_kind() == io::ErrorKind::NotADirectory => Ok(None),
        Err(error) => Err(error.into()),
    }
}
