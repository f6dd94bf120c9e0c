//! Removes what was made on the host for a sandbox, once its processes are gone.

use crate::sys::{self, AT_FDCWD, Deadline, Fd, O_DIRECTORY, O_NOFOLLOW, Result, syscall};
use core::ffi::CStr;

const FOLDER: usize = 0x200;

fn unlink(dir: i32, name: &CStr, flags: usize) -> Result {
    // SAFETY: the name is a C string.
    unsafe { syscall!(UNLINKAT, dir, name.as_ptr(), flags) }
}

/// Removes a cgroup. It stays busy for a moment after its last process is reaped.
pub fn cgroup(path: &CStr) {
    for _ in 0..200 {
        if matches!(unlink(AT_FDCWD, path, FOLDER), Ok(_) | Err(sys::ENOENT)) {
            return;
        }
        sys::poll([], Deadline::after(5000));
        // A nested sandbox may have left cgroups of its own beneath it.
        tree(path);
    }
}

/// Removes a tree of any depth, with unreadable folders, following no link.
pub fn tree(path: &CStr) {
    let Ok(mut dir) = enter(AT_FDCWD, path) else {
        return;
    };
    let mut depth = 0usize;
    // Whether we have just come up from a folder that we could not empty.
    let mut stuck = false;
    loop {
        let (mut below, mut removed) = (None, false);
        // SAFETY: takes numbers.
        let _ = unsafe { syscall!(LSEEK, dir.0) };
        sys::for_each_name(&dir, |name| {
            if unlink(dir.0, name, 0)
                .or_else(|_| unlink(dir.0, name, FOLDER))
                .is_ok()
            {
                removed = true;
            } else {
                below = enter(dir.0, name).ok();
            }
            below.is_none()
        });
        match below {
            Some(_) if stuck && !removed => return,
            Some(next) => (dir, depth, stuck) = (next, depth + 1, false),
            None if removed => stuck = false,
            None if depth == 0 => break,
            None => match sys::open(dir.0, c"..", O_DIRECTORY, 0) {
                Ok(parent) => (dir, depth, stuck) = (parent, depth - 1, true),
                Err(_) => return,
            },
        }
    }
    let _ = unlink(AT_FDCWD, path, FOLDER);
}

fn enter(parent: i32, name: &CStr) -> Result<Fd> {
    // Only a real folder opens this way, so the change of mode follows no link.
    sys::open(parent, name, sys::O_PATH | O_DIRECTORY | O_NOFOLLOW, 0)?;
    // SAFETY: the name is a C string.
    let _ = unsafe { syscall!(FCHMODAT, parent, name.as_ptr(), 0o700) };
    sys::open(parent, name, O_DIRECTORY | O_NOFOLLOW, 0)
}
