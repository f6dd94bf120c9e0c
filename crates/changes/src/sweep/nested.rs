//! The repositories in ignored folders, which the walk does not enter.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stockade_confine::Root;

use crate::TreePath;
use crate::git;
use crate::tree::Kind;
use crate::walk::Walked;

/// How many entries of one ignored folder are listed before a run. Every command waits for this.
const ENTRIES_BEFORE: usize = 5_000;
/// How many after it, when a small folder may have been filled.
const ENTRIES_AFTER: usize = 500_000;

/// What a search of the ignored folders found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Nested {
    pub(super) git_entries: BTreeSet<TreePath>,
    pub(super) bare: BTreeSet<TreePath>,
    /// The folders that were not searched to the bottom, and how many of their levels were listed.
    pub(super) cut_short: BTreeMap<TreePath, usize>,
}

impl Nested {
    /// Searches each ignored folder. After a run it goes no deeper than it did `before`, since it could not tell a planted hook
    /// from the operator's there.
    pub(super) fn search(root: &Root, walked: &Walked, before: Option<&Self>) -> Self {
        let mut found = before.cloned().unwrap_or_default();
        let allowance = if before.is_some() {
            ENTRIES_AFTER
        } else {
            ENTRIES_BEFORE
        };
        for (folder, _) in walked
            .ignored
            .iter()
            .filter(|(_, entry)| entry.kind == Kind::Folder)
        {
            let levels = found.cut_short.get(folder).copied().unwrap_or(usize::MAX);
            found.search_one(root, folder, levels, allowance);
        }
        found
    }

    fn search_one(&mut self, root: &Root, top: &TreePath, levels: usize, mut allowance: usize) {
        let (mut level, mut depth) = (vec![top.clone()], 0);
        while !level.is_empty() {
            let Some(next) = (depth < levels)
                .then(|| self.list(root, top, &level, &mut allowance))
                .flatten()
            else {
                let entries = level.iter().map(|folder| folder.join(".git"));
                self.git_entries
                    .extend(entries.filter(|entry| root.symlink_metadata(entry).is_ok()));
                self.cut_short.insert(top.clone(), depth);
                return;
            };
            (level, depth) = (next, depth + 1);
        }
    }

    /// Lists one level, and returns the next. `None` if the allowance runs out.
    fn list(
        &mut self,
        root: &Root,
        top: &TreePath,
        level: &[TreePath],
        allowance: &mut usize,
    ) -> Option<Vec<TreePath>> {
        let (mut next, mut git_entries, mut bare) = (Vec::new(), Vec::new(), Vec::new());
        for folder in level {
            let mut skipped = 0;
            let bounded = root.clone().with_max_entries(*allowance as u64);
            let listed = bounded.list_skipping_files(folder, |name| {
                let skip = name != ".git" && name != "HEAD";
                skipped += usize::from(skip);
                skip
            });
            let children = match listed {
                Ok(children) => children,
                Err(error) if error.kind() == stockade_confine::ErrorKind::TooLarge => return None,
                // Git can run a hook in a folder that nobody may list.
                Err(_) => {
                    git_entries.push(folder.join(".git"));
                    self.cut_short.entry(top.clone()).or_insert(usize::MAX);
                    continue;
                }
            };
            *allowance = allowance.checked_sub(skipped + children.len())?;
            if git::is_git_folder(|name| children.iter().any(|child| child.name() == name)) {
                bare.push(folder.clone());
            }
            for child in &children {
                if child.name() == ".git" {
                    git_entries.push(folder.join(".git"));
                } else if child.metadata().is_dir() {
                    next.push(folder.join(child.name()));
                }
            }
        }
        self.git_entries.extend(git_entries);
        self.bare.extend(bare);
        Some(next)
    }
}
