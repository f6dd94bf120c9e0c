//! Answers the DNS queries that commands send to the host's name servers, since the view cannot name another.
//!
//! No query goes on. Some resolvers take an answer only from the address that they asked, so receiving is carried out here too.

use super::{
    ports::{Port, Protocol},
    sockets::Sockets,
};
use crate::linux::{
    address,
    caller::{Answer, Caller},
    gate::DNS_PORT,
};
use rustix::{
    io::{Errno, Result},
    net::{self, RecvFlags},
};
use std::net::SocketAddr;

pub(super) const RESOLVER: Port = (Protocol::Udp, DNS_PORT);
const MAX_PIECES: u64 = 8;
/// Where a `msghdr` has the length of its name, and the length of its control data with its flags after that.
const NAME_LENGTH: u64 = 8;
const CONTROL_LENGTH: u64 = 40;

impl Sockets {
    /// Whether we stand in for the name server, as we do until a command binds its port.
    pub(super) fn resolves(&self) -> bool {
        self.gate.is_some() && self.all.values().all(|it| it.bound != Some(RESOLVER))
    }

    /// The address on the sandbox's loopback that a datagram for `asked` goes to.
    pub(super) fn lead_query(&mut self, inode: u64, asked: SocketAddr) -> Result<SocketAddr> {
        if asked.port() != DNS_PORT || !self.resolves() {
            return Ok(asked);
        }
        self.ports.hold(RESOLVER)?;
        self.socket(inode)?.name_server = Some(asked);
        Ok(SocketAddr::new(
            address::loopback_like(asked.ip()),
            DNS_PORT,
        ))
    }

    pub(super) fn answer_query(&self, query: &[u8], client: SocketAddr) -> Result<()> {
        match self.gate.as_ref().and_then(|gate| gate.answer(query)) {
            Some(answer) => self.ports.get(RESOLVER)?.send(&answer, client).map(drop),
            None => Ok(()),
        }
    }

    /// Carries out `recvfrom` or `recvmsg`, if an answer of ours is next.
    pub(super) fn receive(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let socket = caller.socket().ok().and_then(|inode| self.all.get(&inode));
        let Some((socket, server)) = socket.and_then(|it| Some((it, it.name_server?))) else {
            return Ok(Answer::Harmless);
        };
        let (mut bytes, ours) = ([0; 1024], self.ports.get(RESOLVER).ok());
        let peek = RecvFlags::DONTWAIT | RecvFlags::PEEK;
        let Ok((length, _, Some(source))) = net::recvfrom(socket.copy()?, &mut bytes, peek) else {
            return Ok(Answer::Harmless);
        };
        if ours.map(|it| it.real) != Some(SocketAddr::try_from(source)?.port()) {
            return Ok(Answer::Harmless);
        }
        let [_, first, second, third, name, name_length] =
            std::array::from_fn(|it| caller.argument(it));
        let (pieces, flags, name, name_length) = match caller.number() {
            libc::SYS_recvfrom => (vec![first, second], third, name, name_length),
            _ => {
                let [name, _, list, count] = caller.words(first, 4)?[..] else {
                    return Err(Errno::FAULT);
                };
                caller.write(first.wrapping_add(CONTROL_LENGTH), &[0; 12])?;
                let pieces = caller.words(list, 2 * count.min(MAX_PIECES) as usize)?;
                (pieces, second, name, first.wrapping_add(NAME_LENGTH))
            }
        };
        let mut rest = &bytes[..length];
        for &[place, room] in pieces.as_chunks().0 {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(room as usize));
            caller.write(place, piece)?;
        }
        if name != 0 {
            caller.write_address(name, name_length, &address::encode(server))?;
        }
        if flags as i32 & libc::MSG_PEEK == 0 {
            let _ = net::recv(socket.copy()?, &mut [0], RecvFlags::DONTWAIT);
        }
        let cut = if flags as i32 & libc::MSG_TRUNC == 0 {
            rest.len()
        } else {
            0
        };
        Ok(Answer::Value((length - cut) as i64))
    }
}
