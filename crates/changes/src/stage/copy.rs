//! Throwaway copies for checks and for set-up.

use std::fs::File;

use stockade_confine::{Root, Timestamp};

use super::borrow::is_in_git;
use super::inputs::ReadWatch;
use super::{Borrowed, CHECK_TREE, COPIES, Mounts, PLAN, SETUP, SUPPORT_TREE, Stage, WORK};
use crate::error::{At, Error, Result, present};
use crate::tree::{self, Kind, Tree, to_time};
use crate::walk::require_complete;
use crate::{Status, TreePath, stored};

/// A copy of a tree for one check. Dropping it removes it; do so before the stage is next opened.
#[derive(Debug)]
#[must_use = "dropping this removes the copy"]
pub struct Throwaway {
    stage: Root,
    pub(super) path: String,
    mounts: Mounts,
    /// Its source files, as written.
    pub(super) source: Tree,
}

impl Throwaway {
    /// What to give the sandbox.
    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        // Whatever stays goes when the stage is next opened.
        let _ = self.stage.remove_all(&self.path);
    }
}

/// A copy of the starting tree with no ignored folders, in which to install dependencies.
#[derive(Debug)]
pub struct SetupCopy(pub(super) Throwaway, pub(super) Option<ReadWatch>);

impl SetupCopy {
    /// What to give the sandbox.
    pub fn mounts(&self) -> &Mounts {
        &self.0.mounts
    }
}

impl Stage {
    /// A fresh copy of the candidate, for one check.
    ///
    /// It has the starting git folder, the hidden check files, and the operator's ignored folders or
    /// the set-up's, never the agent's. Each path that differs from the operator's checkout is newer
    /// than anything in those folders, so that no build tool can reuse old output for it.
    pub fn check_copy(&self) -> Result<Throwaway> {
        self.copy_for_check(
            self.candidate_tree()?.1,
            self.check_tree()?,
            self.installed()?,
        )
    }

    /// Like [`check_copy`](Self::check_copy) without the hidden check files, for an agent that judges the work.
    pub fn review_copy(&self) -> Result<Throwaway> {
        self.copy_for_check(self.candidate_tree()?.1, Tree::new(), self.installed()?)
    }

    /// Like [`check_copy`](Self::check_copy), of the starting tree, for a check that compares before and after.
    pub fn start_copy(&self) -> Result<Throwaway> {
        self.copy_for_check(self.start.clone(), self.check_tree()?, None)
    }

    /// The source files that whatever ran in `copy` has changed, added or removed.
    pub fn changed_in(&self, copy: &Throwaway) -> Result<Vec<TreePath>> {
        let now = self.read_tree_from(&copy.source, &self.open_tree(&copy.path)?, &Tree::new())?;
        require_complete(now.unreadable)?;
        let mut paths = tree::differences(&copy.source, &now.tree);
        let is_ignored = |path: &TreePath| {
            path.folders()
                .chain([path.bytes()])
                .any(|at| now.ignored.contains_key(at))
        };
        paths.retain(|path| !is_ignored(path));
        Ok(paths)
    }

    /// A copy in which to run a set-up command, before the agent's first turn. If the command
    /// succeeds, pass the copy to [`keep_setup`](Self::keep_setup).
    pub fn setup_copy(&self) -> Result<SetupCopy> {
        self.require_no_setup()?;
        let support = self.listing(SUPPORT_TREE)?;
        let mut source = self.start.clone();
        source.retain(|path, _| !self.policy.guarded.is_hidden(path));
        let copy = self.write_copy(source, support, &[])?;
        let watch = self.watch_reads(&copy.mounts.source, &copy.source)?;
        Ok(SetupCopy(copy, watch))
    }

    /// Makes the ignored folders and files in `copy` the ones that the agent and the checks see, in
    /// place of the operator's folders. Returns the source files that the set-up changed, which are dropped.
    pub fn keep_setup(&mut self, copy: SetupCopy) -> Result<Vec<TreePath>> {
        self.require_no_setup()?;
        self.record_reads(&copy.0.mounts.source, copy.1.as_ref())?;
        let dropped = self.changed_in(&copy.0)?;
        present(self.folder.remove_all(SETUP))?;
        self.folder.rename(&copy.0.path, SETUP)?;
        let root = self.open_tree(SETUP)?;
        let work = self.open_tree(WORK)?;
        let mut ignored = self.read_tree(&root, &Tree::new())?.ignored;
        let folders = Borrowed::ignored_folders(&root, &ignored, &self.policy);

        ignored.retain(|path, entry| entry.has_content() && !self.policy.guarded.is_hidden(path));
        self.pack
            .capture_all(&root, ignored.iter_mut(), &self.store.reporter)?;
        for stale in self
            .plan
            .ignored_folders
            .iter()
            .map(|folder| &folder.at)
            .chain(ignored.keys())
        {
            present(work.remove_all(stale))?;
        }
        for (path, entry) in ignored.iter().filter(|(path, _)| self.agent_gets(path)) {
            work.create_dir_all(path.parent().or_dot())?;
            self.pack
                .unpack_one(&work, path.as_path().as_os_str(), &mut { *entry }, false)?;
        }
        self.forget_attached()?;
        let mut support = self.listing(SUPPORT_TREE)?;
        support.extend(ignored);
        stored::save_tree(&self.folder, SUPPORT_TREE, &support)?;
        (self.plan.ignored_folders, self.plan.set_up) = (folders, true);
        stored::save(&self.folder, PLAN, &self.plan).map(|()| dropped)
    }

    fn require_no_setup(&self) -> Result<()> {
        self.require("set it up", |status| status == Status::Open)?;
        if self.plan.set_up {
            Err(Error::Invalid("this stage has been set up already".into()))
        } else {
            Ok(())
        }
    }

    fn check_tree(&self) -> Result<Tree> {
        self.listing(CHECK_TREE)
    }

    pub(super) fn copy_for_check(
        &self,
        mut source: Tree,
        check_files: Tree,
        installed: Option<(&Tree, &[Borrowed])>,
    ) -> Result<Throwaway> {
        source.retain(|path, _| !self.policy.guarded.is_hidden(path));
        let (mut support, ignored_folders) = match installed {
            Some((support, folders)) => (support.clone(), folders),
            None => (self.listing(SUPPORT_TREE)?, &self.plan.ignored_folders[..]),
        };
        let checkout = self.checkout()?;
        let now = self.read_tree(&checkout, &self.start)?;
        let newest = self
            .newest_borrowed(ignored_folders)?
            .map(|(seconds, nanos)| (seconds.saturating_add(1), nanos));
        let fresh = tree::now().max(newest.unwrap_or_default());

        // Output in a set-up's folders was built from the starting tree.
        let references = if self.plan.set_up {
            vec![&self.start, &now.tree]
        } else {
            vec![&now.tree]
        };
        let mut differing: Vec<_> = references
            .iter()
            .flat_map(|other| tree::differences(&source, other))
            .collect();
        differing.retain(|path| !self.policy.guarded.is_hidden(path));
        // Tools take a link's time from its target, which may be any file, however old.
        let is_link = |path| {
            source
                .get(path)
                .is_some_and(|entry| entry.kind == Kind::Symlink)
        };
        let relinked = differing.iter().any(is_link);
        for (path, entry) in source.iter_mut() {
            entry.modified = references[0]
                .get(path)
                .filter(|_| !relinked)
                .map_or(fresh, |same| same.modified);
        }
        for path in &differing {
            if let Some(entry) = source.get_mut(path) {
                entry.modified = fresh;
            }
        }
        for (path, entry) in support
            .iter_mut()
            .filter(|(path, _)| !self.plan.set_up && !is_in_git(path))
        {
            if now
                .ignored
                .get(path)
                .is_none_or(|live| live.changed != entry.changed)
            {
                entry.modified = fresh;
            }
        }
        for (path, entry) in check_files {
            support.remove(&path);
            tree::place(
                &mut source,
                &path,
                tree::Entry {
                    modified: fresh,
                    ..entry
                },
            );
            differing.push(path);
        }
        let mut copy = self.write_copy(source, support, ignored_folders)?;
        copy.mounts.is_set_up_anew = installed.is_some();
        touch_folders(&copy, &differing, fresh)?;
        Ok(copy)
    }

    pub(super) fn write_copy(
        &self,
        source: Tree,
        support: Tree,
        ignored: &[Borrowed],
    ) -> Result<Throwaway> {
        let mut all = source.clone();
        for (path, entry) in support {
            let in_the_way = path
                .folders()
                .any(|above| source.get(above).is_some_and(tree::Entry::has_content));
            if !in_the_way && !source.contains_key(&path) {
                tree::place(&mut all, &path, entry);
            }
        }
        let path = format!("{COPIES}/{}", stored::new_id()?);
        self.folder.create_dir_all(&path)?;
        let mounts = Mounts {
            source: self.folder.path().join(&path),
            overlays: Vec::new(),
            hidden: Vec::new(),
            ignored: Vec::new(),
            is_set_up_anew: false,
        };
        let mut copy = Throwaway {
            stage: self.folder.clone(),
            path,
            mounts,
            source,
        };
        let root = self.open_tree(&copy.path)?;
        self.pack
            .unpack(&mut all, &root, true, &self.store.reporter)?;
        super::times::restore(&root, &all)?;
        self.refresh_indexes(&root, &all, self.read_indexes(&all)?)?;
        // An overlay would cover a check file that was put in an ignored folder.
        let uncovered = ignored
            .iter()
            .filter(|folder| !copy.source.contains_key(&folder.at));
        copy.mounts = self.attach_borrowed(&root, uncovered.chain(&self.plan.git_stores))?;
        Ok(copy)
    }
}

/// A folder's time is all that tells a build tool about a file that is gone.
fn touch_folders(copy: &Throwaway, differing: &[TreePath], time: Timestamp) -> Result<()> {
    let folders: std::collections::BTreeSet<_> =
        differing.iter().flat_map(TreePath::folders).collect();
    let existing = folders.into_iter().filter(|at| {
        copy.source
            .get(*at)
            .is_some_and(|entry| entry.kind == Kind::Folder)
    });
    for folder in existing.chain((!differing.is_empty()).then_some(&b""[..])) {
        let path = copy.mounts.source.join(TreePath::from_bytes(folder));
        File::open(&path)
            .and_then(|folder| folder.set_modified(to_time(time)))
            .at(&path)?;
    }
    Ok(())
}
