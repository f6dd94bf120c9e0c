//! Following a checkout that has moved.

use std::path::Path;

use super::{PLAN, Stage};
use crate::error::{Error, Result};
use crate::{StageInfo, stored, tree};

impl Stage {
    /// Makes `workspace` its checkout from now on. It refuses a folder that has no file of the starting tree.
    pub fn relocate(&mut self, workspace: impl AsRef<Path>) -> Result<()> {
        let root = self
            .store
            .workspace(workspace.as_ref(), self.plan.options.limits)?;
        let (old, new) = (self.workspace().to_owned(), root.path().to_owned());
        if old == new {
            return Ok(());
        }
        let now = self.read_tree(&root, &self.start)?.tree;
        let mut files = self
            .start
            .iter()
            .filter(|(_, it)| it.has_content())
            .peekable();
        if files.peek().is_some() && !files.any(|(path, _)| tree::content(&now, path).is_some()) {
            return Err(Error::Invalid(format!(
                "{new:?} has no file of the project that was at {old:?}; name the folder that it has moved to"
            )));
        }
        self.plan.relocate(&old, &new);
        stored::save(&self.folder, PLAN, &self.plan)?;
        self.save_info(StageInfo {
            workspace: new,
            ..self.info.clone()
        })
    }
}

impl super::Plan {
    /// Has every host folder at or beneath `from` follow it to `to`.
    pub(super) fn relocate(&mut self, from: &Path, to: &Path) {
        let follow = |path: &Path| {
            path.strip_prefix(from)
                .ok()
                .map(|rest| to.components().chain(rest.components()).collect())
        };
        for folder in self.ignored_folders.iter_mut().chain(&mut self.git_stores) {
            folder.host = follow(&folder.host).unwrap_or_else(|| folder.host.clone());
        }
        if let Some(elsewhere) = &mut self.elsewhere {
            elsewhere.add_moved(follow);
        }
    }
}
