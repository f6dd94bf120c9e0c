//! Lets a socket that a server has accepted show the port that the server asked for.
//!
//! `accept` is not reported, so we learn such a socket's inode only by asking the kernel about the
//! connection. Where it does not answer, the socket shows the host's port, which leads to the same server.

use super::{
    address,
    ports::Protocol,
    sockets::{Kind, Socket, Sockets, State},
};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
};

const MAX_REMEMBERED: usize = 1024;

struct Connection {
    client: SocketAddr,
    server: SocketAddr,
    asked: SocketAddr,
}

/// Connections whose other end we have not met yet, the newest last.
#[derive(Default)]
pub(super) struct Unaccepted(VecDeque<Connection>);

impl Unaccepted {
    pub(super) fn expect(&mut self, client: SocketAddr, server: SocketAddr, asked: SocketAddr) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Connection {
            client,
            server,
            asked,
        });
    }
}

impl Sockets {
    /// Looks among those connections for the one that this socket was accepted from.
    pub(super) fn find_accepted(&mut self, inode: u64) {
        self.unaccepted.0.retain(|connection| {
            if self.all.contains_key(&inode) {
                return true;
            }
            let Some((found, is_ipv6)) = server_end(connection) else {
                return false;
            };
            if found == 0 {
                return true;
            }
            let asked = connection.asked.ip();
            let ip = if asked.is_unspecified() {
                connection.server.ip()
            } else {
                asked
            };
            let ip = match ip.to_canonical() {
                IpAddr::V4(ip) if is_ipv6 => ip.to_ipv6_mapped().into(),
                ip => ip,
            };
            // For a connection that has ended, the kernel answers with the listener.
            self.all.entry(found).or_insert_with(|| {
                let mut socket = Socket::new(Kind::Ip(Protocol::Tcp), State::Connected);
                socket.name = Some(address::encode((ip, connection.asked.port()).into()));
                socket
            });
            false
        });
    }
}

/// The inode of the server's end, which is 0 until it is accepted, and whether that is an IPv6 socket.
fn server_end(connection: &Connection) -> Option<(u64, bool)> {
    const BY_FAMILY: u16 = 20;
    const REQUEST: u16 = 1;
    const LOOPBACK: u32 = 1;
    const INODE_AT: usize = 84;
    let padded = |end: SocketAddr| match end.ip().to_canonical() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let Connection { client, server, .. } = *connection;
    let family = address::family_of(server.ip().to_canonical()).as_raw() as u8;
    // An nlmsghdr and an inet_diag_req_v2, with every state and no cookie.
    let request = [
        &72u32.to_ne_bytes()[..],
        &BY_FAMILY.to_ne_bytes(),
        &REQUEST.to_ne_bytes(),
        &[0; 8],
        &[family, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &server.port().to_be_bytes(),
        &client.port().to_be_bytes(),
        &padded(server),
        &padded(client),
        &LOOPBACK.to_ne_bytes(),
        &[0xff; 8],
    ];
    let (kind, protocol) = (SocketType::RAW, Some(netlink::SOCK_DIAG));
    let kernel =
        net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut answer = [0; 256];
    net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;
    let inode = u32::from_ne_bytes(*answer[INODE_AT..].first_chunk()?);
    (answer[4..6] == BY_FAMILY.to_ne_bytes())
        .then_some((inode.into(), answer[16] == libc::AF_INET6 as u8))
}
