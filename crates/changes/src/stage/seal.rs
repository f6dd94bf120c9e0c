//! From the agent's tree to the candidate.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rayon::prelude::*;
use stockade_confine::Root;

use super::{CANDIDATE_TREE, SEAL, SUPPORT_TREE, Seal, Stage};
use crate::WithheldReason::{self, Blocked, Protected, Repository, Secret, Special, Unscanned};
use crate::classify::{Classifier, MAX_INSPECTED};
use crate::error::Result;
use crate::tree::{self, Entry, Kind, Tree, content};
use crate::walk::Walked;
use crate::{Candidate, Change, Outcome, Scanner, Status, TreePath, Withheld, git, stored};

type Reasons = BTreeMap<TreePath, WithheldReason>;

impl Stage {
    /// Builds the candidate from the agent's tree. End every process of the agent first.
    ///
    /// The changed bytes are copied out of the agent's reach, and checks, diffs and `apply` use only
    /// those. Sealing again replaces the candidate and drops its outcome.
    pub fn seal(&mut self, scanner: &dyn Scanner) -> Result<Candidate> {
        self.reopen()?;
        let work = self.read_tracked_work()?;
        let ((mut touched, mut reasons), (work_digest, start)) = rayon::join(
            || self.touched(&work.walked),
            || rayon::join(|| tree::digest(&work.walked.tree), || self.start.clone()),
        );
        for path in self.drop_sparse_changes(&work, &mut touched) {
            touched.insert(path.clone());
            reasons.insert(path, WithheldReason::Sparse);
        }
        touched.extend(work.in_borrowed.iter().cloned());
        reasons.extend(work.in_borrowed.into_iter().map(|path| (path, Blocked)));
        let root = work.root;
        let work = work.walked;
        self.withhold_repositories(&root, &work, &touched, &mut reasons)?;
        for path in &touched {
            let guarded = &self.policy.guarded;
            if guarded.is_protected(path)
                || (self.is_link(&work.tree, path) && guarded.is_protected_link(path))
            {
                reasons.entry(path.clone()).or_insert(Protected);
            }
        }

        for path in self.covered(&touched, &work.tree)? {
            reasons.entry(path).or_insert(WithheldReason::Covered);
        }

        let unspeakable: Reasons = touched
            .par_iter()
            .filter_map(|path| Some((path.clone(), self.scan_path(scanner, path).err()?)))
            .collect();
        reasons.extend(unspeakable.clone());
        let kept = touched
            .par_iter()
            .filter(|path| !unspeakable.contains_key(*path))
            .filter_map(|path| {
                let entry = content(&work.tree, path)?;
                Some(
                    self.keep(scanner, &root, path, *entry, !reasons.contains_key(path))
                        .map(|kept| (path, kept)),
                )
            });
        let mut added = Tree::new();
        for (path, kept) in kept.collect::<Result<Vec<_>>>()? {
            match kept {
                Ok(entry) => drop(added.insert(path.clone(), entry)),
                Err(reason) => drop(reasons.insert(path.clone(), reason)),
            }
        }
        let tree = self.assemble(start, &touched, &added, &mut reasons);

        let shown = |path: &TreePath| (!unspeakable.contains_key(path)).then(|| path.clone());
        let frozen = &self.policy.frozen;
        let is_frozen = |path: &&TreePath| {
            frozen.has(path) || (self.is_link(&work.tree, path) && frozen.is_steered_by(path))
        };
        let frozen = touched.iter().filter(is_frozen).map(shown).collect();
        let withheld = reasons
            .iter()
            .map(|(path, reason)| Withheld {
                path: shown(path),
                reason: *reason,
            })
            .collect();
        let mut candidate = self.describe(&tree, withheld, frozen)?;
        let outside = touched.iter().filter(|path| !self.policy.only.allows(path));
        let what = "paths outside the allowed ones were changed";
        candidate.object(
            "out-of-scope",
            Outcome::Failed,
            what,
            outside.map(shown).collect(),
        );
        candidate.ignored = self.newly_ignored(scanner, &work)?;

        self.object_to_conflicts(&mut candidate, &tree)?;
        self.keep_commits(scanner, &mut candidate, &tree)?;
        self.find_set_aside(&mut candidate)?;

        let save = || self.save_beside_start(CANDIDATE_TREE, &tree, Entry::eq);
        rayon::join(save, || drop(work)).0?;
        let seal = Seal {
            candidate,
            work: work_digest,
            has_commits: true,
        };
        stored::save(&self.folder, SEAL, &seal)?;
        self.set_status(Status::Sealed, seal.candidate.changes.len())?;
        Ok(seal.candidate)
    }

    /// The ignored paths that the agent made, less those that are expected or cannot be shown.
    fn newly_ignored(&self, scanner: &dyn Scanner, work: &Walked) -> Result<Vec<TreePath>> {
        let given = self.listing(SUPPORT_TREE)?;
        let is_lent = |path: &TreePath| {
            self.plan
                .ignored_folders
                .iter()
                .any(|folder| path.is_within(&folder.at))
        };
        let made = work.ignored.keys().filter(|path| {
            !given.contains_key(*path)
                && !is_lent(path)
                && !self.policy.fresh.has(path)
                && !super::borrow::is_bytecode(path)
                && self.scan_path(scanner, path).is_ok()
        });
        Ok(made.cloned().collect())
    }

    fn is_link(&self, work: &Tree, path: &TreePath) -> bool {
        [&self.start, work].iter().any(|tree| {
            tree.get(path)
                .is_some_and(|entry| entry.kind == Kind::Symlink)
        })
    }

    /// Every path that the agent changed, and the reasons for withholding that show from the walk alone.
    fn touched(&self, work: &Walked) -> (BTreeSet<TreePath>, Reasons) {
        let mut reasons: Reasons = work
            .unreadable
            .iter()
            .map(|lost| (lost.path.clone(), Unscanned))
            .collect();
        let mut touched = BTreeSet::new();
        for path in tree::differences(&self.start, &work.tree) {
            let unseen = content(&self.start, &path).is_some() && !self.policy.shows(&path);
            let beneath_unreadable = path
                .folders()
                .any(|folder| reasons.get(folder) == Some(&Unscanned));
            if beneath_unreadable || (unseen && content(&work.tree, &path).is_none()) {
                continue;
            }
            if unseen && !self.policy.guarded.is_hidden(&path) {
                reasons.insert(path.clone(), Blocked);
            }
            touched.insert(path);
        }
        let special = work
            .tree
            .iter()
            .filter(|(_, entry)| entry.kind == Kind::Special);
        reasons.extend(special.map(|(path, _)| (path.clone(), Special)));
        let new_git = work
            .git_entries
            .keys()
            .filter(|path| !self.plan.git_entries.contains(path));
        reasons.extend(new_git.map(|path| (path.clone(), Repository)));
        touched.extend(reasons.keys().cloned());
        (touched, reasons)
    }

    fn withhold_repositories(
        &self,
        root: &Root,
        work: &Walked,
        touched: &BTreeSet<TreePath>,
        reasons: &mut Reasons,
    ) -> Result<()> {
        let new_git = work
            .git_entries
            .keys()
            .filter(|path| !self.plan.git_entries.contains(path));
        let absent = self.plan.absent_submodules.iter().cloned();
        let nested: BTreeSet<_> = new_git.map(TreePath::parent).chain(absent).collect();
        let in_nested = touched
            .iter()
            .filter(|path| path.folders().any(|folder| nested.contains(folder)));
        let in_bare = in_bare_repository(touched.iter(), &[root, &self.checkout()?], &self.start);
        for path in in_nested.chain(in_bare) {
            reasons.entry(path.clone()).or_insert(Repository);
        }
        for path in self.deleted_with_repository(root, work, touched, reasons) {
            reasons.entry(path.clone()).or_insert(Repository);
        }
        Ok(())
    }

    /// The deletions that are half of a change whose other half cannot land, so that applying them would lose the files: those
    /// in a repository that was moved or removed, and those whose content went only into a withheld one.
    fn deleted_with_repository<'a>(
        &self,
        root: &Root,
        work: &Walked,
        touched: &'a BTreeSet<TreePath>,
        reasons: &Reasons,
    ) -> Vec<&'a TreePath> {
        // A capsule has no git folders. And `rm -r` leaves part of one, where the borrowed objects are mounted.
        let given = (self.plan.git_entries.iter()).filter(|_| self.policy.capsule.is_none());
        let gone = given.filter(|git| root.symlink_metadata(git.join("HEAD")).is_err());
        let gone = BTreeSet::from_iter(gone.map(TreePath::parent).filter(|top| !top.is_top()));
        let contents = |reason: Option<&WithheldReason>| {
            let paths = touched.iter().filter(|path| reasons.get(*path) == reason);
            let files = paths.filter_map(|path| content(&work.tree, path));
            HashSet::<_>::from_iter(files.filter(|it| it.len > 0).map(|it| it.digest))
        };
        let moved = &contents(Some(&Repository)) - &contents(None);
        let is_lost = |path: &&TreePath| {
            let deleted =
                content(&self.start, path).filter(|_| content(&work.tree, path).is_none());
            deleted.is_some_and(|old| {
                moved.contains(&old.digest) || path.folders().any(|folder| gone.contains(folder))
            })
        };
        touched.iter().filter(is_lost).collect()
    }

    /// Applies the changes that are not withheld to the starting tree, as `apply` will to the checkout.
    fn assemble(
        &self,
        mut tree: Tree,
        touched: &BTreeSet<TreePath>,
        added: &Tree,
        reasons: &mut Reasons,
    ) -> Tree {
        let accepted: Vec<_> = touched
            .iter()
            .filter(|path| !reasons.contains_key(*path))
            .collect();
        let deleted = || accepted.iter().filter(|path| !added.contains_key(**path));
        for path in deleted() {
            tree.remove(*path);
        }
        for folder in deleted()
            .flat_map(|path| path.folders().rev())
            .map(TreePath::from_bytes)
        {
            if tree.range(folder.beneath()).next().is_none() {
                tree.remove(&folder);
            }
        }
        let lent: BTreeSet<_> = self
            .plan
            .ignored_folders
            .iter()
            .map(|folder| &folder.at)
            .chain(&self.plan.git_entries)
            .cloned()
            .collect();
        for (path, entry) in accepted
            .iter()
            .filter_map(|path| added.get_key_value(*path))
        {
            let beneath_file = path
                .folders()
                .any(|above| tree.get(above).is_some_and(Entry::has_content));
            let over_files = tree
                .range(path.beneath())
                .any(|(_, inner)| inner.has_content());
            let over_lent = lent.contains(path) || lent.range(path.beneath()).next().is_some();
            if beneath_file || over_files || over_lent {
                reasons.insert(path.clone(), Blocked);
            } else {
                tree::place(&mut tree, path, *entry);
            }
        }
        tree
    }

    fn describe(
        &self,
        tree: &Tree,
        withheld: Vec<Withheld>,
        frozen: Vec<Option<TreePath>>,
    ) -> Result<Candidate> {
        let ((digest, start_digest), changed) = rayon::join(
            || rayon::join(|| tree::digest(tree), || self.start_digest()),
            || tree::differences(&self.start, tree),
        );
        let mut candidate = Candidate {
            digest,
            start_digest,
            changes: Vec::new(),
            withheld,
            test_edits: Vec::new(),
            runner_edits: Vec::new(),
            objections: Vec::new(),
            ignored: Vec::new(),
            commits: 0,
            commits_lost: None,
            has_stash: false,
            has_other_branch: false,
            moved_heads: Vec::new(),
            borrowed: self
                .plan
                .ignored_folders
                .iter()
                .map(|folder| folder.at.clone())
                .collect(),
        };
        let classifier = Classifier::get()?;
        for path in changed {
            let old = content(&self.start, &path);
            let new = content(tree, &path);
            let text = |side: Option<&Entry>| -> Result<String> {
                let bytes = side
                    .map(|entry| self.pack.read(entry))
                    .transpose()?
                    .unwrap_or_default();
                Ok(String::from_utf8_lossy(&bytes).into_owned())
            };
            let small = [old, new]
                .iter()
                .flatten()
                .all(|entry| entry.len <= MAX_INSPECTED);
            let contents = || {
                if small {
                    Ok(Some([text(old)?, text(new)?]))
                } else {
                    Ok(None)
                }
            };
            if self.policy.runner.has(&path)
                || classifier.edits_runner(&path, self.is_link(tree, &path), &contents)?
            {
                candidate.runner_edits.push(path.clone());
            } else if classifier.edits_tests(&path, &contents)? {
                candidate.test_edits.push(path.clone());
            }
            candidate.changes.push(Change::new(path, old, new));
        }

        let withheld_as = |reason| {
            candidate
                .withheld
                .iter()
                .filter(|w| w.reason == reason)
                .map(|w| w.path.clone())
                .collect()
        };
        let secret = withheld_as(Secret);
        let unscanned = withheld_as(Unscanned);
        let runners = candidate
            .runner_edits
            .iter()
            .filter(|path| self.policy.objects_to_runner(path));
        let runners = runners.cloned().map(Some).collect();
        candidate.object(
            "frozen-changed",
            Outcome::Failed,
            "frozen paths were changed",
            frozen,
        );
        candidate.object(
            "secret-in-change",
            Outcome::Failed,
            "changes hold a secret",
            secret,
        );
        candidate.object(
            "change-unscanned",
            Outcome::Inconclusive,
            "changes could not be read or scanned",
            unscanned,
        );
        candidate.object(
            "runner-edited",
            Outcome::Inconclusive,
            "what runs the tests was edited",
            runners,
        );
        Ok(candidate)
    }
}

/// The paths that lie in a folder which git would take for a repository if it had the entries of all
/// these trees. The parts of one need not arrive in one change, nor be visible to it.
pub(super) fn in_bare_repository<'a>(
    paths: impl Iterator<Item = &'a TreePath>,
    roots: &[&Root],
    tree: &Tree,
) -> Vec<&'a TreePath> {
    let mut known = BTreeMap::new();
    let mut is_bare = |folder: &'a [u8]| {
        *known.entry(folder).or_insert_with(|| {
            git::is_git_folder(|name| {
                let path = TreePath::from_bytes(folder).join(name);
                tree.contains_key(&path)
                    || roots
                        .iter()
                        .any(|root| root.symlink_metadata(&path).is_ok())
            })
        })
    };
    let parts = [
        "HEAD",
        "commondir",
        "config",
        "config.worktree",
        "hooks",
        "objects",
        "refs",
    ];
    let at_top = |path: &TreePath| {
        path.as_path()
            .iter()
            .next()
            .is_some_and(|first| parts.iter().any(|part| first.eq_ignore_ascii_case(part)))
    };
    paths
        .filter(|path| (at_top(path) && is_bare(b"")) || path.folders().any(&mut is_bare))
        .collect()
}
