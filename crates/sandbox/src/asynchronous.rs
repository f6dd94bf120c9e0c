//! Waiting and I/O on a tokio runtime.

use crate::{Child, Command, During, Exit, Output, Result};
use std::{io, os::unix::net::UnixStream, time::Duration};
use tokio::net::unix::pipe::{Receiver, Sender};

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
    /// As [`output`](Self::output), on the runtime's blocking pool. Dropping the future ends the command.
    pub async fn output_async(&mut self) -> Result<Output> {
        let tapped = self.start_tapped(Some(self.output_cap()))?;
        let socket = tapped.child.socket.try_clone();
        let _kill = KillOnDrop(socket.during("watch the command")?);
        let read = tokio::task::spawn_blocking(|| tapped.output()).await;
        read.during("read the command's output")?
    }
}

struct KillOnDrop(UnixStream);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        stockade_jail::send_signal(&self.0, libc::SIGKILL);
    }
}
