//! The places besides its own git folder where a stage could read what `HEAD` does not reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_confine::Root;
use stockade_git::Folders;

use super::{Repository, is_git_folder};
use crate::error::Result;
use crate::progress::Reporter;
use crate::walk::{Ignore, Walked, Walker};
use crate::{Limits, TreePath};

/// The host's folders that hold the whole history of a workspace's repositories.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Elsewhere {
    /// Objects, alternate stores and large files.
    stores: BTreeSet<TreePath>,
    /// The other work trees, which have other commits checked out.
    work_trees: BTreeSet<TreePath>,
}

impl Elsewhere {
    /// Adds the new place of each folder that has one.
    pub(crate) fn add_moved(&mut self, follow: impl Fn(&Path) -> Option<PathBuf>) {
        for folders in [&mut self.stores, &mut self.work_trees] {
            let moved = Vec::from_iter(folders.iter().filter_map(|it| follow(it.as_path())));
            folders.extend(moved.iter().map(TreePath::new));
        }
    }

    /// Finds them for the repositories in a workspace, and the one above it. It also gives the paths that the stage must hide:
    /// the other work trees in it, and the bare repositories that git does not track.
    pub(crate) fn find(
        workspace: &Root,
        walked: &Walked,
        limits: Limits,
    ) -> Result<(Self, Vec<TreePath>)> {
        let mut found = Self::default();
        let mut hidden = bare_repositories(walked);
        let mut tops = Vec::from_iter(walked.git_entries.keys().map(TreePath::parent));
        tops.sort_by_key(|top| top.bytes().len());
        let mut others = Vec::new();
        for top in &tops {
            let path = workspace.path().join(top);
            if others.iter().any(|other| top.is_within(other)) {
                continue;
            }
            if let Ok(Some(repository)) = Repository::open(workspace, top) {
                let index = repository.index()?;
                hidden.retain(|bare| {
                    !(bare.is_within(top) && index.tracks(bare.join("HEAD").after(top)))
                });
                found.add(&repository.folders(), &path, limits)?;
                let inside = found
                    .work_trees
                    .iter()
                    .filter_map(|other| other.as_path().strip_prefix(&path).ok());
                others.extend(
                    inside
                        .map(|other| top.join(other))
                        .filter(|other| other != top),
                );
            }
        }
        if !tops.iter().any(TreePath::is_top) {
            let mut above = workspace.path().ancestors();
            if let Some((folders, top)) = above.find_map(|top| Some((Folders::of(top).ok()??, top)))
            {
                found.add(&folders, top, limits)?;
            }
        }
        hidden.append(&mut others);
        Ok((found, hidden))
    }

    fn add(&mut self, folders: &Folders, top: &Path, limits: Limits) -> Result<()> {
        self.stores
            .insert(TreePath::new(folders.common.join("lfs")));
        let mut pending = vec![folders.common.join("objects")];
        while let Some(store) = pending.pop() {
            if let Ok(real) = store.canonicalize()
                && self.stores.insert(TreePath::new(&real))
            {
                pending.extend(super::alternates(&super::open(&real)?, limits)?);
            }
        }
        self.work_trees
            .extend(other_work_trees(folders, top).iter().map(TreePath::new));
        Ok(())
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.stores
            .iter()
            .chain(&self.work_trees)
            .map(TreePath::as_path)
    }

    /// What to hide in an ignored folder: every git folder, and the whole of another work tree.
    pub(crate) fn in_ignored(
        &self,
        folder: &Root,
        limits: Limits,
        reporter: &Reporter,
    ) -> Result<Vec<TreePath>> {
        let is_plain = |path: &TreePath| !matches!(path.name(), b"HEAD" | b"commondir");
        let walker = Walker::new(folder, Ignore::Git, limits, reporter);
        let walked = Walker {
            skips: Some(&is_plain),
            ..walker
        }
        .walk()?;
        let mut hidden = bare_repositories(&walked);
        for entry in walked.git_entries.keys() {
            let folders = Folders::claimed_by(&folder.path().join(entry.parent()))
                .ok()
                .flatten();
            let is_ours = folders.is_some_and(|folders| {
                self.stores
                    .contains(&TreePath::new(folders.common.join("objects")))
            });
            hidden.push(if is_ours {
                entry.parent()
            } else {
                entry.clone()
            });
        }
        let stores = self
            .stores
            .iter()
            .filter_map(|store| store.as_path().strip_prefix(folder.path()).ok());
        hidden.extend(stores.map(TreePath::new));
        let all = BTreeSet::from_iter(hidden.iter().cloned());
        hidden.retain(|path| !path.folders().any(|above| all.contains(above)));
        Ok(hidden)
    }
}

/// The other work trees of the workspace's repository that lie inside it.
pub(crate) fn work_trees_in(workspace: &Path) -> Vec<TreePath> {
    let mut above = workspace.ancestors();
    let others = above.find_map(|top| Some(other_work_trees(&Folders::of(top).ok()??, top)));
    let inside = others
        .iter()
        .flatten()
        .filter_map(|it| it.strip_prefix(workspace).ok());
    inside.map(TreePath::new).collect()
}

fn other_work_trees(folders: &Folders, top: &Path) -> Vec<PathBuf> {
    let linked = folders
        .common
        .join("worktrees")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let linked = linked.filter_map(|own| Folders::at(&own.path()).ok()??.named_work_tree());
    let main = folders
        .common
        .parent()
        .filter(|_| folders.common.ends_with(".git"));
    let all = linked
        .chain(main.map(Path::to_owned))
        .filter_map(|other| other.canonicalize().ok());
    all.filter(|other| other != top).collect()
}

fn bare_repositories(walked: &Walked) -> Vec<TreePath> {
    let all = || walked.tree.keys().chain(walked.ignored.keys());
    let has =
        |path: TreePath| walked.tree.contains_key(&path) || walked.ignored.contains_key(&path);
    let folders = all()
        .filter(|path| path.name() == b"HEAD")
        .map(TreePath::parent);
    folders
        .filter(|folder| is_git_folder(|name| has(folder.join(name))))
        .collect()
}
