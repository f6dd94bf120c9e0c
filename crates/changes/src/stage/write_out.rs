//! Writing the agent's tree of a new stage.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use rayon::prelude::*;
use stockade_confine::{Root, Timestamp};

use super::reuse::Donor;
use super::{CHECK_TREE, INFO, PLAN, SUPPORT_TREE, Stage, WORK, WORK_TREE, times};
use crate::error::Result;
use crate::tree::{self, BATCH, CLOCK_TICK, Entry, Kind, Tree};
use crate::{TreePath, stored};

const PENDING: &str = "pending.json";

impl Stage {
    /// Writes the agent's tree and the stage's files. `INFO` comes last, as it makes the stage exist.
    pub(super) fn write_out(
        &self,
        (support, check_files, hidden): (&Tree, &Tree, &Tree),
        donor: Option<Donor>,
    ) -> Result<()> {
        // These flush to disk, which would be slow once the tree's files are waiting for it too.
        stored::save_tree(&self.folder, SUPPORT_TREE, support)?;
        stored::save_tree(&self.folder, CHECK_TREE, check_files)?;
        stored::save(&self.folder, PLAN, &self.plan)?;
        stored::save(&self.folder, PENDING, &self.info)?;

        let mut support = support.clone();
        support.retain(|path, _| self.agent_gets(path));
        self.folder.create_dir(WORK)?;
        let root = self.open_tree(WORK)?;
        let (work, indexes) = rayon::join(
            || self.write_tree(&root, self.agents_tree(&support, hidden), donor),
            || self.read_indexes(&support),
        );
        let (mut work, indexes) = (work?, indexes?);

        // Once the clock has ticked, nothing that the agent writes can share a change time with these.
        let (began, ticked) = (Instant::now(), SystemTime::now() + CLOCK_TICK);
        for entry in work.values_mut() {
            entry.settle(ticked);
            entry.settled &= entry.kind == Kind::File || self.pack.has_base();
        }
        // A folder that holds more than source must always be listed.
        let folders = support
            .keys()
            .flat_map(|path| path.folders().chain([path.bytes()]));
        for path in BTreeSet::from_iter(folders) {
            if let Some(folder) = work.get_mut(path).filter(|it| it.kind == Kind::Folder) {
                folder.settled = false;
            }
        }
        let (refreshed, saved) = rayon::join(
            || self.refresh_indexes(&root, &work, indexes),
            || stored::save_tree_unflushed(&self.folder, WORK_TREE, &work),
        );
        refreshed.and(saved)?;
        let latest = work.values().map(|entry| entry.changed).max();
        while began.elapsed() < CLOCK_TICK && Some(self.file_clock()?) <= latest {
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Ok(mut written) = self.written.lock() {
            *written = Some(work);
        }
        Ok(self.folder.rename(PENDING, INFO)?)
    }

    /// The change time that a write to the stage's file system would get now.
    fn file_clock(&self) -> Result<Timestamp> {
        times::set(&self.folder, &TreePath::new(PENDING), tree::now())?;
        Ok(self.folder.metadata(PENDING)?.changed)
    }

    /// What the agent gets, but for the indexes, which describe the rest once that is written.
    fn agents_tree(&self, support: &Tree, hidden: &Tree) -> Tree {
        let mut work = self.start.clone();
        for path in hidden.keys() {
            work.remove(path);
        }
        if let Some(capsule) = &self.policy.capsule {
            work.retain(|path, _| capsule.has(path));
        }
        work.extend(support.clone());
        for index in self.plan.git_entries.iter().map(|git| git.join("index")) {
            if work.get(&index).is_some_and(|it| it.kind == Kind::File) {
                work.remove(&index);
            }
        }
        if self.policy.capsule.is_some() {
            work.clone()
                .into_iter()
                .for_each(|(path, entry)| tree::place(&mut work, &path, entry));
        }
        work
    }

    /// Returns `work` with the inodes and times that it has in `root`. Only with a base does that cover folders and links.
    fn write_tree(&self, root: &Root, mut work: Tree, donor: Option<Donor>) -> Result<Tree> {
        let write = |tree: &mut Tree, verify| -> Result<Vec<TreePath>> {
            self.pack.unpack(tree, root, verify, &self.store.reporter)?;
            times::restore(root, tree)?;
            let others = tree
                .iter()
                .filter(|(_, it)| it.kind != Kind::File && self.pack.has_base());
            Ok(others.map(|(path, _)| path.clone()).collect())
        };
        let undescribed = match donor {
            Some(donor) => {
                let (mut left, mut paths) = donor.give(&mut work, root)?;
                paths.extend(write(&mut left, true)?);
                work.extend(left);
                paths
            }
            None => write(&mut work, false)?,
        };
        describe(root, &mut work, &undescribed)?;
        Ok(work)
    }
}

/// Gives the entries at `paths` the inodes and times that they have in `root`.
fn describe(root: &Root, tree: &mut Tree, paths: &[TreePath]) -> Result<()> {
    let found = paths.par_iter().with_min_len(BATCH);
    let found: Result<Vec<_>> = found.map(|path| Ok(root.symlink_metadata(path)?)).collect();
    for (path, found) in paths.iter().zip(found?) {
        if let Some(entry) = tree.get_mut(path) {
            *entry = Entry {
                digest: entry.digest,
                offset: entry.offset,
                ..Entry::new(&found)
            };
        }
    }
    Ok(())
}
