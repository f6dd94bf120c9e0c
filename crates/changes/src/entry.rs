//! What a listing knows of one path, and the times that tell whether that still holds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use stockade_confine::{FileKind, Metadata, Timestamp};

use crate::Digest;

/// What a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A symbolic link, whose content is its target.
    Symlink,
    /// A folder.
    Folder,
    /// A FIFO, a socket or a device.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) len: u64,
    pub(crate) digest: Digest,
    pub(crate) modified: Timestamp,
    pub(crate) changed: Timestamp,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// The file was old enough when it was read that any later write must move `changed`.
    pub(crate) settled: bool,
    /// Where a pack keeps the content.
    pub(crate) offset: u64,
}

/// File times come from a clock that ticks as seldom as every 10 ms.
pub(crate) const CLOCK_TICK: Duration = Duration::from_millis(25);

impl Entry {
    pub(crate) const FOLDER: Self = Self {
        kind: Kind::Folder,
        mode: 0o755,
        len: 0,
        digest: Digest::from_bytes([0; 32]),
        modified: (0, 0),
        changed: (0, 0),
        device: 0,
        inode: 0,
        settled: false,
        offset: 0,
    };

    pub(crate) fn new(found: &Metadata) -> Self {
        Self {
            kind: match found.kind {
                FileKind::File => Kind::File,
                FileKind::Symlink => Kind::Symlink,
                FileKind::Dir => Kind::Folder,
                FileKind::Special => Kind::Special,
            },
            mode: found.mode,
            len: found.len,
            modified: found.modified,
            changed: found.changed,
            device: found.device,
            inode: found.inode,
            ..Self::FOLDER
        }
    }

    /// Records whether a write after `moment` is sure to move the change time.
    pub(crate) fn settle(&mut self, moment: SystemTime) {
        // No nanoseconds suggests a file system that counts in seconds, or in pairs of them.
        let margin = if self.changed.1 == 0 {
            Duration::from_secs(3)
        } else {
            CLOCK_TICK
        };
        self.settled = moment
            .duration_since(to_time(self.changed))
            .is_ok_and(|age| age >= margin);
    }

    /// Whether this entry's digest still holds for a file that `stat` now describes as `now`.
    pub(crate) fn is_current_for(&self, now: &Self) -> bool {
        let stat = |e: &Self| {
            (
                e.kind, e.mode, e.len, e.modified, e.changed, e.device, e.inode,
            )
        };
        self.settled && stat(self) == stat(now)
    }

    pub(crate) fn has_content(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Symlink)
    }

    pub(crate) fn is_executable(&self) -> bool {
        self.kind == Kind::File && self.mode & 0o100 != 0
    }

    /// Everything about the entry that the tree digest covers.
    pub(crate) fn identity(&self) -> (Kind, bool, Digest) {
        (self.kind, self.is_executable(), self.digest)
    }
}

pub(crate) fn to_time((seconds, nanos): Timestamp) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time = if seconds < 0 {
        UNIX_EPOCH.checked_sub(whole)
    } else {
        UNIX_EPOCH.checked_add(whole)
    };
    time.and_then(|time| time.checked_add(Duration::from_nanos(nanos.into())))
        .unwrap_or(UNIX_EPOCH)
}

pub(crate) fn now() -> Timestamp {
    let since = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    (since.as_secs() as i64, since.subsec_nanos())
}
