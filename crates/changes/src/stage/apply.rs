//! Writing the candidate's changes to the operator's checkout.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;
use stockade_confine::{Root, Transaction};

use super::Stage;
use super::seal::in_bare_repository;
use crate::error::{Error, Result, present};
use crate::tree::{self, Entry, Kind, Tree, content};
use crate::{Change, Digest, Phase, Status, TreePath, Withheld, walk};

/// How to [`apply`](Stage::apply). By default only a run that passed is applied.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct ApplyOptions {
    allow_unpassed: bool,
    reviewed: Option<Digest>,
}

impl ApplyOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies a run that failed, was inconclusive or has no outcome. Withheld changes stay withheld.
    pub fn allow_unpassed(mut self, yes: bool) -> Self {
        self.allow_unpassed = yes;
        self
    }

    /// Refuses unless the candidate has this digest, which a [`Diff`](crate::Diff) gives.
    pub fn reviewed(mut self, digest: Digest) -> Self {
        self.reviewed = Some(digest);
        self
    }
}

/// What [`apply`](Stage::apply) did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// The candidate's digest.
    pub digest: Digest,
    /// The changes that are now in the checkout.
    pub changes: Vec<Change>,
    /// The changes that were left out.
    pub withheld: Vec<Withheld>,
    /// The other paths that the operator has changed since staging, and that no check saw as they are now.
    /// It is empty if the checkout could not be walked.
    pub unchecked: Vec<TreePath>,
}

impl Stage {
    /// Writes the candidate's changes to the work tree of the checkout, all or nothing. It touches
    /// neither git's index nor its refs, and is the only call on a stage that changes the checkout.
    ///
    /// The refusals are [`Error::NotPassed`], [`Error::StageChanged`] and [`Error::Conflict`].
    pub fn apply(&mut self, options: ApplyOptions) -> Result<Applied> {
        self.require("apply it again", |status| status != Status::Applied)?;
        let checkout = self.checkout()?;
        let mut transaction = self.store.transaction(&checkout)?;
        let (candidate, tree) = self.candidate_tree()?;
        if self.info.status != Status::Passed && !options.allow_unpassed {
            return Err(Error::NotPassed(self.info.status));
        }
        let reviewed = options
            .reviewed
            .is_none_or(|digest| digest == candidate.digest);
        if !reviewed || tree::digest(&self.read_work()?.1.tree) != self.load_seal()?.work {
            return Err(Error::StageChanged);
        }

        let paths: BTreeSet<_> = candidate
            .changes
            .iter()
            .map(|change| &change.path)
            .collect();
        let pending = self.pending(&checkout, &tree, &paths)?;
        for path in &pending {
            self.queue(&mut transaction, &checkout, &tree, path)?;
        }
        // Queueing takes time, in which the operator may have saved a file.
        if self.pending(&checkout, &tree, &paths)? != pending {
            return Err(Error::Conflict(pending));
        }
        transaction.commit_with(|done, total| {
            self.store
                .reporter
                .report(Phase::Applying, done, Some(total));
            Ok(())
        })?;
        // The checkout has changed, so an error now would mislead. Applying again finds nothing to do.
        let _ = self.set_status(Status::Applied, candidate.changes.len());
        self.info.status = Status::Applied;
        let live = self.read_tree(&checkout, &self.start);
        Ok(Applied {
            unchecked: live
                .map(|live| tree::differences(&tree, &live.tree))
                .unwrap_or_default(),
            digest: candidate.digest,
            changes: candidate.changes,
            withheld: candidate.withheld,
        })
    }

    /// The paths that the checkout still has as they were staged. One that is neither that nor as in
    /// the candidate is a conflict.
    fn pending(
        &self,
        checkout: &Root,
        tree: &Tree,
        paths: &BTreeSet<&TreePath>,
    ) -> Result<Vec<TreePath>> {
        let mut conflicts: BTreeSet<_> =
            in_bare_repository(paths.iter().copied(), &[checkout], tree)
                .into_iter()
                .cloned()
                .collect();
        let (mut pending, mut buffer) = (Vec::new(), Vec::new());
        for path in paths.iter().copied() {
            let mut live =
                present(checkout.symlink_metadata(path))?.map(|found| Entry::new(&found));
            if let Some(entry) = live.as_mut().filter(|entry| entry.has_content()) {
                walk::hash_one(checkout, path, entry, &mut buffer)?;
            }
            let state = live
                .filter(|entry| entry.kind != Kind::Folder)
                .map(|entry| entry.identity());
            let new = content(tree, path);
            if state == new.map(Entry::identity) {
                continue;
            }
            if state != content(&self.start, path).map(Entry::identity) {
                conflicts.insert(path.clone());
            }
            for above in path
                .folders()
                .map(TreePath::from_bytes)
                .filter(|above| new.is_some() && !paths.contains(above))
            {
                if present(checkout.symlink_metadata(&above))?.is_some_and(|found| !found.is_dir())
                {
                    conflicts.insert(above);
                }
            }
            if live.is_some_and(|entry| entry.kind == Kind::Folder) {
                let (files, _) = contents_of(checkout, path)?;
                conflicts.extend(files.into_iter().filter(|inner| !paths.contains(inner)));
            }
            pending.push(path.clone());
        }
        if conflicts.is_empty() {
            Ok(pending)
        } else {
            Err(Error::Conflict(conflicts.into_iter().collect()))
        }
    }

    fn queue(
        &self,
        transaction: &mut Transaction,
        checkout: &Root,
        tree: &Tree,
        path: &TreePath,
    ) -> Result<()> {
        let Some(entry) = content(tree, path) else {
            for emptied in path.folders().filter(|folder| !tree.contains_key(*folder)) {
                transaction.remove_dir_if_empty(TreePath::from_bytes(emptied))?;
            }
            return Ok(transaction.remove_file(path)?);
        };
        let live = present(checkout.symlink_metadata(path))?;
        if live.is_some_and(|found| found.is_dir()) {
            let (_, folders) = contents_of(checkout, path)?;
            folders
                .iter()
                .chain([path])
                .try_for_each(|folder| transaction.remove_dir_if_empty(folder))?;
        }
        if entry.kind == Kind::Symlink {
            return Ok(
                transaction.symlink_unchecked(OsStr::from_bytes(&self.pack.read(entry)?), path)?
            );
        }
        // Only the executable bit is the agent's to change.
        let old = live
            .filter(|found| found.is_file())
            .map_or(0o666, |found| found.mode & 0o777);
        let mode = match (entry.is_executable(), old & 0o100 != 0) {
            (true, false) => old | 0o100 | (old & 0o044) >> 2,
            (false, true) => old & !0o111,
            _ => old,
        };
        Ok(transaction.write(path, self.pack.reader(entry)?, mode)?)
    }
}

/// What lies beneath a folder of the checkout: everything but folders, then the folders.
fn contents_of(checkout: &Root, folder: &TreePath) -> Result<(Vec<TreePath>, Vec<TreePath>)> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in checkout.walk(folder)? {
        let entry = entry?;
        if entry.metadata().is_dir() {
            &mut folders
        } else {
            &mut files
        }
        .push(folder.join(entry.path()));
    }
    Ok((files, folders))
}
