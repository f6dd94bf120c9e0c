//! Bounds on an image, and what is left of them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::error::{Result, fail};

/// The size of an index, a manifest or a config.
pub(crate) const MAX_DOCUMENT: u64 = 8 << 20;
pub(crate) const MAX_LAYERS: usize = 256;
/// How many folders can lie in one another.
pub(crate) const MAX_DEPTH: usize = 128;
/// The names and link targets of all layers, which are held in memory.
const MAX_NAMES: u64 = 256 << 20;

/// Bounds on one image, over all of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Its bytes, whether compressed or not. Default: 32 GiB.
    pub size: u64,
    /// Its files, folders, links and whiteouts. Default: 2,000,000.
    pub entries: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            size: 32 << 30,
            entries: 2_000_000,
        }
    }
}

/// What an image has used so far.
#[derive(Clone, Copy)]
pub(crate) struct Budget<'a> {
    pub(crate) limits: Limits,
    stop: &'a AtomicBool,
    pub(crate) size: u64,
    entries: u64,
    names: u64,
}

impl<'a> Budget<'a> {
    pub(crate) fn new(limits: Limits, stop: &'a AtomicBool) -> Self {
        Self {
            limits,
            stop,
            size: 0,
            entries: 0,
            names: 0,
        }
    }

    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.stop.load(SeqCst) {
            fail!(Stopped, "it was cancelled");
        }
        Ok(())
    }

    pub(crate) fn spend_bytes(&mut self, bytes: u64) -> Result<()> {
        self.size = self.size.saturating_add(bytes);
        if self.size > self.limits.size {
            fail!(
                TooLarge,
                "the image is too large, at over {} bytes; if you expect that, raise setting `image-size`",
                self.limits.size
            );
        }
        self.check_stop()
    }

    /// Counts an entry whose name and link target have `name_bytes`.
    pub(crate) fn spend_entry(&mut self, name_bytes: usize) -> Result<()> {
        self.entries += 1;
        self.names += name_bytes as u64;
        if self.entries > self.limits.entries || self.names > MAX_NAMES {
            fail!(
                TooLarge,
                "the image is too large, at over {} files or {} MiB of names; use a smaller one",
                self.limits.entries,
                MAX_NAMES >> 20
            );
        }
        self.check_stop()
    }
}
