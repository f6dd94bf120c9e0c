//! Giving a listing's files their digests, and reading only those that have changed.

use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use rayon::prelude::*;
use stockade_confine::Root;

use crate::error::{At, Result};
use crate::hashing::Hashing;
use crate::progress::Reporter;
use crate::tree::{BATCH, Entry, Kind, Tree};
use crate::{Digest, Phase, TreePath, Unreadable};

/// Gives each entry of `tree` what `cache` has for it, if that is `wanted` and still holds. It returns the others.
pub(crate) fn take_current<'a>(
    tree: &'a mut Tree,
    cache: &Tree,
    wanted: impl Fn(&Entry) -> bool,
) -> Vec<(&'a TreePath, &'a mut Entry)> {
    let top = TreePath::default();
    let mut cached = cache.finder(&top);
    let mut stale = Vec::new();
    for (path, entry) in tree.iter_mut() {
        match cached(path.bytes()) {
            Some((_, old)) if wanted(old) && old.is_current_for(entry) => *entry = *old,
            _ => stale.push((path, entry)),
        }
    }
    stale
}

/// Fills in the digests of a tree's files and links, and takes out those that cannot be read.
pub(crate) fn hash(
    root: &Root,
    tree: &mut Tree,
    cache: &Tree,
    reporter: &Reporter,
) -> Vec<Unreadable> {
    let mut stale = take_current(tree, cache, Entry::has_content);
    stale.retain(|(_, entry)| entry.has_content());
    let count = reporter.counter(Phase::Reading, Some(stale.len()));
    let batches = stale
        .par_chunks_mut(BATCH)
        .map_init(Vec::new, |buffer, batch| {
            let failed = batch.iter_mut().filter_map(|(path, entry)| {
                hash_one(root, path, entry, buffer)
                    .err()
                    .map(|error| Unreadable::new(path, error))
            });
            let failed: Vec<_> = failed.collect();
            count(batch.len());
            failed
        });
    let unreadable: Vec<_> = batches.flatten_iter().collect();
    for gone in &unreadable {
        tree.remove(&gone.path);
    }
    unreadable
}

pub(crate) fn hash_one(
    root: &Root,
    path: &TreePath,
    entry: &mut Entry,
    buffer: &mut Vec<u8>,
) -> Result<()> {
    let moment = SystemTime::now();
    if entry.kind == Kind::Symlink {
        entry.digest = Digest::of(root.read_link(path)?.as_os_str().as_bytes());
    } else {
        let (file, found) = root.open_with_metadata(path)?;
        *entry = Entry::new(&found);
        entry.digest = Hashing::new(file).drain(found.len, buffer).at(path)?;
    }
    entry.settle(moment);
    Ok(())
}
