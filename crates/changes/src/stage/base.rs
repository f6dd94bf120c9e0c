//! The contents and the listing that the stages of a large tree share, so that each stores only where it differs.

use std::os::unix::ffi::OsStrExt;

use stockade_confine::Root;

use super::{START_TREE, Stage};
use crate::delta::Delta;
use crate::error::{Result, present};
use crate::pack::{BASE, Pack, is_in_base};
use crate::progress::Reporter;
use crate::tree::{self, Entry, Kind, Tree};
use crate::{digests, stored};

/// The listing of the base, from which that of each starting tree is a [`Delta`].
const BASE_TREE: &str = "base.tree";
/// Names the boot in which the base was written. Nothing waited for the disk, so a crash may have lost any of it.
const BOOT: &str = "base.boot";
/// A base is replaced once more than one part in this many of the tree is not as it has it.
const DRIFT: u64 = 8;
/// The bytes that a stage, and those before it, kept beside their base. That is also replaced once this comes to its own size.
const BESIDE: &str = "beside-base.json";
/// What a file counts for besides its content, so that a tree of empty files is worth a base too.
const ENTRY_BYTES: u64 = 256;

fn this_boot() -> Option<Vec<u8>> {
    std::fs::read("/proc/sys/kernel/random/boot_id").ok()
}

/// Whether the stage in `folder` has a base that a new one can use.
pub(super) fn is_usable(folder: &Root) -> bool {
    this_boot().is_some_and(|now| folder.read(BOOT).is_ok_and(|then| then == now))
}

/// Keeps `tree` as a new base in the stage's `folder`.
pub(super) fn create(
    folder: &Root,
    from: &Root,
    tree: &mut Tree,
    reporter: &Reporter,
) -> Result<()> {
    Pack::create_base(folder)?.capture_all(from, tree.iter_mut(), reporter)?;
    stored::save_tree(folder, BASE_TREE, tree)?;
    stored::save_unflushed(folder, BOOT, &this_boot().unwrap_or_default())
}

/// The starting tree of the stage that has `pack`.
pub(super) fn load_start(pack: &Pack) -> Result<Tree> {
    pack.listing_from(START_TREE, &Tree::new(), || pack.listing(BASE_TREE))
}

impl Stage {
    /// Gives the stage in `folder` this one's base, and has its `pack` keep the rest of `tree`, which is as a walk of `from` gave it.
    /// It returns how this stage differs from the base, or `None` if `tree` needs a base of its own.
    pub(super) fn share_base(
        &self,
        (folder, pack): (&Root, &Pack),
        from: &Root,
        tree: &mut Tree,
        hidden: &Tree,
    ) -> Result<Option<Delta>> {
        // The content of what is hidden now must go with the last stage that did not hide it.
        let hides_more = !hidden
            .keys()
            .all(|path| self.policy.guarded.is_hidden(path));
        let earlier = Delta::from_bytes(&self.pack.named(START_TREE)?);
        let Some(earlier) = earlier.filter(|_| !hides_more) else {
            return Ok(None);
        };
        let (files, bytes) = amount(tree.values());
        let is_shared = |old: &Entry| is_in_base(old) || old.kind == Kind::Folder;
        let stale = digests::take_current(tree, &self.start, is_shared);
        let (new_files, new_bytes) = amount(stale.iter().map(|(_, entry)| &**entry));
        let beside = stored::load(&self.folder, BESIDE)
            .unwrap_or(0_u64)
            .saturating_add(new_bytes);
        if beside > bytes
            || new_files.max(earlier.len() as u64) > files / DRIFT
            || new_bytes > bytes / DRIFT
            || !self.link_base(folder)?
        {
            return Ok(None);
        }
        pack.capture_all(from, stale.into_iter(), &self.store.reporter)?;
        stored::save_unflushed(folder, BESIDE, &stored::to_json(&beside)?)?;
        Ok(Some(earlier))
    }

    /// Says whether it could, as a file can have only so many names.
    fn link_base(&self, to: &Root) -> Result<bool> {
        let mut files = self.folder.list(".")?;
        files.retain(|file| file.name().as_bytes().starts_with(BASE.as_bytes()));
        let link = |file: &stockade_confine::Entry| {
            let [from, to] = [&self.folder, to].map(|it| it.path().join(file.name()));
            self.store.root.hard_link(from, to).is_ok()
        };
        if files.iter().all(link) {
            return Ok(true);
        }
        for file in &files {
            present(to.remove_file(file.name()))?;
        }
        Ok(false)
    }

    /// Stores a listing that is much like the starting one. Where an entry counts as the `same`, it may read back as that one's.
    pub(super) fn save_beside_start(
        &self,
        name: &str,
        tree: &Tree,
        same: impl Fn(&Entry, &Entry) -> bool,
    ) -> Result<()> {
        let bytes = match self.pack.has_base() {
            true => Delta::between(&self.start, tree, same).to_bytes(),
            false => tree::to_bytes(tree),
        };
        Ok(self.folder.write(name, bytes)?)
    }
}

/// The number of files and links, and the bytes that keeping them costs.
fn amount<'a>(entries: impl Iterator<Item = &'a Entry>) -> (u64, u64) {
    let contents = entries.filter(|entry| entry.has_content());
    contents.fold((0, 0), |(files, bytes), entry| {
        (
            files + 1,
            entry.len.saturating_add(ENTRY_BYTES).saturating_add(bytes),
        )
    })
}
