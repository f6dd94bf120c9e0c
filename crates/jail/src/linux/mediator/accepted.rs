//! Lets a socket that a server has accepted show the port that the server asked for.
//!
//! `accept` is not reported, so we learn such a socket's inode only by asking the kernel about the
//! connection. Where it does not answer, the socket shows the host's port, which leads to the same server.

use crate::linux::address;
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

    /// One that has been accepted since: the inode of the server's end, and the name that it is to show.
    pub(super) fn take_accepted(&mut self) -> Option<(u64, SocketAddr)> {
        for _ in 0..self.0.len() {
            let connection = self.0.pop_front()?;
            match server_end(&connection) {
                None => {}
                Some((0, _)) => self.0.push_back(connection),
                Some((inode, is_ipv6)) => {
                    let Connection { server, asked, .. } = connection;
                    let named = if asked.ip().is_unspecified() {
                        server
                    } else {
                        asked
                    };
                    let ip = match named.ip().to_canonical() {
                        IpAddr::V4(ip) if is_ipv6 => ip.to_ipv6_mapped().into(),
                        ip => ip,
                    };
                    return Some((inode, SocketAddr::new(ip, asked.port())));
                }
            }
        }
        None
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
