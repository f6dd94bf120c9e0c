//! Building a new stage's tree from that of an idle one.
//!
//! Only what is still as Stockade wrote it moves over: a file by its change time, and a folder by its own and that of everything in
//! it. Whatever the earlier agent touched stays behind, and is what a fold would have left of its tree.

use std::collections::BTreeSet;
use std::time::Duration;

use rayon::prelude::*;
use stockade_confine::Root;

use super::borrow::OVERLAID;
use super::fold::{REST, TAKEN_TREE, remove};
use super::{Stage, WORK, WORK_TREE, base};
use crate::error::{Result, present};
use crate::intact::beneath_any;
use crate::tree::{self, BATCH, Entry, Kind, Tree};
use crate::{StageInfo, Status, Store, TreePath, pack};

/// An idle stage, and what its agent left alone.
pub(super) struct Donor {
    pub(super) stage: Stage,
    /// The files of its starting tree that are as they were written, and that tree's folders as they are now.
    given: Tree,
    /// The folders in which nothing else is.
    intact: Vec<TreePath>,
}

impl Store {
    /// Whether a new stage could take this one's tree.
    pub(super) fn can_donate(&self, info: &StageInfo) -> bool {
        let folder = self.root.open_dir(format!("stages/{}", info.id));
        info.status != Status::Open
            && folder.is_ok_and(|it| base::is_usable(&it) && it.exists(WORK).unwrap_or(false))
    }

    /// The latest stage of `workspace` that no process holds and that has a tree to give.
    pub(super) fn find_donor(&self, workspace: &Root) -> Option<Donor> {
        let mut quiet = self.clone().with_lock_wait(Duration::ZERO);
        quiet.reporter.callback = None;
        let all = self.list().ok()?.into_iter();
        let mut stage = all
            .filter(|info| info.workspace == workspace.path() && self.can_donate(info))
            .find_map(|info| quiet.get(&info.id).ok())?;
        stage.store = self.clone();
        // Its copies of ignored folders may be large, and only a fold shares those.
        if stage.plan.options.without_overlays && stage.info.status != Status::Applied {
            return None;
        }
        stage.into_donor().ok()?
    }
}

impl Stage {
    /// `None` if its tree is not the one that was sealed, which nothing would notice once it is folded.
    fn into_donor(self) -> Result<Option<Donor>> {
        let sealed = self.load_seal()?.work;
        let (root, cache) = (self.open_work()?, self.listing(WORK_TREE)?);
        let changed = self.walker(&self.start, &root).read_changed(&cache)?;
        let is_given = |path: &TreePath, now: &Entry| match now.kind {
            Kind::Folder => self
                .start
                .get(path)
                .is_some_and(|it| it.kind == Kind::Folder),
            _ => {
                cache.get(path).is_some_and(|old| old.is_current_for(now))
                    && tree::content(&self.start, path).map(Entry::identity) == Some(now.identity())
            }
        };
        let found = changed.walked.tree.iter();
        let made = found.filter(|(path, now)| !is_given(path, now));
        let made = Vec::from_iter(made.map(|(path, _)| path.clone()));
        let intact = changed.intact.clone();
        let mut given = changed.with_rest(cache).tree;
        if tree::digest(&given) != sealed {
            return Ok(None);
        }
        for path in &made {
            given.remove(path);
        }
        Ok(Some(Donor {
            stage: self,
            given,
            intact,
        }))
    }

    /// Folds this stage, but for taking `given` out of its tree. It returns that tree.
    fn let_go(&self, given: &Tree) -> Result<Root> {
        let written = |it: &Entry| (it.kind, it.mode, it.modified, it.digest);
        self.save_beside_start(TAKEN_TREE, given, |a, b| written(a) == written(b))?;
        self.folder.rename(WORK, REST)?;
        present(self.folder.remove_file(WORK_TREE))?;
        let rest = self.open_tree(REST)?;
        if self.info.status == Status::Applied {
            // No turn can follow, and nothing else reads these.
            let lent = self.plan.ignored_folders.iter().map(|folder| &folder.at);
            for path in lent.chain(&self.plan.git_entries) {
                if rest.symlink_metadata(path).is_ok_and(|it| it.is_dir()) {
                    let _ = rest.remove_all(path);
                }
            }
            present(self.folder.remove_file(OVERLAID))?;
        }
        self.trim_setup()?;
        Ok(rest)
    }
}

impl Donor {
    /// Moves into the empty folder `to` what it has of `wanted`, and leaves there only those entries, with their inodes and times.
    /// It returns the entries that are still to be written, and the paths that were moved, whose change times that has changed.
    pub(super) fn give(self, wanted: &mut Tree, to: &Root) -> Result<(Tree, Vec<TreePath>)> {
        let Self {
            stage,
            mut given,
            intact,
        } = self;
        let usual = to.metadata(".")?.mode;
        let (Ok(rest), (folders, moves)) = rayon::join(
            || stage.let_go(&given),
            || plan_moves(&given, &intact, wanted, usual),
        ) else {
            return Ok((std::mem::take(wanted), Vec::new()));
        };
        pack::create_folders(&folders, to)?;
        let rename = |path: &TreePath| {
            let [from, to] = [&rest, to].map(|tree| tree.path().join(path));
            stage.store.root.rename(from, to).is_ok()
        };
        let moves = moves.into_par_iter().with_min_len(BATCH);
        let moved: Vec<TreePath> = moves.filter(rename).collect();

        let (mut is_beneath, mut tops) = (beneath_any(&moved), moved.iter().peekable());
        let unused = given.extract(|path, _| tops.next_if_eq(&path).is_none() && !is_beneath(path));
        // All that was moved is wanted, and the larger part, so that listing becomes the new one.
        let (mut left, mut kept) = (Tree::new(), given.iter_mut().peekable());
        for (path, entry) in &*wanted {
            match kept.next_if(|(known, _)| *known == path) {
                Some((_, old)) => old.offset = entry.offset,
                None => drop(left.insert(path.clone(), *entry)),
            }
        }
        drop(kept);
        *wanted = given;
        remove(&rest, &unused);
        Ok((left, moved))
    }
}

/// The folders of `wanted` that must be made anew, and what can be moved into those, in order. A new folder gets the mode `usual`.
fn plan_moves(
    given: &Tree,
    intact: &[TreePath],
    wanted: &Tree,
    usual: u32,
) -> (Tree, Vec<TreePath>) {
    let (tops, mut is_beneath) = (BTreeSet::from_iter(intact), beneath_any(intact));
    let mut unfit = BTreeSet::<&[u8]>::new();
    for (path, old, new) in tree::pairs(given, wanted) {
        let is_intact = is_beneath(path);
        let fits = old.zip(new).is_some_and(|(old, new)| {
            (old.kind, old.modified, old.digest) == (new.kind, new.modified, new.digest)
                && old.mode == pack::written_mode(new, usual)
                && (old.has_content() || is_intact || tops.contains(path))
        });
        if !fits {
            unfit.extend(path.folders().chain([path.bytes()]));
        }
    }
    let (mut folders, mut moves) = (Tree::new(), Vec::new());
    let (mut parent, mut is_new) = (&b""[..], true);
    for (path, entry) in wanted {
        if path.parent_bytes() != parent {
            parent = path.parent_bytes();
            is_new = parent.is_empty() || unfit.contains(parent);
        }
        if is_new && !unfit.contains(path.bytes()) {
            moves.push(path.clone());
        } else if is_new && entry.kind == Kind::Folder {
            folders.insert(path.clone(), *entry);
        }
    }
    (folders, moves)
}
