//! What the operator asks of a stage.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use stockade_confine::{DEFAULT_PROTECTED, Patterns};

use crate::TreePath;
use crate::error::{Error, Result};
use crate::only::Only;

/// Bounds on a tree. Past one, the work stops with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Limits {
    /// Entries in one tree. The default is 2,000,000.
    pub entries: u64,
    /// Nested folders. The default is 256.
    pub depth: usize,
    /// Bytes in one file; a larger one is unreadable. The default is 8 GiB.
    pub file_size: u64,
    /// Alternate object stores of one repository. The default is 1,024. The file that lists them may
    /// have 256 bytes for each, and never less than 256 KiB.
    pub alternates: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            entries: 2_000_000,
            depth: 256,
            file_size: 8 << 30,
            alternates: 1024,
        }
    }
}

/// How to stage a workspace. It is kept with the stage, and holds for every later turn.
///
/// Patterns mean what they do in [`stockade_confine::Patterns`]. The paths in
/// [`stockade_confine::DEFAULT_PROTECTED`] are always protected, unless [`unprotect`](Self::unprotect) names them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[must_use]
pub struct StageOptions {
    pub(crate) hide: Vec<String>,
    pub(crate) protect: Vec<String>,
    pub(crate) unprotect: Vec<String>,
    pub(crate) frozen: Vec<String>,
    pub(crate) only: Vec<String>,
    pub(crate) runner: Vec<String>,
    pub(crate) include: Vec<String>,
    pub(crate) fresh: Vec<String>,
    #[serde(skip)]
    pub(crate) may_match_nothing: Vec<String>,
    pub(crate) capsule: Option<Vec<String>>,
    pub(crate) check_files: Vec<(TreePath, TreePath)>,
    pub(crate) only_head: bool,
    pub(crate) without_overlays: bool,
    pub(crate) at_own_path: bool,
    pub(crate) reuse: bool,
    pub(crate) allow_runner_edits: bool,
    pub(crate) user_excludes: bool,
    pub(crate) limits: Limits,
}

impl Default for StageOptions {
    fn default() -> Self {
        Self {
            hide: Vec::new(),
            protect: Vec::new(),
            unprotect: Vec::new(),
            frozen: Vec::new(),
            only: Vec::new(),
            runner: Vec::new(),
            include: Vec::new(),
            fresh: Vec::new(),
            may_match_nothing: Vec::new(),
            capsule: None,
            check_files: Vec::new(),
            only_head: false,
            without_overlays: false,
            at_own_path: false,
            reuse: false,
            allow_runner_edits: false,
            user_excludes: true,
            limits: Limits::default(),
        }
    }
}

/// Defines builder methods that each add patterns to the list of the same name.
macro_rules! pattern_lists {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
            self.$name.extend(patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()));
            self
        }
    )*};
}
pub(crate) use pattern_lists;

impl StageOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    pattern_lists! {
        /// Leaves paths out of the agent's tree and the checks' copies, and withholds changes to them.
        /// Their content leaves the git history too, which needs `git` on `PATH`. Inside an overlaid folder, only the sandbox can hide a path.
        hide,
        /// Withholds changes to more paths.
        protect,
        /// Makes exceptions to the protected paths. Git's own files stay protected.
        unprotect,
        /// Fails the run if one of these paths is changed, created or deleted.
        frozen,
        /// Fails the run if any other path is changed. A name with no wildcard starts at the top.
        only,
        /// Treats more files as a test runner's configuration, such as a script that a check starts.
        runner,
        /// Gives the agent and the checks these ignored files, such as `.env`. Changes to them are dropped.
        include,
        /// Starts these ignored folders absent, so that they are built from nothing.
        fresh,
        /// Makes no note where one of these hidden or fresh patterns matches nothing, as suits one that serves every project.
        may_match_nothing,
    }

    /// Shows the agent only these paths, and no git folder. Checks still get the whole candidate.
    pub fn capsule(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let patterns = patterns
            .into_iter()
            .map(|pattern| pattern.as_ref().to_owned());
        self.capsule.get_or_insert_default().extend(patterns);
        self
    }

    /// Puts the host's file or folder `source` at the relative path `at` in the checks' copies alone,
    /// over whatever the candidate has there. It is read once, at staging, and is hidden from the
    /// agent if it lies in the workspace. Staging refuses one that git tracks, unless there is a capsule.
    pub fn check_file(mut self, source: impl AsRef<Path>, at: impl AsRef<Path>) -> Self {
        self.check_files
            .push((TreePath::new(source), TreePath::new(at)));
        self
    }

    /// Gives every copy only the git objects that `HEAD` reaches, which needs `git` on `PATH`. Other work trees and untracked bare
    /// repositories are hidden. The sandbox must hide [`Mounts::hidden`](crate::Mounts), and show none of
    /// [`Stage::whole_history`](crate::Stage::whole_history).
    pub fn only_head(mut self, yes: bool) -> Self {
        self.only_head = yes;
        self
    }

    /// Copies what would be overlaid, for a backend that cannot mount. [`Mounts::overlays`](crate::Mounts)
    /// is then empty, and the stage can run at its own path.
    pub fn without_overlays(mut self, yes: bool) -> Self {
        self.without_overlays = yes;
        self
    }

    /// Says that each tree will run at its own path, and not at the workspace's. In the copies of ignored folders,
    /// links and Python environments that name the checkout then name that tree. It needs [`without_overlays`](Self::without_overlays).
    pub fn at_own_path(mut self, yes: bool) -> Self {
        self.at_own_path = yes;
        self
    }

    /// For a tree of over 5,000 entries, takes over the files that the agent of an idle stage left alone, and lets a later stage do
    /// the same with this one's. Staging then writes only what has changed. The store must be on ext4, XFS or Btrfs, or this does nothing.
    ///
    /// A file's change time is what vouches for it. So the sandbox must end every process with its turn, and must deny the calls that change
    /// a file and keep that time: `EXT4_IOC_MOVE_EXT`, `XFS_IOC_SWAPEXT` and `FS_IOC_ENABLE_VERITY`. `stockade-sandbox` does both.
    pub fn reuse(mut self, yes: bool) -> Self {
        self.reuse = yes;
        self
    }

    /// Lets a run pass although it edited a test runner's configuration. Set it when no check decides the outcome.
    pub fn allow_runner_edits(mut self, yes: bool) -> Self {
        self.allow_runner_edits = yes;
        self
    }

    /// Whether the user's own git settings count: their excludes file, line endings and filters, found through this process's
    /// environment. They do by default. What they make git run is protected either way.
    pub fn user_excludes(mut self, yes: bool) -> Self {
        self.user_excludes = yes;
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    pub(crate) fn compile(&self) -> Result<Policy> {
        Ok(Policy {
            guarded: guarded(&self.hide, &self.protect, &self.unprotect)?,
            frozen: Matcher::new(&self.frozen)?,
            only: Only::new(&self.only)?,
            runner: Matcher::new(&self.runner)?,
            include: Matcher::new(&self.include)?,
            fresh: Matcher::new(&self.fresh)?,
            capsule: self.capsule.as_ref().map(Matcher::new).transpose()?,
            allow_runner_edits: self.allow_runner_edits,
            guesses_runners: true,
        })
    }
}

pub(crate) fn guarded(
    hide: &[String],
    protect: &[String],
    unprotect: &[String],
) -> Result<Patterns> {
    Ok(Patterns::builder()
        .protect(DEFAULT_PROTECTED)
        .protect(protect)
        .unprotect(unprotect)
        .hide(hide)
        .build()?)
}

/// A list of patterns.
#[derive(Clone, Debug)]
pub(crate) struct Matcher(Patterns);

impl Matcher {
    pub(crate) fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Ok(Self(Patterns::builder().hide(patterns).build()?))
    }

    pub(crate) fn has(&self, path: &TreePath) -> bool {
        self.0.is_hidden(path)
    }

    /// Whether a link at `path` would decide the content of a path that matches.
    pub(crate) fn is_steered_by(&self, path: &TreePath) -> bool {
        self.0.is_protected_link(path)
    }
}

/// The compiled patterns of a stage.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) guarded: Patterns,
    pub(crate) frozen: Matcher,
    pub(crate) only: Only,
    pub(crate) runner: Matcher,
    pub(crate) include: Matcher,
    pub(crate) fresh: Matcher,
    pub(crate) capsule: Option<Matcher>,
    pub(crate) allow_runner_edits: bool,
    /// Whether a file's name is enough to object to its edit.
    pub(crate) guesses_runners: bool,
}

impl Policy {
    /// Whether an edit to this runner file stands against a candidate whatever its checks say.
    pub(crate) fn objects_to_runner(&self, path: &TreePath) -> bool {
        !self.allow_runner_edits && (self.guesses_runners || self.runner.has(path))
    }

    /// Whether the agent's tree has this path of the starting tree.
    pub(crate) fn shows(&self, path: &TreePath) -> bool {
        !self.guarded.is_hidden(path)
            && self
                .capsule
                .as_ref()
                .is_none_or(|capsule| capsule.has(path))
    }
}

/// Checks that an operator's path names something in the workspace.
pub(crate) fn inside(path: &Path) -> Result<TreePath> {
    let mut names = path.components().filter(|part| *part != Component::CurDir);
    let inside = names.try_fold(TreePath::default(), |done, part| match part {
        Component::Normal(name) => Some(done.join(name)),
        _ => None,
    });
    inside.ok_or_else(|| {
        Error::Invalid(format!(
            "{path:?} must be relative to the workspace, with no `..`"
        ))
    })
}
