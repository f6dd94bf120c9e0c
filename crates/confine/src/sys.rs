//! Calls on one name in an open folder. None follows a link.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::Metadata;
use crate::error::{Fault, Step};

/// Opens a folder to resolve names in, which takes no read permission on Linux.
#[cfg(target_os = "linux")]
pub(crate) const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
pub(crate) const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

/// Opens for reading without waiting on a FIFO or adopting a terminal.
pub(crate) const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// One name in an open folder.
pub(crate) type Name<'a> = (BorrowedFd<'a>, &'a OsStr);

pub(crate) fn mode(bits: u32) -> Mode {
    Mode::from_bits_truncate(bits as fs::RawMode)
}

pub(crate) fn open(dir: impl AsFd, name: &OsStr, flags: OFlags, bits: u32) -> Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::io::retry_on_intr(|| fs::openat(&dir, name, flags, mode(bits)))
}

pub(crate) fn open_folder(dir: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    open(dir, name, FOLDER, 0)
}

pub(crate) fn create(dir: impl AsFd, name: &OsStr, bits: u32) -> Result<std::fs::File> {
    open(
        dir,
        name,
        OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        bits,
    )
    .map(Into::into)
}

pub(crate) fn stat(fd: impl AsFd) -> Result<Metadata> {
    fs::fstat(fd).map(|stat| Metadata::from_stat(&stat))
}

pub(crate) fn stat_at(dir: impl AsFd, name: &OsStr) -> Result<Option<Metadata>> {
    match fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(stat) => Ok(Some(Metadata::from_stat(&stat))),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno),
    }
}

pub(crate) fn read_link(dir: impl AsFd, name: &OsStr) -> Result<OsString> {
    fs::readlinkat(dir, name, Vec::new()).map(|target| OsString::from_vec(target.into_bytes()))
}

pub(crate) fn rename(from: Name<'_>, to: Name<'_>) -> Result<()> {
    fs::renameat(from.0, from.1, to.0, to.1)
}

/// Renames with a flag, and says whether the file system knows it. NFS, for one, knows none.
fn rename_with(from: Name<'_>, to: Name<'_>, flag: fs::RenameFlags) -> Result<bool> {
    match fs::renameat_with(from.0, from.1, to.0, to.1, flag) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// Swaps two entries in one step, and says whether the file system can.
pub(crate) fn exchange(a: Name<'_>, b: Name<'_>) -> Result<bool> {
    rename_with(a, b, fs::RenameFlags::EXCHANGE)
}

/// Renames, or fails with `EEXIST`. Nobody else may be using the name `from`.
pub(crate) fn rename_new(from: Name<'_>, to: Name<'_>) -> Result<()> {
    if rename_with(from, to, fs::RenameFlags::NOREPLACE)? {
        return Ok(());
    }
    match fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty()) {
        Ok(()) => fs::unlinkat(from.0, from.1, AtFlags::empty()),
        Err(errno @ (Errno::EXIST | Errno::XDEV)) => Err(errno),
        // With neither the flag nor hard links, looking first is all that is left.
        Err(_) if stat_at(to.0, to.1)?.is_some() => Err(Errno::EXIST),
        Err(_) => rename(from, to),
    }
}

/// The names in a folder, in byte order.
pub(crate) fn names(dir: impl AsFd, limit: u64) -> Step<Vec<OsString>> {
    names_without_files(dir, limit, |_| false)
}

/// As [`names`], less those that the listing itself gives as regular files and that `skip` picks.
pub(crate) fn names_without_files(
    dir: impl AsFd,
    limit: u64,
    mut skip: impl FnMut(&OsStr) -> bool,
) -> Step<Vec<OsString>> {
    let mut names = Vec::new();
    let mut seen = 0;
    for entry in fs::Dir::new(open(dir, OsStr::new("."), OFlags::DIRECTORY, 0)?)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name == b"." || name == b".." {
            continue;
        }
        if seen == limit {
            return Err(Fault::too_large(limit, "entries"));
        }
        seen += 1;
        let name = OsStr::from_bytes(name);
        if !(entry.file_type() == fs::FileType::RegularFile && skip(name)) {
            names.push(name.to_owned());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Sets the mode of an entry that `accept` accepts, even one that its owner cannot read.
pub(crate) fn set_mode(
    dir: BorrowedFd<'_>,
    name: &OsStr,
    bits: u32,
    accept: impl Fn(&Metadata) -> Step<()>,
) -> Step<()> {
    match open(dir, name, READ, 0) {
        Ok(fd) => {
            accept(&stat(&fd)?)?;
            Ok(fs::fchmod(fd, mode(bits))?)
        }
        // Linux's `fchmodat` always follows a link, and `fchmod` refuses an `O_PATH` descriptor.
        #[cfg(target_os = "linux")]
        Err(Errno::ACCESS) => {
            use std::os::fd::AsRawFd;
            let fd = open(dir, name, OFlags::PATH, 0)?;
            accept(&stat(&fd)?)?;
            Ok(fs::chmod(
                format!("/proc/self/fd/{}", fd.as_raw_fd()),
                mode(bits),
            )?)
        }
        #[cfg(not(target_os = "linux"))]
        Err(Errno::ACCESS) => {
            accept(&stat_at(dir, name)?.ok_or(Errno::NOENT)?)?;
            Ok(fs::chmodat(
                dir,
                name,
                mode(bits),
                AtFlags::SYMLINK_NOFOLLOW,
            )?)
        }
        Err(errno) => Err(errno.into()),
    }
}

/// Opens `path` beneath `dir` in one call. `ENOSYS` stands for every way of not having that call.
#[cfg(target_os = "linux")]
pub(crate) fn open_beneath(
    dir: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    follow: bool,
) -> Result<OwnedFd> {
    use fs::ResolveFlags;
    let links = if follow {
        ResolveFlags::NO_MAGICLINKS
    } else {
        ResolveFlags::NO_SYMLINKS
    };
    let resolve = ResolveFlags::BENEATH | links;
    // A rename anywhere on the host fails `..` with `EAGAIN`, so the retries have to end.
    for _ in 0..16 {
        match fs::openat2(dir, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // Container runtimes answer a call that they do not know with `EPERM`.
            Err(Errno::PERM) => break,
            result => return result,
        }
    }
    Err(Errno::NOSYS)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn open_beneath(_: BorrowedFd<'_>, _: &Path, _: OFlags, _: bool) -> Result<OwnedFd> {
    Err(Errno::NOSYS)
}

/// A name that another process cannot predict.
pub(crate) fn random_name() -> Step<String> {
    Ok(format!(
        "{:016x}",
        getrandom::u64().map_err(std::io::Error::from)?
    ))
}

pub(crate) fn temporary_name() -> Step<OsString> {
    Ok(format!(".stockade-{}.tmp", random_name()?).into())
}
