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
    "--",
];

impl Inspector {
    /// Writes an object store at `to`, which must not exist, in which every version of a path that `hidden` picks is an empty file.
    /// Commits keep their names. Gives `None`, and writes nothing, if the history has no such path.
    ///
    /// Content that the history or `index` also has at a path that is still tracked and not hidden stays, or git would restore that
    /// path empty. It gives one such path for each. A former name of a hidden file is no such path. Objects that nothing reaches are left out.
    pub fn copy_objects_without(
        &self,
        index: &Index,
        hidden: impl Fn(&[u8]) -> bool,
        to: &Path,
    ) -> Result<Option<BTreeSet<Vec<u8>>>> {
        let (mut withheld, mut open) = (BTreeSet::new(), BTreeMap::new());
        let tracked = BTreeSet::from_iter(index.entries().iter().map(|entry| &entry.path[..]));
        let mut sort = |path: &[u8], id: &[u8]| {
            if hidden(path) {
                withheld.insert(id.to_vec());
            } else if tracked.contains(path) && !open.contains_key(id) {
                open.insert(id.to_vec(), path.to_vec());
            }
        };
        for entry in index
            .entries()
            .iter()
            .filter(|entry| entry.is_file() || entry.is_link())
        {
            sort(&entry.path, entry.id().as_bytes());
        }
        self.each_version(sort)?;
        if withheld.is_empty() {
            return Ok(None);
        }
        open.retain(|id, _| {
            withheld.remove(id) && !EMPTY_IDS.iter().any(|empty| id.starts_with(empty))
        });
        self.write_store(&withheld, to)?;
        Ok(Some(open.into_values().collect()))
    }

    /// Writes an object store at `to`, which must not exist, with only the objects that the history and the index reach.
    pub fn copy_objects(&self, to: &Path) -> Result<()> {
        self.write_store(&BTreeSet::new(), to)
    }

    fn write_store(&self, withheld: &BTreeSet<Vec<u8>>, to: &Path) -> Result<()> {
        let mut kept = Vec::new();
        let listing = [
            &[
                "rev-list",
                "--objects",
                "--indexed-objects",
                "--missing=allow-any",
            ],
            self.tips(),
        ]
        .concat();
        for line in self.records(&listing, b"", b'\n')? {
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
        let listing = [
            &[
                "log",
                "--format=",
                "--raw",
                "-z",
                "--no-abbrev",
                "--no-renames",
                "--root",
                "-m",
            ],
            self.tips(),
        ]
        .concat();
        let mut records = self.records(&listing, b"", 0)?;
        while let Some(record) = records.next().transpose()? {
            let Some(change) = record.trim_ascii_start().strip_prefix(b":") else {
                continue;
            };
            let [old_mode, new_mode, old, new, _] = fields(change, b' ');
            let path = records.next().transpose()?.unwrap_or_default();
            for (mode, id) in [(old_mode, old), (new_mode, new)] {
                if mode.starts_with(b"10") || mode.starts_with(b"12") {
                    found(&path, id);
                }
            }
        }
        Ok(())
    }
}

/// How the name of the empty blob starts, with each hash.
const EMPTY_IDS: [&[u8]; 2] = [b"e69de29bb2d1d643", b"473a0f4c3be8a936"];
/// `blob 0` and a NUL, as a zlib stream of one stored block.
const EMPTY_BLOB: &[u8] = b"\x78\x01\x01\x07\x00\xf8\xffblob 0\x00\x09\xb0\x01\xf0";
