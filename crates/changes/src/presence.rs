//! What a stage would do with one path, without making a stage.

use std::path::Path;

use crate::error::Result;
use crate::git;
use crate::options::inside;
use crate::progress::Reporter;
use crate::tree::Kind;
use crate::walk::{self, Ignore, Walker};
use crate::{StageOptions, TreePath};

/// What becomes of a workspace's path in a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It is copied, and a change to it can be applied.
    Source,
    /// It is copied, and a change to it is withheld.
    Protected,
    /// It is left out, since it is hidden.
    Hidden,
    /// It is left out, since the capsule does not name it.
    OutsideCapsule,
    /// It belongs to git, of whose folder the stage has a private copy.
    Git,
    /// It is left out, since git ignores it.
    Ignored,
    /// It is an ignored file that was asked for. Changes to it are dropped.
    Included,
    /// It is in an ignored folder that is lent. Changes to it are dropped.
    Borrowed,
    /// It is in an ignored folder that starts absent.
    Fresh,
}

impl StageOptions {
    /// What a stage with these options would do with `path`, which is relative to the workspace and need not exist.
    pub fn presence(
        &self,
        workspace: impl AsRef<Path>,
        path: impl AsRef<Path>,
    ) -> Result<Presence> {
        let (path, policy) = (inside(path.as_ref())?, self.compile()?);
        if path.is_top() {
            return Ok(Presence::Source);
        }
        let root = walk::open_root(workspace, self.limits)?;
        let (environment, reporter) = (git::environment(self.user_excludes), Reporter::default());
        let is_on_the_way = |at: &TreePath| path.as_path().starts_with(at);
        let aside = |at: &TreePath| (!is_on_the_way(at)).then_some(true);
        let walker = Walker {
            decide: Some(&aside),
            ..Walker::new(
                &root,
                Ignore::Discover(&environment),
                self.limits,
                &reporter,
            )
        };
        let walked = walker.walk()?;
        let ignored = walked.ignored.iter().find(|(at, _)| is_on_the_way(at));
        let is_folder = walked
            .tree
            .get(&path)
            .is_some_and(|it| it.kind == Kind::Folder);
        Ok(match ignored {
            _ if policy.guarded.is_hidden(&path) => Presence::Hidden,
            _ if !policy.shows(&path) && !is_folder => Presence::OutsideCapsule,
            _ if path.as_path().iter().any(|name| name == ".git") => Presence::Git,
            Some((at, entry)) if entry.kind == Kind::Folder && policy.fresh.has(at) => {
                Presence::Fresh
            }
            Some((_, entry)) if entry.kind == Kind::Folder => Presence::Borrowed,
            Some((at, _)) if policy.include.has(at) => Presence::Included,
            Some(_) => Presence::Ignored,
            None if !walked.tree.contains_key(&path) && walked.rules.would_ignore(&path) => {
                Presence::Ignored
            }
            None if policy.guarded.is_protected(&path) => Presence::Protected,
            None => Presence::Source,
        })
    }
}
