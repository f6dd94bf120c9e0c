//! The map that holds a listing.
//!
//! A stage makes several listings that are nearly the same, and goes through each many times. So the entries lie side by side in
//! runs, and a clone shares each run until one of the two changes it.

use std::borrow::Borrow;
use std::cmp::{Ordering, Reverse};
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::{Index, Range};
use std::sync::Arc;
use std::{slice, vec};

use crate::TreePath;
use crate::entry::Entry;

/// The length of a new run. One that grows to twice this is split.
const RUN: usize = if cfg!(test) { 4 } else { 256 };
/// So many entries take a millisecond or more to free.
const SLOW_TO_FREE: usize = 20_000;

type Item = (TreePath, Entry);
/// It is never empty.
type Run = Arc<Vec<Item>>;

/// Entries by their paths, in the order of those. Its calls are those of a `BTreeMap`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    runs: Vec<Run>,
    len: usize,
}

impl Drop for Tree {
    /// Nobody need wait while a large one is freed, least of all a program that is about to end.
    fn drop(&mut self) {
        if self.len >= SLOW_TO_FREE {
            let runs = std::mem::take(&mut self.runs);
            rayon::spawn(move || drop(runs));
        }
    }
}

impl Tree {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// The entries of all these lists. It is quickest if each is in order.
    pub(crate) fn merged(lists: Vec<Vec<Item>>) -> Self {
        let mut lists = Vec::from_iter(lists.into_iter().map(Vec::into_iter));
        let first = |list: &vec::IntoIter<Item>| Some(list.as_slice().first()?.0.clone());
        let heads = lists.iter().zip(0..);
        let heads = heads.filter_map(|(list, at)| Some(Reverse((first(list)?, at))));
        let mut heads = BinaryHeap::from_iter(heads);
        let next = || {
            let mut head = heads.peek_mut()?;
            let list = &mut lists[head.0.1];
            let item = list.next();
            match first(list) {
                Some(path) => head.0.0 = path,
                None => {
                    // Its memory serves the next run.
                    *list = vec::IntoIter::default();
                    PeekMut::pop(head);
                }
            }
            item
        };
        std::iter::from_fn(next).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The run and the index in it of the first entry that is not before `path`.
    fn seek(&self, path: &[u8]) -> (usize, usize) {
        let is_before = |item: &Item| item.0.bytes() < path;
        let run = (self.runs).partition_point(|run| run.last().is_some_and(is_before));
        let index = self.runs.get(run).map(|it| it.partition_point(is_before));
        (run, index.unwrap_or(0))
    }

    fn find(&self, path: &[u8]) -> Option<(usize, usize)> {
        let (run, index) = self.seek(path);
        (self.runs.get(run)?[index].0.bytes() == path).then_some((run, index))
    }

    pub(crate) fn get_key_value(&self, path: &(impl Key + ?Sized)) -> Option<(&TreePath, &Entry)> {
        let (run, index) = self.find(path.borrow())?;
        let (path, entry) = &self.runs[run][index];
        Some((path, entry))
    }

    pub(crate) fn get(&self, path: &(impl Key + ?Sized)) -> Option<&Entry> {
        self.get_key_value(path).map(|(_, entry)| entry)
    }

    pub(crate) fn get_mut(&mut self, path: &(impl Key + ?Sized)) -> Option<&mut Entry> {
        let (run, index) = self.find(path.borrow())?;
        Some(&mut Arc::make_mut(&mut self.runs[run])[index].1)
    }

    pub(crate) fn contains_key(&self, path: &(impl Key + ?Sized)) -> bool {
        self.find(path.borrow()).is_some()
    }

    pub(crate) fn insert(&mut self, path: TreePath, entry: Entry) -> Option<Entry> {
        let last = self.runs.last().and_then(|run| run.last());
        if last.is_none_or(|(last, _)| *last < path) {
            self.len += 1;
            match self.runs.last_mut().filter(|run| run.len() < RUN) {
                Some(run) => Arc::make_mut(run).push((path, entry)),
                None => self.runs.push(Arc::new(vec![(path, entry)])),
            }
            return None;
        }
        let (at, index) = self.seek(path.bytes());
        let run = Arc::make_mut(&mut self.runs[at]);
        if run[index].0 == path {
            return Some(std::mem::replace(&mut run[index].1, entry));
        }
        self.len += 1;
        run.insert(index, (path, entry));
        if run.len() >= 2 * RUN {
            let rest = run.split_off(RUN);
            self.runs.insert(at + 1, Arc::new(rest));
        }
        None
    }

    pub(crate) fn remove(&mut self, path: &(impl Key + ?Sized)) -> Option<Entry> {
        let (run, index) = self.find(path.borrow())?;
        let (_, entry) = Arc::make_mut(&mut self.runs[run]).remove(index);
        if self.runs[run].is_empty() {
            self.runs.remove(run);
        }
        self.len -= 1;
        Some(entry)
    }

    /// Removes all that lies beneath `folder`.
    pub(crate) fn remove_beneath(&mut self, folder: &TreePath) {
        for path in Vec::from_iter(self.range(folder.beneath()).map(|(path, _)| path.clone())) {
            self.remove(&path);
        }
    }

    /// Takes out the entries that `is_taken` picks. It asks about each once, in order.
    pub(crate) fn extract(&mut self, mut is_taken: impl FnMut(&TreePath, &Entry) -> bool) -> Self {
        let mut taken = Self::new();
        for run in &mut self.runs {
            let Some(first) = run.iter().position(|(path, entry)| is_taken(path, entry)) else {
                continue;
            };
            let mut is_first = true;
            let picks = |it: &mut Item| std::mem::take(&mut is_first) || is_taken(&it.0, &it.1);
            taken.extend(Arc::make_mut(run).extract_if(first.., picks));
        }
        self.runs.retain(|run| !run.is_empty());
        self.len -= taken.len;
        taken
    }

    pub(crate) fn retain(&mut self, mut keeps: impl FnMut(&TreePath, &Entry) -> bool) {
        self.extract(|path, entry| !keeps(path, entry));
    }

    /// All entries, in slices of which each is worth a thread's while.
    pub(crate) fn runs(&self) -> &[Arc<Vec<(TreePath, Entry)>>] {
        &self.runs
    }

    pub(crate) fn iter(&self) -> Iter<'_> {
        Iter {
            run: [].iter(),
            later: self.runs.iter(),
        }
    }

    /// The entries from `start` on.
    pub(crate) fn iter_from(&self, start: &TreePath) -> Iter<'_> {
        let (run, index) = self.seek(start.bytes());
        let mut later = self.runs[run..].iter();
        let run = later.next().map_or(&[][..], |run| &run[index..]).iter();
        Iter { run, later }
    }

    pub(crate) fn range(
        &self,
        Range { start, end }: Range<TreePath>,
    ) -> impl Iterator<Item = (&TreePath, &Entry)> + use<'_> {
        (self.iter_from(&start)).take_while(move |(path, _)| **path < end)
    }

    /// Gives the entry at each path from `top`, in one pass. Ask for each once, and in order.
    pub(crate) fn finder<'a>(
        &'a self,
        top: &'a TreePath,
    ) -> impl FnMut(&[u8]) -> Option<(&'a TreePath, &'a Entry)> {
        let mut rest = match top.is_top() {
            true => self.iter(),
            false => self.iter_from(&top.beneath().start),
        };
        move |wanted| loop {
            let (next, _) = (rest.rest_of_run().first()).filter(|it| it.0.is_within(top))?;
            match next.after(top).cmp(wanted) {
                Ordering::Less => rest.next(),
                Ordering::Equal => return rest.next(),
                Ordering::Greater => return None,
            };
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &TreePath> + Clone {
        self.iter().map(|(path, _)| path)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Entry> {
        self.iter().map(|(_, entry)| entry)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&TreePath, &mut Entry)> {
        let items = self.runs.iter_mut().flat_map(Arc::make_mut);
        items.map(|(path, entry)| (&*path, entry))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.iter_mut().map(|(_, entry)| entry)
    }
}

/// A path, or its bytes.
pub(crate) trait Key: Borrow<[u8]> {}
impl Key for TreePath {}
impl Key for [u8] {}

#[derive(Clone)]
pub(crate) struct Iter<'a> {
    run: slice::Iter<'a, Item>,
    later: slice::Iter<'a, Run>,
}

impl<'a> Iter<'a> {
    /// What is left of the run that has the next entry.
    fn rest_of_run(&mut self) -> &'a [Item] {
        if self.run.len() == 0
            && let Some(run) = self.later.next()
        {
            self.run = run.iter();
        }
        self.run.as_slice()
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a TreePath, &'a Entry);

    fn next(&mut self) -> Option<Self::Item> {
        self.rest_of_run();
        self.run.next().map(|(path, entry)| (path, entry))
    }
}

/// A path, and what each of two trees has there.
pub(crate) type Pair<'a> = (&'a TreePath, Option<&'a Entry>, Option<&'a Entry>);

/// Each path of either tree, in order. It searches neither, so its cost grows only as they do.
pub(crate) fn pairs<'a>(a: &'a Tree, b: &'a Tree) -> impl Iterator<Item = Pair<'a>> {
    let (mut a, mut b) = (a.iter(), b.iter());
    std::iter::from_fn(move || next_pair(&mut a, &mut b))
}

/// Those of the [`pairs`] whose entries are not equal. It passes over the runs that the trees share.
pub(crate) fn unequal<'a>(a: &'a Tree, b: &'a Tree) -> impl Iterator<Item = Pair<'a>> {
    let (mut a, mut b) = (a.iter(), b.iter());
    let unshared = std::iter::from_fn(move || {
        while !a.rest_of_run().is_empty() && std::ptr::eq(a.rest_of_run(), b.rest_of_run()) {
            (a.run, b.run) = Default::default();
        }
        next_pair(&mut a, &mut b)
    });
    unshared.filter(|(_, a, b)| a != b)
}

fn next_pair<'a>(a: &mut Iter<'a>, b: &mut Iter<'a>) -> Option<Pair<'a>> {
    let order = match (a.rest_of_run(), b.rest_of_run()) {
        ([a, ..], [b, ..]) => a.0.order(&b.0),
        (_, []) => Ordering::Less,
        ([], _) => Ordering::Greater,
    };
    let a = order.is_le().then(|| a.next()).flatten();
    let b = order.is_ge().then(|| b.next()).flatten();
    Some((a.or(b)?.0, a.map(|it| it.1), b.map(|it| it.1)))
}

impl Index<&TreePath> for Tree {
    type Output = Entry;

    fn index(&self, path: &TreePath) -> &Entry {
        self.get(path).expect("the tree has the path")
    }
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        unequal(self, other).next().is_none()
    }
}

impl<'a> IntoIterator for &'a Tree {
    type Item = (&'a TreePath, &'a Entry);
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl IntoIterator for Tree {
    type Item = Item;
    type IntoIter = std::iter::FlatMap<vec::IntoIter<Run>, Vec<Item>, fn(Run) -> Vec<Item>>;

    fn into_iter(mut self) -> Self::IntoIter {
        let runs = std::mem::take(&mut self.runs);
        runs.into_iter().flat_map(Arc::unwrap_or_clone)
    }
}

impl Extend<Item> for Tree {
    fn extend<I: IntoIterator<Item = Item>>(&mut self, items: I) {
        for (path, entry) in items {
            self.insert(path, entry);
        }
    }
}

/// It is quickest if the entries come in order.
impl FromIterator<Item> for Tree {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        let (mut items, mut tree) = (items.into_iter().fuse(), Self::new());
        loop {
            let mut run = Vec::with_capacity(RUN);
            run.extend(items.by_ref().take(RUN));
            let last = tree.runs.last().and_then(|run| run.last());
            let paths = last.into_iter().chain(&run).map(|(path, _)| path);
            if run.len() < RUN || !paths.is_sorted_by(|a, b| a < b) {
                tree.extend(run.into_iter().chain(items));
                return tree;
            }
            tree.len += run.len();
            tree.runs.push(Arc::new(run));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Peer = BTreeMap<TreePath, Entry>;

    fn item(random: &mut fastrand::Rng) -> Item {
        let name = random.u8(..8).to_string() + ["", "/", "-"][random.usize(..3)];
        let path = name + &random.u8(..8).to_string()[random.usize(..2)..];
        let mut entry = Entry::FOLDER;
        entry.len = random.u64(..3);
        (TreePath::new(path), entry)
    }

    fn change(tree: &mut Tree, peer: &mut Peer, random: &mut fastrand::Rng) {
        let (path, entry) = item(random);
        match random.u8(..40) {
            0 => {
                let picks = |at: &TreePath, it: &Entry| *at > path && it.len == entry.len;
                let taken = Vec::from_iter(peer.extract_if(.., |at, it| picks(at, it)));
                assert_eq!(Vec::from_iter(tree.extract(picks)), taken);
            }
            1 => {
                tree.remove_beneath(&path);
                peer.extract_if(path.beneath(), |_, _| true).for_each(drop);
            }
            2 => (tree.values_mut().chain(peer.values_mut())).for_each(|it| it.mode += 1),
            3..6 => (tree.get_mut(&path).into_iter().chain(peer.get_mut(&path)))
                .for_each(|it| it.mode += 1),
            6..12 => assert_eq!(tree.remove(&path), peer.remove(&path)),
            _ => assert_eq!(tree.insert(path.clone(), entry), peer.insert(path, entry)),
        }
    }

    #[test]
    fn it_answers_as_a_btree_map_does_and_its_clones_keep_their_entries() {
        for seed in 0..200 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut items = Vec::from_iter((0..random.usize(..60)).map(|_| item(random)));
            let sorted = random.usize(..=items.len());
            items[..sorted].sort_by(|a, b| a.0.cmp(&b.0));
            let mut peer = Peer::from_iter(items.clone());
            let mut tree = match random.bool() {
                true => Tree::from_iter(items),
                false => {
                    let mut lists = vec![Vec::new(); 5];
                    for item in peer.clone() {
                        lists[random.usize(..5)].push(item);
                    }
                    Tree::merged(lists)
                }
            };
            for _ in 0..20 {
                let (old, old_peer) = (tree.clone(), peer.clone());
                (0..random.u8(..8)).for_each(|_| change(&mut tree, &mut peer, random));
                assert!(tree.iter().eq(&peer) && old.iter().eq(&old_peer), "{seed}");
                assert_eq!(tree.len(), peer.len());
                let path = item(random).0;
                assert_eq!(tree.get(&path), peer.get(&path));
                assert!(tree.range(path.beneath()).eq(peer.range(path.beneath())));

                let paths = std::collections::BTreeSet::from_iter(old.keys().chain(tree.keys()));
                let both = paths
                    .iter()
                    .map(|at| (*at, old_peer.get(*at), peer.get(*at)));
                assert!(pairs(&old, &tree).eq(both.clone()), "{seed}");
                let differing = both.filter(|(_, a, b)| a != b);
                assert!(unequal(&old, &tree).eq(differing), "{seed}");
            }
        }
    }
}
