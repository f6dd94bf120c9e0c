//! A repository's objects, without the content of some paths.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::Inspector;
use super::refs::fields;
use crate::Index;
use crate::error::{At, Result};

/// Every commit that a work tree can name.
const TIPS: &[&str] = &[
    "--all",
    "--reflog",
    "--ignore-missing",
    "ORIG_HEAD",
    "FETCH_HEAD",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "BISECT_HEAD",
    super::AUTOSTASH,
    "--",
];

/// How git is asked to list changes. It reads no file's content for these, which a partial clone may lack.
pub(super) const RAW: &[&str] = &["--raw", "-z", "--no-abbrev", "--no-renames"];

/// Each path's blobs, by their names in hex.
pub(super) type Versions = BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>;

/// What a commit did to one file.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) path: Vec<u8>,
    pub(super) old: Option<Vec<u8>>,
    pub(super) new: Option<Vec<u8>>,
}

/// The other paths at which a history has a hidden file's content.
#[derive(Debug)]
#[non_exhaustive]
pub struct OtherNames {
    /// Those that are no longer tracked. Their versions were left out too.
    pub former: BTreeSet<Vec<u8>>,
    /// One that is still tracked for each version that stayed, since git would otherwise restore that path empty.
    pub twins: BTreeSet<Vec<u8>>,
}

impl Inspector {
    /// Writes an object store at `to`, which must not exist, in which every version of a path that `hidden` picks is an empty file,
    /// also under its former names. Commits keep their names. Content that nothing reaches is left out, since it could be any path's.
    /// Gives `None`, and writes nothing, if there is nothing to leave out.
    ///
    /// Content that the history or `index` also has at a path that is still tracked and not hidden stays. `exists` says
    /// whether the work tree has a file, since the index does not know of a plain `mv`.
    pub fn copy_objects_without(
        &self,
        index: &Index,
        hidden: impl Fn(&[u8]) -> bool,
        exists: impl Fn(&[u8]) -> bool,
        to: &Path,
    ) -> Result<Option<OtherNames>> {
        let (mut secret, mut gone, mut open) = (Versions::new(), Versions::new(), BTreeMap::new());
        let files = index
            .entries()
            .iter()
            .filter(|entry| entry.is_file() || entry.is_link());
        let (tracked, removed): (Vec<_>, Vec<_>) = files
            .clone()
            .partition(|entry| entry.is_skipped() || exists(&entry.path));
        let tracked = BTreeSet::from_iter(tracked.iter().map(|entry| &entry.path[..]));
        let mut sort = |path: &[u8], id: &[u8]| {
            if hidden(path) {
                secret.entry(path.to_vec()).or_default().insert(id.to_vec());
            } else if !tracked.contains(path) {
                gone.entry(path.to_vec()).or_default().insert(id.to_vec());
            } else if !open.contains_key(id) {
                open.insert(id.to_vec(), path.to_vec());
            }
        };
        for entry in files {
            sort(&entry.path, entry.id().as_bytes());
        }
        self.each_version(sort)?;
        if secret.is_empty() && (self.only_head || !self.has_lost_content()?) {
            return Ok(None);
        }
        let (mut withheld, former) = self.with_former_names(secret, gone, &removed)?;
        open.retain(|id, _| withheld.remove(id) && !is_empty(id));
        self.write_store(&withheld, to)?;
        let twins = open.into_values().collect();
        Ok(Some(OtherNames { former, twins }))
    }

    /// Whether the store has a file's content that neither the history nor the index reaches.
    fn has_lost_content(&self) -> Result<bool> {
        let listing = [
            "cat-file",
            "--batch-all-objects",
            "--unordered",
            "--batch-check=%(objecttype) %(objectname)",
        ];
        let mut blobs = BTreeSet::new();
        for line in self.records(&listing, b"", b'\n')? {
            blobs.extend(line?.strip_prefix(b"blob ").map(Vec::from));
        }
        for line in self.reached()? {
            let line = line?;
            let [id, _] = fields(&line, b' ');
            blobs.remove(id);
        }
        Ok(blobs.iter().any(|id| !is_empty(id)))
    }

    /// A line for each object that the history or the index reaches: its name, and then a path that it has.
    fn reached(&self) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let listing = [
            "rev-list",
            "--objects",
            "--indexed-objects",
            "--missing=allow-any",
        ];
        self.records(&[&listing, self.tips()].concat(), b"", b'\n')
    }

    /// Writes an object store at `to`, which must not exist, with only the objects that the history and the index reach.
    pub fn copy_objects(&self, to: &Path) -> Result<()> {
        self.write_store(&BTreeSet::new(), to)
    }

    fn write_store(&self, withheld: &BTreeSet<Vec<u8>>, to: &Path) -> Result<()> {
        let mut kept = Vec::new();
        for line in self.reached()? {
            let line = line?;
            let [id, _] = fields(&line, b' ');
            if !withheld.contains(id) {
                kept.extend([&*line, b"\n"].concat());
            }
        }
        // No search for new deltas: the copy is short-lived, and those that exist are reused.
        fs::create_dir_all(to.join("pack")).at(to)?;
        symlink(to.join("pack"), self.scratch.join("git/objects/pack")).at(&self.scratch)?;
        self.ask(
            &[
                "pack-objects",
                "--quiet",
                "--window=0",
                "../git/objects/pack/pack",
            ],
            &kept,
        )?;
        // In a partial clone, git excuses a missing object only if a pack with this mark names it.
        let packs = |folder: &Path| {
            folder
                .join("pack")
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|file| file.path())
        };
        if packs(&self.scratch.join("borrowed"))
            .any(|file| file.extension().is_some_and(|ending| ending == "promisor"))
        {
            packs(to)
                .try_for_each(|file| fs::write(file.with_extension("promisor"), ""))
                .at(to)?;
        }
        // Git checks that an object is there far more often than it checks its hash, so commits, stashes and logs still work.
        for id in withheld {
            let id = String::from_utf8_lossy(id);
            let folder = to.join(&id[..2]);
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(&id[2..]), EMPTY_BLOB))
                .at(&folder)?;
        }
        Ok(())
    }

    fn tips(&self) -> &'static [&'static str] {
        if self.only_head {
            &["--ignore-missing", "HEAD", "--"]
        } else {
            TIPS
        }
    }

    /// Calls `found` with each path that any commit has a blob at, and that blob's name in hex.
    fn each_version(&self, mut found: impl FnMut(&[u8], &[u8])) -> Result<()> {
        // Some tools keep snapshots as refs to trees, which no log shows.
        let refs = self.records(
            &["for-each-ref", "--format=%(objecttype) %(objectname)"],
            b"",
            b'\n',
        )?;
        for tree in refs
            .collect::<Result<Vec<_>>>()?
            .iter()
            .filter_map(|line| line.strip_prefix(b"tree "))
            .filter(|_| !self.only_head)
        {
            for record in self.records(
                &["ls-tree", "-r", "-z", &String::from_utf8_lossy(tree)],
                b"",
                0,
            )? {
                let record = record?;
                let [about, path] = fields(&record, b'\t');
                if let [_, b"blob", id] = fields(about, b' ') {
                    found(path, id);
                }
            }
        }
        self.each_commit(&[], b"", |changes| {
            for Change { path, old, new } in changes {
                old.iter().chain(new).for_each(|id| found(path, id));
            }
        })
    }

    /// Calls `found` with the changes of each commit that `git log` shows with these options and this input.
    pub(super) fn each_commit(
        &self,
        options: &[&str],
        input: &[u8],
        found: impl FnMut(&[Change]),
    ) -> Result<()> {
        let listing = ["log", "--format=%H", "--root", "-m"];
        self.each_diff(
            &[&listing, RAW, options, self.tips()].concat(),
            input,
            found,
        )
    }

    /// Calls `found` with each list of changes that git prints in the [`RAW`] form.
    pub(super) fn each_diff(
        &self,
        arguments: &[&str],
        input: &[u8],
        mut found: impl FnMut(&[Change]),
    ) -> Result<()> {
        let mut records = self.records(arguments, input, 0)?;
        let mut changes = Vec::new();
        while let Some(record) = records.next().transpose()? {
            let Some(change) = record.trim_ascii_start().strip_prefix(b":") else {
                found(&std::mem::take(&mut changes));
                continue;
            };
            let [old_mode, new_mode, old, new, _] = fields(change, b' ');
            let blob = |mode: &[u8], id: &[u8]| {
                (mode.starts_with(b"10") || mode.starts_with(b"12")).then(|| id.to_vec())
            };
            changes.push(Change {
                path: records.next().transpose()?.unwrap_or_default(),
                old: blob(old_mode, old),
                new: blob(new_mode, new),
            });
        }
        found(&changes);
        Ok(())
    }
}

pub(super) fn is_empty(id: &[u8]) -> bool {
    EMPTY_IDS.iter().any(|empty| id.starts_with(empty))
}

/// How the name of the empty blob starts, with each hash.
const EMPTY_IDS: [&[u8]; 2] = [b"e69de29bb2d1d643", b"473a0f4c3be8a936"];
/// `blob 0` and a NUL, as a zlib stream of one stored block.
const EMPTY_BLOB: &[u8] = b"\x78\x01\x01\x07\x00\xf8\xffblob 0\x00\x09\xb0\x01\xf0";
