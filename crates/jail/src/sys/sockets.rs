//! A socket option that has no safe form.

use rustix::io::Errno;
use std::os::fd::{AsRawFd, OwnedFd};

/// Binds a socket to the loopback interface.
pub(crate) fn keep_to_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    let (fd, name) = (socket.as_raw_fd(), b"lo\0");
    // SAFETY: the name is readable for its three bytes.
    let result = unsafe {
        libc::setsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_BINDTODEVICE,
            name.as_ptr().cast(),
            3,
        )
    };
    (result == 0).then_some(()).ok_or_else(super::last_errno)
}
