//! The capability and its settings.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;
use rustix::io::Errno;

use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::{Patterns, sys};

/// A folder, and the right to use what is beneath it.
///
/// Paths may be relative, or absolute under [`path`](Self::path). Symbolic links are followed while
/// they stay inside, absolute ones too. Anything that leaves the root, even to come back, is
/// [`ErrorKind::Escape`]. Clones share the descriptor.
#[derive(Clone, Debug)]
pub struct Root {
    pub(crate) dir: Arc<Dir>,
    pub(crate) path: PathBuf,
    /// The spelling that the root was opened by, when links made it differ from `path`.
    pub(crate) alias: Option<PathBuf>,
    /// Where this root lies beneath the folder that the patterns are relative to.
    pub(crate) prefix: PathBuf,
    pub(crate) patterns: Patterns,
    pub(crate) settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) read_only: bool,
    pub(crate) strict: bool,
    pub(crate) follow: bool,
    pub(crate) max_file_size: u64,
    pub(crate) max_entries: u64,
    pub(crate) max_depth: usize,
}

impl Root {
    /// Opens the folder at `path` with the process's own authority. The path must be one you trust.
    ///
    /// The root answers both to the canonical path and to the one given.
    pub fn open_ambient(path: impl AsRef<Path>) -> Result<Self> {
        during("open the root", path.as_ref(), |path| {
            let canonical = std::fs::canonicalize(path)?;
            let dir = Dir::open_ambient_dir(&canonical, cap_std::ambient_authority())?;
            let given = std::path::absolute(path)?;
            let alias = (given != canonical).then_some(given);
            Ok(Self {
                alias,
                ..Self::new(dir, &canonical)?
            })
        })
    }

    /// Makes a root from an open folder, such as a `File` or cap-std's `Dir` (`O_PATH` will do), and
    /// the absolute path that it answers to.
    ///
    /// `path` is never opened, so it may belong to another mount namespace.
    pub fn from_fd(fd: impl Into<OwnedFd>, path: impl AsRef<Path>) -> Result<Self> {
        let dir = Dir::from(fd.into());
        during("open the root", path.as_ref(), |path| Self::new(dir, path))
    }

    fn new(dir: Dir, path: &Path) -> Step<Self> {
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            let why = "a root's path must be absolute, with no `..`";
            return Err(Fault::new(ErrorKind::InvalidPath, why));
        }
        if !sys::stat(&dir)?.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        Ok(Self {
            dir: Arc::new(dir),
            path: path.components().collect(),
            alias: None,
            prefix: PathBuf::new(),
            patterns: Patterns::default(),
            settings: Settings {
                read_only: false,
                strict: false,
                follow: true,
                max_file_size: 16 << 20,
                max_entries: 2_000_000,
                max_depth: 256,
            },
        })
    }

    /// A copy of the folder's descriptor, for cap-std's `Dir::from` or for system calls. Neither
    /// knows of patterns, limits or read-only mode.
    pub fn to_unrestricted_fd(&self) -> Result<OwnedFd> {
        during("duplicate", &self.path, |_| {
            Ok(self.fd().try_clone_to_owned()?)
        })
    }

    /// The absolute path that this root answers to.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses every change.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.settings.read_only = true;
        self
    }

    /// Refuses absolute paths, absolute links and paths with `..`, even those that stay inside.
    #[must_use]
    pub fn strict(mut self) -> Self {
        self.settings.strict = true;
        self
    }

    /// Follows no symbolic link. Links can still be read, made, renamed and removed.
    #[must_use]
    pub fn no_follow(mut self) -> Self {
        self.settings.follow = false;
        self
    }

    /// Replaces the hidden and protected patterns. They are relative to this root.
    #[must_use]
    pub fn with_patterns(mut self, patterns: Patterns) -> Self {
        self.patterns = patterns;
        self.prefix = PathBuf::new();
        self
    }

    /// Sets the largest file that is opened, read or written. The default is 16 MiB.
    #[must_use]
    pub fn with_max_file_size(mut self, bytes: u64) -> Self {
        self.settings.max_file_size = bytes;
        self
    }

    /// Sets the most entries in one listing or walk. The default is 2,000,000.
    #[must_use]
    pub fn with_max_entries(mut self, entries: u64) -> Self {
        self.settings.max_entries = entries;
        self
    }

    /// Sets how many folders deep a walk goes before it fails. The default is 256.
    #[must_use]
    pub fn with_max_depth(mut self, depth: usize) -> Self {
        self.settings.max_depth = depth;
        self
    }

    /// Says whether policy would let [`write`](Self::write) use `path` now, and changes nothing.
    ///
    /// This is for a proxy that passes the write on to an editor.
    pub fn check_write(&self, path: impl AsRef<Path>) -> Result<()> {
        during("write", path.as_ref(), |path| {
            self.writable_file(path).map(drop)
        })
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

/// `base/rest`, without the trailing slash that `join` leaves after an empty `rest`.
pub(crate) fn below(base: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() {
        base.to_owned()
    } else {
        base.join(rest)
    }
}
