//! Files that cost an untrusted writer nothing, and would take hours to read.

use std::collections::HashSet;
use std::fs::File;
use std::io;

use stockade_confine::{Root, next_data};

use crate::Unreadable;
use crate::tree::{Kind, Tree, pairs};

/// How many bytes a tree may gain that nobody wrote: holes, and further names for one file.
const MAX_UNWRITTEN: u64 = 1 << 30;

/// If `tree` has gained more than that since `earlier`, takes out each file that has a part in it.
pub(crate) fn set_aside(root: &Root, tree: &mut Tree, earlier: &Tree) -> Vec<Unreadable> {
    let grown: Vec<_> = pairs(earlier, tree)
        .filter_map(|(path, old, entry)| {
            let entry = entry.filter(|entry| entry.kind == Kind::File)?;
            let before = old.map_or(0, |old| old.len);
            (entry.len > before).then(|| (path, entry, entry.len - before))
        })
        .collect();
    let growth: u128 = grown.iter().map(|(.., gain)| u128::from(*gain)).sum();
    if growth <= MAX_UNWRITTEN.into() {
        return Vec::new();
    }
    let mut inodes = HashSet::new();
    let mut total = 0u64;
    let mut unwritten = Vec::new();
    for (path, entry, gain) in grown {
        // Hashing reports a file that cannot be opened.
        let Ok(file) = root.open(path) else { continue };
        let is_first_name = inodes.insert((entry.device, entry.inode));
        let written = match is_first_name {
            true => written(&file).unwrap_or(0),
            false => 0,
        };
        let bytes = gain.min(entry.len.saturating_sub(written));
        if bytes > 0 {
            total = total.saturating_add(bytes);
            unwritten.push(path.clone());
        }
    }
    if total <= MAX_UNWRITTEN {
        return Vec::new();
    }
    let set_aside = |path| {
        tree.remove(&path);
        Unreadable::new(&path, "new holes and hard links come to more than 1 GiB")
    };
    unwritten.into_iter().map(set_aside).collect()
}

fn written(file: &File) -> io::Result<u64> {
    let mut at = 0;
    let mut total = 0;
    while let Some(data) = next_data(file, at)? {
        total += data.end - data.start;
        at = data.end;
    }
    Ok(total)
}
