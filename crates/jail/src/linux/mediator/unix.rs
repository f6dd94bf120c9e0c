//! Unix sockets that reach each other, and none of the host's.
//!
//! The file that a command binds is only a name. Its socket is really bound to a *door*: a file that is
//! unlinked at once, and that only our descriptor leads to. A `connect` goes through a door, so whatever a
//! command does to a path meanwhile, it reaches one of the sandbox's own sockets or a granted one.

use super::{
    address,
    caller::{Answer, Caller, DONE},
    sockets::{Sockets, State, at_once},
};
use crate::linux::scratch::unique_name;
use rustix::{
    fs::{self, FileType, Mode, OFlags, Stat},
    io::{Errno, Result},
    net::{self, AddressFamily, SocketAddrUnix},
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
enum Name {
    /// A device and an inode.
    File(u64, u64),
    Abstract(Vec<u8>),
}

impl Name {
    fn of(file: &Stat) -> Self {
        Self::File(file.st_dev, file.st_ino)
    }
}

struct Door {
    file: OwnedFd,
    /// The inode of the socket behind it. `None` for one of the host's that was granted.
    socket: Option<u64>,
}

pub(super) struct Doors {
    writable: Vec<PathBuf>,
    all: HashMap<Name, Door>,
}

fn through(fd: &OwnedFd) -> String {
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
    fn make(&self, socket: &OwnedFd) -> Result<OwnedFd> {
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
    fn make_name(&self, caller: &Caller<'_>, path: &Path) -> Result<Name> {
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(Errno::ADDRINUSE)?;
        let folder = open(folder, OFlags::DIRECTORY)?;
        let real = fs::readlink(through(&folder), Vec::new())?;
        if !self.is_writable(OsStr::from_bytes(real.as_bytes()).as_ref()) {
            return Err(Errno::ACCESS);
        }
        let status = std::fs::read(caller.path("status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let umask = status
            .lines()
            .find_map(|line| line.strip_prefix("Umask:\t"));
        let umask = umask.and_then(|digits| u32::from_str_radix(digits, 8).ok());
        let mode = Mode::from_raw_mode(0o777 & !umask.unwrap_or(0o077));
        caller.confirm()?;
        match fs::mknodat(&folder, name, FileType::Socket, mode, 0) {
            Err(Errno::EXIST) => Err(Errno::ADDRINUSE),
            made => made,
        }?;
        fs::statat(&folder, name, fs::AtFlags::SYMLINK_NOFOLLOW).map(|file| Name::of(&file))
    }
}

enum Address {
    /// As we must write it, and as the kernel would report it.
    Path(PathBuf, Vec<u8>),
    Abstract(Vec<u8>),
}

impl Address {
    fn read(caller: &Caller<'_>, bytes: &[u8]) -> Result<Self> {
        if address::family(bytes) != AddressFamily::UNIX || bytes.len() > 110 {
            return Err(Errno::INVAL);
        }
        let (family, rest) = bytes.split_at(2);
        Ok(
            match rest.split(|byte| *byte == 0).next().unwrap_or_default() {
                _ if rest.is_empty() => {
                    Self::Abstract([family, b"\0", unique_name().as_bytes()].concat())
                }
                [] => Self::Abstract(bytes.to_vec()),
                text => {
                    let path = Path::new(OsStr::from_bytes(text));
                    let path = match path.strip_prefix("/proc/self") {
                        Ok(rest) => Path::new(&caller.path("")).join(rest),
                        Err(_) => Path::new(&caller.path("cwd")).join(path),
                    };
                    Self::Path(path, [family, text, b"\0"].concat())
                }
            },
        )
    }

    fn shown(self) -> Vec<u8> {
        let (Self::Path(_, bytes) | Self::Abstract(bytes)) = self;
        bytes
    }
}

impl Sockets {
    pub(super) fn bind_unix(
        &mut self,
        caller: &Caller<'_>,
        inode: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let address = Address::read(caller, bytes)?;
        let socket = self.all.get(&inode).filter(|socket| socket.name.is_none());
        let copy = socket.ok_or(Errno::INVAL)?.copy()?;
        let name = match &address {
            Address::Path(path, _) => self.doors.make_name(caller, path)?,
            Address::Abstract(bytes) => {
                let name = Name::Abstract(bytes.clone());
                let earlier = self.doors.all.get(&name).and_then(|door| door.socket);
                if earlier.is_some_and(|socket| self.search().contains(&socket)) {
                    return Err(Errno::ADDRINUSE);
                }
                name
            }
        };
        let file = self.doors.make(copy)?;
        self.doors.all.insert(
            name,
            Door {
                file,
                socket: Some(inode),
            },
        );
        self.socket(inode)?.name = Some(address.shown());
        Ok(())
    }

    pub(super) fn connect_unix(
        &mut self,
        caller: &Caller<'_>,
        inode: u64,
        bytes: &[u8],
    ) -> Result<Answer> {
        let address = Address::read(caller, bytes)?;
        let name = match &address {
            Address::Path(path, _) => Name::of(&fs::stat(path)?),
            Address::Abstract(bytes) => Name::Abstract(bytes.clone()),
        };
        let door = self.doors.all.get(&name).ok_or(Errno::CONNREFUSED)?;
        let real = SocketAddrUnix::new(through(&door.file))?;
        let socket = self.socket(inode)?;
        let copy = socket.copy()?;
        match at_once(copy, || net::connect(copy, &real))? {
            (Err(Errno::AGAIN), true) => return Ok(Answer::Later),
            (result, _) => result?,
        }
        (socket.state, socket.peer_name) = (State::Connected, Some(address.shown()));
        Ok(DONE)
    }
}
