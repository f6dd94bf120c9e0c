//! Keeps root's power over `/proc` from a jail that root starts.

use super::user::User;
use crate::{During, Result, view::Kind};
use rustix::fs::{AtFlags, FileType, RawDir, statat};
use std::{
    ffi::OsStr,
    fs::File,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// What goes over each entry of `/proc` but the processes. Root needs no capability to write
/// `/proc/sys`, or to change the mode of the host's entries.
pub fn proc_covers() -> Result<Vec<(PathBuf, Kind)>> {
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
