//! A running sandbox of any confining backend.

use super::{
    attendant::Attendant,
    cgroup::Cgroups,
    gate::Slot,
    mediator::Mediator,
    monitor::Monitor,
    outward::Outward,
    scratch::ScratchFolder,
    script::Message,
    supervisor::{Supervisor, receive},
};
use crate::{
    Error, ErrorKind, Gateway, HeldReadOnly, Limit, Result,
    engine::{Counters, Engine, Request},
    error::During,
    tcp,
    terminal::{self, OPEN_FLAGS},
    wire::{event, request},
};
use rustix::{
    fs::{Mode, fstatvfs, openat},
    process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open},
    pty,
};
use std::{
    io::{self, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

pub(super) struct Confined {
    // Dropped in this order: the thread, the processes, and then what they used.
    pub(super) monitor: Option<Monitor>,
    pub(super) supervisor: Supervisor,
    pub(super) attendant: Option<Attendant>,
    pub(super) mediator: Option<Mediator>,
    /// `None` if the jail is to have no gateway.
    pub(super) gateway: Option<Slot>,
    pub(super) cgroups: Cgroups,
    pub(super) scratch: Option<ScratchFolder>,
    pub(super) cache_stores: Option<ScratchFolder>,
    /// The sandbox's root, if it has one of its own.
    pub(super) root: Option<OwnedFd>,
    /// Why commands cannot make sockets, and the fix, if they cannot.
    pub(super) no_sockets: Option<String>,
    /// For each command. One bounds the processes, where no cgroup does.
    pub(super) rlimits: Vec<crate::limits::Rlimit>,
}

impl Confined {
    /// The way out of the sandbox's network namespace, if it is to have one.
    pub(super) fn outward(&self, hears_calls: bool) -> Result<Option<Outward>> {
        let Some(slot) = self.gateway.clone() else {
            return Ok(None);
        };
        if !hears_calls {
            return Err(Error::unenforceable(
                "the host refused a seccomp listener. A process can be under only one, so run Stockade outside what has it, such as another sandbox or WSL's mirrored networking",
            ));
        }
        let (tcp, udp) = (
            self.socket(request::SOCKET_V4)?,
            self.socket(request::SOCKET_UDP)?,
        );
        pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|this| pidfd_getfd(this, tcp.as_raw_fd(), PidfdGetfdFlags::empty()))
            .during("use pidfd_getfd, which the container's seccomp profile must allow")?;
        Outward::new(tcp, udp, slot)
            .map(Some)
            .during("serve names in the sandbox")
    }

    /// An unbound socket of the sandbox's network, of the kind that this request asks for.
    fn socket(&self, kind: u8) -> Result<OwnedFd> {
        if let Some(why) = &self.no_sockets {
            return Err(Error::unenforceable(why.clone()));
        }
        let (ours, theirs) = UnixStream::pair().during("make a socket pair")?;
        self.supervisor.request(kind, &[theirs.as_fd()])?;
        drop(theirs);
        let step = "make a socket in the sandbox";
        match receive(&ours).during(step)? {
            Some(([event::SOCKET, ..], Some(socket))) => Ok(socket),
            Some(([event::FAILED, _, errno, _], _)) => {
                Err(Error::io(step, io::Error::from_raw_os_error(errno as i32)))
            }
            _ => Err(Error::ended()),
        }
    }
}

impl Engine for Confined {
    fn spawn(&self, request: &Request, streams: [OwnedFd; 3]) -> Result<UnixStream> {
        if let Some(why) = self.uncovered() {
            return Err(Error::uncovered(&why));
        } else if let Some(limit) = self.monitor.as_ref().and_then(Monitor::stopped_by) {
            let why = format!("the sandbox has ended, since it reached the default {limit} limit");
            return Err(Error::new(ErrorKind::Ended, why));
        }
        let (mut ours, theirs) = UnixStream::pair().during("make a socket pair")?;
        self.supervisor.request(
            request::SPAWN,
            &[
                theirs.as_fd(),
                streams[0].as_fd(),
                streams[1].as_fd(),
                streams[2].as_fd(),
            ],
        )?;
        drop((theirs, streams));

        let mut message = Message::new();
        message
            .timeout(request.timeout)
            .number(request.terminal.map_or(0, |stream| stream as u64 + 1))
            .number(self.rlimits.len() as u64);
        for &(resource, [soft, hard]) in &self.rlimits {
            message.number(resource as u64).number(soft).number(hard);
        }
        let env = request
            .env
            .iter()
            .map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        message
            .string(&request.folder)
            .strings(&request.programs)
            .strings(&request.arguments)
            .strings(env);
        // If this fails, the first event says why.
        let _ = ours.write_all(message.finish());
        Ok(ours)
    }

    fn listen(&self, port: u16) -> Result<TcpListener> {
        match self.mediator.as_ref().and_then(|it| it.listen(port)) {
            Some(listener) => listener,
            None => tcp::listen(self.socket(request::SOCKET_V4)?, port),
        }
        .during(format_args!("listen on port {port} in the sandbox"))
    }

    fn connect(&self, address: SocketAddr) -> Result<TcpStream> {
        match self.mediator.as_ref().and_then(|it| it.connect(address)) {
            Some(stream) => stream,
            None if address.is_ipv6() => tcp::connect(self.socket(request::SOCKET_V6)?, address),
            None => tcp::connect(self.socket(request::SOCKET_V4)?, address),
        }
        .during(format_args!(
            "connect to port {} in the sandbox",
            address.port()
        ))
    }

    fn set_gateway(&self, gateway: Box<dyn Gateway>) -> Result<()> {
        let slot = self.gateway.as_ref().ok_or_else(|| {
            Error::refused(
                "a gateway needs a sandbox with no network, whose policy has `gateway` set",
            )
        })?;
        slot.set(gateway)
            .map_err(|_| Error::refused("this sandbox has a gateway already"))
    }

    fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let Some(root) = &self.root else {
            return terminal::open_on_host();
        };
        let ours = super::open_in(root, "dev/pts".as_ref())
            .and_then(|terminals| openat(terminals, "ptmx", OPEN_FLAGS, Mode::empty()))?;
        pty::unlockpt(&ours)?;
        let theirs = pty::ioctl_tiocgptpeer(
            &ours,
            pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC,
        )?;
        Ok((ours, theirs))
    }

    fn counters(&self) -> Counters {
        let space = self.root.as_ref().and_then(|root| fstatvfs(root).ok());
        Counters {
            scratch_full: space.is_some_and(|space| space.f_bavail == 0 || space.f_favail == 0),
            ..self.cgroups.counters.read()
        }
    }

    fn timed_out(&self) -> bool {
        self.supervisor.timed_out()
    }

    fn stop(&self) {
        self.supervisor.end_processes();
        if let Some(monitor) = &self.monitor {
            monitor.finish();
        }
        self.supervisor.dismiss();
        if let Some(attendant) = &self.attendant {
            attendant.finish();
        }
    }

    fn await_removal(&self) {
        self.supervisor.stop();
    }

    fn uncovered(&self) -> Option<String> {
        self.monitor.as_ref()?.uncovered()
    }

    fn exhausted(&self) -> Option<Limit> {
        self.monitor.as_ref()?.exhausted()
    }

    fn held_read_only(&self) -> HeldReadOnly {
        self.monitor.as_ref().map(Monitor::held).unwrap_or_default()
    }
}
