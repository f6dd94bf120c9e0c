//! The operator's uncommitted versions of files, which git could not give back.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use stockade_confine::Root;

use crate::error::Result;

/// The largest file that is held, in bytes.
const MAX_FILE: u64 = 8 << 20;
/// How many bytes are held in all.
const MAX_TOTAL: u64 = 64 << 20;

/// Files as they were at the start of a run.
pub(super) struct Originals {
    root: Root,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Originals {
    /// Holds the first of `paths` that fit.
    pub(super) fn read<'p>(
        workspace: &Path,
        paths: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<Self> {
        let root = Root::open_ambient(workspace)?.no_follow();
        let (mut files, mut room) = (BTreeMap::new(), MAX_TOTAL);
        for path in paths {
            let bounded = root.clone().with_max_file_size(room.min(MAX_FILE));
            if let Ok(bytes) = bounded.read(path) {
                room -= bytes.len() as u64;
                files.insert(path.clone(), bytes);
            }
        }
        let root = root.with_max_file_size(2 * MAX_FILE);
        Ok(Self { root, files })
    }

    /// A file as it was, if it has lost any of what set it apart from its `committed` version.
    pub(super) fn overwritten(&self, path: &Path, committed: &[u8]) -> Option<&[u8]> {
        let (original, now) = (
            self.files.get(path)?,
            self.root.read(path).unwrap_or_default(),
        );
        let [was, is, base] = [original, &now, committed].map(lines);
        let is_undone = is == base;
        let [was, is, base] = [was, is, base].map(HashSet::<_>::from_iter);
        let mut own = was.symmetric_difference(&base);
        (is_undone || own.any(|line| was.contains(line) != is.contains(line))).then_some(original)
    }
}

/// Without their ends, which git may convert.
fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii_end);
    lines.filter(|line| !line.is_empty()).collect()
}
