//! Looking at staged work, and throwing it away.
//!
//! An id may be the start of one of this workspace's. Without an id, it is the latest work of the config's workspace.

use std::io::Write;
use std::path::Path;
use std::path::PathBuf;

use stockade_changes::{Diff, Error as Staging, Outcome, Stage, StageInfo, Status, Store};
use stockade_envguard::Redactor;

use crate::error::{Error, Result, refuse};
use crate::harness::Harness;
use crate::mission::StoredMission;
use crate::scope::Scope;
use crate::staging::{self, find};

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
    /// The changes of staged work. Without an `id`, that of the latest in the config's workspace.
    pub fn diff(&self, id: Option<&str>) -> Result<Diff> {
        self.run(|scope| {
            let diff = sealed(scope, id)?.diff()?;
            if let Some(edit) = diff.withheld_edits.first() {
                scope.note(format_args!("to take a withheld edit, name it: `stockade apply {}` with setting `path = {}`", diff.id, edit.change.path));
            }
            Ok(diff)
        })
    }

    /// Writes them exactly, for `git apply`. The bytes are an agent's, and not safe for a terminal.
    pub fn write_patch(&self, id: Option<&str>, to: impl Write) -> Result<()> {
        self.run(|scope| {
            let stage = sealed(scope, id)?;
            if let Some(path) = stage.filtered_changes().unwrap_or_default().first() {
                scope.warning(format_args!(
                    "`git apply` would skip your filter for {path}, if it has one, and could store it in the clear; land this work with `stockade apply` instead"
                ));
            }
            let here = scope.host.current_dir().strip_prefix(stage.workspace()).unwrap_or(Path::new(""));
            let changes = stage.candidate()?.changes;
            if let Some(change) = changes.iter().find(|it| !it.path.as_path().starts_with(here)) {
                scope.warning(format_args!(
                    "in this folder, `git apply` would skip {} and whatever else lies outside it; run that in {}",
                    change.path,
                    stage.workspace().display()
                ));
            }
            Ok(stage.write_patch(to)?)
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

pub(crate) fn listed(scope: &Scope, everywhere: bool) -> Result<Vec<StageInfo>> {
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
pub(crate) fn sealed(scope: &Scope, id: Option<&str>) -> Result<Stage> {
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
