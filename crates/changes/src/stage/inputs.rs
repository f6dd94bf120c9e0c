//! Which source files a set-up read.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Stage;
use crate::error::{Result, present};
use crate::tree::{self, CLOCK_TICK, Tree};
use crate::{TreePath, stored};

/// The files that the set-up read, and the folders that it listed. Without this file, it may have read any.
const INPUTS: &str = "setup-inputs.json";
const PROBE: &str = "read-probe";

/// When a path was last read, and last changed or linked to.
type Times = Option<[i64; 4]>;

fn times(path: &Path) -> Times {
    let found = path.symlink_metadata().ok()?;
    // A folder changes with each file that is made in it, which says nothing of its other files.
    let changed = if found.is_dir() {
        [0, 0]
    } else {
        [found.ctime(), found.ctime_nsec()]
    };
    Some([found.atime(), found.atime_nsec(), changed[0], changed[1]])
}

/// The access times of a new copy. The kernel moves one at the first read after a write, also under `relatime`.
#[derive(Debug)]
pub(super) struct ReadWatch(Vec<(TreePath, Times)>);

impl Stage {
    /// `None` where the file system does not record reads.
    pub(super) fn watch_reads(&self, top: &Path, source: &Tree) -> Result<Option<ReadWatch>> {
        let probe = self.folder.path().join(PROBE);
        let paths = source.keys().cloned().chain([TreePath::default()]);
        let before = Vec::from_iter(paths.map(|path| {
            let times = times(&top.join(&path));
            (path, times)
        }));
        self.folder.write(PROBE, "?")?;
        let unread = times(&probe);
        std::thread::sleep(CLOCK_TICK);
        let works = std::fs::read(&probe).is_ok() && times(&probe) != unread;
        self.folder.remove_file(PROBE)?;
        Ok(works.then_some(ReadWatch(before)))
    }

    /// Call it before anything of ours reads the copy.
    pub(super) fn record_reads(&self, top: &Path, watch: Option<&ReadWatch>) -> Result<()> {
        let Some(ReadWatch(before)) = watch else {
            return present(self.folder.remove_file(INPUTS)).map(drop);
        };
        let read = before
            .iter()
            .filter(|(path, then)| times(&top.join(path)) != *then);
        stored::save(
            &self.folder,
            INPUTS,
            &Vec::from_iter(read.map(|(path, _)| path)),
        )
    }

    /// The candidate's changes to a file that the set-up read, or to the names in a folder that it listed.
    /// Where the file system does not record reads, that is every change.
    pub fn changed_setup_inputs(&self) -> Result<Vec<TreePath>> {
        let candidate = self.candidate_tree()?.1;
        let mut changed = tree::differences(&self.start, &candidate);
        if self.folder.exists(INPUTS)? {
            let read: BTreeSet<TreePath> = stored::load(&self.folder, INPUTS)?;
            changed.retain(|path| {
                let is_edit = self.start.contains_key(path) && candidate.contains_key(path);
                let known = path
                    .folders()
                    .rfind(|folder| self.start.contains_key(*folder));
                read.contains(path) || !is_edit && read.contains(known.unwrap_or_default())
            });
        }
        Ok(changed)
    }
}
