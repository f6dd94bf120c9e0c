//! From the changes that were asked for to the steps of a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::folders::Folders;
use super::journal::{Action, Record};
use crate::error::{Fault, Result, Step, during};
use crate::{FileKind, Metadata};

/// What a transaction was asked to do.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) files: BTreeMap<PathBuf, Wanted>,
    pub(super) pruned: BTreeSet<PathBuf>,
    pub(super) folder_modes: BTreeMap<PathBuf, u32>,
}

#[derive(Debug)]
pub(super) struct Wanted {
    /// Names the old and the new content.
    pub(super) number: u64,
    pub(super) is_removal: bool,
    /// What was at the path when the change was asked for.
    pub(super) seen: Option<Metadata>,
}

impl Plan {
    /// Orders the steps so that a file can replace a folder and a folder a file.
    pub(super) fn steps(mut self, folders: &Folders) -> Result<Vec<Record>> {
        let mut steps = Vec::new();
        let mut missing = BTreeSet::new();
        let mut puts = Vec::new();
        for (path, wanted) in &self.files {
            during("change", path, |_| {
                let seen = self.displaced(folders, path, wanted)?;
                let record = |action| Record {
                    seen,
                    ..Record::new(action, wanted.number, path)
                };
                match (wanted.is_removal, seen) {
                    (true, None) => return Ok(()),
                    (true, Some(_)) => steps.push(record(Action::Remove)),
                    (false, None) => puts.push(record(Action::Create)),
                    (false, Some(_)) => puts.push(record(Action::Replace)),
                }
                for parent in parents(path).filter(|_| !wanted.is_removal) {
                    if self.is_written(parent) {
                        return Err(Errno::NOTDIR.into());
                    }
                    if !folders.find(parent)?.is_some_and(|found| found.is_dir()) {
                        missing.insert(parent);
                    }
                }
                Ok(())
            })?;
        }
        for parent in puts.iter().flat_map(|put| parents(&put.path)) {
            self.pruned.remove(parent);
        }
        for path in self.pruned.iter().rev() {
            if let Some(found) = during("remove", path, |path| folders.find(path))?
                && found.is_dir()
            {
                // A folder that goes only after the commit never has to be made again.
                let action = if path.ancestors().any(|above| self.is_written(above)) {
                    Action::Prune
                } else {
                    Action::PruneAfter
                };
                steps.push(Record::new(action, found.mode.into(), path));
            }
        }
        for path in missing {
            let mode = self.folder_modes.get(path).unwrap_or(&0o777);
            steps.push(Record::new(Action::Folder, (*mode).into(), path));
        }
        steps.append(&mut puts);
        Ok(steps)
    }

    fn is_written(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|it| !it.is_removal)
    }

    /// The file or link that has to make way.
    fn displaced(&self, folders: &Folders, path: &Path, wanted: &Wanted) -> Step<Option<Metadata>> {
        let Some(old) = wanted.seen else {
            return Ok(None);
        };
        match old.kind {
            FileKind::Dir if !wanted.is_removal && self.pruned.contains(path) => Ok(None),
            FileKind::Dir => Err(Errno::ISDIR.into()),
            FileKind::Special => Err(Fault::special()),
            FileKind::File | FileKind::Symlink => {
                folders.root.refuse_protected(path, old.is_symlink())?;
                Ok(Some(old))
            }
        }
    }
}

fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    let above = path.ancestors().skip(1);
    above.filter(|parent| !parent.as_os_str().is_empty())
}
