//! Folders that a stage uses without owning: ignored folders and git's objects.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stockade_confine::{Root, Timestamp};

use super::relocate::{self, Relocation};
use super::{COPIES, Stage, WORK, survey, times};
use crate::error::{At, Result, present};
use crate::git::elsewhere::work_trees_in;
use crate::options::Policy;
use crate::tree::{BATCH, Kind, Tree, to_time};
use crate::walk::{self, Ignore, Walker};
use crate::{Phase, Status, TreePath, stored};

/// Lists the overlays of the agent's tree, once that has its ignored folders.
pub(super) const OVERLAID: &str = "overlaid.json";

/// Where Git LFS logs a failure, with the operator's variables and a remote's whole URL.
const LFS_LOGS: [&str; 2] = ["logs", "objects/logs"];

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
    /// The ignored folders that it was given, copied or overlaid, relative to the workspace. A build may remove them.
    pub ignored: Vec<PathBuf>,
    /// Whether those come from the candidate's own set-up.
    pub is_set_up_anew: bool,
}

impl Mounts {
    fn lay(&mut self, folder: &Borrowed, left_out: &[TreePath], links: &[TreePath]) {
        let links = links.iter().filter(|it| it.is_within(&folder.at));
        self.hidden
            .extend(links.chain(left_out).map(TreePath::to_pattern));
        self.overlays.push(Overlay {
            source: folder.host.clone(),
            path: folder.at.as_path().to_owned(),
        });
    }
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
    pub(super) host: PathBuf,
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

/// Takes a file that is closed to us for one that is gone.
fn readable<T>(opened: stockade_confine::Result<T>) -> Result<Option<T>> {
    match opened {
        Err(error) if error.io_kind() == io::ErrorKind::PermissionDenied => Ok(None),
        opened => present(opened),
    }
}

pub(super) fn is_in_git(path: &TreePath) -> bool {
    path.as_path().iter().any(|name| name == ".git")
}

/// Whether it is Python's cache of the sources beside it.
pub(super) fn is_bytecode(path: &TreePath) -> bool {
    path.name() == b"__pycache__"
}

/// Whether only folders, or nothing, lie on the way to `at`. A file or a link there is the agent's doing,
/// and must not steer a mount or a copy.
fn is_clear(tree: &Root, at: &TreePath) -> bool {
    let mut way = at.folders().chain([at.bytes()]).map(TreePath::from_bytes);
    !way.any(|step| {
        tree.symlink_metadata(step)
            .is_ok_and(|found| !found.is_dir())
    })
}

impl Stage {
    /// The agent's tree, ready to mount. Call it before each turn.
    pub fn mounts(&self) -> Result<Mounts> {
        self.require("run an agent without reopening it", |status| {
            status == Status::Open
        })?;
        let tree = self.open_tree(WORK)?;
        let all = self.plan.borrowed();
        let all = all.filter(|folder| self.agent_gets(&folder.at));
        if !self.folder.exists(OVERLAID)? {
            let mounts = self.attach_borrowed(&tree, all)?;
            let overlaid = mounts.overlays.iter().map(|it| TreePath::new(&it.path));
            stored::save(&self.folder, OVERLAID, &Vec::from_iter(overlaid))?;
            return Ok(mounts);
        }
        // An ignored folder that an earlier turn removed stays removed.
        let overlaid: Vec<TreePath> = stored::load(&self.folder, OVERLAID)?;
        let (stores, ignored): (Vec<_>, Vec<_>) = all.partition(|it| is_in_git(&it.at));
        let mut mounts = self.attach_borrowed(&tree, stores.into_iter())?;
        let work_trees = work_trees_in(self.workspace());
        for folder in ignored {
            mounts.ignored.push(folder.at.as_path().to_owned());
            if overlaid.contains(&folder.at)
                && let Some(host) = folder.open()
                && is_clear(&tree, &folder.at)
                && tree.exists(&folder.at)?
            {
                let left_out = self.left_out_of(&host, &folder.at, &work_trees)?;
                if !left_out.contains(&folder.at) {
                    mounts.lay(folder, &left_out, &self.plan.hidden_links);
                }
            }
        }
        Ok(mounts)
    }

    /// Has the agent's tree get its ignored folders anew.
    pub(super) fn forget_attached(&self) -> Result<()> {
        present(self.folder.remove_file(OVERLAID)).map(drop)
    }

    /// Makes a mount point in `tree` for each folder, or a copy of it.
    pub(super) fn attach_borrowed<'a>(
        &self,
        tree: &Root,
        folders: impl Iterator<Item = &'a Borrowed>,
    ) -> Result<Mounts> {
        let mut mounts = Mounts {
            source: tree.path().to_owned(),
            overlays: Vec::new(),
            hidden: Vec::new(),
            ignored: Vec::new(),
            is_set_up_anew: false,
        };
        let work_trees = work_trees_in(self.workspace());
        for folder in folders {
            let at = &folder.at;
            // Bytecode names its source's path in every traceback.
            let is_wanted = !(self.plan.options.at_own_path && is_bytecode(at));
            let Some(host) = folder.open().filter(|_| is_wanted && is_clear(tree, at)) else {
                continue;
            };
            let left_out = self.left_out_of(&host, at, &work_trees)?;
            if left_out.contains(at) {
                continue;
            }
            let (is_store, exists) = (is_in_git(at), tree.exists(at)?);
            let parent = at.parent();
            tree.create_dir_all(parent.or_dot())?;
            let modified = tree.metadata(parent.or_dot())?.modified;
            let overlaid = !self.plan.options.without_overlays
                && !is_bytecode(at)
                && (is_store || exists || survey::suits_overlay(&folder.host));
            if overlaid {
                tree.create_dir_all(at)?;
                mounts.lay(folder, &left_out, &self.plan.hidden_links);
            } else if !exists {
                self.copy_folder(&host, tree, at, &left_out)?;
            }
            times::set(tree, &parent, modified)?;
            mounts
                .ignored
                .extend((!is_store).then(|| at.as_path().to_owned()));
        }
        Ok(mounts)
    }

    /// What to leave out of a borrowed folder: the logs of Git LFS, any of the other `work_trees`, and if the stage may have only what `HEAD`
    /// reaches, any repository. The folder is live, so this looks each time.
    fn left_out_of(
        &self,
        host: &Root,
        at: &TreePath,
        work_trees: &[TreePath],
    ) -> Result<Vec<TreePath>> {
        if at.as_path().ends_with(".git/lfs") {
            let logs = LFS_LOGS
                .iter()
                .filter(|it| host.symlink_metadata(it).is_ok());
            return Ok(logs.map(|it| at.join(it)).collect());
        }
        if is_in_git(at) || is_bytecode(at) {
            return Ok(Vec::new());
        }
        let Some(elsewhere) = &self.plan.elsewhere else {
            // Each has its own copy of a hidden file, and of an ignored one such as `.env`.
            return Ok(work_trees
                .iter()
                .filter(|it| it.is_within(at))
                .cloned()
                .collect());
        };
        let limits = self.plan.options.limits;
        let found = elsewhere.in_ignored(
            &walk::bounded(host.clone(), limits),
            limits,
            &self.store.reporter,
        )?;
        Ok(found.iter().map(|path| at.join(path)).collect())
    }

    /// What a copy of a folder gets. What we cannot read, no build of ours could use.
    fn list_borrowed(
        &self,
        host: &Root,
        tree: &Root,
        at: &TreePath,
        without: &[TreePath],
    ) -> Result<Tree> {
        // Bytecode would give away a source file that the tree is meant to lack.
        let lacks_source = |path: &TreePath| {
            let module = path.name().split(|byte| *byte == b'.').next();
            let source = [module.unwrap_or_default(), b".py"].concat();
            let source = at.parent().join(TreePath::from_bytes(&source));
            tree.symlink_metadata(source).is_err()
        };
        let left_out = |path: &TreePath| {
            Some(
                self.policy.guarded.is_hidden(at.join(path))
                    || without.contains(&at.join(path))
                    || (is_bytecode(at) && lacks_source(path)),
            )
        };
        let limits = self.plan.options.limits;
        let host = host.clone().with_max_entries(limits.entries);
        let walker = Walker {
            decide: Some(&left_out),
            ..Walker::new(&host, Ignore::Nothing, limits, &self.store.reporter)
        };
        Ok(walker.walk()?.tree)
    }

    /// Copies beside the trees and then renames, so that half a folder is never taken for a whole one.
    fn copy_folder(
        &self,
        host: &Root,
        tree: &Root,
        at: &TreePath,
        without: &[TreePath],
    ) -> Result<()> {
        let listed = self.list_borrowed(host, tree, at, without)?;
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
        let relocation = self.plan.options.at_own_path.then(|| Relocation {
            checkout: self.workspace(),
            copies: self.folder.path().join(COPIES),
            tree: tree.path(),
        });
        let is_environment = |folder: &TreePath| {
            listed.contains_key(&folder.join(TreePath::from_bytes(b"pyvenv.cfg")))
        };
        let copied = files.par_chunks(BATCH).try_for_each(|batch| -> Result<()> {
            for (path, entry) in batch {
                if entry.kind == Kind::Symlink {
                    let target = relocation
                        .iter()
                        .fold(host.read_link(path)?, |target, it| it.link(target));
                    to.symlink_unchecked(target, path)?;
                } else if entry.kind == Kind::File
                    && let Some(mut from) = readable(host.open(path))?
                {
                    let mut file = to.create_new(path, entry.mode & 0o777 | 0o400)?;
                    let relocation = relocation.as_ref().filter(|_| {
                        entry.len <= relocate::MAX_BYTES
                            && Relocation::applies_to(path, is_environment)
                    });
                    let mut text = Vec::new();
                    match relocation {
                        Some(relocation) => (from.read_to_end(&mut text))
                            .and_then(|_| file.write_all(&relocation.text(&text))),
                        None => io::copy(&mut from, &mut file).map(drop),
                    }
                    .and_then(|()| file.set_modified(to_time(entry.modified)))
                    .at(to.path())?;
                }
            }
            count(batch.len());
            Ok(())
        });
        copied
            .and_then(|()| times::restore(&to, &listed))
            .and_then(|()| Ok(self.folder.rename(&partial, tree.path().join(at))?))
            .and_then(|()| times::set(tree, at, host.metadata(".")?.modified))
            .inspect_err(|_| {
                let _ = self.folder.remove_all(&partial);
            })
    }

    /// The latest modification time in the ignored folders.
    pub(super) fn newest_borrowed(&self, folders: &[Borrowed]) -> Result<Option<Timestamp>> {
        let mut newest = None;
        for host in folders.iter().filter_map(Borrowed::open) {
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
