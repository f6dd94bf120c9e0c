//! The explicit opt-out: a process group, deadlines and rlimits. It works on any Unix.

use crate::{
    Backend, Error, Host, Network, Note, Policy, Report, Result,
    engine::{Counters, Engine, Folder, Request, Started, Workspace},
    error::During,
    host::is_executable,
    sys, terminal,
    wire::{encode_event, event, stage},
};
use rustix::{
    net::{AddressFamily, SocketType},
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid},
};
use std::{
    collections::BTreeMap,
    env,
    fs::{DirBuilder, File},
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{fs::DirBuilderExt, net::UnixStream, process::CommandExt},
    },
    path::Path,
    process,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

pub(crate) fn start(policy: &Policy, host: &Host) -> Result<Started> {
    let asked = [
        ("setting `read-only`", policy.read_only),
        (
            "setting `hide`",
            !policy.hide.is_empty() && policy.source.is_none(),
        ),
        ("setting `protect`", !policy.protect.is_empty()),
        ("setting `rootfs`", policy.rootfs.is_some()),
        ("overlays", !policy.overlays.is_empty()),
        (
            "setting `memory`, setting `pids` and setting `cpus`",
            policy.limits.needs_cgroup(),
        ),
        ("setting `scratch`", policy.limits.scratch.is_some()),
    ];
    if let Some((what, _)) = asked.iter().find(|(_, asked)| *asked) {
        return Err(Error::unenforceable(format!(
            "the `none` backend cannot enforce {what}; leave that out, or use another backend"
        )));
    }
    let open = |path: &Path| -> Result<Folder> {
        let path = host
            .current_dir()
            .join(path)
            .canonicalize()
            .during(format_args!("open {}", path.display()))?;
        Ok(Folder {
            fd: File::open(path.join("."))
                .during(format_args!("open {}", path.display()))?
                .into(),
            path,
        })
    };
    let mut workspace = None;
    if let Some(path) = &policy.workspace {
        let named = open(path)?.path;
        host.check_workspace(&named)?;
        workspace = Some(Workspace {
            folder: open(policy.source.as_ref().unwrap_or(&named))?,
            named,
        });
    }
    let mut env = BTreeMap::from([(
        "PATH".into(),
        env::join_paths(host.search_path()).unwrap_or_default(),
    )]);
    for name in [
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "TMPDIR",
        "CARGO_HOME",
        "RUSTUP_HOME",
        "RUSTUP_TOOLCHAIN",
        "PYENV_ROOT",
        "JAVA_HOME",
    ] {
        env.extend(
            host.variable(name)
                .map(|value| (name.into(), value.to_owned())),
        );
    }
    // The operator's own home is never handed out as a place for settings.
    let mut home = None;
    if let Some(kept) = &policy.home {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(host.current_dir().join(kept))
            .during(format_args!("make {}", kept.display()))?;
        env.insert("HOME".into(), home.insert(open(kept)?).path.clone().into());
    }
    let mut report = Report::new(Backend::DangerouslyUnconfined, Network::Host, policy.limits);
    report.warnings.push(Note::new(
        "unconfined",
        "the `none` backend confines nothing: the command can read, change and connect to whatever you can",
    ));
    if !policy.default_limits.is_empty() {
        let why = "the `none` backend enforces no default limit";
        report.notes.push(Note::new("no-default-limits", why));
    }
    let deadline = policy
        .limits
        .timeout
        .and_then(|timeout| Instant::now().checked_add(timeout));
    Ok(Started {
        engine: Box::new(Unconfined {
            deadline,
            jobs: Mutex::new(Some(Vec::new())),
        }),
        report,
        env,
        hints: Default::default(),
        workspace,
        home,
    })
}

struct Unconfined {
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
        let mut jobs = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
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
        sys::process::isolate(&mut command, request.terminal, request.rlimits.clone());
        let pid = match command.spawn() {
            Ok(child) => Pid::from_child(&child),
            Err(cause) => {
                let stage = if request.folder.is_dir() {
                    stage::EXEC
                } else {
                    stage::CHDIR
                };
                job.send([
                    event::FAILED,
                    stage,
                    cause.raw_os_error().unwrap_or(libc::EINVAL) as u64,
                    0,
                ]);
                return Ok(ours);
            }
        };
        *job.group.lock().unwrap_or_else(PoisonError::into_inner) = Some(pid);
        job.send([event::STARTED, 0, 0, 0]);

        let deadline = self
            .deadline
            .into_iter()
            .chain(
                request
                    .timeout
                    .and_then(|timeout| Instant::now().checked_add(timeout)),
            )
            .min();
        let (controlled, reaped) = (Arc::clone(&job), Arc::clone(&job));
        let threads = thread::Builder::new()
            .spawn(move || controlled.control(deadline))
            .and_then(|_| thread::Builder::new().spawn(move || reaped.reap(pid)));
        jobs.push((
            Arc::clone(&job),
            threads
                .inspect_err(|_| job.signal(Signal::KILL))
                .during("start a thread")?,
        ));
        Ok(ours)
    }

    fn tcp_socket(&self, ipv6: bool) -> Result<OwnedFd> {
        let family = if ipv6 {
            AddressFamily::INET6
        } else {
            AddressFamily::INET
        };
        let socket =
            rustix::net::socket(family, SocketType::STREAM, None).during("make a socket")?;
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC).during("make a socket")?;
        Ok(socket)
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
        let jobs = self
            .jobs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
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
        if let Some(group) = *self.group.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = kill_process_group(group, signal);
        }
    }

    fn control(&self, deadline: Option<Instant>) {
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
                Ok(1) => Signal::from_named_raw(signal[0].into())
                    .into_iter()
                    .for_each(|signal| self.signal(signal)),
                Err(cause)
                    if matches!(
                        cause.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                _ => break,
            }
        }
        self.signal(Signal::KILL);
    }

    fn reap(&self, pid: Pid) {
        // Until it is reaped, the leader keeps its group's id from being reused.
        let _ = rustix::io::retry_on_intr(|| {
            waitid(
                WaitId::Pid(pid),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            )
        });
        self.signal(Signal::KILL);
        self.group
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        if let Ok([status, cpu, peak]) = sys::process::reap(pid.as_raw_nonzero().get()) {
            self.send([event::EXITED, status, cpu, peak]);
        }
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
