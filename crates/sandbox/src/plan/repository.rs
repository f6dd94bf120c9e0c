//! Protects the files through which git would run a workspace's code on the host.

use super::{protect::Guards, view::rebase};
use crate::{
    Error, Result,
    files::{entries, resolve},
};
use std::{
    collections::BTreeSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use stockade_git::{Folders, code_paths, control_files, discover};

/// What git may still read, and this cannot, would go unprotected.
fn refused(error: stockade_git::Error) -> Error {
    Error::refused(error.to_string())
}

impl Guards<'_> {
    /// A work tree's git folders, on the host.
    pub(super) fn folders(&mut self, work_tree: &Path) -> Option<Folders> {
        self.claimed_by(self.plan.view.source(work_tree)?).ok()?
    }

    /// [`Folders::claimed_by`], asked once for each folder of the host.
    fn claimed_by(&mut self, source: PathBuf) -> Result<Option<Folders>> {
        if let Some(known) = self.claims.get(&source) {
            return Ok(known.clone());
        }
        let folders = Folders::claimed_by(&source).map_err(refused)?;
        Ok(self.claims.entry(source).or_insert(folders).clone())
    }

    /// Where the sandbox sees a host path. The two differ in a staged workspace.
    pub(super) fn inside(&self, source: &Path) -> PathBuf {
        rebase(
            source,
            &self.plan.view.source(&self.workspace).unwrap_or_default(),
            &self.workspace,
        )
    }

    pub(super) fn note_alternates(&mut self) {
        let objects = self
            .folders(&self.workspace.clone())
            .map(|folders| folders.common.join("objects"));
        let stores = objects.and_then(|objects| Folders::alternates(&objects, 256 << 10).ok());
        for store in stores
            .iter()
            .flatten()
            .take(1024)
            .filter_map(|store| store.canonicalize().ok())
        {
            if self.plan.view.source(&self.inside(&store)).is_none() {
                let why = "holds objects that this repository borrows, and git cannot reach it; grant it with setting `read` if it is yours";
                self.plan.warn("git-alternates-unreachable", &store, why);
            }
        }
    }

    /// Git prunes a linked worktree whose `.git` it cannot see, so each live one gets a stand-in for that file.
    pub(super) fn keep_sibling_worktrees(&mut self) {
        let work_trees = self.work_trees.clone().into_iter();
        let commons: BTreeSet<_> = work_trees
            .chain([self.workspace.clone()])
            .filter_map(|top| Some(self.folders(&top)?.common))
            .collect();
        for admin in commons
            .iter()
            .flat_map(|common| entries(common.join("worktrees")))
        {
            let Ok(Some(folders)) = Folders::at(&admin.path()) else {
                continue;
            };
            let is_live = |top: &PathBuf| {
                Folders::claimed_by(top).is_ok_and(|claimed| claimed.as_ref() == Some(&folders))
            };
            if let Some(top) = folders.named_work_tree().filter(is_live) {
                let pointer = [b"gitdir: ", folders.own.as_os_str().as_bytes(), b"\n"].concat();
                self.plan.stand_in_for(&resolve(&top.join(".git")), pointer);
            }
        }
    }

    pub(super) fn protect_repositories(&mut self) -> Result<()> {
        let mut pending = Vec::new();
        for work_tree in self.work_trees.clone() {
            self.protect_git_entry(&work_tree);
            let Some(source) = self.plan.view.source(&work_tree) else {
                continue;
            };
            if let Some(folders) = self.claimed_by(source)? {
                if folders.is_linked() {
                    pending.push((self.inside(&folders.common), None));
                }
                pending.push((self.inside(&folders.own), Some(work_tree)));
            }
        }
        // A repository above can keep its hooks in the workspace, and one can be made at its top.
        let above = self
            .workspace
            .parent()
            .and_then(|parent| discover(parent, self.host.git()));
        if let Some(top) = above {
            self.protect_code(&top, Folders::of(&top).map_err(refused)?.as_ref())?;
        }
        if self.folders(&self.workspace.clone()).is_none() {
            self.protect_code(&self.workspace.clone(), None)?;
        }
        let mut done = BTreeSet::new();
        while let Some((folder, work_tree)) = pending.pop() {
            let Some(source) = self.plan.view.source(&folder) else {
                continue;
            };
            if !done.insert((folder.clone(), work_tree.clone())) {
                continue;
            }
            // A submodule's name can have slashes, so not every folder on the way is git's.
            let is_git_folder = work_tree.is_some() || source.join("HEAD").exists();
            if is_git_folder {
                self.protect_git_folder(&folder, &source, work_tree)?;
            }
            let parents = if is_git_folder {
                vec![source.join("worktrees"), source.join("modules")]
            } else {
                vec![source]
            };
            for child in parents
                .iter()
                .filter(|parent| !parent.is_symlink())
                .flat_map(entries)
            {
                if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push((self.inside(&child.path()), None));
                }
            }
        }
        Ok(())
    }

    /// A `.git` folder stays writable but keeps its name. A `.git` file or link keeps its target.
    fn protect_git_entry(&mut self, work_tree: &Path) {
        let entry = work_tree.join(".git");
        if !self.resolve(&entry).is_dir() {
            self.protect(&entry, None);
        } else {
            self.protect(&entry.join("config"), None);
        }
    }

    fn protect_git_folder(
        &mut self,
        folder: &Path,
        source: &Path,
        work_tree: Option<PathBuf>,
    ) -> Result<()> {
        for name in control_files() {
            if source.join(name).symlink_metadata().is_ok() {
                self.protect(&folder.join(name), None);
            }
        }
        let Some(folders) = Folders::at(source).map_err(refused)? else {
            return Ok(());
        };
        let named = folders
            .named_work_tree()
            .map(|top| self.resolve(&self.inside(&top)).path);
        if let Some(top) = named
            .as_ref()
            .filter(|top| self.plan.view.source(top).is_some())
        {
            self.protect_git_entry(top);
        }
        // The main worktree of a linked one is beside its `.git`.
        let beside = folder.parent().filter(|_| folder.ends_with(".git"));
        let top = work_tree
            .or(named)
            .unwrap_or_else(|| beside.unwrap_or(folder).to_owned());
        if top != self.workspace && top.starts_with(&self.workspace) && self.plan.view.shows(&top) {
            self.plan.carry_nested_settings(&top, &folders, self.host)?;
        }
        self.protect_code(&top, Some(&folders))
    }

    /// Protects the files that settings pull in, the hooks, and the programs that either names by path.
    fn protect_code(&mut self, work_tree: &Path, folders: Option<&Folders>) -> Result<()> {
        let source = self
            .plan
            .view
            .source(work_tree)
            .filter(|_| work_tree.starts_with(&self.workspace));
        for path in code_paths(
            source.as_deref().unwrap_or(work_tree),
            folders,
            self.host.git(),
        )
        .map_err(refused)?
        {
            self.protect(&self.inside(&path), None);
        }
        Ok(())
    }
}
