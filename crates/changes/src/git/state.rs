//! The part of a snapshot that covers git's own files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use stockade_confine::Root;

use super::{Repository, alternates, is_git_folder};
use crate::error::{Result, present};
use crate::progress::Reporter;
use crate::tree::{Entry, Kind, Tree};
use crate::walk::{self, Ignore, Unreadable, Walker};
use crate::{Limits, TreePath};

/// Reads git folders into one listing, by absolute path.
pub(crate) struct GitState<'a> {
    pub(crate) workspace: &'a Root,
    /// Folders outside the workspace in which alternate stores may be read.
    pub(crate) readable: &'a [PathBuf],
    pub(crate) cache: &'a Tree,
    pub(crate) limits: Limits,
    pub(crate) reporter: &'a Reporter,
    pub(crate) files: Tree,
    pub(crate) unreadable: Vec<Unreadable>,
    pub(crate) seen: BTreeSet<PathBuf>,
}

impl GitState<'_> {
    /// Adds the `.git` entry at `path`, and all that it leads to.
    pub(crate) fn add(&mut self, path: &TreePath, entry: Entry) {
        if let Err(error) = self.try_add(path, entry) {
            self.unreadable.push(Unreadable::new(path, error));
        }
    }

    fn try_add(&mut self, path: &TreePath, mut entry: Entry) -> Result<()> {
        if entry.has_content() {
            walk::hash_one(self.workspace, path, &mut entry, &mut Vec::new())?;
            self.files
                .insert(TreePath::new(self.workspace.path().join(path)), entry);
        } else if entry.kind == Kind::Folder {
            self.add_folder(&self.workspace.open_dir(path)?)?;
        }
        let Some(repository) = Repository::open(self.workspace, &path.parent())? else {
            return Ok(());
        };
        self.add_folder(&repository.common)?;
        let mut stores = vec![repository.common.open_dir("objects")?];
        let mut followed = BTreeSet::new();
        while let Some(store) = stores.pop() {
            for other in alternates(&store, self.limits)? {
                let other = walk::open_root(other, self.limits)?;
                let mut granted = self
                    .readable
                    .iter()
                    .map(|path| &**path)
                    .chain([self.workspace.path()]);
                if !granted.any(|folder| other.path().starts_with(folder)) {
                    return Err(super::fault(
                        other.path(),
                        "this alternate store needs a grant to read it",
                    ));
                }
                if followed.insert(other.path().to_owned()) {
                    super::count_stores(followed.len(), self.limits)?;
                    self.add_folder(&other)?;
                    stores.push(other);
                }
            }
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Root) -> Result<()> {
        if folder
            .path()
            .ancestors()
            .any(|above| self.seen.contains(above))
        {
            return Ok(());
        }
        self.seen.insert(folder.path().to_owned());
        let (base, folder) = (
            TreePath::new(folder.path()),
            walk::bounded(folder.clone(), self.limits),
        );
        let cache = self
            .cache
            .range(base.beneath())
            .map(|(path, entry)| (TreePath::from_bytes(path.after(&base)), *entry));
        let walked = Walker::new(&folder, Ignore::Nothing, self.limits, self.reporter)
            .read(&cache.collect())?;
        self.unreadable.extend(
            walked
                .unreadable
                .iter()
                .map(|lost| Unreadable::new(&base.join(&lost.path), &lost.why)),
        );
        for (path, entry) in walked
            .tree
            .iter()
            .filter(|(_, entry)| entry.kind != Kind::Folder)
        {
            let mut entry = *entry;
            let beside = |name: &str| walked.tree.contains_key(&path.parent().join(name));
            if path.name().starts_with(b"sharedindex.") && is_git_folder(beside) {
                continue;
            }
            if path.name() == b"index" && is_git_folder(beside) {
                let own = folder.open_dir(path.parent().or_dot())?;
                let linked = beside("commondir")
                    .then(|| folder.open_dir(path.parent().parent().parent().or_dot()));
                let common = linked
                    .map(present)
                    .transpose()?
                    .flatten()
                    .unwrap_or_else(|| own.clone());
                let digest = Repository { own, common }.index_digest()?;
                entry = Entry {
                    kind: Kind::File,
                    digest,
                    ..Entry::FOLDER
                };
            }
            self.files.insert(base.join(path), entry);
        }
        Ok(())
    }
}
