//! Changes to many files that happen together or not at all.

mod journal;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use self::journal::{Action, Journal, Record};
use self::steps::Site;
use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::resolve::is_plain;
use crate::{FileKind, Lock, Root, sys};

/// A set of changes beneath a [`Root`] that happen together or not at all.
///
/// Nothing beneath the root changes before [`commit`](Self::commit), which first records what it is
/// about to replace. A commit that fails is rolled back at once; one that is killed is rolled back
/// by the next [`begin`](Self::begin). The root's patterns and limits hold, and no link is followed.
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
    site: Site,
    /// What each path becomes: the number of its new content, or nothing.
    wanted: BTreeMap<PathBuf, Option<u64>>,
    pruned: BTreeSet<PathBuf>,
    next: u64,
    recovery: Option<Recovery>,
    _lock: Lock,
}

/// What [`Transaction::begin`] did about a commit that was cut short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// Paths that someone changed after the crash. They were left as they are.
    pub kept: Vec<PathBuf>,
}

impl Transaction {
    /// Locks `journal`, waiting at most `wait`, and rolls back a commit that was cut short.
    ///
    /// `journal` is a folder that serves this root alone, and that nothing untrusted can write.
    pub fn begin(root: &Root, journal: &Root, wait: Duration) -> Result<Self> {
        let lock = journal.lock("lock", wait)?;
        let site = Site {
            root: root.clone().no_follow(),
            store: journal.clone().no_follow().with_max_file_size(1 << 32),
        };
        let recovery = Journal::load(&site)?
            .map(|journal| site.roll_back(&journal))
            .transpose()?;
        site.clear()?;
        Ok(Self {
            site,
            wanted: BTreeMap::new(),
            pruned: BTreeSet::new(),
            next: 0,
            recovery,
            _lock: lock,
        })
    }

    /// The rollback that [`begin`](Self::begin) made, if it made one.
    pub fn recovery(&self) -> Option<&Recovery> {
        self.recovery.as_ref()
    }

    /// Creates or replaces a file, and makes its missing parents. A file that is replaced gets
    /// exactly `mode`; a new one gets `mode` less the umask.
    pub fn write(&mut self, path: impl AsRef<Path>, contents: impl Read, mode: u32) -> Result<()> {
        during("write", path.as_ref(), |path| {
            let path = self.admit(path, false)?;
            let number = self.number();
            let mut file =
                sys::create(self.site.store.fd(), &steps::new_name(number), mode & 0o777)?;
            let limit = self.site.root.settings.max_file_size.saturating_add(1);
            self.site
                .root
                .refuse_oversized(io::copy(&mut contents.take(limit), &mut file)?)?;
            if self.site.find(&path)?.is_some_and(|(_, old)| old.is_file()) {
                rustix::fs::fchmod(&file, sys::mode(mode & 0o777))?;
            }
            file.sync_all()?;
            self.wanted.insert(path, Some(number));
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
            let link = self.admit(link, true)?;
            let number = self.number();
            rustix::fs::symlinkat(
                target.as_ref(),
                self.site.store.fd(),
                steps::new_name(number),
            )?;
            self.wanted.insert(link, Some(number));
            Ok(())
        })
    }

    /// Removes a file or a link, if there is one.
    pub fn remove_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            self.wanted.insert(self.admit(path, false)?, None);
            Ok(())
        })
    }

    /// Removes a folder, if it is empty once this transaction's removals are done.
    pub fn remove_dir_if_empty(&mut self, path: impl AsRef<Path>) -> Result<()> {
        during("remove", path.as_ref(), |path| {
            self.pruned.insert(self.admit(path, false)?);
            Ok(())
        })
    }

    /// Makes every change, or none.
    pub fn commit(self) -> Result<()> {
        self.commit_with(|_, _| Ok(()))
    }

    /// Like [`commit`](Self::commit), calling `progress(done, total)` between steps. An error from
    /// it cancels the commit and rolls it back.
    pub fn commit_with(
        mut self,
        mut progress: impl FnMut(u64, u64) -> io::Result<()>,
    ) -> Result<()> {
        let journal = Journal {
            temporary: sys::temporary_name(),
            records: self.plan()?,
        };
        let site = &self.site;
        let (mut done, total) = (0, 2 * journal.records.len() as u64 + 1);
        let mut tick = || -> Step<()> {
            done += 1;
            Ok(progress(done, total)?)
        };
        let outcome = (|| {
            journal.save(site)?;
            for record in &journal.records {
                during("change", &record.path, |_| {
                    tick()?;
                    site.perform(record, &journal.temporary, &mut tick)
                })?;
            }
            during("commit to", site.root.path(), |_| tick())?;
            site.finish(&journal)
        })();
        if outcome.is_err() {
            site.roll_back(&journal)?;
        }
        outcome
    }

    fn number(&mut self) -> u64 {
        self.next += 1;
        self.next
    }

    fn admit(&self, path: &Path, is_link: bool) -> Step<PathBuf> {
        let root = &self.site.root;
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

    /// Orders the steps so that a file can replace a folder and a folder a file, and keeps the pre-images.
    fn plan(&mut self) -> Result<Vec<Record>> {
        let (mut removals, mut folders, mut puts) = (Vec::new(), BTreeSet::new(), Vec::new());
        let wanted = std::mem::take(&mut self.wanted);
        for (path, new) in &wanted {
            let number = new.unwrap_or_else(|| self.number());
            during("change", path, |path| {
                let had_old = self.keep_pre_image(path, number, new.is_some())?;
                let record = |action| Record {
                    action,
                    number,
                    path: path.to_owned(),
                };
                if new.is_none() {
                    removals.extend(had_old.then(|| record(Action::Remove)));
                    return Ok(());
                }
                puts.push(record(if had_old {
                    Action::Replace
                } else {
                    Action::Create
                }));
                for parent in path
                    .ancestors()
                    .skip(1)
                    .filter(|parent| !parent.as_os_str().is_empty())
                {
                    self.pruned.remove(parent);
                    match (
                        wanted.get(parent),
                        self.site.find(parent)?.map(|(_, found)| found.kind),
                    ) {
                        (Some(Some(_)), _) => return Err(Errno::NOTDIR.into()),
                        (_, Some(FileKind::Dir)) => {}
                        _ => drop(folders.insert(parent.to_owned())),
                    }
                }
                Ok(())
            })?;
        }
        for path in self.pruned.iter().rev() {
            if let Some((_, found)) = during("remove", path, |path| self.site.find(path))?
                && found.is_dir()
            {
                removals.push(Record {
                    action: Action::Prune,
                    number: found.mode.into(),
                    path: path.clone(),
                });
            }
        }
        let folders = folders.into_iter().map(|path| Record {
            action: Action::Folder,
            number: 0,
            path,
        });
        Ok(removals.into_iter().chain(folders).chain(puts).collect())
    }

    fn keep_pre_image(&self, path: &Path, number: u64, replaced: bool) -> Step<bool> {
        let Some((place, old)) = self.site.find(path)? else {
            return Ok(false);
        };
        match old.kind {
            FileKind::Dir if replaced && self.pruned.contains(path) => Ok(false),
            FileKind::Dir => Err(Errno::ISDIR.into()),
            FileKind::Special => Err(Fault::special()),
            FileKind::File | FileKind::Symlink => {
                self.site.root.refuse_protected(path, old.is_symlink())?;
                let to = (self.site.store.fd(), &*steps::old_name(number));
                steps::preserve((place.parent()?, &place.name), to).map(|()| true)
            }
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // The next `begin` clears whatever stays.
        let _ = self.site.clear();
    }
}
