//! Giving a stage its own git folder for each repository in the workspace.

use std::borrow::Cow;

use crate::TreePath;
use crate::error::{Error, Result};
use crate::git::{self, Repository, private::PrivateGit};
use crate::tree::Kind;
use crate::walk::Walked;

/// Where the stage has repositories, and where it lacks them.
#[derive(Default)]
pub(super) struct Repositories {
    pub(super) git_entries: Vec<TreePath>,
    pub(super) absent_submodules: Vec<TreePath>,
}

impl PrivateGit<'_> {
    /// Adds each repository that the walk found. `check_files` are those of their sources that lie in the workspace.
    pub(super) fn add_all(
        &mut self,
        walked: &Walked,
        check_files: &[TreePath],
    ) -> Result<Repositories> {
        let policy = self.policy;
        let mut added = Repositories::default();
        let given = walked
            .ignored
            .iter()
            .filter(|(path, _)| !policy.guarded.is_hidden(path));
        let given = given.map(|(path, entry)| (path, entry.kind == Kind::Folder));
        let given: Vec<_> = given
            .filter(|(path, is_folder)| *is_folder || policy.include.has(path))
            .collect();
        for path in walked
            .git_entries
            .keys()
            .filter(|path| path.name() == b".git" && !policy.guarded.is_hidden(path))
        {
            let top = path.parent();
            let repository = match Repository::open(self.workspace, &top) {
                Ok(Some(repository)) => repository,
                Ok(None) => continue,
                // Without its index, tracked files that match an ignore rule would silently go missing.
                Err(error) if top.is_top() => return Err(error),
                Err(error) => {
                    self.notes.push(format!("{path} is left out: {error}"));
                    continue;
                }
            };
            let index = match walked.indexes.get(&top) {
                Some(tracked) => Cow::Borrowed(&tracked.index),
                None => Cow::Owned(repository.index()?),
            };
            let tracked = |path: &&TreePath| path.is_within(&top) && index.tracks(path.after(&top));
            if let Some(path) = check_files
                .iter()
                .find(tracked)
                .filter(|_| policy.capsule.is_none())
            {
                return Err(Error::Invalid(format!(
                    "git tracks the check file {path}, so the agent could read it from the history; use one that was never committed, or a capsule, which has no history"
                )));
            }
            let is_absent = |link: &TreePath| {
                self.start.range(link.beneath()).next().is_none()
                    && !walked.git_entries.contains_key(&link.join(".git"))
            };
            added
                .absent_submodules
                .extend(git::gitlinks(&index, &top).filter(is_absent));
            self.add(&repository, &top, &index)?;
            // A `.gitignore` that ignores itself is absent, and may have had any rule.
            let lacks_rules = walked
                .ignored
                .keys()
                .any(|path| path.name() == b".gitignore");
            let unseen = walked
                .rules
                .repositories
                .get(&top)
                .map_or("", |rules| rules);
            self.keep_ignoring(&top, if lacks_rules { "*" } else { unseen }, &given)?;
            added.git_entries.push(path.clone());
        }
        Ok(added)
    }
}
