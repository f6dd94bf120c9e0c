//! Starts one command, passes it signals, and ends its descendants with it.

use crate::channel::{self, Fields};
use crate::descendants;
use crate::sys::{self, Deadline, Errno, Fd, syscall};
use crate::wire::{event, stage};

/// A stage and its errno.
type Failure = (u64, Errno);

fn at(stage: u64) -> impl Fn(Errno) -> Failure {
    move |errno| (stage, errno)
}

struct Running {
    pid: isize,
    children: Fd,
    deadline: Option<Deadline>,
    has_terminal: bool,
}

pub fn run(socket: Fd, streams: [Fd; 3]) -> ! {
    match start(&socket, streams) {
        Ok(command) => {
            channel::send(socket.0, [event::STARTED, 0, 0, 0]);
            let status = watch(&socket, &command);
            descendants::end_all();
            let (cpu, peak) = usage();
            channel::send(socket.0, [event::EXITED, status.into(), cpu, peak]);
        }
        Err((stage, errno)) => {
            descendants::end_all();
            channel::send_failure(socket.0, stage, errno);
        }
    }
    sys::exit(0)
}

fn start(socket: &Fd, streams: [Fd; 3]) -> Result<Running, Failure> {
    const SET_CONTROLLING: usize = 0x540e;
    let prepare = at(stage::PREPARE);
    // This also replaces the control socket, which no command may hold.
    for (number, stream) in (0..).zip(streams) {
        sys::duplicate(stream.0, number).map_err(&prepare)?;
    }
    let mut fields = Fields::receive(socket.0).map_err(&prepare)?;
    let deadline = Deadline::after(fields.number());
    let terminal = fields.number().checked_sub(1);
    sys::prctl(sys::PR_SET_CHILD_SUBREAPER, 1)
        .and_then(|_| sys::new_session())
        .map_err(&prepare)?;
    if let Some(terminal) = terminal {
        // SAFETY: this request takes a number.
        unsafe { syscall!(IOCTL, terminal, SET_CONTROLLING) }.map_err(at(stage::TERMINAL))?;
    }
    let children = sys::child_events().map_err(&prepare)?;

    let mut failure = None;
    let command = sys::vfork(sys::SIGCHLD, || {
        failure = execute(fields.clone(), terminal).err();
        127
    })
    .map_err(at(stage::FORK))?;
    // A reader waits for the end of a pipe, so only the command may hold one.
    (0..3).for_each(sys::close);
    match failure {
        None => Ok(Running {
            pid: command as isize,
            children,
            deadline,
            has_terminal: terminal.is_some(),
        }),
        Some(failure) => Err(failure),
    }
}

fn execute(
    mut fields: Fields,
    terminal: Option<u64>,
) -> Result<core::convert::Infallible, Failure> {
    const SET_FOREGROUND: usize = 0x5410;
    // With the keeper in its session but not its group, the command can be stopped by Ctrl-Z.
    // SAFETY: these take numbers, and the address of a process id.
    unsafe {
        syscall!(SETPGID).map_err(at(stage::PREPARE))?;
        if let Some(terminal) = terminal {
            let group = syscall!(GETPID).map_err(at(stage::PREPARE))? as i32;
            syscall!(IOCTL, terminal, SET_FOREGROUND, &raw const group)
                .map_err(at(stage::TERMINAL))?;
        }
    }
    let rlimits = fields.clone();
    for _ in 0..fields.number() * 3 {
        fields.number();
    }
    // SAFETY: the path is a C string.
    unsafe { syscall!(CHDIR, fields.string().as_ptr()) }.map_err(at(stage::CHDIR))?;
    let programs = fields.strings();
    let arguments = fields.vector().map_err(at(stage::PREPARE))?;
    let environment = fields.vector().map_err(at(stage::PREPARE))?;
    set_rlimits(rlimits).map_err(at(stage::RLIMIT))?;
    sys::block_signals(0);

    // As execvp searches, but a file that is no program is never handed to a shell.
    let mut reason = sys::ENOENT;
    for program in programs {
        // SAFETY: a C string, and two null-terminated vectors of C strings.
        match unsafe {
            syscall!(
                EXECVE,
                program.as_ptr(),
                arguments.as_ptr(),
                environment.as_ptr()
            )
        } {
            Err(sys::EACCES) => reason = sys::EACCES,
            Ok(_) | Err(sys::ENOENT | sys::ENOTDIR) => {}
            Err(errno) => return Err((stage::EXEC, errno)),
        }
    }
    Err((stage::EXEC, reason))
}

fn set_rlimits(mut fields: Fields) -> sys::Result<()> {
    for _ in 0..fields.number() {
        let (resource, limit) = (fields.number(), [fields.number(), fields.number()]);
        // SAFETY: the two words are an rlimit.
        unsafe { syscall!(PRLIMIT64, 0, resource, limit.as_ptr()) }?;
    }
    Ok(())
}

/// Returns the command's wait status once it has ended, or must be ended.
fn watch(socket: &Fd, running: &Running) -> u32 {
    let &Running {
        pid: command,
        ref children,
        deadline,
        has_terminal,
    } = running;
    loop {
        let Some([asked, _]) = sys::poll([socket.0, children.0], deadline) else {
            channel::send(socket.0, [event::TIMED_OUT, 0, 0, 0]);
            break;
        };
        sys::drain(children);
        loop {
            match sys::wait(sys::WNOHANG | sys::WUNTRACED) {
                Ok((0, _)) | Err(_) => break,
                Ok((pid, _)) if pid as isize != command => {}
                Ok((_, status)) if !sys::is_stop(status) => return status,
                Ok(_) if has_terminal => report_stop(socket),
                Ok(_) => {}
            }
        }
        if asked {
            let mut signal = [0];
            if sys::read(socket.0, &mut signal) != Ok(1) || usize::from(signal[0]) == sys::SIGKILL {
                break;
            }
            sys::kill(-command, signal[0].into());
        }
    }
    sys::kill(-command, sys::SIGKILL);
    sys::SIGKILL as u32
}

/// A command that stops itself over and over must not fill the socket and block its keeper.
fn report_stop(socket: &Fd) {
    const UNREAD: usize = 0x5411;
    let mut unread = 0i32;
    // SAFETY: this request writes an int.
    if unsafe { syscall!(IOCTL, socket.0, UNREAD, &raw mut unread) }.is_ok() && unread < 4096 {
        channel::send(socket.0, [event::STOPPED, 0, 0, 0]);
    }
}

/// CPU microseconds of all reaped descendants, and the peak KiB of the largest.
fn usage() -> (u64, u64) {
    let mut usage = [0u64; 18];
    // SAFETY: eighteen words are a writable rusage.
    let _ = unsafe { syscall!(GETRUSAGE, -1isize, usage.as_mut_ptr()) };
    (
        (usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3],
        usage[4],
    )
}
