//! Hears of entries that come to be where a path is hidden.

use crate::{files::entries, view::Hiding};
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};
use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

pub(super) struct Arrivals {
    pub(super) events: Arc<OwnedFd>,
    hiding: Box<dyn Hiding>,
    folders: HashMap<i32, PathBuf>,
}

/// What happened to hidden paths since the last look.
#[derive(Default)]
pub(super) struct News {
    pub(super) arrived: BTreeSet<PathBuf>,
    read: BTreeSet<PathBuf>,
    /// The kernel dropped events.
    overflowed: bool,
}

impl News {
    /// Whether some process, inside or outside, may have read it.
    pub(super) fn was_read(&self, path: &Path) -> bool {
        self.overflowed || self.read.contains(path)
    }
}

impl Arrivals {
    /// Starts to listen, and gives the hidden paths that are there now.
    pub(super) fn listen(hiding: Box<dyn Hiding>) -> io::Result<(Self, News)> {
        let mut arrivals = Self {
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?.into(),
            hiding,
            folders: HashMap::new(),
        };
        let mut news = News::default();
        arrivals.watch_all(&mut news)?;
        Ok((arrivals, news))
    }

    fn watch_all(&mut self, news: &mut News) -> io::Result<()> {
        self.hiding
            .tops()
            .into_iter()
            .try_for_each(|top| self.watch(top, news))
    }

    /// Lists each folder once it is watched, so that no entry falls between the two.
    fn watch(&mut self, top: PathBuf, news: &mut News) -> io::Result<()> {
        let wanted = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::ACCESS
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        let mut pending = vec![top];
        while let Some(folder) = pending.pop() {
            match inotify::add_watch(&*self.events, &folder, wanted) {
                Ok(watch) => drop(self.folders.insert(watch, folder.clone())),
                Err(cause @ (Errno::NOSPC | Errno::NOMEM)) => return Err(cause.into()),
                // It has gone again, or nobody can list it.
                Err(_) => continue,
            }
            for entry in entries(&folder) {
                let path = entry.path();
                if self.hiding.hides(&path) {
                    news.arrived.insert(path);
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && self.hiding.reaches_into(&path)
                {
                    pending.push(path);
                }
            }
        }
        Ok(())
    }

    /// Adds what the kernel has queued.
    pub(super) fn collect(&mut self, news: &mut News) -> io::Result<()> {
        /// More than the queue holds, and still an end if events keep coming.
        const MOST: usize = 100_000;
        let (events, mut buffer) = (Arc::clone(&self.events), [MaybeUninit::uninit(); 8192]);
        let mut reader = inotify::Reader::new(&*events, &mut buffer);
        for count in 0.. {
            if count > MOST && reader.is_buffer_empty() {
                break;
            }
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                Err(cause) => return Err(cause.into()),
            };
            let kind = event.events();
            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                news.overflowed = true;
                self.watch_all(news)?;
            } else if kind.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            if kind.contains(ReadFlags::ACCESS) {
                news.read.extend(news.arrived.get(&path).cloned());
            } else if self.hiding.hides(&path) {
                news.arrived.insert(path);
            } else if kind.contains(ReadFlags::ISDIR) && self.hiding.reaches_into(&path) {
                self.watch(path, news)?;
            }
        }
        Ok(())
    }
}
