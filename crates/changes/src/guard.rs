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
    pub(crate) fn of_git(mut self, walked: &Walked, environment: &Environment) -> Result<Self> {
        let workspace = self.root.path();
        let mut tops: BTreeSet<_> = walked
            .git_entries
            .keys()
            .map(|entry| workspace.join(entry.parent()))
            .collect();
        tops.insert(workspace.to_owned());
        tops.extend(
            workspace
                .parent()
                .and_then(|parent| discover(parent, environment)),
        );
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
