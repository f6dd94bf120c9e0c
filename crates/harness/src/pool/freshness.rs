//! Whether all that a session's guards were worked out from is as it was.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_git::{Config, Folders};
use stockade_sandbox::Host;

use self::tree::Tree;
use crate::session::Inputs;

pub(super) struct Freshness {
    workspace: PathBuf,
    tree: Tree,
    /// The files of settings, and the workspace itself, whose path may come to mean another folder.
    stamps: Vec<(PathBuf, Stamp)>,
}

/// The device, inode and time of the last change, if the file exists.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    let found = path.metadata().ok()?;
    Some((found.dev(), found.ino(), found.ctime(), found.ctime_nsec()))
}

impl Freshness {
    /// `None` if changes cannot be heard of. It takes the watches of an `earlier` one, which are slow to give up.
    pub(super) fn since_now(earlier: Option<Self>, inputs: &Inputs, host: &Host) -> Option<Self> {
        let workspace = inputs.workspace.clone();
        let earlier = earlier.filter(|earlier| earlier.workspace == workspace);
        let tree = earlier.map(|earlier| earlier.tree).or_else(Tree::new)?;
        let folders = Folders::claimed_by(&workspace).ok()?;
        let elsewhere = folders
            .iter()
            .map(|it| it.common.clone())
            .filter(|it| !it.starts_with(&workspace));
        tree.watch(elsewhere.chain([workspace.canonicalize().ok()?]).collect())?;
        let git = Config::possible(folders.as_ref(), host.git());
        let paths = git.files().iter().chain(&inputs.files).chain([&workspace]);
        let stamps = paths.map(|path| (path.clone(), stamp(path))).collect();
        Some(Self {
            workspace,
            tree,
            stamps,
        })
    }

    pub(super) fn holds(&self) -> bool {
        self.tree.is_unchanged() && self.stamps.iter().all(|(path, was)| stamp(path) == *was)
    }
}

#[cfg(target_os = "linux")]
mod tree {
    use std::os::fd::OwnedFd;
    use std::path::PathBuf;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    /// Each takes one of the user's inotify watches, which editors need too.
    const MAX_FOLDERS: usize = 8192;
    /// Only the top of these is watched. They are large, and no default guard is in them.
    const BULK: [&str; 4] = ["node_modules", "target", ".venv", ".git/objects"];

    pub(super) struct Tree(OwnedFd);

    impl Tree {
        pub(super) fn new() -> Option<Self> {
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
                .ok()
                .map(Self)
        }

        /// Forgets the changes so far. Each folder is listed once it is watched, so no entry falls between the two.
        pub(super) fn watch(&self, mut pending: Vec<PathBuf>) -> Option<()> {
            let changes = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::MODIFY
                | WatchFlags::ATTRIB;
            // The queue is bounded, and so is this, however busy the folders are.
            let mut queued = vec![0; rustix::io::ioctl_fionread(&self.0).ok()? as usize];
            let _ = rustix::io::read(&self.0, &mut queued);
            for _ in 0..MAX_FOLDERS {
                let Some(folder) = pending.pop() else {
                    return Some(());
                };
                inotify::add_watch(&self.0, &folder, changes | WatchFlags::DONT_FOLLOW).ok()?;
                let is_bulk = BULK.iter().any(|name| folder.ends_with(name));
                for entry in folder.read_dir().ok()? {
                    let entry = entry.ok()?;
                    // That one has the list of other object stores.
                    if entry.file_type().ok()?.is_dir() && (!is_bulk || entry.file_name() == "info")
                    {
                        pending.push(entry.path());
                    }
                }
            }
            None
        }

        pub(super) fn is_unchanged(&self) -> bool {
            rustix::io::ioctl_fionread(&self.0) == Ok(0)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod tree {
    pub(super) enum Tree {}

    impl Tree {
        pub(super) fn new() -> Option<Self> {
            None
        }

        pub(super) fn watch(&self, _: Vec<std::path::PathBuf>) -> Option<()> {
            match *self {}
        }

        pub(super) fn is_unchanged(&self) -> bool {
            match *self {}
        }
    }
}
