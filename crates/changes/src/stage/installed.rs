//! A second set-up, on a candidate that changes what the first one read.

use super::borrow::is_in_git;
use super::{Borrowed, SUPPORT_TREE, SetupCopy, Stage, Throwaway};
use crate::error::Result;
use crate::tree::Tree;
use crate::{Digest, TreePath};

/// What a set-up made of one candidate. It lasts as long as the handle on the stage.
#[derive(Debug)]
pub(super) struct Installed {
    candidate: Digest,
    folders: Vec<Borrowed>,
    /// Takes the place of the stage's own support files.
    support: Tree,
    _copy: Throwaway,
}

impl Stage {
    /// Like [`setup_copy`](Self::setup_copy), of the candidate. It has no check file, and nothing of an earlier set-up.
    pub fn candidate_setup_copy(&self) -> Result<SetupCopy> {
        let mut source = self.candidate_tree()?.1;
        source.retain(|path, _| !self.policy.guarded.is_hidden(path));
        let copy = self.write_copy(source, self.support_before_setup()?, &[])?;
        Ok(SetupCopy(copy, None))
    }

    /// Gives this candidate's copies the ignored paths in `copy`, until this handle is dropped. The agent's
    /// tree and the starting tree keep theirs. Returns the source files that the set-up changed, which are dropped.
    pub fn keep_candidate_setup(&mut self, copy: SetupCopy) -> Result<Vec<TreePath>> {
        let (dropped, root) = (self.changed_in(&copy.0)?, self.open_tree(&copy.0.path)?);
        let mut ignored = self.read_tree(&root, &Tree::new())?.ignored;
        let folders = Borrowed::ignored_folders(&root, &ignored, &self.policy);
        ignored.retain(|path, entry| entry.has_content() && !self.policy.guarded.is_hidden(path));
        self.pack
            .capture_all(&root, ignored.iter_mut(), &self.store.reporter)?;
        let mut support = self.support_before_setup()?;
        support.extend(ignored);
        self.installed = Some(Installed {
            candidate: self.candidate()?.digest,
            folders,
            support,
            _copy: copy.0,
        });
        Ok(dropped)
    }

    /// Whether [`keep_candidate_setup`](Self::keep_candidate_setup) was called for the present candidate.
    pub fn is_candidate_set_up(&self) -> Result<bool> {
        Ok(self.installed()?.is_some())
    }

    /// The support files and the ignored folders of the candidate's own set-up, if it had one.
    pub(super) fn installed(&self) -> Result<Option<(&Tree, &[Borrowed])>> {
        let Some(installed) = &self.installed else {
            return Ok(None);
        };
        Ok((installed.candidate == self.candidate()?.digest)
            .then_some((&installed.support, &installed.folders[..])))
    }

    fn support_before_setup(&self) -> Result<Tree> {
        let mut support = self.listing(SUPPORT_TREE)?;
        support.retain(|path, _| is_in_git(path) || self.policy.include.has(path));
        Ok(support)
    }
}
