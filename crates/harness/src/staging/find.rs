//! Finding kept work, and mending what a killed command left.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_changes::{Error as Staging, Recovery, Stage, StageInfo, Status, Store};
use stockade_confine::Root;
use stockade_verdict::receipt::Confinement;

use crate::config::SavedConfig;
use crate::error::{Context, Error, Result, refuse};
use crate::event::Event;
use crate::scope::Scope;
use crate::settings::Settings;

/// The title of the list of files that an apply could not put back.
pub(crate) const RESCUED: &str = "kept until you remove it";
/// In the records of a stage that `stockade run` made.
const COMMAND: &str = "command.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct CommandRecord {
    format: u32,
    pub(crate) had_secrets: bool,
    /// Format 1 began without it.
    #[serde(default)]
    pub(crate) origin: Option<CommandOrigin>,
}

/// How a command made its stage, for a receipt that later checks may earn.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommandOrigin {
    pub(crate) config: SavedConfig,
    pub(crate) folder: OsString,
    pub(crate) sandbox: Confinement,
    /// Whether it exited with 0. Its work can still fail, by an objection.
    #[serde(default)]
    pub(crate) succeeded: bool,
}

/// The state folder's staged work. Long operations on it report their progress.
pub(crate) fn store(scope: &Scope) -> Result<Store> {
    let folder = scope.state_folder()?;
    let store = Store::open(&folder)
        .map_err(|error| crate::paths::blame(&folder, error))
        .context("cannot use the state folder; set STOCKADE_HOME to one that you can write")?;
    let observer = scope.observer.clone();
    Ok(store
        .with_stop(scope.stop_flag().clone())
        .with_progress(move |progress| observer.event(Event::Progress(progress))))
}

/// Whether git takes this folder for the top of a work tree.
pub(crate) fn is_work_tree(folder: &Path) -> bool {
    stockade_git::Folders::of(folder).is_ok_and(|found| found.is_some())
}

/// The work of every workspace. What is damaged gets a warning.
pub(crate) fn all(scope: &Scope, store: &Store) -> Result<Vec<StageInfo>> {
    for id in store.damaged()? {
        scope.warning(format_args!(
            "{id} is damaged or was staged by another version; `stockade discard {id}` removes it"
        ));
    }
    Ok(store.list()?)
}

/// Whether this is a whole id. Only that reaches the work of another workspace.
pub(crate) fn is_whole_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The id of this workspace's work that starts so, if there is any.
pub(crate) fn complete(store: &Store, scope: &Scope, start: &str) -> Result<Option<String>> {
    if is_whole_id(start) {
        return Ok(Some(start.to_owned()));
    }
    let mut all = store.list()?;
    let here = staged_workspace(&all, scope)?;
    all.retain(|info| Some(&info.workspace) == here.as_ref());
    let ids = all.iter().map(|info| &*info.id);
    let ids: Vec<_> = ids
        .filter(|id| !start.is_empty() && id.starts_with(start))
        .collect();
    match ids[..] {
        [] => Ok(None),
        [id] => Ok(Some(id.to_owned())),
        _ => refuse!(
            "{start:?} could be any of {}; give more of it",
            ids.join(", ")
        ),
    }
}

/// The error for a start of an id that none of this workspace's work has.
pub(crate) fn not_here(start: &str) -> Error {
    Error::refused(format!(
        "there is no staged work with the id {start:?} in this workspace; for that of another, give its whole id, which `stockade list` shows with setting `all`"
    ))
}

/// Why work that no mission goes with cannot be checked or continued.
pub(crate) fn has_no_agent(stage: &Stage) -> Error {
    let id = stage.id();
    if stage.info().status == Status::Open && command_record(stage).is_none() {
        return Error::refused(format!(
            "the run that staged {id} was cut short before it recorded what to run; `stockade discard {id}` removes it"
        ));
    }
    let hint = match command_record(stage).and_then(|record| record.origin) {
        Some(_) => format!("; give `stockade check {id}` a setting `check`"),
        None => String::new(),
    };
    Error::refused(format!(
        "{id} was not staged by `stockade agent`, so it has no agent and no checks{hint}"
    ))
}

/// The whole of the id that was given, else that of this workspace's latest work.
pub(crate) fn identify(store: &Store, scope: &Scope, id: Option<&str>) -> Result<String> {
    if let Some(start) = id {
        return complete(store, scope, start)?.ok_or_else(|| not_here(start));
    }
    match staged_workspace(&all(scope, store)?, scope)? {
        Some(workspace) => store.latest(workspace).map_err(|error| match error {
            Staging::Damaged(_) => Error::refused("the damaged work may be this workspace's latest; discard it, or give an id from `stockade list`"),
            error => error.into(),
        }),
        None => {
            let moved = store.list()?.into_iter().find(|info| info.status != Status::Applied && !info.workspace.is_dir());
            let hint = moved.map(|StageInfo { id, workspace, .. }| {
                format!(". If this was {}, give `stockade apply {id}` setting `workspace = .`", workspace.display())
            });
            refuse!(
                "there is no staged work for {}; `stockade list` with setting `all` shows that of other workspaces{}",
                scope.here.display(),
                hint.unwrap_or_default()
            )
        }
    }
}

/// The nearest folder at or above the current one that has staged work, within the same repository.
pub(crate) fn staged_workspace(kept: &[StageInfo], scope: &Scope) -> Result<Option<PathBuf>> {
    let is_staged = |folder: &&Path| kept.iter().any(|info| info.workspace == *folder);
    let here = scope.here.canonicalize()?;
    let nearest = here
        .ancestors()
        .find(|folder| is_staged(folder) || is_work_tree(folder));
    Ok(nearest.filter(is_staged).map(Path::to_owned))
}

/// Opens kept work, and holds it against other processes.
pub(crate) fn open(scope: &Scope, id: Option<&str>) -> Result<Stage> {
    let store = store(scope)?;
    let id = identify(&store, scope, id)?;
    if store.is_in_use(&id) {
        scope.note(format_args!("waiting for the run that is using {id}"));
    }
    let stage = store.get(&id).map_err(|error| match error {
        Staging::Damaged(_) => Error::refused(format!("{error}, with `stockade discard {id}`")),
        Staging::Busy(_) => Error::refused(format!(
            "{id} is locked by another run, or is still open in this program; close it, or try again when that run ends"
        )),
        error => error.into(),
    })?;
    recover(scope, &store, stage.workspace());
    Ok(stage)
}

/// Keeps what a later call must know if this command is killed.
pub(crate) fn record_command(
    stage: &Stage,
    settings: &Settings,
    origin: CommandOrigin,
) -> Result<()> {
    // Only a run with a provider can be lent a login.
    let had_secrets = settings.options.provider.is_some()
        || !settings
            .env
            .clone()
            .build(&settings.parent)?
            .secrets()
            .is_empty();
    let record = serde_json::to_vec(&CommandRecord {
        format: 1,
        had_secrets,
        origin: Some(origin),
    })?;
    Ok(Root::open_ambient(stage.records_folder()?)?.write(COMMAND, record)?)
}

/// Adds the hosts that answers allowed while the command ran, and whether it succeeded.
pub(crate) fn record_end(stage: &Stage, hosts: Vec<String>, succeeded: bool) -> Result<()> {
    let Some(mut record) = command_record(stage) else {
        return Ok(());
    };
    if let Some(origin) = &mut record.origin {
        origin.sandbox.hosts.extend(hosts);
        origin.succeeded = succeeded;
    }
    let record = serde_json::to_vec(&record)?;
    Ok(Root::open_ambient(stage.records_folder()?)?.write(COMMAND, record)?)
}

pub(crate) fn command_record(stage: &Stage) -> Option<CommandRecord> {
    let bytes = Root::open_ambient(stage.records_folder().ok()?)
        .ok()?
        .read(COMMAND)
        .ok()?;
    serde_json::from_slice::<CommandRecord>(&bytes)
        .ok()
        .filter(|record| record.format == 1)
}

/// Rolls back an `apply` that was cut short, and says whether the checkout is now free of one.
/// A failure is only a warning: staging and applying refuse by themselves, and the rest must stay usable.
pub(crate) fn recover(scope: &Scope, store: &Store, workspace: &Path) -> bool {
    if !workspace.is_dir() {
        return true;
    }
    let recovered = store.recover(workspace);
    let place = workspace.display();
    match &recovered {
        Ok(None) => {}
        Ok(Some(recovery)) if recovery.finished => scope.note(format_args!(
            "a `stockade apply` to {place} was cut short after its last change, and is now finished"
        )),
        Ok(Some(recovery)) => {
            scope.warning(format_args!(
                "a `stockade apply` to {place} was cut short, and has been rolled back; if you have committed since, see `git status`"
            ));
            show_saved(scope, recovery);
        }
        // The lock's holder is at work, and mends the checkout itself.
        Err(Staging::Stopped) => {}
        Err(error) => scope.warning(format_args!(
            "{place} may hold part of a `stockade apply`, which cannot be rolled back: {error}"
        )),
    }
    recovered.is_ok()
}

/// Says what a rollback did with the files that the operator had saved.
fn show_saved(scope: &Scope, recovery: &Recovery) {
    let kept: Vec<_> = recovery.kept.iter().map(|path| path.display()).collect();
    scope.list("changed since, so left as they are", &kept);
    scope.list_all(RESCUED, &recovery.rescued);
}
