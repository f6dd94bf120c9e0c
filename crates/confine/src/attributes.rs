//! Giving a new file the owner, permissions and extended attributes of the one that it replaces.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

use crate::error::{self, Fault, Step, during};
use crate::sys::{self, Name};
use crate::{Metadata, Root};

const ACL: &[u8] = b"system.posix_acl_access";
const ACL_OWNER: u8 = 0x01;
const ACL_GROUP: u8 = 0x04;
/// These vouch for the old content, or give it privileges as set-id does.
const OF_THE_CONTENT: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

impl Root {
    /// The permission bits that a copy of a file or folder may have, if it has no ACL and must give nobody more than the ACL does.
    pub fn acl_limit(&self, path: impl AsRef<Path>) -> error::Result<u32> {
        during("inspect", path.as_ref(), |path| {
            let file = self.open_for_reading(path)?;
            if !names(file.as_fd())?.iter().any(|name| name == ACL) {
                return Ok(0o777);
            }
            let acl = sized(|buffer| fs::fgetxattr(&file, ACL, buffer))?;
            // After the version, each entry is a tag, permissions and an id. Without the ACL, anyone may fall to the group or to others.
            let entries = acl.get(4..).unwrap_or_default().as_chunks::<8>().0;
            Ok(entries.iter().fold(0o777, |limit, entry| {
                let denied = u32::from(!entry[2] & 7);
                match entry[0] {
                    ACL_OWNER => limit,
                    ACL_GROUP => limit & !(denied << 3),
                    _ => limit & !(denied * 0o011),
                }
            }))
        })
    }
}

/// Makes `file` no more open than the file at `old`, which `found` describes, and gives it `mode`.
pub(crate) fn inherit(file: &File, old: Name<'_>, found: &Metadata, mode: u32) -> Step<()> {
    keep_owner(file, found);
    let copied = match sys::open(old.0, old.1, sys::READ, 0) {
        Ok(old) => copy_attributes(old.as_fd(), file.as_fd()).map(|()| true)?,
        Err(Errno::ACCESS | Errno::NOENT) => false,
        Err(errno) => return Err(errno.into()),
    };
    let mut mode = mode & 0o777;
    // The group's bits would reach other people: another group, or the group in place of an ACL's users.
    if !copied || sys::stat(file)?.gid != found.gid {
        mode &= 0o707 | mode << 3;
    }
    Ok(fs::fchmod(file, sys::mode(mode))?)
}

/// Only root can give a file away. For anyone else the new file is theirs, as with any editor.
pub(crate) fn keep_owner(file: &File, old: &Metadata) {
    if std::os::unix::fs::fchown(file, Some(old.uid), Some(old.gid)).is_err() {
        let _ = std::os::unix::fs::fchown(file, None, Some(old.gid));
    }
}

fn copy_attributes(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Step<()> {
    let mut wanted = names(from)?;
    wanted.retain(|name| !OF_THE_CONTENT.contains(&&name[..]));
    // An ACL can take away the right to set the others.
    wanted.sort_by_key(|name| name == ACL);
    // The folder's default ACL may name people whom the old file did not.
    if names(to)?.iter().any(|name| name == ACL) {
        fs::fremovexattr(to, ACL)?;
    }
    for name in &wanted {
        let value = |file| sized(|buffer| fs::fgetxattr(file, &name[..], buffer));
        let copied = value(from).and_then(|old| {
            // A security label may be right already, and not ours to set.
            if value(to).is_ok_and(|new| new == old) {
                return Ok(());
            }
            fs::fsetxattr(to, &name[..], &old, XattrFlags::empty())
        });
        copied.map_err(|errno| {
            let name = String::from_utf8_lossy(name);
            let why = format!("its attribute {name:?} cannot be kept: {errno}");
            Fault::from(io::Error::new(errno.kind(), why))
        })?;
    }
    Ok(())
}

fn names(file: BorrowedFd<'_>) -> Step<Vec<Vec<u8>>> {
    let list = match sized(|buffer| fs::flistxattr(file, buffer)) {
        Err(Errno::NOTSUP | Errno::NOSYS) => Vec::new(),
        list => list?,
    };
    let names = list.split(|byte| *byte == 0);
    Ok(names
        .filter(|name| !name.is_empty())
        .map(<[u8]>::to_vec)
        .collect())
}

/// Makes a call with a buffer that grows until the answer fits.
fn sized(call: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let mut buffer = vec![0; 1024];
    loop {
        match call(&mut buffer) {
            Err(Errno::RANGE) if buffer.len() < 16 << 20 => buffer.resize(buffer.len() * 8, 0),
            len => {
                buffer.truncate(len?);
                return Ok(buffer);
            }
        }
    }
}
