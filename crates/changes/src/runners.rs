//! Edits to what runs a tree's tests, where the tree is changed in place.

use std::collections::BTreeMap;
use std::path::Path;

use stockade_confine::Root;

use crate::classify::{Classifier, MAX_INSPECTED, is_manifest};
use crate::error::Result;
use crate::options::Matcher;
use crate::walk::open_root;
use crate::{Kind, Limits, Snapshot, TreePath};

/// What said how a tree's tests run, at one moment. A [`Stage`](crate::Stage) keeps track of this itself.
#[derive(Debug)]
pub struct Runners {
    root: Root,
    named: Matcher,
    /// With no text, it is too large or could not be read, so any edit to it counts.
    manifests: BTreeMap<TreePath, Option<String>>,
}

impl Runners {
    /// Reads the manifests that `start` found in `folder`. The `named` patterns count too, as with [`StageOptions::runner`](crate::StageOptions::runner).
    pub fn read(
        folder: impl AsRef<Path>,
        start: &Snapshot,
        named: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let root = open_root(folder, Limits::default())?.with_max_file_size(MAX_INSPECTED);
        let manifests = start.files().filter(|(path, _)| is_manifest(path));
        let manifests = manifests.map(|(path, _)| (path.clone(), root.read_to_string(path).ok()));
        Ok(Self {
            manifests: manifests.collect(),
            named: Matcher::new(named)?,
            root,
        })
    }

    /// The runner files that were edited, added or removed between `start` and `now`.
    pub fn edited(&self, start: &Snapshot, now: &Snapshot) -> Result<Vec<TreePath>> {
        let (classifier, mut found) = (Classifier::get()?, Vec::new());
        for path in start.drift(now)? {
            let kinds = [start.kind(&path), now.kind(&path)];
            let is_link = kinds.contains(&Some(Kind::Symlink));
            let contents = || {
                let old = self
                    .manifests
                    .get(&path)
                    .cloned()
                    .unwrap_or(Some(String::new()));
                let new = match kinds[1] {
                    Some(Kind::File) => self.root.read_to_string(&path).ok(),
                    _ => Some(String::new()),
                };
                Ok(old.zip(new).map(<[String; 2]>::from))
            };
            if (is_link || kinds.contains(&Some(Kind::File)))
                && (self.named.has(&path) || classifier.edits_runner(&path, is_link, &contents)?)
            {
                found.push(path);
            }
        }
        Ok(found)
    }
}
