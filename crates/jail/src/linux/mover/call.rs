//! Reads what a waiting call asks for. All of it is the sandbox's word.

use rustix::fs::RenameFlags;
use std::{
    fs::{self, File},
    os::unix::{ffi::OsStringExt, fs::FileExt},
};

/// The calls that take no folder descriptor: `rename` and `rmdir`.
#[cfg(target_arch = "x86_64")]
const LEGACY: [Option<i64>; 2] = [Some(libc::SYS_rename), Some(libc::SYS_rmdir)];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: [Option<i64>; 2] = [None, None];
/// The `libc` crate does not name it on every target.
const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};

/// The calls to report whatever their arguments. `unlinkat` is reported only for a folder.
pub(in super::super) fn numbers() -> impl Iterator<Item = i64> {
    let modern = [RENAMEAT, libc::SYS_renameat2];
    LEGACY.into_iter().flatten().chain(modern)
}

/// A request, with absolute paths as the caller sees them.
pub(super) enum Call {
    RemoveFolder(Vec<u8>),
    Rename(Vec<u8>, Vec<u8>, RenameFlags),
}

impl Call {
    pub(super) fn read(waiting: &libc::seccomp_notif) -> Option<Self> {
        let (process, number) = (waiting.pid, i64::from(waiting.data.nr));
        let memory = File::open(format!("/proc/{process}/mem")).ok()?;
        let path = |folder: u64, address: u64| {
            let mut bytes = vec![0; libc::PATH_MAX as usize];
            let length = memory.read_at(&mut bytes, address).ok()?;
            bytes.truncate(bytes[..length].iter().position(|byte| *byte == 0)?);
            let start = match folder as i32 {
                _ if *bytes.first()? == b'/' => return Some(bytes),
                libc::AT_FDCWD => format!("/proc/{process}/cwd"),
                folder => format!("/proc/{process}/fd/{folder}"),
            };
            let start = fs::read_link(start).ok()?.into_os_string().into_vec();
            (start.starts_with(b"/") && !start.ends_with(b" (deleted)"))
                .then(|| [&*start, b"/", &bytes].concat())
        };
        let ([a, b, c, d, e, _], here) = (waiting.data.args, libc::AT_FDCWD as u64);
        let plain = RenameFlags::empty();
        Some(match number {
            libc::SYS_unlinkat if c as i32 == libc::AT_REMOVEDIR => Self::RemoveFolder(path(a, b)?),
            RENAMEAT => Self::Rename(path(a, b)?, path(c, d)?, plain),
            libc::SYS_renameat2 => {
                let flags = RenameFlags::from_bits_retain(e as u32);
                Self::Rename(path(a, b)?, path(c, d)?, flags)
            }
            _ if Some(number) == LEGACY[0] => Self::Rename(path(here, a)?, path(here, b)?, plain),
            _ if Some(number) == LEGACY[1] => Self::RemoveFolder(path(here, a)?),
            _ => return None,
        })
    }
}
