//! A listing of a tree, its digest and its stored form.

use std::io::{self, BufRead, Write};

use sha2::{Digest as _, Sha256};

pub(crate) use crate::entry::{CLOCK_TICK, Entry, Kind, now, to_time};
pub(crate) use crate::sorted::{Tree, pairs, unequal};
use crate::{Digest, TreePath};

/// How many files a thread takes at once.
pub(crate) const BATCH: usize = 64;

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
    let top = TreePath::default();
    let (mut path, mut known) = (Vec::new(), other.finder(&top));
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
        let shared = known(&path).map(|(shared, _)| shared.clone());
        Some((shared.unwrap_or_else(|| TreePath::from_bytes(&path)), entry))
    });
    entries.collect()
}
