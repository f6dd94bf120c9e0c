//! The stored list of a commit's steps. While it exists, the commit has not happened.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Metadata;
use crate::resolve::is_plain;

pub(super) const FILE: &str = "journal";
/// The journal's name once the commit has happened, until what it displaced is gone.
pub(super) const COMMITTED: &str = "committed";
const HEADER: &[u8] = b"stockade-journal 2";
/// Under this header, `old-NUMBER` is a link or a copy that exists before its step is taken.
const FIRST_HEADER: &[u8] = b"stockade-journal 1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Remove,
    /// Removes an empty folder that is in a new file's way.
    Prune,
    /// Removes an empty folder after the commit.
    PruneAfter,
    Folder,
    Create,
    Replace,
}

impl Action {
    const ALL: [Self; 6] = [
        Self::Remove,
        Self::Prune,
        Self::PruneAfter,
        Self::Folder,
        Self::Create,
        Self::Replace,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Remove => "remove",
            Self::Prune => "prune",
            Self::PruneAfter => "tidy",
            Self::Folder => "folder",
            Self::Create => "create",
            Self::Replace => "replace",
        }
    }

    /// How often its step reports progress.
    pub(super) fn ticks(self) -> u64 {
        match self {
            Self::PruneAfter => 0,
            Self::Replace => 3,
            _ => 2,
        }
    }

    pub(super) fn moves_files(self) -> bool {
        matches!(self, Self::Remove | Self::Create | Self::Replace)
    }
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) action: Action,
    /// Names the old and the new content. For a folder, its mode.
    pub(super) number: u64,
    pub(super) path: PathBuf,
    /// The step's temporary names are siblings of this: the path, or the folder above it that becomes a file.
    pub(super) beside: PathBuf,
    /// What the step is meant to displace. It is not stored.
    pub(super) seen: Option<Metadata>,
}

impl Record {
    pub(super) fn new(action: Action, number: u64, path: &Path) -> Self {
        Self {
            action,
            number,
            path: path.to_owned(),
            beside: path.to_owned(),
            seen: None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Journal {
    /// How each of the commit's temporary names in the tree starts.
    pub(super) temporary: OsString,
    pub(super) records: Vec<Record>,
}

impl Journal {
    pub(super) fn new(temporary: OsString, mut records: Vec<Record>) -> Self {
        let created = records.iter().filter(|it| it.action == Action::Create);
        let created: BTreeSet<_> = created.map(|it| it.path.clone()).collect();
        for record in &mut records {
            if let Some(above) = record.path.ancestors().find(|it| created.contains(*it)) {
                record.beside = above.to_owned();
            }
        }
        Self { temporary, records }
    }

    pub(super) fn with(&self, actions: &[Action]) -> impl DoubleEndedIterator<Item = &Record> {
        let records = self.records.iter();
        records.filter(move |record| actions.contains(&record.action))
    }

    /// The steps that take a file out of the tree.
    pub(super) fn displacing(&self) -> impl Iterator<Item = &Record> {
        self.with(&[Action::Remove, Action::Replace])
    }

    pub(super) fn to_bytes(&self, root_path: &Path) -> Vec<u8> {
        let mut bytes = [
            HEADER,
            root_path.as_os_str().as_bytes(),
            self.temporary.as_bytes(),
        ]
        .join(&0);
        for Record {
            action,
            number,
            path,
            ..
        } in &self.records
        {
            bytes.extend(format!("\0{}\0{number}\0", action.word()).bytes());
            bytes.extend(path.as_os_str().as_bytes());
        }
        bytes.extend(b"\0end");
        bytes
    }

    pub(super) fn parse(bytes: &[u8], root_path: &Path) -> Option<Self> {
        let fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
        let [HEADER | FIRST_HEADER, root, temporary, records @ .., b"end"] = &fields[..] else {
            return None;
        };
        let (records, []) = records.as_chunks::<3>() else {
            return None;
        };
        if OsStr::from_bytes(root) != root_path.as_os_str()
            || !temporary.starts_with(b".stockade-")
            || temporary.contains(&b'/')
        {
            return None;
        }
        let records = records.iter().map(|[word, number, path]| {
            let mut actions = Action::ALL.into_iter();
            Some(Record::new(
                actions.find(|action| action.word().as_bytes() == *word)?,
                str::from_utf8(number).ok()?.parse().ok()?,
                Some(Path::new(OsStr::from_bytes(path))).filter(|path| is_plain(path))?,
            ))
        });
        let records = records.collect::<Option<_>>()?;
        Some(Self::new(OsStr::from_bytes(temporary).into(), records))
    }
}
