//! Unix sockets that reach each other, and none of the host's.
//!
//! The file that a command binds is only a name. Its socket is really bound to a *door*: a file that is
//! unlinked at once, and that only our descriptor leads to. A `connect` goes through a door, so whatever a
//! command does to a path meanwhile, it reaches one of the sandbox's own sockets or a granted one.

use crate::linux::{caller::Caller, scratch::unique_name};
use rustix::{
    fs::{self, FileType, Mode, OFlags, Stat},
    io::{Errno, Result},
    net::{self, SocketAddrUnix},
};
use std::{
    collections::HashMap,
    ffi::OsStr,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

/// What the view says about Unix sockets.
pub(in crate::linux) struct UnixAccess {
    /// The folders in which commands can make files.
    pub(in crate::linux) writable: Vec<PathBuf>,
    /// The host's sockets that they may connect to.
    pub(in crate::linux) granted: Vec<PathBuf>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Name {
    /// A device and an inode.
    File(u64, u64),
    Abstract(Vec<u8>),
}

impl Name {
    pub(super) fn of(file: &Stat) -> Self {
        Self::File(file.st_dev, file.st_ino)
    }
}

pub(super) struct Door {
    pub(super) file: OwnedFd,
    /// The inode of the socket behind it. `None` for one of the host's that was granted.
    pub(super) socket: Option<u64>,
}

pub(super) struct Doors {
    writable: Vec<PathBuf>,
    pub(super) all: HashMap<Name, Door>,
}

pub(super) fn through(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

fn open(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    fs::open(path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

impl Doors {
    pub(super) fn new(access: UnixAccess) -> Self {
        let door = |path: &PathBuf| {
            let file = open(path, OFlags::NOFOLLOW).ok()?;
            Some((
                Name::of(&fs::fstat(&file).ok()?),
                Door { file, socket: None },
            ))
        };
        Self {
            all: access.granted.iter().filter_map(door).collect(),
            writable: access.writable,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn retain(&mut self, is_open: impl Fn(u64) -> bool) {
        self.all.retain(|_, door| door.socket.is_none_or(&is_open));
    }

    fn is_writable(&self, folder: &Path) -> bool {
        self.writable.iter().any(|top| folder.starts_with(top))
    }

    /// Binds a socket where no command can put another in its place before we have opened it.
    pub(super) fn make(&self, socket: &OwnedFd) -> Result<OwnedFd> {
        fs::fchmod(socket, Mode::RUSR | Mode::WUSR)?;
        let folders = ["/dev/shm", "/tmp", "/var/tmp"].map(std::fs::canonicalize);
        let safe = folders
            .into_iter()
            .flatten()
            .filter(|it| !self.is_writable(it));
        for path in safe.map(|folder| folder.join(unique_name())) {
            if net::bind(socket, &SocketAddrUnix::new(&path)?).is_ok() {
                let door = open(&path, OFlags::NOFOLLOW);
                return fs::unlink(&path).and(door);
            }
        }
        Err(Errno::ACCESS)
    }

    /// Makes the file that a command asked for, if it could have made one there itself.
    pub(super) fn make_name(&self, caller: &Caller<'_>, path: &Path) -> Result<Name> {
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(Errno::ADDRINUSE)?;
        let folder = open(folder, OFlags::DIRECTORY)?;
        let real = fs::readlink(through(&folder), Vec::new())?;
        if !self.is_writable(OsStr::from_bytes(real.as_bytes()).as_ref()) {
            return Err(Errno::ACCESS);
        }
        let umask = caller.status("Umask", 8).map(|umask| umask as u32);
        let mode = Mode::from_raw_mode(0o777 & !umask.unwrap_or(0o077));
        caller.confirm()?;
        match fs::mknodat(&folder, name, FileType::Socket, mode, 0) {
            Err(Errno::EXIST) => Err(Errno::ADDRINUSE),
            made => made,
        }?;
        fs::statat(&folder, name, fs::AtFlags::SYMLINK_NOFOLLOW).map(|file| Name::of(&file))
    }
}
