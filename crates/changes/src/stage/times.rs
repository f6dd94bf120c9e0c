//! The modification times of folders and links, which cargo and make compare as they do those of files.

use std::io;

use rayon::prelude::*;
use rustix::fs::{AtFlags, Timespec, Timestamps, utimensat};
use stockade_confine::{Root, Timestamp};

use crate::TreePath;
use crate::error::{At, Result};
use crate::tree::{BATCH, Kind, Tree};

/// Gives the folders and links of a tree that was just written the times that `tree` has.
pub(super) fn restore(root: &Root, tree: &Tree) -> Result<()> {
    // A folder that was only made to hold something has no time of its own.
    let timed: Vec<_> = tree
        .iter()
        .filter(|(_, entry)| matches!(entry.kind, Kind::Folder | Kind::Symlink))
        .filter(|(_, entry)| entry.modified != (0, 0))
        .collect();
    timed
        .par_iter()
        .with_min_len(BATCH)
        .try_for_each(|(path, entry)| set(root, path, entry.modified))
}

/// Sets the time of `path` itself. No link is followed.
pub(super) fn set(root: &Root, path: &TreePath, (seconds, nanos): Timestamp) -> Result<()> {
    let time = Timespec {
        tv_sec: seconds,
        tv_nsec: nanos as _,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    let folder = root
        .open_dir(path.parent().or_dot())?
        .to_unrestricted_fd()?;
    let name = if path.is_top() { b"." } else { path.name() };
    utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)
        .map_err(io::Error::from)
        .at(root.path().join(path))
}
