//! Makes a copy's git index describe the copy's files, so that git answers there as it does in the checkout.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use sha2::Digest;
use stockade_confine::{Root, Timestamp};
use stockade_git::{Config, Hash, Index};

use super::Stage;
use crate::TreePath;
use crate::error::{At, Result};
use crate::tree::{Entry, Kind, Tree, content, to_time};

impl Stage {
    /// Rewrites each index in `root`, where `tree` was just written out.
    ///
    /// An entry is refreshed only if git trusted it for the checkout's file, and the copy has the same
    /// content. The index keeps its time, so git still reads each file that it saw too early to be sure of.
    pub(super) fn refresh_indexes(&self, root: &Root, tree: &Tree) -> Result<()> {
        for git in &self.plan.git_entries {
            let (top, path) = (git.parent(), git.join("index"));
            let Some(old) = tree.get(&path).filter(|old| old.kind == Kind::File) else {
                continue;
            };
            let read = |name: &str| {
                let file = content(tree, &git.join(name));
                file.map(|file| self.pack.read(file)).transpose()
            };
            let hash = Config::parse(&read("config")?.unwrap_or_default()).hash();
            let mut index = Index::read_with(git.as_path(), hash, read)?;
            let made = std::fs::metadata(root.path()).at(root.path())?;

            for tracked in index.entries_mut().iter_mut() {
                if tracked.is_unmerged() || tracked.plain_path().is_none() {
                    continue;
                }
                let at = top.join(TreePath::from_bytes(&tracked.path));
                match (content(&self.start, &at), content(tree, &at)) {
                    // Otherwise git would call it deleted.
                    (_, None) if self.policy.guarded.is_hidden(&at) => tracked.skip(),
                    (Some(start), Some(copy))
                        if saw(tracked, start) && start.identity() == copy.identity() =>
                    {
                        // Writing out a link does not describe it.
                        let copy = match copy.kind {
                            Kind::Symlink => Entry::new(&root.symlink_metadata(&at)?),
                            _ => *copy,
                        };
                        stamp(tracked, &copy);
                        tracked.owner = [made.uid(), made.gid()];
                    }
                    _ => {}
                }
            }

            replace(root, &path, old, &with_checksum(&index, hash))?;
        }
        Ok(())
    }
}

pub(super) fn with_checksum(index: &Index, hash: Hash) -> Vec<u8> {
    let mut bytes = index.to_bytes();
    match hash {
        Hash::Sha1 => bytes.extend(sha1::Sha1::digest(&bytes)),
        Hash::Sha256 => bytes.extend(sha2::Sha256::digest(&bytes)),
    }
    bytes
}

/// Writes an index anew, with the mode and the time of the `old` one.
pub(super) fn replace(root: &Root, path: &TreePath, old: &Entry, bytes: &[u8]) -> Result<()> {
    root.remove_file(path)?;
    let mut file = root.create_new(path, old.mode | 0o400)?;
    file.write_all(bytes)
        .and_then(|()| file.set_modified(to_time(old.modified)))
        .at(root.path().join(path))
}

/// Has git take `file` for the one that it last saw.
pub(super) fn stamp(tracked: &mut stockade_git::Entry, file: &Entry) {
    tracked.modified = short(file.modified);
    tracked.changed = short(file.changed);
    tracked.inode = [file.device as u32, file.inode as u32];
}

fn short((seconds, nanos): Timestamp) -> [u32; 2] {
    [seconds as u32, nanos]
}

/// Whether git takes `file` for the one that it last saw. It compares times by the second.
pub(super) fn saw(tracked: &stockade_git::Entry, file: &Entry) -> bool {
    [
        tracked.modified[0],
        tracked.changed[0],
        tracked.inode[1],
        tracked.size,
    ] == [
        file.modified.0 as u32,
        file.changed.0 as u32,
        file.inode as u32,
        file.len as u32,
    ]
}
