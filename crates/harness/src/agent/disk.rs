//! Telling a full disk by trying it, and keeping room on one.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

/// Enough for a turn's record, and less than a disk that works has free.
const ROOM: usize = 1 << 20;

/// Space that is free again once this is dropped, or the process dies.
pub(crate) struct Reserve(File);

impl Reserve {
    pub(crate) fn take(folder: &Path) -> io::Result<Self> {
        // A file system that compresses would keep no room for zeros.
        let mut bytes = vec![0; ROOM];
        fastrand::fill(&mut bytes);
        let mut reserve = Self(tempfile::tempfile_in(folder)?);
        reserve.0.write_all(&bytes)?;
        Ok(reserve)
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        // Closing is not enough while a forked child shares the file.
        let _ = self.0.set_len(0);
    }
}

/// Whether a write in `folder` is refused for want of space, inodes or quota.
pub(crate) fn is_full(folder: &Path) -> bool {
    Reserve::take(folder).is_err_and(|error| lacks_space(&error))
}

fn lacks_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}
