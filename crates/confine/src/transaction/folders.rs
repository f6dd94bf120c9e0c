//! Where a commit's files are. A name in the tree is only ever moved, never unlinked or overwritten,
//! so that whatever it held can be examined afterwards.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::Errno;

use super::journal::{self, Action, Journal, Record};
use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::resolve::{Last, Location};
use crate::sys::{self, Name};
use crate::{Metadata, Root};

/// The tree that changes, and the journal's folder.
#[derive(Debug)]
pub(super) struct Folders {
    pub(super) root: Root,
    pub(super) store: Root,
}

/// The name of a new content, until it is about to enter the tree.
pub(super) fn waiting_name(number: u64) -> OsString {
    format!("waiting-{number}").into()
}

/// Whether a name in the journal's folder is that of an old or a new content.
pub(super) fn is_content(name: &OsStr) -> bool {
    let parts = name.to_str().and_then(|name| name.split_once('-'));
    matches!(parts, Some(("old" | "new" | "waiting", number)) if number.parse::<u64>().is_ok())
}

impl Folders {
    /// Where `path` would be, if all its parents are folders.
    pub(super) fn place(&self, path: &Path) -> Step<Option<Location<'_>>> {
        match self.root.locate(path, Last::Keep) {
            Ok(place) => Ok(place.missing.is_empty().then_some(place)),
            Err(fault) if fault.kind == ErrorKind::Symlink => Ok(None),
            Err(fault) if fault.cause.kind() == io::ErrorKind::NotADirectory => Ok(None),
            Err(fault) if fault.cause.kind() == io::ErrorKind::InvalidFilename => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    pub(super) fn find(&self, path: &Path) -> Step<Option<Metadata>> {
        self.place(path)?.map_or(Ok(None), |place| place.metadata())
    }

    pub(super) fn names<'a>(&'a self, journal: &'a Journal, record: &'a Record) -> Step<Names<'a>> {
        let number = record.number;
        let temporary = |role| {
            let mut name = journal.temporary.clone();
            name.push(format!(".{role}-{number}"));
            name
        };
        Ok(Names {
            record,
            store: self.store.fd(),
            place: self.place(&record.path)?,
            beside: self.place(&record.beside)?,
            filler: &journal.temporary,
            swap: temporary("swap"),
            aside: temporary("aside"),
            old: format!("old-{number}").into(),
            new: format!("new-{number}").into(),
            waiting: waiting_name(number),
        })
    }

    pub(super) fn save_journal(&self, journal: &Journal) -> Result<()> {
        self.store
            .write(journal::FILE, journal.to_bytes(self.root.path()))?;
        self.sync_store()
    }

    pub(super) fn load_journal(&self, file: &str) -> Result<Option<Journal>> {
        let bytes = match self.store.read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        Journal::parse(&bytes, self.root.path())
            .map(Some)
            .ok_or_else(|| {
                let why = "it is damaged, of a later version, or for another root; the files named \
                       `old-*` beside it, or `.stockade-*` in the tree, hold what was replaced: \
                       restore what you need, then remove it";
                Fault::new(ErrorKind::Journal, why)
                    .at("recover from", &self.store.path().join(file))
            })
    }

    /// Makes the tree durable as it stands.
    pub(super) fn sync_tree(&self, journal: &Journal) -> Result<()> {
        let mut seen = BTreeSet::new();
        let records = journal.records.iter();
        for record in records.filter(|record| seen.insert(record.path.parent())) {
            during("flush", &record.path, |path| match self.place(path)? {
                Some(place) => sync(place.parent()?),
                None => Ok(()),
            })?;
        }
        Ok(())
    }

    pub(super) fn sync_store(&self) -> Result<()> {
        during("flush", self.store.path(), |_| sync(self.store.fd()))
    }

    /// Removes kept contents, unless a journal still needs them.
    pub(super) fn clear(&self) -> Result<()> {
        if self.store.exists(journal::FILE)? || self.store.exists(journal::COMMITTED)? {
            return Ok(());
        }
        for entry in self.store.list(".")? {
            if is_content(entry.name()) {
                self.store.remove_file(entry.name())?;
            }
        }
        Ok(())
    }
}

/// The names that one step uses. One in the tree is `None` when its folder is not there.
pub(super) struct Names<'a> {
    pub(super) record: &'a Record,
    store: BorrowedFd<'a>,
    place: Option<Location<'a>>,
    beside: Option<Location<'a>>,
    filler: &'a OsStr,
    swap: OsString,
    aside: OsString,
    old: OsString,
    new: OsString,
    waiting: OsString,
}

impl Names<'_> {
    /// The path that the step changes.
    pub(super) fn target(&self) -> Option<Name<'_>> {
        let place = self.place.as_ref()?;
        Some((place.parent().ok()?, &place.name))
    }

    fn in_tree<'n>(&'n self, name: &'n OsStr) -> Option<Name<'n>> {
        Some((self.beside.as_ref()?.parent().ok()?, name))
    }

    /// Holds a copy while that is being written, and never anyone else's file.
    pub(super) fn filler(&self) -> Option<Name<'_>> {
        Some((self.target()?.0, self.filler))
    }

    /// Holds a whole copy, and then the file that it was exchanged for.
    pub(super) fn swap(&self) -> Option<Name<'_>> {
        self.in_tree(&self.swap)
    }

    pub(super) fn waiting(&self) -> Name<'_> {
        (self.store, &self.waiting)
    }

    /// The new content, from the moment that it may be in the tree.
    pub(super) fn released(&self) -> Name<'_> {
        (self.store, &self.new)
    }

    /// Each place to which a file can have been moved, and what is there.
    pub(super) fn moved(&self) -> Step<Vec<(Name<'_>, Metadata)>> {
        let old = Some((self.store, &*self.old));
        let mut found = Vec::new();
        for name in [self.swap(), self.in_tree(&self.aside), old]
            .into_iter()
            .flatten()
        {
            found.extend(sys::stat_at(name.0, name.1)?.map(|it| (name, it)));
        }
        Ok(found)
    }

    /// Moves an entry to the journal's folder or, from another file system, to a temporary name.
    pub(super) fn move_aside(&self, from: Name<'_>) -> Result<Name<'_>, Errno> {
        let old = (self.store, &*self.old);
        if sys::rename(from, old).is_ok() {
            return Ok(old);
        }
        let aside = self.in_tree(&self.aside).ok_or(Errno::NOENT)?;
        sys::rename(from, aside).map(|()| aside)
    }

    /// Swaps the target with `other`. Where that takes several steps, the target is briefly absent.
    pub(super) fn exchange(&self, other: Name<'_>) -> Result<(), Errno> {
        let target = self.target().ok_or(Errno::NOENT)?;
        if sys::exchange(other, target)? {
            return Ok(());
        }
        let spare = if other.1 == self.swap {
            &self.aside
        } else {
            &self.swap
        };
        let spare = self.in_tree(spare).ok_or(Errno::NOENT)?;
        if sys::stat_at(spare.0, spare.1)?.is_some() {
            return Err(Errno::EXIST);
        }
        sys::rename(target, spare)?;
        sys::rename_new(other, target)?;
        sys::rename(spare, other)
    }

    /// Whether `name` holds the new content, untouched.
    pub(super) fn holds_new(&self, name: Name<'_>) -> Step<bool> {
        // A replacement may differ from the old file in its executable bit alone.
        let bits = match self.record.action {
            Action::Replace => 0o700,
            Action::Create => 0,
            _ => return Ok(false),
        };
        Ok(same(name, self.released(), bits)? || same(name, self.waiting(), bits)?)
    }
}

fn sync(folder: impl AsFd) -> Step<()> {
    match sys::open(folder, OsStr::new("."), OFlags::DIRECTORY, 0).and_then(fs::fsync) {
        // Some file systems cannot flush a folder, and an unreadable one cannot be opened for it.
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP | Errno::ACCESS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Removes a folder if it is empty.
pub(super) fn prune((folder, name): Name<'_>) -> Step<()> {
    match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
        Ok(()) | Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOENT | Errno::NOTDIR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

pub(super) fn open((folder, name): Name<'_>) -> Result<File, Errno> {
    sys::open(folder, name, sys::READ, 0).map(File::from)
}

/// Copies a link, or a file that is created with `mode` and that `finish` finishes.
pub(super) fn copy(
    from: Name<'_>,
    to: Name<'_>,
    mode: u32,
    finish: impl FnOnce(&File) -> Step<()>,
) -> Step<()> {
    let found = sys::stat_at(from.0, from.1)?.ok_or(Errno::NOENT)?;
    if found.is_symlink() {
        return Ok(fs::symlinkat(sys::read_link(from.0, from.1)?, to.0, to.1)?);
    }
    let mut source = open(from)?;
    let mut target = sys::create(to.0, to.1, mode)?;
    io::copy(&mut source, &mut target)?;
    finish(&target)?;
    Ok(target.sync_all()?)
}

/// Whether two names hold the same link, or the same bytes with the same `bits` of their modes.
/// What is gone or unreadable is like nothing else.
pub(super) fn same(a: Name<'_>, b: Name<'_>, bits: u32) -> Step<bool> {
    let (Some(first), Some(second)) = (sys::stat_at(a.0, a.1)?, sys::stat_at(b.0, b.1)?) else {
        return Ok(false);
    };
    if first.is_symlink() && second.is_symlink() {
        let texts = (sys::read_link(a.0, a.1), sys::read_link(b.0, b.1));
        return Ok(matches!(texts, (Ok(first), Ok(second)) if first == second));
    }
    let shape = |file: &Metadata| (file.is_file(), file.len, file.mode & bits);
    if !first.is_file() || shape(&first) != shape(&second) {
        return Ok(false);
    }
    let (first, mut second) = match open(a).and_then(|first| Ok((first, open(b)?))) {
        Err(Errno::NOENT | Errno::LOOP | Errno::ACCESS) => return Ok(false),
        both => both?,
    };
    let mut first = BufReader::new(first);
    let mut theirs = Vec::new();
    loop {
        let ours = first.fill_buf()?;
        theirs.clear();
        let wanted = ours.len().max(1) as u64;
        second.by_ref().take(wanted).read_to_end(&mut theirs)?;
        if ours.is_empty() || ours != theirs {
            return Ok(ours == theirs);
        }
        first.consume(theirs.len());
    }
}
