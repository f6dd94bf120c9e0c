//! Copies and removes a tree while the sandbox may be changing it. Every step starts from an open
//! folder, follows no link, and stops at a mount or a pin.

use rustix::{
    fs::{
        self, AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Statx, StatxFlags, StatxTimestamp,
        Timespec, Timestamps,
    },
    io::{Errno, Result},
};
use std::{
    collections::BTreeSet,
    ffi::{CStr, CString},
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
};

const MAX_DEPTH: usize = 256;
/// How much is copied before asking again whether the caller still waits.
const CHUNK: u64 = 16 << 20;

/// A file's device and inode.
pub(super) type Identity = (u32, u32, u64);

pub(super) fn identity(found: &Statx) -> Identity {
    (found.stx_dev_major, found.stx_dev_minor, found.stx_ino)
}

pub(super) fn kind(found: &Statx) -> FileType {
    FileType::from_raw_mode(found.stx_mode.into())
}

/// Describes an entry, or with an empty name the descriptor's own file.
pub(super) fn look(folder: impl AsFd, name: impl rustix::path::Arg) -> Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
    let found = fs::statx(folder, name, flags, wanted)?;
    let has_mount = found.stx_mask & StatxFlags::MNT_ID.bits() != 0;
    has_mount.then_some(found).ok_or(Errno::NOSYS)
}

fn open(folder: &OwnedFd, name: &CStr, flags: OFlags) -> Result<OwnedFd> {
    let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    fs::openat(folder, name, flags | always, Mode::RUSR | Mode::WUSR)
}

fn names(folder: &OwnedFd) -> Result<impl Iterator<Item = Result<CString>>> {
    let all = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    Ok(all.filter(|name| !matches!(name, Ok(name) if [c".", c".."].contains(&&**name))))
}

pub(super) fn require_empty(folder: &OwnedFd, name: &CStr) -> Result<()> {
    match names(&open(folder, name, OFlags::DIRECTORY)?)?.next() {
        Some(_) => Err(Errno::NOTEMPTY),
        None => Ok(()),
    }
}

/// The bounds of one copy or removal.
pub(super) struct Walk<'a> {
    /// The mount that all of the tree must be on.
    pub(super) mount: u64,
    pub(super) pins: &'a BTreeSet<Identity>,
    pub(super) is_wanted: &'a dyn Fn() -> bool,
}

impl Walk<'_> {
    fn admit(&self, found: Statx, depth: usize) -> Result<Statx> {
        if found.stx_mnt_id != self.mount || self.pins.contains(&identity(&found)) {
            Err(Errno::BUSY)
        } else if depth > MAX_DEPTH {
            Err(Errno::XDEV)
        } else if !(self.is_wanted)() {
            Err(Errno::INTR)
        } else {
            Ok(found)
        }
    }

    /// Copies with the times and the permissions, less any set-id bit.
    pub(super) fn copy(
        &self,
        (from, name): (&OwnedFd, &CStr),
        (to, new): (&OwnedFd, &CStr),
        depth: usize,
    ) -> Result<()> {
        let found = self.admit(look(from, name)?, depth)?;
        let mode = Mode::from_raw_mode(u32::from(found.stx_mode) & 0o1777);
        match kind(&found) {
            FileType::Symlink => fs::symlinkat(fs::readlinkat(from, name, Vec::new())?, to, new)?,
            FileType::Directory => {
                let source = open(from, name, OFlags::DIRECTORY)?;
                self.admit(look(&source, c"")?, depth)?;
                fs::mkdirat(to, new, Mode::RWXU)?;
                let copy = open(to, new, OFlags::DIRECTORY)?;
                for name in names(&source)?.collect::<Result<Vec<_>>>()? {
                    self.copy((&source, &name), (&copy, &name), depth + 1)?;
                }
                fs::fchmod(copy, mode)?;
            }
            FileType::RegularFile => {
                let source = open(from, name, OFlags::RDONLY)?;
                let size = self.admit(look(&source, c"")?, depth)?.stx_size;
                let copy = open(to, new, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                let copy = File::from(copy);
                self.copy_data(&source.into(), &copy, size)?;
                fs::fchmod(copy, mode)?;
            }
            node @ (FileType::Fifo | FileType::Socket) => fs::mknodat(to, new, node, mode, 0)?,
            _ => return Err(Errno::XDEV),
        }
        let time = |time: StatxTimestamp| Timespec {
            tv_sec: time.tv_sec,
            tv_nsec: time.tv_nsec.into(),
        };
        let times = Timestamps {
            last_access: time(found.stx_atime),
            last_modification: time(found.stx_mtime),
        };
        fs::utimensat(to, new, &times, AtFlags::SYMLINK_NOFOLLOW)
    }

    /// Leaves holes as holes.
    fn copy_data(&self, source: &File, mut copy: &File, size: u64) -> Result<()> {
        let mut at = 0;
        while at < size {
            let start = match fs::seek(source, SeekFrom::Data(at)) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            let hole = fs::seek(source, SeekFrom::Hole(start))?;
            at = hole.clamp(start + 1, start + CHUNK);
            fs::seek(source, SeekFrom::Start(start))?;
            fs::seek(copy, SeekFrom::Start(start))?;
            io::copy(&mut source.take(at - start), &mut copy)
                .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
            if !(self.is_wanted)() {
                return Err(Errno::INTR);
            }
        }
        fs::ftruncate(copy, size)
    }

    pub(super) fn remove(&self, folder: &OwnedFd, name: &CStr, depth: usize) -> Result<()> {
        if kind(&self.admit(look(folder, name)?, depth)?) != FileType::Directory {
            return fs::unlinkat(folder, name, AtFlags::empty());
        }
        let inside = open(folder, name, OFlags::DIRECTORY)?;
        if self.admit(look(&inside, c"")?, depth)?.stx_mode & 0o700 != 0o700 {
            fs::fchmod(&inside, Mode::RWXU)?;
        }
        for name in names(&inside)?.collect::<Result<Vec<_>>>()? {
            self.remove(&inside, &name, depth + 1)?;
        }
        fs::unlinkat(folder, name, AtFlags::REMOVEDIR)
    }
}
