//! The calls that have no safe form. With the init, this is all of the crate's `unsafe`.

pub(crate) mod heap;
#[cfg(target_os = "linux")]
pub(crate) mod notify;
pub(crate) mod process;
pub(crate) mod signals;
#[cfg(target_os = "linux")]
pub(crate) mod sockets;

#[cfg(target_os = "linux")]
fn last_errno() -> rustix::io::Errno {
    use rustix::io::Errno;
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// The version of Landlock that the kernel offers. Zero if it is absent, off or filtered out.
#[cfg(target_os = "linux")]
pub(crate) fn landlock_abi() -> u32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            VERSION,
        )
    };
    u32::try_from(version).unwrap_or(0)
}

/// Whether a seccomp filter keeps this process from making a user namespace, as a container's does.
#[cfg(target_os = "linux")]
pub(crate) fn is_clone_filtered() -> bool {
    let flags = libc::CLONE_NEWUSER | libc::CLONE_FS;
    // SAFETY: the kernel refuses this pair of flags before it does anything, with EINVAL.
    let result = unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
    result == -1 && last_errno() == rustix::io::Errno::PERM
}
