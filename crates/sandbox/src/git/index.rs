//! The entries of git's index, versions 2 to 4.

use super::{Folders, config::Config};
use crate::files::read_small;
use std::{collections::BTreeMap, ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

const MAX_BYTES: u64 = 512 << 20;

/// What git last saw of a tracked file.
#[derive(Clone, Copy)]
pub(crate) struct Tracked {
    pub(crate) mode: u32,
    pub(crate) size: u32,
    /// Seconds and nanoseconds.
    pub(crate) mtime: [u32; 2],
}

/// The tracked paths that `wanted` picks. A damaged index gives those before the damage.
pub(crate) fn read(
    folders: &Folders,
    wanted: impl Fn(&std::path::Path) -> bool,
) -> BTreeMap<PathBuf, Tracked> {
    let config = Config::read(&folders.common.join("config"), &|_| false, None);
    let hash_bytes = if config.last("extensions.objectformat") == Some(OsStr::new("sha256")) {
        32
    } else {
        20
    };
    let mut found = BTreeMap::new();
    let index = read_small(&folders.own.join("index"), MAX_BYTES).unwrap_or_default();
    for_each_entry(&index, hash_bytes, |name, tracked| {
        let path = std::path::Path::new(OsStr::from_bytes(name));
        // The workspace may have written the index, and these paths are created in the sandbox.
        if path
            .components()
            .all(|part| matches!(part, std::path::Component::Normal(_)))
            && wanted(path)
        {
            found.insert(path.components().collect(), tracked);
        }
    });
    found
}

fn for_each_entry(
    index: &[u8],
    hash_bytes: usize,
    mut each: impl FnMut(&[u8], Tracked),
) -> Option<()> {
    const EXTENDED: u8 = 0x40;
    let word = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    index.strip_prefix(b"DIRC")?;
    let (version, mut at, mut name) = (word(4)?, 12, Vec::new());
    for _ in 0..word(8)? {
        let start = at;
        let tracked = Tracked {
            mtime: [word(at + 8)?, word(at + 12)?],
            mode: word(at + 24)?,
            size: word(at + 36)?,
        };
        at += 40 + hash_bytes;
        at += if index.get(at)? & EXTENDED == 0 { 2 } else { 4 };
        let mut dropped = name.len();
        if version == 4 {
            // A name is the last one, less this many bytes, and then a suffix.
            dropped = usize::from(index.get(at)? & 0x7f);
            while index.get(at)? & 0x80 != 0 {
                at += 1;
                dropped = (dropped + 1).checked_mul(128)? | usize::from(index.get(at)? & 0x7f);
            }
            at += 1;
        }
        let length = index.get(at..)?.iter().position(|&byte| byte == 0)?;
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(&index[at..at + length]);
        if name.len() > 4096 {
            return None;
        }
        at += length + 1;
        if version != 4 {
            at = start + (at - start).next_multiple_of(8);
        }
        each(&name, tracked);
    }
    Some(())
}
