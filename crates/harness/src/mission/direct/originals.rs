//! The operator's uncommitted versions of files, which git could not give back.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag};
use stockade_confine::Root;

use crate::error::Result;

/// The largest file that is held, in bytes.
const MAX_FILE: u64 = 8 << 20;
/// How many bytes are held in all.
const MAX_TOTAL: u64 = 64 << 20;
/// After this, a comparison takes more lines for changed than there are.
const PATIENCE: Duration = Duration::from_millis(200);

/// Files as they were at the start of a run.
pub(super) struct Originals {
    root: Root,
    files: BTreeMap<PathBuf, Original>,
}

pub(super) struct Original {
    pub(super) bytes: Vec<u8>,
    pub(super) mode: u32,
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
            if let (Ok(bytes), Ok(about)) = (bounded.read(path), root.metadata(path)) {
                room -= bytes.len() as u64;
                files.insert(
                    path.clone(),
                    Original {
                        bytes,
                        mode: about.mode,
                    },
                );
            }
        }
        let root = root.with_max_file_size(2 * MAX_FILE);
        Ok(Self { root, files })
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Original> {
        self.files.get(path)
    }

    /// Whether a file has lost any of what set its `original` apart from its `committed` version.
    pub(super) fn is_overwritten(
        &self,
        path: &Path,
        original: &Original,
        committed: &[u8],
    ) -> bool {
        let now = self.root.read(path).unwrap_or_default();
        let [was, is, base] = [&original.bytes, &now, committed].map(lines);
        is == base || !changes(&was, &base).is_disjoint(&changes(&was, &is))
    }
}

/// Without their ends, which git may convert.
fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    let lines = bytes.split(|byte| *byte == b'\n');
    lines
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .collect()
}

/// The lines that go and those that come, on the way from `old` to `new`.
fn changes<'t>(old: &[&'t [u8]], new: &[&'t [u8]]) -> HashSet<(ChangeTag, &'t [u8])> {
    let deadline = Some(Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    let all = steps.iter().flat_map(|step| step.iter_changes(old, new));
    let changed = all.filter(|change| change.tag() != ChangeTag::Equal);
    changed
        .map(|change| (change.tag(), change.value()))
        .collect()
}
