//! The one process that stays outside. It outlives a killed owner just long enough to end the
//! sandbox and remove what was made for it.

use crate::channel::{self, Fields};
use crate::sys::{self, Deadline, Fd, syscall};
use crate::wire::{event, stage};
use crate::{CONTROL, descendants, ownerless, remove, serve};

/// The socket whose other end the owner holds for as long as it wants the sandbox. Its first message:
/// clone flags, whether to copy `/etc`, cgroups to join, cgroups to remove. Its second: deadline, trees to remove.
/// After those, a byte ends the sandbox's processes, and the socket's end also removes the rest.
const LIFELINE: i32 = 1;

pub fn run() -> ! {
    sys::close_from(3);
    // A session of its own keeps the terminal's signals away, and the terminal out of reach.
    let _ = sys::new_session();
    sys::reset_signal(sys::SIGCHLD);
    channel::send(LIFELINE, [event::STARTED, 0, 0, 0]);
    let Ok(mut orders) = Fields::receive(LIFELINE) else {
        sys::exit(125)
    };
    let flags = orders.number() as usize;
    let copies_settings = orders.number() != 0;
    let (join, cgroups) = (orders.strings(), orders.strings());

    // A fork of the owner that never execs would hold the lifeline open, so watch the owner too.
    // SAFETY: both take numbers.
    let owner = unsafe { syscall!(GETPPID).and_then(|pid| syscall!(PIDFD_OPEN, pid)) }
        .map_or(Fd(-1), Fd::new);
    // The owner waits for this, so it comes before there is an init to take the core.
    let settings = copies_settings.then(ownerless::settings);
    let started = sys::prctl(sys::PR_SET_CHILD_SUBREAPER, 1)
        .and_then(|_| sys::child_events())
        .and_then(|children| Ok((children, sys::fork(flags | sys::SIGCHLD)?)));
    match started {
        Err(errno) => channel::send_failure(CONTROL, stage::FORK, errno),
        Ok((_, 0)) => become_init(join),
        Ok(_) => {}
    }
    // If there is no init to read the steps, the owner must not wait to send them.
    sys::close(CONTROL);
    match settings {
        Some(Ok(tree)) => channel::send_with(LIFELINE, event::FORKED, &tree),
        _ => channel::send(LIFELINE, [event::FORKED, 0, 0, 0]),
    }

    let is_asked = matches!(sys::poll([LIFELINE, owner.0], None), Some([true, _]));
    let mut terms = is_asked.then(|| Fields::receive(LIFELINE).ok()).flatten();
    let deadline = terms.as_mut().map(|terms| Deadline::after(terms.number()));
    match (started, deadline) {
        (Ok((children, init)), Some(deadline)) => watch(init, &owner, &children, deadline),
        (Ok((_, init)), None) => end(init),
        (Err(_), _) => {}
    }
    channel::send(LIFELINE, [event::ENDED, 0, 0, 0]);

    // The owner may still want the cgroups' counters, and the mounts whose points are in the trees.
    while sys::poll([LIFELINE, owner.0], None) == Some([true, false])
        && sys::read(LIFELINE, &mut [0]) == Ok(1)
    {}
    cgroups.for_each(remove::cgroup);
    if let Some(mut terms) = terms {
        terms.strings().for_each(remove::tree);
    }
    sys::exit(0)
}

fn watch(init: usize, owner: &Fd, children: &Fd, deadline: Option<Deadline>) {
    loop {
        match sys::poll([LIFELINE, owner.0, children.0], deadline) {
            None => break channel::send(LIFELINE, [event::TIMED_OUT, 0, 0, 0]),
            Some([false, false, _]) => {
                sys::drain(children);
                if matches!(sys::wait(sys::WNOHANG), Ok((pid, _)) if pid == init) {
                    return descendants::end_all();
                }
            }
            Some(_) => break,
        }
    }
    end(init)
}

fn end(init: usize) {
    // When the init is a PID namespace's, the kernel ends the rest before the wait returns.
    sys::kill(init as isize, sys::SIGKILL);
    while matches!(sys::wait(0), Ok((pid, _)) if pid != init) {}
    descendants::end_all();
}

fn become_init(cgroups: impl Iterator<Item = &'static core::ffi::CStr>) -> ! {
    // The supervisor has one thread, so this signal follows the process.
    let _ = sys::prctl(sys::PR_SET_PDEATHSIG, sys::SIGKILL);
    sys::close_from(3);
    if let Err(errno) = sys::duplicate(2, LIFELINE).and_then(|_| sys::new_session()) {
        channel::send_failure(CONTROL, stage::PREPARE, errno);
        sys::exit(125);
    }
    for members in cgroups {
        if let Err(errno) = sys::write_file(members, b"0") {
            channel::send_failure(CONTROL, stage::CGROUP, errno);
            sys::exit(125);
        }
    }
    serve::run()
}
