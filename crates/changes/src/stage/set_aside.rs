//! What the agent left only in the stage's git: a stash, or a branch that its `HEAD` does not reach.
//!
//! A stash takes the operator's uncommitted edits with it, and applying the rest then takes them out of the checkout.

use std::path::{Path, PathBuf};

use stockade_confine::Root;
use stockade_git::{resolve_head, resolve_ref};

use super::{ApplyOptions, SUPPORT_TREE, Stage, WORK};
use crate::error::Result;
use crate::tree::{Kind, Tree, content};
use crate::{Candidate, TreePath, git};

const MAX_REFS_FILE: u64 = 64 << 20;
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
        let work = self.open_tree(WORK)?.with_max_file_size(MAX_REFS_FILE);
        let mut folders = self.plan.git_entries.iter();
        candidate.has_stash = folders.any(|git| self.has_new_stash(&work, &support, git));
        candidate.has_other_branch = self.has_new_branch(&work, &support)?;
        Ok(())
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

    /// In the workspace's own repository. It misses a branch that `git gc` has packed since.
    fn has_new_branch(&self, work: &Root, support: &Tree) -> Result<bool> {
        let git = TreePath::new(".git");
        let Ok(branches) = work.walk(".git/refs/heads") else {
            return Ok(false);
        };
        let now = |name: &[u8]| work.read(git.join(TreePath::from_bytes(name))).ok();
        let given = |name: &[u8]| self.given_file(support, &git, name);
        let files = branches
            .map_while(Result::ok)
            .filter(|it| it.metadata().is_file());
        let names = files.filter_map(|file| Some(format!("refs/heads/{}", file.path().to_str()?)));
        let moved = |name: String| {
            resolve_ref(&name, now).filter(|id| resolve_ref(&name, given).as_ref() != Some(id))
        };
        let head = resolve_head(now);
        let mut tips = Vec::from_iter(names.filter_map(moved));
        tips.retain(|id| head.as_ref() != Some(id));
        if tips.is_empty() {
            return Ok(false);
        }
        let mut known = given(b"packed-refs").unwrap_or_default();
        known.extend(given(b"HEAD").unwrap_or_default());
        for (_, file) in support.range(git.join("refs").beneath()) {
            if file.kind == Kind::File {
                known.extend(self.pack.read(file)?);
            }
        }
        let commits = self.history()?.commits;
        let is_reached = |id: &String| commits.iter().any(|it| it.id.as_ref() == Some(id));
        Ok(tips
            .iter()
            .any(|id| !is_reached(id) && !mentions(&known, id)))
    }

    /// If the agent left a stash, copies each file that applying would replace and that the operator's git does not have.
    /// It gives the copies, which outlast the stage.
    pub(super) fn keep_uncommitted(&self, options: ApplyOptions) -> Result<Vec<PathBuf>> {
        let candidate = self.load_seal()?.candidate;
        if !candidate.has_stash || options.refuses(self.info.outcome) {
            return Ok(Vec::new());
        }
        let (index, hash) = (self.given_index()?, self.hash_of(&TreePath::new(".git"))?);
        let folder = Path::new("rescued").join(format!("{}-uncommitted", self.id()));
        let mut copies = Vec::new();
        for path in candidate.changes.iter().map(|change| &change.path) {
            let Some(file) = content(&self.start, path) else {
                continue;
            };
            let id = git::blob_id(hash, file.len, self.pack.reader(file)?)?;
            let tracked = index.as_ref().and_then(|index| index.get(path.bytes()));
            if tracked.is_none_or(|tracked| tracked.id() != id) {
                let (root, copy) = (&self.store.root, folder.join(path));
                root.write_with_parents(&copy, self.pack.read(file)?)?;
                copies.push(root.path().join(copy));
            }
        }
        Ok(copies)
    }
}

fn mentions(text: &[u8], id: &str) -> bool {
    text.windows(id.len()).any(|part| part == id.as_bytes())
}
