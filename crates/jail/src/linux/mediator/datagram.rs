//! Sends a command's UDP datagrams, which its own socket cannot.

use super::{
    lookups::RESOLVER,
    ports::Protocol,
    sockets::{Kind, Sockets},
};
use crate::linux::{
    address,
    caller::{Answer, Caller},
};
use rustix::io::{Errno, Result};

const MAX_DATAGRAM: u64 = 65_527;
const MAX_PIECES: u64 = 1024;
/// Where `sendmmsg` has the length of its first message written.
const SENT_LENGTH: u64 = 56;

impl Sockets {
    /// Carries out any call that sends. On another kind of descriptor, none of them can choose where the bytes go.
    pub(super) fn send(&mut self, caller: &Caller<'_>) -> Result<Answer> {
        let is_udp = |inode: &u64| {
            let socket = self.all.get(inode);
            socket.is_some_and(|socket| socket.kind == Kind::Ip(Protocol::Udp))
        };
        let Some(inode) = caller.socket().ok().filter(is_udp) else {
            return Ok(Answer::Harmless);
        };
        let [_, first, second, _, name, length] = std::array::from_fn(|it| caller.argument(it));
        let (bytes, name, length) = match caller.number() {
            libc::SYS_write => (gather(caller, &[first, second])?, 0, 0),
            libc::SYS_sendto => (gather(caller, &[first, second])?, name, length),
            libc::SYS_writev => (gather_list(caller, first, second)?, 0, 0),
            libc::SYS_sendmmsg if caller.int(2) == 0 => return Ok(Answer::Value(0)),
            _ => match caller.words(first, 4)?[..] {
                [name, length, list, count] => (gather_list(caller, list, count)?, name, length),
                _ => return Err(Errno::FAULT),
            },
        };
        let route = match (name, length as u32) {
            (0, _) | (_, 0) => Ok(self.socket(inode)?.peer.ok_or(Errno::DESTADDRREQ)?),
            _ => {
                let asked = address::decode(&caller.address(name, length)?)?;
                let asked = self.lead_query(inode, asked)?;
                self.route(Protocol::Udp, asked)
            }
        };
        let from = self.port_of(inode, Protocol::Udp)?;
        match route {
            Ok((RESOLVER, mut client)) if self.resolves() => {
                client.set_port(self.ports.get(from)?.real);
                self.answer_query(&bytes, client)?;
            }
            // The kernel would say so a moment later. A resolver waits for seconds without it.
            Ok((port, _)) if name == 0 && self.all.values().all(|it| it.bound != Some(port)) => {
                return Err(Errno::CONNREFUSED);
            }
            Ok((_, real)) => drop(self.ports.get(from)?.send(&bytes, real)?),
            Err(Errno::CONNREFUSED) => {}
            Err(errno) => return Err(errno),
        }
        if caller.number() != libc::SYS_sendmmsg {
            return Ok(Answer::Value(bytes.len() as i64));
        }
        // The caller comes again with the rest of its messages.
        let length = (bytes.len() as u32).to_ne_bytes();
        caller.write(first.wrapping_add(SENT_LENGTH), &length)?;
        Ok(Answer::Value(1))
    }
}

fn gather_list(caller: &Caller<'_>, list: u64, count: u64) -> Result<Vec<u8>> {
    if count > MAX_PIECES {
        return Err(Errno::MSGSIZE);
    }
    gather(caller, &caller.words(list, 2 * count as usize)?)
}

/// Reads pieces, each given by its address and its length.
fn gather(caller: &Caller<'_>, pieces: &[u64]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for &[address, length] in pieces.as_chunks().0 {
        if length > MAX_DATAGRAM - bytes.len() as u64 {
            return Err(Errno::MSGSIZE);
        }
        bytes.extend(caller.read(address, length as usize)?);
    }
    Ok(bytes)
}
