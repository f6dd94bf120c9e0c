//! Whether an ignored folder is better overlaid or copied.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::process::{getegid, geteuid};

/// Up to both of these, a copy takes a few milliseconds, and needs no mount.
const SMALL_ENTRIES: u64 = 500;
const SMALL_BYTES: u64 = 8 << 20;

#[derive(Default)]
struct Survey {
    entries: u64,
    bytes: u64,
    folders: Vec<PathBuf>,
}

/// Whether a folder is large, and all ours. A sandbox knows one user and one group, and its overlay
/// cannot change a file that belongs to another.
pub(super) fn suits_overlay(top: &Path) -> bool {
    let owner = (geteuid().as_raw(), getegid().as_raw());
    let look = |folder: &PathBuf| {
        let mut survey = Survey::default();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else {
                continue;
            };
            if (found.uid(), found.gid()) != owner {
                return None;
            }
            survey.entries += 1;
            survey.bytes = survey.bytes.saturating_add(found.len());
            survey.folders.extend(found.is_dir().then(|| entry.path()));
        }
        Some(survey)
    };
    let mut all = Survey {
        folders: vec![top.to_owned()],
        ..Survey::default()
    };
    while !all.folders.is_empty() {
        let level = std::mem::take(&mut all.folders);
        let Some(surveys) = level.par_iter().map(look).collect::<Option<Vec<_>>>() else {
            return false;
        };
        for survey in surveys {
            all.entries += survey.entries;
            all.bytes = all.bytes.saturating_add(survey.bytes);
            all.folders.extend(survey.folders);
        }
    }
    all.entries > SMALL_ENTRIES || all.bytes > SMALL_BYTES
}
