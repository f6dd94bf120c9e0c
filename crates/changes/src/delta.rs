//! A listing as its differences from another, so that storing it costs what has changed.

use std::collections::BTreeMap;

use crate::TreePath;
use crate::tree::{self, Entry, Tree};

const HEADER: &[u8] = b"stockade-delta 1\n";

/// What to put at each path. `None` removes the entry there.
#[derive(Debug, Default)]
pub(crate) struct Delta(BTreeMap<TreePath, Option<Entry>>);

impl Delta {
    /// What makes `to` of `from`, but for the entries that count as the `same`.
    pub(crate) fn between(from: &Tree, to: &Tree, same: impl Fn(&Entry, &Entry) -> bool) -> Self {
        let differing = tree::unequal(from, to)
            .filter(|(_, old, new)| !old.zip(*new).is_some_and(|(old, new)| same(old, new)));
        Self(
            differing
                .map(|(path, _, new)| (path.clone(), new.copied()))
                .collect(),
        )
    }

    /// What adds the entries of `tree`.
    pub(crate) fn adding(tree: &Tree) -> Self {
        Self::between(&Tree::new(), tree, Entry::eq)
    }

    /// This one, and then `later`.
    pub(crate) fn then(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn applied_to(self, mut tree: Tree) -> Tree {
        for (path, entry) in self.0 {
            match entry {
                Some(entry) => tree.insert(path, entry),
                None => tree.remove(&path),
            };
        }
        tree
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let (mut removed, mut put) = (Tree::new(), Tree::new());
        for (path, entry) in &self.0 {
            match entry {
                Some(entry) => put.insert(path.clone(), *entry),
                None => removed.insert(path.clone(), Entry::FOLDER),
            };
        }
        let mut bytes = HEADER.to_vec();
        tree::encode(&removed, &mut bytes);
        tree::encode(&put, &mut bytes);
        bytes
    }

    /// Whether a file that starts with these bytes holds one.
    pub(crate) fn is_start(bytes: &[u8]) -> bool {
        bytes.starts_with(HEADER)
    }

    /// `None` for anything else, such as a whole listing.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes.strip_prefix(HEADER)?;
        let (removed, put) = (tree::decode(bytes)?, tree::decode(bytes)?);
        let removed = removed.into_iter().map(|(path, _)| (path, None));
        let put = put.into_iter().map(|(path, entry)| (path, Some(entry)));
        Some(Self(removed.chain(put).collect()))
    }
}
