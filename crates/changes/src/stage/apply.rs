//! Writing the candidate's changes to the operator's checkout.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_confine::{ErrorKind, Metadata, Recovery, Replaced, Rescued, Root, Transaction};

use super::seal::in_bare_repository;
use super::{REPLACED, Stage};
use crate::error::{Error, Result, present};
use crate::hashing::Hashing;
use crate::intact::beneath_any;
use crate::tree::{self, Entry, Kind, Tree, content};
use crate::{Candidate, Change, Digest, Outcome, Phase, Status, TreePath, Withheld, digests};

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

    /// Whether [`allow_unpassed`](Self::allow_unpassed) is set.
    pub fn allows_unpassed(&self) -> bool {
        self.allow_unpassed
    }

    pub(super) fn refuses(&self, outcome: Option<Outcome>) -> bool {
        outcome != Some(Outcome::Passed) && !self.allow_unpassed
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
    /// The candidate's changes that are still not there, after [`apply_paths`](Stage::apply_paths).
    pub remaining: Vec<TreePath>,
    /// The withheld edits among `changes`, which no check saw.
    pub taken: Vec<TreePath>,
    /// The other paths that the operator has changed since staging, and that no check saw as they are now.
    /// It is empty if the checkout could not be walked.
    pub unchecked: Vec<TreePath>,
    /// Files that were written to in the very moment that they were replaced. Tell the operator.
    #[serde(skip)]
    pub rescued: Vec<Rescued>,
    /// Copies of the operator's uncommitted files that the work replaces, if the agent [set work aside](Candidate::has_set_aside). Tell the operator.
    #[serde(skip)]
    pub uncommitted: Vec<PathBuf>,
}

/// The modes in the agent's tree, which no digest covers and which can only narrow a new file or folder.
pub(super) struct Modes(pub(super) Root);

impl Modes {
    fn of(&self, path: &TreePath, is_kind: fn(&Metadata) -> bool) -> u32 {
        let made = self.0.symlink_metadata(path).ok().filter(is_kind);
        made.map_or(0o700, |found| found.mode)
    }

    /// For a file that replaces one with the mode `old`, or none. As in git, only the executable bit of an old file can change.
    pub(super) fn file(&self, path: &TreePath, old: Option<u32>, executable: bool) -> u32 {
        let Some(old) = old else {
            return (self.of(path, Metadata::is_file) | 0o400)
                & if executable { 0o777 } else { 0o666 };
        };
        match (executable, old & 0o100 != 0) {
            (true, false) => old | 0o100 | (old & 0o044) >> 2,
            (false, true) => old & !0o111,
            _ => old,
        }
    }

    pub(super) fn folder(&self, path: &TreePath) -> u32 {
        self.of(path, Metadata::is_dir)
    }
}

impl Stage {
    /// Writes the candidate's changes to the work tree of the checkout, all or nothing. It touches
    /// neither git's index nor its refs, and only the calls named `apply` change the work tree.
    ///
    /// The operator may go on working. A file that they save before its turn makes the whole a
    /// conflict, and one that they save after it stays as they saved it. A file that a process has open
    /// for writing is not replaced.
    ///
    /// The refusals are [`Error::NotPassed`], [`Error::StageChanged`] and [`Error::Conflict`].
    pub fn apply(&mut self, options: ApplyOptions) -> Result<Applied> {
        self.apply_paths(&[] as &[&Path], options)
    }

    /// Like [`apply`](Self::apply), for the changes at or beneath `paths`, which start at the workspace. With none, it takes all.
    ///
    /// A path that is exactly that of a [withheld edit](Self::withheld_edits) takes that edit, even once the rest has been applied.
    /// The stage counts as applied when none of the candidate's changes [remains](Applied::remaining).
    pub fn apply_paths(
        &mut self,
        paths: &[impl AsRef<Path>],
        options: ApplyOptions,
    ) -> Result<Applied> {
        self.require("apply it again", |status| {
            status != Status::Applied || !paths.is_empty()
        })?;
        let paths = paths
            .iter()
            .map(|path| crate::options::inside(path.as_ref()));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let applied = Applied {
            uncommitted: self.keep_uncommitted(options)?,
            ..self.land(options, &paths, &self.folder)?
        };
        self.info.taken.extend(applied.taken.iter().cloned());
        if applied.remaining.is_empty() {
            self.mark_applied();
        } else if !applied.taken.is_empty() {
            let _ = self.save_info(self.info.clone());
        }
        Ok(applied)
    }

    /// Refuses as [`apply`](Self::apply) does before it looks at the checkout.
    pub fn require_approved(&self, options: ApplyOptions) -> Result<()> {
        self.approved(options).map(drop)
    }

    /// The candidate and its tree, if `options` let that land.
    pub(super) fn approved(&self, options: ApplyOptions) -> Result<(Candidate, Tree)> {
        let (loaded, unchanged) =
            rayon::join(|| self.candidate_tree(), || self.require_unchanged());
        let (candidate, tree) = loaded?;
        if options.refuses(self.info.outcome) {
            return Err(Error::NotPassed(
                self.info.outcome.map_or(self.info.status, Status::from),
            ));
        }
        unchanged?;
        let paths = candidate.changes.iter().map(|change| &change.path);
        if options
            .reviewed
            .is_some_and(|digest| digest != candidate.digest)
            || !options.allow_unpassed && !self.covered(paths, &tree)?.is_empty()
        {
            return Err(Error::StageChanged);
        }
        Ok((candidate, tree))
    }

    /// Whether it has an edit that neither applying the candidate nor a branch would land.
    pub(super) fn has_untaken_edits(&self) -> bool {
        let is_taken = |edit: &Change| self.info.taken.contains(&edit.path);
        self.candidate().is_ok_and(|it| it.has_set_aside())
            || !self
                .withheld_edits()
                .is_ok_and(|edits| edits.iter().all(is_taken))
    }

    pub(super) fn mark_applied(&mut self) {
        (self.info.has_rest, self.info.status) = (self.has_untaken_edits(), Status::Applied);
        // The checkout has changed, so an error now would mislead. Applying again finds nothing to do.
        let _ = self.save_info(self.info.clone());
    }

    /// The starting tree with only the changes that `named` picks, and the withheld edits among those.
    fn part(
        &self,
        candidate: &Candidate,
        whole: &Tree,
        named: &[TreePath],
    ) -> Result<(Tree, Vec<TreePath>)> {
        let edits = self.withheld_edits()?.into_iter().map(|edit| edit.path);
        let taken = Vec::from_iter(edits.filter(|path| named.contains(path)));
        let mut tree = self.start.clone();
        for name in named.iter().filter(|name| !taken.contains(name)) {
            let changed = candidate.changes.iter().map(|change| &change.path);
            let changed = Vec::from_iter(changed.filter(|path| path.is_within(name)));
            if changed.is_empty() {
                let mut withheld = candidate.withheld.iter();
                let withheld =
                    withheld.find(|it| it.path.as_ref().is_some_and(|path| path.is_within(name)));
                return Err(Error::Invalid(match withheld {
                    Some(it) if it.path.as_ref() == Some(name) => {
                        format!("that change cannot be taken, even by name: {it}")
                    }
                    Some(it) => {
                        format!("only a file's own name takes a withheld change, such as {it}")
                    }
                    None => format!(
                        "the work changes nothing at {}; its diff shows the paths",
                        TreePath::new(name.or_dot())
                    ),
                }));
            }
            for path in changed {
                match content(whole, path) {
                    Some(entry) => tree::place(&mut tree, path, *entry),
                    None => tree::remove(&mut tree, path),
                }
            }
        }
        self.take_withheld(&mut tree, &taken)?;
        for path in &taken {
            if self.has_markers(&tree, path)? {
                return Err(Error::Invalid(format!(
                    "{path} has the markers of a conflict with your own edit; its diff shows both sides, so make that change by hand"
                )));
            }
        }
        // A file and a folder of one name do not go together, and what gives way must have been picked as well.
        let is_picked = |path: &TreePath| {
            taken.contains(path)
                || named.iter().any(|name| path.is_within(name))
                    && !tree::agree(&self.start, whole, path)
        };
        match tree::differences(&self.start, &tree)
            .iter()
            .find(|path| !is_picked(path))
        {
            Some(path) => Err(Error::Invalid(format!(
                "that part would replace {path}; name that path too"
            ))),
            None => Ok((tree, taken)),
        }
    }

    /// Writes the candidate, or what `named` picks of it. The files that leave the checkout go to the stage's folder `keeper`.
    pub(super) fn land(
        &self,
        options: ApplyOptions,
        named: &[TreePath],
        keeper: &Root,
    ) -> Result<Applied> {
        self.folder.check_dir_writable(".")?;
        let checkout = self.checkout()?;
        let mut transaction = self.store.transaction(&checkout)?;
        let (candidate, whole) = self.approved(options)?;
        let (tree, taken) = match named {
            [] => (Cow::Borrowed(&whole), Vec::new()),
            named => {
                let (part, taken) = self.part(&candidate, &whole, named)?;
                (Cow::Owned(part), taken)
            }
        };
        if options.reviewed.is_some() && !taken.is_empty() {
            return Err(Error::Invalid(
                "a digest covers no withheld edit; take that without one".into(),
            ));
        }
        let (modes, changed) = (
            Modes(self.changed_files()?),
            tree::differences(&self.start, &tree),
        );
        let paths = BTreeSet::from_iter(&changed);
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
        let rescued = self.commit(transaction, keeper, &old_modes, pending.len() as u64)?;
        // Only now, so that an edit which the operator made meanwhile is listed too.
        let unlike = self.unlike_checkout((&candidate, &whole), &checkout);
        let (remaining, unchecked) = unlike
            .unwrap_or_else(|_| tree::differences(&whole, &tree))
            .into_iter()
            .filter(|path| !taken.contains(path))
            .partition(|path| {
                self.info.status != Status::Applied
                    && !paths.contains(path)
                    && !tree::agree(&self.start, &whole, path)
            });
        let change = |path: &TreePath| {
            Change::new(
                path.clone(),
                content(&self.start, path),
                content(&tree, path),
            )
        };
        let mut withheld = candidate.withheld;
        withheld.retain(|it| it.path.as_ref().is_none_or(|path| !taken.contains(path)));
        Ok(Applied {
            digest: candidate.digest,
            changes: changed.iter().map(change).collect(),
            withheld,
            remaining,
            taken,
            unchecked,
            rescued,
            uncommitted: Vec::new(),
        })
    }

    /// The paths at which the checkout is not as the candidate.
    fn unlike_checkout(
        &self,
        (candidate, tree): (&Candidate, &Tree),
        checkout: &Root,
    ) -> Result<Vec<TreePath>> {
        let live = self.walker(tree, checkout).read_changed(&self.start)?;
        // An intact folder is as it was at the start.
        let mut is_intact = beneath_any(&live.intact);
        let changed = candidate.changes.iter().map(|change| &change.path);
        let mut paths = Vec::from_iter(changed.filter(|path| is_intact(path)).cloned());
        let mut is_intact = beneath_any(&live.intact);
        let listed = tree::pairs(tree, &live.walked.tree).filter(|(path, ..)| !is_intact(path));
        let unlike = listed.filter(|(_, wanted, found)| !tree::are_alike(*wanted, *found));
        paths.extend(unlike.map(|(path, ..)| path.clone()));
        paths.sort_unstable();
        Ok(paths)
    }

    /// Commits, provided that each file which leaves the checkout is the one that was staged.
    fn commit(
        &self,
        transaction: Transaction,
        keeper: &Root,
        old_modes: &BTreeMap<&TreePath, u32>,
        files: u64,
    ) -> Result<Vec<Rescued>> {
        keeper.create_dir_all(REPLACED)?;
        let replaced = Replaced::new(keeper.open_dir(REPLACED)?);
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
    pub(super) fn pending(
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
                match digests::hash_one(checkout, path, entry, &mut buffer) {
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
pub(super) fn contents_of(
    checkout: &Root,
    folder: &TreePath,
) -> Result<(Vec<TreePath>, Vec<TreePath>)> {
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
