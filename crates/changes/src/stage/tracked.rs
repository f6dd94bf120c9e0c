//! What the agent's git says of its tree: which ignored files it tracks, and which came or went with a sparse checkout.

use std::collections::BTreeSet;

use stockade_confine::{Root, Timestamp};
use stockade_git::{Config, Hash, Index};

use super::{PLAN, SUPPORT_TREE, Stage};
use crate::error::Result;
use crate::tree::{Entry, Kind, Tree, content};
use crate::walk::Walked;
use crate::{IgnoreRules, TreePath, git, stored};

/// The index of one repository in the agent's tree, which the agent has written.
pub(super) struct Rewritten {
    top: TreePath,
    hash: Hash,
    start: Index,
    now: Index,
    written: Timestamp,
}

/// The agent's tree, with the ignored files that its git has come to track.
pub(super) struct Work {
    pub(super) root: Root,
    pub(super) walked: Walked,
    /// Newly tracked paths in an ignored folder that the stage only borrows.
    pub(super) in_borrowed: Vec<TreePath>,
    indexes: Vec<Rewritten>,
}

impl Stage {
    /// The ignore rules for a receipt. They fit the starting tree, and [`after_work`](IgnoreRules::after_work) the candidate.
    pub fn candidate_rules(&self) -> Result<IgnoreRules> {
        let mut rules = self.plan.rules.clone();
        if !self.plan.adopted.is_empty() {
            let (_, tree) = self.candidate_tree()?;
            rules
                .tracked
                .retain(|path| !self.plan.adopted.contains(path));
            let landing = self.plan.adopted.iter().filter(|it| tree.contains_key(*it));
            rules.added.extend(landing.cloned());
        }
        Ok(rules)
    }

    /// Reads the agent's tree, and adds the newly tracked files to the rules, so that they count in every later reading too.
    pub(super) fn read_tracked_work(&mut self) -> Result<Work> {
        let earlier = std::mem::take(&mut self.plan.adopted);
        self.plan
            .rules
            .tracked
            .retain(|path| !earlier.contains(path));
        let (root, mut walked) = self.read_work()?;
        let support = self.listing(SUPPORT_TREE)?;
        let indexes = self.rewritten(&root, &support)?;
        let mut in_borrowed = Vec::new();
        for index in &indexes {
            let files = index
                .now
                .entries()
                .iter()
                .filter(|entry| (entry.is_file() || entry.is_link()) && !entry.is_skipped());
            for path in files.filter_map(|entry| Some(index.top.join(entry.plain_path()?))) {
                let way = || path.folders().chain([path.bytes()]);
                if !way().any(|step| walked.ignored.contains_key(step))
                    || support.contains_key(&path)
                {
                    continue;
                }
                if self
                    .plan
                    .ignored_folders
                    .iter()
                    .any(|folder| path.is_within(&folder.at))
                {
                    in_borrowed.push(path);
                } else {
                    let steps = way().skip_while(|step| !walked.ignored.contains_key(*step));
                    self.plan.adopted.extend(steps.map(TreePath::from_bytes));
                }
            }
        }
        if !self.plan.adopted.is_empty() {
            self.plan
                .rules
                .tracked
                .extend(self.plan.adopted.iter().cloned());
            walked = self.read_work()?.1;
        }
        if self.plan.adopted != earlier {
            stored::save(&self.folder, PLAN, &self.plan)?;
        }
        Ok(Work {
            root,
            walked,
            in_borrowed,
            indexes,
        })
    }

    /// An index that git could not read either tracks nothing new.
    fn rewritten(&self, root: &Root, support: &Tree) -> Result<Vec<Rewritten>> {
        let mut indexes = Vec::new();
        for entry in &self.plan.git_entries {
            let given = |name: &str| content(support, &entry.join(name));
            let Ok((own, found)) = root
                .open_dir(entry)
                .and_then(|own| own.symlink_metadata("index").map(|found| (own, found)))
            else {
                continue;
            };
            if given("index")
                .is_some_and(|index| (index.len, index.modified) == (found.len, found.modified))
            {
                continue;
            }
            let read = |name: &str| given(name).map(|file| self.pack.read(file)).transpose();
            let hash = Config::parse(&read("config")?.unwrap_or_default()).hash();
            if let Ok(now) = git::read_index(&own, hash) {
                let start = Index::read_with(own.path(), hash, read)?;
                indexes.push(Rewritten {
                    top: entry.parent(),
                    hash,
                    start,
                    now,
                    written: found.modified,
                });
            }
        }
        Ok(indexes)
    }

    /// Takes out the paths that differ only because the agent's sparse checkout is not the operator's. Gives those that have no
    /// file in the agent's tree, though its index has changed them.
    pub(super) fn drop_sparse_changes(
        &self,
        work: &Work,
        touched: &mut BTreeSet<TreePath>,
    ) -> BTreeSet<TreePath> {
        let mut stranded = BTreeSet::new();
        for index in &work.indexes {
            let all = index.start.entries().iter().chain(index.now.entries());
            for (entry, name) in all.filter_map(|entry| Some((entry, entry.plain_path()?))) {
                let (before, now) = (index.start.get(&entry.path), index.now.get(&entry.path));
                let [was_skipped, is_skipped] =
                    [before, now].map(|it| it.is_some_and(|it| it.is_skipped()));
                let path = (was_skipped || is_skipped)
                    .then(|| index.top.join(name.components().as_path()));
                let Some(path) = path.filter(|path| self.policy.shows(path)) else {
                    continue;
                };
                // A sparse index has one object for a whole folder, which is never the same.
                let same = before
                    .zip(now)
                    .filter(|(a, b)| (&a.object, a.mode) == (&b.object, b.mode));
                match (
                    content(&self.start, &path),
                    content(&work.walked.tree, &path),
                ) {
                    // The agent removed a file that it had.
                    (Some(_), None) if !is_skipped || was_skipped && same.is_some() => {}
                    (_, None) if same.is_none() => drop(stranded.insert(path)),
                    (Some(_), None) => drop(touched.remove(&path)),
                    (None, Some(file))
                        if was_skipped
                            && same.is_some_and(|(_, now)| {
                                index.is_checked_out(now, &work.root, &path, file)
                            }) =>
                    {
                        touched.remove(&path);
                    }
                    _ => {}
                }
            }
        }
        stranded
    }
}

impl Rewritten {
    /// Whether a file is still what git wrote for this entry.
    fn is_checked_out(
        &self,
        tracked: &stockade_git::Entry,
        root: &Root,
        path: &TreePath,
        file: &Entry,
    ) -> bool {
        let is_link = file.kind == Kind::Symlink;
        if tracked.is_link() != is_link
            || !is_link && file.is_executable() != (tracked.mode & 0o100 != 0)
        {
            return false;
        }
        // A file as old as the index may have been written again within the same tick.
        if tracked.describes(file.len, file.modified) && file.modified < self.written {
            return true;
        }
        let bytes = match is_link {
            true => root
                .read_link(path)
                .map(|target| target.into_os_string().into_encoded_bytes()),
            false => root.clone().with_max_file_size(256 << 20).read(path),
        };
        bytes.is_ok_and(|bytes| {
            git::blob_id(self.hash, bytes.len() as u64, &bytes[..])
                .is_ok_and(|id| id == tracked.id())
        })
    }
}
