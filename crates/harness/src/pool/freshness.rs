//! Whether all that a session's guards were worked out from is as it was.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_git::{Config, Folders};
use stockade_sandbox::Host;

use self::tree::Tree;
use crate::session::Inputs;

pub(super) struct Freshness {
    /// The workspace and any git folder outside it, each with its device and inode.
    tops: Vec<(Option<(u64, u64)>, PathBuf)>,
    /// `None` if they cannot be watched, which is not tried again while this lives.
    tree: Option<Tree>,
    /// The files of settings, the granted paths, and the workspace, whose path may come to mean another folder.
    stamps: Vec<(PathBuf, Stamp)>,
}

/// The device, inode and time of the last change, if the file exists.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    let found = path.metadata().ok()?;
    Some((found.dev(), found.ino(), found.ctime(), found.ctime_nsec()))
}

impl Freshness {
    /// Starts from now. It takes the watches of an `earlier` one, which are slow to make and to give up.
    pub(super) fn since_now(earlier: Option<Self>, inputs: &Inputs, host: &Host) -> Option<Self> {
        let workspace = inputs.workspace.canonicalize().ok()?;
        let folders = Folders::claimed_by(&workspace).ok()?;
        let common = folders.iter().map(|it| it.common.clone());
        let tops = common
            .filter(|it| !it.starts_with(&workspace))
            .chain([workspace.clone()]);
        let identified = |top: PathBuf| (stamp(&top).map(|it| (it.0, it.1)), top);
        let tops = Vec::from_iter(tops.map(identified));
        let paths = || tops.iter().map(|(_, top)| top.clone()).collect();
        let tree = match earlier.filter(|earlier| earlier.tops == tops) {
            Some(earlier) => earlier.tree.and_then(|tree| tree.renewed(paths())),
            None => Tree::watch(paths()),
        };
        let git = Config::possible(folders.as_ref(), host.git());
        let files = git.files().iter().chain(&inputs.files);
        let stamps = files
            .chain([&inputs.workspace])
            .map(|path| (path.clone(), stamp(path)))
            .collect();
        Some(Self { tops, tree, stamps })
    }

    pub(super) fn holds(&self) -> bool {
        self.tree.as_ref().is_some_and(Tree::is_unchanged)
            && self.stamps.iter().all(|(path, was)| stamp(path) == *was)
    }

    /// Whether changes can be heard of at all.
    pub(super) fn is_watching(&self) -> bool {
        self.tree.is_some()
    }
}

#[cfg(target_os = "linux")]
mod tree {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::PathBuf;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    /// Each takes one of the user's inotify watches, which editors need too.
    const MAX_FOLDERS: usize = 8192;
    /// As many as the kernel queues by default.
    const MAX_EVENTS: usize = 16_384;

    pub(super) struct Tree(OwnedFd);

    impl Tree {
        pub(super) fn watch(tops: Vec<PathBuf>) -> Option<Self> {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            Self(events.ok()?).with_folders(tops)
        }

        /// Forgets the changes so far, and looks for new folders if there may be any.
        pub(super) fn renewed(self, tops: Vec<PathBuf>) -> Option<Self> {
            let (mut buffer, mut has_new_folders) = ([MaybeUninit::uninit(); 8192], false);
            let mut reader = inotify::Reader::new(&self.0, &mut buffer);
            for count in 0.. {
                let Ok(event) = reader.next() else { break };
                has_new_folders |= event
                    .events()
                    .intersects(ReadFlags::ISDIR | ReadFlags::QUEUE_OVERFLOW);
                if count > MAX_EVENTS {
                    has_new_folders = true;
                    break;
                }
            }
            if has_new_folders {
                self.with_folders(tops)
            } else {
                Some(self)
            }
        }

        /// Each folder is listed once it is watched, so no entry falls between the two.
        fn with_folders(self, mut pending: Vec<PathBuf>) -> Option<Self> {
            let changes = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::MODIFY
                | WatchFlags::ATTRIB;
            for _ in 0..=MAX_FOLDERS {
                let Some(folder) = pending.pop() else {
                    return Some(self);
                };
                inotify::add_watch(&self.0, &folder, changes | WatchFlags::DONT_FOLLOW).ok()?;
                for entry in folder.read_dir().ok()? {
                    let entry = entry.ok()?;
                    pending.extend(entry.file_type().ok()?.is_dir().then(|| entry.path()));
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
        pub(super) fn watch(_: Vec<std::path::PathBuf>) -> Option<Self> {
            None
        }

        pub(super) fn renewed(self, _: Vec<std::path::PathBuf>) -> Option<Self> {
            match self {}
        }

        pub(super) fn is_unchanged(&self) -> bool {
            match *self {}
        }
    }
}
