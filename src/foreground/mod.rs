//! Runs a command as if a shell had started it, without handing it the operator's terminal or files.

mod terminal;

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, SeekFrom},
    io::{Errno, ioctl_fionbio, ioctl_fionread, retry_on_intr},
    process::{Signal, getpid, kill_current_process_group, kill_process},
    termios::isatty,
};
use signal_hook::consts::{
    SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use std::{
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};
use stockade_jail::files::{file_type, pipe, same_file, standard};
use stockade_jail::{CaughtSignals, During, lock};
use stockade_sandbox::{Blocking, Child, Command, Error, Exit, Result, Tap};
use terminal::{Modes, Terminal};

use crate::console::Relay;

const RELAYED: [i32; 9] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT,
];

/// How long a command may ignore a request to terminate.
const GRACE: Duration = Duration::from_secs(10);

/// Whether Ctrl-C, typed at the command's own terminal, ended it.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// If Ctrl-C ended the command, sends the interrupt to this process's own job, which ends this
/// process. The key went to the command alone, so a script or loop that is running us would
/// otherwise carry on. Call it last.
pub(crate) fn pass_on_interrupt() {
    if INTERRUPTED.load(Ordering::SeqCst) {
        let _ = kill_current_process_group(Signal::INT);
    }
}

/// Runs the command to its end on this process's standard streams.
///
/// At a terminal it gets a terminal of its own, with resizing, Ctrl-C and job control; the
/// operator's is restored afterwards. Signals sent to this process meanwhile go to the command,
/// which is killed if it outlasts `SIGTERM` or `SIGHUP` by ten seconds. One command can be in
/// the foreground at a time.
pub(crate) fn run(command: &Command) -> Result<Exit> {
    let signals = CaughtSignals::new(&RELAYED).during("catch signals")?;
    let terminal = Terminal::find();
    let (mut outputs, modes) = (Vec::new(), Arc::default());
    let mut sinks = Vec::<Box<dyn Write + Send>>::new();
    let (mut pty, lost) = (None, Arc::<Mutex<Option<io::Error>>>::default());
    if let Some(terminal) = &terminal {
        let step = "open a terminal for the command";
        let (ours, theirs) = command.open_terminal()?;
        terminal
            .prepare(&theirs)
            .and_then(|()| Ok(ioctl_fionbio(&ours, true)?))
            .during(step)?;
        outputs.push(ours.try_clone().during(step)?);
        sinks.push(Box::new(Screen(Arc::clone(&modes))));
        pty = Some((ours, theirs));
    }
    let share = |fd: &OwnedFd| fd.try_clone().during("share a descriptor");
    let on_terminal = |number| pty.as_ref().filter(|_| isatty(standard(number)));

    let mut input = None;
    let stdin = if let Some((ours, theirs)) = on_terminal(0) {
        input = Some(Input::new(share(ours)?));
        share(theirs)?
    } else if file_type(standard(0)) == FileType::RegularFile {
        // Through /dev/stdin a file could be opened again, for writing.
        let (theirs, ours) = pipe()?;
        ioctl_fionbio(&ours, true).during("prepare a pipe")?;
        input = Some(Input::new(ours));
        theirs
    } else {
        standard(0)
            .try_clone_to_owned()
            .during("open a standard stream")?
    };
    let unread = (file_type(standard(0)) == FileType::RegularFile)
        .then(|| share(&stdin))
        .transpose()?;
    let mut relay = |number| match on_terminal(number) {
        Some((_, theirs)) => share(theirs),
        None => {
            let (ours, theirs) = pipe()?;
            outputs.push(ours);
            sinks.push(Box::new(Stream {
                number,
                lost: Arc::clone(&lost),
            }));
            Ok(theirs)
        }
    };
    let stdout = relay(1)?;
    let stderr = if same_file(standard(1), standard(2)) {
        share(&stdout)?
    } else {
        relay(2)?
    };

    let relayed = Relay::begin();
    let child = {
        // This copy holds the command's ends of the pipes, and must not outlive the start.
        let mut command = command.clone();
        if let Some(terminal) = &terminal {
            command.controlling_terminal(terminal.stream);
        }
        command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn_unmetered()?
    };
    let taps = outputs
        .into_iter()
        .enumerate()
        .map(|(sink, source)| child.tap(source, sink))
        .collect::<Result<_>>()?;
    let mut session = Session {
        child,
        signals,
        terminal,
        pty,
        input,
        taps,
        sinks,
        kill_at: None,
    };
    session.run(relayed)?;

    let exit = session.child.wait()?;
    session.child.finish_output(&exit, &mut session.sinks);
    let undo = lock(&modes).undo();
    let _ = Screen(Arc::default()).write_all(undo.as_bytes());
    let input = session.input.as_ref();
    if let Some(unread) = unread {
        // Leave the file where the command left off, for whoever reads it next.
        let pending = input.map_or(0, |input| input.pending.len() as u64);
        let ahead = ioctl_fionread(unread).unwrap_or(0) + pending;
        let _ = rustix::fs::seek(standard(0), SeekFrom::Current(-(ahead as i64)));
    }
    let typed = session.terminal.as_ref().is_some_and(Terminal::is_taken)
        && input.is_some_and(|input| input.saw_interrupt);
    INTERRUPTED.store(typed && exit.signal == Some(SIGINT), Ordering::SeqCst);
    let lost = lock(&lost).take();
    lost.map_or(Ok(exit), |cause| {
        Err(Error::io("write the command's output", cause))
    })
}

/// Writes to one of our standard streams. The command's own write has succeeded by then, so a
/// failure here, such as a full disk, is ours to report.
struct Stream {
    number: usize,
    lost: Arc<Mutex<Option<io::Error>>>,
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, Interrupted};
        let written = Blocking(standard(self.number)).write(bytes);
        written.map_err(|cause| {
            let kind = cause.kind();
            // A reader that has had enough is no loss.
            if !matches!(kind, BrokenPipe | ConnectionReset | Interrupted) {
                *lock(&self.lost) = Some(cause);
            }
            kind.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes to the operator's terminal.
struct Screen(Arc<Mutex<Modes>>);

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let stream = [1, 2]
            .into_iter()
            .find(|&number| isatty(standard(number)))
            .unwrap_or(0);
        let written = Blocking(standard(stream)).write(bytes)?;
        lock(&self.0).observe(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Carries our standard input to the command.
struct Input {
    to: OwnedFd,
    pending: Vec<u8>,
    /// Whether Ctrl-C was among it.
    saw_interrupt: bool,
}

impl Input {
    fn new(to: OwnedFd) -> Self {
        Self {
            to,
            pending: Vec::new(),
            saw_interrupt: false,
        }
    }

    /// Reads if nothing is pending, and writes. Returns false at the end.
    fn advance(&mut self) -> bool {
        if self.pending.is_empty() {
            let mut buffer = [0; 16 << 10];
            match rustix::io::read(standard(0), &mut buffer) {
                Err(Errno::INTR | Errno::AGAIN) => return true,
                Ok(0) | Err(_) => {
                    // On a terminal, the end of input is a key.
                    let _ = isatty(&self.to).then(|| rustix::io::write(&self.to, b"\x04"));
                    return false;
                }
                Ok(count) => {
                    self.pending.extend(&buffer[..count]);
                    self.saw_interrupt |= self.pending.contains(&3);
                }
            }
        }
        match rustix::io::write(&self.to, &self.pending) {
            Ok(count) => drop(self.pending.drain(..count)),
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(_) => return false,
        }
        true
    }
}

struct Session {
    child: Child,
    signals: CaughtSignals,
    terminal: Option<Terminal>,
    /// Ours, then the command's. We hold theirs too, so that ours stays open to the end.
    pty: Option<(OwnedFd, OwnedFd)>,
    input: Option<Input>,
    taps: Vec<Tap>,
    sinks: Vec<Box<dyn Write + Send>>,
    kill_at: Option<Instant>,
}

impl Session {
    fn run(&mut self, relayed: Relay) -> Result<()> {
        while !self.child.has_ended() {
            // `fg` sends no signal to a job that is running, so a background one looks again.
            let mut in_background = false;
            if let Some(terminal) = &mut self.terminal
                && terminal.stream == 0
            {
                in_background = !terminal.is_foreground();
                if !terminal.is_taken() {
                    terminal.take();
                }
            }
            let mut fds = vec![
                PollFd::new(&self.child, PollFlags::IN),
                PollFd::new(&self.signals, PollFlags::IN),
            ];
            fds.extend(self.taps.iter().map(|tap| PollFd::new(tap, PollFlags::IN)));
            // A pager that has put the terminal in raw mode wants the keys itself.
            in_background |= self.terminal.as_ref().is_some_and(Terminal::is_anothers);
            fds.extend(self.input.as_ref().filter(|_| !in_background).map(|input| {
                match input.pending.is_empty() {
                    true => PollFd::from_borrowed_fd(standard(0), PollFlags::IN),
                    false => PollFd::from_borrowed_fd(input.to.as_fd(), PollFlags::OUT),
                }
            }));
            let tick = (in_background || self.kill_at.is_some()).then_some(Timespec {
                tv_sec: 0,
                tv_nsec: 100_000_000,
            });
            retry_on_intr(|| poll(&mut fds, tick.as_ref())).during("wait for the command")?;
            let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let Some(_terminal) = relayed.hold([self.child.as_fd(), self.signals.as_fd()]) else {
                // A question was written over the command's screen.
                self.signal(SIGWINCH);
                continue;
            };

            let mut rest = ready[2..].iter().copied();
            self.taps
                .retain(|tap| rest.next() == Some(false) || tap.pass(&mut self.sinks).is_some());
            if rest.next() == Some(true)
                && !self.terminal.as_ref().is_some_and(Terminal::is_anothers)
            {
                self.input.take_if(|input| !input.advance());
            }
            if ready[1] {
                for signal in self.signals.take() {
                    self.relay(signal);
                }
            }
            if ready[0] && self.child.next_event()? {
                self.suspend(true);
            }
            if self.kill_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.child.kill();
            }
        }
        drop(relayed);
        self.drain();
        Ok(())
    }

    fn signal(&self, signal: i32) {
        // It fails only for a number that is no signal's.
        let _ = self.child.signal(signal);
    }

    fn drain(&mut self) {
        for tap in &self.taps {
            tap.drain(&mut self.sinks);
        }
    }

    fn relay(&mut self, signal: i32) {
        match (signal, &mut self.terminal, &self.pty) {
            (SIGWINCH | SIGCONT, Some(terminal), Some((ours, _))) => {
                terminal.take();
                terminal.copy_size(ours);
            }
            (SIGCONT, ..) => {}
            // Without a terminal the command's keeper reports no stop.
            (SIGTSTP, None, _) => {
                self.signal(SIGSTOP);
                self.suspend(false);
            }
            _ => self.signal(signal),
        }
        if matches!(signal, SIGTERM | SIGHUP) {
            self.kill_at.get_or_insert(Instant::now() + GRACE);
        }
    }

    /// Stops this process until the shell continues it, and then continues the command.
    fn suspend(&mut self, by_command: bool) {
        self.drain();
        // When the keys went to the command, nothing else in our job has heard of the stop.
        let whole_job = by_command && self.terminal.as_ref().is_some_and(Terminal::is_taken);
        if let Some(terminal) = &mut self.terminal {
            terminal.restore();
        }
        // The kernel drops this signal if no shell is there to continue us.
        self.signals.released(SIGTSTP, || {
            let _ = if whole_job {
                kill_current_process_group(Signal::TSTP)
            } else {
                kill_process(getpid(), Signal::TSTP)
            };
        });
        self.relay(SIGCONT);
        self.signal(SIGCONT);
    }
}
