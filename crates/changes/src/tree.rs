//! A listing of a tree, its digest and its stored form.

use std::io::{self, BufRead, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use stockade_confine::{FileKind, Metadata, Timestamp};

pub(crate) use crate::sorted::{Tree, pairs, unequal};
use crate::{Digest, TreePath};

/// What a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A symbolic link, whose content is its target.
    Symlink,
    /// A folder.
    Folder,
    /// A FIFO, a socket or a device.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) len: u64,
    pub(crate) digest: Digest,
    pub(crate) modified: Timestamp,
    pub(crate) changed: Timestamp,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// The file was old enough when it was read that any later write must move `changed`.
    pub(crate) settled: bool,
    /// Where a pack keeps the content.
    pub(crate) offset: u64,
}

/// File times come from a clock that ticks as seldom as every 10 ms.
pub(crate) const CLOCK_TICK: Duration = Duration::from_millis(25);

impl Entry {
    pub(crate) const FOLDER: Self = Self {
        kind: Kind::Folder,
        mode: 0o755,
        len: 0,
        digest: Digest::from_bytes([0; 32]),
        modified: (0, 0),
        changed: (0, 0),
        device: 0,
        inode: 0,
        settled: false,
        offset: 0,
    };

    pub(crate) fn new(found: &Metadata) -> Self {
        Self {
            kind: match found.kind {
                FileKind::File => Kind::File,
                FileKind::Symlink => Kind::Symlink,
                FileKind::Dir => Kind::Folder,
                FileKind::Special => Kind::Special,
            },
            mode: found.mode,
            len: found.len,
            modified: found.modified,
            changed: found.changed,
            device: found.device,
            inode: found.inode,
            ..Self::FOLDER
        }
    }

    /// Records whether a write after `moment` is sure to move the change time.
    pub(crate) fn settle(&mut self, moment: SystemTime) {
        // No nanoseconds suggests a file system that counts in seconds, or in pairs of them.
        let margin = if self.changed.1 == 0 {
            Duration::from_secs(3)
        } else {
            CLOCK_TICK
        };
        self.settled = moment
            .duration_since(to_time(self.changed))
            .is_ok_and(|age| age >= margin);
    }

    /// Whether this entry's digest still holds for a file that `stat` now describes as `now`.
    pub(crate) fn is_current_for(&self, now: &Self) -> bool {
        let stat = |e: &Self| {
            (
                e.kind, e.mode, e.len, e.modified, e.changed, e.device, e.inode,
            )
        };
        self.settled && stat(self) == stat(now)
    }

    pub(crate) fn has_content(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Symlink)
    }

    pub(crate) fn is_executable(&self) -> bool {
        self.kind == Kind::File && self.mode & 0o100 != 0
    }

    /// Everything about the entry that the tree digest covers.
    pub(crate) fn identity(&self) -> (Kind, bool, Digest) {
        (self.kind, self.is_executable(), self.digest)
    }
}

pub(crate) fn to_time((seconds, nanos): Timestamp) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time = if seconds < 0 {
        UNIX_EPOCH.checked_sub(whole)
    } else {
        UNIX_EPOCH.checked_add(whole)
    };
    time.and_then(|time| time.checked_add(Duration::from_nanos(nanos.into())))
        .unwrap_or(UNIX_EPOCH)
}

pub(crate) fn now() -> Timestamp {
    let since = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    (since.as_secs() as i64, since.subsec_nanos())
}

/// The file or link at `path`.
pub(crate) fn content<'a>(tree: &'a Tree, path: &TreePath) -> Option<&'a Entry> {
    tree.get(path).filter(|entry| entry.has_content())
}

/// Whether `a` and `b` have the same file or link at `path`, or neither has one.
pub(crate) fn agree(a: &Tree, b: &Tree, path: &TreePath) -> bool {
    are_alike(a.get(path), b.get(path))
}

/// Whether they are the same file or link, or neither is one.
pub(crate) fn are_alike(a: Option<&Entry>, b: Option<&Entry>) -> bool {
    let state = |entry: Option<&Entry>| entry.filter(|it| it.has_content()).map(Entry::identity);
    state(a) == state(b)
}

/// The paths at which two trees disagree, in order.
pub(crate) fn differences(a: &Tree, b: &Tree) -> Vec<TreePath> {
    let differing = unequal(a, b).filter(|(_, a, b)| !are_alike(*a, *b));
    differing.map(|(path, ..)| path.clone()).collect()
}

/// Puts `entry` at `path`, in place of whatever is in its way.
pub(crate) fn place(tree: &mut Tree, path: &TreePath, entry: Entry) {
    for folder in path.folders() {
        if tree
            .get(folder)
            .is_none_or(|above| above.kind != Kind::Folder)
        {
            tree.insert(TreePath::from_bytes(folder), Entry::FOLDER);
        }
    }
    if entry.kind != Kind::Folder {
        tree.remove_beneath(path);
    }
    tree.insert(path.clone(), entry);
}

/// Takes out the file or link at `path`, and the folders that this empties.
pub(crate) fn remove(tree: &mut Tree, path: &TreePath) {
    if content(tree, path).is_some() {
        tree.remove(path);
    }
    for folder in path.folders().rev().map(TreePath::from_bytes) {
        if content(tree, &folder).is_none() && tree.range(folder.beneath()).next().is_none() {
            tree.remove(&folder);
        }
    }
}

/// The tree digest, as `docs/formats.md` defines it.
pub(crate) fn digest(tree: &Tree) -> Digest {
    let mut hasher = Sha256::new();
    hasher.update(b"stockade-tree-v1\0");
    let mut bytes = Vec::new();
    for run in tree.runs() {
        bytes.clear();
        for (path, entry) in run.iter().filter(|(_, entry)| entry.has_content()) {
            bytes.push(match entry.kind {
                Kind::Symlink => b'l',
                _ if entry.is_executable() => b'x',
                _ => b'f',
            });
            bytes.extend_from_slice(path.bytes());
            bytes.push(0);
            bytes.extend_from_slice(entry.digest.as_bytes());
        }
        hasher.update(&bytes);
    }
    Digest::from_bytes(hasher.finalize().into())
}

const HEADER: &[u8] = b"stockade-listing 1\n";
/// A damaged listing could claim a path of any length. A real one is far shorter than this.
const MAX_PATH: usize = 1 << 24;
const KINDS: [Kind; 4] = [Kind::File, Kind::Symlink, Kind::Folder, Kind::Special];

pub(crate) fn to_bytes(tree: &Tree) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(tree.len() * 160);
    encode(tree, &mut bytes);
    bytes
}

pub(crate) fn encode(tree: &Tree, out: &mut Vec<u8>) {
    write(tree, out).expect("a vector takes every write");
}

/// Writes the stored form, a run of entries at a time.
pub(crate) fn write(tree: &Tree, to: &mut impl Write) -> io::Result<()> {
    let mut bytes = [HEADER, &(tree.len() as u64).to_le_bytes()].concat();
    for run in tree.runs() {
        encode_entries(run, &mut bytes);
        to.write_all(&bytes)?;
        bytes.clear();
    }
    to.write_all(&bytes)
}

fn encode_entries(entries: &[(TreePath, Entry)], out: &mut Vec<u8>) {
    for (path, e) in entries {
        let times = [e.modified, e.changed].map(|(seconds, nanos)| [seconds as u64, nanos.into()]);
        let numbers = [
            path.bytes().len() as u64,
            e.mode.into(),
            e.len,
            e.device,
            e.inode,
            e.offset,
        ];
        out.extend([e.kind as u8, e.settled.into()]);
        for number in numbers.iter().chain(times.as_flattened()) {
            out.extend_from_slice(&number.to_le_bytes());
        }
        out.extend_from_slice(e.digest.as_bytes());
        out.extend_from_slice(path.bytes());
    }
}

/// Reads one listing off the front of `bytes`.
pub(crate) fn decode(bytes: &mut impl BufRead) -> Option<Tree> {
    decode_beside(bytes, &Tree::new())
}

/// As [`decode`]. The paths that the listing has in common with `other` are in memory only once.
pub(crate) fn decode_beside(bytes: &mut impl BufRead, other: &Tree) -> Option<Tree> {
    fn take<const N: usize>(bytes: &mut impl BufRead) -> Option<[u8; N]> {
        let mut taken = [0; N];
        bytes.read_exact(&mut taken).ok().map(|()| taken)
    }
    take::<{ HEADER.len() }>(bytes).filter(|header| header == HEADER)?;
    let (mut path, mut known) = (Vec::new(), other.keys().peekable());
    let entries = (0..u64::from_le_bytes(take(bytes)?)).map(|_| {
        let [kind, settled] = take(bytes)?;
        let numbers = take::<80>(bytes)?;
        let n = |at: usize| u64::from_le_bytes(numbers.as_chunks().0[at]);
        let entry = Entry {
            kind: *KINDS.get(usize::from(kind))?,
            settled: settled == 1,
            mode: n(1) as u32,
            len: n(2),
            device: n(3),
            inode: n(4),
            offset: n(5),
            modified: (n(6) as i64, n(7) as u32),
            changed: (n(8) as i64, n(9) as u32),
            digest: Digest::from_bytes(take(bytes)?),
        };
        path.resize(
            usize::try_from(n(0)).ok().filter(|len| *len <= MAX_PATH)?,
            0,
        );
        bytes.read_exact(&mut path).ok()?;
        while known.next_if(|it| it.bytes() < &path[..]).is_some() {}
        let shared = known.next_if(|it| it.bytes() == path).cloned();
        Some((shared.unwrap_or_else(|| TreePath::from_bytes(&path)), entry))
    });
    entries.collect()
}
