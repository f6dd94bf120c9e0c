//! What a backend provides once it has started.

use crate::{
    Error, Gateway, HeldReadOnly, Limit, Report, Result,
    wire::{self, event, stage},
};
use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, Read},
    net::{SocketAddr, TcpListener, TcpStream},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    time::Duration,
};

/// Starts commands in a jail, and ends them.
pub trait Engine: Send + Sync {
    /// Starts a command. The socket gives its [events](Event::read), and takes [signals](send_signal) for it.
    fn spawn(&self, request: &Request, streams: [OwnedFd; 3]) -> Result<UnixStream>;

    /// Listens on `127.0.0.1` of the sandbox's network. Port 0 picks a free one.
    fn listen(&self, port: u16) -> Result<TcpListener>;

    /// Connects to a loopback address of the sandbox's network.
    fn connect(&self, address: SocketAddr) -> Result<TcpStream>;

    /// Gives the gateway that the jail's spec announced.
    fn set_gateway(&self, _: Box<dyn Gateway>) -> Result<()> {
        Err(Error::unenforceable(
            "a sandbox on the host's network can have no gateway",
        ))
    }

    /// The two ends of a new terminal: ours, then the command's.
    fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)>;

    /// What the kernel has counted so far.
    fn counters(&self) -> Counters;

    /// Whether the sandbox's deadline has passed. If so, its processes are gone on return.
    fn timed_out(&self) -> bool;

    /// Ends every process, and returns when they are gone.
    fn stop(&self);

    /// Returns once the jail's temporary folders and cgroups are gone. [`stop`](Self::stop) starts their removal.
    fn await_removal(&self) {}

    /// Why the sandbox was stopped, if a hidden path came into its sight.
    fn uncovered(&self) -> Option<String> {
        None
    }

    /// The default limit that has ended the sandbox.
    fn exhausted(&self) -> Option<Limit> {
        None
    }

    /// The guards that held. It is empty until [`stop`](Self::stop).
    fn held_read_only(&self) -> HeldReadOnly {
        HeldReadOnly::default()
    }
}

/// A jail in which commands can start.
pub struct Jail {
    /// Starts and ends its commands.
    pub engine: Box<dyn Engine>,
    /// What is enforced.
    pub report: Report,
    /// What every command's environment starts from.
    pub env: BTreeMap<OsString, OsString>,
    /// The workspace.
    pub workspace: Option<Workspace>,
    /// The home folder.
    pub home: Option<Folder>,
}

/// A folder as commands see it.
pub struct Folder {
    /// Its path in the jail.
    pub path: PathBuf,
    /// The folder itself, with the jail's mounts beneath it.
    pub fd: OwnedFd,
}

/// A jail's workspace.
pub struct Workspace {
    /// Where the view has it. A backend without mounts runs a staged copy somewhere else.
    pub named: PathBuf,
    /// Where commands find it.
    pub folder: Folder,
}

/// A command to start. No string in it may hold a NUL.
pub struct Request {
    /// Where the program may be, in the order to try.
    pub programs: Vec<PathBuf>,
    /// The program's name, and then its arguments.
    pub arguments: Vec<OsString>,
    /// Its whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// The folder to start in.
    pub folder: PathBuf,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// Which standard stream, from 0 to 2, is to be the controlling terminal.
    pub terminal: Option<usize>,
}

/// What the kernel has counted for the whole jail.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    /// Processes that the memory limit killed.
    pub memory_kills: u64,
    /// Forks that the process limit refused.
    pub refused_forks: u64,
    /// How long the CPU limit held the jail back.
    pub throttled: Duration,
    /// The most bytes that were in use, if a cgroup counts them.
    pub peak_memory: Option<u64>,
    /// Whether the scratch space is full now.
    pub scratch_full: bool,
}

/// What has happened to a command.
pub enum Event {
    /// Its program is running.
    Started,
    /// It did not start.
    Failed(Stage, io::Error),
    /// It has a terminal, and a signal stopped it.
    Stopped,
    /// Its deadline passed.
    TimedOut,
    /// It and its descendants are gone.
    Exited {
        /// Its wait status.
        status: i32,
        /// The CPU time of them all.
        cpu_time: Duration,
        /// The most bytes that one of them had resident.
        largest_process: u64,
    },
}

/// The step at which a command failed to start.
pub enum Stage {
    /// Making its process.
    Fork,
    /// Changing to its folder.
    Folder,
    /// Setting its rlimits.
    Limits,
    /// Giving it a terminal.
    Terminal,
    /// Executing its program.
    Execute,
    /// Any other step.
    Other,
}

impl Event {
    /// Waits for the next event on a command's socket. `None` when the command's keeper has gone.
    pub fn read(socket: &UnixStream) -> io::Result<Option<Self>> {
        let Some(numbers) = read_event(socket)? else {
            return Ok(None);
        };
        Ok(Some(match numbers {
            [event::STARTED, ..] => Self::Started,
            [event::STOPPED, ..] => Self::Stopped,
            [event::TIMED_OUT, ..] => Self::TimedOut,
            [event::EXITED, status, microseconds, kibibytes] => Self::Exited {
                status: status as i32,
                cpu_time: Duration::from_micros(microseconds),
                largest_process: kibibytes.saturating_mul(1024),
            },
            [event::FAILED, place, errno, _] => {
                let stage = match place {
                    stage::FORK => Stage::Fork,
                    stage::CHDIR => Stage::Folder,
                    stage::RLIMIT => Stage::Limits,
                    stage::TERMINAL => Stage::Terminal,
                    stage::EXEC => Stage::Execute,
                    _ => Stage::Other,
                };
                Self::Failed(stage, io::Error::from_raw_os_error(errno as i32))
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }))
    }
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

/// Sends a signal to a command's process group. If the other end has gone, so has the command.
pub fn send_signal(mut socket: &UnixStream, signal: i32) {
    let _ = io::Write::write(&mut socket, &[signal as u8]);
}
