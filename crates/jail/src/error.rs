//! The one error type.

use std::{fmt::Display, io};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something did not run. The message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can tell errors apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The policy or the command is malformed, or asks for something that is never granted.
    Refused,
    /// This host, or this backend, cannot enforce what the policy asks for.
    Unenforceable,
    /// The program is not in the sandbox.
    NotFound,
    /// The program is there, but cannot be executed.
    NotExecutable,
    /// The sandbox has ended: it was stopped or dropped, or its deadline passed.
    Ended,
    /// The sandbox was stopped, because a hidden path came into its sight while it ran.
    Uncovered,
    /// A system call failed.
    Io,
}

impl Error {
    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the policy or the command was refused, as opposed to something failing.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Refused | ErrorKind::Unenforceable)
    }

    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// An error of the kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An error of the kind [`ErrorKind::Unenforceable`].
    pub fn unenforceable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unenforceable, message)
    }

    /// An error of the kind [`ErrorKind::Ended`].
    pub fn ended() -> Self {
        Self::new(
            ErrorKind::Ended,
            "the sandbox has ended; start another, or give it a longer setting `timeout`",
        )
    }

    /// An error of the kind [`ErrorKind::Uncovered`].
    pub fn uncovered(why: &str) -> Self {
        Self::new(
            ErrorKind::Uncovered,
            format!("the sandbox was stopped: {why}"),
        )
    }

    /// An error of the kind [`ErrorKind::Io`]. `step` completes "cannot ...".
    pub fn io(step: impl Display, cause: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {step}: {}", cause.into()))
    }
}

/// Names the step in which an I/O error happened.
pub trait During<T> {
    /// `step` completes "cannot ...".
    fn during(self, step: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error::io(step, cause))
    }
}
