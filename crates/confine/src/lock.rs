//! File locks with a deadline.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::{Root, sys};

/// An exclusive, advisory lock on a file. It ends when this is dropped or the process dies.
#[derive(Debug)]
#[must_use = "the lock ends when it is dropped"]
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked still shares the file.
        let _ = self.0.unlock();
    }
}

impl Root {
    /// Locks the file at `path`, creating it if needed. It excludes other threads as well as other
    /// processes. After `wait` the error is [`ErrorKind::Busy`].
    pub fn lock(&self, path: impl AsRef<Path>, wait: Duration) -> Result<Lock> {
        during("lock", path.as_ref(), |path| {
            let (place, _) = self.writable_file(path)?;
            let folder = place.parent()?;
            let full = self.path.join(&place.path);
            let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NONBLOCK | OFlags::NOCTTY;
            let file = sys::open(folder, &place.name, flags, 0o600).map_err(|errno| {
                Fault::from(errno).naming_unwritable(folder, full.parent().unwrap_or(&full))
            })?;
            acquire(file.into(), wait)
        })
    }

    /// Like [`lock`](Self::lock), but it creates nothing, and so works in a read-only folder too.
    pub fn lock_existing(&self, path: impl AsRef<Path>, wait: Duration) -> Result<Lock> {
        during("lock", path.as_ref(), |path| {
            let (place, _) = self.writable_file(path)?;
            let folder = place.parent()?;
            let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
            // NFS locks only what is open for writing.
            let file = sys::open(folder, &place.name, OFlags::RDWR | flags, 0)
                .or_else(|_| sys::open(folder, &place.name, sys::READ, 0))?;
            acquire(file.into(), wait)
        })
    }
}

fn acquire(file: File, wait: Duration) -> Step<Lock> {
    let start = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Lock(file)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        let left = wait.saturating_sub(start.elapsed());
        if left.is_zero() {
            let why = format!("another process held it for {wait:?}; try again when it ends");
            return Err(Fault::new(ErrorKind::Busy, why));
        }
        std::thread::sleep(pause.min(left));
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}
