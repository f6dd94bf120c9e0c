//! Making idle work small, and whole again.
//!
//! Folding moves a stage's pack and listings into segments, and takes out of the agent's tree each file that it was given and left
//! alone. What the agent made stays where it is, in a folder of another name. Everything but a new turn works on a folded stage.

use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use stockade_confine::Root;
use stockade_git::Index;

use super::borrow::{OVERLAID, is_in_git};
use super::index::{saw, stamp, with_checksum};
use super::{
    CANDIDATE_TREE, CHECK_TREE, COMMITS_TREE, PLAN, SEAL, SETUP, SMALL_TREE, START_TREE,
    SUPPORT_TREE, Stage, WORK, WORK_TREE,
};
use crate::error::{Error, Result, present};
use crate::pack::IN_SEGMENT;
use crate::segments::{self, Sharing, Wanted};
use crate::tree::{self, BATCH, CLOCK_TICK, Entry, Kind, Tree};
use crate::walk::{Ignore, Walker};
use crate::{Status, Store, TreePath, WithheldReason, digests, git, stored};

/// The agent's tree while it is folded.
pub(super) const REST: &str = "idle-work";
/// The listing of what was taken out of it.
pub(super) const TAKEN_TREE: &str = "taken.tree";
/// How many other stages are searched for segments.
const NEIGHBOURS: usize = 8;
/// A smaller included file or check file may well be a secret, and goes with its own stage.
const LEAST_DATA: u64 = 64 << 10;
/// Bytes of the largest file of git's that is kept in pieces.
const MAX_IN_PIECES: u64 = 128 << 20;

impl Store {
    /// Has the stages of `workspace` that no process holds share what they have in common. It leaves out those that are open, and with
    /// `keep_latest` the agent's tree of the newest, which is then ready for another turn. Without it, it leaves the
    /// tree that the next stage can [reuse](crate::StageOptions::reuse). `tidy` can free the caller's own space in each.
    ///
    /// A stage that cannot be folded stays as it is.
    pub fn fold_idle(
        &self,
        workspace: impl AsRef<std::path::Path>,
        keep_latest: bool,
        tidy: impl Fn(&Stage),
    ) -> Result<()> {
        let mut all = self.list()?;
        all.retain(|info| info.workspace == workspace.as_ref());
        let has = |id: &str, name: &str| {
            self.root
                .exists(format!("stages/{id}/{name}"))
                .unwrap_or(false)
        };
        let mut quiet = self.clone().with_lock_wait(Duration::ZERO);
        quiet.reporter.callback = None;
        let donor = all
            .iter()
            .position(|info| !keep_latest && self.can_donate(info));
        for (index, info) in all.iter().enumerate().rev() {
            if Some(index) == donor {
                continue;
            }
            let is_kept = keep_latest && index == 0;
            let could_share =
                || !has(&info.id, segments::OWN) && all.iter().any(|it| has(&it.id, segments::OWN));
            if info.status == Status::Open || !has(&info.id, WORK) || is_kept && !could_share() {
                continue;
            }
            // Two at once would each write a segment of the whole tree.
            let _turn =
                self.lock_unless_stopped(self.wait, |wait| self.root.lock("fold.lock", wait))?;
            let Ok(stage) = quiet.get(&info.id) else {
                continue;
            };
            let folded = all.iter().filter(|other| has(&other.id, segments::OWN));
            let others =
                folded.filter_map(|other| self.root.open_dir(format!("stages/{}", other.id)).ok());
            let others = Vec::from_iter(others.take(NEIGHBOURS));
            if !is_kept {
                tidy(&stage);
                let _ = stage.fold(&others);
            } else if stage.start.len() <= SMALL_TREE {
                // The operator is waiting for its outcome.
                let _ = stage.share(|_| Ok(()), &others);
            }
        }
        Ok(())
    }
}

impl Stage {
    pub(super) fn is_folded(&self) -> Result<bool> {
        Ok(!self.folder.exists(WORK)? && self.folder.exists(REST)?)
    }

    /// The agent's tree, which has at least what the agent changed.
    pub(crate) fn changed_files(&self) -> Result<Root> {
        self.open_tree(if self.is_folded()? { REST } else { WORK })
    }

    /// Each step leaves a stage that works, since a plain listing counts before a folded one.
    fn fold(self, others: &[Root]) -> Result<()> {
        let seal = self.load_seal()?;
        let (root, source) = self.read_work()?;
        if tree::digest(&source.tree) != seal.work {
            return Err(Error::StageChanged);
        }
        // The agent chose some of the names in its tree and in its index.
        let is_doubtful =
            |reason| matches!(reason, WithheldReason::Secret | WithheldReason::Unscanned);
        let names = match seal
            .candidate
            .withheld
            .iter()
            .any(|it| is_doubtful(it.reason))
        {
            true => Sharing::Private,
            false => Sharing::Shared,
        };
        let mut taken = self.given(&root, &source.tree)?;
        self.share(
            |wanted| self.want_taken(wanted, &root, &mut taken, names),
            others,
        )?;
        present(self.folder.remove_file(TAKEN_TREE))?;
        self.folder.rename(WORK, REST)?;
        for name in [WORK_TREE, OVERLAID] {
            present(self.folder.remove_file(name))?;
        }
        remove(&self.open_tree(REST)?, &taken);
        others.iter().for_each(|other| self.share_histories(other));
        self.trim_setup()
    }

    /// Only the ignored folders of the set-up's tree are ever used.
    pub(super) fn trim_setup(&self) -> Result<()> {
        if let Ok(setup) = self.open_tree(SETUP) {
            let mut unused = self.listing(SUPPORT_TREE)?;
            unused.extend(self.start.clone());
            unused.retain(|path, _| {
                self.plan
                    .ignored_folders
                    .iter()
                    .all(|it| !path.is_within(&it.at))
            });
            remove(&setup, &unused);
        }
        Ok(())
    }

    /// Moves the pack, the listings and the records into segments, with whatever `more` adds.
    fn share<'a>(
        &'a self,
        more: impl FnOnce(&mut Wanted<'a>) -> Result<()>,
        others: &[Root],
    ) -> Result<()> {
        let mut wanted = Wanted::default();
        let mut listings = vec![START_TREE, SUPPORT_TREE, CANDIDATE_TREE, CHECK_TREE];
        listings.extend((self.candidate()?.commits > 0).then_some(COMMITS_TREE));
        for name in &listings {
            self.want_listing(&mut wanted, name)?;
        }
        for name in [PLAN, SEAL] {
            wanted.add_named(name, &self.pack.named(name)?, Sharing::Private);
        }
        more(&mut wanted)?;
        wanted.store(&self.store.root, &self.folder, others)?;
        for name in listings.iter().chain(&[COMMITS_TREE, PLAN, SEAL]) {
            present(self.folder.remove_file(name))?;
        }
        self.pack.clear()
    }

    fn want_taken<'a>(
        &self,
        wanted: &mut Wanted<'a>,
        root: &'a Root,
        taken: &mut Tree,
        names: Sharing,
    ) -> Result<()> {
        self.want_indexes(wanted, root, taken, names)?;
        for (path, entry) in taken.iter_mut() {
            (entry.changed, entry.device, entry.inode) = Default::default();
            (entry.settled, entry.offset) = (false, IN_SEGMENT);
            if entry.has_content() {
                let (path, is_link) = (path.clone(), entry.kind == Kind::Symlink);
                wanted.add((entry.digest, entry.len), Sharing::Shared, move || {
                    if !is_link {
                        return Ok(Box::new(root.open(&path)?));
                    }
                    let target = root.read_link(&path)?.into_os_string();
                    Ok(Box::new(std::io::Cursor::new(target.into_encoded_bytes())))
                });
            }
        }
        wanted.add_named(TAKEN_TREE, &tree::to_bytes(taken), names);
        if let Some(overlaid) = present(self.folder.read(OVERLAID))? {
            wanted.add_named(OVERLAID, &overlaid, Sharing::Private);
        }
        Ok(())
    }

    /// Links each pack of git's that `other` has too. Its name is its checksum, and no sandbox can write it.
    fn share_histories(&self, other: &Root) {
        let root = &self.store.root;
        let own = self
            .plan
            .git_stores
            .iter()
            .filter_map(|it| it.host.strip_prefix(self.folder.path()).ok());
        for packs in own.map(|store| store.join("pack")) {
            for entry in self.folder.list(&packs).unwrap_or_default() {
                let (path, spare) = (
                    packs.join(entry.name()),
                    self.folder.path().join("link.new"),
                );
                if other.path() != self.folder.path()
                    && root.hard_link(other.path().join(&path), &spare).is_ok()
                {
                    let _ = root.rename(&spare, self.folder.path().join(path));
                    // A rename onto the same file leaves both names.
                    let _ = root.remove_file(spare);
                }
            }
        }
    }

    fn want_listing<'a>(&'a self, wanted: &mut Wanted<'a>, name: &str) -> Result<()> {
        let mut listing = self.listing(name)?;
        for (path, entry) in listing.iter_mut().filter(|(_, it)| it.has_content()) {
            let kept = *entry;
            entry.offset = IN_SEGMENT;
            // A hidden file was only hashed.
            let is_hidden =
                [START_TREE, CANDIDATE_TREE].contains(&name) && self.policy.guarded.is_hidden(path);
            let is_gits = name == SUPPORT_TREE && is_in_git(path);
            let is_data = [SUPPORT_TREE, CHECK_TREE].contains(&name) && kept.len >= LEAST_DATA;
            if is_hidden || wanted.has(kept.digest) {
                continue;
            }
            if is_gits && kept.len <= MAX_IN_PIECES {
                wanted.add_in_pieces(&self.pack.read(&kept)?, Sharing::Shared);
                continue;
            }
            let sharing = match name == START_TREE || is_gits || is_data {
                true => Sharing::Shared,
                false => Sharing::Private,
            };
            wanted.add((kept.digest, kept.len), sharing, move || {
                self.pack.reader(&kept)
            });
        }
        let sharing = match [START_TREE, SUPPORT_TREE].contains(&name) {
            true => Sharing::Shared,
            false => Sharing::Private,
        };
        wanted.add_named(name, &tree::to_bytes(&listing), sharing);
        Ok(())
    }

    /// The folders of the agent's tree, and the files that are still as it got them.
    fn given(&self, root: &Root, source: &Tree) -> Result<Tree> {
        let reporter = &self.store.reporter;
        let mut all = Walker::new(root, Ignore::Nothing, self.plan.options.limits, reporter)
            .walk()?
            .tree;
        let cache = self.listing(WORK_TREE)?;
        // No process can set a change time back.
        let attached = present(self.folder.metadata(OVERLAID))?.map(|found| found.modified);
        let mut copied = all.extract(|path, entry| {
            entry.has_content()
                && Some(entry.changed) <= attached
                && self
                    .plan
                    .borrowed()
                    .any(|folder| path.is_within(&folder.at))
        });
        digests::hash(root, &mut copied, &cache, reporter);
        let all = all.into_iter().filter_map(|(path, mut entry)| {
            let known = match source.get(&path) {
                Some(read) => Some(read).filter(|_| tree::agree(source, &self.start, &path)),
                None => cache.get(&path).filter(|old| old.is_current_for(&entry)),
            };
            entry.digest = known.map_or(entry.digest, |known| known.digest);
            if entry.kind == Kind::Folder {
                entry.len = 0;
            }
            let is_given = entry.kind == Kind::Folder || entry.has_content() && known.is_some();
            is_given.then_some((path, entry))
        });
        Ok(all.chain(copied).collect())
    }

    /// An index names the inodes of its own tree. Without those, most of it is the same in every stage.
    fn want_indexes(
        &self,
        wanted: &mut Wanted<'_>,
        root: &Root,
        taken: &mut Tree,
        sharing: Sharing,
    ) -> Result<()> {
        for entry in &self.plan.git_entries {
            let (path, hash) = (entry.join("index"), self.hash_of(entry)?);
            let Some((found, mut index)) = read_index(root, entry, hash) else {
                continue;
            };
            for tracked in index.entries_mut() {
                if stat(root, entry, tracked).is_some_and(|file| saw(tracked, &file)) {
                    (tracked.changed, tracked.inode) = Default::default();
                }
            }
            let bytes = with_checksum(&index, hash);
            let digest = wanted.add_in_pieces(&bytes, sharing);
            taken.insert(
                path,
                Entry {
                    digest,
                    len: bytes.len() as u64,
                    ..found
                },
            );
        }
        Ok(())
    }

    /// Makes the agent's tree whole, if it is folded. If that is cut short, it can be done again.
    pub(super) fn unfold(&self) -> Result<()> {
        if !self.is_folded()? {
            return Ok(());
        }
        let (root, mut taken) = (self.open_tree(REST)?, self.listing(TAKEN_TREE)?);
        let folders = Vec::from_iter(
            taken
                .iter()
                .filter(|(_, it)| it.kind == Kind::Folder)
                .map(|(path, it)| (path.clone(), it.mode)),
        );
        for (path, _) in &folders {
            root.create_dir_all(path)?;
        }
        let mut files = Vec::from_iter(taken.iter_mut().filter(|(_, it)| it.has_content()));
        files
            .par_iter_mut()
            .with_min_len(BATCH)
            .try_for_each(|(path, entry)| -> Result<()> {
                // What could not be taken out cannot be replaced either, and is still right.
                if present(root.remove_file(&**path)).is_err() {
                    return Ok(());
                }
                let mode = entry.mode & 0o777;
                self.pack
                    .unpack_one(&root, path.as_path().as_os_str(), entry, true)?;
                if entry.kind == Kind::File && entry.mode != mode {
                    root.set_mode(&**path, mode)?;
                }
                Ok(())
            })?;
        for (path, mode) in folders.iter().rev() {
            root.set_mode(path, mode & 0o777)?;
        }
        super::times::restore(&root, &taken)?;
        let support = self.listing(SUPPORT_TREE)?;
        for entry in &self.plan.git_entries {
            let (path, hash) = (entry.join("index"), self.hash_of(entry)?);
            let Some((found, mut index)) = read_index(&root, entry, hash) else {
                continue;
            };
            let is_folded = taken.contains_key(&path);
            let first = Index::read_with(entry.as_path(), hash, |name| {
                let file = tree::content(&support, &entry.join(name));
                file.map(|file| self.pack.read(file)).transpose()
            })?;
            // Where a later stage took the files, the index still names their inodes. An entry as the operator had it names none of them.
            let saw_taken = |tracked: &stockade_git::Entry| {
                let file = tracked
                    .plain_path()
                    .and_then(|at| taken.get(&entry.parent().join(at)));
                file.is_some_and(|file| tracked.describes(file.len, file.modified))
                    && first
                        .get(&tracked.path)
                        .is_none_or(|it| it.inode != tracked.inode)
            };
            for tracked in index.entries_mut() {
                let was_current = match is_folded {
                    true => (tracked.changed, tracked.inode) == Default::default(),
                    false => saw_taken(tracked),
                };
                if was_current
                    && let Some(file) =
                        stat(&root, entry, tracked).filter(|file| tracked.size == file.len as u32)
                {
                    stamp(tracked, &file);
                }
            }
            // Git reads every file again if its index stays as it was folded.
            let _ = super::index::replace(&root, &path, &found, &with_checksum(&index, hash));
        }
        if let Ok(overlaid) = self.pack.named(OVERLAID) {
            // No file counts as given by its time any more. The stat cache has those that were.
            self.folder.write(OVERLAID, overlaid)?;
            super::times::set(&self.folder, &TreePath::new(OVERLAID), (0, 0))?;
        }
        std::thread::sleep(CLOCK_TICK);
        let now = SystemTime::now();
        for entry in taken.values_mut() {
            entry.settle(now);
            // A folder may hold what the agent made.
            entry.settled &= entry.kind == Kind::File;
        }
        stored::save_tree(&self.folder, WORK_TREE, &taken)?;
        self.folder.rename(REST, WORK)?;
        present(self.folder.remove_file(TAKEN_TREE)).map(drop)
    }
}

/// The index in the agent's git folder `git`, unless writing it again would lose something that git needs.
fn read_index(root: &Root, git: &TreePath, hash: stockade_git::Hash) -> Option<(Entry, Index)> {
    let own = root.open_dir(git).ok()?;
    let found = Entry::new(&own.symlink_metadata("index").ok()?);
    let index = git::read_index(&own, hash).ok()?;
    let is_plain = found.kind == Kind::File
        && !index
            .entries()
            .iter()
            .any(stockade_git::Entry::is_sparse_folder);
    is_plain.then_some((found, index))
}

fn stat(root: &Root, git: &TreePath, tracked: &stockade_git::Entry) -> Option<Entry> {
    let found = root.symlink_metadata(git.parent().join(tracked.plain_path()?));
    Some(Entry::new(&found.ok()?))
}

/// Removes the files of `tree`, and the folders that this empties. Whatever resists only takes space.
pub(super) fn remove(root: &Root, tree: &Tree) {
    let (files, folders): (Vec<_>, Vec<_>) = tree.iter().partition(|(_, it)| it.has_content());
    files
        .par_iter()
        .with_min_len(BATCH)
        .for_each(|(path, _)| drop(root.remove_file(path)));
    folders
        .iter()
        .rev()
        .for_each(|(path, _)| drop(root.remove_dir(path)));
}
