//! Ends every descendant of a subreaper.

use crate::sys::{self, AT_FDCWD, Deadline, O_DIRECTORY, syscall};

/// Kills and reaps children until none is left. Their orphans become children in turn, so no
/// process group or session is a way out. The init's keepers are spared: a plain wait does not
/// see them.
pub fn end_all() {
    let mut pause = 50;
    loop {
        match sys::wait(sys::WNOHANG) {
            Err(_) => return,
            Ok((0, _)) => {
                kill_children();
                // A blocking wait could hang on a child whose tracer has only now become ours.
                sys::poll([], Deadline::after(pause));
                pause = (pause * 2).min(5000);
            }
            Ok(_) => {}
        }
    }
}

fn kill_children() {
    if let Ok(list) = sys::open(AT_FDCWD, c"/proc/thread-self/children", 0, 0) {
        let (mut buffer, mut pid) = ([0; 1024], 0);
        while let Ok(filled @ 1..) = sys::read(list.0, &mut buffer) {
            for byte in &buffer[..filled] {
                match byte {
                    b'0'..=b'9' => pid = pid * 10 + usize::from(byte - b'0'),
                    _ => kill_if_child(core::mem::take(&mut pid)),
                }
            }
        }
    } else if let Ok(processes) = sys::open(AT_FDCWD, c"/proc", O_DIRECTORY, 0) {
        // Not every kernel is built with that list.
        sys::for_each_name(&processes, |name| {
            kill_if_child(
                name.to_str()
                    .ok()
                    .and_then(|name| name.parse().ok())
                    .unwrap_or(0),
            );
            true
        });
    }
}

/// An unreaped child's id cannot be reused, so this never hits a stranger.
fn kill_if_child(pid: usize) {
    const BY_PID: usize = 1;
    const EXITED_NO_WAIT: usize = 0x0100_0004;
    let mut info = [0u64; 16];
    // SAFETY: sixteen words are a writable siginfo.
    let waited = unsafe {
        syscall!(
            WAITID,
            BY_PID,
            pid,
            info.as_mut_ptr(),
            EXITED_NO_WAIT | sys::WNOHANG
        )
    };
    if pid != 0 && waited != Err(sys::ECHILD) {
        sys::kill(pid as isize, sys::SIGKILL);
    }
}
