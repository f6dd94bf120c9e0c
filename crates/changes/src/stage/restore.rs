//! Putting a copy's source back, so that one check cannot rewrite it for the next.

use super::{Stage, Throwaway};
use crate::TreePath;
use crate::error::{Result, present};
use crate::tree::{self, Entry};

/// What [`Stage::restore`] undid.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// Source files that had been changed or removed, and are back.
    pub rewritten: Vec<TreePath>,
    /// New files that git does not ignore, which are gone.
    pub added: Vec<TreePath>,
}

impl Stage {
    /// Makes the source of `copy` what it was at first, and leaves what git ignores. A file that comes
    /// back is newer than all that was built meanwhile. End the copy's processes first.
    pub fn restore(&self, copy: &Throwaway) -> Result<Restored> {
        let root = self.open_tree(&copy.path)?;
        let mut changed = self.changed_in(copy)?;
        // A check file may lie in an ignored folder, where a walk does not look.
        for (path, digest) in self.check_files()? {
            let is_intact = || {
                root.read(&path)
                    .is_ok_and(|now| crate::Digest::of(now) == digest)
            };
            let is_file = |entry: &Entry| entry.kind == tree::Kind::File;
            if copy.source.get(&path).is_some_and(is_file)
                && !changed.contains(&path)
                && !is_intact()
            {
                changed.push(path);
            }
        }
        let (rewritten, added): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|path| tree::content(&copy.source, path).is_some());
        for path in &added {
            present(root.remove_all(path))?;
        }
        for path in &rewritten {
            root.create_dir_all(path.parent().or_dot())?;
            present(root.remove_all(path))?;
            let mut entry = Entry {
                modified: tree::now().max(copy.source[path].modified),
                ..copy.source[path]
            };
            self.pack
                .unpack_one(&root, path.as_path().as_os_str(), &mut entry, true)?;
        }
        Ok(Restored { rewritten, added })
    }
}
