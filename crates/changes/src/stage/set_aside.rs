//! What the agent left only in the stage's git: a stash, a branch that its `HEAD` does not reach, or a submodule's new `HEAD`.
//!
//! The first two can take the operator's uncommitted edits with them, and applying the rest then takes them out of the checkout.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_confine::Root;
use stockade_git::{resolve_head, resolve_ref};

use super::commits::MAX_FILE;
use super::{ApplyOptions, SUPPORT_TREE, Stage, WORK};
use crate::error::Result;
use crate::rescued::uncommitted_folder;
use crate::tree::{Entry, Kind, Tree, content};
use crate::{Candidate, MovedHead, TreePath, git};

/// Where git names a stash. A rebase or a merge that stopped has the last three.
const STASHES: [&str; 4] = [
    "refs/stash",
    "MERGE_AUTOSTASH",
    "rebase-merge/autostash",
    "rebase-apply/autostash",
];

impl Stage {
    /// Call it once the commits have been read.
    pub(super) fn find_set_aside(&self, candidate: &mut Candidate) -> Result<()> {
        let support = self.listing(SUPPORT_TREE)?;
        let work = self.open_tree(WORK)?.with_max_file_size(MAX_FILE);
        let mut folders = self.plan.git_entries.iter();
        candidate.has_stash = folders.any(|git| self.has_new_stash(&work, &support, git));
        let reached = Vec::from_iter(self.history()?.commits.into_iter().filter_map(|it| it.id));
        let mut folders = self.plan.git_entries.iter();
        candidate.has_other_branch = folders.any(|git| has_new_branch(&work, git, &reached));
        let inner = self
            .plan
            .git_entries
            .iter()
            .filter(|git| !git.parent().is_top());
        candidate.moved_heads =
            Vec::from_iter(inner.filter_map(|git| self.moved_head(&work, &support, git)));
        Ok(())
    }

    fn moved_head(&self, work: &Root, support: &Tree, git: &TreePath) -> Option<MovedHead> {
        let now = resolve_head(|name| work.read(git.join(TreePath::from_bytes(name))).ok());
        let given = resolve_head(|name| self.given_file(support, git, name));
        let path = git.parent();
        let earlier = self.plan.moved_heads.iter().find(|it| it.path == path);
        let mut commits = now.iter().chain(earlier.map(|it| &it.commit));
        let commit = commits.find(|it| Some(*it) != given.as_ref())?.clone();
        Some(MovedHead { path, commit })
    }

    fn has_new_stash(&self, work: &Root, support: &Tree, git: &TreePath) -> bool {
        let now = |name: &[u8]| work.read(git.join(TreePath::from_bytes(name))).ok();
        let given = |name: &[u8]| self.given_file(support, git, name);
        // Taking the top one off uncovers an earlier stash of the operator's.
        let earlier = given(b"logs/refs/stash").unwrap_or_default();
        STASHES.iter().any(|name| {
            let is_new = |id: &String| {
                resolve_ref(name, given).as_ref() != Some(id) && !mentions(&earlier, id)
            };
            resolve_ref(name, now).filter(is_new).is_some()
        })
    }

    /// If the agent set work aside, copies each file that applying would replace and that the operator's git does not have.
    /// It gives the copies, which outlast the stage.
    pub(super) fn keep_uncommitted(&self, options: ApplyOptions) -> Result<Vec<PathBuf>> {
        let candidate = self.load_seal()?.candidate;
        if !candidate.has_set_aside() || options.refuses(self.info.outcome) {
            return Ok(Vec::new());
        }
        let (index, hash) = (self.given_index()?, self.hash_of(&TreePath::new(".git"))?);
        let folder = uncommitted_folder(self.id());
        let mut copies = Vec::new();
        for path in candidate.changes.iter().map(|change| &change.path) {
            let Some(file) = content(&self.start, path) else {
                continue;
            };
            let id = git::blob_id(hash, file.len, self.pack.reader(file)?)?;
            let tracked = index.as_ref().and_then(|index| index.get(path.bytes()));
            if tracked.is_none_or(|tracked| tracked.id() != id) {
                copies.push(self.copy_out(file, &folder.join(path))?);
            }
        }
        Ok(copies)
    }

    /// Writes a file or a link at a path of the store, and gives its full path.
    fn copy_out(&self, file: &Entry, path: &Path) -> Result<PathBuf> {
        if file.kind != Kind::Symlink {
            return self
                .store
                .write_copy(path, file.mode & 0o777, self.pack.reader(file)?);
        }
        let (full, target) = (self.store.make_way(path)?, self.pack.read(file)?);
        self.store
            .root
            .symlink_unchecked(OsStr::from_bytes(&target), path)?;
        Ok(full)
    }
}

/// Whether a branch ends in a new commit that is neither `HEAD` nor among those `reached`. It misses one that `git gc` has packed since.
fn has_new_branch(work: &Root, git: &TreePath, reached: &[String]) -> bool {
    let Ok(branches) = work.walk(git.join("refs/heads")) else {
        return false;
    };
    let read = |name: &[u8]| work.read(git.join(TreePath::from_bytes(name))).ok();
    let head = resolve_head(read);
    let files = branches
        .map_while(Result::ok)
        .filter(|it| it.metadata().is_file());
    let mut tips = files
        .filter_map(|file| resolve_ref(&format!("refs/heads/{}", file.path().to_str()?), read));
    tips.any(|tip| {
        // The operator's objects are in another store.
        let object = git.join(format!("objects/{}/{}", &tip[..2], &tip[2..]));
        work.symlink_metadata(object).is_ok() && !reached.iter().chain(&head).any(|id| *id == tip)
    })
}

fn mentions(text: &[u8], id: &str) -> bool {
    text.windows(id.len()).any(|part| part == id.as_bytes())
}
