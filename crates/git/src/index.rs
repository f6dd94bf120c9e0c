//! The entries of git's index: versions 2 to 4, split or sparse.

use std::path::{Component, Path};

use crate::error::{Error, Result};
use crate::files::{self, as_path};
use crate::{Folders, Hash};

const MAX_BYTES: u64 = 1 << 30;
const KIND: u32 = 0o170000;
/// The bits of an entry's flags that mean something: assume-unchanged and the merge stage.
const MEANINGFUL_FLAGS: u16 = 0xb000;
const STAGE: u16 = 0x3000;
const HAS_MORE_FLAGS: u16 = 0x4000;
const SKIP_WORKTREE: u16 = 0x4000;

/// What git last saw of one tracked path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// From the top of the work tree. Whoever wrote the index chose it, so see [`plain_path`](Self::plain_path).
    pub path: Vec<u8>,
    /// The kind and the permissions.
    pub mode: u32,
    /// The name of its object.
    pub object: Vec<u8>,
    /// The flags that mean something: assume-unchanged and the merge stage, then skip-worktree and intent-to-add.
    pub flags: [u16; 2],
    /// The low 32 bits of the file's size.
    pub size: u32,
    /// The file's modification time, in seconds and nanoseconds.
    pub modified: [u32; 2],
    /// The time of its last change of any kind.
    pub changed: [u32; 2],
    /// The low 32 bits of its device and its inode.
    pub inode: [u32; 2],
    /// Its user and its group.
    pub owner: [u32; 2],
}

impl Entry {
    /// Its path, unless that is absolute or climbs out of the work tree.
    pub fn plain_path(&self) -> Option<&Path> {
        let path = as_path(&self.path);
        path.components()
            .all(|part| matches!(part, Component::Normal(_)))
            .then_some(path)
    }

    /// The name of its object, in hex.
    pub fn id(&self) -> String {
        hex::encode(&self.object)
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.mode & KIND == 0o100000
    }

    /// Whether it is a symbolic link.
    pub fn is_link(&self) -> bool {
        self.mode & KIND == 0o120000
    }

    /// Whether it is a submodule's commit.
    pub fn is_gitlink(&self) -> bool {
        self.mode & KIND == 0o160000
    }

    /// Whether it stands for a whole folder that a sparse checkout leaves out.
    pub fn is_sparse_folder(&self) -> bool {
        self.mode & KIND == 0o040000
    }

    /// Whether git expects no file for it, as outside a sparse checkout.
    pub fn is_skipped(&self) -> bool {
        self.flags[1] & SKIP_WORKTREE != 0
    }

    /// Has git expect no file for it.
    pub fn skip(&mut self) {
        self.flags[1] |= SKIP_WORKTREE;
    }

    /// Whether it is one side of a conflict.
    pub fn is_unmerged(&self) -> bool {
        self.flags[0] & STAGE != 0
    }

    /// Whether git last saw a file of this size and modification time.
    pub fn describes(&self, size: u64, (seconds, nanoseconds): (i64, u32)) -> bool {
        self.size == size as u32 && self.modified == [seconds as u32, nanoseconds]
    }
}

/// The entries of an index, in git's order.
#[derive(Clone, Debug, Default)]
pub struct Index(Vec<Entry>, Extensions);

/// The extensions that still hold after a change to what git saw of the files, as they were stored.
type Extensions = Vec<u8>;

impl Index {
    /// Reads a work tree's index. One that is not there is empty.
    pub fn read(folders: &Folders) -> Result<Self> {
        Self::read_with(&folders.own, folders.hash(), |name| {
            files::read(&folders.own.join(name), MAX_BYTES)
        })
    }

    /// Reads the index of the git folder `own` through `read`, which gives one of its files by name.
    pub fn read_with<E: From<Error>>(
        own: &Path,
        hash: Hash,
        read: impl Fn(&str) -> std::result::Result<Option<Vec<u8>>, E>,
    ) -> std::result::Result<Self, E> {
        let Some(bytes) = read("index")? else {
            return Ok(Self::default());
        };
        let width = hash.width();
        let damaged = || {
            Error::new(
                own.join("index"),
                "the index is damaged; `git reset` rebuilds it",
            )
        };
        let (mut entries, link, extensions) = parse(&bytes, width).ok_or_else(damaged)?;
        if let Some((name, bitmaps)) = link.and_then(|link| link.split_at_checked(width))
            && name.iter().any(|byte| *byte != 0)
        {
            let shared =
                read(&format!("sharedindex.{}", hex::encode(name)))?.ok_or_else(damaged)?;
            let (shared, ..) = parse(&shared, width).ok_or_else(damaged)?;
            entries = merge(shared, entries, bitmaps).ok_or_else(damaged)?;
        }
        entries.sort_by(|a, b| (&a.path, a.flags[0] & STAGE).cmp(&(&b.path, b.flags[0] & STAGE)));
        Ok(Self(entries, extensions))
    }

    /// All of them.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// All of them, to change what git last saw. Their paths, modes and objects must stay as they are.
    pub fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.0
    }

    /// The file of an index that is not split, up to its checksum. It has no cache of untracked files.
    pub fn to_bytes(&self) -> Vec<u8> {
        let version = if self.0.iter().any(|entry| entry.flags[1] != 0) {
            3
        } else {
            2
        };
        let mut bytes = Vec::with_capacity(self.0.len() * 128);
        bytes.extend(b"DIRC");
        bytes.extend(
            [version, self.0.len() as u32]
                .map(u32::to_be_bytes)
                .as_flattened(),
        );
        for entry in &self.0 {
            let start = bytes.len();
            let [user, group] = entry.owner;
            let rest = [[entry.mode, user], [group, entry.size]];
            for [a, b] in [entry.changed, entry.modified, entry.inode, rest[0], rest[1]] {
                bytes.extend_from_slice(&(u64::from(a) << 32 | u64::from(b)).to_be_bytes());
            }
            bytes.extend_from_slice(&entry.object);
            let flags = entry.flags[0] | entry.path.len().min(0xfff) as u16;
            match entry.flags[1] {
                0 => bytes.extend(flags.to_be_bytes()),
                more => bytes.extend(
                    [flags | HAS_MORE_FLAGS, more]
                        .map(u16::to_be_bytes)
                        .as_flattened(),
                ),
            }
            bytes.extend(&entry.path);
            bytes.resize(bytes.len() + 8 - (bytes.len() - start) % 8, 0);
        }
        bytes.extend(&self.1);
        bytes
    }

    fn first_from(&self, path: &[u8]) -> Option<&Entry> {
        self.0
            .get(self.0.partition_point(|entry| *entry.path < *path))
    }

    /// The entry for `path`, or for the folder above it that a sparse index leaves out.
    pub fn get(&self, path: &[u8]) -> Option<&Entry> {
        let folders = (0..path.len())
            .filter(|at| path[*at] == b'/')
            .map(|at| &path[..=at]);
        [path]
            .into_iter()
            .chain(folders)
            .find_map(|name| self.first_from(name).filter(|entry| entry.path == name))
    }

    /// Whether `path` is an entry, or a folder above one.
    pub fn tracks(&self, path: &[u8]) -> bool {
        let folder = [path, b"/"].concat();
        self.first_from(path)
            .is_some_and(|entry| entry.path == path)
            || self
                .first_from(&folder)
                .is_some_and(|entry| entry.path.starts_with(&folder))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_be_bytes)
}

/// The entries, the extension that links a split index to its shared part, and the lasting extensions.
type Parsed<'a> = (Vec<Entry>, Option<&'a [u8]>, Extensions);

fn parse(file: &[u8], width: usize) -> Option<Parsed<'_>> {
    let bytes = &mut file
        .get(..file.len().checked_sub(width)?)?
        .strip_prefix(b"DIRC")?;
    let version = number(bytes).filter(|version| (2..=4).contains(version))?;
    let count = number(bytes)? as usize;
    // No entry is shorter than this.
    let mut entries = Vec::with_capacity(count.min(bytes.len() / 64));
    let mut path = Vec::new();
    for _ in 0..count {
        let start = bytes.len();
        let status = take::<40>(bytes)?;
        let field = |at: usize| u32::from_be_bytes(status.as_chunks().0[at]);
        let object = bytes.split_off(..width)?.to_vec();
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
            path: path.clone(),
            mode: field(6),
            size: field(9),
            modified: [field(2), field(3)],
            changed: [field(0), field(1)],
            inode: [field(4), field(5)],
            owner: [field(7), field(8)],
            object,
            flags: [flags & MEANINGFUL_FLAGS, more],
        });
    }
    let (mut link, mut lasting) = (None, Vec::new());
    while !bytes.is_empty() {
        let (name, len) = (take::<4>(bytes)?, number(bytes)?);
        let body = bytes.split_off(..len as usize)?;
        if &name == b"link" {
            link = Some(body);
        } else if matches!(&name, b"TREE" | b"REUC" | b"sdir") {
            lasting.extend([&name, &len.to_be_bytes(), body].concat());
        }
    }
    Some((entries, link, lasting))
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
