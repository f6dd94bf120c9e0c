//! Finding the files through which a workspace can run code.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use stockade_confine::{Metadata, Patterns, Root};

use super::nested::Nested;
use crate::Unreadable;
use crate::error::{Error, Result, present};
use crate::git::{self, Repository};
use crate::progress::Reporter;
use crate::tree::{Entry, Kind, Tree};
use crate::walk::{Ignore, Walked, Walker};
use crate::{Limits, TreePath};

/// The files of an operation in progress that can name a program.
const IN_PROGRESS: &[&str] = &[
    "rebase-merge/git-rebase-todo",
    "rebase-merge/strategy",
    "sequencer/todo",
    "sequencer/opts",
];
/// The folders on the way to those and to the control files, any of which could be swapped for a link.
const WAYS: &[&str] = &[
    "hooks",
    "info",
    "objects",
    "objects/info",
    "rebase-merge",
    "sequencer",
    "modules",
    "worktrees",
];

/// Walks a workspace, taking protected paths even where git ignores them. Of other regular files it
/// takes only those that may mark a git folder.
pub(super) fn walk(
    root: &Root,
    ignore: Ignore<'_>,
    patterns: &Patterns,
    limits: Limits,
    reporter: &Reporter,
) -> Result<Walked> {
    let decide = |path: &TreePath| patterns.is_protected(path).then_some(false);
    let skips = |path: &TreePath| path.name() != b"HEAD" && !patterns.is_protected(path);
    Walker {
        decide: Some(&decide),
        skips: Some(&skips),
        // After the run, one huge folder must not shield what was planted elsewhere.
        partial: matches!(ignore, Ignore::Fixed(_)),
        ..Walker::new(root, ignore, limits, reporter)
    }
    .walk()
}

/// Stands in for a walk that failed, with the entries at the top of the workspace.
pub(super) fn top_only(root: &Root, error: &Error) -> Walked {
    let mut walked = Walked {
        unreadable: vec![Unreadable::new(&TreePath::default(), error)],
        ..Walked::default()
    };
    let top = root.list(".").unwrap_or_default();
    walked.tree = top
        .iter()
        .map(|entry| (TreePath::new(entry.path()), Entry::new(entry.metadata())))
        .collect();
    let git = TreePath::new(".git");
    walked.git_entries.extend(
        root.symlink_metadata(&git)
            .map(|found| (git, Entry::new(&found))),
    );
    walked
}

/// What is watched, by absolute path.
#[derive(Default)]
pub(super) struct Watch {
    pub(super) entries: Tree,
    pub(super) gitlinks: BTreeSet<TreePath>,
    pub(super) unreadable: Vec<Unreadable>,
    visited: BTreeSet<TreePath>,
}

/// Whether this is one of the example hooks that every new repository has, and git never runs.
fn is_sample(name: &[u8]) -> bool {
    name.ends_with(b".sample")
}

fn absolute(area: &Root, path: &TreePath) -> TreePath {
    TreePath::new(area.path()).join(path)
}

impl Watch {
    pub(super) fn collect(
        areas: &[Root],
        walked: &Walked,
        nested: &Nested,
        patterns: &Patterns,
    ) -> Self {
        let (root, mut watch) = (&areas[0], Self::default());
        let lost = walked.unreadable.iter();
        watch
            .unreadable
            .extend(lost.map(|lost| Unreadable::new(&absolute(root, &lost.path), &lost.why)));
        for (path, entry) in walked
            .tree
            .iter()
            .chain(&walked.ignored)
            .filter(|(_, entry)| entry.has_content())
        {
            if patterns.is_protected(path)
                || (entry.kind == Kind::Symlink && patterns.is_protected_link(path))
            {
                watch.entries.insert(absolute(root, path), *entry);
            }
            let folder = || path.parent();
            if path.name() == b"HEAD"
                && git::is_git_folder(|name| root.symlink_metadata(folder().join(name)).is_ok())
            {
                watch.git_folder(root, folder());
            }
        }
        areas[1..]
            .iter()
            .for_each(|area| watch.git_folder(area, TreePath::default()));

        nested
            .bare
            .iter()
            .for_each(|folder| watch.git_folder(root, folder.clone()));
        let mut pending: Vec<_> = walked
            .git_entries
            .keys()
            .chain(&nested.git_entries)
            .cloned()
            .collect();
        let mut done = BTreeSet::new();
        while let Some(path) = pending.pop() {
            if done.insert(path.clone()) {
                pending.extend(watch.git_entry(areas, &path));
            }
        }
        // Git's files answer to `unprotect` like any other.
        watch
            .entries
            .retain(|path, _| match path.as_path().strip_prefix(root.path()) {
                Ok(inside) => !patterns.is_unprotected(inside),
                Err(_) => true,
            });
        watch
    }

    /// Watches a `.git` entry and its folder. Returns the `.git` paths of its gitlinks, which `git
    /// status` enters even when they lie in an ignored folder.
    fn git_entry(&mut self, areas: &[Root], path: &TreePath) -> Vec<TreePath> {
        let root = &areas[0];
        match self.stat(root, path) {
            Some(found) if found.is_dir() => self.git_folder(root, path.clone()),
            Some(found) => self.add(root, path, &found),
            None => return Vec::new(),
        }
        let Ok(Some(repository)) = Repository::open(root, &path.parent()) else {
            return Vec::new();
        };
        for folder in [&repository.own, &repository.common] {
            if let Ok(inside) = folder.path().strip_prefix(root.path()) {
                self.git_folder(root, TreePath::new(inside));
            }
        }
        let index = repository.index().unwrap_or_else(|error| {
            self.unreadable.push(Unreadable::new(
                &TreePath::new(repository.own.path()).join("index"),
                error,
            ));
            Default::default()
        });
        let gitlinks: Vec<_> = git::gitlinks(&index, &path.parent()).collect();
        self.gitlinks
            .extend(gitlinks.iter().map(|link| absolute(root, link)));
        gitlinks.iter().map(|link| link.join(".git")).collect()
    }

    /// Watches a git folder, with those of its submodules and worktrees.
    fn git_folder(&mut self, area: &Root, top: TreePath) {
        let mut pending = vec![(top, true)];
        while let Some((folder, is_git)) = pending.pop() {
            if !is_git
                && self
                    .stat(area, &folder.join("HEAD"))
                    .is_none_or(|head| head.is_dir())
            {
                pending.extend(self.subfolders(area, &folder));
                continue;
            }
            if !self.visited.insert(absolute(area, &folder)) {
                continue;
            }
            let files = stockade_git::control_files().filter(|name| !WAYS.contains(name));
            let files = files.chain(IN_PROGRESS.iter().copied());
            let opened = present(area.open_dir(folder.or_dot()));
            let Some(opened) = self.note(area, &folder, opened) else {
                continue;
            };
            let mut absent = Vec::new();
            for name in WAYS.iter().copied().chain(files) {
                if (name.rsplit_once('/')).is_some_and(|(way, _)| absent.contains(&way)) {
                    continue;
                }
                let (path, found) = (folder.join(name), opened.symlink_metadata(name));
                match self.note(area, &path.parent(), present(found)) {
                    Some(found) if found.is_symlink() || !WAYS.contains(&name) => {
                        self.add(area, &path, &found)
                    }
                    Some(_) if matches!(name, "modules" | "worktrees") => {
                        pending.extend(self.subfolders(area, &path));
                    }
                    Some(_) if name == "hooks" => self.hooks(area, &folder),
                    Some(_) => {}
                    None => absent.push(name),
                }
            }
        }
    }

    /// The folders in `folder`, not yet known to be git folders. A link in place of one is watched.
    fn subfolders(&mut self, area: &Root, folder: &TreePath) -> Vec<(TreePath, bool)> {
        let mut folders = Vec::new();
        for (path, found) in self.list(area, folder) {
            if found.is_symlink() {
                self.add(area, &path, &found);
            } else if found.is_dir() {
                folders.push((path, false));
            }
        }
        folders
    }

    fn hooks(&mut self, area: &Root, git: &TreePath) {
        // Three new entries make any folder a repository. Its `hooks` may be source code, so there
        // only what git itself would run is watched.
        let is_real = absolute(area, git)
            .as_path()
            .iter()
            .any(|name| name == ".git")
            || git.bytes().ends_with(b".git");
        let mut pending = vec![git.join("hooks")];
        while let Some(folder) = pending.pop() {
            for (path, found) in self.list(area, &folder) {
                if found.is_dir() {
                    pending.extend(is_real.then_some(path));
                } else if !is_sample(path.name()) && (is_real || !path.name().contains(&b'.')) {
                    self.add(area, &path, &found);
                }
            }
        }
    }

    fn add(&mut self, area: &Root, path: &TreePath, found: &Metadata) {
        let entry = Entry::new(found);
        if entry.has_content() {
            self.entries.insert(absolute(area, path), entry);
        } else if entry.kind == Kind::Special {
            self.unreadable.push(Unreadable::new(
                &absolute(area, path),
                "it is a FIFO, a socket or a device",
            ));
        }
    }

    fn stat(&mut self, area: &Root, path: &TreePath) -> Option<Metadata> {
        self.note(area, &path.parent(), present(area.symlink_metadata(path)))
    }

    fn list(&mut self, area: &Root, folder: &TreePath) -> Vec<(TreePath, Metadata)> {
        let listed = area.list_skipping_files(folder.or_dot(), |name| is_sample(name.as_bytes()));
        let entries = self.note(area, folder, present(listed)).unwrap_or_default();
        entries
            .iter()
            .map(|entry| (folder.join(entry.path()), *entry.metadata()))
            .collect()
    }

    fn note<T>(&mut self, area: &Root, folder: &TreePath, result: Result<Option<T>>) -> Option<T> {
        result.unwrap_or_else(|error| {
            let path = absolute(area, folder);
            if !self.unreadable.iter().any(|lost| lost.path == path) {
                self.unreadable.push(Unreadable::new(&path, error));
            }
            None
        })
    }
}
