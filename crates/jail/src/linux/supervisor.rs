//! Starts the embedded init, and talks to it.
//!
//! The standard library starts it with `posix_spawn`, which shares our memory until the exec and
//! so costs the same whatever our size, from any thread. All that follows happens in the init.

use super::{
    cgroup::Cgroups,
    scratch::ScratchFolder,
    script::{Message, Script, Step},
};
use crate::{
    Error, Note, Result, Spec,
    engine::read_event,
    error::During,
    lock,
    wire::{self, EVENT_BYTES, MAX_FDS, event, request, stage},
};
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    io::{Errno, retry_on_intr},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    sync::Mutex,
    thread,
    time::Duration,
};

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

pub(super) struct Supervisor {
    control: UnixStream,
    lifeline: UnixStream,
    state: Mutex<State>,
    /// The steps so far, by which a failure is named.
    sent: Script,
    /// Holds the init where a memfd cannot be executed.
    on_disk: Option<ScratchFolder>,
    memory: Option<File>,
    /// The sandbox's mount namespace, once it is ready.
    pub(super) namespace: Option<OwnedFd>,
    /// The listener of the filter that reports calls, if the sandbox has one.
    pub(super) listener: Option<OwnedFd>,
}

struct State {
    process: process::Child,
    timed_out: bool,
    /// Whether the supervisor has said that every process is gone.
    ended: bool,
}

impl State {
    fn note(&mut self, kind: u64) {
        self.timed_out |= kind == event::TIMED_OUT;
        self.ended |= kind == event::ENDED;
    }
}

impl Supervisor {
    /// Starts the supervisor, through `wrapper` if that is given. It waits for [`Self::start_init`]. Without a `spec`, which says
    /// where a temporary file may go, it can start only from memory.
    pub(super) fn launch(
        spec: Option<&Spec<'_>>,
        wrapper: Option<&dyn Fn() -> Command>,
    ) -> Result<Self> {
        let (control, their_control) = UnixStream::pair().during("make a socket pair")?;
        let (lifeline, their_lifeline) = UnixStream::pair().during("make a socket pair")?;
        let spawn = |program: &Path| {
            let mut command = wrapper.map_or_else(|| Command::new(program), |wrapper| wrapper());
            if wrapper.is_some() {
                command.arg(program);
            } else {
                command.env_clear();
            }
            let [stdin, stdout] = [&their_control, &their_lifeline]
                .map(|socket| socket.try_clone().map(OwnedFd::from));
            command
                .stdin(stdin?)
                .stdout(stdout?)
                .stderr(Stdio::null())
                .spawn()
        };
        let owner = if wrapper.is_some() {
            process::id().to_string()
        } else {
            "self".into()
        };
        let memory = sealed_init();
        let from_memory = memory
            .as_ref()
            .ok()
            .map(|init| spawn(Path::new(&format!("/proc/{owner}/fd/{}", init.as_raw_fd()))));
        let (process, on_disk) = match from_memory {
            Some(Ok(process)) => (process, None),
            _ => {
                let spec = spec.ok_or_else(|| Error::unenforceable("cannot execute a memfd"))?;
                let folder = ScratchFolder::new(spec)?;
                let step = format_args!(
                    "start the init from memory or from {} (set TMPDIR to a folder that allows programs)",
                    folder.path().display()
                );
                (
                    spawn_from_file(&folder.path().join("init"), spawn).during(step)?,
                    Some(folder),
                )
            }
        };
        drop((their_control, their_lifeline));
        let supervisor = Self {
            control,
            lifeline,
            state: Mutex::new(State {
                process,
                timed_out: false,
                ended: false,
            }),
            sent: Script::default(),
            on_disk,
            memory: memory.ok(),
            namespace: None,
            listener: None,
        };
        // A wrapper opens the init by our descriptor, and moves it to its cgroup, before this comes.
        if wrapper.is_some() && read_event(&supervisor.lifeline).ok().flatten().is_none() {
            return Err(Error::unenforceable("systemd did not start a scope"));
        }
        Ok(supervisor)
    }

    pub(super) fn id(&self) -> u32 {
        lock(&self.state).process.id()
    }

    /// Where the init's program can be started from, for as long as this lives.
    pub(super) fn program(&self) -> PathBuf {
        match (&self.on_disk, &self.memory) {
            (Some(folder), _) => folder.path().join("init"),
            (None, memory) => {
                let number = memory.as_ref().map_or(-1, AsRawFd::as_raw_fd);
                format!("/proc/self/fd/{number}").into()
            }
        }
    }

    /// A socket on which any byte has the supervisor end the sandbox's processes.
    pub(super) fn lifeline(&self) -> Result<UnixStream> {
        self.lifeline.try_clone().during("copy a socket")
    }

    pub(super) fn note(&self) -> Option<Note> {
        self.on_disk.as_ref().map(|_| {
            Note::new(
                "init-on-disk",
                "this host does not execute a memfd, so the init ran from a temporary file",
            )
        })
    }

    /// Has the supervisor start the init in new namespaces; [`Self::ready`] says if that failed. Call [`Self::set_terms`] next.
    pub(super) fn start_init(
        &self,
        namespaces: libc::c_int,
        copies_settings: bool,
        cgroups: &Cgroups,
    ) -> Result<()> {
        self.tell(
            Message::new()
                .number(namespaces as u64)
                .number(copies_settings.into())
                .strings(&cgroups.members)
                .strings(&cgroups.made),
        )
    }

    /// Says when the sandbox must end, and what to remove then.
    pub(super) fn set_terms(
        &self,
        timeout: Option<Duration>,
        scratch: Option<&Path>,
    ) -> Result<()> {
        let trees: Vec<PathBuf> = scratch
            .into_iter()
            .chain(self.on_disk.as_ref().map(ScratchFolder::path))
            .map(Path::to_owned)
            .collect();
        self.tell(Message::new().timeout(timeout).strings(trees))
    }

    fn tell(&self, message: &mut Message) -> Result<()> {
        (&self.lifeline)
            .write_all(message.finish())
            .during("reach the sandbox's supervisor")
    }

    /// Waits until the supervisor has carried out [`Self::start_init`]. Returns the copy of `/etc` without owners, if that was
    /// ordered and this host can make one.
    pub(super) fn await_fork(&self) -> Option<OwnedFd> {
        loop {
            match receive(&self.lifeline).ok()?? {
                ([event::STARTED, ..], _) => {}
                ([event::FORKED, ..], tree) => return tree,
                _ => return None,
            }
        }
    }

    /// Sends steps, and the descriptors that they use. If the init has failed, [`Self::ready`] says why.
    pub(super) fn send(&mut self, script: Script, used: impl IntoIterator<Item = OwnedFd>) {
        let used: Vec<_> = used.into_iter().collect();
        let used: Vec<_> = used.iter().map(AsFd::as_fd).collect();
        if self.request(request::STEPS, &used).is_ok() {
            let _ = (&self.control).write_all(script.encode(self.sent.0.len()).finish());
        }
        self.sent.append(script);
    }

    /// Waits for the end of the setup. Returns the sandbox's root, and the optional steps that failed.
    pub(super) fn ready(&mut self) -> Result<(OwnedFd, Vec<Error>)> {
        let (script, mut skipped) = (std::mem::take(&mut self.sent), Vec::new());
        let failure = |place: u64, errno: u64| {
            let cause = io::Error::from_raw_os_error(errno as i32);
            match (place, script.0.get(place as usize)) {
                // A caller can copy the folder instead, or a weaker backend do without.
                (
                    _,
                    Some((
                        _,
                        step @ (Step::Overlay { .. } | Step::Whiteout(_) | Step::ReportMoves(_)),
                    )),
                ) => Error::unenforceable(format!("cannot {step}: {cause}")),
                (_, Some((_, step))) => Error::io(step, cause),
                (stage::FORK, _) => Error::io("make namespaces", cause),
                (stage::CGROUP, _) => Error::io("join the sandbox's cgroup", cause),
                _ => Error::io("prepare the init", cause),
            }
        };
        loop {
            match receive(&self.control).during("hear from the sandbox's init")? {
                Some(([event::READY, ..], Some(root))) => return Ok((root, skipped)),
                Some(([event::NAMESPACE, ..], mounts)) => self.namespace = mounts,
                Some(([event::LISTENER, ..], listener)) => self.listener = listener,
                Some(([event::SKIPPED, index, errno, _], _)) => skipped.push(failure(index, errno)),
                Some(([event::FAILED, place, errno, _], _)) => return Err(failure(place, errno)),
                _ if self.timed_out() => return Err(Error::ended()),
                _ => {
                    return Err(Error::io(
                        "start the sandbox",
                        io::Error::other("its init ended during the setup"),
                    ));
                }
            }
        }
    }

    pub(super) fn request(&self, kind: u8, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            rights.push(SendAncillaryMessage::ScmRights(fds));
        }
        match retry_on_intr(|| {
            net::sendmsg(
                &self.control,
                &[IoSlice::new(&[kind])],
                &mut rights,
                SendFlags::NOSIGNAL,
            )
        }) {
            Ok(_) => Ok(()),
            Err(Errno::PIPE | Errno::CONNRESET) => Err(Error::ended()),
            Err(cause) => Err(Error::io("reach the sandbox's init", cause)),
        }
    }

    /// See `Engine::timed_out`. The supervisor says so before it kills anything.
    pub(super) fn timed_out(&self) -> bool {
        let mut state = lock(&self.state);
        let mut bytes = [0; EVENT_BYTES];
        while let Ok((EVENT_BYTES, _)) = net::recv(&self.lifeline, &mut bytes, RecvFlags::DONTWAIT)
        {
            state.note(wire::decode_event(&bytes)[0]);
        }
        if state.timed_out {
            self.await_end(&mut state);
        }
        state.timed_out
    }

    /// Ends every process and returns when they are gone, but removes nothing yet.
    pub(super) fn end_processes(&self) {
        let _ = (&self.lifeline).write(&[0]);
        self.await_end(&mut lock(&self.state));
    }

    fn await_end(&self, state: &mut State) {
        while !state.ended {
            match read_event(&self.lifeline) {
                Ok(Some([kind, ..])) => state.note(kind),
                _ => state.ended = true,
            }
        }
    }

    /// Has the supervisor end every process and remove what was made for the sandbox, and does not wait.
    pub(super) fn dismiss(&self) {
        let _ = self.lifeline.shutdown(Shutdown::Write);
    }

    /// Returns once the supervisor has done that.
    pub(super) fn stop(&self) {
        self.dismiss();
        let _ = lock(&self.state).process.wait();
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Receives an event and the descriptor that it may carry. `None` when the sender has gone.
pub(super) fn receive(socket: &UnixStream) -> io::Result<Option<([u64; 4], Option<OwnedFd>)>> {
    let mut bytes = [0; EVENT_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    match retry_on_intr(|| {
        net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut rights,
            RecvFlags::CMSG_CLOEXEC,
        )
    }) {
        Ok(received) if received.bytes == EVENT_BYTES => {
            let fd = rights.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
                _ => None,
            });
            Ok(Some((wire::decode_event(&bytes), fd)))
        }
        Ok(_) | Err(Errno::CONNRESET) => Ok(None),
        Err(cause) => Err(cause.into()),
    }
}

fn sealed_init() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 refuse the flag that later ones may demand.
    let mut init = File::from(
        memfd_create("stockade-init", flags | MemfdFlags::EXEC)
            .or_else(|_| memfd_create("stockade-init", flags))?,
    );
    init.write_all(INIT)?;
    fcntl_add_seals(
        &init,
        SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
    )?;
    Ok(init)
}

fn spawn_from_file(
    path: &Path,
    spawn: impl Fn(&Path) -> io::Result<process::Child>,
) -> io::Result<process::Child> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o500)
        .open(path)?
        .write_all(INIT)?;
    // Another thread's child can hold the file open for writing until its own exec.
    for _ in 0..100 {
        match spawn(path) {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(10))
            }
            result => return result,
        }
    }
    spawn(path)
}
