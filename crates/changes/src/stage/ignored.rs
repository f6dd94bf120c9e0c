//! The operator's ignored files that a candidate would replace. Git has no copy of those, and overwrites them without asking.

use stockade_confine::{Metadata, Root};
use stockade_git::Environment;

use super::Stage;
use super::apply::contents_of;
use crate::error::{Result, present};
use crate::tree::{Entry, Tree, content};
use crate::walk::{Ignore, Walker};
use crate::{Candidate, TreePath, digests};

impl Candidate {
    /// The paths that it adds or changes.
    pub(crate) fn written(&self) -> impl Iterator<Item = &TreePath> {
        let written = self.changes.iter().filter(|change| change.new.is_some());
        written.map(|change| &change.path)
    }
}

impl Stage {
    /// The candidate's paths at, above or beneath which the checkout has another file that git ignores, such as `.env`.
    ///
    /// [`apply`](Self::apply) refuses those, and a [branch](Self::branch) leaves them out.
    pub fn blocked_by_ignored(&self) -> Result<Vec<TreePath>> {
        let (candidate, tree) = self.candidate_tree()?;
        self.find_blocked(candidate.written(), &tree)
    }

    /// Those of `paths` at which no file can be written without the loss of such a file.
    pub(crate) fn find_blocked<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p TreePath>,
        tree: &Tree,
    ) -> Result<Vec<TreePath>> {
        let (checkout, mut at_stake) = (self.checkout()?, Vec::new());
        for path in paths {
            for file in in_the_way(&checkout, path)? {
                let found = checkout.symlink_metadata(&file)?;
                if !self.knows(&checkout, (&file, &found), tree) {
                    at_stake.push((path, file));
                }
            }
        }
        if at_stake.is_empty() {
            return Ok(Vec::new());
        }
        // By the rules that the checkout has now, which may not be those of the stage.
        let (environment, limits) = (Environment::current(), self.plan.options.limits);
        let ignore = Ignore::Discover(&environment);
        let ignored = Walker::new(&checkout, ignore, limits, &self.store.reporter)
            .walk()?
            .ignored;
        at_stake.retain(|(_, file)| {
            (file.folders().chain([file.bytes()])).any(|step| ignored.contains_key(step))
        });
        at_stake.dedup_by_key(|(path, _)| *path);
        Ok(at_stake.into_iter().map(|(path, _)| path.clone()).collect())
    }

    /// Whether a file of the checkout is as it was staged, or as `tree` has it.
    fn knows(&self, checkout: &Root, (path, found): (&TreePath, &Metadata), tree: &Tree) -> bool {
        let (mut live, known) = (Entry::new(found), [&self.start, tree]);
        let mut known = known.into_iter().filter_map(|it| content(it, path));
        known.clone().any(|it| it.len == live.len)
            && live.has_content()
            && digests::hash_one(checkout, path, &mut live, &mut Vec::new()).is_ok()
            && known.any(|it| it.identity() == live.identity())
    }
}

/// What a file at `path` would take the place of, folders aside.
fn in_the_way(checkout: &Root, path: &TreePath) -> Result<Vec<TreePath>> {
    for step in path
        .folders()
        .chain([path.bytes()])
        .map(TreePath::from_bytes)
    {
        match present(checkout.symlink_metadata(&step))? {
            None => return Ok(Vec::new()),
            Some(found) if !found.is_dir() => return Ok(vec![step]),
            Some(_) => {}
        }
    }
    Ok(contents_of(checkout, path)?.0)
}
