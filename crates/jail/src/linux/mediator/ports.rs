//! The host's ports that stand for the sandbox's.
//!
//! Each is *held* by a socket of ours that is bound to it on every address and is never read. While
//! that lives, no socket but the sandbox's can be bound there, unless a program of the host asks for that very port in the
//! microseconds of a [shared](Held::sharing) call. So a connection to a held port reaches
//! the sandbox or nobody, whenever the sandbox closes its listener.
//!
//! A port that a command names gets whichever port of the host is free. One that it leaves to the kernel
//! has the same number on both sides.

use rustix::{
    io::{Errno, Result},
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
};
use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub(super) fn socket(self, family: AddressFamily) -> Result<OwnedFd> {
        let kind = match self {
            Self::Tcp => SocketType::STREAM,
            Self::Udp => SocketType::DGRAM,
        };
        net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
    }
}

/// A port as the sandbox numbers it.
pub(super) type Port = (Protocol, u16);

pub(super) struct Held {
    /// Its number on the host.
    pub(super) real: u16,
    holder: OwnedFd,
    is_ipv6: bool,
}

impl Held {
    fn new(protocol: Protocol) -> Result<Self> {
        let (holder, any) = match protocol.socket(AddressFamily::INET6) {
            Ok(holder) => {
                sockopt::set_ipv6_v6only(&holder, false)?;
                (holder, IpAddr::from(Ipv6Addr::UNSPECIFIED))
            }
            Err(Errno::AFNOSUPPORT) => {
                let holder = protocol.socket(AddressFamily::INET)?;
                (holder, Ipv4Addr::UNSPECIFIED.into())
            }
            Err(errno) => return Err(errno),
        };
        net::bind(&holder, &SocketAddr::new(any, 0))?;
        Ok(Self {
            real: SocketAddr::try_from(net::getsockname(&holder)?)?.port(),
            holder,
            is_ipv6: any.is_ipv6(),
        })
    }

    /// Lets `socket` share the port for one `bind` or `listen`. Another socket of the sandbox conflicts with it as usual.
    pub(super) fn sharing(&self, socket: &OwnedFd, call: impl Fn() -> Result<()>) -> Result<()> {
        let was = sockopt::socket_reuseaddr(socket)?;
        sockopt::set_socket_reuseaddr(socket, true)?;
        let result = sockopt::set_socket_reuseaddr(&self.holder, true).and_then(|()| call());
        sockopt::set_socket_reuseaddr(&self.holder, false)?;
        sockopt::set_socket_reuseaddr(socket, was).and(result)
    }

    /// Sends a datagram from this port.
    pub(super) fn send(&self, bytes: &[u8], to: SocketAddr) -> Result<usize> {
        let ip = match to.ip() {
            IpAddr::V4(ip) if self.is_ipv6 => ip.to_ipv6_mapped().into(),
            ip => ip,
        };
        let to = SocketAddr::new(ip, to.port());
        net::sendto(&self.holder, bytes, net::SendFlags::DONTWAIT, &to)
    }
}

#[derive(Default)]
pub(super) struct Ports(pub(super) BTreeMap<Port, Held>);

impl Ports {
    /// Holds a port unless it is held already. Number 0 asks for a free one.
    pub(super) fn hold(&mut self, (protocol, number): Port) -> Result<Port> {
        while !self.0.contains_key(&(protocol, number)) {
            let held = Held::new(protocol)?;
            let port = (protocol, if number == 0 { held.real } else { number });
            if let std::collections::btree_map::Entry::Vacant(free) = self.0.entry(port) {
                free.insert(held);
                return Ok(port);
            }
        }
        Ok((protocol, number))
    }

    /// The held port that a command means. It sees a port's real number as the source of a datagram.
    pub(super) fn find(&self, port: Port) -> Option<Port> {
        let is_alias = |(key, held): &(&Port, &Held)| (key.0, held.real) == port;
        let found = self.0.get_key_value(&port);
        Some(*found.or_else(|| self.0.iter().find(is_alias))?.0)
    }

    pub(super) fn get(&self, port: Port) -> Result<&Held> {
        self.0.get(&port).ok_or(Errno::ADDRNOTAVAIL)
    }
}
