//! The files that commits took out of a tree.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::error::Result;
use crate::sys::Name;
use crate::{Metadata, Root};

/// A folder that keeps the very files that a commit replaced or removed.
///
/// A process that [`commit_checked`](crate::Transaction::commit_checked) cannot see may still have one
/// open. What it writes then arrives here, where a deleted file would lose it. Only a folder on the
/// tree's own file system can keep anything.
#[derive(Clone, Debug)]
pub struct Replaced(Root);

impl Replaced {
    /// Uses a folder that holds nothing else.
    pub fn new(folder: Root) -> Self {
        Self(folder.no_follow().with_max_entries(u64::MAX))
    }

    /// The names in the folder of the files that were written to after they came here. Each ends in
    /// the name that the file had. Keep those before you remove the folder.
    pub fn written_since(&self) -> Result<Vec<PathBuf>> {
        let mut entries = self.0.list(".")?;
        entries.retain(|entry| {
            let name = entry.name().as_bytes();
            !name.starts_with(stamp(entry.metadata()).as_bytes())
        });
        Ok(entries.iter().map(|entry| entry.path().into()).collect())
    }

    /// Takes a file that `found` described when its content was last known, and says whether it could.
    pub(super) fn take(&self, from: Name<'_>, found: &Metadata, name: &OsStr) -> bool {
        let mut kept = OsString::from(format!("{}{}-", stamp(found), found.inode));
        let name = name.as_bytes();
        kept.push(OsStr::from_bytes(&name[name.len().saturating_sub(150)..]));
        rustix::fs::renameat(from.0, from.1, self.0.fd(), kept).is_ok()
    }
}

fn stamp(file: &Metadata) -> String {
    format!("{}-{}.{}-", file.len, file.modified.0, file.modified.1)
}
