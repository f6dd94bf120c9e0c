//! Paths that deserve protection because something protected leads to them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stockade_confine::Root;
use stockade_git::{Environment, Folders, Route, code_paths, discover};

use crate::TreePath;
use crate::error::Result;
use crate::tree::Kind;
use crate::walk::Walked;

/// Follows the absolute `path` as if `read_link` described the workspace. Outside it, the host's links count.
pub(crate) fn follow(
    workspace: &Path,
    path: &Path,
    read_link: impl Fn(&TreePath) -> Option<PathBuf>,
) -> Route {
    Route::through(path, |step| match step.strip_prefix(workspace) {
        Ok(inside) => read_link(&TreePath::new(inside)),
        Err(_) => step.read_link().ok(),
    })
}

/// Collects the paths in a workspace that some starting points lead to.
pub(crate) struct Targets<'a> {
    root: &'a Root,
    found: BTreeSet<TreePath>,
}

impl<'a> Targets<'a> {
    pub(crate) fn new(root: &'a Root) -> Self {
        Self {
            root,
            found: BTreeSet::new(),
        }
    }

    fn reach(&mut self, path: &Path) {
        let route = follow(self.root.path(), path, |link| {
            self.root.read_link(link).ok()
        });
        let stops = route.within(self.root.path()).map(TreePath::new);
        self.found.extend(stops.filter(|path| !path.is_top()));
    }

    /// Adds the paths through which git runs code, for each repository in the workspace, one above it, and one yet to be made.
    pub(crate) fn of_git(self, walked: &Walked, environment: &Environment) -> Result<Self> {
        self.of_top(environment)?.of_nested(walked, environment)
    }

    /// The part of [`of_git`](Self::of_git) that needs no walk.
    pub(crate) fn of_top(self, environment: &Environment) -> Result<Self> {
        let workspace = self.root.path();
        let above = workspace
            .parent()
            .and_then(|parent| discover(parent, environment));
        self.of_work_trees([workspace.to_owned()].into_iter().chain(above), environment)
    }

    /// The rest of it.
    pub(crate) fn of_nested(self, walked: &Walked, environment: &Environment) -> Result<Self> {
        let (workspace, folders) = (
            self.root.path(),
            walked.git_entries.keys().map(TreePath::parent),
        );
        let tops = folders
            .filter(|folder| !folder.is_top())
            .map(|folder| workspace.join(folder));
        self.of_work_trees(tops, environment)
    }

    /// A pattern for each path so far.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = String> {
        self.found.iter().map(TreePath::to_pattern)
    }

    fn of_work_trees(
        mut self,
        tops: impl Iterator<Item = PathBuf>,
        environment: &Environment,
    ) -> Result<Self> {
        for top in tops {
            let folders = Folders::claimed_by(&top)?;
            code_paths(&top, folders.as_ref(), environment)?
                .iter()
                .for_each(|path| self.reach(path));
        }
        Ok(self)
    }

    /// Adds what the links that are `covered`, or lie in a target, lead to. Gives patterns for them all.
    pub(crate) fn with_links(
        mut self,
        walked: &Walked,
        covered: impl Fn(&TreePath) -> bool,
    ) -> Vec<String> {
        let entries = walked.tree.iter().chain(&walked.ignored);
        let mut links: Vec<_> = entries
            .filter(|(_, entry)| entry.kind == Kind::Symlink)
            .map(|(path, _)| path)
            .collect();
        loop {
            let in_target =
                |link: &TreePath| link.folders().any(|folder| self.found.contains(folder));
            let next: Vec<_> = links
                .extract_if(.., |link| covered(link) || in_target(link))
                .collect();
            if next.is_empty() {
                break;
            }
            for link in next {
                self.reach(&self.root.path().join(link));
            }
        }
        let is_new = |path: &&TreePath| !covered(path);
        self.found
            .iter()
            .filter(is_new)
            .map(TreePath::to_pattern)
            .collect()
    }
}
