//! Writing the candidate's changes to the operator's checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Serialize;
use stockade_confine::{ErrorKind, Metadata, Recovery, Replaced, Rescued, Root, Transaction};

use super::seal::in_bare_repository;
use super::{REPLACED, Stage};
use crate::error::{Error, Result, present};
use crate::hashing::Hashing;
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
    /// Files that were written to in the very moment that they were replaced. Tell the operator.
    #[serde(skip)]
    pub rescued: Vec<Rescued>,
}

/// The modes in the agent's tree, which no digest covers and which can only narrow a new file or folder.
struct Modes(Tree);

impl Modes {
    /// For a file that replaces one with the mode `old`, or none. As in git, only the executable bit of an old file can change.
    fn file(&self, path: &TreePath, old: Option<u32>, executable: bool) -> u32 {
        let Some(old) = old else {
            let made = self.0.get(path).filter(|entry| entry.kind == Kind::File);
            return (made.map_or(0o700, |entry| entry.mode) | 0o400)
                & if executable { 0o777 } else { 0o666 };
        };
        match (executable, old & 0o100 != 0) {
            (true, false) => old | 0o100 | (old & 0o044) >> 2,
            (false, true) => old & !0o111,
            _ => old,
        }
    }

    fn folder(&self, path: &TreePath) -> u32 {
        self.0.get(path).map_or(0o700, |entry| entry.mode)
    }
}

impl Stage {
    /// Writes the candidate's changes to the work tree of the checkout, all or nothing. It touches
    /// neither git's index nor its refs, and is the only call on a stage that changes the checkout.
    ///
    /// The operator may go on working. A file that they save before its turn makes the whole a
    /// conflict, and one that they save after it stays as they saved it. A file that a process has open
    /// for writing is not replaced.
    ///
    /// The refusals are [`Error::NotPassed`], [`Error::StageChanged`] and [`Error::Conflict`].
    pub fn apply(&mut self, options: ApplyOptions) -> Result<Applied> {
        self.require("apply it again", |status| status != Status::Applied)?;
        self.folder.check_dir_writable(".")?;
        let checkout = self.checkout()?;
        let mut transaction = self.store.transaction(&checkout)?;
        let (candidate, tree) = self.candidate_tree()?;
        if self.info.status != Status::Passed && !options.allow_unpassed {
            return Err(Error::NotPassed(self.info.status));
        }
        let reviewed = options
            .reviewed
            .is_none_or(|digest| digest == candidate.digest);
        let modes = Modes(self.read_work()?.1.tree);
        if !reviewed || tree::digest(&modes.0) != self.load_seal()?.work {
            return Err(Error::StageChanged);
        }

        let paths: BTreeSet<_> = candidate
            .changes
            .iter()
            .map(|change| &change.path)
            .collect();
        if !options.allow_unpassed && !self.covered(paths.iter().copied(), &tree)?.is_empty() {
            return Err(Error::StageChanged);
        }
        let pending = self.pending(&checkout, &tree, &paths)?;
        let mut old_modes = BTreeMap::new();
        for path in &pending {
            self.store.reporter.check_stop()?;
            let live = present(checkout.symlink_metadata(path))?;
            old_modes.extend(live.map(|found| (path, found.mode)));
            self.queue(&mut transaction, &checkout, &tree, &modes, path, live)?;
        }
        // Queueing takes time, in which the operator may have saved a file.
        let again = self.pending(&checkout, &tree, &paths)?;
        if again != pending {
            let [before, after] = [&pending, &again].map(BTreeSet::from_iter);
            let moved = before.symmetric_difference(&after);
            return Err(Error::Conflict(moved.map(|it| (*it).clone()).collect()));
        }
        let rescued = self.commit(transaction, &old_modes, pending.len() as u64)?;
        // The checkout has changed, so an error now would mislead. Applying again finds nothing to do.
        let _ = self.set_status(Status::Applied, candidate.changes.len());
        self.info.status = Status::Applied;
        let live = self.read_tree_from(&tree, &checkout, &self.start);
        Ok(Applied {
            unchecked: live
                .map(|live| tree::differences(&tree, &live.tree))
                .unwrap_or_default(),
            digest: candidate.digest,
            changes: candidate.changes,
            withheld: candidate.withheld,
            rescued,
        })
    }

    /// Commits, provided that each file which leaves the checkout is the one that was staged.
    fn commit(
        &self,
        transaction: Transaction,
        old_modes: &BTreeMap<&TreePath, u32>,
        files: u64,
    ) -> Result<Vec<Rescued>> {
        self.folder.create_dir_all(REPLACED)?;
        let replaced = Replaced::new(self.folder.open_dir(REPLACED)?);
        let reporter = &self.store.reporter;
        let mut buffer = Vec::new();
        let is_as_staged = |path: &Path, found: &Metadata, bytes: &mut dyn Read| {
            let path = TreePath::new(path);
            let mut entry = Entry::new(found);
            entry.digest = Hashing::new(bytes).drain(u64::MAX, &mut buffer)?;
            Ok(old_modes.get(&path) == Some(&found.mode)
                && content(&self.start, &path).map(Entry::identity) == Some(entry.identity()))
        };
        let step = |done, total| {
            // A file takes several steps.
            reporter.report(Phase::Applying, done * files / total, Some(files));
            Ok(reporter
                .check_stop()
                .map_err(|_| io::ErrorKind::Interrupted)?)
        };
        let committed = transaction.commit_checked(&replaced, is_as_staged, step);
        committed.map_err(|mut error| {
            let recovery = error.take_recovery();
            let cause = match error.kind() {
                ErrorKind::Changed => Error::Conflict(vec![TreePath::new(error.path())]),
                _ if recovery.is_some() && error.io_kind() == io::ErrorKind::Interrupted => {
                    Error::Stopped
                }
                _ => error.into(),
            };
            match recovery.filter(|recovery| *recovery != Recovery::default()) {
                Some(recovery) => Error::SavedMeanwhile {
                    cause: Box::new(cause),
                    recovery,
                },
                None => cause,
            }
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
        let mut pending = Vec::new();
        let mut buffer = Vec::new();
        for path in paths.iter().copied() {
            let mut live =
                present(checkout.symlink_metadata(path))?.map(|found| Entry::new(&found));
            if let Some(entry) = live.as_mut().filter(|entry| entry.has_content()) {
                match walk::hash_one(checkout, path, entry, &mut buffer) {
                    // It is being saved by rename, or has outgrown what a stage can hold.
                    Err(Error::Confine(error))
                        if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::TooLarge) => {}
                    hashed => hashed?,
                }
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
        modes: &Modes,
        path: &TreePath,
        live: Option<Metadata>,
    ) -> Result<()> {
        let Some(entry) = content(tree, path) else {
            for emptied in path.folders().filter(|folder| !tree.contains_key(*folder)) {
                transaction.remove_dir_if_empty(TreePath::from_bytes(emptied))?;
            }
            return Ok(transaction.remove_file(path)?);
        };
        for folder in path.folders().map(TreePath::from_bytes) {
            transaction.set_new_dir_mode(&folder, modes.folder(&folder))?;
        }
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
        let old = live.filter(Metadata::is_file).map(|it| it.mode & 0o777);
        let mode = modes.file(path, old, entry.is_executable());
        Ok(transaction.write(path, self.pack.reader(entry)?, mode)?)
    }
}

/// What lies beneath a folder of the checkout: everything but folders, then the folders.
fn contents_of(checkout: &Root, folder: &TreePath) -> Result<(Vec<TreePath>, Vec<TreePath>)> {
    let mut files = Vec::new();
    let mut folders = Vec::new();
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
