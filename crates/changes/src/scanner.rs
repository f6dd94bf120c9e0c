//! The caller's search for secrets.

use std::io::{self, Read};

/// Looks for granted values in a change. Any `Fn(&mut dyn Read) -> io::Result<bool>` is one.
pub trait Scanner: Sync {
    /// Says whether `bytes` hold a secret. They are a path, a link's target or a file's content.
    ///
    /// The change is withheld on `true`, on an error, and on `false` if some bytes were left unread.
    /// After `true` it is asked about parts, to pass a line or a folder's name that the starting tree had.
    fn holds_secret(&self, bytes: &mut dyn Read) -> io::Result<bool>;
}

impl<F: Fn(&mut dyn Read) -> io::Result<bool> + Sync> Scanner for F {
    fn holds_secret(&self, bytes: &mut dyn Read) -> io::Result<bool> {
        self(bytes)
    }
}

/// The scanner for a run that was granted no secret.
#[derive(Clone, Copy, Debug)]
pub struct NoSecrets;

impl Scanner for NoSecrets {
    fn holds_secret(&self, bytes: &mut dyn Read) -> io::Result<bool> {
        io::copy(bytes, &mut io::sink()).map(|_| false)
    }
}
