//! Who commands are, and what the machine is called.

use std::{fs, os::unix::fs::MetadataExt};

/// The host name inside a jail that has namespaces.
pub const HOSTNAME: &str = "stockade";

/// The user inside the sandbox, who owns what the operator owns.
#[derive(Clone, Copy)]
pub struct User {
    /// Never root.
    pub uid: u32,
    /// Never root's group.
    pub gid: u32,
    /// Whether root started the sandbox. Its user then still owns root's files.
    pub for_root: bool,
}

impl User {
    /// The one that stands for this process's user.
    pub fn current() -> Self {
        let uid = rustix::process::geteuid().as_raw();
        let gid = rustix::process::getegid().as_raw();
        let or_ordinary = |id| if id == 0 { 1000 } else { id };
        // In a user namespace root can go by another number, and still owns /proc/sys.
        let for_root = uid == 0
            || fs::metadata("/proc/sys").is_ok_and(|found| found.uid() == uid && uid != 65534);
        Self {
            uid: or_ordinary(uid),
            gid: or_ordinary(gid),
            for_root,
        }
    }
}
