//! The init proper: set up, then answer requests until the library goes.

use crate::channel;
use crate::sys::{self, Fd, syscall};
use crate::wire::{event, request, stage};
use crate::{CONTROL, descendants, keeper, setup};

pub fn run() -> ! {
    // No command inherits a signal that Stockade's own caller ignores.
    (1..=64).for_each(sys::reset_signal);
    let children =
        match sys::prctl(sys::PR_SET_CHILD_SUBREAPER, 1).and_then(|_| sys::child_events()) {
            Ok(children) => children,
            Err(_) => sys::exit(125),
        };
    // Commands are served only once a batch of steps has ended in confinement.
    let mut unfinished = Some(setup::Setup::NEW);
    while let Some([asked, changed]) = sys::poll([CONTROL, children.0], None) {
        if changed {
            sys::drain(&children);
            reap_keepers();
        }
        if !asked {
            continue;
        }
        let confined = unfinished.is_none();
        match channel::receive_request(CONTROL) {
            None => break,
            Some((request::STEPS, [first, second, ..])) if !confined => {
                unfinished = unfinished.and_then(|so_far| setup::run(so_far, [first, second]))
            }
            Some((request::SPAWN, [Some(socket), Some(a), Some(b), Some(c)])) if confined => {
                // A signal other than SIGCHLD tells keepers from the orphans that come to us.
                match sys::fork(sys::SIGUSR1) {
                    Ok(0) => keeper::run(socket, [a, b, c]),
                    Ok(_) => {}
                    Err(errno) => channel::send_failure(socket.0, stage::FORK, errno),
                }
            }
            Some((
                kind @ (request::SOCKET_V4 | request::SOCKET_V6 | request::SOCKET_UDP),
                [Some(answer), ..],
            )) if confined => send_socket(&answer, kind),
            // Dropping its descriptors tells the asker.
            Some(_) => {}
        }
    }
    sys::exit(0)
}

/// A command can signal its keeper. One that was stopped or killed no longer guards anything, so
/// what it kept is ended here.
fn reap_keepers() {
    while let Ok((pid @ 1.., status)) = sys::wait(sys::WNOHANG | sys::WUNTRACED | sys::WCLONE) {
        if sys::is_stop(status) {
            sys::kill(pid as isize, sys::SIGKILL);
        }
    }
    descendants::end_all();
}

fn send_socket(answer: &Fd, kind: u8) {
    let family = if kind == request::SOCKET_V6 { 10 } else { 2 };
    let kind = if kind == request::SOCKET_UDP { 2 } else { 1 };
    // SAFETY: takes numbers.
    match unsafe { syscall!(SOCKET, family, kind | sys::O_CLOEXEC) } {
        Ok(socket) => channel::send_with(answer.0, event::SOCKET, &Fd::new(socket)),
        Err(errno) => channel::send_failure(answer.0, stage::PREPARE, errno),
    }
}
