//! A named pipe that any number of runners write their reports to.

use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::path::Path;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};

use crate::MAX_BYTES;

#[derive(Debug)]
pub(super) struct Pipe {
    /// Dropping it ends the reader.
    open: PipeWriter,
    reader: JoinHandle<io::Result<Vec<u8>>>,
}

impl Pipe {
    pub(super) fn listen(path: &Path) -> io::Result<Self> {
        make_fifo(path)?;
        // With a writer of our own, it has no end between two runners.
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fifo = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let (closed, open) = io::pipe()?;
        let reader = std::thread::Builder::new().spawn(move || {
            let (mut kept, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
            loop {
                let mut both = [
                    PollFd::new(&fifo, PollFlags::IN),
                    PollFd::new(&closed, PollFlags::IN),
                ];
                rustix::io::retry_on_intr(|| poll(&mut both, None))?;
                let is_closed = !both[1].revents().is_empty();
                let count = match (&fifo).read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                    count => count?,
                };
                // Past the limit it is drained, so that the runner can end.
                let is_full = kept.len() > MAX_BYTES;
                if is_closed && (count == 0 || is_full) {
                    return Ok(kept);
                } else if !is_full {
                    kept.extend(&buffer[..count]);
                }
            }
        })?;
        Ok(Self { open, reader })
    }

    pub(super) fn finish(self) -> io::Result<Vec<u8>> {
        drop(self.open);
        (self.reader.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[cfg(target_os = "linux")]
fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(
        rustix::fs::CWD,
        path,
        Mode::RUSR | Mode::WUSR,
    )?)
}

#[cfg(not(target_os = "linux"))]
fn make_fifo(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
