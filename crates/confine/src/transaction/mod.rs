//! Changes to many files that happen together or not at all.

mod folders;
mod journal;
mod plan;
mod replaced;
mod steps;
mod undo;
mod writers;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::folders::Folders;
use self::journal::Journal;
use self::plan::{Plan, Wanted};
pub use self::replaced::Replaced;
use self::steps::Expected;
use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::resolve::is_plain;
use crate::{Lock, Metadata, Recovery, Rescued, Root, sys};

/// A set of changes beneath a [`Root`] that happen together or not at all.
///
/// Nothing beneath the root changes before [`commit`](Self::commit), which keeps every file that it
/// displaces until it has succeeded. A commit that fails is rolled back at once; one that is killed is
/// rolled back by the next [`begin`](Self::begin). The root's patterns and limits hold, and no link is followed.
///
/// Others may use the tree meanwhile. If a path is changed between the call that names it and its
/// step, the commit fails with [`ErrorKind::Changed`]. A rollback overwrites nothing that they saved.
///
/// A transaction holds its journal's lock, so one that only reads sees no half-made commit.
///
/// ```
/// use std::time::Duration;
/// use stockade_confine::{Root, Transaction};
///
/// # let (a, b) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let (project, state) = (a.path(), b.path());
/// let (root, journal) = (Root::open_ambient(project)?, Root::open_ambient(state)?);
/// let mut transaction = Transaction::begin(&root, &journal, Duration::from_secs(60))?;
/// transaction.write("src/lib.rs", &b"mod a;"[..], 0o644)?;
/// transaction.write("src/a.rs", &b""[..], 0o644)?;
/// transaction.commit()?;
/// assert!(root.exists("src/a.rs")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing changes before `commit`"]
pub struct Transaction {
    folders: Folders,
    plan: Plan,
    next: u64,
    recovery: Option<Recovery>,
    _lock: Lock,
}

impl Transaction {
    /// Locks `journal`, waiting at most `wait`, and rolls back a commit that was cut short.
    ///
    /// `journal` is a folder that serves this root alone, and that nothing untrusted can write.
    pub fn begin(root: &Root, journal: &Root, wait: Duration) -> Result<Self> {
        let lock = journal.lock("lock", wait)?;
        let store = journal.clone().no_follow();
        let folders = Folders {
            root: root.clone().no_follow(),
            store: store.with_max_file_size(1 << 32).with_max_entries(u64::MAX),
        };
        let mut recovery = None;
        if let Some(journal) = folders.load_journal(journal::COMMITTED)? {
            recovery = Some(Recovery {
                finished: true,
                kept: Vec::new(),
                rescued: folders.finish(&journal, None)?,
            });
        }
        if let Some(journal) = folders.load_journal(journal::FILE)? {
            recovery = Some(folders.roll_back(&journal, None)?);
        }
        folders.clear()?;
        Ok(Self {
            folders,
            plan: Plan::default(),
            next: 0,
            recovery,
            _lock: lock,
        })
    }

    /// Whether a transaction is using `journal`, or left something there for [`begin`](Self::begin) to
    /// mend. It takes no lock and writes nothing.
    pub fn is_unsettled(journal: &Root) -> Result<bool> {
        let entries = journal.clone().with_max_entries(u64::MAX).list(".")?;
        Ok(entries.iter().map(|entry| entry.name()).any(|name| {
            name == journal::FILE || name == journal::COMMITTED || folders::is_content(name)
        }))
    }

    /// The rollback that [`begin`](Self::begin) made, if it made one.
    pub fn recovery(&self) -> Option<&Recovery> {
        self.recovery.as_ref()
    }

    /// Creates or replaces a file, and makes its missing parents. A new file gets `mode` less the umask.
    ///
    /// A file that is replaced gets `mode`, and keeps its ACL, its other extended attributes and,
    /// where the process may set it, its owner. If its group cannot be kept, the new group gets no
    /// more than everyone has.
    pub fn write(&mut self, path: impl AsRef<Path>, contents: impl Read, mode: u32) -> Result<()> {
        during("write", path.as_ref(), |path| {
            let (path, wanted) = self.want(path, false)?;
            let name = folders::waiting_name(wanted.number);
            let mut file = sys::create(self.folders.store.fd(), &name, mode & 0o777)?;
            let limit = self.folders.root.settings.max_file_size.saturating_add(1);
            self.folders
                .root
                .refuse_oversized(io::copy(&mut contents.take(limit), &mut file)?)?;
            if wanted.seen.is_some_and(|old| old.is_file()) {
                rustix::fs::fchmod(&file, sys::mode(mode & 0o777))?;
            }
            file.sync_all()?;
            self.plan.files.insert(path, wanted);
            Ok(())
        })
    }

    /// Sets the mode, less the umask, that a folder gets if this transaction has to make it. Its owner
    /// can always use it.
    pub fn set_new_dir_mode(&mut self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        during("create", path.as_ref(), |path| {
            let path = self.admit(path, false)?;
            let mode = mode & 0o777 | 0o700;
            self.plan.folder_modes.insert(path, mode);
            Ok(())
        })
    }

    /// Creates or replaces a symbolic link. As in [`Root::symlink_unchecked`], `target` is any text.
    pub fn symlink_unchecked(
        &mut self,
        target: impl AsRef<Path>,
        link: impl AsRef<Path>,
    ) -> Result<()> {
        during("link", link.as_ref(), |link| {
            let (link, wanted) = self.want(link, true)?;
            let name = folders::waiting_name(wanted.number);
            rustix::fs::symlinkat(target.as_ref(), self.folders.store.fd(), name)?;
            self.plan.files.insert(link, wanted);
            Ok(())
        })
    }

    /// Removes a file or a link, if there is one.
    pub fn remove_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            let (path, mut wanted) = self.want(path, false)?;
            wanted.is_removal = true;
            self.plan.files.insert(path, wanted);
            Ok(())
        })
    }

    /// Removes a folder, if it is empty once this transaction's removals are done.
    pub fn remove_dir_if_empty(&mut self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            self.plan.pruned.insert(self.admit(path, false)?);
            Ok(())
        })
    }

    /// Makes every change, or none. It knows a changed file by its size, mode and modification time.
    pub fn commit(self) -> Result<()> {
        self.commit_with(|_, _| Ok(()))
    }

    /// Like [`commit`](Self::commit), calling `progress(done, total)` between steps. An error from
    /// it cancels the commit and rolls it back.
    pub fn commit_with(self, progress: impl FnMut(u64, u64) -> io::Result<()>) -> Result<()> {
        self.run(None, None, progress).map(drop)
    }

    /// Like [`commit_with`](Self::commit_with), for a tree in which people are working.
    ///
    /// Once every file that the commit displaces has left the tree, `expected` gets the path, metadata
    /// and content of each; a link's content is its text. If it answers `false`, the commit fails with
    /// [`ErrorKind::Changed`]. A file that a process has open for writing is [`ErrorKind::InUse`].
    ///
    /// The displaced files go to `replaced`. It returns those that were written to after their check.
    pub fn commit_checked(
        self,
        replaced: &Replaced,
        mut expected: impl FnMut(&Path, &Metadata, &mut dyn Read) -> io::Result<bool>,
        progress: impl FnMut(u64, u64) -> io::Result<()>,
    ) -> Result<Vec<Rescued>> {
        self.run(Some(replaced), Some(&mut expected), progress)
    }

    fn run(
        mut self,
        replaced: Option<&Replaced>,
        expected: Option<Expected<'_>>,
        mut progress: impl FnMut(u64, u64) -> io::Result<()>,
    ) -> Result<Vec<Rescued>> {
        let plan = std::mem::take(&mut self.plan);
        let folders = &self.folders;
        let temporary = during("commit to", folders.root.path(), |_| sys::temporary_name())?;
        let journal = Journal::new(temporary, plan.steps(folders)?);
        if expected.is_some() {
            folders.refuse_writers(&journal)?;
        }
        let ticks = journal.records.iter().map(|record| record.action.ticks());
        let mut done = 0;
        let total = ticks.sum::<u64>() + 1;
        let mut tick = || -> Step<()> {
            done += 1;
            Ok(progress(done, total)?)
        };
        let committed = (|| {
            folders.save_journal(&journal)?;
            for record in &journal.records {
                during("change", &record.path, |_| {
                    folders.perform(&journal, record, &mut tick)
                })?;
            }
            folders.sync_tree(&journal)?;
            during("commit to", folders.root.path(), |_| tick())?;
            folders.verify(&journal, expected)?;
            folders.store.rename(journal::FILE, journal::COMMITTED)
        })();
        match committed {
            // The tree has changed, so an error now would mislead. The next `begin` finishes.
            Ok(()) => Ok(folders.finish(&journal, replaced).unwrap_or_default()),
            Err(error) => {
                // Keeping the new files would leave the disk full.
                let replaced = replaced.filter(|_| error.kind() != ErrorKind::StorageFull);
                Err(error.rolled_back(folders.roll_back(&journal, replaced)?))
            }
        }
    }

    fn want(&mut self, path: &Path, is_link: bool) -> Step<(PathBuf, Wanted)> {
        let path = self.admit(path, is_link)?;
        self.next += 1;
        let wanted = Wanted {
            number: self.next,
            is_removal: false,
            seen: self.folders.find(&path)?,
        };
        Ok((path, wanted))
    }

    fn admit(&self, path: &Path, is_link: bool) -> Step<PathBuf> {
        let root = &self.folders.root;
        let path: PathBuf = root
            .relative(path)?
            .iter()
            .filter(|name| *name != ".")
            .collect();
        if !is_plain(&path) {
            let why = "a transaction takes paths beneath the root, with no `..`";
            let climbs = path.iter().any(|name| name == "..");
            return Err(Fault::new(
                if climbs {
                    ErrorKind::Escape
                } else {
                    ErrorKind::InvalidPath
                },
                why,
            ));
        }
        if root.settings.read_only {
            return Err(Fault::new(ErrorKind::ReadOnly, "the root is read-only"));
        }
        root.refuse_protected(&path, is_link)?;
        Ok(path)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // The next `begin` clears whatever stays.
        let _ = self.folders.clear();
    }
}
