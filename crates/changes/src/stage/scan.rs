//! Searching changes for secrets. What the operator's own tree already held is no leak.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use stockade_confine::Root;

use super::Stage;
use crate::WithheldReason::{self, Secret, Unscanned};
use crate::classify::MAX_INSPECTED;
use crate::error::{Error, Result};
use crate::hashing::Hashing;
use crate::tree::{Entry, Kind, content};
use crate::{Digest, Scanner, TreePath};

impl Stage {
    /// Scans a path, less any start of it that held a secret before the agent came.
    pub(super) fn scan_path(
        &self,
        scanner: &dyn Scanner,
        path: &TreePath,
    ) -> Result<(), WithheldReason> {
        let whole = scan_bytes(scanner, path.bytes());
        if whole != Err(Secret) {
            return whole;
        }
        let mut starts = path.folders().chain([path.bytes()]);
        match starts.rfind(|start| self.start.contains_key(*start)) {
            Some(known) if scan_bytes(scanner, known) == Err(Secret) => {
                scan_bytes(scanner, &path.bytes()[known.len()..])
            }
            _ => whole,
        }
    }

    /// Scans a new file, and with `capture` keeps the very bytes that were scanned.
    pub(super) fn keep(
        &self,
        scanner: &dyn Scanner,
        root: &Root,
        path: &TreePath,
        seen: Entry,
        capture: bool,
    ) -> Result<Result<Entry, WithheldReason>> {
        let scanned = match seen.kind {
            Kind::Symlink => root
                .read_link(path)
                .map(|target| scan(scanner, target.as_os_str().as_bytes(), seen.digest)),
            _ => root.open(path).map(|file| scan(scanner, file, seen.digest)),
        };
        match scanned.unwrap_or(Err(Unscanned)) {
            Ok(()) => {}
            Err(Secret) if self.adds_no_secret(scanner, root, path, &seen) == Some(true) => {}
            Err(reason) => return Ok(Err(reason)),
        }
        let mut entry = seen;
        if capture {
            match self.pack.capture(root, path, &mut entry) {
                Err(full @ Error::DiskFull(_)) => return Err(full),
                Ok(()) if entry.identity() == seen.identity() => {}
                _ => return Ok(Err(Unscanned)),
            }
            // Set-id and write-for-all bits are the agent's to set, and never ours to pass on.
            entry.mode = if entry.is_executable() { 0o755 } else { 0o644 };
        }
        Ok(Ok(entry))
    }

    /// Whether each secret in a file is on a line that the starting file has too. `None` if there is no telling.
    fn adds_no_secret(
        &self,
        scanner: &dyn Scanner,
        root: &Root,
        path: &TreePath,
        seen: &Entry,
    ) -> Option<bool> {
        let is_small_file = |entry: &Entry| entry.kind == Kind::File && entry.len <= MAX_INSPECTED;
        let old = content(&self.start, path)
            .filter(|old| self.policy.shows(path) && is_small_file(old) && is_small_file(seen))?;
        let old = self.pack.read(old).ok()?;
        let new = root
            .clone()
            .with_max_file_size(MAX_INSPECTED)
            .read(path)
            .ok()?;
        if Digest::of(&new) != seen.digest {
            return None;
        }
        // Other old lines stay, as a new secret could have one of them in its middle.
        let known: HashSet<_> = lines(&old)
            .filter(|line| scan_bytes(scanner, line) == Err(Secret))
            .collect();
        let rest: Vec<_> = lines(&new).filter(|line| !known.contains(line)).collect();
        Some(scan_bytes(scanner, &rest.join(&b'\n')).is_ok())
    }
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
}

pub(super) fn scan_bytes(scanner: &dyn Scanner, bytes: &[u8]) -> Result<(), WithheldReason> {
    scan(scanner, bytes, Digest::of(bytes))
}

/// Passes only if the scanner read exactly the bytes that have this digest, and found nothing.
fn scan(scanner: &dyn Scanner, bytes: impl Read, digest: Digest) -> Result<(), WithheldReason> {
    let mut bytes = Hashing::new(bytes);
    match scanner.holds_secret(&mut bytes) {
        Ok(true) => Err(Secret),
        Ok(false) if bytes.digest() == digest => Ok(()),
        _ => Err(Unscanned),
    }
}
