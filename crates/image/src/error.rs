//! The crate's one error type.

use std::{fmt, io};

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text names no image, or names several.
    BadName,
    /// The image, or a part of it, is not there.
    NotFound,
    /// The registry wants a login, or another one.
    Denied,
    /// The registry cannot be reached, or is out of order.
    Unreachable,
    /// Something differs from its digest.
    WrongDigest,
    /// The image is past one of the [limits](crate::Limits).
    TooLarge,
    /// The image is malformed, unsafe, or for another kind of machine.
    Invalid,
    /// The caller's flag was set.
    Stopped,
    /// This machine's files could not be read or written.
    Io,
}

/// A refusal or a failure. Its message is one line that is safe on a terminal, and holds no login.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<io::Error>,
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl fmt::Display) -> Error {
        Error {
            kind: self,
            message: stockade_text::safe_line(&format!("{:.1000}", message.to_string())).into(),
            cause: None,
        }
    }
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A failure to read an image's bytes. One of ours may have come up through a decoder.
    pub(crate) fn reading(cause: io::Error) -> Self {
        cause.downcast().unwrap_or_else(|cause| {
            ErrorKind::Invalid.error(format_args!(
                "it is damaged ({cause}); build or save the image again"
            ))
        })
    }

    pub(crate) fn within(mut self, what: impl fmt::Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_ref().map(|cause| cause as _)
    }
}

/// Names the step in which this machine's files failed.
pub(crate) trait During<T> {
    /// `step` completes "cannot ...".
    fn during(self, step: impl fmt::Display) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, step: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error {
            cause: Some(cause),
            ..ErrorKind::Io.error(format_args!("cannot {step}"))
        })
    }
}

/// Returns an error of a kind.
macro_rules! fail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::error::ErrorKind::$kind.error(format_args!($($message)*)))
    };
}

pub(crate) use fail;
