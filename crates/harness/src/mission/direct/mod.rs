//! The operator's own checkout in a direct run: one run at a time, and what drifted in it.

mod git;
mod ignored;
mod likeness;
mod originals;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use stockade_changes::{Runners, Snapshot, TreePath};
use stockade_verdict::{Code, Digest, Reason};

use self::git::Repositories;
use self::ignored::IgnoredFiles;
use self::likeness::Samples;
use self::originals::Originals;
use super::run_context::RunContext;
use crate::agent::started;
use crate::error::{Context, Result, refuse};
use crate::facts::ALLOW_RUNNER_EDITS;
use crate::scope::shortened;
use crate::settings::Settings;
use crate::staging::find;

/// How many findings a reason names.
const NAMED: usize = 10;
/// Files that only keep a folder in git.
const PLACEHOLDERS: [&str; 3] = [".gitkeep", ".keep", ".gitignore"];

/// A checkout that no other direct run has, and what it held at the start.
pub(crate) struct Checkout {
    workspace: PathBuf,
    start: Snapshot,
    repositories: Repositories,
    ignored: IgnoredFiles,
    /// Of the files with uncommitted work.
    samples: Samples,
    originals: Originals,
    /// Unless the operator allows edits to them.
    runners: Option<Runners>,
    _locks: Vec<File>,
}

impl Checkout {
    pub(super) fn claim(run_context: &RunContext) -> Result<Self> {
        let settings = &run_context.settings;
        let named = settings.workspace()?;
        let workspace = named
            .canonicalize()
            .with_context(|| format!("cannot find {}", named.display()))?;
        let locks = lock(settings, &workspace)?;
        let start = Snapshot::options().user_excludes(true).take(&workspace)?;
        let repositories = Repositories::read(settings, &workspace, &start).context(
            "cannot record git's state, which a direct run must leave sound; use setting `staged`",
        )?;
        let mut scripts = started::scripts(settings, &run_context.checks)?;
        scripts.extend(started::reached(settings, &run_context.checks)?);
        let guards_runners = !run_context.terms.allow_runner_edits;
        Ok(Self {
            runners: guards_runners
                .then(|| Runners::read(&workspace, &start, scripts))
                .transpose()?,
            samples: Samples::take(&workspace, repositories.edited(), repositories.untracked())?,
            originals: Originals::read(
                &workspace,
                repositories.edited().chain(repositories.untracked()),
            )?,
            repositories,
            ignored: IgnoredFiles::read(settings, &workspace, &start)?,
            workspace,
            start,
            _locks: locks,
        })
    }

    pub(super) fn start(&self) -> &Snapshot {
        &self.start
    }

    /// The tree now, under the ignore rules of its start.
    fn now(&self) -> stockade_changes::Result<Snapshot> {
        let options = Snapshot::options().rules(self.start.rules());
        options.cache(&self.start).take(&self.workspace)
    }

    pub(super) fn digest(&self) -> Result<Digest, Reason> {
        let digest = self.now().and_then(|now| now.digest());
        digest.map_err(|error| Reason::new(Code::TreeUnverified, error.to_string()))
    }

    /// Lists what the run changed, and objects to what `git status` would not show and to edits to a runner. What it
    /// overwrote of the operator's uncommitted work is kept under its `id`. End its processes first.
    pub(super) fn review(&self, settings: &Settings, id: &str) -> impl Iterator<Item = Reason> {
        // A tree that cannot be read has a reason of its own.
        let now = self.now().ok();
        if let Err(error) = self.rescue(settings, now.as_ref(), id) {
            let why = format!(
                "cannot keep your uncommitted versions of the files that the run changed: {error}"
            );
            settings.scope.warning(why);
        }
        let runner_edits = now
            .as_ref()
            .and_then(|now| self.runner_edits(settings, now));
        self.drift(settings, now.as_ref())
            .into_iter()
            .chain(runner_edits)
    }

    /// Copies to the state folder each file that has lost some uncommitted work, as it was.
    fn rescue(&self, settings: &Settings, now: Option<&Snapshot>, id: &str) -> Result<()> {
        let (edited, removed) = self.touched(&HashMap::from_iter(
            now.into_iter().flat_map(Snapshot::files),
        ));
        let (touched, mut copies, mut gone) = (&edited | &removed, Vec::new(), Vec::new());
        let is_litter = self.litter();
        for (path, committed) in self.repositories.committed(settings, &touched) {
            match self.originals.get(path) {
                // Text may be the operator's own, wherever it is.
                was if is_litter(path) && was.is_none_or(|it| it.bytes.contains(&0)) => {}
                Some(was) if self.originals.is_overwritten(path, was, &committed) => {
                    let store = find::store(&settings.scope)?;
                    let copy = store.keep_uncommitted(id, path, was.mode, &was.bytes)?;
                    copies.push(copy.display().to_string());
                }
                Some(_) => {}
                None => gone.push(path.display()),
            }
        }
        let what = "the run changed or removed uncommitted work";
        settings.scope.list(
            &format!("{what}, so your versions are kept until you remove them"),
            &copies,
        );
        settings.scope.list(
            &format!("{what} that was too large to keep, or was a link"),
            &gone,
        );
        Ok(())
    }

    fn runner_edits(&self, settings: &Settings, now: &Snapshot) -> Option<Reason> {
        let edited = match self.runners.as_ref()?.edited(&self.start, now) {
            Ok(edited) => Vec::from_iter(edited.iter().map(ToString::to_string)),
            Err(_) if now.digest().is_err() => return None,
            Err(error) => return Some(Reason::new(Code::TreeUnverified, error.to_string())),
        };
        let what = format!(
            "what runs the tests was edited: {}",
            listed(settings, &edited, ", ")
        );
        (!edited.is_empty()).then(|| Reason::new(Code::RunnerEdited, what + ALLOW_RUNNER_EDITS))
    }

    fn drift(&self, settings: &Settings, now: Option<&Snapshot>) -> Option<Reason> {
        let drift = now.and_then(|now| self.start.drift(now).ok());
        let mut changed = drift.unwrap_or_default();
        changed.retain(|path| {
            let found = self.workspace.join(path).symlink_metadata();
            !found.is_ok_and(|found| found.is_dir())
        });
        settings.scope.list("changed in your checkout", &changed);
        let mut made = Vec::from_iter(now.into_iter().flat_map(Snapshot::ignored));
        made.retain(|path| self.start.ignored().binary_search(path).is_err());
        settings.scope.list("new, and ignored by git", &made);

        let mut found = self
            .repositories
            .drift(settings, &changed)
            .unwrap_or_else(|error| vec![format!("git's state cannot be read again: {error}")]);
        let losses = now.iter().flat_map(|now| {
            let losses = self.losses(settings, now);
            losses.unwrap_or_else(|error| {
                vec![format!(
                    "cannot tell whether uncommitted work was lost: {error}"
                )]
            })
        });
        let ignored = Vec::from_iter(losses.chain(self.ignored.drift()));
        let fix = match ignored.is_empty() {
            true => "",
            false => "; if such a path is the agent's to change, name it with setting `write`",
        };
        found.extend(ignored);
        (!found.is_empty())
            .then(|| Reason::new(Code::CheckoutDrifted, listed(settings, &found, "; ") + fix))
    }

    /// Tells the untracked files that look like build output or leftovers.
    fn litter(&self) -> impl Fn(&Path) -> bool {
        let paths = self.start.files().map(|(path, _)| path.as_path());
        let is_placeholder = |path: &Path| PLACEHOLDERS.iter().any(|name| path.ends_with(name));
        let tracked =
            paths.filter(|path| !self.repositories.was_untracked(path) && !is_placeholder(path));
        let sources = HashSet::from_iter(tracked.flat_map(Path::ancestors));
        move |path| self.repositories.was_untracked(path) && self.ignored.is_litter(path, &sources)
    }

    /// The files of the start that were edited, and those that were removed, given the `files` there are now. It leaves out
    /// those whose content some file still has.
    fn touched(
        &self,
        files: &HashMap<&TreePath, Digest>,
    ) -> (BTreeSet<PathBuf>, BTreeSet<PathBuf>) {
        let contents = HashSet::<_>::from_iter(files.values());
        let (mut edited, mut removed) = (BTreeSet::new(), BTreeSet::new());
        for (path, _) in self
            .start
            .files()
            .filter(|(_, was)| !contents.contains(was))
        {
            match files.contains_key(path) {
                true => edited.insert(path.as_path().to_owned()),
                false => removed.insert(path.as_path().to_owned()),
            };
        }
        (edited, removed)
    }

    /// The uncommitted work that is gone without a trace in `git status`. A file that was only moved is not.
    fn losses(&self, settings: &Settings, now: &Snapshot) -> Result<Vec<String>> {
        let files = HashMap::<_, _>::from_iter(now.files());
        let before = HashMap::<_, _>::from_iter(self.start.files());
        let (mut edited, mut removed) = self.touched(&files);
        let is_litter = self.litter();
        for paths in [&mut edited, &mut removed] {
            paths.retain(|path| !self.ignored.is_granted(path) && !is_litter(path));
        }
        let (kept, added): (Vec<&TreePath>, Vec<_>) =
            files.keys().partition(|path| before.contains_key(*path));
        let unchanged = kept
            .into_iter()
            .filter(|path| files.get(path) == before.get(path));
        let moves = self.samples.moves(
            &removed,
            added.iter().map(|it| it.as_path()),
            unchanged.map(|it| it.as_path()),
        );
        self.repositories
            .losses(settings, &edited, &removed, &moves)
    }
}

/// The first findings, without any secret.
fn listed(settings: &Settings, found: &[String], separator: &str) -> String {
    let first = shortened(found, NAMED).join(separator);
    super::bounds::clipped(&settings.scope.redacted(first))
}

/// Locks the workspace, and shares a lock on each folder above, so that a run in a folder also
/// excludes one in its parent. The files are out of an agent's reach, unlike the folders themselves.
fn lock(settings: &Settings, workspace: &Path) -> Result<Vec<File>> {
    let folder = settings.scope.state_folder()?.join("checkouts");
    let cannot = || format!("cannot lock the checkout in {}", folder.display());
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    made.with_context(cannot)?;
    let mut locks = Vec::new();
    for place in workspace.ancestors() {
        let name = Digest::of(place.as_os_str().as_encoded_bytes()).to_string();
        let file = File::create(folder.join(name)).with_context(cannot)?;
        let locked = match place == workspace {
            true => file.try_lock(),
            false => file.try_lock_shared(),
        };
        match locked {
            Ok(()) => locks.push(file),
            Err(TryLockError::WouldBlock) => refuse!(
                "another direct run is under way in {}, and neither could tell its changes from the other's; wait for it, or use setting `staged`",
                place.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot),
        }
    }
    Ok(locks)
}
