//! Starting and reaping an unconfined command.

use rustix::process::{Rlimit, ioctl_tiocsctty, setrlimit, setsid};
use std::{io, os::unix::process::CommandExt, process::Command};

/// Has a command start in a session of its own, under rlimits.
pub(crate) fn isolate(
    command: &mut Command,
    terminal: Option<usize>,
    rlimits: Vec<crate::limits::Rlimit>,
) {
    let prepare = move || {
        setsid()?;
        if let Some(terminal) = terminal {
            ioctl_tiocsctty(crate::files::standard(terminal))?;
        }
        for &(resource, [soft, hard]) in &rlimits {
            let (current, maximum) = (Some(soft), Some(hard));
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// Reaps a child, and returns its wait status, CPU microseconds and peak KiB.
pub(crate) fn reap(pid: i32) -> io::Result<[u64; 3]> {
    // SAFETY: an rusage is integers, for which zero is valid.
    let (mut status, mut usage): (_, libc::rusage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: both pointers are to live values of the right types.
    if unsafe { libc::wait4(pid, &raw mut status, 0, &raw mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let microseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let peak = usage.ru_maxrss as u64 / if cfg!(target_os = "macos") { 1024 } else { 1 };
    Ok([
        status as u64,
        microseconds(usage.ru_utime) + microseconds(usage.ru_stime),
        peak,
    ])
}
