//! Writing staged work, or a part of it, to its checkout.

use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_changes::{ApplyOptions, Error as Staging, Outcome, Stage, Status};
use stockade_confine::Lock;

use crate::error::{Error, ErrorKind, Result, misuse};
use crate::harness::Harness;
use crate::mission::{self, StoredMission};
use crate::paths::normalize_path;
use crate::review::sealed;
use crate::scope::{Scope, count};
use crate::staging::{self, find};

/// Work that has been written to its checkout.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// The work's id.
    pub id: String,
    /// Whether the checkout is now the very tree that passed.
    pub checked: bool,
    /// What was written, and what was not.
    #[serde(flatten)]
    pub result: stockade_changes::Applied,
}

impl Harness {
    /// Writes staged work to its checkout, all or nothing. Cancelling rolls it back.
    pub fn apply(&self, id: Option<&str>, options: ApplyOptions) -> Result<Applied> {
        self.apply_paths(id, &[] as &[&Path], options)
    }

    /// As [`apply`](Self::apply), for the changes at or beneath `paths`. No check has seen such a part alone.
    ///
    /// A file's own path also takes its [withheld edit](crate::Diff::withheld_edits). Paths start at the config's workspace or the
    /// current folder, if that is in the work's checkout, and otherwise at the top of that.
    pub fn apply_paths(
        &self,
        id: Option<&str>,
        paths: &[impl AsRef<Path>],
        options: ApplyOptions,
    ) -> Result<Applied> {
        self.run(|scope| {
            let mut stage = open(scope, id)?;
            let paths = paths
                .iter()
                .map(|path| from_top(scope, &stage, path.as_ref()));
            let paths = paths.collect::<Result<Vec<_>>>()?;
            apply(scope, &mut stage, &paths, options)
        })
    }

    /// Makes `workspace` the checkout of staged work whose project has moved there, and gives the work's id.
    pub fn relocate(&self, id: Option<&str>, workspace: impl AsRef<Path>) -> Result<String> {
        self.run(|scope| {
            let mut scope = scope.clone();
            scope.here = scope.host.current_dir().join(&workspace);
            if !scope.here.is_dir() {
                misuse!(
                    "setting `workspace`: {} is not a folder",
                    scope.here.display()
                );
            }
            let mut stage = find::open(&scope, id)?;
            stage.relocate(&scope.here)?;
            if let Some(stored) = StoredMission::of(&scope, stage.id())? {
                stored.relocate(stage.workspace())?;
            }
            Ok(stage.id().to_owned())
        })
    }
}

/// Opens work that is to be landed.
pub(crate) fn open(scope: &Scope, id: Option<&str>) -> Result<Stage> {
    staging::store(scope)?.check_writable()?;
    sealed(scope, id).map_err(|error| match error.kind() {
        ErrorKind::Cancelled => Error::new(error.kind(), "interrupted; nothing was applied"),
        _ => error,
    })
}

fn from_top(scope: &Scope, stage: &Stage, path: &Path) -> Result<PathBuf> {
    let (top, here) = (stage.workspace(), scope.here.canonicalize()?);
    let full = normalize_path(&if here.starts_with(top) { &here } else { top }.join(path));
    match full.strip_prefix(top) {
        Ok(inside) if path != Path::new("") => Ok(inside.to_owned()),
        _ => misuse!("setting `path`: {path:?} is not in the workspace {top:?}"),
    }
}

/// Waits until no other work is landing in the same checkout.
pub(crate) fn queue(scope: &Scope, stage: &Stage) -> Result<Lock> {
    let (store, workspace) = (staging::store(scope)?, stage.workspace());
    let waiting = || scope.note("waiting for the work that is being applied to this checkout");
    let turn = match workspace.is_dir() {
        true => scope.stoppable(|| store.queue_to_land(workspace, waiting)),
        false => Err(Staging::WorkspaceGone(workspace.to_owned())),
    };
    turn.map_err(|error| not_applied(error, scope, stage))
}

pub(crate) fn apply(
    scope: &Scope,
    stage: &mut Stage,
    paths: &[PathBuf],
    options: ApplyOptions,
) -> Result<Applied> {
    let _turn = queue(scope, stage)?;
    apply_queued(scope, stage, paths, options)
}

pub(crate) fn apply_queued(
    scope: &Scope,
    stage: &mut Stage,
    paths: &[PathBuf],
    options: ApplyOptions,
) -> Result<Applied> {
    let result = scope.stoppable(|| stage.apply_paths(paths, options));
    let result = result.map_err(|error| not_applied(error, scope, stage))?;
    Ok(announce(scope, stage, result, stage.info().outcome))
}

/// Says what has landed, whose checks came to `outcome`.
pub(crate) fn announce(
    scope: &Scope,
    stage: &Stage,
    result: stockade_changes::Applied,
    outcome: Option<Outcome>,
) -> Applied {
    let id = stage.id().to_owned();
    if scope.was_stopped() {
        scope.note("the signal came after the last change, so the apply was finished");
    }
    scope.note(format_args!(
        "applied {} to {}",
        count(result.changes.len(), "change"),
        stage.workspace().display()
    ));
    scope.list_all(find::RESCUED, &result.rescued);
    let copies = result.uncommitted.iter().map(|copy| copy.display());
    scope.list_all(
        "the agent set work aside, so your uncommitted versions are kept until you remove them",
        copies,
    );
    scope.list("this part was not checked alone; the checks also saw these changes, which are still staged", &result.remaining);
    scope.list_all("taken by name, and not checked", &result.taken);
    staging::list_withheld(scope, "withheld", &result.withheld);
    scope.list(
        "also changed since staging, which no check saw",
        &result.unchecked,
    );
    if result.taken.is_empty() {
        staging::offer_withheld(scope, stage);
    }
    let candidate = stage.candidate();
    if let Ok(candidate) = &candidate {
        staging::list_moved_heads(scope, candidate);
    }
    if let Ok(commits @ 1..) = candidate.map(|candidate| candidate.commits) {
        scope.note(format_args!(
            "the agent made {}, and only files were applied; `stockade apply {id}` with setting `branch = NAME` keeps commits",
            count(commits, "commit")
        ));
    }
    if stage.info().status == Status::Applied
        && let Err(error) = staging::remove_scratch(stage)
    {
        scope.warning(format_args!(
            "{error}; `stockade discard {id}` frees the space"
        ));
    }
    if stage.info().status == Status::Applied
        && let Ok(Some(stored)) = StoredMission::of(scope, &id)
        && !stored.is_single()
        && stored
            .store
            .read()
            .is_ok_and(|it| it.status() == stockade_mission::Status::Running)
    {
        scope.warning(format_args!(
            "the mission had not closed, and cannot go on without its work; end it with `stockade mission abort {id}`"
        ));
    }
    let doubts = [&result.remaining, &result.taken, &result.unchecked];
    let checked = outcome == Some(Outcome::Passed) && doubts.iter().all(|paths| paths.is_empty());
    Applied {
        id,
        checked,
        result,
    }
}

/// Words the reason why `stage` was not applied, with the next step.
pub(crate) fn not_applied(error: Staging, scope: &Scope, stage: &Stage) -> Error {
    let id = stage.id();
    Error::refused(match error {
        Staging::SavedMeanwhile {
            cause, recovery, ..
        } => {
            let stored = recovery.kept.iter().map(|path| {
                format!("{path:?} was being saved, so it stays as it is, and may hold part of {id}")
            });
            let lines = stored.chain(recovery.rescued.iter().map(ToString::to_string));
            lines.fold(
                not_applied(*cause, scope, stage).to_string(),
                |text, line| format!("{text}\n  - {line}"),
            )
        }
        Staging::Stopped => {
            let message = format!(
                "interrupted, and rolled back: nothing was applied; `stockade apply {id}` starts again"
            );
            return Error::new(ErrorKind::Cancelled, message);
        }
        Staging::NotPassed(status) => match mission::next_command(scope, id) {
            None if status == Status::Sealed => format!(
                "{id} has not been checked as it is now; run `stockade check {id}`, or add setting `unpassed` to take it as it is"
            ),
            None => format!(
                "{id} did not pass (it is {status}); review it with `stockade diff {id}`, and add setting `unpassed` to take it as it is"
            ),
            Some(next) => format!(
                "the mission {id} has not closed; go on with `{next}`, and apply it once `stockade mission close` has passed it"
            ),
        },
        Staging::StageChanged => {
            format!(
                "{id} is no longer the tree that was checked or reviewed; run `stockade check {id}`, then `stockade diff {id}`"
            )
        }
        Staging::Conflict(ref paths)
            if (stage.withheld_edits().iter().flatten()).any(|edit| paths.contains(&edit.path)) =>
        {
            format!(
                "nothing was applied: {error}; a withheld edit is not merged, so read it with `stockade diff {id}` and make it by hand"
            )
        }
        Staging::Conflict(ref paths)
            if (stage.candidate().iter().flat_map(|it| &it.changes))
                .all(|change| !paths.contains(&change.path)) =>
        {
            format!("nothing was applied: {error}; move that away, and apply again")
        }
        Staging::Conflict(ref paths)
            if (stage.blocked_by_ignored().iter().flatten()).any(|path| paths.contains(path)) =>
        {
            format!(
                "nothing was applied: {error}; the work would replace a file of yours that git ignores, as `stockade diff {id}` shows, so move yours away, or take the rest with setting `path`"
            )
        }
        Staging::Conflict(_) => format!(
            "nothing was applied: {error}; use setting `merge` to merge the whole work with your edits, and run its checks on the result"
        ),
        Staging::WorkspaceGone(_) => format!(
            "{error}; if it has moved, name its new place: `stockade apply {id}` with setting `workspace = FOLDER`"
        ),
        Staging::Invalid(why) => why,
        Staging::WrongStatus {
            status: Status::Applied,
            ..
        } => format!("{id} has been applied already"),
        error
            if staging::store(scope)
                .is_ok_and(|store| find::recover(scope, &store, stage.workspace())) =>
        {
            return Error::from(error).context("nothing was applied");
        }
        error => return error.into(),
    })
}
