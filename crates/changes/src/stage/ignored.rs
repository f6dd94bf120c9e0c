//! The operator's ignored files that a candidate would replace. Git has no copy of those, and overwrites them without asking.

use stockade_confine::Root;

use super::Stage;
use crate::error::{Result, present};
use crate::tree::{Entry, Tree, content};
use crate::{Candidate, Presence, StageOptions, TreePath, digests};

impl Stage {
    /// The candidate's paths at or above which the checkout has another file that git ignores, such as `.env`.
    ///
    /// [`apply`](Self::apply) refuses those, a merge has them as conflicts, and a [branch](Self::branch) leaves them out.
    pub fn blocked_by_ignored(&self) -> Result<Vec<TreePath>> {
        let (candidate, tree) = self.candidate_tree()?;
        self.find_blocked(&candidate, &tree)
    }

    pub(crate) fn find_blocked(&self, candidate: &Candidate, tree: &Tree) -> Result<Vec<TreePath>> {
        let (checkout, mut blocked) = (self.checkout()?, Vec::new());
        for path in candidate.changes.iter().map(|change| &change.path) {
            if let Some(new) = content(tree, path)
                && self.is_blocked(&checkout, path, new)?
            {
                blocked.push(path.clone());
            }
        }
        Ok(blocked)
    }

    fn is_blocked(&self, checkout: &Root, path: &TreePath, new: &Entry) -> Result<bool> {
        let steps = path.folders().chain([path.bytes()]);
        let steps = steps.map(TreePath::from_bytes);
        for step in steps.filter(|step| content(&self.start, step).is_none()) {
            let Some(found) = present(checkout.symlink_metadata(&step))? else {
                break;
            };
            if found.is_dir() {
                continue;
            }
            // After `apply`, the file there is the work's own.
            let mut live = Entry::new(&found);
            let is_new = step == *path
                && live.has_content()
                && digests::hash_one(checkout, path, &mut live, &mut Vec::new()).is_ok()
                && live.identity() == new.identity();
            return Ok(!is_new && self.is_ignored_now(&step)?);
        }
        Ok(false)
    }

    /// By the rules that the checkout has now, which may not be those of the stage.
    fn is_ignored_now(&self, path: &TreePath) -> Result<bool> {
        let presence = StageOptions::new().presence(self.workspace(), path)?;
        Ok(matches!(
            presence,
            Presence::Ignored | Presence::Borrowed | Presence::Fresh
        ))
    }
}
