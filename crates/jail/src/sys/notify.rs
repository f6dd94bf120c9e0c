//! The listener of a seccomp filter: a call of the sandbox waits until it is answered here.

use rustix::io::Errno;
use std::os::fd::{AsRawFd, OwnedFd};

const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
/// The first number that this request had, which every kernel takes.
const IS_VALID: u32 = 0x8008_2102;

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

/// Gives a call its result, or with `None` has the kernel carry it out as usual.
pub(crate) fn answer(listener: &OwnedFd, id: u64, result: Option<Result<(), Errno>>) {
    const CONTINUE: u32 = 1;
    let answer = libc::seccomp_notif_resp {
        id,
        val: 0,
        error: result
            .and_then(Result::err)
            .map_or(0, |errno| -errno.raw_os_error()),
        flags: if result.is_none() { CONTINUE } else { 0 },
    };
    // SAFETY: the request reads that structure. It fails only if the caller has gone.
    unsafe { libc::ioctl(listener.as_raw_fd(), SEND as _, &raw const answer) };
}
