//! Reads what a waiting call asks for. All of it is the sandbox's word.

use crate::linux::caller::Caller;
use rustix::fs::RenameFlags;
use std::{fs, os::unix::ffi::OsStringExt};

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

/// The calls to report.
pub(in super::super) fn numbers() -> impl Iterator<Item = i64> {
    let modern = [RENAMEAT, libc::SYS_renameat2, libc::SYS_unlinkat];
    LEGACY.into_iter().flatten().chain(modern)
}

/// A request, with absolute paths as the caller sees them.
pub(super) enum Call {
    RemoveFolder(Vec<u8>),
    Rename(Vec<u8>, Vec<u8>, RenameFlags),
}

impl Call {
    pub(super) fn read(caller: &Caller<'_>) -> Option<Self> {
        let number = caller.number();
        let path = |folder: u64, address: u64| {
            let bytes = caller.string(address)?;
            let start = match folder as i32 {
                _ if *bytes.first()? == b'/' => return Some(bytes),
                libc::AT_FDCWD => caller.path("cwd"),
                folder => caller.path(format_args!("fd/{folder}")),
            };
            let start = fs::read_link(start).ok()?.into_os_string().into_vec();
            (start.starts_with(b"/") && !start.ends_with(b" (deleted)"))
                .then(|| [&*start, b"/", &bytes].concat())
        };
        let [a, b, c, d, e] = std::array::from_fn(|index| caller.argument(index));
        let (here, plain) = (libc::AT_FDCWD as u64, RenameFlags::empty());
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
