//! Binding, listening and connecting, for TCP and UDP.

use super::{
    ports::{Port, Protocol},
    sockets::{Kind, Socket, Sockets, State},
};
use crate::{
    linux::{
        address::{self, on_loopback},
        caller::{Answer, DONE},
        gate::connect_at_once,
    },
    sys::sockets::keep_to_loopback,
};
use rustix::{
    fs,
    io::{Errno, Result},
    net::{self, AddressFamily, Shutdown, sockopt},
};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::fd::OwnedFd,
};

/// A socket that no packet reaches or leaves but through the loopback interface. Undoing that takes a capability.
pub(super) fn make(protocol: Protocol, family: AddressFamily) -> Result<OwnedFd> {
    let made = protocol.socket(family)?;
    keep_to_loopback(&made)?;
    if protocol == Protocol::Udp {
        // It can never send again, so every datagram goes through us. The kernel does this and then reports an error.
        match net::shutdown(&made, Shutdown::Write) {
            Ok(()) | Err(Errno::NOTCONN) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(made)
}

/// The name to show, if it is not the real one.
fn shown(asked: SocketAddr, real: SocketAddr) -> Option<Vec<u8>> {
    let is_same =
        asked.port() == real.port() && (asked.ip() == real.ip() || asked.ip().is_unspecified());
    let ip = if asked.ip().is_unspecified() {
        real.ip()
    } else {
        asked.ip()
    };
    (!is_same).then(|| address::encode(SocketAddr::new(ip, asked.port())))
}

impl Sockets {
    pub(super) fn bind_ip(
        &mut self,
        inode: u64,
        protocol: Protocol,
        asked: SocketAddr,
    ) -> Result<()> {
        let ip = match asked.ip() {
            ip if ip.is_unspecified() => ip,
            ip => on_loopback(ip).ok_or(Errno::ADDRNOTAVAIL)?,
        };
        self.socket(inode)?.copy()?;
        let port = self.ports.hold((protocol, asked.port()))?;
        self.release_closed(port);
        let held = self.ports.get(port)?;
        let (real, socket) = (SocketAddr::new(ip, held.real), self.all.get_mut(&inode));
        let socket = socket.ok_or(Errno::INVAL)?;
        let copy = socket.copy()?;
        held.sharing(copy, || net::bind(copy, &real))?;
        socket.bound = Some(port);
        socket.name = shown(SocketAddr::new(asked.ip(), port.1), real);
        Ok(())
    }

    /// Our copy of a socket that was bound and then closed would keep its port in use.
    fn release_closed(&mut self, port: Port) {
        let is_in_the_way = |socket: &Socket| socket.bound == Some(port) && socket.copy().is_ok();
        if self.all.values().any(is_in_the_way) {
            let open = self.search();
            self.all
                .retain(|inode, socket| !is_in_the_way(socket) || open.contains(inode));
        }
    }

    /// The port of a socket, which gets a free one if it has none.
    pub(super) fn port_of(&mut self, inode: u64, protocol: Protocol) -> Result<Port> {
        let socket = self.socket(inode)?;
        if socket.bound.is_none() {
            let unbound = SocketAddr::try_from(net::getsockname(socket.copy()?)?)?;
            self.bind_ip(inode, protocol, SocketAddr::new(unbound.ip(), 0))?;
        }
        self.socket(inode)?.bound.ok_or(Errno::INVAL)
    }

    pub(super) fn listen_ip(&mut self, inode: u64, backlog: i32) -> Result<()> {
        let port = self.port_of(inode, Protocol::Tcp)?;
        let copy = self.all.get(&inode).ok_or(Errno::INVAL)?.copy()?;
        self.ports
            .get(port)?
            .sharing(copy, || net::listen(copy, backlog))
    }

    /// Where on the host an address of the sandbox is. Only a port that we hold is anywhere.
    pub(super) fn route(
        &self,
        protocol: Protocol,
        asked: SocketAddr,
    ) -> Result<(Port, SocketAddr)> {
        let ip = on_loopback(asked.ip()).ok_or(Errno::NETUNREACH)?;
        let port = self.ports.find((protocol, asked.port()));
        let port = port.ok_or(Errno::CONNREFUSED)?;
        Ok((port, SocketAddr::new(ip, self.ports.get(port)?.real)))
    }

    pub(super) fn connect_tcp(&mut self, inode: u64, asked: SocketAddr) -> Result<Answer> {
        let socket = self.all.get(&inode).ok_or(Errno::INVAL)?;
        let (is_new, (port, real)) = match (&socket.state, socket.peer) {
            (State::Connecting(_), Some(peer)) => (false, peer),
            _ => match self.route(Protocol::Tcp, asked) {
                Ok(route) => (true, route),
                Err(refusal) => return self.connect_outward(inode, asked, refusal),
            },
        };
        let (State::Open(copy) | State::Connecting(copy)) = &socket.state else {
            return Err(Errno::ISCONN);
        };
        let (result, blocks) = connect_at_once(copy, real)?;
        let peer_name = shown(asked, real);
        if is_new && peer_name.is_some() && matches!(result, Ok(()) | Err(Errno::ALREADY)) {
            let client = SocketAddr::try_from(net::getsockname(copy)?)?;
            self.unaccepted.expect(client, real, asked);
        }
        let socket = self.socket(inode)?;
        socket.state = match (
            std::mem::replace(&mut socket.state, State::Connected),
            result,
        ) {
            (State::Open(copy) | State::Connecting(copy), Err(Errno::ALREADY)) => {
                State::Connecting(copy)
            }
            (State::Open(copy) | State::Connecting(copy), Err(_)) => State::Open(copy),
            _ => State::Connected,
        };
        if matches!(result, Ok(()) | Err(Errno::ALREADY)) && is_new {
            (socket.peer, socket.peer_name) = (Some((port, real)), peer_name);
        }
        match result {
            Ok(()) if socket.bound.is_none() && socket.peer_name.is_none() => {
                self.all.remove(&inode);
                Ok(DONE)
            }
            Err(Errno::ALREADY) => {
                if !self.connecting.contains(&inode) {
                    self.connecting.push(inode);
                }
                match (blocks, is_new) {
                    (true, _) => Ok(Answer::Later),
                    (false, true) => Err(Errno::INPROGRESS),
                    (false, false) => Err(Errno::ALREADY),
                }
            }
            result => result.map(|()| DONE),
        }
    }

    fn connect_outward(&mut self, inode: u64, asked: SocketAddr, refusal: Errno) -> Result<Answer> {
        let gate = self.gate.as_ref().filter(|gate| gate.admits(asked));
        let socket = self.all.get_mut(&inode).ok_or(Errno::INVAL)?;
        gate.ok_or(refusal)?.pass(socket.copy()?, asked)?;
        (socket.state, socket.peer_name) = (State::Connected, Some(address::encode(asked)));
        Ok(DONE)
    }

    /// The kernel learns the peer only so that it takes datagrams from nobody else.
    pub(super) fn connect_udp(&mut self, inode: u64, name: &[u8]) -> Result<()> {
        if address::family(name) == AddressFamily::UNSPEC {
            let socket = self.socket(inode)?;
            (socket.peer, socket.peer_name) = (None, None);
            // The kernel forgets the interface with the peer.
            return net::connect_unspec(socket.copy()?)
                .and_then(|()| keep_to_loopback(socket.copy()?));
        }
        let named = address::decode(name)?;
        let mut asked = self.lead_query(inode, named)?;
        on_loopback(asked.ip()).ok_or(Errno::NETUNREACH)?;
        self.port_of(inode, Protocol::Udp)?;
        // The server may start later.
        if self.ports.find((Protocol::Udp, asked.port())).is_none() {
            asked.set_port(self.ports.hold((Protocol::Udp, asked.port()))?.1);
        }
        let (port, real) = self.route(Protocol::Udp, asked)?;
        let socket = self.socket(inode)?;
        net::connect(socket.copy()?, &real)?;
        let named = SocketAddr::new(named.ip(), asked.port());
        (socket.peer, socket.peer_name) = (Some((port, real)), shown(named, real));
        Ok(())
    }

    /// A listener of this process on a port of the sandbox.
    pub(super) fn listen_for_host(&mut self, port: u16) -> io::Result<TcpListener> {
        let listener = make(Protocol::Tcp, AddressFamily::INET)?;
        sockopt::set_socket_reuseaddr(&listener, true)?;
        let (inode, copy) = (fs::fstat(&listener)?.st_ino, listener.try_clone()?);
        let socket = Socket::new(Kind::Ip(Protocol::Tcp), State::Open(copy));
        self.all.insert(inode, socket);
        self.bind_ip(inode, Protocol::Tcp, (Ipv4Addr::LOCALHOST, port).into())
            .and_then(|()| self.listen_ip(inode, 1024))
            .inspect_err(|_| drop(self.all.remove(&inode)))?;
        self.socket(inode)?.state = State::Ours;
        Ok(listener.into())
    }
}
