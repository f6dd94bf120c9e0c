//! Doing and undoing a commit's steps. Undoing looks at what is there, so it can be repeated.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::Errno;

use super::Recovery;
use super::journal::{self, Action, Journal, Record};
use crate::error::{ErrorKind, Result, Step, during};
use crate::resolve::{Last, Place};
use crate::{Metadata, Root, sys, write::keep_owner};

/// One name in an open folder.
type Name<'a> = (BorrowedFd<'a>, &'a OsStr);

/// The tree that changes, and the journal's folder.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) root: Root,
    pub(super) store: Root,
}

pub(super) fn new_name(number: u64) -> OsString {
    format!("new-{number}").into()
}

pub(super) fn old_name(number: u64) -> OsString {
    format!("old-{number}").into()
}

impl Site {
    /// Where `path` would be, if all its parents are folders.
    fn place(&self, path: &Path) -> Step<Option<Place<'_>>> {
        match self.root.locate(path, Last::Keep) {
            Ok(place) => Ok(place.missing.is_empty().then_some(place)),
            Err(fault) if fault.kind == ErrorKind::Symlink => Ok(None),
            Err(fault) if fault.cause.kind() == io::ErrorKind::NotADirectory => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    pub(super) fn find(&self, path: &Path) -> Step<Option<(Place<'_>, Metadata)>> {
        let Some(place) = self.place(path)? else {
            return Ok(None);
        };
        Ok(place.metadata()?.map(|found| (place, found)))
    }

    /// Takes one step, calling `midway` once.
    pub(super) fn perform(
        &self,
        record: &Record,
        temporary: &OsStr,
        midway: &mut dyn FnMut() -> Step<()>,
    ) -> Step<()> {
        let place = self.root.locate_entry(&record.path)?;
        let (folder, name) = (place.parent()?, &*place.name);
        match record.action {
            Action::Remove => fs::unlinkat(folder, name, AtFlags::empty())?,
            Action::Prune => prune(folder, name)?,
            Action::Folder => fs::mkdirat(folder, name, sys::mode(0o777))?,
            Action::Create | Action::Replace => {
                let new = (self.store.fd(), &*new_name(record.number));
                copy(new, (folder, temporary), place.metadata()?.as_ref(), false)?;
                midway()?;
                return Ok(fs::renameat(folder, temporary, folder, name)?);
            }
        }
        midway()
    }

    pub(super) fn roll_back(&self, journal: &Journal) -> Result<Recovery> {
        let mut recovery = Recovery::default();
        for record in journal.records.iter().rev() {
            if !during("roll back", &record.path, |_| {
                self.undo(record, &journal.temporary)
            })? {
                recovery.kept.push(record.path.clone());
            }
        }
        self.finish(journal)?;
        Ok(recovery)
    }

    /// Says whether the path is as it was. One that holds neither the old content nor the new is
    /// somebody's later work, and stays.
    fn undo(&self, record: &Record, temporary: &OsStr) -> Step<bool> {
        let had_old = matches!(record.action, Action::Remove | Action::Replace);
        let Some(place) = self.place(&record.path)? else {
            return Ok(!had_old);
        };
        let here @ (folder, name) = (place.parent()?, &*place.name);
        let (old, new) = (old_name(record.number), new_name(record.number));
        let (old, new) = ((self.store.fd(), &*old), (self.store.fd(), &*new));
        if sys::stat_at(folder, temporary)?.is_some() {
            fs::unlinkat(folder, temporary, AtFlags::empty())?;
        }
        match (record.action, place.metadata()?) {
            (Action::Folder, Some(found)) if found.is_dir() => prune(folder, name)?,
            (Action::Prune, None) => {
                fs::mkdirat(folder, name, sys::mode(0o700))?;
                sys::set_mode(folder, name, record.number as u32, |_| Ok(()))?;
            }
            (Action::Folder | Action::Prune, _) | (Action::Create, None) => {}
            (Action::Create, Some(found)) if found.is_dir() => {}
            (_, Some(_)) if had_old && same(here, old)? => {}
            (Action::Remove, Some(_)) => return Ok(false),
            (_, Some(_)) if !same(here, new)? => return Ok(false),
            (_, found) => {
                // The new content goes first: on a full disk, the old one needs its room.
                if found.is_some() {
                    fs::unlinkat(folder, name, AtFlags::empty())?;
                }
                if had_old {
                    preserve(old, (folder, temporary))?;
                    fs::renameat(folder, temporary, folder, name)?;
                }
            }
        }
        Ok(true)
    }

    /// Makes the tree durable as it stands, then drops the journal.
    pub(super) fn finish(&self, journal: &Journal) -> Result<()> {
        let mut seen = BTreeSet::new();
        for record in journal
            .records
            .iter()
            .filter(|record| seen.insert(record.path.parent()))
        {
            during("flush", &record.path, |path| match self.place(path)? {
                Some(place) => sync(place.parent()?),
                None => Ok(()),
            })?;
        }
        match self.store.remove_file(journal::FILE) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.sync_store(),
        }
    }

    pub(super) fn sync_store(&self) -> Result<()> {
        during("flush", self.store.path(), |_| sync(self.store.fd()))
    }

    /// Removes kept contents, unless a journal still needs them.
    pub(super) fn clear(&self) -> Result<()> {
        if self.store.exists(journal::FILE)? {
            return Ok(());
        }
        for entry in self.store.clone().with_max_entries(u64::MAX).list(".")? {
            let name = entry.name().to_string_lossy();
            let number = name
                .strip_prefix("old-")
                .or_else(|| name.strip_prefix("new-"));
            if number.is_some_and(|number| number.parse::<u64>().is_ok()) {
                self.store.remove_file(entry.name())?;
            }
        }
        Ok(())
    }
}

fn sync(folder: impl AsFd) -> Step<()> {
    match sys::open(folder, OsStr::new("."), OFlags::DIRECTORY, 0).and_then(fs::fsync) {
        // Some file systems cannot flush a folder, and an unreadable one cannot be opened for it.
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP | Errno::ACCESS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn prune(folder: BorrowedFd<'_>, name: &OsStr) -> Step<()> {
    match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
        Ok(()) | Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Keeps an entry under a second name: by a hard link, which takes no room, or else by a copy.
pub(super) fn preserve(from: Name<'_>, to: Name<'_>) -> Step<()> {
    if fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty()).is_ok() {
        return Ok(());
    }
    copy(from, to, sys::stat_at(from.0, from.1)?.as_ref(), true)
}

fn open((folder, name): Name<'_>) -> Step<File> {
    Ok(sys::open(folder, name, sys::READ, 0)?.into())
}

fn copy(from: Name<'_>, to: Name<'_>, owner: Option<&Metadata>, keep_time: bool) -> Step<()> {
    let found = sys::stat_at(from.0, from.1)?.ok_or(Errno::NOENT)?;
    if found.is_symlink() {
        return Ok(fs::symlinkat(sys::read_link(from.0, from.1)?, to.0, to.1)?);
    }
    let (mut source, mut target) = (open(from)?, sys::create(to.0, to.1, 0o600)?);
    io::copy(&mut source, &mut target)?;
    if let Some(owner) = owner {
        keep_owner(&target, owner);
    }
    fs::fchmod(&target, sys::mode(found.mode & 0o777))?;
    if keep_time {
        target.set_modified(source.metadata()?.modified()?)?;
    }
    Ok(target.sync_all()?)
}

fn same(a: Name<'_>, b: Name<'_>) -> Step<bool> {
    let (Some(first), Some(second)) = (sys::stat_at(a.0, a.1)?, sys::stat_at(b.0, b.1)?) else {
        return Ok(false);
    };
    if first.is_symlink() && second.is_symlink() {
        return Ok(sys::read_link(a.0, a.1)? == sys::read_link(b.0, b.1)?);
    }
    let shape = |file: &Metadata| (file.is_file(), file.len, file.mode & 0o777);
    if !first.is_file() || shape(&first) != shape(&second) {
        return Ok(false);
    }
    let (mut first, mut second, mut theirs) = (BufReader::new(open(a)?), open(b)?, Vec::new());
    loop {
        let ours = first.fill_buf()?;
        theirs.clear();
        second
            .by_ref()
            .take(ours.len() as u64)
            .read_to_end(&mut theirs)?;
        if ours.is_empty() || ours != theirs {
            return Ok(ours.is_empty());
        }
        first.consume(theirs.len());
    }
}
