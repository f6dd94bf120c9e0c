//! The crate's one error type.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags};
use rustix::io::Errno;

use crate::Recovery;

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
    /// Somebody changed the path while a transaction was under way.
    Changed,
    /// A process has the file open for writing.
    InUse,
    /// The system does not let this process write in a folder. The message names it.
    Unwritable,
    /// Any other failure of the operating system.
    Io,
}

/// A refusal or a failure, with the operation and the path that it concerns.
///
/// The message quotes the path with control characters escaped, so it is safe to print.
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {path:?}: {}{}", fault.cause, rescued(recovery.as_deref()))]
pub struct Error {
    operation: &'static str,
    path: PathBuf,
    fault: Fault,
    recovery: Option<Box<Recovery>>,
}

fn rescued(recovery: Option<&Recovery>) -> String {
    let files = recovery.iter().flat_map(|recovery| &recovery.rescued);
    files.map(|file| format!("; {file}")).collect()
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

    /// What the rollback of a failed commit did. Once it is taken, the message no longer names the
    /// rescued files.
    pub fn take_recovery(&mut self) -> Option<Recovery> {
        self.recovery.take().map(|recovery| *recovery)
    }

    pub(crate) fn rolled_back(mut self, recovery: Recovery) -> Self {
        self.recovery = Some(Box::new(recovery));
        self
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
            ErrorKind::Changed | ErrorKind::InUse => io::ErrorKind::ResourceBusy,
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

    /// Why no entry can be made in `folder`, which is at `path`, if that is so.
    pub(crate) fn unwritable(folder: BorrowedFd<'_>, path: &Path) -> Option<Self> {
        let needed = Access::WRITE_OK | Access::EXEC_OK;
        let errno = rustix::fs::accessat(folder, ".", needed, AtFlags::EACCESS).err()?;
        let owner = rustix::fs::fstat(folder).ok()?.st_uid;
        let why = match errno {
            Errno::ROFS => "is on a read-only file system; mount that for writing".into(),
            Errno::ACCESS if owner == rustix::process::geteuid().as_raw() => {
                "is read-only; `chmod u+w` it".into()
            }
            Errno::ACCESS => format!("belongs to user {owner}; have them let you write there"),
            _ => return None,
        };
        let why = format!("the folder {path:?} {why}, and try again");
        Some(Self::new(ErrorKind::Unwritable, why))
    }

    /// Turns a bare denial into one that names the folder at fault, if that is `folder`.
    pub(crate) fn naming_unwritable(self, folder: BorrowedFd<'_>, path: &Path) -> Self {
        match Errno::from_io_error(&self.cause) {
            Some(Errno::ACCESS | Errno::ROFS) => Self::unwritable(folder, path).unwrap_or(self),
            _ => self,
        }
    }

    pub(crate) fn at(self, operation: &'static str, path: &Path) -> Error {
        Error {
            operation,
            path: path.to_owned(),
            fault: self,
            recovery: None,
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

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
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
