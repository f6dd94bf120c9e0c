//! Removing files and trees.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use crate::error::{Result, Step, during};
use crate::{Root, sys};

/// Deeper folders are moved up to the top first, so any depth takes few descriptors and little stack.
const MAX_OPEN_FOLDERS: usize = 48;

impl Root {
    /// Removes a file, or a link itself.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            let place = self.locate_entry(path)?;
            self.refuse_protected(&place.path, place.existing()?.is_symlink())?;
            Ok(fs::unlinkat(
                place.parent()?,
                &place.name,
                AtFlags::empty(),
            )?)
        })
    }

    /// Removes an empty folder.
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            let place = self.locate_entry(path)?;
            Ok(fs::unlinkat(
                place.parent()?,
                &place.name,
                AtFlags::REMOVEDIR,
            )?)
        })
    }

    /// Removes an entry of any kind with everything beneath it, following no link.
    ///
    /// It gets through any depth, and through folders that their owner made unreadable. If anything
    /// beneath is protected or hidden, nothing is removed.
    pub fn remove_all(&self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            let place = self.locate_entry(path)?;
            let found = place.existing()?;
            self.refuse_protected_contents(&place, &found, &[&place.path])?;
            let parent = place.parent()?;
            if !found.is_dir() {
                return Ok(fs::unlinkat(parent, &place.name, AtFlags::empty())?);
            }
            let top = enter(parent, &place.name)?;
            while empty(top.as_fd(), top.as_fd(), 0)? {}
            Ok(fs::unlinkat(parent, &place.name, AtFlags::REMOVEDIR)?)
        })
    }
}

fn enter(parent: BorrowedFd<'_>, name: &OsStr) -> Step<OwnedFd> {
    if sys::stat_at(parent, name)?.is_some_and(|found| found.mode & 0o700 != 0o700) {
        sys::set_mode(parent, name, 0o700, |found| {
            if found.is_dir() {
                Ok(())
            } else {
                Err(Errno::NOTDIR.into())
            }
        })?;
    }
    Ok(sys::open_folder(parent, name)?)
}

/// Empties `folder`, and says whether it moved anything into `top`.
fn empty(top: BorrowedFd<'_>, folder: BorrowedFd<'_>, depth: usize) -> Step<bool> {
    let mut moved = false;
    for name in sys::names(folder, u64::MAX)? {
        let errno = match fs::unlinkat(folder, &name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(errno) => errno,
        };
        if !sys::stat_at(folder, &name)?.is_some_and(|found| found.is_dir()) {
            return Err(errno.into());
        }
        let inner = enter(folder, &name)?;
        if depth == MAX_OPEN_FOLDERS {
            fs::renameat(folder, &name, top, sys::temporary_name()?)?;
            moved = true;
        } else {
            moved |= empty(top, inner.as_fd(), depth + 1)?;
            fs::unlinkat(folder, &name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(moved)
}
