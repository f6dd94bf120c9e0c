//! The files that either side of a merge has moved without editing them.

use std::collections::BTreeMap;

use crate::TreePath;
use crate::tree::{self, Entry, Kind, Tree, content};

pub(super) struct Renames<'t> {
    /// The starting tree, the operator's and the agent's.
    trees: [&'t Tree; 3],
    ours: BTreeMap<TreePath, TreePath>,
    theirs: BTreeMap<TreePath, TreePath>,
}

/// A move that bears on the other side's change, with the path that it leads to.
pub(super) enum Rename<'r> {
    /// The operator's, of a file that the agent changed.
    Ours(&'r TreePath),
    /// The agent's, of a file that the operator changed, removed or moved elsewhere.
    Theirs(&'r TreePath),
    /// Both made it, and the agent's adds nothing.
    Alike(&'r TreePath),
    /// The operator's, of a file that the agent deleted.
    OfDeleted(&'r TreePath),
}

impl<'t> Renames<'t> {
    pub(super) fn find(
        trees: [&'t Tree; 3],
        counts: impl Fn(&TreePath, &TreePath) -> bool,
    ) -> Self {
        let [ours, theirs] = [trees[1], trees[2]].map(|side| {
            let mut moves = moves(trees[0], side);
            moves.retain(|from, to| counts(from, to));
            moves
        });
        Self {
            trees,
            ours,
            theirs,
        }
    }

    /// For a path that the agent changed.
    pub(super) fn of(&self, path: &TreePath) -> Option<Rename<'_>> {
        let [base, ours, theirs] = self.trees;
        let [was, our, their] = self.trees.map(|tree| content(tree, path));
        let is_as_it_was =
            tree::agree(base, ours, path) && our.map(|it| it.mode) == was.map(|it| it.mode);
        match (self.ours.get(path), self.theirs.get(path)) {
            (Some(one), Some(other)) if one == other => (was.map(Entry::identity)
                == content(theirs, one).map(Entry::identity))
            .then_some(Rename::Alike(one)),
            (_, Some(to)) if content(ours, to).is_none() && !is_as_it_was => {
                Some(Rename::Theirs(to))
            }
            (Some(to), None) if content(theirs, to).is_none() => Some(match their {
                Some(_) => Rename::Ours(to),
                None => Rename::OfDeleted(to),
            }),
            _ => None,
        }
    }
}

/// The files that `after` has at another path with the same content, where there is no doubt which went where.
fn moves(before: &Tree, after: &Tree) -> BTreeMap<TreePath, TreePath> {
    let mut by_content = BTreeMap::<_, [Vec<TreePath>; 2]>::new();
    for path in tree::differences(before, after) {
        let (side, entry) = match (content(before, &path), content(after, &path)) {
            (Some(gone), None) => (0, gone),
            (None, Some(come)) => (1, come),
            _ => continue,
        };
        if entry.kind == Kind::File && entry.len > 0 {
            by_content.entry(entry.digest).or_default()[side].push(path);
        }
    }
    let pairs = by_content
        .into_values()
        .filter(|sides| sides.iter().all(|paths| paths.len() == 1));
    pairs
        .filter_map(|[mut gone, mut come]| gone.pop().zip(come.pop()))
        .collect()
}
