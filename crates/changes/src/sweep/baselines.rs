//! The folders that hold baselines.
//!
//! Removing a folder can wait on the disk for a tenth of a short run. So one folder stays, and only
//! a sweep that finds it taken makes another.

use std::time::Duration;

use stockade_confine::{Lock, Root};

use super::BASELINE;
use crate::error::{Result, present};
use crate::{Digest, Store, TreePath};

const PERMANENT: &str = "000000000000";

impl Store {
    /// A locked folder in `sweeps` with no baseline, and its name.
    pub(super) fn claim_baseline_folder(&self) -> Result<(String, Root, Lock)> {
        let path = format!("sweeps/{PERMANENT}");
        if let Err(cause) = self.root.create_dir_all(&path) {
            // That names the folder at fault in full.
            return self.check_writable().and(Err(cause.into()));
        }
        let folder = self.root.open_dir(path)?;
        match folder.lock("lock", Duration::ZERO) {
            Ok(lock) if !folder.exists(BASELINE)? => Ok((PERMANENT.into(), folder, lock)),
            _ => self.claim("sweeps"),
        }
    }

    /// The folders in `sweeps` that may hold a baseline.
    pub(super) fn baseline_folders(&self) -> Result<Vec<String>> {
        let is_used = self.root.exists(format!("sweeps/{PERMANENT}/{BASELINE}"))?;
        let mut names = self.ids("sweeps")?;
        names.retain(|name| is_used || name != PERMANENT);
        Ok(names)
    }

    /// Whether no report has named this folder before. If that cannot be recorded, it is named again.
    pub(super) fn is_first_mention(&self, folder: &TreePath) -> bool {
        let mark = format!("sweeps/named-{}", Digest::of(folder.bytes()));
        let is_first = !self.root.exists(&mark).unwrap_or(false);
        let _ = self.root.create_new(mark, 0o600);
        is_first
    }

    /// Forgets a baseline and its contents. The caller holds the folder's lock.
    pub(super) fn clear_baseline_folder(&self, name: &str) -> Result<()> {
        let path = format!("sweeps/{name}");
        if name != PERMANENT {
            return present(self.root.remove_all(path)).map(drop);
        }
        // In byte order, so no baseline outlasts its pack.
        let folder = self.root.open_dir(path)?;
        for entry in folder
            .list(".")?
            .iter()
            .filter(|entry| entry.name() != "lock")
        {
            folder.remove_file(entry.name())?;
        }
        Ok(())
    }
}
