//! The mounts of a running sandbox, seen and added to from outside.

use super::super::script::{Message, Mode};
use crate::{view::OWN_FOLDER, wire};
use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, statx};
use std::{
    io::{self, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// What the sandbox has at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    Nothing,
    /// The root of the mount with this id.
    Mount(u64),
    /// The host's own entry, with no mount on it.
    Bare {
        dir: bool,
    },
}

pub(in super::super) struct Mounts {
    pub(in super::super) root: OwnedFd,
    /// Keeps the mounts in place after the last process, so that they can still be looked at.
    pub(in super::super) namespace: OwnedFd,
    /// The init's program.
    pub(in super::super) program: PathBuf,
}

impl Mounts {
    pub(super) fn look(&self, path: &Path) -> Seen {
        let path = path.strip_prefix("/").unwrap_or(path);
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        match statx(
            &self.root,
            path,
            flags,
            StatxFlags::TYPE | StatxFlags::MNT_ID,
        ) {
            Err(_) => Seen::Nothing,
            Ok(found) if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => {
                Seen::Mount(found.stx_mnt_id)
            }
            Ok(found) => Seen::Bare {
                dir: FileType::from_raw_mode(found.stx_mode.into()).is_dir(),
            },
        }
    }

    /// Makes each path read-only. A link keeps leading where it does, and cannot be replaced.
    pub(super) fn protect(&self, paths: &[PathBuf]) -> io::Result<()> {
        self.bind(paths.iter().map(|path| (path.clone(), path.as_path())))
    }

    /// Covers each folder with an empty one, and anything else with a device that cannot be opened.
    pub(super) fn mask(&self, paths: &[PathBuf]) -> io::Result<()> {
        self.bind(paths.iter().map(|path| match self.look(path) {
            Seen::Bare { dir: true } => (Path::new(OWN_FOLDER).join("mounts"), path.as_path()),
            _ => ("/dev/null".into(), path.as_path()),
        }))
    }

    fn bind<'a>(
        &self,
        pairs: impl ExactSizeIterator<Item = (PathBuf, &'a Path)>,
    ) -> io::Result<()> {
        if pairs.len() == 0 {
            return Ok(());
        }
        let mut message = Message::new();
        message.number(pairs.len() as u64);
        for (source, target) in pairs {
            message
                .string(source)
                .string(target)
                .number(Mode::ReadOnly.attributes());
        }
        let (mut ours, theirs) = UnixStream::pair()?;
        let mut process = Command::new(&self.program)
            .arg(wire::AMEND)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(self.namespace.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;
        // If this fails, the exit status says why.
        let _ = ours.write_all(message.finish());
        drop(ours);
        match process.wait()?.code() {
            Some(0) => Ok(()),
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Err(io::ErrorKind::Interrupted.into()),
        }
    }
}
