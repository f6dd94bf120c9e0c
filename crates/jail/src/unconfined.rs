//! The explicit opt-out: a process group, deadlines and rlimits. It works on any Unix.

use crate::{
    Backend, Error, Limits, Network, Note, Report, Result,
    engine::{Counters, Engine, Jail, Request},
    error::During,
    files::is_executable,
    lock, sys, terminal,
    wire::{encode_event, event, stage},
};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    net::Shutdown,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// A jail that confines nothing, with no workspace, home or variables. Of the limits, it enforces only
/// `timeout`, `cpu_time`, `file_size` and `open_files`.
pub fn unconfined(limits: Limits) -> Jail {
    let mut report = Report::new(Backend::DangerouslyUnconfined, Network::Host, limits);
    report.warnings.push(Note::new(
        "unconfined",
        "the `none` backend confines nothing: the command can read, change and connect to whatever you can",
    ));
    Jail {
        engine: Box::new(Unconfined {
            deadline: after(limits.timeout),
            rlimits: limits.rlimits(),
            jobs: Mutex::new(Some(Vec::new())),
        }),
        report,
        env: BTreeMap::new(),
        workspace: None,
        home: None,
    }
}

fn after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

struct Unconfined {
    rlimits: Vec<crate::limits::Rlimit>,
    deadline: Option<Instant>,
    /// `None` once stopped.
    jobs: Mutex<Option<Vec<Running>>>,
}

/// A job, and the thread that ends when it has.
type Running = (Arc<Job>, JoinHandle<()>);

/// Two threads play the part that a keeper has in the other backends.
struct Job {
    socket: UnixStream,
    /// `None` once its id may belong to another process.
    group: Mutex<Option<Pid>>,
}

impl Engine for Unconfined {
    fn spawn(
        &self,
        request: &Request,
        [stdin, stdout, stderr]: [OwnedFd; 3],
    ) -> Result<UnixStream> {
        let mut jobs = lock(&self.jobs);
        let jobs = jobs
            .as_mut()
            .filter(|_| !self.timed_out())
            .ok_or_else(Error::ended)?;
        jobs.retain(|(_, thread)| !thread.is_finished());
        let (ours, socket) = UnixStream::pair().during("make a socket pair")?;
        let job = Arc::new(Job {
            socket,
            group: Mutex::new(None),
        });

        let paths: Vec<_> = request
            .programs
            .iter()
            .map(|path| request.folder.join(path))
            .collect();
        let program = paths
            .iter()
            .find(|path| is_executable(path))
            .or_else(|| paths.iter().find(|path| path.exists()));
        let mut command = process::Command::new(program.map_or(Path::new(""), |path| path));
        command
            .arg0(&request.arguments[0])
            .args(&request.arguments[1..])
            .env_clear()
            .envs(&request.env);
        command
            .current_dir(&request.folder)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr);
        sys::process::isolate(&mut command, request.terminal, self.rlimits.clone());
        let pid = match command.spawn() {
            Ok(child) => Pid::from_child(&child),
            Err(cause) => {
                let stage = if request.folder.is_dir() {
                    stage::EXEC
                } else {
                    stage::CHDIR
                };
                let errno = cause.raw_os_error().unwrap_or(libc::EINVAL);
                job.send([event::FAILED, stage, errno as u64, 0]);
                return Ok(ours);
            }
        };
        *lock(&job.group) = Some(pid);
        job.send([event::STARTED, 0, 0, 0]);

        let deadline = self
            .deadline
            .into_iter()
            .chain(after(request.timeout))
            .min();
        let (controlled, reaped) = (Arc::clone(&job), Arc::clone(&job));
        let threads = thread::Builder::new()
            .spawn(move || controlled.control(deadline))
            .and_then(|_| thread::Builder::new().spawn(move || reaped.reap(pid)));
        let reaper = threads.inspect_err(|_| job.signal(Signal::KILL));
        jobs.push((job, reaper.during("start a thread")?));
        Ok(ours)
    }

    fn listen(&self, port: u16) -> Result<TcpListener> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).during(format_args!("listen on port {port}"))
    }

    fn connect(&self, address: SocketAddr) -> Result<TcpStream> {
        TcpStream::connect(address).during(format_args!("connect to {address}"))
    }

    fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        terminal::open_on_host()
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }

    fn timed_out(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| deadline <= Instant::now())
    }

    fn stop(&self) {
        let jobs = lock(&self.jobs).take();
        for (job, thread) in jobs.into_iter().flatten() {
            job.signal(Signal::KILL);
            let _ = thread.join();
        }
    }
}

impl Job {
    fn send(&self, event: [u64; 4]) {
        let _ = (&self.socket).write_all(&encode_event(event));
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = *lock(&self.group) {
            let _ = kill_process_group(group, signal);
        }
    }

    fn control(&self, deadline: Option<Instant>) {
        use io::ErrorKind::{Interrupted, WouldBlock};
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                self.send([event::TIMED_OUT, 0, 0, 0]);
                break;
            }
            let mut signal = [0];
            match self
                .socket
                .set_read_timeout(left)
                .and_then(|()| (&self.socket).read(&mut signal))
            {
                Ok(1) => {
                    if let Some(signal) = Signal::from_named_raw(signal[0].into()) {
                        self.signal(signal);
                    }
                }
                Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => {}
                _ => break,
            }
        }
        self.signal(Signal::KILL);
    }

    fn reap(&self, pid: Pid) {
        // Until it is reaped, the leader keeps its group's id from being reused.
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), unreaped));
        self.signal(Signal::KILL);
        lock(&self.group).take();
        if let Ok([status, cpu, peak]) = sys::process::reap(pid.as_raw_nonzero().get()) {
            self.send([event::EXITED, status, cpu, peak]);
        }
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
