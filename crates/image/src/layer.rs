//! One layer in the store: a list of its entries, and each file's content under the entry's number.
//!
//! So no name that a layer chose is used while it is unpacked.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::EntryType;

use crate::digest::Digest;
use crate::error::{During, Error, ErrorKind, Result, fail};
use crate::limits::Budget;
use crate::stream::{self, MAX_HEADERS, Measured, Rationed};

/// Fields that each end in a NUL: the layer's size, then the kind, mode, path and target of each entry.
const LIST: &str = "list";
const MAX_PATH: usize = 4095;
const MAX_NAME: usize = 255;
const WRITING: &str = "write to the store of images";

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Folder = b'd',
    File = b'f',
    Link = b'l',
    HardLink = b'h',
    /// A device or a pipe. It is left out, and still replaces what a lower layer has at its path.
    Special = b's',
}

pub(crate) struct Entry<'a> {
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    /// From the image's top. It has no `..` and no NUL.
    pub(crate) path: &'a [u8],
    pub(crate) target: &'a [u8],
}

/// The names in a path.
pub(crate) fn parts(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
        .filter(|part| !matches!(*part, b"" | b"."))
}

/// A name of the image's choosing, for a message.
pub(crate) fn shown(path: &[u8]) -> String {
    format!("`{:.200}`", String::from_utf8_lossy(path))
}

/// What a layer must be, as its image's manifest and config say.
pub(crate) struct Expected {
    pub(crate) stored: Option<Digest>,
    pub(crate) stored_size: Option<u64>,
    pub(crate) plain: Digest,
}

/// Unpacks a layer into an empty folder. Only if this succeeds is the folder's content what `expected` names.
pub(crate) fn unpack(
    source: impl Read,
    expected: &Expected,
    folder: &Path,
    budget: Budget<'_>,
) -> Result<()> {
    // One byte more shows that it is too long.
    let most = expected.stored_size.unwrap_or(u64::MAX).saturating_add(1);
    let mut stored = Measured::new(source.take(most), budget);
    let unpacked = stream::decompressed(&mut stored).and_then(|(plain, _)| {
        let mut plain = Measured::new(plain, budget);
        let (list, file_bytes) = store_entries(&mut plain, folder, budget)?;
        Ok((list, plain.finish()?, plain.count.max(file_bytes)))
    });
    // A changed byte trips a decoder first, and the digest says better what is wrong.
    let is_damaged = |error: &Error| error.kind() == ErrorKind::Invalid;
    if let Some(digest) = expected.stored
        && unpacked.as_ref().err().is_none_or(is_damaged)
    {
        digest.confirm(stored.finish()?, "it")?;
    }
    let (list, plain, size) = unpacked?;
    expected.plain.confirm(plain, "its content")?;
    if let Some(size) = expected.stored_size.filter(|size| *size != stored.count) {
        fail!(
            WrongDigest,
            "it does not have the {size} bytes that the manifest gives with its digest; build the image again"
        );
    }
    fs::write(
        folder.join(LIST),
        [format!("{size}\0").into(), list].concat(),
    )
    .during(WRITING)
}

/// Gives the list, and the size of all files.
fn store_entries(
    source: impl Read,
    folder: &Path,
    mut budget: Budget<'_>,
) -> Result<(Vec<u8>, u64)> {
    let (allowance, before) = (Cell::new(MAX_HEADERS), budget.size);
    let mut archive = tar::Archive::new(Rationed(source, &allowance));
    let (mut list, mut number) = (Vec::new(), 0);
    for entry in archive.entries().map_err(Error::reading)? {
        let mut entry = entry.map_err(Error::reading)?;
        // A sparse file is larger than its part of the archive.
        budget.spend_bytes(entry.size())?;
        let kind = kind_of(&mut entry)?;
        allowance.set(u64::MAX);
        if let Some(kind) = kind {
            let (path, target) = names(&entry, kind)?;
            budget.spend_entry(path.len() + target.len())?;
            let mode = entry.header().mode().unwrap_or(0o644);
            if kind == Kind::File {
                store_file(&mut entry, mode, &content(folder, number))?;
            }
            let mode = format!("{mode:o}");
            for field in [&[kind as u8], mode.as_bytes(), &path, &target] {
                list.extend(field.iter().chain(&[0]));
            }
            number += 1;
        }
        if kind != Some(Kind::File) && entry.size() > 0 {
            stream::copy(&mut entry, &mut io::sink())?;
        }
        allowance.set(MAX_HEADERS);
    }
    Ok((list, budget.size - before))
}

/// `None` for a header that describes the whole archive.
fn kind_of(entry: &mut tar::Entry<'_, impl Read>) -> Result<Option<Kind>> {
    let kind = match entry.header().entry_type() {
        EntryType::XGlobalHeader => return Ok(None),
        EntryType::Directory => Kind::Folder,
        // Old archivers mark a folder in this way.
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
        EntryType::Symlink => Kind::Link,
        EntryType::Link => Kind::HardLink,
        EntryType::Char | EntryType::Block | EntryType::Fifo => Kind::Special,
        _ => fail!(
            Invalid,
            "{} is of an unknown kind; build the image again",
            shown(&entry.path_bytes())
        ),
    };
    let extensions = entry.pax_extensions().map_err(Error::reading)?;
    let mut extensions = extensions.into_iter().flatten().flatten();
    if extensions.any(|it| it.key_bytes().starts_with(b"GNU.sparse.")) {
        fail!(
            Invalid,
            "{} is a sparse file in the pax format, which cannot be read; pack the layer without sparse files",
            shown(&entry.path_bytes())
        );
    }
    Ok(Some(kind))
}

/// An entry's path and target.
fn names(entry: &tar::Entry<'_, impl Read>, kind: Kind) -> Result<(Vec<u8>, Vec<u8>)> {
    let path = entry.path_bytes().into_owned();
    let is_link = matches!(kind, Kind::Link | Kind::HardLink);
    let target = entry.link_name_bytes().filter(|_| is_link);
    let target = target.unwrap_or_default().into_owned();
    let climbs = |path: &[u8]| parts(path).any(|part| part == b"..");
    if climbs(&path) || kind == Kind::HardLink && climbs(&target) {
        fail!(
            Invalid,
            "{} uses `..`, which could lead outside the image; do not trust this image",
            shown(&path)
        );
    }
    let is_name = |path: &[u8]| path.len() <= MAX_PATH && !path.contains(&0);
    let is_possible = is_name(&path)
        && is_name(&target)
        && parts(&path).all(|part| part.len() <= MAX_NAME)
        && is_link != target.is_empty();
    if !is_possible {
        fail!(
            Invalid,
            "{} has a name or a target that no file can have; build the image again",
            shown(&path)
        );
    }
    Ok((path, target))
}

fn store_file(entry: &mut tar::Entry<'_, impl Read>, mode: u32, to: &Path) -> Result<()> {
    let mut file = File::create_new(to).during(WRITING)?;
    if stream::copy(entry, &mut file)? != entry.size() {
        return Err(Error::reading(io::ErrorKind::UnexpectedEof.into()));
    }
    // Python and make compare times.
    let seconds = entry.header().mtime().unwrap_or(0).min(u32::MAX.into());
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        .during(WRITING)?;
    // A set-id file would run as the operator.
    file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))
        .during(WRITING)
}

/// Where an entry's content is.
pub(crate) fn content(folder: &Path, number: usize) -> PathBuf {
    folder.join(number.to_string())
}

/// A layer that [`unpack`] has made.
pub(crate) struct Layer {
    pub(crate) folder: PathBuf,
    list: Vec<u8>,
}

impl Layer {
    /// Counts it against the budget.
    pub(crate) fn open(folder: PathBuf, budget: &mut Budget<'_>) -> Result<Self> {
        let list = fs::read(folder.join(LIST)).during(format_args!("read {}", folder.display()))?;
        let layer = Self { folder, list };
        let size = layer.list.split(|byte| *byte == 0).next();
        budget.spend_bytes(size.and_then(|size| number(size, 10)).unwrap_or(0))?;
        for entry in layer.entries() {
            budget.spend_entry(entry.path.len() + entry.target.len())?;
        }
        Ok(layer)
    }

    /// In the archive's order, in which they are numbered.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        use Kind::{File, Folder, HardLink, Link, Special};
        let mut fields = self.list.split(|byte| *byte == 0).skip(1);
        std::iter::from_fn(move || {
            let letter = fields.next()?;
            let mut kinds = [Folder, File, Link, HardLink, Special].into_iter();
            Some(Entry {
                kind: kinds.find(|kind| letter == [*kind as u8])?,
                mode: number(fields.next()?, 8)? as u32,
                path: fields.next()?,
                target: fields.next()?,
            })
        })
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
