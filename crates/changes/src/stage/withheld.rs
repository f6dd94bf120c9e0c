//! The withheld edits that the operator can read, and take by name.

use super::Stage;
use super::borrow::is_in_git;
use crate::error::{Error, Result, present};
use crate::tree::{self, Entry, Tree, content};
use crate::{Change, TreePath, WithheldReason, digests};

impl Stage {
    /// The changes that are withheld only because their paths are protected. [`apply_paths`](Self::apply_paths) takes one by name.
    ///
    /// A hidden path is not among them, since the agent did not see what it would replace.
    pub fn withheld_edits(&self) -> Result<Vec<Change>> {
        let mut edits = Vec::new();
        for item in self.candidate()?.withheld {
            let is_plain = |path: &TreePath| self.policy.shows(path) && !is_in_git(path);
            if let Some(path) = item
                .path
                .filter(|path| item.reason == WithheldReason::Protected && is_plain(path))
            {
                let root = self.changed_files()?;
                let mut new = present(root.symlink_metadata(&path))?
                    .map(|found| Entry::new(&found))
                    .filter(Entry::has_content);
                if let Some(entry) = &mut new {
                    digests::hash_one(&root, &path, entry, &mut Vec::new())?;
                }
                let old = content(&self.start, &path);
                edits.push(Change::new(path, old, new.as_ref()));
            }
        }
        Ok(edits)
    }

    /// Refuses an agent's tree that is not as it was sealed. Nothing but this crate can reach a folded one.
    pub(super) fn require_unchanged(&self) -> Result<()> {
        match self.is_folded()? || tree::digest(&self.read_work()?.1.tree) == self.load_seal()?.work
        {
            true => Ok(()),
            false => Err(Error::StageChanged),
        }
    }

    /// Puts withheld edits into `tree`. Call [`require_unchanged`](Self::require_unchanged) first, as only the seal searched them.
    pub(super) fn take_withheld(&self, tree: &mut Tree, paths: &[TreePath]) -> Result<()> {
        for path in paths {
            let root = self.changed_files()?;
            match present(root.symlink_metadata(path))?
                .map(|found| Entry::new(&found))
                .filter(Entry::has_content)
            {
                Some(mut entry) => {
                    self.pack.capture(&root, path, &mut entry)?;
                    tree::place(tree, path, entry);
                }
                None => tree::remove(tree, path),
            }
        }
        Ok(())
    }
}
