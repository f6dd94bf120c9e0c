//! Reads each reported call on a socket, and has it carried out for that kind of socket.

use super::{
    filter::DATAGRAM_NUMBERS,
    ip,
    ports::Protocol,
    sockets::{Kind, Socket, Sockets, State},
};
use crate::linux::{
    address,
    caller::{Answer, Caller, DONE},
};
use rustix::{
    fs::{self, OFlags},
    io::{Errno, Result},
    net::{self, AddressFamily, SocketFlags, SocketType, netlink::SocketAddrNetlink},
};
use std::os::fd::AsFd;

impl Sockets {
    pub(super) fn make(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let (family, asked, protocol) = (caller.int(0), caller.int(1), caller.int(2));
        let plain = asked & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        let other = |family, kind| net::socket_with(family, kind, SocketFlags::CLOEXEC, None);
        let ip = |protocol| {
            let made = ip::make(protocol, AddressFamily::from_raw(family as u16))?;
            Ok((made, Some(Kind::Ip(protocol))))
        };
        let (made, kind) = match (family, plain, protocol) {
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {
                ip(Protocol::Tcp)?
            }
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                ip(Protocol::Udp)?
            }
            // A datagram can be sent to any path, in a call that no filter can read.
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, 0) => {
                let made = other(AddressFamily::UNIX, SocketType::from_raw(plain as u32))?;
                (made, Some(Kind::Unix))
            }
            // It lists the interfaces. The kernel changes nothing for a sender without capabilities.
            (libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_DGRAM, libc::NETLINK_ROUTE) => {
                let made = other(AddressFamily::NETLINK, SocketType::RAW)?;
                net::bind(&made, &SocketAddrNetlink::new(0, 0))?;
                (made, None)
            }
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        if asked & libc::SOCK_NONBLOCK != 0 {
            fs::fcntl_setfl(&made, OFlags::NONBLOCK)?;
        }
        let inode = fs::fstat(&made)?.st_ino;
        let give = |number| caller.give(made.as_fd(), number, asked & libc::SOCK_CLOEXEC != 0);
        let number = (kind == Some(Kind::Ip(Protocol::Udp))).then(|| datagram_number(caller));
        let answer = match number.flatten() {
            Some(number) => give(Some(number)).or_else(|_| give(None))?,
            None => give(None)?,
        };
        if let Some(kind) = kind {
            self.all.insert(inode, Socket::new(kind, State::Open(made)));
        }
        Ok(answer)
    }

    pub(super) fn bind(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let inode = caller.socket()?;
        let name = caller.address(caller.argument(1), caller.argument(2))?;
        match self.all.get(&inode).map(|socket| socket.kind) {
            Some(Kind::Ip(protocol)) => self.bind_ip(inode, protocol, address::decode(&name)?)?,
            Some(Kind::Unix) => self.bind_unix(caller, inode, &name)?,
            // It was bound when it was made.
            None if address::family(&name) == AddressFamily::NETLINK => {}
            None => return Err(Errno::INVAL),
        }
        Ok(DONE)
    }

    pub(super) fn listen(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let (inode, backlog) = (caller.socket()?, caller.int(1));
        caller.confirm()?;
        let socket = self.socket(inode)?;
        match (socket.kind, &socket.state) {
            (_, State::Listening) => {}
            (Kind::Unix, _) => net::listen(socket.copy()?, backlog)?,
            (Kind::Ip(Protocol::Tcp), _) => self.listen_ip(inode, backlog)?,
            (Kind::Ip(Protocol::Udp), _) => return Err(Errno::OPNOTSUPP),
        }
        self.socket(inode)?.state = State::Listening;
        Ok(DONE)
    }

    pub(super) fn connect(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let inode = caller.socket()?;
        let name = caller.address(caller.argument(1), caller.argument(2))?;
        match self.all.get(&inode).map(|it| (it.kind, &it.state)) {
            Some((Kind::Ip(Protocol::Udp), _)) => self.connect_udp(inode, &name).map(|()| DONE),
            Some((Kind::Ip(_), State::Open(_) | State::Connecting(_))) => {
                self.connect_tcp(inode, address::decode(&name)?)
            }
            Some((Kind::Unix, State::Open(_))) => self.connect_unix(caller, inode, &name),
            _ => Err(Errno::ISCONN),
        }
    }

    /// Answers `getsockname` or `getpeername`.
    pub(super) fn tell_name(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let Ok(inode) = caller.socket() else {
            return Ok(Answer::Harmless);
        };
        let name = match caller.number() {
            libc::SYS_getpeername => self.all.get(&inode).and_then(|it| it.peer_name.as_ref()),
            _ => {
                while !self.all.contains_key(&inode)
                    && let Some((found, name)) = self.unaccepted.take_accepted()
                {
                    let mut socket = Socket::new(Kind::Ip(Protocol::Tcp), State::Connected);
                    socket.name = Some(address::encode(name));
                    // For a connection that has ended, the kernel answers with the listener.
                    self.all.entry(found).or_insert(socket);
                }
                self.all.get(&inode).and_then(|it| it.name.as_ref())
            }
        };
        let Some(name) = name else {
            return Ok(Answer::Harmless);
        };
        caller.write_address(caller.argument(1), caller.argument(2), name)?;
        Ok(DONE)
    }
}

/// A free number among those on which the filter reports every way to send. `None` if the caller may
/// be about to take it itself.
fn datagram_number(caller: &Caller<'_>) -> Option<u32> {
    let is_free = |number: &u32| {
        fs::lstat(caller.path(format_args!("fd/{number}"))).err() == Some(Errno::NOENT)
    };
    let mut roomy = DATAGRAM_NUMBERS
        .into_iter()
        .filter(|range| is_free(&(range.start - 1)));
    roomy.find_map(|mut range| range.find(is_free))
}
