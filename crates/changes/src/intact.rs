//! The folders in which nothing has changed, found without listing them.
//!
//! A folder's change time moves when it gains or loses a name. So while that time holds, a `stat` of each name that it had tells all.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::OwnedFd;

use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, fstatfs, statat};
use stockade_confine::Root;

use crate::TreePath;
use crate::tree::{Entry, Kind, Tree};

/// The `statfs` numbers of ext4, XFS and Btrfs.
const STRICT_FILE_SYSTEMS: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];

/// Whether every write there moves a change time. On tmpfs one through `mmap` need not, and FUSE or a network promises nothing.
pub(crate) fn has_strict_times(root: &Root) -> bool {
    let found = root
        .to_unrestricted_fd()
        .ok()
        .and_then(|fd| fstatfs(fd).ok());
    #[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
    found.is_some_and(|found| STRICT_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

/// The folders of `cache` that are as it has them, with all that is beneath them. None lies above one of `others`.
pub(crate) fn find<'a>(
    root: &Root,
    cache: &'a Tree,
    others: impl Iterator<Item = &'a TreePath>,
) -> BTreeSet<&'a [u8]> {
    let vouched = cache
        .iter()
        .filter(|(_, entry)| entry.kind == Kind::Folder && entry.settled);
    let mut intact = BTreeSet::from_iter(vouched.map(|(path, _)| path.bytes()));
    if intact.is_empty() {
        return intact;
    }
    let changed: Vec<&TreePath> = cache
        .runs()
        .par_iter()
        .flat_map_iter(|batch| {
            let siblings = batch.chunk_by(|a, b| a.0.parent_bytes() == b.0.parent_bytes());
            siblings.flat_map(|siblings| {
                let folder = root.open_dir(siblings[0].0.parent().or_dot());
                let folder = folder.and_then(|it| it.to_unrestricted_fd()).ok();
                let changed = siblings.iter().filter(move |(path, old)| {
                    let now = folder.as_ref().and_then(|folder| stat(folder, path));
                    !now.is_some_and(|now| old.is_current_for(&now))
                });
                changed.map(|(path, _)| path)
            })
        })
        .collect();
    for path in changed.into_iter().chain(others) {
        for folder in path.folders().chain([path.bytes()]) {
            intact.remove(folder);
        }
    }
    intact
}

#[allow(
    clippy::unnecessary_cast,
    reason = "the widths differ between platforms"
)]
fn stat(folder: &OwnedFd, path: &TreePath) -> Option<Entry> {
    let found = statat(folder, path.name(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(Entry {
        kind: match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink,
            _ => Kind::Special,
        },
        mode: found.st_mode as u32 & 0o7777,
        len: found.st_size as u64,
        modified: (found.st_mtime as i64, found.st_mtime_nsec as u32),
        changed: (found.st_ctime as i64, found.st_ctime_nsec as u32),
        device: found.st_dev as u64,
        inode: found.st_ino as u64,
        ..Entry::FOLDER
    })
}

/// Tells of each path whether it lies beneath one of `folders`, none of which lies beneath another. Ask in the order of a [`Tree`].
pub(crate) fn beneath_any(folders: &[TreePath]) -> impl FnMut(&TreePath) -> bool + use<> {
    let mut ranges: Vec<Range<TreePath>> = folders.iter().map(TreePath::beneath).collect();
    ranges.sort_unstable_by(|a, b| b.start.cmp(&a.start));
    move |path| {
        while ranges.pop_if(|range| range.end <= *path).is_some() {}
        ranges.last().is_some_and(|range| range.start <= *path)
    }
}
