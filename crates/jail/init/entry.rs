//! Creates one entry in an open folder.

use crate::sys::{self, Fd, Result, syscall};
use core::ffi::CStr;

pub enum Entry {
    /// With this mode.
    Folder(u64),
    File {
        mode: u64,
        content: &'static [u8],
        size: u64,
        /// Seconds and nanoseconds. Zero means now.
        changed: [u64; 2],
    },
    /// With this target.
    Link(&'static CStr),
    /// What leaves a path out of an overlay.
    Whiteout,
}

impl Entry {
    /// What is there already stays, unless a whiteout is wanted.
    pub fn create(&self, folder: &Fd, name: &CStr) -> Result<()> {
        const CHARACTER_DEVICE: usize = 0o020000;
        let at = name.as_ptr();
        let made = match *self {
            // SAFETY: the name is a C string.
            Self::Folder(mode) => unsafe { syscall!(MKDIRAT, folder.0, at, mode) },
            // SAFETY: both are C strings.
            Self::Link(target) => unsafe { syscall!(SYMLINKAT, target.as_ptr(), folder.0, at) },
            Self::Whiteout => {
                // SAFETY: the name is a C string.
                return unsafe { syscall!(MKNODAT, folder.0, at, CHARACTER_DEVICE, 0) }.map(drop);
            }
            Self::File {
                mode,
                content,
                size,
                changed,
            } => {
                let flags = sys::O_WRONLY | sys::O_CREAT_EXCL;
                sys::open(folder.0, name, flags, mode as usize)
                    .and_then(|file| fill(&file, content, size, changed))
            }
        };
        match made {
            Ok(_) | Err(sys::EEXIST) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

fn fill(file: &Fd, content: &[u8], size: u64, [seconds, nanoseconds]: [u64; 2]) -> Result {
    sys::write_all(file.0, content)?;
    let times = [seconds, nanoseconds, seconds, nanoseconds];
    // SAFETY: these take numbers, and four words are two timespecs.
    unsafe {
        if size != content.len() as u64 {
            syscall!(FTRUNCATE, file.0, size)?;
        }
        if seconds != 0 {
            syscall!(UTIMENSAT, file.0, 0, times.as_ptr())?;
        }
    }
    Ok(0)
}
