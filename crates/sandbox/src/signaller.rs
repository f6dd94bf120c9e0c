//! Signals a command from another thread than the one that waits for it.

use crate::{Child, During, Result};
use std::{ops::RangeInclusive, os::unix::net::UnixStream};
use stockade_jail::send_signal;

const SIGNALS: RangeInclusive<i32> = 1..=64;

/// Does what [`Child::signal`] and [`Child::kill`] do, while the child itself is being waited for.
#[derive(Debug)]
pub struct Signaller(UnixStream);

impl Child {
    /// A handle that signals this command from any thread.
    pub fn signaller(&self) -> Result<Signaller> {
        let socket = self.socket.try_clone().during("watch the command")?;
        Ok(Signaller(socket))
    }
}

impl Signaller {
    /// As [`Child::signal`].
    pub fn signal(&self, signal: i32) -> Result<()> {
        if !SIGNALS.contains(&signal) {
            return Err(crate::Error::refused("a signal's number is from 1 to 64"));
        }
        send_signal(&self.0, signal);
        Ok(())
    }

    /// As [`Child::kill`].
    pub fn kill(&self) {
        send_signal(&self.0, libc::SIGKILL);
    }
}
