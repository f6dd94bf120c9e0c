//! The entries of a git index, versions 2 to 4.

use sha2::{Digest as _, Sha256};

use super::{Repository, fault};
use crate::error::{Result, present};
use crate::{Digest, TreePath};

const GITLINK: u32 = 0o160000;
/// The bits of an entry's flags that mean something: assume-unchanged and the merge stage.
const MEANINGFUL_FLAGS: u16 = 0xb000;
const HAS_MORE_FLAGS: u16 = 0x4000;

#[derive(Default)]
pub(crate) struct Index {
    entries: Vec<Entry>,
}

#[derive(Clone)]
struct Entry {
    path: TreePath,
    mode: u32,
    object: [u8; 32],
    flags: [u16; 2],
}

impl Index {
    pub(crate) fn read(repository: &Repository) -> Result<Self> {
        let folder = repository.own.clone().with_max_file_size(1 << 30);
        let Some(bytes) = present(folder.read("index"))? else {
            return Ok(Self::default());
        };
        let sha256 = repository.config()?.get("extensions", "objectformat") == Some("sha256");
        let width = if sha256 { 32 } else { 20 };
        let damaged = || {
            fault(
                folder.path().join("index"),
                "the index is damaged; `git reset` rebuilds it",
            )
        };
        let (mut entries, link) = parse(&bytes, width).ok_or_else(damaged)?;
        if let Some((name, bitmaps)) = link.and_then(|link| link.split_at_checked(width))
            && name.iter().any(|byte| *byte != 0)
        {
            let shared = folder.read(format!("sharedindex.{}", crate::text::hex(name)))?;
            let (shared, _) = parse(&shared, width).ok_or_else(damaged)?;
            entries = merge(shared, entries, bitmaps).ok_or_else(damaged)?;
        }
        entries.sort_by(|a, b| (&a.path, a.flags[0] & 0x3000).cmp(&(&b.path, b.flags[0] & 0x3000)));
        Ok(Self { entries })
    }

    /// Whether `path` is an entry, or a folder above one.
    pub(crate) fn tracks(&self, path: &[u8]) -> bool {
        let first_from = |from: &[u8]| {
            let at = self
                .entries
                .partition_point(|entry| entry.path.bytes() < from);
            self.entries
                .get(at)
                .map_or(&b""[..], |entry| entry.path.bytes())
        };
        let folder = [path, b"/"].concat();
        first_from(path) == path || first_from(&folder).starts_with(&folder)
    }

    pub(crate) fn gitlinks(&self) -> impl Iterator<Item = &TreePath> {
        self.entries
            .iter()
            .filter(|entry| entry.mode == GITLINK)
            .map(|entry| &entry.path)
    }

    /// Covers what the entries mean, and not the file times that git caches in them.
    pub(crate) fn digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for entry in &self.entries {
            hasher.update(entry.path.bytes());
            hasher.update([0]);
            hasher.update(entry.mode.to_be_bytes());
            hasher.update(entry.object);
            hasher.update(entry.flags.map(u16::to_be_bytes).as_flattened());
        }
        Digest(hasher.finalize().into())
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_be_bytes)
}

/// The entries, and the extension that links a split index to its shared part.
fn parse(file: &[u8], width: usize) -> Option<(Vec<Entry>, Option<&[u8]>)> {
    let bytes = &mut file
        .get(..file.len().checked_sub(width)?)?
        .strip_prefix(b"DIRC")?;
    let version = number(bytes).filter(|version| (2..=4).contains(version))?;
    let (mut entries, mut path) = (Vec::new(), Vec::new());
    for _ in 0..number(bytes)? {
        let start = bytes.len();
        let mode = number(&mut &take::<40>(bytes)?[24..])?;
        let mut object = [0; 32];
        object[..width].copy_from_slice(bytes.split_off(..width)?);
        let flags = u16::from_be_bytes(take(bytes)?);
        let more = if flags & HAS_MORE_FLAGS == 0 {
            0
        } else {
            u16::from_be_bytes(take(bytes)?)
        };
        let kept = if version == 4 {
            path.len().checked_sub(varint(bytes)?)?
        } else {
            0
        };
        path.truncate(kept);
        path.extend_from_slice(bytes.split_off(..bytes.iter().position(|byte| *byte == 0)?)?);
        // Version 4 shares prefixes, so without a cap a small file could spell out gigabytes of paths.
        if path.len() > 4096 {
            return None;
        }
        bytes.split_off(
            ..if version == 4 {
                1
            } else {
                8 - (start - bytes.len()) % 8
            },
        )?;
        entries.push(Entry {
            path: TreePath::from_bytes(&path),
            mode,
            object,
            flags: [flags & MEANINGFUL_FLAGS, more],
        });
    }
    let mut link = None;
    while !bytes.is_empty() {
        let (name, len) = (take::<4>(bytes)?, number(bytes)?);
        let body = bytes.split_off(..len as usize)?;
        if &name == b"link" {
            link = Some(body);
        }
    }
    Some((entries, link))
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let [byte] = take(bytes)?;
        value += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

/// Applies a split index to its shared part: two bitmaps name the entries deleted and replaced.
fn merge(mut shared: Vec<Entry>, own: Vec<Entry>, mut bitmaps: &[u8]) -> Option<Vec<Entry>> {
    let mut own = own.into_iter();
    if !bitmaps.is_empty() {
        let (deleted, replaced) = (
            bitmap(&mut bitmaps, shared.len())?,
            bitmap(&mut bitmaps, shared.len())?,
        );
        for (entry, _) in shared
            .iter_mut()
            .zip(replaced)
            .filter(|(_, replaced)| *replaced)
        {
            *entry = Entry {
                path: entry.path.clone(),
                ..own.next()?
            };
        }
        let mut deleted = deleted.into_iter();
        shared.retain(|_| deleted.next() != Some(true));
    }
    shared.extend(own);
    Some(shared)
}

/// The first `len` bits of an EWAH bitmap, in which each run is followed by literal words.
fn bitmap(bytes: &mut &[u8], len: usize) -> Option<Vec<bool>> {
    let (_, count) = (number(bytes)?, number(bytes)?);
    let words = bytes.split_off(..(count as usize).checked_mul(8)?)?;
    number(bytes)?;
    let mut words = words
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_be_bytes(*word));
    let mut bits = Vec::new();
    while let Some(marker) = words.next().filter(|_| bits.len() < len) {
        let run = ((marker >> 1 & 0xffff_ffff) * 64).min(len as u64);
        bits.extend(std::iter::repeat_n(marker & 1 == 1, run as usize));
        for word in words.by_ref().take((marker >> 33) as usize) {
            bits.extend((0..64).map(|bit| word >> bit & 1 == 1));
        }
    }
    Some(bits)
}
