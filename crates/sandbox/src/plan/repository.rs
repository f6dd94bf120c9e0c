//! Protects the files through which git would run a workspace's code on the host.

use super::{protect::Guards, view::rebase};
use crate::{
    Note, Result,
    files::entries,
    git::{
        Folders,
        config::{Config, expand},
        refuse_long_pointers,
    },
};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

const CONTROL_FILES: &[&str] = &[
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "info/attributes",
    "objects/info/alternates",
    "objects/info/http-alternates",
];

impl Guards<'_> {
    /// A work tree's git folders, on the host.
    pub(super) fn folders(&self, work_tree: &Path) -> Option<Folders> {
        Folders::claimed_by(&self.plan.view.source(work_tree)?)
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
        for store in self
            .folders(&self.workspace)
            .map(|folders| folders.alternates())
            .unwrap_or_default()
        {
            if self.plan.view.source(&self.inside(&store)).is_none() {
                let why = "holds objects that this repository borrows, and git cannot reach it; grant it with --read if it is yours";
                self.plan
                    .warnings
                    .push(Note::about("git-alternates-unreachable", &store, why));
            }
        }
    }

    pub(super) fn protect_repositories(&mut self) -> Result<()> {
        let operator = self.plan.operator_git_config(self.host);
        let mut pending = Vec::new();
        for work_tree in self.work_trees.clone() {
            if let Some(source) = self.plan.view.source(&work_tree) {
                refuse_long_pointers(&source)?;
            }
            self.protect_git_entry(&work_tree);
            self.protect_named_by(&operator, &work_tree)?;
            if let Some(folders) = self.folders(&work_tree) {
                pending.extend(
                    [folders.own, folders.common]
                        .map(|folder| (self.inside(&folder), Some(work_tree.clone()))),
                );
            }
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
        for name in CONTROL_FILES {
            if source.join(name).symlink_metadata().is_ok() {
                self.protect(&folder.join(name), None);
            }
        }
        self.protect_linked_hooks(&folder.join("hooks"));
        // Any condition may come true later, so every include counts.
        let mut config = Config::read(&source.join("config"), &|_| true, self.host.home());
        config.add(&source.join("config.worktree"), &|_| true, self.host.home());
        let named = config
            .last("core.worktree")
            .map(|path| self.resolve(&folder.join(path)).path);
        if let Some(work_tree) = &named {
            self.protect_git_entry(work_tree);
        }
        self.protect_named_by(&config, work_tree.or(named).as_deref().unwrap_or(folder))
    }

    /// Protects the files that settings pull in, and the programs that they name by path.
    fn protect_named_by(&mut self, config: &Config, work_tree: &Path) -> Result<()> {
        config.require_whole()?;
        for included in &config.includes {
            self.protect(&self.inside(included), None);
        }
        for monitor in config.all("core.fsmonitor") {
            self.protect(&expand(monitor, work_tree, self.host.home()), None);
        }
        for hooks in config
            .all("core.hookspath")
            .filter(|hooks| !hooks.is_empty())
        {
            let mut hooks = expand(hooks, work_tree, self.host.home());
            // Husky's hooks only run their namesakes in the folder above.
            if hooks.ends_with(".husky/_") {
                hooks.pop();
            }
            self.protect(&hooks, None);
            self.protect_linked_hooks(&hooks);
        }
        Ok(())
    }

    /// A hook is often a link to a script in the work tree.
    fn protect_linked_hooks(&mut self, hooks: &Path) {
        let hooks = self.resolve(hooks).path;
        for hook in self.plan.view.source(&hooks).into_iter().flat_map(entries) {
            if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.protect(&hooks.join(hook.file_name()), None);
            }
        }
    }
}
