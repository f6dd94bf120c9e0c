//! Reads a command's output through its limit and its filter.

use crate::{During, Result, meter::Meter};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, ioctl_fionread, retry_on_intr},
};
use std::{
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
};
use stockade_jail::send_signal;

/// The caller's end of one of a command's outputs, from [`Child::tap`](crate::Child::tap).
///
/// What passes through it counts toward the output limit, and takes the command's filter.
pub struct Tap {
    pub(crate) source: OwnedFd,
    /// Which of the caller's writers it goes to.
    pub(crate) sink: usize,
    pub(crate) command: UnixStream,
    pub(crate) meter: Arc<Meter>,
}

impl AsFd for Tap {
    /// Readable when [`Tap::pass`] has work.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

impl Tap {
    /// Passes on one chunk, and returns its size. `None` when there is no point in reading more.
    pub fn pass(&self, sinks: &mut [impl Write]) -> Option<usize> {
        let mut buffer = [const { std::mem::MaybeUninit::uninit() }; 64 << 10];
        let chunk = match rustix::io::read(&self.source, &mut buffer) {
            Err(Errno::INTR | Errno::AGAIN) => return Some(0),
            Ok(([], _)) | Err(_) => return None,
            Ok((chunk, _)) => chunk,
        };
        let admitted = self.meter.admit(self.sink, chunk);
        if self.meter.exceeded() {
            send_signal(&self.command, libc::SIGKILL);
        }
        let sink = &mut sinks[self.sink];
        let written = sink.write_all(&admitted).and_then(|()| sink.flush());
        (written.is_ok() && !self.meter.exceeded()).then_some(chunk.len())
    }

    /// Passes on what a finished command left. It may have given the pipe to another process, so
    /// this does not wait for the end.
    pub fn drain(&self, sinks: &mut [impl Write]) {
        // A terminal holds more than it says.
        let mut left = ioctl_fionread(&self.source).unwrap_or(0) as usize + (256 << 10);
        let _ = rustix::io::ioctl_fionbio(&self.source, true);
        while let Some(count @ 1..) = self.pass(sinks).filter(|_| left > 0) {
            left = left.saturating_sub(count);
        }
    }

    /// Passes output on until every tap is closed or its command has ended.
    pub fn pump(mut taps: Vec<Self>, sinks: &mut [impl Write]) -> Result<()> {
        while !taps.is_empty() {
            let fds = taps
                .iter()
                .flat_map(|tap| [tap.source.as_fd(), tap.command.as_fd()]);
            let mut fds: Vec<_> = fds
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            retry_on_intr(|| poll(&mut fds, None)).during("wait for the command's output")?;
            let ready: Vec<_> = fds
                .chunks(2)
                .map(|pair| (!pair[0].revents().is_empty(), !pair[1].revents().is_empty()))
                .collect();
            let mut ready = ready.into_iter();
            taps.retain(|tap| match ready.next() {
                Some((_, true)) => {
                    tap.drain(sinks);
                    false
                }
                Some((true, _)) => tap.pass(sinks).is_some(),
                _ => true,
            });
        }
        Ok(())
    }
}

/// Writes to a descriptor, and waits if whoever else holds it has made it non-blocking.
#[derive(Debug)]
pub struct Blocking<F>(pub F);

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
