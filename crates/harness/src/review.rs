//! Looking at staged work, and taking it or leaving it.
//!
//! An id may be the start of one of this workspace's. Without an id, it is the latest work of the config's workspace.

use std::io::Write;
use std::path::PathBuf;

use stockade_changes::{
    ApplyOptions, Diff, Error as Staging, Outcome, Stage, StageInfo, Status, Store,
};
use stockade_envguard::Redactor;

use crate::error::{Error, ErrorKind, Result, refuse};
use crate::harness::Harness;
use crate::mission::{self, StoredMission};
use crate::scope::{Scope, count};
use crate::staging::{self, find};

/// Work that has been written to its checkout.
#[derive(Debug)]
#[non_exhaustive]
pub struct Applied {
    /// The work's id.
    pub id: String,
    /// What was written, and what was not.
    pub result: stockade_changes::Applied,
}

/// What came of discarding.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Discarded {
    /// The ids of what is gone.
    pub ids: Vec<String>,
    /// Why the rest is not. One that resists is no reason to keep the others.
    pub failures: Vec<Error>,
}

impl Harness {
    /// The staged work of the config's workspace, or of every workspace, newest first.
    pub fn list(&self, everywhere: bool) -> Result<Vec<StageInfo>> {
        self.run(|scope| listed(scope, everywhere))
    }

    /// The changes of staged work. Without an `id`, that of the latest in the config's workspace.
    pub fn diff(&self, id: Option<&str>) -> Result<Diff> {
        self.run(|scope| Ok(sealed(scope, id)?.diff()?))
    }

    /// Writes them exactly, for `git apply`. The bytes are an agent's, and not safe for a terminal.
    pub fn write_patch(&self, id: Option<&str>, to: impl Write) -> Result<()> {
        self.run(|scope| Ok(sealed(scope, id)?.write_patch(to)?))
    }

    /// Writes staged work to its checkout, all or nothing. Cancelling rolls it back.
    pub fn apply(&self, id: Option<&str>, options: ApplyOptions) -> Result<Applied> {
        self.run(|scope| {
            staging::store(scope)?.check_writable()?;
            let mut stage = sealed(scope, id).map_err(|error| match error.kind() {
                ErrorKind::Cancelled => {
                    Error::new(error.kind(), "interrupted; nothing was applied")
                }
                _ => error,
            })?;
            apply(scope, &mut stage, options)
        })
    }

    /// Removes the staged work with these ids, or with none the latest. Receipts stay.
    pub fn discard(&self, ids: &[impl AsRef<str>]) -> Result<Discarded> {
        self.run(|scope| {
            let store = staging::store(scope)?;
            store.check_writable()?;
            if ids.is_empty() {
                return discard_each(
                    scope,
                    &store,
                    &[find::identify(&store, scope, None)?],
                    false,
                );
            }
            let whole = |start: &str| match find::complete(&store, scope, start)? {
                Some(id) => Ok(id),
                None => StoredMission::complete(scope, start)?.ok_or_else(|| find::not_here(start)),
            };
            let ids = ids
                .iter()
                .map(|start| whole(start.as_ref()))
                .collect::<Result<Vec<_>>>()?;
            discard_each(scope, &store, &ids, true)
        })
    }

    /// Removes all the staged work of the config's workspace, and whatever killed runs left.
    pub fn discard_all(&self) -> Result<Discarded> {
        self.run(|scope| {
            let store = staging::store(scope)?;
            store.check_writable()?;
            let staged = listed(scope, false)?.into_iter().map(|info| info.id);
            let discarded = discard_each(
                scope,
                &store,
                &Vec::from_iter(staged.chain(StoredMission::abandoned(scope)?)),
                false,
            )?;
            store.remove_unfinished()?;
            StoredMission::remove_unfinished(scope)?;
            Ok(discarded)
        })
    }
}

pub(crate) fn apply(scope: &Scope, stage: &mut Stage, options: ApplyOptions) -> Result<Applied> {
    let id = stage.id().to_owned();
    let result = scope.stoppable(|| stage.apply(options));
    let result = result.map_err(|error| not_applied(error, scope, stage))?;
    if scope.was_stopped() {
        scope.note("the signal came after the last change, so the apply was finished");
    }
    scope.note(format_args!(
        "applied {} to {}",
        count(result.changes.len(), "change"),
        stage.workspace().display()
    ));
    scope.list_all(find::RESCUED, &result.rescued);
    staging::list_withheld(scope, "withheld", &result.withheld);
    scope.list(
        "also changed since staging, which no check saw",
        &result.unchecked,
    );
    if let Err(error) = staging::remove_scratch(stage) {
        scope.warning(format_args!(
            "{error}; `stockade discard {id}` frees the space"
        ));
    }
    Ok(Applied { id, result })
}

/// Words the reason why `stage` was not applied, with the next step.
fn not_applied(error: Staging, scope: &Scope, stage: &Stage) -> Error {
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
        Staging::Conflict(_) => format!(
            "nothing was applied: {error} (`stockade diff {id}` gives it, with setting `patch`)"
        ),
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

/// With `must_exist`, work that is gone already is a failure.
pub(crate) fn discard_each(
    scope: &Scope,
    store: &Store,
    ids: &[String],
    must_exist: bool,
) -> Result<Discarded> {
    let (all, mut discarded) = (store.list()?, Discarded::default());
    for id in ids {
        if let Some(info) = all.iter().find(|info| info.id == *id) {
            find::recover(scope, store, &info.workspace);
        }
        match discard(scope, store, id) {
            Ok(true) => {
                scope.note(format_args!("discarded {id}"));
                discarded.ids.push(id.clone());
            }
            // Another process came first.
            Ok(false) if !must_exist => {}
            Ok(false) => discarded
                .failures
                .push(Staging::NoSuchStage(format!("with the id {id:?}")).into()),
            Err(error) => discarded.failures.push(error),
        }
    }
    Ok(discarded)
}

/// Removes staged work and its run's logs, and says whether there was either.
fn discard(scope: &Scope, store: &Store, id: &str) -> Result<bool> {
    let rescued: Vec<PathBuf> = match store.discard(id) {
        Ok(rescued) => rescued,
        Err(Staging::NoSuchStage(_)) => return StoredMission::discard(scope, id),
        Err(error) => return Err(error.into()),
    };
    let title = "written to after `stockade apply` had replaced it, so kept until you remove it";
    scope.list_all(title, rescued.iter().map(|path| path.display()));
    StoredMission::discard(scope, id).map(|_| true)
}

fn listed(scope: &Scope, everywhere: bool) -> Result<Vec<StageInfo>> {
    let store = staging::store(scope)?;
    let mut all = find::all(scope, &store)?;
    let here = find::staged_workspace(&all, scope)?;
    if let Some(here) = &here {
        find::recover(scope, &store, here);
    }
    all.retain(|info| everywhere || Some(&info.workspace) == here.as_ref());
    Ok(all)
}

/// Opens kept work that has a candidate. That of a killed command gets one now, where that is safe.
fn sealed(scope: &Scope, id: Option<&str>) -> Result<Stage> {
    let mut stage = find::open(scope, id)?;
    if stage.info().status != Status::Open {
        return Ok(stage);
    }
    let id = stage.id().to_owned();
    let cut_short = format!("the run on {id} was cut short before its changes were collected");
    match StoredMission::of(scope, &id)? {
        Some(stored) if stored.is_single() => {
            refuse!("{cut_short}; `stockade check {id}` collects them")
        }
        Some(stored) if stored.is_untouched()? => {
            refuse!("no task of {id} has run yet; `stockade mission advance {id}` runs them")
        }
        Some(_) => refuse!(
            "{cut_short}; `stockade mission advance {id}` or `stockade mission abort {id}` collects them"
        ),
        None => {}
    }
    let why_not = match find::command_record(&stage) {
        Some(record) if !record.had_secrets => {
            scope.note(format_args!("{cut_short}, so it is inconclusive"));
            let candidate = staging::seal(scope, &mut stage, Some(&Redactor::new([])?))?;
            stage.conclude(&candidate, Outcome::Inconclusive)?;
            return Ok(stage);
        }
        Some(_) => "they cannot be searched for the secrets that it had",
        None => "nothing says what secrets it had",
    };
    refuse!(
        "{cut_short}, and {why_not}; its unchecked files are in {} until `stockade discard {id}`",
        stage.mounts()?.source.display()
    )
}
