//! Reads git's files. Git itself is never run: the workspace chooses what it would execute.

pub(crate) mod config;
pub(crate) mod index;

use crate::{
    Error, Result,
    files::{is_over, read_small},
};
use config::{Config, before_nul};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// The most that a pointer file may hold.
const POINTER_BYTES: u64 = 256 << 10;

/// Reads a file that holds one path after `prefix`, and resolves it from the file's folder.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_small(file, POINTER_BYTES)?;
    // Git drops line breaks at the end, and takes blanks for part of the name.
    let last = text.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    let target = before_nul(text[..=last].strip_prefix(prefix.as_bytes())?);
    file.parent()?
        .join(OsStr::from_bytes(target))
        .canonicalize()
        .ok()
}

/// Refuses a pointer that is too long to be read here. Git may still follow it, to a folder that
/// would then go unprotected.
pub(crate) fn refuse_long_pointers(work_tree: &Path) -> Result<()> {
    let common = Folders::claimed_by(work_tree).map(|folders| folders.own.join("commondir"));
    for file in common.into_iter().chain([work_tree.join(".git")]) {
        if is_over(&file, POINTER_BYTES) {
            return Err(Error::refused(format!(
                "{file:?} is over the limit of {POINTER_BYTES} bytes for a git pointer; leave only its path in it, or remove it"
            )));
        }
    }
    Ok(())
}

/// Where a work tree's git files are.
pub(crate) struct Folders {
    /// Has `HEAD` and the index.
    pub(crate) own: PathBuf,
    /// Has the objects, refs and config. The same as `own` unless the work tree is linked.
    pub(crate) common: PathBuf,
}

impl Folders {
    /// Follows a work tree's `.git`, wherever it says. The workspace may have written that, so
    /// this is only good for deciding what to protect.
    pub(crate) fn claimed_by(work_tree: &Path) -> Option<Self> {
        let entry = work_tree.join(".git");
        let own = if entry.is_dir() {
            entry.canonicalize().ok()?
        } else {
            pointer(&entry, "gitdir: ")?
        };
        let common = pointer(&own.join("commondir"), "").unwrap_or_else(|| own.clone());
        Some(Self { own, common })
    }

    /// Whether these folders, outside the work tree, say in turn that it is theirs.
    pub(crate) fn point_back_to(&self, work_tree: &Path) -> bool {
        if self.own.starts_with(work_tree) {
            return false;
        }
        if self.own == self.common {
            let config = Config::read(&self.own.join("config"), &|_| false, None);
            let named = config
                .last("core.worktree")
                .and_then(|path| self.own.join(path).canonicalize().ok());
            return named.as_deref() == Some(work_tree);
        }
        // The entry is compared by name: resolving it would follow a link that the workspace made.
        let back = read_small(&self.own.join("gitdir"), POINTER_BYTES).and_then(|text| {
            self.own
                .join(OsStr::from_bytes(text.trim_ascii()))
                .parent()?
                .canonicalize()
                .ok()
        });
        back.as_deref() == Some(work_tree)
            && self.own.parent() == Some(&self.common.join("worktrees"))
    }

    /// The object stores that this one borrows from.
    pub(crate) fn alternates(&self) -> Vec<PathBuf> {
        let objects = self.common.join("objects");
        let text = read_small(&objects.join("info/alternates"), POINTER_BYTES).unwrap_or_default();
        let lines = text
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        lines
            .take(1024)
            .filter_map(|line| objects.join(OsStr::from_bytes(line)).canonicalize().ok())
            .collect()
    }
}
