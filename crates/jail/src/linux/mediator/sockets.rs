//! The sockets that were made for a sandbox, and what it is told about them.

use super::{
    accepted::Unaccepted,
    address,
    caller::{Answer, Caller, DONE, socket_inode},
    filter::DATAGRAM_NUMBERS,
    ip,
    ports::{Port, Ports, Protocol},
    unix::{Doors, UnixAccess},
};
use crate::{files::entries, linux::usage::Family};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, OFlags},
    io::{Errno, Result},
    net::{self, AddressFamily, SocketFlags, SocketType, netlink::SocketAddrNetlink},
    process::{Resource, getrlimit},
};
use std::{
    collections::{HashMap, HashSet},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
};

/// The most descriptors that one sandbox can make this process hold, and at most half of its limit.
const MAX_DESCRIPTORS: usize = 4096;
/// How much may be added before the first search for closed sockets.
const SLACK: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ip(Protocol),
    Unix,
}

/// We let go of our copy as soon as we can, so that the command's `close` really closes it.
pub(super) enum State {
    /// It is new or bound. A datagram socket stays so.
    Open(OwnedFd),
    Connecting(OwnedFd),
    Connected,
    Listening,
    /// A listener of this process, which no search would find.
    Ours,
}

pub(super) struct Socket {
    pub(super) kind: Kind,
    pub(super) state: State,
    pub(super) bound: Option<Port>,
    /// The port that it is connected to, and the address on the host.
    pub(super) peer: Option<(Port, std::net::SocketAddr)>,
    /// What `getsockname` says, where the kernel would say something else.
    pub(super) name: Option<Vec<u8>>,
    /// The same for `getpeername`.
    pub(super) peer_name: Option<Vec<u8>>,
    /// Whether the last search missed it. One can miss a socket on its way between two processes.
    is_missed: bool,
}

impl Socket {
    pub(super) fn new(kind: Kind, state: State) -> Self {
        Self {
            kind,
            state,
            bound: None,
            peer: None,
            name: None,
            peer_name: None,
            is_missed: false,
        }
    }

    /// Our copy, while it can be bound, made to listen, or connected.
    pub(super) fn copy(&self) -> Result<&OwnedFd> {
        match &self.state {
            State::Open(copy) => Ok(copy),
            _ => Err(Errno::INVAL),
        }
    }
}

pub(super) struct Sockets {
    supervisor: u32,
    /// By inode.
    pub(super) all: HashMap<u64, Socket>,
    pub(super) ports: Ports,
    pub(super) doors: Doors,
    pub(super) unaccepted: Unaccepted,
    pub(super) connecting: Vec<u64>,
    /// The size at which to search for closed sockets next.
    threshold: usize,
}

impl Sockets {
    pub(super) fn new(supervisor: u32, unix: UnixAccess) -> Self {
        Self {
            supervisor,
            all: HashMap::new(),
            ports: Ports::default(),
            doors: Doors::new(unix),
            unaccepted: Unaccepted::default(),
            connecting: Vec::new(),
            threshold: SLACK,
        }
    }

    pub(super) fn make(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        self.make_room()?;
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
        self.make_room()?;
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
        self.make_room()?;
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
        self.make_room()?;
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
                self.find_accepted(inode);
                self.all.get(&inode).and_then(|it| it.name.as_ref())
            }
        };
        let Some(name) = name else {
            return Ok(Answer::Harmless);
        };
        let room = caller.read(caller.argument(2), 4)?;
        let room = i32::from_ne_bytes(room.try_into().map_err(|_| Errno::FAULT)?);
        let room = usize::try_from(room).map_err(|_| Errno::INVAL)?;
        caller.write(caller.argument(1), &name[..room.min(name.len())])?;
        caller.write(caller.argument(2), &(name.len() as u32).to_ne_bytes())?;
        Ok(DONE)
    }

    pub(super) fn socket(&mut self, inode: u64) -> Result<&mut Socket> {
        self.all.get_mut(&inode).ok_or(Errno::INVAL)
    }

    /// Lets go of the connections that have been made or refused since. Says whether any is left.
    pub(super) fn settle(&mut self) -> bool {
        self.connecting.retain(|inode| {
            let Some(socket) = self.all.get_mut(inode) else {
                return false;
            };
            let State::Connecting(copy) = &socket.state else {
                return false;
            };
            let mut ready = [PollFd::new(copy, PollFlags::OUT)];
            let is_done = poll(&mut ready, Some(&Timespec::default())) == Ok(1);
            // A caller that blocks is still to hear the result.
            let is_awaited = !fs::fcntl_getfl(copy).is_ok_and(|it| it.contains(OFlags::NONBLOCK));
            if is_done && !is_awaited {
                socket.state = State::Connected;
            }
            !is_done
        });
        !self.connecting.is_empty()
    }

    /// The sockets that the sandbox's processes have open. We are not told when one is closed.
    pub(super) fn search(&self) -> HashSet<u64> {
        let folders = Family::of(self.supervisor).members.into_iter();
        let links = folders.flat_map(|pid| entries(format!("/proc/{pid}/fd")));
        let targets = links.filter_map(|link| std::fs::read_link(link.path()).ok());
        targets
            .filter_map(|target| socket_inode(target.as_os_str().as_bytes()))
            .collect()
    }

    /// Forgets closed sockets now and then, and bounds the descriptors that the rest cost us.
    pub(super) fn make_room(&mut self) -> Result<()> {
        let size = |this: &Self| this.all.len() + this.ports.0.len() + this.doors.len();
        if size(self) < self.threshold {
            return Ok(());
        }
        let half = getrlimit(Resource::Nofile).current.map(|limit| limit / 2);
        let most = half.map_or(MAX_DESCRIPTORS, |half| MAX_DESCRIPTORS.min(half as usize));
        for _ in 0..2 {
            self.forget_closed();
            let has_copy = |it: &&Socket| matches!(it.state, State::Open(_) | State::Connecting(_));
            let copies = self.all.values().filter(has_copy).count();
            let free = most.saturating_sub(copies + self.ports.0.len() + self.doors.len());
            if free > 0 {
                let in_use = self.all.values().filter(|it| !it.is_missed).count();
                self.threshold = size(self) + free.min(in_use.max(SLACK));
                return Ok(());
            }
        }
        self.threshold = 0;
        Err(Errno::NFILE)
    }

    fn forget_closed(&mut self) {
        let open = self.search();
        self.all.retain(|inode, socket| {
            let is_missed = !open.contains(inode) && !matches!(socket.state, State::Ours);
            let was_missed = std::mem::replace(&mut socket.is_missed, is_missed);
            // The kernel sends its first packet again, so the port must stay held.
            !(is_missed && was_missed) || self.connecting.contains(inode)
        });
        let used = self.all.values();
        let used = used.flat_map(|it| [it.bound, it.peer.map(|(port, _)| port)]);
        let used: std::collections::BTreeSet<_> = used.flatten().collect();
        self.ports.0.retain(|port, _| used.contains(port));
        self.doors.retain(|inode| self.all.contains_key(&inode));
    }
}

/// A free number among those on which the filter reports every way to send. `None` if the caller may
/// be about to take it itself.
fn datagram_number(caller: &Caller<'_>) -> Option<u32> {
    let is_free = |number: &u32| {
        fs::lstat(caller.path(format_args!("fd/{number}"))).err() == Some(Errno::NOENT)
    };
    let is_roomy = is_free(&(DATAGRAM_NUMBERS.start - 1));
    DATAGRAM_NUMBERS.filter(|_| is_roomy).find(is_free)
}

/// Makes a call on a socket without waiting. Also says whether the command's own call would wait.
pub(super) fn at_once(copy: &OwnedFd, call: impl Fn() -> Result<()>) -> Result<(Result<()>, bool)> {
    let flags = fs::fcntl_getfl(copy)?;
    if flags.contains(OFlags::NONBLOCK) {
        return Ok((call(), false));
    }
    fs::fcntl_setfl(copy, flags | OFlags::NONBLOCK)?;
    let result = call();
    fs::fcntl_setfl(copy, flags).map(|()| (result, true))
}
