//! What a backend provides once it has started.

use crate::{HeldReadOnly, Limit, Report, Result, hints::Hints, wire};
use rustix::process::Resource;
use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    time::Duration,
};

pub(crate) trait Engine: Send + Sync {
    /// Starts a command. The socket gives its events, and takes signals for it.
    fn spawn(&self, request: &Request, streams: [OwnedFd; 3]) -> Result<UnixStream>;

    /// An unbound TCP socket of the sandbox's network.
    fn tcp_socket(&self, ipv6: bool) -> Result<OwnedFd>;

    /// The two ends of a new terminal: ours, then the command's.
    fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)>;

    fn counters(&self) -> Counters;

    /// Whether the sandbox's deadline has passed. If so, its processes are gone on return.
    fn timed_out(&self) -> bool;

    /// Ends every process, and returns when they are gone.
    fn stop(&self);

    /// Why the sandbox was stopped, if a hidden path came into its sight.
    fn uncovered(&self) -> Option<String> {
        None
    }

    /// The default limit that has ended the sandbox.
    fn exhausted(&self) -> Option<Limit> {
        None
    }

    fn held_read_only(&self) -> HeldReadOnly {
        HeldReadOnly::default()
    }
}

pub(crate) struct Started {
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) report: Report,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) workspace: Option<Workspace>,
    pub(crate) home: Option<Folder>,
    pub(crate) hints: Hints,
}

/// A folder as commands see it.
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) fd: OwnedFd,
}

pub(crate) struct Workspace {
    /// Where the policy has it. A backend without mounts runs a staged copy somewhere else.
    pub(crate) named: PathBuf,
    pub(crate) folder: Folder,
}

pub(crate) struct Request {
    /// Where the program may be, in the order to try.
    pub(crate) programs: Vec<PathBuf>,
    pub(crate) arguments: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) folder: PathBuf,
    pub(crate) timeout: Option<Duration>,
    /// Which standard stream is to be the controlling terminal.
    pub(crate) terminal: Option<usize>,
    pub(crate) rlimits: Vec<(Resource, u64)>,
}

/// What the kernel has counted for the whole sandbox.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) memory_kills: u64,
    pub(crate) refused_forks: u64,
    pub(crate) throttled: Duration,
    pub(crate) peak_memory: Option<u64>,
    pub(crate) scratch_full: bool,
}

/// Reads an event. `None` when the sender has gone.
pub(crate) fn read_event(mut socket: &UnixStream) -> io::Result<Option<[u64; 4]>> {
    let mut bytes = [0; wire::EVENT_BYTES];
    match socket.read_exact(&mut bytes) {
        Ok(()) => Ok(Some(wire::decode_event(&bytes))),
        Err(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
            ) =>
        {
            Ok(None)
        }
        Err(cause) => Err(cause),
    }
}

/// If the other end has gone, so has the command.
pub(crate) fn send_signal(mut socket: &UnixStream, signal: i32) {
    let _ = io::Write::write(&mut socket, &[signal as u8]);
}
