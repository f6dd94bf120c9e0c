//! The listener of a seccomp filter: a call of the sandbox waits until it is answered here.

use rustix::io::Errno;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
/// The first number that this request had, which every kernel takes.
const IS_VALID: u32 = 0x8008_2102;
const ADD_FD: u32 = 0x4018_2103;
const SET_FLAGS: u32 = 0x4008_2104;

/// Takes the next call. It blocks unless the listener is readable.
pub(crate) fn receive(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    // SAFETY: the structure is all numbers, and the request writes no more than its size.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), RECEIVE as _, &raw mut call) == 0).then_some(call)
    }
}

/// Whether the caller still waits, so that its process id is still its own.
pub(crate) fn is_waiting(listener: &OwnedFd, id: u64) -> bool {
    // SAFETY: the request reads one 64-bit number.
    unsafe { libc::ioctl(listener.as_raw_fd(), IS_VALID as _, &raw const id) == 0 }
}

/// Gives a call its result, or with `None` has the kernel carry it out as usual. Says whether the caller still waited.
pub(crate) fn answer(listener: &OwnedFd, id: u64, result: Option<Result<i64, Errno>>) -> bool {
    const CONTINUE: u32 = 1;
    let answer = libc::seccomp_notif_resp {
        id,
        val: result.and_then(Result::ok).unwrap_or(0),
        error: result
            .and_then(Result::err)
            .map_or(0, |errno| -errno.raw_os_error()),
        flags: if result.is_none() { CONTINUE } else { 0 },
    };
    // SAFETY: the request reads that structure.
    unsafe { libc::ioctl(listener.as_raw_fd(), SEND as _, &raw const answer) == 0 }
}

/// Has a call return a copy of `fd`: under `number`, or else the lowest free one. After an error it still waits.
pub(crate) fn give(
    listener: &OwnedFd,
    id: u64,
    fd: BorrowedFd<'_>,
    number: Option<u32>,
    cloexec: bool,
) -> Result<(), Errno> {
    const AT_NUMBER: u32 = 1;
    const AS_ANSWER: u32 = 2;
    let gift = libc::seccomp_notif_addfd {
        id,
        flags: AS_ANSWER | number.map_or(0, |_| AT_NUMBER),
        srcfd: fd.as_raw_fd() as u32,
        newfd: number.unwrap_or(0),
        newfd_flags: if cloexec { libc::O_CLOEXEC as u32 } else { 0 },
    };
    // SAFETY: the request reads that structure.
    match unsafe { libc::ioctl(listener.as_raw_fd(), ADD_FD as _, &raw const gift) } {
        0.. => Ok(()),
        _ => Err(super::last_errno()),
    }
}

/// Has the caller and this thread take turns on one core, which is several times as fast. Linux 6.6 brought it.
pub(crate) fn hand_over_the_core(listener: &OwnedFd) {
    // SAFETY: the request takes a number.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, 1u64) };
}

/// Keeps signals from this thread. One would make [`give`] answer a call without its descriptor.
pub(crate) fn block_signals() {
    // SAFETY: a signal set is numbers, and both calls get a live one.
    unsafe {
        let mut all: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, std::ptr::null_mut());
    }
}
