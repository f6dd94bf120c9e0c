//! Terminals of the host.

use rustix::fs::{Mode, OFlags};
use std::{io, os::fd::OwnedFd};

pub(crate) const OPEN_FLAGS: OFlags = OFlags::RDWR.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Opens a terminal of the host: our end, then the command's.
pub(crate) fn open_on_host() -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = rustix::fs::open("/dev/ptmx", OPEN_FLAGS, Mode::empty())?;
    rustix::pty::grantpt(&ours)?;
    rustix::pty::unlockpt(&ours)?;
    let theirs = rustix::fs::open(
        rustix::pty::ptsname(&ours, Vec::new())?,
        OPEN_FLAGS,
        Mode::empty(),
    )?;
    Ok((ours, theirs))
}
