//! Trees made of both the starting tree and the candidate, to find out what a pass is owed to.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::{CHECK_TREE, PLAN, Stage, Throwaway};
use crate::classify::Classifier;
use crate::error::Result;
use crate::pack::Pack;
use crate::tool_settings;
use crate::tree::{self, Entry, Kind, Tree};
use crate::{Candidate, TreePath};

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

    /// A file's content, if it is UTF-8 and at most 4 MiB.
    pub fn read(&self, path: &str) -> Option<String> {
        let entry = self.tree.get(path.as_bytes())?;
        let entry =
            Some(entry).filter(|entry| entry.kind == Kind::File && entry.len <= MAX_TEXT)?;
        String::from_utf8(self.pack.read(entry).ok()?).ok()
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
    /// tests are left out, and so is everything if runner edits are allowed.
    ///
    /// A file that has other settings too comes with a text in which only these are as they were.
    pub fn changed_tool_settings(
        &self,
        scripts: &[String],
    ) -> Result<Vec<(TreePath, Option<String>)>> {
        let (candidate, mut found) = (self.candidate()?, Vec::new());
        if self.policy.allow_runner_edits {
            return Ok(found);
        }
        let (files, others) = (
            tool_settings::files()?,
            self.changed_test_files(&candidate)?,
        );
        let mut both = None;
        for path in candidate.changes.iter().map(|change| &change.path) {
            let name = path.as_path().to_string_lossy();
            let is_whole = files.has(path) || scripts.iter().any(|it| *it == name);
            if !is_whole && !tool_settings::is_shared(path) || others.contains(path) {
                continue;
            }
            let (start, end) = match &mut both {
                Some(both) => both,
                none => none.insert((self.texts(Side::Start)?, self.texts(Side::Candidate)?)),
            };
            match (start.read(&name), end.read(&name)) {
                (Some(old), Some(new)) if !is_whole => {
                    let undone = tool_settings::undone(path, &old, &new);
                    found.extend(undone.map(|text| (path.clone(), Some(text))));
                }
                // A package that comes or goes takes its settings along.
                _ if !is_whole => {}
                _ => found.push((path.clone(), None)),
            }
        }
        Ok(found)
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
