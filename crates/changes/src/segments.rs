//! Contents that several stages share.
//!
//! A segment is a file that never changes: contents end to end, then their index. Each stage that needs one has a hard link to it,
//! so it goes with the last of them, and nothing has to be collected.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_confine::Root;

use crate::error::{At, Error, Result, present};
use crate::hashing::Hashing;
use crate::{Digest, stored};

/// The segment that a folded stage has to itself. It is written last.
pub(crate) const OWN: &str = "folded";
/// How the names of the others start.
const SHARED: &str = "shared-";
const ENDING: &[u8] = b"stockade-segment 1\n";
/// Bytes of one line of the index: a digest, an offset, a length, and whether it is a list of other digests.
const LINE: usize = 49;
const MOST_LINKED: usize = 32;

#[derive(Clone, Copy, Debug)]
struct Place {
    offset: u64,
    len: u64,
    is_list: bool,
}

#[derive(Debug)]
struct Segment {
    path: PathBuf,
    file: Arc<File>,
    places: HashMap<Digest, Place>,
}

impl Segment {
    fn open(folder: &Root, name: &Path) -> Result<Self> {
        let (file, path) = (folder.open(name)?, folder.path().join(name));
        let read_index = || {
            let mut tail = [0; 8 + ENDING.len()];
            let end = file.metadata().ok()?.len().checked_sub(tail.len() as u64)?;
            file.read_exact_at(&mut tail, end).ok()?;
            let count = u64::from_le_bytes(tail.strip_suffix(ENDING)?.try_into().ok()?);
            let start = end.checked_sub(count.checked_mul(LINE as u64)?)?;
            let mut index = vec![0; usize::try_from(end - start).ok()?];
            file.read_exact_at(&mut index, start).ok()?;
            let place = |line: &[u8; LINE]| {
                let (digest, rest) = line.split_first_chunk()?;
                let [offset, len] = [0, 1].map(|at| u64::from_le_bytes(rest.as_chunks().0[at]));
                let is_list = rest[16] == 1;
                Some((
                    Digest::from_bytes(*digest),
                    Place {
                        offset,
                        len,
                        is_list,
                    },
                ))
            };
            index.as_chunks().0.iter().map(place).collect()
        };
        match read_index() {
            Some(places) => Ok(Self {
                path,
                file: file.into(),
                places,
            }),
            None => Err(Error::Damaged(path)),
        }
    }
}

/// One content of a segment.
struct Span(Arc<File>, Place);

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.1.len.min(buffer.len() as u64) as usize;
        let read = self.0.read_at(&mut buffer[..room], self.1.offset)?;
        self.1.offset += read as u64;
        self.1.len -= read as u64;
        Ok(read)
    }
}

fn shared_names(folder: &Root) -> Result<Vec<PathBuf>> {
    let names = folder.list(".")?.into_iter().map(|it| it.path().to_owned());
    Ok(names
        .filter(|name| name.to_string_lossy().starts_with(SHARED))
        .collect())
}

/// The segments of one stage. One that was never folded has none.
#[derive(Debug, Default)]
pub(crate) struct Segments(Vec<Segment>);

impl Segments {
    pub(crate) fn open(folder: &Root) -> Result<Self> {
        if !folder.exists(OWN)? {
            return Ok(Self::default());
        }
        let names = [OWN.into()].into_iter().chain(shared_names(folder)?);
        names
            .map(|name: PathBuf| Segment::open(folder, &name))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The content with this digest. The caller verifies it.
    pub(crate) fn reader(&self, digest: Digest) -> Option<Box<dyn Read>> {
        let (span, is_list) = self.span(digest)?;
        if !is_list {
            return Some(Box::new(span));
        }
        let mut whole = Vec::new();
        for part in read(span)?.as_chunks().0 {
            whole.extend(read(self.span(Digest::from_bytes(*part))?.0)?);
        }
        Some(Box::new(io::Cursor::new(whole)))
    }

    /// What [`Wanted::add_named`] was given.
    pub(crate) fn named(&self, name: &str) -> Option<Vec<u8>> {
        let digest = Digest::from_bytes(read(self.reader(key(name))?)?.try_into().ok()?);
        read(self.reader(digest)?).filter(|bytes| Digest::of(bytes) == digest)
    }

    fn span(&self, digest: Digest) -> Option<(Span, bool)> {
        self.0.iter().find_map(|segment| {
            let place = *segment.places.get(&digest)?;
            Some((Span(segment.file.clone(), place), place.is_list))
        })
    }
}

fn read(mut content: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Stands in for a digest. No content has it, as it is not the hash of any.
fn key(name: &str) -> Digest {
    let mut key = [0; 32];
    key.iter_mut()
        .zip(name.bytes())
        .for_each(|(to, byte)| *to = byte);
    Digest::from_bytes(key)
}

/// Whether other stages may use a content, and so keep it after this one has been discarded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Shared,
    Private,
}

type Open<'a> = Box<dyn Fn() -> Result<Box<dyn Read>> + 'a>;

enum Source<'a> {
    Content(u64, Open<'a>),
    /// The digests of a content's pieces.
    List(Vec<u8>),
    Name(Digest),
}

/// All that a stage needs. The first word on a content counts.
#[derive(Default)]
pub(crate) struct Wanted<'a>(BTreeMap<Digest, (Source<'a>, Sharing)>);

impl<'a> Wanted<'a> {
    pub(crate) fn has(&self, digest: Digest) -> bool {
        self.0.contains_key(&digest)
    }

    pub(crate) fn add(
        &mut self,
        (digest, len): (Digest, u64),
        sharing: Sharing,
        open: impl Fn() -> Result<Box<dyn Read>> + 'a,
    ) {
        self.0
            .entry(digest)
            .or_insert_with(|| (Source::Content(len, Box::new(open)), sharing));
    }

    /// Adds a content that differs only a little from stage to stage, so that the rest of it is shared.
    pub(crate) fn add_in_pieces(&mut self, bytes: &[u8], sharing: Sharing) -> Digest {
        let mut list = Vec::new();
        for piece in pieces(bytes).map(<[u8]>::to_vec) {
            let digest = Digest::of(&piece);
            list.extend(digest.as_bytes());
            let len = piece.len() as u64;
            self.add((digest, len), sharing, move || {
                Ok(Box::new(io::Cursor::new(piece.clone())))
            });
        }
        let digest = Digest::of(bytes);
        self.0
            .entry(digest)
            .or_insert((Source::List(list), sharing));
        digest
    }

    pub(crate) fn add_named(&mut self, name: &str, bytes: &[u8], sharing: Sharing) {
        let digest = self.add_in_pieces(bytes, sharing);
        self.0
            .insert(key(name), (Source::Name(digest), Sharing::Private));
    }

    /// Gives the stage in `folder` segments with all of it: those of `others` where they serve, and new ones for the rest.
    pub(crate) fn store(mut self, store: &Root, folder: &Root, others: &[Root]) -> Result<()> {
        let mut offered = BTreeMap::new();
        for other in [folder].into_iter().chain(others) {
            // Another stage may be damaged, or be going.
            for name in shared_names(other).unwrap_or_default() {
                if !offered.contains_key(&name)
                    && let Ok(segment) = Segment::open(other, &name)
                {
                    offered.insert(name, segment);
                }
            }
        }
        let mut offered = Vec::from_iter(offered);
        offered.sort_by_cached_key(|(_, segment)| std::cmp::Reverse(self.use_of(segment)));
        let mut kept = Vec::new();
        for (name, segment) in offered {
            // A segment stays whole, so one that is mostly of no use is not worth keeping.
            let all: u64 = segment.places.values().map(|place| place.len).sum();
            let is_useful = kept.len() < MOST_LINKED && self.use_of(&segment) > all / 4;
            let link = || {
                store
                    .hard_link(&segment.path, folder.path().join(&name))
                    .is_ok()
            };
            if is_useful && (folder.exists(&name)? || link()) {
                self.0
                    .retain(|digest, _| !segment.places.contains_key(digest));
                kept.push(name);
            }
        }
        if self
            .0
            .values()
            .any(|(_, sharing)| *sharing == Sharing::Shared)
        {
            let name = format!("{SHARED}{}", stored::new_id()?);
            self.write(folder, &name, Sharing::Shared)?;
            kept.push(name.into());
        }
        self.write(folder, OWN, Sharing::Private)?;
        File::open(folder.path())
            .and_then(|it| it.sync_all())
            .at(folder.path())?;
        for name in shared_names(folder)?
            .iter()
            .filter(|name| !kept.contains(name))
        {
            folder.remove_file(name)?;
        }
        Ok(())
    }

    fn use_of(&self, segment: &Segment) -> u64 {
        let wanted = segment
            .places
            .iter()
            .filter(|(digest, _)| self.has(**digest));
        wanted.map(|(_, place)| place.len).sum()
    }

    fn write(&self, folder: &Root, name: &str, which: Sharing) -> Result<()> {
        const PARTIAL: &str = "segment.new";
        present(folder.remove_file(PARTIAL))?;
        let written = self.write_to(folder.create_new(PARTIAL, 0o600)?, which, folder.path());
        written
            .and_then(|()| Ok(folder.rename(PARTIAL, name)?))
            .inspect_err(|_| {
                let _ = folder.remove_file(PARTIAL);
            })
    }

    fn write_to(&self, file: File, which: Sharing, place: &Path) -> Result<()> {
        let (mut out, mut index, mut offset) = (BufWriter::new(&file), Vec::new(), 0_u64);
        for (digest, (source, _)) in self.0.iter().filter(|(_, (_, it))| *it == which) {
            let len = match source {
                Source::List(list) => io::copy(&mut &list[..], &mut out).at(place)?,
                Source::Name(named) => io::copy(&mut &named.as_bytes()[..], &mut out).at(place)?,
                Source::Content(len, open) => {
                    let mut content = Hashing::new(open()?.take(*len));
                    io::copy(&mut content, &mut out).at(place)?;
                    if content.digest() != *digest {
                        return Err(Error::StageChanged);
                    }
                    content.len
                }
            };
            index.extend(digest.as_bytes());
            index.extend([offset, len].map(u64::to_le_bytes).as_flattened());
            index.push(matches!(source, Source::List(_)).into());
            offset += len;
        }
        index.extend((index.len() as u64 / LINE as u64).to_le_bytes());
        index.extend(ENDING);
        out.write_all(&index)
            .and_then(|()| out.flush())
            .and_then(|()| file.sync_all())
            .at(place)
    }
}

/// Cuts where the last bytes say so, about every 2 KiB, so that an edit moves no later cut.
fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    const SHORTEST: usize = 1 << 10;
    const LONGEST: usize = 16 << 10;
    std::iter::from_fn(move || {
        let is_cut = |last: &[u8]| {
            let word = u64::from_le_bytes(last.as_chunks().0[0]);
            word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54 == 1
        };
        let within = &bytes[..bytes.len().min(LONGEST)];
        let cut = within.windows(8).skip(SHORTEST).position(is_cut);
        bytes
            .split_off(..cut.map_or(within.len(), |at| SHORTEST + at))
            .filter(|piece| !piece.is_empty())
    })
}
