//! Carries a command's output.

use crate::{
    Child, Command, Exit, Result, child::send_signal, error::During, meter::Meter, stdio::same_file,
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, ioctl_fionread, retry_on_intr},
};
use std::{
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread,
};

/// What [`Command::output`] keeps when the policy sets no limit.
const DEFAULT_CAP: u64 = 16 << 20;

/// What a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Command {
    /// Runs the command to its end and keeps what it writes, whatever its output was set to.
    ///
    /// Past the policy's output limit, or 16 MiB if there is none, the command is ended and the
    /// result names [`Limit::Output`](crate::Limit::Output).
    pub fn output(&mut self) -> Result<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let exit = self.stream_capped(&mut [&mut stdout, &mut stderr], Some(self.output_cap()))?;
        Ok(Output {
            exit,
            stdout,
            stderr,
        })
    }

    /// Runs the command to its end, and passes on what it writes as it comes. If a writer fails,
    /// the command finds that stream closed.
    pub fn stream(&mut self, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<Exit> {
        self.stream_capped(
            &mut [stdout, stderr],
            self.shared.started.report.limits.output,
        )
    }

    pub(crate) fn output_cap(&self) -> u64 {
        self.shared
            .started
            .report
            .limits
            .output
            .unwrap_or(DEFAULT_CAP)
    }

    fn stream_capped(&mut self, sinks: &mut [&mut dyn Write; 2], cap: Option<u64>) -> Result<Exit> {
        let ((our_stdout, stdout), (our_stderr, stderr)) = (pipe()?, pipe()?);
        let mut child = self.launch([self.streams[0].open(0)?.0, stdout, stderr], None)?;
        child.meter = Arc::new(self.meter(cap));
        pump(
            vec![
                Tap::new(our_stdout, &child, 0)?,
                Tap::new(our_stderr, &child, 1)?,
            ],
            sinks,
        )?;
        let exit = child.wait()?;
        child.meter.finish(Some(&exit), sinks);
        Ok(exit)
    }
}

/// The reading end, then the writing end.
pub(crate) fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    io::pipe()
        .map(|(reader, writer)| (reader.into(), writer.into()))
        .during("make a pipe")
}

/// Starts a command with a thread between it and the streams that it was given.
pub(crate) fn launch_metered(
    command: &Command,
    [stdin, stdout, stderr]: [OwnedFd; 3],
) -> Result<Child> {
    let (our_stdout, their_stdout) = pipe()?;
    let (our_stderr, their_stderr) = pipe()?;
    let their_stderr = if same_file(&stdout, &stderr) {
        their_stdout.try_clone().during("share a pipe")?
    } else {
        their_stderr
    };
    let mut child = command.launch([stdin, their_stdout, their_stderr], None)?;
    let taps = vec![
        Tap::new(our_stdout, &child, 0)?,
        Tap::new(our_stderr, &child, 1)?,
    ];
    let meter = Arc::clone(&child.meter);
    let relay = move || {
        let sinks: &mut [&mut dyn Write] = &mut [&mut Blocking(stdout), &mut Blocking(stderr)];
        let _ = pump(taps, sinks);
        meter.finish(None, sinks);
    };
    child.relay = Some(
        thread::Builder::new()
            .name("sandbox output".into())
            .spawn(relay)
            .during("start a thread")?,
    );
    Ok(child)
}

/// Our end of one of a command's outputs.
pub(crate) struct Tap {
    pub(crate) source: OwnedFd,
    /// Which of the caller's writers it goes to.
    pub(crate) sink: usize,
    command: UnixStream,
    meter: Arc<Meter>,
}

impl Tap {
    pub(crate) fn new(source: OwnedFd, child: &Child, sink: usize) -> Result<Self> {
        let command = child.socket.try_clone().during("watch the command")?;
        Ok(Self {
            source,
            sink,
            command,
            meter: Arc::clone(&child.meter),
        })
    }

    /// Passes on one chunk, and returns its size. `None` when there is no point in reading more.
    pub(crate) fn pass(&self, sink: &mut dyn Write) -> Option<usize> {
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
        let written = sink.write_all(&admitted).and_then(|()| sink.flush());
        (written.is_ok() && !self.meter.exceeded()).then_some(chunk.len())
    }

    /// Passes on what a finished command left. It may have given the pipe to another process, so
    /// this does not wait for the end.
    pub(crate) fn drain(&self, sink: &mut dyn Write) {
        // A terminal holds more than it says.
        let mut left = ioctl_fionread(&self.source).unwrap_or(0) as usize + (256 << 10);
        let _ = rustix::io::ioctl_fionbio(&self.source, true);
        while let Some(count @ 1..) = self.pass(sink).filter(|_| left > 0) {
            left = left.saturating_sub(count);
        }
    }
}

/// Passes output on until every tap is closed or its command has ended.
pub(crate) fn pump(mut taps: Vec<Tap>, sinks: &mut [&mut dyn Write]) -> Result<()> {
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
                tap.drain(sinks[tap.sink]);
                false
            }
            Some((true, _)) => tap.pass(sinks[tap.sink]).is_some(),
            _ => true,
        });
    }
    Ok(())
}

/// Writes to a descriptor, and waits if whoever else holds it has made it non-blocking.
pub(crate) struct Blocking<F>(pub(crate) F);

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
