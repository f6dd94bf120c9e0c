//! Waiting and I/O on a tokio runtime.

use crate::{Child, Command, During, Exit, Output, Result, stdio::pipe};
use std::{io, sync::Arc, time::Duration};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::{Receiver, Sender},
};

/// A [`Child`] whose streams and end can be awaited.
#[derive(Debug)]
#[must_use = "dropping this ends the command"]
pub struct AsyncChild {
    /// Writes to the command's input, if that is piped.
    pub stdin: Option<Sender>,
    /// Reads the command's output, if that is piped.
    pub stdout: Option<Receiver>,
    /// Reads the command's errors, if they are piped.
    pub stderr: Option<Receiver>,
    events: Receiver,
    child: Child,
}

const REGISTER: &str = "register the command with the runtime";

impl Child {
    /// Moves the command's streams and its end to the current tokio runtime.
    ///
    /// # Panics
    /// Outside a runtime that has I/O enabled.
    pub fn into_async(mut self) -> Result<AsyncChild> {
        let receiver = |pipe: Option<std::io::PipeReader>| {
            pipe.map(|pipe| Receiver::from_owned_fd(pipe.into()))
                .transpose()
                .during(REGISTER)
        };
        Ok(AsyncChild {
            stdin: self
                .stdin
                .take()
                .map(|pipe| Sender::from_owned_fd(pipe.into()))
                .transpose()
                .during(REGISTER)?,
            stdout: receiver(self.stdout.take())?,
            stderr: receiver(self.stderr.take())?,
            // Only its readiness is used, so it can stay blocking.
            events: self
                .socket
                .try_clone()
                .and_then(|socket| Receiver::from_owned_fd_unchecked(socket.into()))
                .during(REGISTER)?,
            child: self,
        })
    }
}

impl AsyncChild {
    /// As [`Child::signal`].
    pub fn signal(&self, signal: i32) -> Result<()> {
        self.child.signal(signal)
    }

    /// As [`Child::kill`].
    pub fn kill(&self) {
        self.child.kill();
    }

    /// As [`Child::try_wait`].
    pub fn try_wait(&mut self) -> Result<Option<Exit>> {
        self.child.try_wait()
    }

    /// As [`Child::wait`]. It can be cancelled and called again.
    pub async fn wait(&mut self) -> Result<Exit> {
        self.stdin = None;
        loop {
            if let Some(exit) = self.child.try_wait()? {
                return Ok(exit);
            }
            if self.child.has_ended() {
                // The last of its output is still on the way through the meter.
                tokio::time::sleep(Duration::from_millis(1)).await;
            } else {
                self.events
                    .readable()
                    .await
                    .during("wait for the command")?;
                // Forgets that readiness; the next turn reads whatever has come.
                let _ = self
                    .events
                    .try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            }
        }
    }
}

impl Command {
    /// As [`output`](Self::output). Dropping the future ends the command.
    pub async fn output_async(&mut self) -> Result<Output> {
        let ((our_stdout, stdout), (our_stderr, stderr)) = (pipe()?, pipe()?);
        let mut child = self.launch([self.streams[0].open(0)?.0, stdout, stderr])?;
        let meter = Arc::new(self.meter(Some(self.output_cap())));
        child.meter = Arc::clone(&meter);
        let mut child = child.into_async()?;
        let mut pipes = [
            Receiver::from_owned_fd(our_stdout).during(REGISTER)?,
            Receiver::from_owned_fd(our_stderr).during(REGISTER)?,
        ];
        let ([mut out, mut err], mut open) = ([Vec::new(), Vec::new()], [true; 2]);
        let (mut out_buffer, mut err_buffer) = (vec![0; 32 << 10], vec![0; 32 << 10]);
        while !meter.exceeded() {
            let [out_pipe, err_pipe] = &mut pipes;
            let (index, read) = tokio::select! {
                read = out_pipe.read(&mut out_buffer), if open[0] => (0, read),
                read = err_pipe.read(&mut err_buffer), if open[1] => (1, read),
                exit = child.wait() => {
                    exit?;
                    break;
                }
            };
            let count = read.during("read the command's output")?;
            open[index] = count > 0;
            let (kept, buffer) = if index == 0 {
                (&mut out, &out_buffer)
            } else {
                (&mut err, &err_buffer)
            };
            kept.extend_from_slice(&meter.admit(index, &buffer[..count]));
        }
        child.kill();
        // The runtime may not have seen yet that the last bytes are there.
        for (index, (pipe, kept)) in pipes.iter().zip([&mut out, &mut err]).enumerate() {
            while let Some(count @ 1..) = rustix::io::read(pipe, &mut out_buffer[..])
                .ok()
                .filter(|_| !meter.exceeded())
            {
                kept.extend_from_slice(&meter.admit(index, &out_buffer[..count]));
            }
        }
        let exit = child.wait().await?;
        meter.finish(exit.ended_by_itself(), &mut [&mut out, &mut err]);
        Ok(Output {
            exit,
            stdout: out,
            stderr: err,
        })
    }
}
