//! Folders that a stage uses without owning: ignored folders and git's objects.

use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stockade_confine::{Root, Timestamp};

use super::{COPIES, Stage, WORK};
use crate::error::{At, Result, present};
use crate::options::Policy;
use crate::tree::{Kind, Tree, to_time};
use crate::walk::{self, BATCH, Ignore, Walked, Walker, require_complete};
use crate::{Phase, Status, TreePath, stored};

/// What a sandbox needs in order to show a tree.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mounts {
    /// The folder to mount, writable, at the workspace's path. Without overlays, it also works where it is.
    pub source: PathBuf,
    /// What to lay over it.
    pub overlays: Vec<Overlay>,
    /// Patterns for what the sandbox must hide in those overlays.
    pub hidden: Vec<String>,
}

/// A host folder to lay as a throwaway overlay. Writes must never reach the host folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overlay {
    /// The host's folder.
    pub source: PathBuf,
    /// Where it is shown, relative to the workspace. That is a real folder in [`Mounts::source`].
    pub path: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Borrowed {
    #[serde(with = "crate::path::any_bytes")]
    host: PathBuf,
    pub(super) at: TreePath,
}

impl Borrowed {
    pub(crate) fn new(host: &Path, at: TreePath) -> Self {
        Self {
            host: host.to_owned(),
            at,
        }
    }

    pub(super) fn ignored_folders(root: &Root, ignored: &Tree, policy: &Policy) -> Vec<Self> {
        let folders = ignored
            .iter()
            .filter(|(_, entry)| entry.kind == Kind::Folder)
            .map(|(path, _)| path);
        let wanted =
            folders.filter(|path| !policy.fresh.has(path) && !policy.guarded.is_hidden(path));
        wanted
            .map(|path| Self::new(&root.path().join(path), path.clone()))
            .collect()
    }

    /// The host folder, unless it is gone, closed to us, or a link has taken its place.
    fn open(&self) -> Option<Root> {
        let root = Root::open_ambient(&self.host)
            .ok()
            .filter(|root| root.path() == self.host)?;
        std::fs::read_dir(&self.host)
            .ok()
            .map(|_| root.no_follow().with_max_file_size(u64::MAX))
    }
}

impl Stage {
    /// The agent's tree, ready to mount. Call it before each turn.
    pub fn mounts(&self) -> Result<Mounts> {
        self.require("run an agent without reopening it", |status| {
            status == Status::Open
        })?;
        let all = self
            .plan
            .ignored_folders
            .iter()
            .chain(&self.plan.git_stores);
        self.attach_borrowed(
            &self.open_tree(WORK)?,
            all.filter(|folder| self.agent_gets(&folder.at)),
        )
    }

    /// Makes a mount point in `tree` for each folder, or a copy of it.
    pub(super) fn attach_borrowed<'a>(
        &self,
        tree: &Root,
        folders: impl Iterator<Item = &'a Borrowed>,
    ) -> Result<Mounts> {
        let (mut overlays, mut hidden) = (Vec::new(), Vec::new());
        for folder in folders {
            let Some(host) = folder.open() else { continue };
            // A file or a link on the way is the agent's doing, and must not steer a mount or a copy.
            let mut way = folder
                .at
                .folders()
                .map(TreePath::from_bytes)
                .chain([folder.at.clone()]);
            if way.any(|step| {
                tree.symlink_metadata(step)
                    .is_ok_and(|found| !found.is_dir())
            }) {
                continue;
            }
            let histories = self.histories_in(&host, &folder.at)?;
            if histories.contains(&folder.at) {
                continue;
            }
            if !self.plan.options.without_overlays {
                hidden.extend(histories.iter().map(TreePath::to_pattern));
                tree.create_dir_all(&folder.at)?;
                overlays.push(Overlay {
                    source: folder.host.clone(),
                    path: folder.at.as_path().to_owned(),
                });
            } else if present(tree.symlink_metadata(&folder.at))?.is_none() {
                tree.create_dir_all(folder.at.parent().or_dot())?;
                self.copy_folder(&host, tree, &folder.at, &histories)?;
            }
        }
        Ok(Mounts {
            source: tree.path().to_owned(),
            overlays,
            hidden,
        })
    }

    /// The repositories in an ignored folder, if the stage may have only what `HEAD` reaches. The folder is live, so this looks each time.
    fn histories_in(&self, host: &Root, at: &TreePath) -> Result<Vec<TreePath>> {
        let Some(elsewhere) = self
            .plan
            .elsewhere
            .as_ref()
            .filter(|_| !super::create::is_in_git(at))
        else {
            return Ok(Vec::new());
        };
        let limits = self.plan.options.limits;
        let found = elsewhere.in_ignored(
            &walk::bounded(host.clone(), limits),
            limits,
            &self.store.reporter,
        )?;
        Ok(found.iter().map(|path| at.join(path)).collect())
    }

    fn list_borrowed(&self, host: &Root, at: &TreePath, without: &[TreePath]) -> Result<Walked> {
        let hidden = |path: &TreePath| {
            let path = at.join(path);
            Some(self.policy.guarded.is_hidden(&path) || without.contains(&path))
        };
        let limits = self.plan.options.limits;
        let host = host.clone().with_max_entries(limits.entries);
        let walker = Walker::new(&host, Ignore::Nothing, limits, &self.store.reporter);
        let mut walked = Walker {
            decide: Some(&hidden),
            ..walker
        }
        .walk()?;
        require_complete(std::mem::take(&mut walked.unreadable)).map(|()| walked)
    }

    /// Copies beside the trees and then renames, so that half a folder is never taken for a whole one.
    fn copy_folder(
        &self,
        host: &Root,
        tree: &Root,
        at: &TreePath,
        without: &[TreePath],
    ) -> Result<()> {
        let listed = self.list_borrowed(host, at, without)?.tree;
        let partial = format!("{COPIES}/{}", stored::new_id()?);
        self.folder.create_dir_all(&partial)?;
        let to = self.folder.open_dir(&partial)?;
        let (folders, files): (Vec<_>, Vec<_>) = listed
            .iter()
            .partition(|(_, entry)| entry.kind == Kind::Folder);
        folders
            .iter()
            .try_for_each(|(path, _)| to.create_dir(path))?;
        let count = self
            .store
            .reporter
            .counter(Phase::Copying, Some(files.len()));
        let copied = files.par_chunks(BATCH).try_for_each(|batch| -> Result<()> {
            for (path, entry) in batch {
                if entry.kind == Kind::Symlink {
                    to.symlink_unchecked(host.read_link(path)?, path)?;
                } else if entry.kind == Kind::File
                    && let Some(mut from) = present(host.open(path))?
                {
                    let mut file = to.create_new(path, entry.mode)?;
                    io::copy(&mut from, &mut file)
                        .and_then(|_| file.set_modified(to_time(entry.modified)))
                        .at(to.path())?;
                }
            }
            count(batch.len());
            Ok(())
        });
        copied
            .and_then(|()| Ok(self.folder.rename(&partial, tree.path().join(at))?))
            .inspect_err(|_| {
                let _ = self.folder.remove_all(&partial);
            })
    }

    /// The latest modification time in the ignored folders.
    pub(super) fn newest_borrowed(&self) -> Result<Option<Timestamp>> {
        let mut newest = None;
        for host in self.plan.ignored_folders.iter().filter_map(Borrowed::open) {
            let limits = self.plan.options.limits;
            // What we cannot list, a check that runs as the same user cannot reuse.
            let walked = Walker::new(
                &walk::bounded(host, limits),
                Ignore::Nothing,
                limits,
                &self.store.reporter,
            )
            .walk()?;
            newest = newest.max(walked.tree.values().map(|entry| entry.modified).max());
        }
        Ok(newest)
    }
}
