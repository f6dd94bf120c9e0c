//! Snapshots of a tree, and the drift between two.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::progress::Reporter;
use crate::tree::{self, Tree};
use crate::walk::{self, Ignore, Walker, require_complete};
use crate::{Digest, IgnoreRules, Kind, Limits, Progress, TreePath, Unreadable, stored};

/// What a tree held at one moment.
///
/// ```
/// use stockade_changes::Snapshot;
///
/// # let folder = tempfile::tempdir()?;
/// # let workspace = folder.path();
/// let before = Snapshot::take(workspace)?;
/// std::fs::write(workspace.join("new"), "text")?;
/// let after = Snapshot::options().rules(before.rules()).cache(&before).take(workspace)?;
/// assert_eq!(before.drift(&after)?[0].to_string(), "new");
/// assert_ne!(before.digest()?, after.digest()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Snapshot {
    files: Tree,
    about: About,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct About {
    rules: IgnoreRules,
    unreadable: Vec<Unreadable>,
    #[serde(default)]
    ignored: Vec<TreePath>,
    #[serde(default)]
    git_entries: Vec<TreePath>,
}

/// How to take a [`Snapshot`]. By default it covers what git does not ignore.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SnapshotOptions<'a> {
    user_excludes: bool,
    rules: Option<&'a IgnoreRules>,
    cache: Option<&'a Snapshot>,
    limits: Limits,
    reporter: Reporter,
}

impl<'a> SnapshotOptions<'a> {
    /// Also follows the user's own excludes file, which is found through the environment.
    pub fn user_excludes(mut self, yes: bool) -> Self {
        self.user_excludes = yes;
        self
    }

    /// Follows these rules, and none that are in the tree.
    pub fn rules(mut self, rules: &'a IgnoreRules) -> Self {
        self.rules = Some(rules);
        self
    }

    /// Skips reading each file whose inode, size, mode and change time are as in `earlier`.
    pub fn cache(mut self, earlier: &'a Snapshot) -> Self {
        self.cache = Some(earlier);
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Calls `callback` as the work goes on, from any thread.
    pub fn progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.reporter = Reporter::new(callback);
        self
    }

    /// Reads the tree at `folder`. It follows no link in it, and needs no repository.
    pub fn take(&self, folder: impl AsRef<Path>) -> Result<Snapshot> {
        let limits = self.limits;
        let reporter = &self.reporter;
        let empty = Tree::new();
        let root = walk::open_root(folder, limits)?;
        let environment = crate::git::environment(self.user_excludes);
        let ignore = match self.rules {
            Some(rules) => Ignore::Fixed(rules),
            None => Ignore::Discover(&environment),
        };
        let walked = Walker::new(&root, ignore, limits, reporter)
            .read(self.cache.map_or(&empty, |old| &old.files))?;
        let rules = self.rules.cloned().unwrap_or(walked.rules);
        let about = About {
            rules,
            unreadable: walked.unreadable,
            ignored: walked.ignored.keys().cloned().collect(),
            git_entries: walked.git_entries.keys().cloned().collect(),
        };
        Ok(Snapshot {
            files: walked.tree,
            about,
        })
    }
}

impl Snapshot {
    /// Takes a snapshot with the default options, under the tree's own ignore files. After an untrusted
    /// writer, pass the [rules](SnapshotOptions::rules) from before instead.
    pub fn take(folder: impl AsRef<Path>) -> Result<Self> {
        Self::options().take(folder)
    }

    /// The default options.
    pub fn options<'a>() -> SnapshotOptions<'a> {
        SnapshotOptions::default()
    }

    /// What could not be read. Unless this is empty, the snapshot gives no digest and no drift.
    pub fn unreadable(&self) -> &[Unreadable] {
        &self.about.unreadable
    }

    /// The ignore rules that it followed.
    pub fn rules(&self) -> &IgnoreRules {
        &self.about.rules
    }

    /// The files and folders that those rules left out, in order. Nothing beneath one is listed.
    pub fn ignored(&self) -> &[TreePath] {
        &self.about.ignored
    }

    /// Each `.git` in the folders that it covers.
    pub fn git_entries(&self) -> &[TreePath] {
        &self.about.git_entries
    }

    /// The digest of the paths, kinds, executable bits and contents of its files and links.
    pub fn digest(&self) -> Result<Digest> {
        require_complete(self.about.unreadable.clone())?;
        Ok(tree::digest(&self.files))
    }

    /// Its files and links in order, each with the hash of its content.
    pub fn files(&self) -> impl Iterator<Item = (&TreePath, Digest)> {
        let files = self.files.iter().filter(|(_, entry)| entry.has_content());
        files.map(|(path, entry)| (path, entry.digest))
    }

    pub(crate) fn kind(&self, path: &TreePath) -> Option<Kind> {
        self.files.get(path).map(|entry| entry.kind)
    }

    /// The paths that are new, gone or touched since the index of the repository at `folder` last saw them.
    /// It compares sizes and times, so it is a hint and no proof. Without a repository there are none.
    pub fn unknown_to_git(&self, folder: impl AsRef<Path>) -> Result<Vec<TreePath>> {
        let root = walk::open_root(folder, Limits::default())?;
        let Some(repository) = crate::git::Repository::open(&root, &TreePath::default())? else {
            return Ok(Vec::new());
        };
        let index = repository.index()?;
        let in_submodule = |path: &TreePath| {
            let mut above = path.folders().filter_map(|folder| index.get(folder));
            above.any(stockade_git::Entry::is_gitlink)
        };
        let touched = self.files.iter().filter(|(path, file)| {
            let seen = index.get(path.bytes());
            file.has_content()
                && !seen.is_some_and(|seen| seen.describes(file.len, file.modified))
                && !in_submodule(path)
        });
        let expected = index.entries().iter().filter(|entry| !entry.is_skipped());
        let gone = expected
            .map(|entry| TreePath::from_bytes(&entry.path))
            .filter(|path| !self.files.contains_key(path));
        Ok(touched.map(|(path, _)| path.clone()).chain(gone).collect())
    }

    /// The paths whose content, mode, kind or link target differs in `later`, in order.
    pub fn drift(&self, later: &Self) -> Result<Vec<TreePath>> {
        require_complete([self.unreadable(), later.unreadable()].concat())?;
        let state = |entry: &tree::Entry| (entry.kind, entry.mode, entry.digest);
        let changed = tree::pairs(&self.files, &later.files)
            .filter(|(_, before, after)| before.map(state) != after.map(state));
        Ok(changed.map(|(path, ..)| path.clone()).collect())
    }

    /// The stored form, which keeps the stat cache.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        tree::encode(&self.files, &mut bytes);
        // The format has a second tree, which nothing reads.
        tree::encode(&Tree::new(), &mut bytes);
        bytes.extend(stored::to_json(&self.about)?);
        Ok(bytes)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Keep those bytes where no agent can write.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let mut read = || {
            let (files, _) = (tree::decode(&mut bytes)?, tree::decode(&mut bytes)?);
            Some(Self {
                files,
                about: stored::from_json(bytes)?,
            })
        };
        read().ok_or_else(|| {
            Error::Invalid(
                "the stored snapshot is damaged or of another version; take a new one".into(),
            )
        })
    }
}
