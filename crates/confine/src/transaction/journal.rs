//! The stored list of a commit's steps. While it exists, the commit has not happened.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::steps::Site;
use crate::error::{ErrorKind, Fault, Result};
use crate::resolve::is_plain;

pub(super) const FILE: &str = "journal";
const HEADER: &[u8] = b"stockade-journal 1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Remove,
    Prune,
    Folder,
    Create,
    Replace,
}

impl Action {
    const ALL: [Self; 5] = [
        Self::Remove,
        Self::Prune,
        Self::Folder,
        Self::Create,
        Self::Replace,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Remove => "remove",
            Self::Prune => "prune",
            Self::Folder => "folder",
            Self::Create => "create",
            Self::Replace => "replace",
        }
    }
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) action: Action,
    /// Names the old and the new content. For `Prune`, the folder's mode.
    pub(super) number: u64,
    pub(super) path: PathBuf,
}

#[derive(Debug)]
pub(super) struct Journal {
    /// The name that each file has beside its target before it is renamed into place.
    pub(super) temporary: OsString,
    pub(super) records: Vec<Record>,
}

impl Journal {
    pub(super) fn save(&self, site: &Site) -> Result<()> {
        let mut bytes = [
            HEADER,
            site.root.path().as_os_str().as_bytes(),
            self.temporary.as_bytes(),
        ]
        .join(&0);
        for Record {
            action,
            number,
            path,
        } in &self.records
        {
            bytes.extend(format!("\0{}\0{number}\0", action.word()).bytes());
            bytes.extend(path.as_os_str().as_bytes());
        }
        bytes.extend(b"\0end");
        site.store.write(FILE, bytes)?;
        site.sync_store()
    }

    pub(super) fn load(site: &Site) -> Result<Option<Self>> {
        let bytes = match site.store.read(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        Self::parse(&bytes, site).map(Some).ok_or_else(|| {
            let why = "it is damaged, of a later version, or for another root; the files named \
                       `old-*` beside it hold what was replaced: restore what you need, then remove it";
            Fault::new(ErrorKind::Journal, why).at("recover from", &site.store.path().join(FILE))
        })
    }

    fn parse(bytes: &[u8], site: &Site) -> Option<Self> {
        let fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
        let [HEADER, root, temporary, records @ .., b"end"] = &fields[..] else {
            return None;
        };
        let (records, []) = records.as_chunks::<3>() else {
            return None;
        };
        if OsStr::from_bytes(root) != site.root.path().as_os_str()
            || !temporary.starts_with(b".stockade-")
            || temporary.contains(&b'/')
        {
            return None;
        }
        let records = records.iter().map(|[word, number, path]| {
            Some(Record {
                action: Action::ALL
                    .into_iter()
                    .find(|action| action.word().as_bytes() == *word)?,
                number: str::from_utf8(number).ok()?.parse().ok()?,
                path: Some(PathBuf::from(OsStr::from_bytes(path))).filter(|path| is_plain(path))?,
            })
        });
        Some(Self {
            temporary: OsStr::from_bytes(temporary).into(),
            records: records.collect::<Option<_>>()?,
        })
    }
}
