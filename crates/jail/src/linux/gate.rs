//! Hands a command's connection to the [`Gateway`].
//!
//! The command's own socket is connected to a listener of ours on loopback, so it keeps its options and its place in any poll set.

use crate::Gateway;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, OFlags},
    io::{Errno, Result},
    net::{self, AddressFamily, sockopt},
};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

/// The port on which a resolver is asked.
pub(super) const DNS_PORT: u16 = 53;
/// A connection over loopback is nearly always there when `connect` returns.
const PATIENCE: Duration = Duration::from_secs(2);

/// Empty until the owner of a started sandbox has a gateway to give.
pub(super) type Slot = Arc<OnceLock<Box<dyn Gateway>>>;

pub(super) struct Gate {
    listener: TcpListener,
    port: u16,
    slot: Slot,
}

impl Gate {
    /// `socket` is an unbound TCP socket of the network that commands' sockets are in.
    pub(super) fn new(socket: OwnedFd, slot: Slot) -> io::Result<Self> {
        let listener = crate::tcp::listen(socket, 0)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            slot,
        })
    }

    pub(super) fn admits(&self, to: SocketAddr) -> bool {
        self.slot.get().is_some_and(|it| it.admits(plain(to)))
    }

    pub(super) fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.slot.get()?.answer(query)
    }

    /// Connects a command's socket, and gives the other end to the gateway.
    pub(super) fn pass(&self, socket: &OwnedFd, to: SocketAddr) -> Result<()> {
        let gateway = self.slot.get().ok_or(Errno::NETUNREACH)?;
        let mut gate = SocketAddr::from((Ipv4Addr::LOCALHOST, self.port));
        if sockopt::socket_domain(socket)? == AddressFamily::INET6 {
            // It fails on a socket that is in use, and then so does `connect`.
            let _ = sockopt::set_ipv6_v6only(socket, false);
            gate.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        // Others can connect to the listener too, and must not fill its queue.
        self.accept_from(None, Duration::ZERO);
        let is_pending = match connect_at_once(socket, gate)?.0 {
            Err(Errno::ALREADY) => true,
            result => result.map(|()| false)?,
        };
        let client = plain(net::getsockname(socket)?.try_into()?);
        let far_end = self.accept_from(Some(client), PATIENCE);
        let far_end = far_end.ok_or(Errno::TIMEDOUT)?;
        if is_pending {
            // The kernel counts the socket as connected only after a call that says so.
            let _ = connect_at_once(socket, gate);
        }
        gateway.carry(far_end, plain(to));
        Ok(())
    }

    /// Closes every connection that has arrived before the client's.
    fn accept_from(&self, client: Option<SocketAddr>, patience: Duration) -> Option<TcpStream> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            // Accepting nothing costs several times as much as this look.
            let left = Timespec::try_from(patience.saturating_sub(began.elapsed())).ok()?;
            let mut ready = [PollFd::new(&self.listener, PollFlags::IN)];
            if poll(&mut ready, Some(&left)) == Ok(0) {
                break;
            }
            match self.listener.accept() {
                Ok((stream, peer)) if Some(peer) == client => return Some(stream),
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => break,
                _ => {}
            }
        }
        None
    }
}

/// With an IPv4 address as itself, though an IPv6 socket named it.
fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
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

/// As [`at_once`], for `connect`. On loopback the first call has nearly always made the connection, and the second says so.
pub(super) fn connect_at_once(copy: &OwnedFd, to: SocketAddr) -> Result<(Result<()>, bool)> {
    at_once(copy, || match net::connect(copy, &to) {
        Err(Errno::INPROGRESS) => net::connect(copy, &to),
        result => result,
    })
}
