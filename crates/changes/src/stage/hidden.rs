//! What a pattern alone does not say of hidden files: their other names, and whether there are any.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use stockade_confine::Root;

use crate::error::Result;
use crate::options::Matcher;
use crate::progress::Reporter;
use crate::tree::{Entry, Kind, Tree};
use crate::walk::{Ignore, Walker};
use crate::{Limits, TreePath};

/// A checkout's source and ignored paths. Ignored folders are read once, and only if that is needed.
pub(super) struct Search<'a> {
    workspace: &'a Root,
    walked: [&'a Tree; 2],
    limits: Limits,
    reporter: &'a Reporter,
    in_ignored: OnceCell<Vec<(TreePath, Entry)>>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        workspace: &'a Root,
        walked: [&'a Tree; 2],
        limits: Limits,
        reporter: &'a Reporter,
    ) -> Self {
        Self {
            workspace,
            walked,
            limits,
            reporter,
            in_ignored: OnceCell::new(),
        }
    }

    /// Whether a pattern matches nothing, even in an ignored folder.
    pub(super) fn lacks(&self, pattern: &str) -> Result<bool> {
        let matcher = Matcher::new([pattern])?;
        let is_match = |(path, _): (&TreePath, &Entry)| matcher.has(path);
        Ok(!self.outer().any(is_match) && !self.inner().any(is_match))
    }

    /// The hard links to hidden files that are not hidden themselves.
    pub(super) fn other_names(&self, is_hidden: impl Fn(&TreePath) -> bool) -> Vec<TreePath> {
        let is_linked = |(path, entry): &(&TreePath, &Entry)| {
            entry.kind == Kind::File
                && is_hidden(path)
                && (self.workspace.symlink_metadata(path)).is_ok_and(|found| found.links > 1)
        };
        let identity = |(_, entry): (&TreePath, &Entry)| (entry.device, entry.inode);
        let all = || self.outer().chain(self.inner());
        let linked = BTreeSet::from_iter(all().filter(is_linked).map(identity));
        let others = all().filter(|it| {
            it.1.kind == Kind::File && linked.contains(&identity(*it)) && !is_hidden(it.0)
        });
        others.map(|(path, _)| path.clone()).collect()
    }

    fn outer(&self) -> impl Iterator<Item = (&TreePath, &Entry)> {
        self.walked.iter().flat_map(|tree| tree.iter())
    }

    /// What we cannot read there, no agent can.
    fn inner(&self) -> impl Iterator<Item = (&TreePath, &Entry)> {
        let all = self.in_ignored.get_or_init(|| {
            let mut all = Vec::new();
            for (top, _) in self.walked[1]
                .iter()
                .filter(|(_, it)| it.kind == Kind::Folder)
            {
                let Ok(root) = self.workspace.open_dir(top) else {
                    continue;
                };
                let walker = Walker {
                    partial: true,
                    ..Walker::new(&root, Ignore::Nothing, self.limits, self.reporter)
                };
                let found = walker.walk().into_iter().flat_map(|walked| walked.tree);
                all.extend(found.map(|(path, entry)| (top.join(path), entry)));
            }
            all
        });
        all.iter().map(|(path, entry)| (path, entry))
    }
}
