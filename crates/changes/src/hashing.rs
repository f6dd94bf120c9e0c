//! Hashing a stream as it is read.

use std::io::{self, Read};

use sha2::{Digest as _, Sha256};

use crate::Digest;

/// Hashes what is read through it.
pub(crate) struct Hashing<R> {
    inner: R,
    hasher: Sha256,
    pub(crate) len: u64,
}

impl<R: Read> Hashing<R> {
    pub(crate) fn new(inner: R) -> Self {
        Self {
            inner,
            hasher: Sha256::new(),
            len: 0,
        }
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::from_bytes(self.hasher.clone().finalize().into())
    }

    /// Reads up to `len` bytes in all, and gives their digest.
    pub(crate) fn drain(&mut self, len: u64, buffer: &mut Vec<u8>) -> io::Result<Digest> {
        // Most files are small, and memory is slow the first time that it is touched.
        buffer.resize(buffer.len().max(len.min(64 << 10) as usize), 0);
        while self.len < len {
            let room = buffer
                .len()
                .min(usize::try_from(len - self.len).unwrap_or(usize::MAX));
            match self.read(&mut buffer[..room]) {
                Ok(0) => break,
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(self.digest())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        self.len += read as u64;
        Ok(read)
    }
}
