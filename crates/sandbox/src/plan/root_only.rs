//! Keeps what only root can read from a sandbox that root starts.

use super::{
    Plan, User,
    view::{Entry, Grant, Kind, Rule},
};
use crate::{
    Result,
    error::During,
    files::{entries, resolve},
};
use rustix::fs::{AtFlags, FileType, RawDir, statat};
use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    mem::MaybeUninit,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

const SETTINGS: &str = "/etc";
const LOCAL_SETTINGS: &str = "/usr/local/etc";

impl Plan {
    pub(super) fn hide_root_only(&mut self) {
        if self.given.ownerless_settings {
            let kind = Kind::Host {
                source: SETTINGS.into(),
                grant: Grant::Read,
                dir: true,
            };
            self.view.insert(SETTINGS, kind, Rule::Ownerless);
        } else {
            self.mask_root_only(SETTINGS);
        }
        self.mask_root_only(LOCAL_SETTINGS);
    }

    /// Whether a copy of `/etc` without owners is enough. A host path that is mounted in it has its
    /// owners, and nothing can be mounted in a folder of it that an ordinary user cannot enter.
    pub(crate) fn fits_ownerless_settings(&self) -> bool {
        let top = Path::new(SETTINGS);
        let can_enter = |folder: &Path| {
            let found = folder.symlink_metadata();
            found.is_ok_and(|found| found.is_dir() && is_open(&found))
        };
        let fits = |(path, entry): (&Path, &Entry)| {
            matches!(entry.kind, Kind::File(_) | Kind::Mask | Kind::Blank)
 // A stand-in is made from the host's file.
 && path.metadata().ok().is_none_or(|found| is_open(&found)) && (path.ancestors().skip(1))
                    .take_while(|folder| *folder != top)
                    .all(can_enter)
        };
        let ungranted = self
            .view
            .governing(top)
            .is_some_and(|(_, entry)| entry.rule == Rule::Ownerless);
        ungranted && can_enter(top) && self.view.beneath(top).all(fits)
    }

    /// Masks the outermost paths beneath `top` that an ordinary user could not read.
    fn mask_root_only(&mut self, top: &str) {
        let mut open = vec![resolve(Path::new(top)).path];
        while let Some(folder) = open.pop() {
            for entry in entries(folder) {
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    continue;
                }
                let Ok(found) = entry.metadata() else {
                    continue;
                };
                if !is_open(&found) {
                    let mask = Kind::masking(found.is_dir());
                    self.view.remove_beneath(&entry.path(), |_| true);
                    self.view.insert(entry.path(), mask, Rule::RootOnly);
                } else if found.is_dir() {
                    open.push(entry.path());
                }
            }
        }
    }
}

/// Whether every user can read it.
fn is_open(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.mode() & needed == needed
}

/// What goes over each entry of `/proc` but the processes. Root needs no capability to write
/// `/proc/sys`, or to change the mode of the host's entries.
pub(crate) fn proc_covers() -> Result<Vec<(PathBuf, Kind)>> {
    let mut covers = Vec::new();
    if !User::current().for_root {
        return Ok(covers);
    }
    let proc = File::open("/proc").during("list /proc")?;
    // The kernel lists processes last, and slowly. A small buffer takes in few of them.
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut listing = RawDir::new(&proc, &mut buffer);
    while let Some(entry) = listing.next().transpose().during("list /proc")? {
        let name = entry.file_name().to_bytes();
        if name.iter().all(u8::is_ascii_digit) {
            break;
        }
        let kind = match entry.file_type() {
            _ if matches!(name, b"." | b"..") => continue,
            FileType::Symlink => continue,
            FileType::Directory if name == b"sys" => Kind::ProcReadOnly,
            FileType::Directory => Kind::Blank,
            _ => match statat(&proc, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if found.st_mode & 0o004 != 0 => Kind::ProcReadOnly,
                _ => Kind::Mask,
            },
        };
        covers.push((Path::new("/proc").join(OsStr::from_bytes(name)), kind));
    }
    Ok(covers)
}
