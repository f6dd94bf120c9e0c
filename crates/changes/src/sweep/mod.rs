//! After a run in the checkout itself: finding, and moving aside, what it planted.

mod baselines;
mod compare;
mod judge;
mod nested;
mod report;
mod signing;
mod watch;

use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_confine::{Lock, Patterns, Root};
use stockade_git::Environment;

use self::nested::Nested;
pub use self::report::{Finding, FindingKind, SweepReport};
use self::signing::Signing;
use self::watch::Watch;
use crate::error::{Error, Result, present};
use crate::git::Repository;
use crate::guard::Targets;
use crate::options::{guarded, pattern_lists};
use crate::pack::Pack;
use crate::tree::{self, Tree};
use crate::walk::{self, Ignore};
use crate::{IgnoreRules, Limits, Store, TreePath, digests, stored};

const BASELINE: &str = "baseline";

/// What a [`Sweep`] watches, beyond git's own files and [`stockade_confine::DEFAULT_PROTECTED`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[must_use]
pub struct SweepOptions {
    hide: Vec<String>,
    protect: Vec<String>,
    unprotect: Vec<String>,
    limits: Limits,
}

impl SweepOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    pattern_lists! {
        /// Watches these paths without keeping their content. A change to one is only reported.
        hide,
        /// Watches more paths.
        protect,
        /// Makes exceptions to the watched paths.
        unprotect,
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }
}

/// What kept a run from changing a protected path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guard {
    /// It was read-only from start to end. A change is the operator's, and stays.
    Held,
    /// Either may have changed it. Only what can run code is undone.
    Unknown,
    /// Nothing but the sweep. So a changed instruction file, and a removed file, are put back too.
    Absent,
}

/// A record of a workspace's protected bytes, taken before a direct run.
///
/// This is best effort: what a run plants is live until [`finish`](Self::finish). If the sweep is
/// dropped or its process dies, [`Store::interrupted_sweeps`] reports what changed.
#[derive(Debug)]
#[must_use = "nothing is swept before `finish`"]
pub struct Sweep {
    store: Store,
    /// Names what it puts in quarantine.
    id: String,
    /// The folder in `sweeps` that holds its baseline.
    baseline_folder: String,
    baseline: Baseline,
    /// The watched entries, by absolute path.
    before: Tree,
    patterns: Patterns,
    /// The workspace, then the git folders outside it.
    areas: Vec<Root>,
    pack: Pack,
    signing: Option<Signing>,
    _lock: Lock,
}

#[derive(Debug, Serialize, Deserialize)]
struct Baseline {
    areas: Vec<TreePath>,
    options: SweepOptions,
    rules: IgnoreRules,
    #[serde(default)]
    nested: Nested,
    gitlinks: Vec<TreePath>,
    /// What could not be read before the run either.
    unreadable: Vec<TreePath>,
}

impl Store {
    /// Records the protected bytes of `workspace`. Call it before a run that writes the checkout itself.
    ///
    /// ```
    /// use stockade_changes::{Store, SweepOptions};
    ///
    /// # let (a, b) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let (workspace, state) = (a.path(), b.path());
    /// let sweep = Store::open(state)?.watch(workspace, SweepOptions::new())?;
    /// std::fs::write(workspace.join(".envrc"), "planted")?;
    /// eprint!("{}", sweep.finish()?);
    /// assert!(!workspace.join(".envrc").exists());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn watch(&self, workspace: impl AsRef<Path>, mut options: SweepOptions) -> Result<Sweep> {
        let root = self.workspace(workspace.as_ref(), options.limits)?;
        let compile =
            |options: &SweepOptions| guarded(&options.hide, &options.protect, &options.unprotect);
        let (environment, alone) = (Environment::current(), Environment::empty());
        // With these known first, one walk nearly always does.
        let targets = Targets::new(&root).of_top(&environment)?;
        options.protect.extend(targets.patterns());
        let mut patterns = compile(&options)?;
        // Whatever only the user's own rules ignore is walked too.
        let ignore = Ignore::Discover(&alone);
        let mut walked = watch::walk(&root, ignore, &patterns, options.limits, &self.reporter)?;
        let targets = targets
            .of_nested(&walked, &environment)?
            .with_links(&walked, |path| patterns.is_protected(path));
        if !targets.is_empty() {
            options.protect.extend(targets);
            patterns = compile(&options)?;
            walked = watch::walk(&root, ignore, &patterns, options.limits, &self.reporter)?;
        }
        let mut areas = vec![root.clone()];
        for folder in walked.git_entries.keys().map(TreePath::parent) {
            if let Ok(Some(repository)) = Repository::open(&root, &folder)
                && !areas
                    .iter()
                    .any(|area| repository.common.path().starts_with(area.path()))
            {
                areas.push(walk::bounded(repository.common, options.limits));
            }
        }
        let nested = Nested::search(&root, &walked, None);
        let seen = Watch::collect(&areas, &walked, &nested, &patterns);

        let (baseline_folder, folder, lock) = self.claim_baseline_folder()?;
        let baseline = Baseline {
            areas: areas
                .iter()
                .map(|area| TreePath::new(area.path()))
                .collect(),
            options,
            rules: walked.rules,
            nested,
            gitlinks: seen.gitlinks.into_iter().collect(),
            unreadable: seen.unreadable.into_iter().map(|lost| lost.path).collect(),
        };
        let (store, pack) = (self.clone(), Pack::open(&folder)?);
        let mut sweep = Sweep {
            store,
            id: stored::new_id()?,
            baseline_folder,
            baseline,
            before: Tree::new(),
            patterns,
            areas,
            pack,
            signing: Signing::in_force(root.path(), &environment),
            _lock: lock,
        };
        sweep.keep(seen.entries, &folder).map(|()| sweep)
    }

    /// Reports on the sweeps of `workspace` that never finished, and forgets them. It moves nothing,
    /// since the operator has had time to make changes of their own.
    pub fn interrupted_sweeps(&self, workspace: impl AsRef<Path>) -> Result<Vec<SweepReport>> {
        let workspace = TreePath::new(Root::open_ambient(workspace)?.path());
        let mut reports = Vec::new();
        for id in self.baseline_folders()? {
            let Some((folder, lock)) = self.lock_if_abandoned("sweeps", &id)? else {
                continue;
            };
            let bytes = present(folder.read(BASELINE))?.unwrap_or_default();
            let rest = &mut &bytes[..];
            let Some((before, baseline)) =
                tree::decode(rest).zip(stored::from_json::<Baseline>(rest))
            else {
                // Its process died before it was written, and so before anything ran.
                if bytes.is_empty() {
                    self.clear_baseline_folder(&id)?;
                }
                continue;
            };
            if baseline.areas.first() == Some(&workspace) {
                let options = &baseline.options;
                let areas = baseline
                    .areas
                    .iter()
                    .filter_map(|area| walk::open_root(area, options.limits).ok())
                    .collect();
                let patterns = guarded(&options.hide, &options.protect, &options.unprotect)?;
                let (store, pack) = (self.clone(), Pack::open(&folder)?);
                reports.push(
                    Sweep {
                        store,
                        id: id.clone(),
                        baseline_folder: id,
                        baseline,
                        before,
                        patterns,
                        areas,
                        pack,
                        signing: None,
                        _lock: lock,
                    }
                    .end(false, &|_| Guard::Unknown)?,
                );
            }
        }
        Ok(reports)
    }
}

impl Sweep {
    /// Compares, once every process of the run has ended. What appeared or changed and can run code
    /// goes to quarantine, and a changed file gets its old content back. Nothing is deleted.
    pub fn finish(self) -> Result<SweepReport> {
        self.finish_with(|_| Guard::Unknown)
    }

    /// As [`finish`](Self::finish), where `guard` says what kept the run from each absolute path.
    pub fn finish_with(self, guard: impl Fn(&Path) -> Guard) -> Result<SweepReport> {
        self.end(true, &guard)
    }

    /// Forgets the record, and compares nothing. It is for a run that never started a command.
    pub fn abandon(self) -> Result<()> {
        self.store.clear_baseline_folder(&self.baseline_folder)
    }

    fn keep(&mut self, entries: Tree, folder: &Root) -> Result<()> {
        for (path, mut entry) in entries {
            let (area, inside) = self.locate(&path);
            let kept = match self.is_hidden(&path) {
                true => digests::hash_one(area, &inside, &mut entry, &mut Vec::new()),
                false => self.pack.capture(area, &inside, &mut entry),
            };
            match kept {
                Ok(()) => drop(self.before.insert(path, entry)),
                Err(full @ Error::DiskFull(_)) => return Err(full),
                Err(_) => self.baseline.unreadable.push(path),
            }
        }
        let mut bytes = Vec::new();
        tree::encode(&self.before, &mut bytes);
        bytes.extend(stored::to_json(&self.baseline)?);
        stored::save_unflushed(folder, BASELINE, &bytes)
    }

    fn locate(&self, path: &TreePath) -> (&Root, TreePath) {
        let area = self
            .areas
            .iter()
            .find(|area| path.as_path().starts_with(area.path()))
            .unwrap_or(&self.areas[0]);
        (
            area,
            TreePath::new(
                path.as_path()
                    .strip_prefix(area.path())
                    .unwrap_or(path.as_path()),
            ),
        )
    }

    fn is_hidden(&self, path: &TreePath) -> bool {
        path.as_path()
            .strip_prefix(self.areas[0].path())
            .is_ok_and(|inside| self.patterns.is_hidden(inside))
    }
}
