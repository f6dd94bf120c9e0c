//! The sockets that were made for a sandbox, and when we let go of them.

use super::{
    accepted::Unaccepted,
    doors::{Doors, UnixAccess},
    ports::{Port, Ports, Protocol},
};
use crate::{
    files::entries,
    linux::{
        caller::socket_inode,
        gate::Gate,
        usage::{Family, descendants},
    },
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, OFlags},
    io::{Errno, Result},
    process::{Resource, getrlimit},
};
use std::{
    collections::{HashMap, HashSet},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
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
    /// The name server that it last asked, and that we stand in for.
    pub(super) name_server: Option<std::net::SocketAddr>,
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
            name_server: None,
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
    pub(super) gate: Option<Gate>,
    pub(super) unaccepted: Unaccepted,
    pub(super) connecting: Vec<u64>,
    /// The size at which to search for closed sockets next.
    threshold: usize,
}

impl Sockets {
    pub(super) fn new(supervisor: u32, unix: UnixAccess, gate: Option<Gate>) -> Self {
        Self {
            supervisor,
            all: HashMap::new(),
            ports: Ports::default(),
            doors: Doors::new(unix),
            gate,
            unaccepted: Unaccepted::default(),
            connecting: Vec::new(),
            threshold: SLACK,
        }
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
        open_in(Family::of(self.supervisor).members)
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
        // The quicker search serves here, since a socket must be missed twice.
        let open = open_in(descendants(self.supervisor));
        self.all.retain(|inode, socket| {
            let is_missed = !open.contains(inode) && !matches!(socket.state, State::Ours);
            let was_missed = std::mem::replace(&mut socket.is_missed, is_missed);
            // The kernel sends its first packet again, so the port must stay held.
            !(is_missed && was_missed) || self.connecting.contains(inode)
        });
        let used = self.all.values();
        let used = used.flat_map(|it| {
            let resolver = it.name_server.map(|server| (Protocol::Udp, server.port()));
            [it.bound, it.peer.map(|(port, _)| port), resolver]
        });
        let used: std::collections::BTreeSet<_> = used.flatten().collect();
        self.ports.0.retain(|port, _| used.contains(port));
        self.doors.retain(|inode| self.all.contains_key(&inode));
    }
}

/// The inodes of the sockets that these processes have open.
fn open_in(processes: Vec<u32>) -> HashSet<u64> {
    let links = (processes.into_iter()).flat_map(|pid| entries(format!("/proc/{pid}/fd")));
    let targets = links.filter_map(|link| std::fs::read_link(link.path()).ok());
    targets
        .filter_map(|target| socket_inode(target.as_os_str().as_bytes()))
        .collect()
}
