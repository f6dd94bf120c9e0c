//! The crate's one error type.

use std::io;
use std::path::{Path, PathBuf};

/// The result of an operation in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The path leads outside the root, or has a form that a strict root refuses.
    Escape,
    /// The operation would change a protected path.
    Protected,
    /// The path is hidden.
    Hidden,
    /// The root is read-only.
    ReadOnly,
    /// The path goes through a symbolic link, and this root follows none.
    Symlink,
    /// The path names a FIFO, a socket or a device, or the change would reach another hard link.
    SpecialFile,
    /// A file or a tree is over its limit.
    TooLarge,
    /// The path cannot be used for this operation.
    InvalidPath,
    /// A pattern is malformed.
    InvalidPattern,
    /// The path does not exist.
    NotFound,
    /// The path already exists.
    AlreadyExists,
    /// The disk or the user's quota is full.
    StorageFull,
    /// Another holder kept a lock past the deadline.
    Busy,
    /// A journal is damaged, or stands in the way.
    Journal,
    /// Any other failure of the operating system.
    Io,
}

/// A refusal or a failure, with the operation and the path that it concerns.
///
/// The message quotes the path with control characters escaped, so it is safe to print.
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {path:?}: {}", fault.cause)]
pub struct Error {
    operation: &'static str,
    path: PathBuf,
    fault: Fault,
}

impl Error {
    /// The stable reason.
    pub fn kind(&self) -> ErrorKind {
        self.fault.kind
    }

    /// The path, as the caller gave it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether policy refused the operation, as opposed to the system failing it.
    pub fn is_refusal(&self) -> bool {
        use ErrorKind::*;
        matches!(
            self.kind(),
            Escape | Protected | Hidden | ReadOnly | Symlink | SpecialFile | TooLarge
        )
    }

    /// The closest kind in the standard library. A refusal is `PermissionDenied`.
    pub fn io_kind(&self) -> io::ErrorKind {
        self.fault.cause.kind()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::new(error.io_kind(), error)
    }
}

/// An error that does not know its operation and path yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: io::Error,
}

pub(crate) type Step<T> = std::result::Result<T, Fault>;

impl Fault {
    pub(crate) fn new(kind: ErrorKind, why: impl Into<String>) -> Self {
        let io_kind = match kind {
            ErrorKind::InvalidPath | ErrorKind::InvalidPattern => io::ErrorKind::InvalidInput,
            ErrorKind::Busy => io::ErrorKind::TimedOut,
            ErrorKind::Journal => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::PermissionDenied,
        };
        Self {
            kind,
            cause: io::Error::new(io_kind, why.into()),
        }
    }

    pub(crate) fn escape() -> Self {
        Self::new(ErrorKind::Escape, "it leads outside the root")
    }

    pub(crate) fn special() -> Self {
        Self::new(ErrorKind::SpecialFile, "it is a FIFO, a socket or a device")
    }

    pub(crate) fn too_large(limit: u64, unit: &str) -> Self {
        Self::new(
            ErrorKind::TooLarge,
            format!("it is over the limit of {limit} {unit}"),
        )
    }

    pub(crate) fn at(self, operation: &'static str, path: &Path) -> Error {
        Error {
            operation,
            path: path.to_owned(),
            fault: self,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::StorageFull,
            _ => ErrorKind::Io,
        };
        Self { kind, cause }
    }
}

impl From<rustix::io::Errno> for Fault {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

/// Runs `body`, and names the operation and the path in its error.
#[inline]
pub(crate) fn during<T>(
    operation: &'static str,
    path: &Path,
    body: impl FnOnce(&Path) -> Step<T>,
) -> Result<T> {
    body(path).map_err(|fault| fault.at(operation, path))
}
