//! A loopback of the sandbox's own, where there is no network namespace.
//!
//! A filter reports each call that makes, names or connects a socket. A thread makes the socket, gives
//! it to the caller and keeps a copy. It carries out `bind`, `listen` and `connect` on that copy, with an
//! address that it has read once. The kernel never goes on with one of those calls, so it does not
//! matter what the caller changes meanwhile. Data moves through the kernel as usual.
//!
//! The thread is outside the sandbox's Landlock rules. So it connects only to a [port](ports) or a
//! [Unix socket](doors) that it has itself set aside for this sandbox, or to the [gate](super::gate).

mod accepted;
mod calls;
mod datagram;
mod doors;
pub(super) mod filter;
mod ip;
mod lookups;
mod ports;
mod signals;
mod sockets;
mod unix;

pub(super) use doors::UnixAccess;

use super::{
    caller::{Answer, Caller},
    gate::{Gate, Slot},
};
use crate::{During, Result, lock, sys::notify};
use ports::Protocol;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::AddressFamily,
};
use sockets::Sockets;
use std::{
    collections::VecDeque,
    io::{self, PipeReader, PipeWriter},
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    thread,
};

/// How often to look again at a connection that the other side has no room for yet.
const RETRY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 2_000_000,
};
const MAX_UNHEARD: usize = 64;

/// The thread. It ends with the sandbox's last process, or when this is dropped.
pub(super) struct Mediator {
    /// `None` on the host's network, where only signals are reported.
    sockets: Option<Arc<Mutex<Sockets>>>,
    _stop: PipeWriter,
}

impl Mediator {
    /// `supervisor` is the process whose descendants are the sandbox.
    pub(super) fn start(
        listener: OwnedFd,
        supervisor: u32,
        unix: Option<UnixAccess>,
        gateway: Option<Slot>,
    ) -> Result<Self> {
        let gate = |slot| Gate::new(ip::make(Protocol::Tcp, AddressFamily::INET)?, slot);
        let gate = gateway.map(gate).transpose().during("listen on loopback")?;
        let sockets = unix.map(|unix| Arc::new(Mutex::new(Sockets::new(supervisor, unix, gate))));
        let (stopped, stop) = io::pipe().during("make a pipe")?;
        let server = Server {
            listener,
            supervisor,
            sockets: sockets.clone(),
            postponed: Vec::new(),
            unheard: VecDeque::new(),
        };
        // Nothing waits for it: a command can make it block, at the cost of its own network.
        thread::Builder::new()
            .name("stockade-loopback".into())
            .spawn(move || server.serve(&stopped))
            .during("start a thread")?;
        Ok(Self {
            sockets,
            _stop: stop,
        })
    }

    /// Listens on a port of the sandbox's loopback. `None` if it has none of its own.
    pub(super) fn listen(&self, port: u16) -> Option<io::Result<TcpListener>> {
        Some(lock(self.sockets.as_ref()?).listen_for_host(port))
    }

    /// Connects to the sandbox's loopback. `None` if it has none of its own.
    pub(super) fn connect(&self, address: SocketAddr) -> Option<io::Result<TcpStream>> {
        let route = lock(self.sockets.as_ref()?).route(Protocol::Tcp, address);
        Some(
            route
                .map_err(Into::into)
                .and_then(|(_, real)| TcpStream::connect(real)),
        )
    }
}

struct Server {
    listener: OwnedFd,
    supervisor: u32,
    sockets: Option<Arc<Mutex<Sockets>>>,
    postponed: Vec<libc::seccomp_notif>,
    /// Results of calls that a signal interrupted. Before Linux 5.19 such a call comes again.
    unheard: VecDeque<(libc::seccomp_notif, i64)>,
}

impl Server {
    fn serve(mut self, stopped: &PipeReader) {
        notify::block_signals();
        notify::hand_over_the_core(&self.listener);
        let mut is_connecting = false;
        loop {
            let mut ready = [
                PollFd::new(&self.listener, PollFlags::IN),
                PollFd::new(stopped, PollFlags::IN),
            ];
            let has_work = is_connecting || !self.postponed.is_empty();
            let call = match poll(&mut ready, has_work.then_some(&RETRY)) {
                Ok(0) | Err(Errno::INTR) => None,
                Ok(1) if ready[0].revents().contains(PollFlags::IN) => {
                    notify::receive(&self.listener)
                }
                _ => return,
            };
            for call in std::mem::take(&mut self.postponed).into_iter().chain(call) {
                self.answer(call);
            }
            is_connecting = self.sockets.as_ref().is_some_and(|it| lock(it).settle());
        }
    }

    fn answer(&mut self, call: libc::seccomp_notif) {
        let is_same = |(earlier, _): &(libc::seccomp_notif, i64)| {
            (earlier.pid, earlier.data.nr, earlier.data.args)
                == (call.pid, call.data.nr, call.data.args)
        };
        let earlier = self.unheard.iter().position(is_same);
        let caller = Caller::new(&self.listener, &call);
        let answer = match earlier.and_then(|index| self.unheard.remove(index)) {
            Some((_, value)) => Ok(Answer::Value(value)),
            None => self.carry_out(&caller),
        };
        let result = match answer {
            Ok(Answer::Given) => return,
            Ok(Answer::Later) if caller.is_signalled() => Some(Err(Errno::INTR)),
            Ok(Answer::Later) => return self.postponed.push(call),
            Ok(Answer::Harmless) => None,
            Ok(Answer::Value(value)) => Some(Ok(value)),
            Err(errno) => Some(Err(errno)),
        };
        if let (false, Some(Ok(value))) = (notify::answer(&self.listener, call.id, result), result)
        {
            self.unheard.push_front((call, value));
            self.unheard.truncate(MAX_UNHEARD);
        }
    }

    fn carry_out(&self, caller: &Caller<'_>) -> rustix::io::Result<Answer> {
        if let Some(answer) = signals::judge(caller, self.supervisor) {
            return answer;
        }
        let mut sockets = lock(self.sockets.as_ref().ok_or(Errno::NOSYS)?);
        if let libc::SYS_socket | libc::SYS_bind | libc::SYS_listen | libc::SYS_connect =
            caller.number()
        {
            sockets.make_room()?;
        }
        match caller.number() {
            libc::SYS_socket => sockets.make(caller),
            libc::SYS_bind => sockets.bind(caller),
            libc::SYS_listen => sockets.listen(caller),
            libc::SYS_connect => sockets.connect(caller),
            libc::SYS_getsockname | libc::SYS_getpeername => sockets.tell_name(caller),
            libc::SYS_recvfrom | libc::SYS_recvmsg => sockets.receive(caller),
            _ => sockets.send(caller),
        }
    }
}
