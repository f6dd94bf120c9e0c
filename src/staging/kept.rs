//! Finding kept work, and mending what a killed command left.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use stockade_changes::{Error, Outcome, Recovery, Rescued, Stage, StageInfo, Status, Store};
use stockade_confine::Root;
use stockade_envguard::Redactor;
use stockade_sandbox::Host;

use crate::mission::Kept;
use crate::policy::Settings;
use crate::print;

/// In the records of a stage that `stockade run` made.
const COMMAND: &str = "command.json";

#[derive(Serialize, Deserialize)]
struct CommandRecord {
    format: u32,
    had_secrets: bool,
}

/// The work of every workspace. What is damaged gets a warning.
pub(super) fn all(store: &Store) -> Result<Vec<StageInfo>> {
    for id in store.damaged()? {
        print::warning(format_args!(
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
pub(super) fn complete(store: &Store, host: &Host, start: &str) -> Result<Option<String>> {
    if is_whole_id(start) {
        return Ok(Some(start.to_owned()));
    }
    let mut all = store.list()?;
    let here = staged_workspace(&all, host)?;
    all.retain(|info| Some(&info.workspace) == here.as_ref());
    let ids = all.iter().map(|info| &*info.id);
    let ids: Vec<_> = ids
        .filter(|id| !start.is_empty() && id.starts_with(start))
        .collect();
    match ids[..] {
        [] => Ok(None),
        [id] => Ok(Some(id.to_owned())),
        _ => bail!(
            "{start:?} could be any of {}; give more of it",
            ids.join(", ")
        ),
    }
}

/// The error for a start of an id that none of this workspace's work has.
pub(super) fn not_here(start: &str) -> anyhow::Error {
    anyhow!(
        "there is no staged work with the id {start:?} in this workspace; for that of another, give its whole id from `stockade list --all`"
    )
}

/// Why work that no mission goes with cannot be checked or continued.
pub(crate) fn has_no_agent(stage: &Stage) -> anyhow::Error {
    let id = stage.id();
    if stage.info().status == Status::Open && command_record(stage).is_none() {
        return anyhow!(
            "the run that staged {id} was cut short before it recorded what to run; `stockade discard {id}` removes it"
        );
    }
    anyhow!("{id} was not staged by `stockade agent`, so it has no agent and no checks")
}

/// The whole of the id that was given, else that of this workspace's latest work.
pub(super) fn identify(store: &Store, host: &Host, id: Option<&str>) -> Result<String> {
    if let Some(start) = id {
        return complete(store, host, start)?.ok_or_else(|| not_here(start));
    }
    match staged_workspace(&all(store)?, host)? {
        Some(workspace) => store.latest(workspace).map_err(|error| match error {
            Error::Damaged(_) => anyhow!("the damaged work may be this workspace's latest; discard it, or give an id from `stockade list`"),
            error => error.into(),
        }),
        None => bail!(
            "there is no staged work for {}; `stockade list --all` shows that of other workspaces",
            host.current_dir().display()
        ),
    }
}

/// The nearest folder at or above the current one that has staged work, within the same repository.
pub(super) fn staged_workspace(kept: &[StageInfo], host: &Host) -> Result<Option<PathBuf>> {
    let is_staged = |folder: &&Path| kept.iter().any(|info| info.workspace == *folder);
    let here = host.current_dir().canonicalize()?;
    let nearest = here
        .ancestors()
        .find(|folder| is_staged(folder) || super::is_work_tree(folder));
    Ok(nearest.filter(is_staged).map(Path::to_owned))
}

/// Opens kept work, and holds it against other processes.
pub(crate) fn open(host: &Host, id: Option<&str>) -> Result<Stage> {
    let store = super::store(host)?;
    let id = identify(&store, host, id)?;
    let opened = match store.clone().with_lock_wait(Duration::ZERO).get(&id) {
        Err(Error::Busy(_)) => {
            print::note(format_args!("waiting for the run that is using {id}"));
            store.get(&id)
        }
        opened => opened,
    };
    let stage = opened.map_err(|error| match error {
        Error::Damaged(_) => anyhow!("{error}, with `stockade discard {id}`"),
        error => error.into(),
    })?;
    recover(&store, stage.workspace());
    Ok(stage)
}

/// Opens kept work that has a candidate. That of a killed command gets one now, where that is safe.
pub(super) fn sealed(host: &Host, id: Option<&str>) -> Result<Stage> {
    let mut stage = open(host, id)?;
    if stage.info().status != Status::Open {
        return Ok(stage);
    }
    let id = stage.id().to_owned();
    let cut_short = format!("the run on {id} was cut short before its changes were collected");
    match Kept::of(host, &id)? {
        Some(kept) if kept.is_single() => bail!("{cut_short}; `stockade check {id}` collects them"),
        Some(kept) if kept.is_untouched()? => {
            bail!("no task of {id} has run yet; `stockade mission advance {id}` runs them")
        }
        Some(_) => bail!(
            "{cut_short}; `stockade mission advance {id}` or `stockade mission abort {id}` collects them"
        ),
        None => {}
    }
    let why_not = match command_record(&stage) {
        Some(record) if !record.had_secrets => {
            print::note(format_args!("{cut_short}, so it is inconclusive"));
            let candidate = super::seal(&mut stage, Some(&Redactor::new([])?))?;
            stage.conclude(&candidate, Outcome::Inconclusive)?;
            return Ok(stage);
        }
        Some(_) => "they cannot be searched for the secrets that it had",
        None => "nothing says what secrets it had",
    };
    bail!(
        "{cut_short}, and {why_not}; its unchecked files are in {} until `stockade discard {id}`",
        stage.mounts()?.source.display()
    )
}

/// Keeps what [`sealed`] must know if this command is killed.
pub(super) fn record_command(stage: &Stage, settings: &Settings) -> Result<()> {
    // Only a run with a provider can be lent a login.
    let had_secrets = settings.keys.provider.is_some()
        || !settings
            .env
            .clone()
            .build(&settings.parent)?
            .secrets()
            .is_empty();
    let record = serde_json::to_vec(&CommandRecord {
        format: 1,
        had_secrets,
    })?;
    Ok(Root::open_ambient(stage.records_folder()?)?.write(COMMAND, record)?)
}

fn command_record(stage: &Stage) -> Option<CommandRecord> {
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
pub(super) fn recover(store: &Store, workspace: &Path) -> bool {
    if !workspace.is_dir() {
        return true;
    }
    let recovered = store.recover(workspace);
    let place = workspace.display();
    match &recovered {
        Ok(None) => {}
        Ok(Some(recovery)) if recovery.finished => print::note(format_args!(
            "a `stockade apply` to {place} was cut short after its last change, and is now finished"
        )),
        Ok(Some(recovery)) => {
            print::warning(format_args!(
                "a `stockade apply` to {place} was cut short, and has been rolled back; if you have committed since, see `git status`"
            ));
            show_saved(recovery);
        }
        // The lock's holder is at work, and mends the checkout itself.
        Err(Error::Stopped) => {}
        Err(error) => print::warning(format_args!(
            "{place} may hold part of a `stockade apply`, which cannot be rolled back: {error}"
        )),
    }
    recovered.is_ok()
}

/// Says what a rollback did with the files that the operator had saved.
fn show_saved(recovery: &Recovery) {
    let kept: Vec<_> = recovery.kept.iter().map(|path| path.display()).collect();
    super::list("changed since, so left as they are", &kept);
    show_rescued(&recovery.rescued);
}

/// Lists every one, since nothing else will.
pub(super) fn show_rescued(rescued: &[Rescued]) {
    if !rescued.is_empty() {
        print::list(
            "kept until you remove it",
            rescued.iter().map(ToString::to_string),
        );
    }
}
