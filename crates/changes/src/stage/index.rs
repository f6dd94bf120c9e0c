//! Makes a copy's git index describe the copy's files, so that git answers there as it does in the checkout.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use sha2::Digest;
use stockade_confine::{Root, Timestamp};
use stockade_git::{Config, Hash, Index};

use super::Stage;
use crate::TreePath;
use crate::error::{At, Result, present};
use crate::tree::{Entry, Kind, Tree, content, to_time};

/// A repository's index as the operator had it.
pub(super) struct GivenIndex {
    git: TreePath,
    file: Entry,
    hash: Hash,
    index: Index,
}

impl Stage {
    /// The index of each repository whose git folder is in `tree`.
    pub(super) fn read_indexes(&self, tree: &Tree) -> Result<Vec<GivenIndex>> {
        let mut indexes = Vec::new();
        for git in &self.plan.git_entries {
            let Some(file) = tree
                .get(&git.join("index"))
                .filter(|it| it.kind == Kind::File)
            else {
                continue;
            };
            let read = |name: &str| {
                let file = content(tree, &git.join(name));
                file.map(|file| self.pack.read(file)).transpose()
            };
            let hash = Config::parse(&read("config")?.unwrap_or_default()).hash();
            indexes.push(GivenIndex {
                git: git.clone(),
                file: *file,
                hash,
                index: Index::read_with(git.as_path(), hash, read)?,
            });
        }
        Ok(indexes)
    }

    /// Writes each index in `root`, where `tree` was just written out.
    ///
    /// An entry is refreshed only if git trusted it for the checkout's file, and the copy has the same
    /// content. The index keeps its time, so git still reads each file that it saw too early to be sure of.
    pub(super) fn refresh_indexes(
        &self,
        root: &Root,
        tree: &Tree,
        indexes: Vec<GivenIndex>,
    ) -> Result<()> {
        for GivenIndex {
            git,
            file,
            hash,
            mut index,
        } in indexes
        {
            let (top, path) = (git.parent(), git.join("index"));
            let made = std::fs::metadata(root.path()).at(root.path())?;

            // The index is in the order of the trees.
            let [mut in_start, mut in_copy] = [&self.start, tree].map(|tree| {
                let mut find = tree.finder(&top);
                move |path: &[u8]| Some(find(path)?.1).filter(|entry| entry.has_content())
            });
            for tracked in index.entries_mut().iter_mut() {
                if tracked.is_unmerged() {
                    continue;
                }
                let at = || top.join(TreePath::from_bytes(&tracked.path));
                match (in_start(&tracked.path), in_copy(&tracked.path)) {
                    // Otherwise git would call it deleted.
                    (_, None)
                        if tracked.plain_path().is_some()
                            && self.policy.guarded.is_hidden(at()) =>
                    {
                        tracked.skip();
                    }
                    (Some(start), Some(copy))
                        if saw(tracked, start) && start.identity() == copy.identity() =>
                    {
                        // Writing out a link does not describe it.
                        let copy = match copy.kind {
                            Kind::Symlink => Entry::new(&root.symlink_metadata(at())?),
                            _ => *copy,
                        };
                        stamp(tracked, &copy);
                        tracked.owner = [made.uid(), made.gid()];
                    }
                    _ => {}
                }
            }

            let bytes = with_checksum(&index, hash);
            // Freeing a large index takes as long as writing it.
            rayon::spawn(move || drop(index));
            replace(root, &path, &file, &bytes)?;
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
    present(root.remove_file(path))?;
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
