//! The parts of a private git folder that only the host's git can write.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use stockade_git::{Environment, Index, Inspector, Setting, literal_pattern, without_logins};

use super::Repository;
use super::private::PrivateGit;
use crate::TreePath;
use crate::error::{Result, at_most, present};

/// The stage's folder for object stores of its own, and for asking git.
const HISTORY: &str = "history";
/// How many former names a note gives.
const NAMED: usize = 5;

impl PrivateGit<'_> {
    /// Does what takes git itself: a reftable becomes files, a sparse index a full one, and secret paths leave the history.
    /// So does all that `HEAD` does not reach, if that was asked for. `index` becomes the one that the stage has.
    /// If anything left, it returns the object store to use, and the secret paths from the top.
    pub(super) fn ask_git(
        &mut self,
        repository: &Repository,
        top: &TreePath,
        index: &mut Cow<'_, Index>,
    ) -> Result<Option<(PathBuf, BTreeSet<TreePath>)>> {
        let (git, folders) = (top.join(".git"), repository.folders());
        let is_sparse = index
            .entries()
            .iter()
            .any(stockade_git::Entry::is_sparse_folder);
        if self.secret.is_none() && !self.only_head && !is_sparse && !folders.has_reftable() {
            return Ok(None);
        }
        let scratch = format!("{HISTORY}/asking");
        present(self.stage.remove_all(&scratch))?;
        self.stage.create_dir_all(&scratch)?;
        let mut inspector = Inspector::new(
            &folders,
            self.workspace.path(),
            &self.stage.path().join(&scratch),
            &Environment::current(),
        )?;
        if self.only_head {
            for (path, bytes) in inspector.keep_only_head()? {
                self.write(&git.join(TreePath::from_bytes(&path)), &bytes)?;
            }
        } else if folders.has_reftable() {
            self.remove(&git.join("refs/heads"));
            for (path, bytes) in inspector.refs_as_files()? {
                self.write(
                    &git.join(TreePath::from_bytes(&path)),
                    &without_logins(&bytes),
                )?;
            }
        }
        if is_sparse || self.only_head {
            let bytes = self.replace_index(&git, inspector.plain_index(&[])?)?;
            *index = Cow::Owned(Index::read_with(&folders.own, folders.hash(), |_| {
                Result::<_>::Ok(Some(bytes.clone()))
            })?);
        }
        let mut own_store = None;
        let store = self
            .stage
            .path()
            .join(format!("{HISTORY}/{}", self.borrowed.len()));
        if let Some(secret) = self.secret {
            let seen = RefCell::new(BTreeSet::new());
            let is_secret = |path: &[u8]| {
                let path = TreePath::from_bytes(path);
                let is_secret = secret(&top.join(&path));
                seen.borrow_mut().extend(is_secret.then_some(path));
                is_secret
            };
            let exists = |path: &[u8]| {
                self.start
                    .contains_key(&top.join(TreePath::from_bytes(path)))
            };
            if let Some(others) =
                inspector.copy_objects_without(index, is_secret, exists, &store)?
            {
                for twin in &others.twins {
                    let twin = top.join(TreePath::from_bytes(twin));
                    self.notes.push(format!(
                        "git has a version of a hidden file at {twin} too, where the agent can read it; if it is secret, hide that path as well"
                    ));
                }
                // Git then calls the absent files unchanged, and commits them as they were.
                let absent: Vec<_> = index
                    .entries()
                    .iter()
                    .filter(|entry| is_secret(&entry.path) || others.former.contains(&entry.path))
                    .filter(|entry| !entry.is_unmerged())
                    .collect();
                self.replace_index(&git, inspector.plain_index(&absent)?)?;
                let mut secrets = seen.take();
                let former =
                    Vec::from_iter(others.former.iter().map(|it| TreePath::from_bytes(it)));
                self.name_former(top, &former);
                secrets.extend(former);
                self.drop_patches(&git, &secrets)?;
                // A file that the operator has made at a former name is an ordinary one.
                secrets.retain(|path| {
                    secret(&top.join(path)) || !self.start.contains_key(&top.join(path))
                });
                own_store = Some((store.clone(), secrets));
            }
        }
        if self.only_head && own_store.is_none() {
            inspector.copy_objects(&store)?;
            own_store = Some((store, BTreeSet::new()));
        }
        self.stage.remove_all(&scratch)?;
        Ok(own_store)
    }

    /// Tells the operator which other paths the history lacks.
    fn name_former(&mut self, top: &TreePath, former: &[TreePath]) {
        let names = Vec::from_iter(former.iter().map(|it| top.join(it)));
        if !names.is_empty() {
            self.notes.push(format!(
                "git had a hidden file under another name, so the copy's history also lacks {}",
                at_most(NAMED, &names)
            ));
        }
    }

    /// Takes out the patches of a rebase or a `git am` in progress, unless they are known to hold no secret path.
    fn drop_patches(&mut self, git: &TreePath, secrets: &BTreeSet<TreePath>) -> Result<()> {
        self.remove(&git.join("rebase-merge/patch"));
        let folder = git.join("rebase-apply");
        // Only in the patches that git wrote itself is a path spelled out, and only if it needs no quotes.
        let mut is_clean = self.files.contains_key(&folder.join("rebasing"));
        let files = self.files.range(folder.beneath());
        for (_, file) in files.filter(|(_, file)| file.has_content()) {
            let text = self.pack.read(file)?;
            let text = String::from_utf8_lossy(&text);
            is_clean &= secrets.iter().all(|path| {
                let path = path.bytes().escape_ascii().to_string();
                !path.contains('\\')
                    && !text.contains(&format!(" a/{path} "))
                    && !text.contains(&format!(" b/{path}\n"))
            });
        }
        if !is_clean && self.files.contains_key(&folder) {
            self.remove(&folder);
            self.notes.push("the staged copy is not in the middle of your rebase or `git am`, whose patches may show a hidden file".into());
        }
        Ok(())
    }

    /// Keeps the old index's time, from which git knows which files it saw too early to be sure of.
    fn replace_index(&mut self, git: &TreePath, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let path = git.join("index");
        let old = self.files.get(&path).copied();
        self.write(&path, &bytes)?;
        if let Some((new, old)) = self.files.get_mut(&path).zip(old) {
            new.modified = old.modified;
        }
        Ok(bytes)
    }

    /// Makes the copy a sparse checkout of all but the secret paths. Otherwise git would write their empty stand-ins when it
    /// checks out another commit, and take those for edits.
    pub(super) fn keep_out(
        &mut self,
        top: &TreePath,
        secrets: &BTreeSet<TreePath>,
    ) -> Result<Vec<Setting>> {
        let mut patterns = b"/*\n".to_vec();
        for path in secrets {
            patterns.extend([b"!", &*literal_pattern(path.as_path()), b"\n"].concat());
        }
        self.write(&top.join(".git/info/sparse-checkout"), &patterns)?;
        Ok(vec![
            Setting::new("core.sparsecheckout", "true"),
            Setting::new("core.sparsecheckoutcone", "false"),
        ])
    }
}
