//! Leads connections and name lookups from a network namespace to the [gate](super::gate).
//!
//! A filter reports each `connect`. It decides nothing: the namespace has no route out, so a call that changes its
//! arguments meanwhile only meets the kernel's refusal.

use super::{
    address,
    caller::Caller,
    gate::{DNS_PORT, Gate, Slot, connect_at_once},
};
use rustix::{
    io::{Errno, Result},
    net::{self, SocketType, sockopt},
};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::OwnedFd,
};

const MAX_QUERY: usize = 1232;

pub(super) struct Outward {
    gate: Gate,
    /// Where the view's `/etc/resolv.conf` sends queries.
    pub(super) resolver: UdpSocket,
}

impl Outward {
    /// Both sockets are the namespace's. We own its user namespace, and so may bind a low port there.
    pub(super) fn new(tcp: OwnedFd, udp: OwnedFd, slot: Slot) -> io::Result<Self> {
        net::bind(&udp, &SocketAddr::from((Ipv4Addr::LOCALHOST, DNS_PORT)))?;
        let resolver = UdpSocket::from(udp);
        resolver.set_nonblocking(true)?;
        let gate = Gate::new(tcp, slot)?;
        Ok(Self { gate, resolver })
    }

    pub(super) fn answer_query(&self) {
        let mut query = [0; MAX_QUERY];
        if let Ok((length, client)) = self.resolver.recv_from(&mut query)
            && let Some(answer) = self.gate.answer(&query[..length])
        {
            let _ = self.resolver.send_to(&answer, client);
        }
    }

    /// `None` leaves the call to the kernel.
    pub(super) fn connect(&self, caller: &Caller<'_>) -> Option<Result<()>> {
        let name = caller.address(caller.argument(1), caller.argument(2));
        let to = address::decode(&name.ok()?).ok()?;
        let socket = || {
            let is_stream = |it: &OwnedFd| sockopt::socket_type(it) == Ok(SocketType::STREAM);
            let is_of_family =
                |it: &OwnedFd| sockopt::socket_domain(it) == Ok(address::family_of(to.ip()));
            caller.take().ok().filter(is_stream).filter(is_of_family)
        };
        let pass = |socket: &OwnedFd| match self.gate.pass(socket, to) {
            // The socket is in the network of a nested sandbox, which has its own ways or none.
            Err(Errno::CONNREFUSED | Errno::NETUNREACH) => None,
            result => Some(result),
        };
        let ip = to.ip().to_canonical();
        if !ip.is_loopback() && !ip.is_unspecified() {
            // The C library connects a UDP socket only to learn of routes, which is no attempt to report.
            let socket = socket().filter(|_| self.gate.admits(to))?;
            return pass(&socket);
        }
        let socket = self.gate.admits(to).then(socket)??;
        match connect_at_once(&socket, to).ok()? {
            (Err(Errno::CONNREFUSED | Errno::ADDRNOTAVAIL), _) => pass(&socket),
            (Err(Errno::ALREADY), true) => None,
            (Err(Errno::ALREADY), false) => Some(Err(Errno::INPROGRESS)),
            (result, _) => Some(result),
        }
    }
}
