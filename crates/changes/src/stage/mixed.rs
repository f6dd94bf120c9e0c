//! Trees made of both the starting tree and the candidate, to find out what a pass is owed to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};

use super::{CHECK_TREE, PLAN, SEAL, Stage, Throwaway};
use crate::classify::Classifier;
use crate::error::Result;
use crate::pack::Pack;
use crate::tool_settings;
use crate::tree::{self, Entry, Kind, Tree};
use crate::{Candidate, Change, ChangeKind, TreePath, stored};

/// Bytes of a file that [`Texts`] reads.
const MAX_TEXT: u64 = 4 << 20;

/// One of a stage's two trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The starting tree.
    Start,
    /// The candidate.
    Candidate,
}

/// The files of one tree as a check sees them, hidden check files included.
#[derive(Debug)]
pub struct Texts<'a> {
    pack: &'a Pack,
    tree: Tree,
}

impl Texts<'_> {
    /// The path of each file, where that is UTF-8.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let files = self
            .tree
            .iter()
            .filter(|(_, entry)| entry.kind == Kind::File);
        files.filter_map(|(path, _)| path.as_path().to_str())
    }

    /// The names in a folder that lead to one of [`paths`](Self::paths). The top is the empty path.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let inside = self.paths().filter_map(|path| match folder {
            "" => Some(path),
            _ => path.strip_prefix(folder)?.strip_prefix('/'),
        });
        let names = BTreeSet::from_iter(inside.filter_map(|path| path.split('/').next()));
        names.into_iter().map(str::to_owned).collect()
    }

    /// Whether there is anything at a path, which may have `.` and `..` in it.
    pub fn has(&self, path: &Path) -> bool {
        let mut plain = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => drop(plain.pop()),
                Component::Normal(name) => plain.push(name),
                _ => {}
            }
        }
        self.tree.contains_key(plain.as_os_str().as_encoded_bytes())
    }

    /// Whether anything is in the folder of a path.
    fn has_beside(&self, path: &TreePath) -> bool {
        let folder = path.parent();
        folder.is_top() || self.tree.range(folder.beneath()).next().is_some()
    }

    /// A file's content, if it is UTF-8 and at most 4 MiB.
    pub fn read(&self, path: &str) -> Option<String> {
        String::from_utf8(self.bytes(path)?).ok()
    }

    /// As [`read`](Self::read), in any encoding.
    pub fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        let entry = self.tree.get(path.as_bytes())?;
        let entry =
            Some(entry).filter(|entry| entry.kind == Kind::File && entry.len <= MAX_TEXT)?;
        self.pack.read(entry).ok()
    }
}

/// A second handle to a stage, with which another thread can copy the starting tree while the agent works.
/// It shares the stage's lock.
#[derive(Debug)]
pub struct StageReader(Stage);

impl Deref for StageReader {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.0
    }
}

impl Stage {
    /// Opens a [`StageReader`].
    pub fn reader(&self) -> Result<StageReader> {
        Ok(StageReader(Self {
            store: self.store.clone(),
            folder: self.folder.clone(),
            info: self.info.clone(),
            plan: self.pack.record(PLAN)?,
            policy: self.plan.options.compile()?,
            start: self.start.clone(),
            pack: Pack::open(&self.folder)?,
            written: Default::default(),
            installed: None,
            added_runners: Vec::new(),
            unlisted: None,
            _lock: self._lock.clone(),
        }))
    }

    /// The files of one of its trees.
    pub fn texts(&self, side: Side) -> Result<Texts<'_>> {
        let mut tree = self.tree(side)?;
        tree.retain(|path, _| !self.policy.guarded.is_hidden(path));
        tree.extend(self.listing(CHECK_TREE)?);
        let pack = &self.pack;
        Ok(Texts { pack, tree })
    }

    /// The changed files that are wholly tests or, unless their edits are allowed, run the tests.
    pub fn changed_test_files(&self, candidate: &Candidate) -> Result<Vec<TreePath>> {
        let classifier = Classifier::get()?;
        let tests = candidate
            .test_edits
            .iter()
            .filter(|path| classifier.is_test(path));
        let runners = candidate
            .runner_edits
            .iter()
            .filter(|_| !self.policy.allow_runner_edits);
        Ok(tests.chain(runners).cloned().collect())
    }

    /// The changed settings of linters, type checkers and the like, and those of `scripts` that changed. Runner files and
    /// the data of tests are left out, and so is everything if runner edits are allowed. `start` and `end` are the [`texts`](Self::texts) of the two trees.
    ///
    /// A file that has other settings too comes with a text in which only these are as they were, if both of its texts can be read.
    pub fn changed_tool_settings(
        &self,
        candidate: &Candidate,
        [start, end]: [&Texts<'_>; 2],
        scripts: &[String],
    ) -> Result<Vec<(TreePath, Option<String>)>> {
        let mut found = Vec::new();
        if self.policy.allow_runner_edits {
            return Ok(found);
        }
        let (files, classifier) = (tool_settings::files()?, Classifier::get()?);
        for Change { path, kind, .. } in &candidate.changes {
            if candidate.runner_edits.binary_search(path).is_ok()
                || tool_settings::is_sample(path, classifier)
            {
                continue;
            }
            let name = path.as_path().to_string_lossy();
            let is_script = scripts.iter().any(|it| *it == name) && !classifier.is_test(path);
            if files.has(path) || is_script {
                found.push((path.clone(), None));
                continue;
            }
            let is_extended = || {
                name.ends_with(".json")
                    && start
                        .read(&name)
                        .is_some_and(|it| tool_settings::is_extended(&it))
            };
            // A package that comes or goes takes its settings along. Without a `tsconfig.json`, there was nothing to loosen.
            let matters = match kind {
                ChangeKind::Added => tool_settings::is_manifest(path) && start.has_beside(path),
                _ => (tool_settings::is_shared(path) || is_extended()) && end.has_beside(path),
            };
            if !matters {
                continue;
            }
            let [Some(old), Some(new)] =
                [start, end].map(|texts| match texts.has(path.as_path()) {
                    true => texts.read(&name),
                    false => Some(String::new()),
                })
            else {
                found.push((path.clone(), None));
                continue;
            };
            let fate = |named: &str| {
                let named = path.as_path().with_file_name(named);
                match [start, end].map(|texts| texts.has(&named)) {
                    [true, false] => Some(ChangeKind::Deleted),
                    [false, true] => Some(ChangeKind::Added),
                    _ => None,
                }
            };
            if let Some(text) = tool_settings::undone(path, [&old, &new], &fate) {
                found.push((path.clone(), (*kind != ChangeKind::Deleted).then_some(text)));
            }
        }
        Ok(found)
    }

    /// Adds to the candidate's `test_edits` the changed files that a run of the tests has shown to hold or serve some.
    /// It returns those that were not listed yet.
    pub fn add_test_edits(&self, is_one: impl Fn(&TreePath) -> bool) -> Result<Vec<TreePath>> {
        let mut seal = self.load_seal()?;
        let Candidate {
            changes,
            test_edits,
            runner_edits,
            ..
        } = &mut seal.candidate;
        let listed = BTreeSet::from_iter(test_edits.iter().chain(&*runner_edits));
        let paths = changes.iter().map(|change| &change.path);
        let added = Vec::from_iter(
            paths
                .filter(|it| !listed.contains(it) && is_one(it))
                .cloned(),
        );
        if !added.is_empty() {
            test_edits.extend_from_slice(&added);
            test_edits.sort();
            stored::save(&self.folder, SEAL, &seal)?;
        }
        Ok(added)
    }

    /// Stops each [`seal`](Self::seal) through this handle from objecting to a file only because its name says that it runs
    /// the tests. The caller must then weigh the [`unweighed_runner_edits`](Self::unweighed_runner_edits). It is not stored.
    pub fn leave_runner_edits_to_caller(&mut self) {
        self.policy.guesses_runners = false;
    }

    /// The runner edits that are neither allowed nor among the candidate's objections.
    pub fn unweighed_runner_edits(&self, candidate: &Candidate) -> Vec<TreePath> {
        let is_left = |path: &&TreePath| {
            !self.policy.allow_runner_edits && !self.policy.objects_to_runner(path)
        };
        candidate
            .runner_edits
            .iter()
            .filter(is_left)
            .cloned()
            .collect()
    }

    /// Like [`check_copy`](Self::check_copy), of the tree `base` with `swapped` as they are in the other tree, and
    /// with some files given other `texts`.
    pub fn mixed_copy(
        &self,
        base: Side,
        swapped: &[TreePath],
        texts: &BTreeMap<String, String>,
    ) -> Result<Throwaway> {
        let (mut mixed, mut other) = (self.tree(Side::Start)?, self.tree(Side::Candidate)?);
        if base == Side::Candidate {
            std::mem::swap(&mut mixed, &mut other);
        }
        for path in swapped {
            match tree::content(&other, path) {
                Some(entry) => tree::place(&mut mixed, path, *entry),
                None if tree::content(&mixed, path).is_some() => drop(mixed.remove(path)),
                None => {}
            }
        }
        self.replace(&mut mixed, texts)?;
        let installed = self.installed()?.filter(|_| base == Side::Candidate);
        self.copy_for_check(mixed, self.listing(CHECK_TREE)?, installed)
    }

    /// Gives some source files of a copy other texts, and keeps what was built in it. End the copy's processes first.
    pub fn rewrite(&self, copy: &mut Throwaway, texts: &BTreeMap<String, String>) -> Result<()> {
        self.replace(&mut copy.source, texts)?;
        self.restore(copy).map(drop)
    }

    fn replace(&self, tree: &mut Tree, texts: &BTreeMap<String, String>) -> Result<()> {
        for (path, text) in texts {
            if let Some(entry) = tree
                .get_mut(path.as_bytes())
                .filter(|entry| entry.kind == Kind::File)
            {
                // Python knows a file by its size and the second of its last change.
                let (seconds, nanos) = entry.modified;
                *entry = Entry {
                    modified: (seconds.saturating_add(1), nanos),
                    ..*entry
                };
                self.pack.add(text.as_bytes(), entry)?;
            }
        }
        Ok(())
    }

    fn tree(&self, side: Side) -> Result<Tree> {
        match side {
            Side::Start => Ok(self.start.clone()),
            Side::Candidate => Ok(self.candidate_tree()?.1),
        }
    }
}
