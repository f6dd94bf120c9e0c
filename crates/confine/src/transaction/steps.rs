//! Taking a commit's steps, and making sure that they displaced only what the caller meant them to.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs;
use rustix::io::Errno;

use super::folders::{Folders, Names, copy, open, prune};
use super::journal::{self, Action, Journal, Record};
use super::writers::Writers;
use super::{Replaced, Rescued};
use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::sys::{self, Name};
use crate::{Metadata, attributes};

/// Says whether a path's old metadata and content are those that the caller meant to replace.
pub(super) type Expected<'a> =
    &'a mut dyn FnMut(&Path, &Metadata, &mut dyn Read) -> io::Result<bool>;

fn changed() -> Fault {
    let why = "it was changed meanwhile, or something is in its way";
    Fault::new(ErrorKind::Changed, why)
}

/// These errors from a step mean that the tree is no longer as it was planned for.
fn raced(errno: Errno) -> Fault {
    match errno {
        Errno::NOENT | Errno::EXIST | Errno::NOTEMPTY => changed(),
        errno => errno.into(),
    }
}

impl Record {
    /// Whether `now` looks like what the step was to displace. A rename moves the change time.
    fn saw(&self, now: &Metadata) -> bool {
        let look = |it: &Metadata| (it.kind, it.mode, it.uid, it.gid, it.len, it.modified);
        self.seen.as_ref().map(look) == Some(look(now))
    }

    fn require_seen(&self, name: Name<'_>) -> Step<Metadata> {
        let now = sys::stat_at(name.0, name.1)?;
        now.filter(|now| self.saw(now)).ok_or_else(changed)
    }
}

impl Folders {
    /// Takes one step, and calls `tick` as often as [`Action::ticks`] says.
    pub(super) fn perform(
        &self,
        journal: &Journal,
        record: &Record,
        tick: &mut dyn FnMut() -> Step<()>,
    ) -> Step<()> {
        if record.action == Action::PruneAfter {
            return Ok(());
        }
        tick()?;
        let names = self.names(journal, record)?;
        let target = names.target().ok_or_else(changed)?;
        self.root.locate_entry(&record.path)?;
        let done = match record.action {
            Action::Remove => remove(&names, target, tick),
            Action::Create => create(&names, target, tick),
            Action::Replace => replace(&names, target, tick),
            Action::Folder => make_folder(target, record.number as u32).and_then(|()| tick()),
            Action::Prune | Action::PruneAfter => prune(target).and_then(|()| tick()),
        };
        let folder = self.root.path().join(&record.path);
        done.map_err(|fault| fault.naming_unwritable(target.0, folder.parent().unwrap_or(&folder)))
    }

    /// Refuses a commit that would take a file from under a process that is writing it.
    pub(super) fn refuse_writers(&self, journal: &Journal) -> Result<()> {
        let files = journal.displacing().filter_map(|it| Some((it, it.seen?)));
        refuse_writers(&files.collect::<Vec<_>>())
    }

    /// Examines what the steps displaced, now that nobody can open it by its name.
    pub(super) fn verify(&self, journal: &Journal, expected: Option<Expected<'_>>) -> Result<()> {
        let look = || -> Result<Vec<_>> {
            let one = |record| {
                let names = self.names(journal, record)?;
                let (name, _) = names.moved()?.pop().ok_or_else(changed)?;
                Ok((record, names.record.require_seen(name)?))
            };
            let records = journal.displacing();
            records
                .map(|record| during("change", &record.path, |_| one(record)))
                .collect()
        };
        let files = look()?;
        let Some(expected) = expected else {
            return Ok(());
        };
        // In this order: a writer that is gone by now has finished writing.
        refuse_writers(&files)?;
        for record in journal.displacing() {
            during("change", &record.path, |path| {
                let names = self.names(journal, record)?;
                let (name, _) = names.moved()?.pop().ok_or_else(changed)?;
                let found = record.require_seen(name)?;
                let holds = if found.is_symlink() {
                    let text = sys::read_link(name.0, name.1)?;
                    expected(path, &found, &mut text.as_bytes())?
                } else {
                    expected(path, &found, &mut open(name)?)?
                };
                holds.then_some(()).ok_or_else(changed)
            })?;
        }
        Ok(())
    }

    /// Lets go of what a commit displaced, once that commit has happened. It can be repeated.
    pub(super) fn finish(
        &self,
        journal: &Journal,
        replaced: Option<&Replaced>,
    ) -> Result<Vec<Rescued>> {
        self.sync_store()?;
        let mut rescued = Vec::new();
        for record in journal.displacing() {
            during("finish changing", &record.path, |_| {
                let names = self.names(journal, record)?;
                for (name, found) in names.moved()? {
                    if record.seen.is_none() || record.saw(&found) {
                        names.retire(name, &found, replaced)?;
                    } else {
                        rescued.push(self.rescue(journal, &names, name, false)?);
                    }
                }
                Ok(())
            })?;
        }
        for record in journal.with(&[Action::PruneAfter]) {
            // A folder that resists is only left empty.
            if let Ok(Some(place)) = self.place(&record.path) {
                let _ = place.parent().and_then(|it| prune((it, &place.name)));
            }
        }
        self.store.remove_file(journal::COMMITTED)?;
        Ok(rescued)
    }
}

fn refuse_writers(files: &[(&Record, Metadata)]) -> Result<()> {
    let writers = Writers::among(files.iter().map(|(_, file)| *file));
    for (record, file) in files {
        if let Some(writer) = writers.of(file) {
            let why = format!(
                "{writer} has it open for writing, and its next write would be lost; \
                 close the file there, and try again"
            );
            return Err(Fault::new(ErrorKind::InUse, why).at("change", &record.path));
        }
    }
    Ok(())
}

fn make_folder((folder, name): Name<'_>, mode: u32) -> Step<()> {
    match fs::mkdirat(folder, name, sys::mode(mode)) {
        Err(Errno::EXIST) if sys::stat_at(folder, name)?.is_some_and(|it| it.is_dir()) => Ok(()),
        made => made.map_err(raced),
    }
}

fn remove(names: &Names<'_>, target: Name<'_>, tick: &mut dyn FnMut() -> Step<()>) -> Step<()> {
    names.record.require_seen(target)?;
    tick()?;
    let moved = names.move_aside(target).map_err(raced)?;
    names.record.require_seen(moved).map(drop)
}

fn create(names: &Names<'_>, target: Name<'_>, tick: &mut dyn FnMut() -> Step<()>) -> Step<()> {
    let filler = names.filler().ok_or_else(changed)?;
    copy(names.waiting(), filler, new_mode(names)?, |_| Ok(()))?;
    tick()?;
    sys::rename(names.waiting(), names.released())?;
    sys::rename_new(filler, target).or_else(|errno| {
        sys::rename(names.released(), names.waiting())?;
        Err(raced(errno))
    })
}

fn replace(names: &Names<'_>, target: Name<'_>, tick: &mut dyn FnMut() -> Step<()>) -> Step<()> {
    let (filler, swap) = names.filler().zip(names.swap()).ok_or_else(changed)?;
    let old = names.record.require_seen(target)?;
    let mode = new_mode(names)?;
    if old.is_file() {
        let finish = |file: &_| attributes::inherit(file, target, &old, mode);
        copy(names.waiting(), filler, 0o600, finish)?;
    } else {
        copy(names.waiting(), filler, mode, |_| Ok(()))?;
    }
    sys::rename(filler, swap)?;
    names.record.require_seen(target)?;
    tick()?;
    names.exchange(swap).map_err(raced)?;
    tick()?;
    names.record.require_seen(names.move_aside(swap)?).map(drop)
}

fn new_mode(names: &Names<'_>) -> Step<u32> {
    let (store, name) = names.waiting();
    Ok(sys::stat_at(store, name)?.ok_or(Errno::NOENT)?.mode & 0o777)
}
