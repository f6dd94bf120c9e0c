//! The names that a hidden file had before.

use std::collections::BTreeSet;

use super::Inspector;
use super::history::{Change, RAW, Versions, is_empty};
use super::refs::fields;
use crate::Entry;
use crate::error::Result;

/// Paths, or the names of blobs in hex.
type Names = BTreeSet<Vec<u8>>;

/// A path and its blob.
type Version = (Vec<u8>, Vec<u8>);

/// A commit, or the uncommitted work, that adds a path in question and removes others.
struct Step {
    added: Vec<Version>,
    /// Without those that it moved to another path unchanged.
    removed: Vec<Version>,
}

impl Inspector {
    /// The versions of the `secret` paths and of each path that they came from, and those paths. `gone` has the other paths that are
    /// not tracked now, and `removed` the index's files that the work tree lacks.
    pub(super) fn with_former_names(
        &self,
        secret: Versions,
        mut gone: Versions,
        removed: &[&Entry],
    ) -> Result<(Names, Names)> {
        let mut withheld = Names::from_iter(secret.values().flatten().cloned());
        let is_copy =
            |_: &Vec<u8>, ids: &mut Names| ids.intersection(&withheld).any(|id| !is_empty(id));
        let mut latest = Versions::from_iter(gone.extract_if(.., is_copy));
        let mut former = Names::from_iter(latest.keys().cloned());
        latest.extend(secret);
        while !latest.is_empty() {
            let mut earlier = Versions::new();
            for (path, id) in self.renamed_to(&latest, removed)? {
                earlier.extend(gone.remove_entry(&path));
                // If the path is tracked again, that makes it a twin.
                withheld.insert(id);
            }
            former.extend(earlier.keys().cloned());
            withheld.extend(
                std::mem::replace(&mut latest, earlier)
                    .into_values()
                    .flatten(),
            );
        }
        Ok((withheld, former))
    }

    /// The last version of each file that was renamed to one of `paths`.
    fn renamed_to(&self, paths: &Versions, removed: &[&Entry]) -> Result<Vec<Version>> {
        let name = |path: &[u8]| path.rsplit(|byte| *byte == b'/').next().map(Vec::from);
        let mut found = Vec::new();
        for step in self.steps(paths, removed)? {
            let alike = self.alike(&step)?;
            // Git sees no likeness between two short files, but one that only changes its folder keeps its name.
            let names = BTreeSet::from_iter(step.added.iter().map(|(path, _)| name(path)));
            let moved = |(path, id): &Version| alike.contains(id) || names.contains(&name(path));
            found.extend(step.removed.into_iter().filter(moved));
        }
        Ok(found)
    }

    fn steps(&self, paths: &Versions, removed: &[&Entry]) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        let mut note = |changes: &[Change]| {
            let new = changes.iter().filter(|it| it.old.is_none());
            let new = new.filter_map(|it| Some((it.path.clone(), it.new.clone()?)));
            let (added, others): (Vec<_>, Vec<_>) =
                new.partition(|(path, _)| paths.contains_key(path));
            let elsewhere = Names::from_iter(others.into_iter().map(|(_, id)| id));
            let old = changes.iter().filter(|it| it.new.is_none());
            let old = old.filter_map(|it| Some((it.path.clone(), it.old.clone()?)));
            let removed =
                Vec::from_iter(old.filter(|(_, id)| {
                    !elsewhere.contains(id) || added.iter().any(|it| it.1 == *id)
                }));
            if !added.is_empty() && !removed.is_empty() {
                steps.push(Step { added, removed });
            }
        };
        // A line cannot hold a line's end.
        let mut asked = b"--\n".to_vec();
        for path in paths.keys() {
            let pattern = path.iter().map(|byte| match byte {
                b'\n' | b'\r' | b'\\' | b'[' | b':' | b'*' => b'?',
                other => *other,
            });
            asked.extend(pattern.chain([b'\n']));
        }
        self.each_commit(
            &["--stdin", "--full-history", "--full-diff"],
            &asked,
            &mut note,
        )?;
        if self.commits(b"HEAD\n")?.pop().flatten().is_some() {
            let mut uncommitted = Vec::from_iter(removed.iter().map(|entry| Change {
                path: entry.path.clone(),
                old: Some(entry.id().into()),
                new: None,
            }));
            let staged = [&["diff-index", "--cached"], RAW, &["HEAD", "--"]].concat();
            self.each_diff(&staged, b"", |changes| {
                uncommitted.extend_from_slice(changes)
            })?;
            note(&uncommitted);
        }
        Ok(steps)
    }

    /// The removed blobs that git takes for the origin of an added one.
    ///
    /// It is asked about two trees of just these. With the whole commit, it would compare each removed file with each added one, and
    /// fail for a blob that a partial clone lacks.
    fn alike(&self, step: &Step) -> Result<Names> {
        let trees = [
            self.tree_of(&step.removed, b"old-")?,
            self.tree_of(&step.added, b"new-")?,
        ];
        let asked = [
            "diff-tree",
            "--raw",
            "--no-abbrev",
            "--find-renames=30%",
            "-l0",
            "--diff-filter=R",
            &trees[0],
            &trees[1],
        ];
        let mut alike = Names::from_iter(step.added.iter().map(|(_, id)| id.clone()));
        for line in self.records(&asked, b"", b'\n')? {
            let line = line?;
            let [_, _, old, _] = fields(&line, b' ');
            alike.insert(old.to_vec());
        }
        Ok(alike)
    }

    /// Writes a tree with those of these blobs that the store has, each named by `prefix` and its own name.
    fn tree_of(&self, versions: &[Version], prefix: &[u8]) -> Result<String> {
        let ids = BTreeSet::from_iter(versions.iter().map(|(_, id)| [id, &b"\n"[..]].concat()));
        let asked = Vec::from_iter(ids.into_iter().flatten());
        let mut entries = Vec::new();
        for line in self.records(
            &["cat-file", "--batch-check=%(objectname) %(objecttype)"],
            &asked,
            b'\n',
        )? {
            if let Some(id) = line?.strip_suffix(b" blob") {
                entries.extend([b"100644 blob ", id, b"\t", prefix, id, b"\n"].concat());
            }
        }
        let tree = self
            .records(&["mktree"], &entries, b'\n')?
            .next()
            .transpose()?;
        Ok(String::from_utf8_lossy(&tree.unwrap_or_default()).into_owned())
    }
}
