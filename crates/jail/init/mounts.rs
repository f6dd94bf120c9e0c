//! Builds the new root. Every path is opened without following links and then used by
//! descriptor, so a workspace that changes meanwhile cannot redirect a mount.

use crate::sys::{self, AT_FDCWD, Fd, O_DIRECTORY, O_NOFOLLOW, O_PATH, Result, syscall};
use core::ffi::CStr;

const EMPTY_PATH: usize = 0x1000;
const RECURSIVE: usize = 0x8000;
const NOSUID_NODEV: usize = 6;
const READ_ONLY: u64 = 1;
const PRIVATE: usize = 1 << 18;

/// The folder that relative paths start from.
pub struct Root(Option<Fd>);

impl Root {
    pub const NONE: Self = Self(None);

    /// Mounts a tmpfs where it covers nothing that can be granted.
    pub fn fresh(options: &CStr) -> Result<Self> {
        const SPOT: &CStr = c"/proc/fs";
        const ALL_PRIVATE: usize = 0x4000 | PRIVATE;
        mount(c"none", c"/", ALL_PRIVATE, c"")?;
        mount(c"tmpfs", SPOT, NOSUID_NODEV, options)?;
        Self::at(SPOT)
    }

    pub fn at(path: &CStr) -> Result<Self> {
        Ok(Self(Some(sys::open(
            AT_FDCWD,
            path,
            O_PATH | O_DIRECTORY,
            0,
        )?)))
    }

    fn fd(&self) -> i32 {
        self.0.as_ref().map_or(-1, |root| root.0)
    }

    /// Opens a path for reference only. A last component that is a link is opened itself.
    pub fn find(&self, path: &CStr) -> Result<Fd> {
        const NO_SYMLINKS: u64 = 4;
        let how = [
            (O_PATH | O_NOFOLLOW | sys::O_CLOEXEC) as u64,
            0,
            NO_SYMLINKS,
        ];
        // SAFETY: the path is a C string, and three words are an open_how.
        match unsafe { syscall!(OPENAT2, self.fd(), path.as_ptr(), how.as_ptr(), 24) } {
            // Some filters, ours among them, refuse that call.
            Err(sys::ENOSYS | sys::EPERM) => self.find_by_parts(path.to_bytes()),
            found => found.map(Fd::new),
        }
    }

    /// A link on the way is opened itself, and is no folder to go on from.
    fn find_by_parts(&self, path: &[u8]) -> Result<Fd> {
        let mut found = sys::open(
            self.fd(),
            if path.starts_with(b"/") { c"/" } else { c"." },
            O_PATH,
            0,
        )?;
        for part in path
            .split(|&byte| byte == b'/')
            .filter(|part| !part.is_empty())
        {
            let mut name = [0; 257];
            name.get_mut(..part.len())
                .ok_or(sys::EINVAL)?
                .copy_from_slice(part);
            let name = CStr::from_bytes_until_nul(&name).map_err(|_| sys::EINVAL)?;
            found = sys::open(found.0, name, O_PATH | O_NOFOLLOW, 0)?;
        }
        Ok(found)
    }

    pub fn bind(&self, source: &CStr, target: &CStr, attributes: u64) -> Result<()> {
        let tree = copy_tree(&self.find(source)?)?;
        restrict(tree.0, RECURSIVE, attributes)?;
        self.attach(&tree, target)
    }

    pub fn attach(&self, tree: &Fd, target: &CStr) -> Result<()> {
        const BOTH_EMPTY: usize = 0x44;
        let (target, empty) = (self.find(target)?, c"".as_ptr());
        // SAFETY: the paths are C strings.
        unsafe { syscall!(MOVE_MOUNT, tree.0, empty, target.0, empty, BOTH_EMPTY) }.map(drop)
    }

    /// As `bind`, read-only, in one call for each entry in place of eight.
    pub fn cover<'a>(&self, top: &CStr, mut paths: impl Iterator<Item = &'a CStr>) -> Result<()> {
        const BIND_ALL: usize = 0x5000;
        // SAFETY: takes a number.
        unsafe { syscall!(FCHDIR, self.fd()) }?;
        while let Some((source, target)) = paths.next().zip(paths.next()) {
            mount(source, target, BIND_ALL, c"")?;
        }
        let top = self.find(top)?;
        restrict(top.0, RECURSIVE, READ_ONLY | NOSUID_NODEV as u64)?;
        change(top.0, 0, [0, READ_ONLY, 0, 0])
    }

    pub fn mount(&self, kind: &CStr, target: &CStr, flags: u64, options: &CStr) -> Result<()> {
        let _target = self.hold(target, 23)?;
        mount(kind, c"/proc/self/fd/23", flags as usize, options)
    }

    pub fn overlay(&self, paths: [&CStr; 5], volatile: bool) -> Result<()> {
        const VOLATILE: &str = "volatile,";
        const OPTIONS: [&CStr; 2] = [
            c"volatile,userxattr,upperdir=/proc/self/fd/21,workdir=/proc/self/fd/22,lowerdir=/proc/self/fd/20",
            c"volatile,userxattr,upperdir=/proc/self/fd/21,workdir=/proc/self/fd/22,lowerdir=/proc/self/fd/24:/proc/self/fd/20",
        ];
        let [lower, middle, upper, work, target] = paths;
        let _layers = (
            self.hold(lower, 20)?,
            self.hold(upper, 21)?,
            self.hold(work, 22)?,
        );
        let (_middle, options) = match middle.is_empty() {
            true => (None, OPTIONS[0]),
            false => (Some(self.hold(middle, 24)?), OPTIONS[1]),
        };
        let options = &options[if volatile { 0 } else { VOLATILE.len() }..];
        self.mount(c"overlay", target, NOSUID_NODEV as u64, options)
    }

    /// Opens a path under a fixed number, for calls that take no descriptor.
    fn hold(&self, path: &CStr, number: i32) -> Result<Fd> {
        sys::duplicate(self.find(path)?.0, number).map(Fd::new)
    }

    /// Makes the mount at `top` the root. With an empty path, that is this folder, read-only.
    pub fn pivot(&self, top: &CStr) -> Result<()> {
        const DETACH: usize = 2;
        let top = if top.is_empty() {
            restrict(self.fd(), 0, READ_ONLY)?;
            None
        } else {
            Some(self.find(top)?)
        };
        let here = c".".as_ptr();
        // SAFETY: these take numbers and C strings.
        unsafe {
            syscall!(FCHDIR, top.as_ref().map_or(self.fd(), |top| top.0))?;
            syscall!(PIVOT_ROOT, here, here)?;
            syscall!(UMOUNT2, here, DETACH).map(drop)
        }
    }
}

/// A copy of the mounts at and beneath a place, not yet mounted anywhere.
pub fn copy_tree(source: &Fd) -> Result<Fd> {
    const CLONE: usize = 1;
    let flags = CLONE | EMPTY_PATH | RECURSIVE | sys::O_CLOEXEC;
    // SAFETY: the path is a C string.
    unsafe { syscall!(OPEN_TREE, source.0, c"".as_ptr(), flags) }.map(Fd::new)
}

/// Makes a copy of the host's mounts read-only, and has its owners pass through a namespace's map.
pub fn map_owners(tree: &Fd, users: &Fd) -> Result<()> {
    const ID_MAP: u64 = 1 << 20;
    let attributes = READ_ONLY | NOSUID_NODEV as u64 | ID_MAP;
    // The copy of a shared mount is shared too: what is mounted on it would appear on the host.
    let private = PRIVATE as u64;
    change(tree.0, RECURSIVE, [attributes, 0, private, users.0 as u64])
}

fn mount(kind: &CStr, target: &CStr, flags: usize, options: &CStr) -> Result<()> {
    // SAFETY: all four are C strings.
    unsafe {
        syscall!(
            MOUNT,
            kind.as_ptr(),
            target.as_ptr(),
            kind.as_ptr(),
            flags,
            options.as_ptr()
        )
    }
    .map(drop)
}

fn restrict(mount: i32, flags: usize, attributes: u64) -> Result<()> {
    change(mount, flags, [attributes, 0, 0, 0])
}

/// The change is attributes to set, attributes to clear, propagation and a user namespace.
fn change(mount: i32, flags: usize, change: [u64; 4]) -> Result<()> {
    // SAFETY: the path is a C string, and four words are a mount_attr.
    unsafe {
        syscall!(
            MOUNT_SETATTR,
            mount,
            c"".as_ptr(),
            EMPTY_PATH | flags,
            change.as_ptr(),
            32
        )
    }
    .map(drop)
}
