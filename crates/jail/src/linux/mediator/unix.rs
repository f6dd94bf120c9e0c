//! Binding and connecting Unix sockets, by way of [doors](super::doors).

use super::{
    doors::{Door, Name, through},
    sockets::{Sockets, State},
};
use crate::linux::{
    address,
    caller::{Answer, Caller, DONE},
    gate::at_once,
    scratch::unique_name,
};
use rustix::{
    fs,
    io::{Errno, Result},
    net::{self, AddressFamily, SocketAddrUnix},
};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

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
