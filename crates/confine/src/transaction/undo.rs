//! Rolling a commit back while others go on using the tree. Each step looks at what is there, so it
//! can be repeated.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::folders::{Folders, Names, copy, open, prune, same};
use super::journal::{self, Action, Journal, Record};
use super::writers::Writers;
use super::{Recovery, Replaced, Rescued};
use crate::error::{ErrorKind, Result, Step, during};
use crate::sys::{self, Name};
use crate::{Metadata, attributes};

const RESCUED: &str = "rescued";

impl Folders {
    pub(super) fn roll_back(
        &self,
        journal: &Journal,
        replaced: Option<&Replaced>,
    ) -> Result<Recovery> {
        let mut recovery = Recovery::default();
        // The new files must be wholly gone before their folders can go.
        let rounds: [&[Action]; 2] = [
            &[Action::Create, Action::Replace],
            &[Action::Remove, Action::Prune, Action::Folder],
        ];
        for actions in rounds {
            let records: Vec<_> = journal.with(actions).rev().collect();
            let mut files = Vec::new();
            self.each(journal, &records, |names| {
                files.extend(names.target().map(stat).transpose()?.flatten());
                Ok(())
            })?;
            let writers = Writers::among(files);
            let mut files = Vec::new();
            self.each(journal, &records, |names| {
                if !names.undo(&writers)? {
                    recovery.kept.push(names.record.path.clone());
                }
                files.extend(names.left_over()?.into_iter().map(|(_, found)| found));
                Ok(())
            })?;
            let writers = Writers::among(files);
            self.each(journal, &records, |names| {
                self.settle(journal, names, &writers, replaced, &mut recovery.rescued)
            })?;
        }
        recovery.kept.sort();
        self.sync_tree(journal)?;
        match self.store.remove_file(journal::FILE) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.sync_store().map(|()| recovery),
        }
    }

    fn each(
        &self,
        journal: &Journal,
        records: &[&Record],
        mut body: impl FnMut(&Names<'_>) -> Step<()>,
    ) -> Result<()> {
        records.iter().try_for_each(|record| {
            during("roll back", &record.path, |path| {
                let names = self.names(journal, record)?;
                let full = self.root.path().join(path);
                body(&names).map_err(|fault| match names.target().zip(full.parent()) {
                    Some(((folder, _), path)) => fault.naming_unwritable(folder, path),
                    None => fault,
                })
            })
        })
    }

    /// Drops the files that an undone step left over, if their bytes are known, and rescues the rest.
    fn settle(
        &self,
        journal: &Journal,
        names: &Names<'_>,
        writers: &Writers,
        replaced: Option<&Replaced>,
        rescued: &mut Vec<Rescued>,
    ) -> Step<()> {
        if !names.record.action.moves_files() {
            return Ok(());
        }
        // A rollback that was killed could not tell anyone what it had rescued.
        let earlier = rescue_folder(journal, names.record);
        for entry in self.store.walk(&earlier).into_iter().flatten().flatten() {
            if entry.path().iter().count() == 2 {
                rescued.push(Rescued {
                    path: names.record.path.clone(),
                    at: self.store.path().join(&earlier).join(entry.path()),
                });
            }
        }
        for (name, found) in names.left_over()? {
            let is_written = writers.of(&found).is_some();
            let is_known = names.holds_new(name)? || names.matches_target(name)?;
            if names.is_target(&found)? || (is_known && !is_written) {
                names.retire(name, &found, replaced)?;
            } else {
                rescued.push(self.rescue(journal, names, name, is_written)?);
            }
        }
        Ok(())
    }

    /// Moves a file to where nothing removes it. One that cannot be moved keeps its temporary name.
    pub(super) fn rescue(
        &self,
        journal: &Journal,
        names: &Names<'_>,
        from: Name<'_>,
        is_written: bool,
    ) -> Step<Rescued> {
        let record = names.record;
        let name = record.path.file_name().unwrap_or_default();
        let folder = rescue_folder(journal, record).join(sys::random_name()?);
        let moved = (|| -> Step<()> {
            self.store
                .create_dir_all(&folder)
                .map_err(io::Error::from)?;
            let opened = self.store.subroot(&folder)?;
            match sys::rename(from, (opened.fd(), name)) {
                // A copy would miss what is written from now on.
                Err(Errno::XDEV) if !is_written => {
                    copy(from, (opened.fd(), name), 0o600, |_| Ok(()))?;
                    if !same(from, (opened.fd(), name), 0)? {
                        return Err(Errno::BUSY.into());
                    }
                    Ok(fs::unlinkat(from.0, from.1, AtFlags::empty())?)
                }
                moved => Ok(moved?),
            }
        })();
        let at = match moved {
            Ok(()) => self.store.path().join(folder).join(name),
            // The journal has to stay for as long as its folder has this file.
            Err(fault) if super::folders::is_content(from.1) => return Err(fault),
            Err(_) => {
                let _ = self.store.remove_all(folder);
                self.root.path().join(record.beside.with_file_name(from.1))
            }
        };
        Ok(Rescued {
            path: record.path.clone(),
            at,
        })
    }
}

fn rescue_folder(journal: &Journal, record: &Record) -> PathBuf {
    let commit = journal.temporary.to_string_lossy();
    let commit = commit.trim_start_matches(".stockade-");
    let commit = commit.trim_end_matches(".tmp");
    Path::new(RESCUED).join(format!("{commit}-{}", record.number))
}

fn stat((folder, name): Name<'_>) -> Step<Option<Metadata>> {
    match sys::stat_at(folder, name) {
        // The step failed on this name, and that must not stop its rollback.
        Err(Errno::NAMETOOLONG) => Ok(None),
        found => Ok(found?),
    }
}

impl Names<'_> {
    /// Says whether the path is as it was. One that holds somebody's later work stays.
    fn undo(&self, writers: &Writers) -> Step<bool> {
        if let Some(filler) = self.filler()
            && stat(filler)?.is_some()
        {
            fs::unlinkat(filler.0, filler.1, AtFlags::empty())?;
        }
        let Some(target) = self.target() else {
            return Ok(self.original()?.is_none());
        };
        let found = stat(target)?;
        let is_ours = || -> Step<bool> {
            Ok(found.is_some_and(|it| writers.of(&it).is_none()) && self.holds_new(target)?)
        };
        match (self.record.action, found) {
            (Action::Folder, Some(found)) if found.is_dir() => prune(target)?,
            (Action::Prune, None) => {
                fs::mkdirat(target.0, target.1, sys::mode(0o700))?;
                sys::set_mode(target.0, target.1, self.record.number as u32, |_| Ok(()))?;
            }
            (Action::Create, Some(found)) if !found.is_dir() => {
                if stat(self.released())?.is_none() {
                    // The step was not taken, so even the same bytes are somebody else's.
                    return Ok(!self.holds_new(target)?);
                }
                return Ok(is_ours()? && self.withdraw(target)?);
            }
            (Action::Remove | Action::Replace, _) => {
                let Some(original) = self.original()? else {
                    return Ok(true);
                };
                if found.is_some() && !is_ours()? {
                    return self.matches_target(original);
                }
                return self.restore(original, target, found.is_some());
            }
            _ => {}
        }
        Ok(true)
    }

    fn left_over(&self) -> Step<Vec<(Name<'_>, Metadata)>> {
        if self.record.action.moves_files() {
            self.moved()
        } else {
            Ok(Vec::new())
        }
    }

    /// Where the file is that the step displaced.
    fn original(&self) -> Step<Option<Name<'_>>> {
        for (name, _) in self.left_over()? {
            if !self.holds_new(name)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Takes a created file out again, unless it was saved in that very moment.
    fn withdraw(&self, target: Name<'_>) -> Step<bool> {
        // What an interrupted attempt left there must not be overwritten.
        if !self.moved()?.is_empty() {
            return Ok(false);
        }
        let moved = match self.move_aside(target) {
            Err(Errno::NOENT) => return Ok(true),
            moved => moved?,
        };
        if self.holds_new(moved)? {
            return Ok(true);
        }
        lost_race(sys::rename_new(moved, target)).map(|_| false)
    }

    /// Puts the original back, unless the path was saved in that very moment.
    fn restore(&self, original: Name<'_>, target: Name<'_>, is_occupied: bool) -> Step<bool> {
        let put = |from| {
            if is_occupied {
                self.exchange(from)
            } else {
                sys::rename_new(from, target)
            }
        };
        let (from, put) = match put(original) {
            Err(Errno::XDEV) => {
                let near = self.copy_into_tree(original)?;
                (near, put(near))
            }
            put => (original, put),
        };
        if lost_race(put)? {
            return Ok(false);
        }
        if !is_occupied || self.holds_new(from)? {
            return Ok(true);
        }
        lost_race(self.exchange(from)).map(|_| false)
    }

    /// Moves a file from a journal's folder on another file system into the tree.
    fn copy_into_tree(&self, from: Name<'_>) -> Step<Name<'_>> {
        let (filler, swap) = self.filler().zip(self.swap()).ok_or(Errno::NOENT)?;
        let found = stat(from)?.ok_or(Errno::NOENT)?;
        copy(from, filler, 0o600, |file| {
            attributes::keep_owner(file, &found);
            fs::fchmod(file, sys::mode(found.mode & 0o777))?;
            Ok(file.set_modified(open(from)?.metadata()?.modified()?)?)
        })?;
        sys::rename_new(filler, swap)?;
        fs::unlinkat(from.0, from.1, AtFlags::empty())?;
        Ok(swap)
    }

    fn matches_target(&self, name: Name<'_>) -> Step<bool> {
        self.target()
            .map_or(Ok(false), |target| same(name, target, 0o777))
    }

    /// Whether `file` is a hard link to what is at the path.
    fn is_target(&self, file: &Metadata) -> Step<bool> {
        let found = self.target().map(stat).transpose()?.flatten();
        Ok(found.is_some_and(|it| (it.device, it.inode) == (file.device, file.inode)))
    }

    /// Lets go of a file whose bytes nobody needs.
    pub(super) fn retire(
        &self,
        name: Name<'_>,
        found: &Metadata,
        replaced: Option<&Replaced>,
    ) -> Step<()> {
        let own_name = self.record.path.file_name().unwrap_or_default();
        let is_last_name = found.is_file() && found.links == 1;
        if is_last_name && replaced.is_some_and(|it| it.take(name, found, own_name)) {
            return Ok(());
        }
        Ok(fs::unlinkat(name.0, name.1, AtFlags::empty())?)
    }
}

/// Whether a move failed because somebody made or removed the path first.
fn lost_race(moved: Result<(), Errno>) -> Step<bool> {
    match moved {
        Ok(()) => Ok(false),
        Err(Errno::EXIST | Errno::NOENT) => Ok(true),
        Err(errno) => Err(errno.into()),
    }
}
