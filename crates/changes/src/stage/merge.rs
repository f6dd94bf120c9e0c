//! Carrying a candidate's changes over to the checkout as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use stockade_confine::Root;

use super::apply::Modes;
use super::renames::{Rename, Renames};
use super::{Applied, ApplyOptions, CHECK_TREE, INFO, PLAN, RECORDS, Stage, WORK};
use crate::classify::MAX_INSPECTED;
use crate::error::{At, Error, Result, present};
use crate::tree::{self, Entry, Kind, Tree, content};
use crate::{Candidate, Digest, Outcome, Status, Store, TreePath, stored};

/// How the name of the agent's version ends, where it is kept beside the operator's.
const ASIDE: &str = "~staged";
/// The most bytes in a file's name.
const MAX_NAME: usize = 255;
/// The labels of the two sides of a conflict.
const SIDES: [&str; 2] = ["checkout", "staged"];

/// A path that both the agent and the operator changed, in ways that do not go together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// Where.
    pub path: TreePath,
    /// How the merged tree shows it.
    pub kind: ConflictKind,
}

/// How a merged tree shows a [`Conflict`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ConflictKind {
    /// The file has both versions of some lines, between git's markers.
    Lines,
    /// The path is as the operator has it, and the agent's version is at this one.
    Aside(TreePath),
    /// The agent deleted it, and it is as the operator has changed it.
    Deleted,
    /// The operator deleted or moved it, and the version that the agent changed or moved is at this path.
    Gone(TreePath),
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.kind {
            ConflictKind::Lines => "both sides changed the same lines",
            ConflictKind::Aside(_) => {
                "it cannot be merged by line with what the checkout has there, which may be an ignored file or folder"
            }
            ConflictKind::Deleted => {
                "changed or moved in the checkout, and deleted in the staged work"
            }
            ConflictKind::Gone(_) => {
                "gone from the checkout, and changed or moved in the staged work"
            }
        };
        write!(f, "{}: {why}", self.path)
    }
}

/// Removes the folder of a stage that is not kept.
#[derive(Debug)]
pub(super) struct Unlisted(Store, String);

impl Drop for Unlisted {
    fn drop(&mut self) {
        // Whatever stays goes with the next staging.
        let _ = self.0.remove_folder(format!("stages/{}", self.1));
    }
}

/// A content of the first stage, or one that the merge made.
enum Merged {
    Kept(Entry),
    Made(Vec<u8>, Entry),
}

impl Stage {
    /// Whether the checkout's tree is no longer the starting tree.
    pub fn has_checkout_changed(&self) -> Result<bool> {
        let now = self.read_tree(&self.checkout()?, &self.start)?;
        Ok(!now.unreadable.is_empty() || tree::digest(&now.tree) != self.start_digest())
    }

    /// Stages the checkout as it is now, with the same options, and merges this candidate's changes into that tree three ways.
    ///
    /// The new stage is open, and not set up. It has the same id, is in no list, and goes when it is dropped. See its
    /// [`conflicts`](Self::conflicts), then seal and check it as any other, and pass it to [`apply_merged`](Self::apply_merged) or
    /// [`replace_with`](Self::replace_with). This stage does not change.
    pub fn merged(&self) -> Result<Stage> {
        let (_, mut theirs) = self.candidate_tree()?;
        self.require_unchanged()?;
        let edits = Vec::from_iter(self.withheld_edits()?.into_iter().map(|it| it.path));
        self.take_withheld(&mut theirs, &edits)?;
        let workspace = self
            .store
            .workspace(self.workspace(), self.plan.options.limits)?;
        self.store.recover(workspace.path())?;
        let (name, folder, lock) = self.store.claim("stages")?;
        let unlisted = Unlisted(self.store.clone(), name);
        let mut new = Self::create(
            &self.store,
            (self.id(), folder, lock),
            &workspace,
            self.plan.options.clone(),
            false,
        )?;
        (new.unlisted, new.info.created) = (Some(unlisted), self.info.created);
        let mut check_files = self.listing(CHECK_TREE)?;
        for entry in check_files.values_mut().filter(|it| it.has_content()) {
            new.pack.add(&self.pack.read(entry)?, entry)?;
        }
        stored::save_tree(&new.folder, CHECK_TREE, &check_files)?;
        self.carry(&theirs, &edits.into_iter().collect(), &mut new)?;
        new.plan.moved_heads = self.candidate()?.moved_heads;
        stored::save(&new.folder, PLAN, &new.plan)?;
        new.set_status(Status::Open, 0)?;
        self.store.reporter.check_stop().map(|()| new)
    }

    /// What the [merge](Self::merged) that made this stage could not settle. No candidate that still shows one can pass.
    pub fn conflicts(&self) -> &[Conflict] {
        &self.plan.conflicts
    }

    /// [Applies](Self::apply) what [`merged`](Self::merged) gave, in this stage's place.
    pub fn apply_merged(&mut self, merged: &Stage, options: ApplyOptions) -> Result<Applied> {
        self.require_merge(merged)?;
        self.require("apply it again", |status| status != Status::Applied)?;
        let applied = Applied {
            uncommitted: self.keep_uncommitted(options)?,
            ..merged.land(options, &[], &self.folder)?
        };
        self.mark_applied();
        Ok(applied)
    }

    /// Becomes what [`merged`](Self::merged) gave, and keeps only its [records](Self::records_folder).
    pub fn replace_with(&mut self, mut merged: Stage) -> Result<()> {
        self.require_merge(&merged)?;
        self.require("merge it", |status| status != Status::Applied)?;
        let (root, [here, there]) = (
            &self.store.root,
            [&self.folder, &merged.folder].map(|it| it.path().to_owned()),
        );
        merged.plan.relocate(&there, &here);
        stored::save(&merged.folder, PLAN, &merged.plan)?;
        // Whoever waits for this stage waits for this very file.
        root.hard_link(here.join("lock"), there.join("lock.new"))?;
        root.rename(there.join("lock.new"), there.join("lock"))?;
        let kept = [RECORDS, super::REPLACED];
        let hand_over = |from: &Path, to: &Path| {
            kept.iter()
                .try_for_each(|name| present(root.rename(from.join(name), to.join(name))).map(drop))
        };
        hand_over(&here, &there)?;
        if let Err(error) = exchange(root, &here, &there) {
            return hand_over(&there, &here).and(Err(error));
        }
        present(root.remove_file(there.join(INFO)))?;
        let loaded = Self::load(&self.store, root.open_dir(&here)?, self._lock.clone())?;
        let old = std::mem::replace(self, loaded);
        self.add_runners(old.added_runners)?;
        self.policy.allow_runner_edits = old.policy.allow_runner_edits;
        Ok(())
    }

    fn require_merge(&self, merged: &Stage) -> Result<()> {
        match merged.unlisted.is_some() && merged.id() == self.id() {
            true => Ok(()),
            false => Err(Error::Invalid("that is no merge of this work".into())),
        }
    }

    /// Writes into the agent's tree of `new` what `theirs` changes.
    ///
    /// A `withheld` edit is written at its own path or not at all, since at any other it would land. It is never a conflict.
    fn carry(&self, theirs: &Tree, withheld: &BTreeSet<TreePath>, new: &mut Stage) -> Result<()> {
        let (base, ours) = (&self.start, &new.start);
        // An edit that followed a file to a protected path would be withheld there, and never land.
        let renames = Renames::find([base, ours, theirs], |from, to| {
            !withheld.contains(from)
                && !withheld.contains(to)
                && !new.policy.guarded.is_protected(to)
        });
        let (mut results, mut conflicts) = (BTreeMap::new(), Vec::new());
        // For each file that is written, where the agent's tree has it, and the operator's version.
        let (mut settled, mut sources) = (BTreeSet::new(), BTreeMap::new());
        let changed = tree::differences(base, theirs);
        // A deletion comes first, since it may be half of a move.
        let (deleted, written): (Vec<_>, Vec<_>) = changed
            .iter()
            .partition(|path| content(theirs, path).is_none());
        for path in deleted.into_iter().chain(written) {
            if settled.contains(path) {
                continue;
            }
            let (mut to, mut our, mut their) = (path, content(ours, path), content(theirs, path));
            match renames.of(path) {
                Some(Rename::Ours(moved)) => (to, our) = (moved, content(ours, moved)),
                Some(Rename::Theirs(moved)) => {
                    (to, their) = (moved, content(theirs, moved));
                    results.extend(our.map(|_| (path.clone(), None)));
                    settled.insert(moved);
                }
                Some(Rename::Alike(moved)) => {
                    settled.insert(moved);
                }
                Some(Rename::OfDeleted(moved)) => conflicts.push(Conflict {
                    path: moved.clone(),
                    kind: ConflictKind::Deleted,
                }),
                None => {}
            }
            let (result, kind) = self.merge_file(new, to, [content(base, path), our, their])?;
            let source = if content(theirs, to).is_some() {
                to
            } else {
                path
            };
            sources.extend(result.iter().map(|(at, _)| (at.clone(), (source, our))));
            if withheld.contains(path) {
                results.extend(result.filter(|(at, _)| at == path));
                continue;
            }
            results.extend(result);
            conflicts.extend(kind.map(|kind| Conflict {
                path: if our.is_some() { to } else { path }.clone(),
                kind,
            }));
        }

        let (work, checkout) = (new.open_tree(WORK)?, new.checkout()?);
        let (modes, mut tree) = (Modes(self.changed_files()?), ours.clone());
        for (path, _) in results.iter().filter(|(_, result)| result.is_none()) {
            present(work.remove_file(path))?;
            tree.remove(path);
            let mut above = path.folders().rev().map(TreePath::from_bytes);
            let _ = above.try_for_each(|folder| work.remove_dir(folder));
        }
        for (path, result) in results
            .iter()
            .filter_map(|(path, it)| Some((path, it.as_ref()?)))
        {
            let mut to = path.clone();
            if let Some(taken) = new.obstacle(&tree, &checkout, path)? {
                if withheld.contains(path) {
                    continue;
                }
                to = aside(&taken).join(TreePath::from_bytes(path.after(&taken)));
                conflicts.push(Conflict {
                    path: path.clone(),
                    kind: ConflictKind::Aside(to.clone()),
                });
            }
            let (source, our) = sources.get(path).copied().unwrap_or((path, None));
            self.write_merged(
                &work,
                &modes,
                (source, &to),
                result,
                our.or(content(&tree, &to)),
            )?;
            let steps = to.folders().chain([to.bytes()]).map(TreePath::from_bytes);
            if new.plan.rules.would_ignore(&to) {
                new.plan.rules.tracked.extend(steps);
            }
        }
        new.plan.conflicts = conflicts;
        Ok(())
    }

    /// What to write or, with `None`, remove, given the three versions of `path`. The second is one of `new`.
    #[allow(
        clippy::type_complexity,
        reason = "an entry for each of two collections"
    )]
    fn merge_file(
        &self,
        new: &Stage,
        path: &TreePath,
        [base, ours, theirs]: [Option<&Entry>; 3],
    ) -> Result<(Option<(TreePath, Option<Merged>)>, Option<ConflictKind>)> {
        let same =
            |a: Option<&Entry>, b: Option<&Entry>| a.map(Entry::identity) == b.map(Entry::identity);
        let put = |merged| Some((path.clone(), merged));
        if same(ours, theirs) {
            // Yours may be at the path that the agent moved it from.
            let missing = theirs.filter(|_| content(&new.start, path).is_none());
            return Ok((missing.and_then(|it| put(Some(Merged::Kept(*it)))), None));
        }
        if same(ours, base) {
            return Ok((put(theirs.copied().map(Merged::Kept)), None));
        }
        let Some(theirs) = theirs else {
            return Ok((None, Some(ConflictKind::Deleted)));
        };
        let are_files = [base, ours, Some(theirs)]
            .iter()
            .flatten()
            .all(|it| it.kind == Kind::File);
        if let Some(ours) = ours.filter(|_| are_files && new.policy.shows(path)) {
            let keeps_mode =
                base.is_some_and(|base| base.is_executable() == theirs.is_executable());
            let entry = Entry {
                mode: if keeps_mode { ours.mode } else { theirs.mode },
                ..*theirs
            };
            let was = base.map(|base| base.digest);
            if was == Some(ours.digest) || ours.digest == theirs.digest {
                return Ok((put(Some(Merged::Kept(entry))), None));
            }
            if was == Some(theirs.digest) {
                return Ok((put(Some(Merged::Made(new.pack.read(ours)?, entry))), None));
            }
            if [base, Some(ours), Some(theirs)]
                .iter()
                .flatten()
                .all(|it| it.len <= MAX_INSPECTED)
            {
                let base = base
                    .map(|base| self.pack.read(base))
                    .transpose()?
                    .unwrap_or_default();
                if let Some((text, is_clean)) =
                    merge_lines([&base, &new.pack.read(ours)?, &self.pack.read(theirs)?])
                {
                    return Ok((
                        put(Some(Merged::Made(text, entry))),
                        (!is_clean).then_some(ConflictKind::Lines),
                    ));
                }
            }
        }
        let beside = aside(path);
        Ok((
            Some((beside.clone(), Some(Merged::Kept(*theirs)))),
            Some(match ours {
                Some(_) => ConflictKind::Aside(beside),
                None => ConflictKind::Gone(beside),
            }),
        ))
    }

    /// The path, at or above `path`, where the operator has something that a file at `path` would replace.
    fn obstacle(&self, tree: &Tree, checkout: &Root, path: &TreePath) -> Result<Option<TreePath>> {
        for step in path
            .folders()
            .chain([path.bytes()])
            .map(TreePath::from_bytes)
        {
            let is_last = step == *path;
            let is_ignored_file = !self.start.contains_key(&step)
                && present(checkout.symlink_metadata(&step))?.is_some_and(|found| !found.is_dir());
            let mut lent = self.plan.borrowed().map(|it| &it.at);
            let is_taken = match is_last {
                true => {
                    tree.range(step.beneath()).any(|(_, it)| it.has_content())
                        || lent.any(|at| at.is_within(&step))
                }
                false => content(tree, &step).is_some() || lent.any(|at| *at == step),
            };
            if is_taken || is_ignored_file {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    fn write_merged(
        &self,
        work: &Root,
        modes: &Modes,
        (source, to): (&TreePath, &TreePath),
        merged: &Merged,
        old: Option<&Entry>,
    ) -> Result<()> {
        for folder in to.folders().map(TreePath::from_bytes) {
            if !work.exists(&folder)? {
                work.create_dir(&folder)?;
                work.set_mode(
                    &folder,
                    work.metadata(&folder)?.mode & modes.folder(&folder) | 0o700,
                )?;
            }
        }
        present(work.remove_all(to))?;
        let (Merged::Kept(entry) | Merged::Made(_, entry)) = merged;
        let old = old
            .filter(|old| old.kind == Kind::File)
            .map(|old| old.mode & 0o777);
        let mut entry = Entry {
            mode: modes.file(source, old, entry.is_executable()),
            modified: tree::now(),
            ..*entry
        };
        match merged {
            Merged::Kept(_) => {
                self.pack
                    .unpack_one(work, to.as_path().as_os_str(), &mut entry, true)
            }
            Merged::Made(bytes, _) => {
                std::io::Write::write_all(&mut work.create_new(to, entry.mode)?, bytes)
                    .at(work.path())
            }
        }
    }

    /// Whether the work's version of a file has the markers that a merge leaves.
    pub(super) fn has_markers(&self, tree: &Tree, path: &TreePath) -> Result<bool> {
        let is_changed =
            |file: &&Entry| file.len <= 3 * MAX_INSPECTED && !tree::agree(&self.start, tree, path);
        let Some(file) = content(tree, path).filter(is_changed) else {
            return Ok(false);
        };
        let markers = [
            format!("<<<<<<< {}", SIDES[0]),
            format!(">>>>>>> {}", SIDES[1]),
        ];
        let is_marker = |line: &[u8]| {
            markers
                .iter()
                .any(|it| it.as_bytes() == line.trim_ascii_end())
        };
        Ok(self
            .pack
            .read(file)?
            .split(|byte| *byte == b'\n')
            .any(is_marker))
    }

    /// Objects to a candidate that still shows a conflict.
    pub(super) fn object_to_conflicts(&self, candidate: &mut Candidate, tree: &Tree) -> Result<()> {
        let mut open = Vec::new();
        for Conflict { path, kind } in &self.plan.conflicts {
            let shown = match kind {
                ConflictKind::Aside(beside) | ConflictKind::Gone(beside) => {
                    content(tree, beside).map(|_| beside)
                }
                ConflictKind::Lines => self.has_markers(tree, path)?.then_some(path),
                ConflictKind::Deleted => None,
            };
            open.extend(shown.cloned().map(Some));
        }
        candidate.object(
            "conflict-unresolved",
            Outcome::Inconclusive,
            "the conflicts of a merge are still there",
            open,
        );
        Ok(())
    }
}

/// Swaps two folders of the store, in one step where the file system can.
fn exchange(store: &Root, one: &Path, other: &Path) -> Result<()> {
    match renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL | Errno::NOSYS) => {
            let spare = one.with_extension("old");
            store.rename(one, &spare)?;
            store
                .rename(other, one)
                .inspect_err(|_| drop(store.rename(&spare, one)))?;
            Ok(store.rename(spare, other)?)
        }
        swapped => swapped.map_err(Into::into).at(one),
    }
}

/// A name with no room for the ending is cut short, and gets a digest that keeps it apart from others.
fn aside(path: &TreePath) -> TreePath {
    if path.name().len() + ASIDE.len() <= MAX_NAME {
        return TreePath::from_bytes(&[path.bytes(), ASIDE.as_bytes()].concat());
    }
    let (name, digest) = (
        String::from_utf8_lossy(path.name()),
        Digest::of(path.name()).to_string(),
    );
    let start = &name[..name.floor_char_boundary(MAX_NAME / 2)];
    path.parent()
        .join(format!("{start}-{}{ASIDE}", &digest[digest.len() - 8..]))
}

/// The merged text and whether it has no conflict, unless one of the three is binary.
fn merge_lines(sides: [&[u8]; 3]) -> Option<(Vec<u8>, bool)> {
    if sides.iter().any(|side| side.contains(&0)) {
        return None;
    }
    // One character for each byte, so that any encoding comes back whole.
    let [base, ours, theirs] =
        sides.map(|side| String::from_iter(side.iter().copied().map(char::from)));
    let mut merge = similar::TextMerge::from_lines(&*base, &*ours, &*theirs);
    merge.labels("start", SIDES[0], SIDES[1]);
    Some((
        merge.to_string().chars().map(|byte| byte as u8).collect(),
        !merge.is_conflicted(),
    ))
}
