//! A read-only copy of `/etc` in which no file belongs to anyone, so that root has an ordinary
//! user's rights there. Only the host's own root can make one, and not of every file system.

use crate::mounts;
use crate::sys::{self, AT_FDCWD, Fd, Result, syscall};

/// Where the child leaves its user namespace.
const SLOT: i32 = 24;
/// A map needs one line. This one keeps an owner only for the highest id, which no account has.
const MAP: &[u8] = b"4294967294 0 1";

pub fn settings() -> Result<Fd> {
    let tree = mounts::copy_tree(&sys::open(AT_FDCWD, c"/etc", sys::O_PATH, 0)?)?;
    mounts::map_owners(&tree, &users()?)?;
    Ok(tree)
}

/// A user namespace with that map. Only a process can make one, and none can leave it.
fn users() -> Result<Fd> {
    const NEW_USERS_SAME_DESCRIPTORS: usize = 0x1000_0400;
    let child = sys::vfork(NEW_USERS_SAME_DESCRIPTORS, || {
        leave_mapped_namespace().is_err().into()
    })?;
    let mut status = 0u32;
    // SAFETY: the status is a writable word.
    unsafe { syscall!(WAIT4, child, &raw mut status, sys::WCLONE) }?;
    (status == 0).then(|| Fd(SLOT)).ok_or(sys::EPERM)
}

fn leave_mapped_namespace() -> Result {
    sys::write_file(c"/proc/self/setgroups", b"deny")?;
    sys::write_file(c"/proc/self/uid_map", MAP)?;
    sys::write_file(c"/proc/self/gid_map", MAP)?;
    sys::duplicate(sys::open(AT_FDCWD, c"/proc/self/ns/user", 0, 0)?.0, SLOT)
}
