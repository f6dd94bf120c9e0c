//! The contents that a stage keeps, out of any agent's reach.
//!
//! Small files share one file, which is far cheaper than a second copy of the tree. A large one is
//! a file of its own, so that the file system can share its blocks.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use stockade_confine::{ErrorKind, Root};

use crate::Unreadable;
use crate::delta::Delta;
use crate::error::{At, Error, Result, present};
use crate::hashing::Hashing;
use crate::progress::Reporter;
use crate::segments::{self, Segments};
use crate::tree::{self, BATCH, Entry, Kind, Tree, to_time};
use crate::walk::require_complete;
use crate::{Digest, Phase, TreePath, stored};

const LARGE: u64 = 256 << 10;
/// The offset of a content that is in one of the stage's segments.
pub(crate) const IN_SEGMENT: u64 = u64::MAX;
/// How the names of the files of a base start. That is a pack which never changes, and to which several stages have hard links.
pub(crate) const BASE: &str = "base";
/// The offset at which a base starts.
const IN_BASE: u64 = 1 << 62;

pub(crate) fn is_in_base(entry: &Entry) -> bool {
    entry.has_content() && (IN_BASE..IN_SEGMENT).contains(&entry.offset)
}

#[derive(Debug)]
pub(crate) struct Pack {
    folder: Root,
    base: Option<File>,
    /// The offset at which `file` starts.
    first: u64,
    file: File,
    end: AtomicU64,
    segments: Segments,
}

impl Pack {
    pub(crate) fn open(folder: &Root) -> Result<Self> {
        let path = folder.path().join("pack");
        let mut options = OpenOptions::new();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            // Work in a read-only store can still be shown.
            .or_else(|denied| File::open(&path).map_err(|_| denied))
            .at(&path)?;
        Ok(Self {
            end: file.metadata().at(&path)?.len().into(),
            file,
            first: 0,
            base: present(folder.open(BASE))?,
            folder: folder.clone(),
            segments: Segments::open(folder)?,
        })
    }

    /// Starts the base of a stage. Open its own pack again afterwards.
    pub(crate) fn create_base(folder: &Root) -> Result<Self> {
        Ok(Self {
            end: 0.into(),
            file: folder.create_new(BASE, 0o600)?,
            first: IN_BASE,
            base: None,
            folder: folder.clone(),
            segments: Segments::default(),
        })
    }

    pub(crate) fn has_base(&self) -> bool {
        self.base.is_some()
    }

    /// One of the stage's files, or if that has been folded, what the segments have in its place.
    pub(crate) fn named(&self, name: &str) -> Result<Vec<u8>> {
        match self.folder.read(name) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.folder.exists(segments::OWN)? =>
            {
                self.segments
                    .named(name)
                    .ok_or_else(|| self.damaged(segments::OWN))
            }
            read => Ok(read?),
        }
    }

    pub(crate) fn listing(&self, name: &str) -> Result<Tree> {
        self.listing_from(name, &Tree::new(), || Err(self.damaged(name)))
    }

    /// A listing that may be stored as its differences from an `other`. A whole one shares its paths with a `similar` one.
    pub(crate) fn listing_from(
        &self,
        name: &str,
        similar: &Tree,
        other: impl FnOnce() -> Result<Tree>,
    ) -> Result<Tree> {
        let mut bytes = self.open_named(name)?;
        let start = bytes.fill_buf().at(self.folder.path())?;
        if !Delta::is_start(start) {
            return tree::decode_beside(&mut bytes, similar).ok_or_else(|| self.damaged(name));
        }
        let mut delta = Vec::new();
        bytes.read_to_end(&mut delta).at(self.folder.path())?;
        let delta = Delta::from_bytes(&delta).ok_or_else(|| self.damaged(name))?;
        Ok(delta.applied_to(other()?))
    }

    /// As [`named`](Self::named). A whole listing is large, so its file is not read into memory first.
    fn open_named(&self, name: &str) -> Result<Box<dyn BufRead>> {
        Ok(match present(self.folder.open(name))? {
            Some(file) => Box::new(BufReader::with_capacity(64 << 10, file)),
            None => Box::new(io::Cursor::new(self.named(name)?)),
        })
    }

    pub(crate) fn record<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        stored::from_json(&self.named(name)?).ok_or_else(|| self.damaged(name))
    }

    fn damaged(&self, name: &str) -> Error {
        Error::Damaged(self.folder.path().join(name))
    }

    /// Frees all but the segments. No listing may refer to any of it.
    pub(crate) fn clear(&self) -> Result<()> {
        for entry in self.folder.list(".")? {
            let name = entry.name().as_bytes();
            if name.starts_with(b"pack-") || name.starts_with(BASE.as_bytes()) {
                self.folder.remove_file(entry.path())?;
            }
        }
        self.file.set_len(0).at(self.folder.path())
    }

    fn in_segment(&self, entry: &Entry) -> Result<Box<dyn Read>> {
        let found = self.segments.reader(entry.digest);
        found.ok_or_else(|| self.damaged(segments::OWN))
    }

    fn append(&self, bytes: &[u8]) -> Result<u64> {
        let offset = self.end.fetch_add(bytes.len() as u64, Relaxed);
        self.file
            .write_all_at(bytes, offset)
            .at(self.folder.path())
            .map(|()| self.first + offset)
    }

    /// Makes the file for a large content. One byte in the pack reserves its number.
    fn create_large(&self, entry: &mut Entry) -> Result<File> {
        entry.offset = self.append(&[0])?;
        Ok(self.folder.create_new(large_name(entry), 0o600)?)
    }

    fn open_large(&self, entry: &Entry) -> Result<File> {
        Ok(self.folder.open(large_name(entry))?)
    }

    /// Keeps `bytes` as the content of `entry`.
    pub(crate) fn add(&self, bytes: &[u8], entry: &mut Entry) -> Result<()> {
        (entry.len, entry.digest) = (bytes.len() as u64, Digest::of(bytes));
        if entry.len >= LARGE {
            return self
                .create_large(entry)?
                .write_all(bytes)
                .at(self.folder.path());
        }
        entry.offset = self.append(bytes)?;
        Ok(())
    }

    /// Keeps the file or link at `path`, and makes `entry` describe what was kept.
    pub(crate) fn capture(&self, from: &Root, path: &TreePath, entry: &mut Entry) -> Result<()> {
        let mut small = Vec::new();
        self.gather(from, path, entry, &mut small)?;
        self.append_gathered(&small, [entry])
    }

    /// Like [`capture`](Self::capture), but a small content only joins `small`, and its offset counts
    /// from there until [`append_gathered`](Self::append_gathered).
    fn gather(
        &self,
        from: &Root,
        path: &TreePath,
        entry: &mut Entry,
        small: &mut Vec<u8>,
    ) -> Result<()> {
        let moment = SystemTime::now();
        let start = small.len();
        if entry.kind == Kind::Symlink {
            small.extend(from.read_link(path)?.as_os_str().as_bytes());
            entry.len = (small.len() - start) as u64;
        } else {
            let (mut file, found) = from.open_with_metadata(path)?;
            *entry = Entry::new(&found);
            if entry.len < LARGE {
                small.resize(start + entry.len as usize, 0);
                file.read_exact(&mut small[start..]).at(path)?;
            } else {
                self.keep_large(file, path, entry)?;
            }
        }
        if entry.len < LARGE {
            (entry.offset, entry.digest) = (start as u64, Digest::of(&small[start..]));
        }
        entry.settle(moment);
        Ok(())
    }

    fn keep_large(&self, file: File, path: &TreePath, entry: &mut Entry) -> Result<()> {
        io::copy(&mut file.take(entry.len), &mut self.create_large(entry)?)
            .at(self.folder.path())?;
        let mut kept = Hashing::new(self.open_large(entry)?);
        entry.digest = kept.drain(entry.len, &mut Vec::new()).at(path)?;
        if kept.len != entry.len {
            return Err(io::Error::other("it shrank while it was read")).at(path);
        }
        Ok(())
    }

    /// One write for many files. Each write locks the pack, so the threads would queue for small ones.
    fn append_gathered<'a>(
        &self,
        small: &[u8],
        entries: impl IntoIterator<Item = &'a mut Entry>,
    ) -> Result<()> {
        let base = self.append(small)?;
        for entry in entries.into_iter().filter(|entry| entry.len < LARGE) {
            entry.offset += base;
        }
        Ok(())
    }

    pub(crate) fn capture_all<'a>(
        &self,
        from: &Root,
        entries: impl Iterator<Item = (&'a TreePath, &'a mut Entry)>,
        reporter: &Reporter,
    ) -> Result<()> {
        let (mut entries, others): (Vec<_>, Vec<_>) =
            entries.partition(|(_, entry)| entry.has_content());
        for (path, entry) in others.into_iter().filter(|(_, it)| it.kind == Kind::Folder) {
            narrow_to_acl(from, path, entry);
        }
        let count = reporter.counter(Phase::Reading, Some(entries.len()));
        let batches = entries.par_chunks_mut(BATCH);
        let batches = batches.map_init(Vec::new, |small, batch| {
            reporter.check_stop()?;
            let mut unreadable = Vec::new();
            small.clear();
            for (path, entry) in batch.iter_mut() {
                match self.gather(from, path, entry, small) {
                    Ok(()) => narrow_to_acl(from, path, entry),
                    Err(full @ Error::DiskFull(_)) => return Err(full),
                    Err(error) => unreadable.push(Unreadable::new(path, error)),
                }
            }
            self.append_gathered(small, batch.iter_mut().map(|(_, entry)| &mut **entry))?;
            count(batch.len());
            Ok(unreadable)
        });
        require_complete(batches.collect::<Result<Vec<_>>>()?.concat())
    }

    fn read_small(&self, entry: &Entry) -> Result<Vec<u8>> {
        let mut bytes = vec![0; entry.len.min(LARGE) as usize];
        let (file, offset) = match entry.offset.checked_sub(IN_BASE) {
            Some(offset) => (
                self.base.as_ref().ok_or_else(|| self.damaged(BASE))?,
                offset,
            ),
            None => (&self.file, entry.offset),
        };
        file.read_exact_at(&mut bytes, offset)
            .at(self.folder.path())?;
        Ok(bytes)
    }

    /// The content of `entry`, once it has matched its digest.
    pub(crate) fn reader(&self, entry: &Entry) -> Result<Box<dyn Read>> {
        if entry.len < LARGE {
            return Ok(Box::new(io::Cursor::new(self.read(entry)?)));
        }
        let open = || -> Result<Box<dyn Read>> {
            match entry.offset {
                IN_SEGMENT => self.in_segment(entry),
                _ => Ok(Box::new(self.open_large(entry)?)),
            }
        };
        let digest = Hashing::new(open()?).drain(u64::MAX, &mut Vec::new());
        self.require(digest.at(self.folder.path())?, entry)?;
        open()
    }

    /// Like [`reader`](Self::reader), in memory.
    pub(crate) fn read(&self, entry: &Entry) -> Result<Vec<u8>> {
        let bytes = match entry.len {
            _ if entry.offset == IN_SEGMENT => {
                let mut bytes = Vec::new();
                self.in_segment(entry)?
                    .read_to_end(&mut bytes)
                    .at(self.folder.path())?;
                bytes
            }
            ..LARGE => self.read_small(entry)?,
            _ => self.folder.read(large_name(entry))?,
        };
        self.require(Digest::of(&bytes), entry).map(|()| bytes)
    }

    fn require(&self, digest: Digest, entry: &Entry) -> Result<()> {
        if digest == entry.digest {
            Ok(())
        } else {
            Err(self.damaged(if is_in_base(entry) { BASE } else { "pack" }))
        }
    }

    /// Writes out `tree`, whose folders must all be in it, and gives each file its new inode and times.
    /// Without `verify`, the contents must be ones that this process has just kept.
    pub(crate) fn unpack(
        &self,
        tree: &mut Tree,
        to: &Root,
        verify: bool,
        reporter: &Reporter,
    ) -> Result<()> {
        create_folders(tree, to)?;
        let mut entries: Vec<_> = tree
            .iter_mut()
            .filter(|(_, entry)| entry.has_content())
            .collect();
        let count = reporter.counter(Phase::Copying, Some(entries.len()));
        entries.par_chunks_mut(BATCH).try_for_each(|batch| {
            reporter.check_stop()?;
            for siblings in
                batch.chunk_by_mut(|a, b| a.0.folders().next_back() == b.0.folders().next_back())
            {
                let folder = to.open_dir(siblings[0].0.parent().or_dot())?;
                for (path, entry) in siblings {
                    self.unpack_one(&folder, OsStr::from_bytes(path.name()), entry, verify)?;
                }
            }
            count(batch.len());
            Ok(())
        })
    }

    pub(crate) fn unpack_one(
        &self,
        to: &Root,
        path: &OsStr,
        entry: &mut Entry,
        verify: bool,
    ) -> Result<()> {
        use std::os::unix::fs::MetadataExt;
        entry.settled = false;
        if entry.kind == Kind::Symlink {
            return Ok(to.symlink_unchecked(OsStr::from_bytes(&self.read(entry)?), path)?);
        }
        let mut file = to.create_new(path, entry.mode | 0o400)?;
        let written = match (entry.len < LARGE, verify) {
            _ if entry.offset == IN_SEGMENT => {
                io::copy(&mut self.reader(entry)?, &mut file).map(drop)
            }
            (true, true) => file.write_all(&self.read(entry)?),
            (true, false) => file.write_all(&self.read_small(entry)?),
            (false, _) => {
                if verify {
                    self.reader(entry)?;
                }
                io::copy(&mut self.open_large(entry)?, &mut file).map(drop)
            }
        };
        let made = written
            .and_then(|()| file.set_modified(to_time(entry.modified)))
            .and_then(|()| file.metadata());
        let made = made.or_else(|error| Err(error).at(to.path().join(path)))?;
        (entry.mode, entry.device, entry.inode) = (made.mode() & 0o7777, made.dev(), made.ino());
        entry.modified = (made.mtime(), made.mtime_nsec() as u32);
        entry.changed = (made.ctime(), made.ctime_nsec() as u32);
        Ok(())
    }
}

fn large_name(entry: &Entry) -> String {
    match entry.offset.checked_sub(IN_BASE) {
        Some(offset) => format!("{BASE}-{offset}"),
        None => format!("pack-{}", entry.offset),
    }
}

/// The mode that [`Pack::unpack`] gives an entry, where a new folder gets the mode `usual`.
pub(crate) fn written_mode(entry: &Entry, usual: u32) -> u32 {
    match entry.kind {
        Kind::Folder if entry.mode & 0o055 == 0o055 => usual,
        Kind::Folder => usual & entry.mode | 0o700,
        Kind::File => (entry.mode | 0o400) & usual & 0o777,
        _ => entry.mode,
    }
}

/// A copy has no ACL, so its mode must give nobody what the ACL denies them.
fn narrow_to_acl(from: &Root, path: &TreePath, entry: &mut Entry) {
    if entry.kind != Kind::Symlink && entry.mode & 0o077 != 0 {
        entry.mode &= 0o7000 | from.acl_limit(path).unwrap_or(0o700);
    }
}

/// Makes the folders of `tree`, those of one depth in parallel.
pub(crate) fn create_folders(tree: &Tree, to: &Root) -> Result<()> {
    let folders = tree.iter().filter(|(_, entry)| entry.kind == Kind::Folder);
    let mut folders: Vec<_> = folders
        .map(|(path, entry)| (path.folders().count(), path, entry.mode))
        .collect();
    folders.sort_by_key(|(depth, ..)| *depth);
    folders.chunk_by(|a, b| a.0 == b.0).try_for_each(|level| {
        let level = level.par_iter().with_min_len(BATCH);
        level.try_for_each(|(_, path, mode)| {
            to.create_dir_all(path)?;
            // A private folder that the agent moves must land as a private one.
            if mode & 0o055 != 0o055 {
                to.set_mode(path, to.metadata(path)?.mode & mode | 0o700)?;
            }
            Ok(())
        })
    })
}
