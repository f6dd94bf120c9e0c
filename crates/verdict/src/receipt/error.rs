//! Why a key or a receipt was not accepted.

use std::path::Path;
use std::{fmt, io};

use serde::Serialize;

/// Why a key or a receipt was not accepted.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<io::Error>,
}

/// The stable kind of an [`Error`]. It is shown and serialized in kebab case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// It is past a limit on size.
    TooLarge,
    /// It is not what it should be: a key, a receipt, a trust file or a review.
    Malformed,
    /// A key or a review is where an agent could reach it.
    Exposed,
    /// The signer gave no valid signature.
    Signer,
    /// No trusted key signed it.
    UnknownSigner,
    /// It names a trusted key, which did not sign these bytes.
    BadSignature,
    /// It is for another tree.
    WrongTree,
    /// Its run failed, or was inconclusive.
    NotPassed,
    /// Its signer's level is too low.
    Level,
    /// A sandbox had another backend.
    Backend,
    /// A sandbox lacked a layer.
    Layer,
    /// A required check did not decide the run.
    MissingCheck,
    /// The run started from another tree.
    WrongStart,
    /// The checks lacked a hidden file, or had other content there.
    MissingCheckFile,
    /// A required defence did not run.
    MissingDefence,
    /// It does not show that a required test was fixed.
    NotFixed,
    /// It shows no difference that would justify the action.
    NoDifference,
    /// The operator's review is missing, or does not allow the action.
    Unreviewed,
}

impl ErrorKind {
    /// An error of this kind.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
            source: None,
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Error {
    /// Whether a rule refused it, as opposed to the system or the signer failing.
    pub fn is_refusal(&self) -> bool {
        !matches!(self.kind, ErrorKind::Io | ErrorKind::Signer)
    }

    /// What a program should match on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn io(verb: &str, path: &Path, source: io::Error) -> Self {
        ErrorKind::Io
            .error(format!("cannot {verb} {path:?}"))
            .caused_by(source)
    }

    /// Adds the cause.
    #[must_use]
    pub fn caused_by(self, source: io::Error) -> Self {
        Self {
            source: Some(source),
            ..self
        }
    }

    pub(super) fn within(self, place: impl fmt::Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }
}
