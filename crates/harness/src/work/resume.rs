//! Taking up a task's staged work again.

use stockade_changes::{Stage, Status};

use super::adopt::adopt;
use super::terms::run_context;
use crate::agent::{home, patterns, started};
use crate::config::Config;
use crate::error::{Result, refuse};
use crate::mission::{Record, Runner, StoredMission, WorkTree};
use crate::scope::Scope;
use crate::settings::Settings;

/// With its own settings, and then those of `later`.
pub(super) fn take_up(stage: Stage, later: &Config, scope: &Scope) -> Result<Runner> {
    let id = stage.id().to_owned();
    if stage.info().status == Status::Applied {
        refuse!("{id} has been applied; start a new run");
    }
    let mut work_tree = WorkTree::Staged(Box::new(stage));
    let stored = match StoredMission::of(scope, &id)? {
        Some(stored) if stored.is_single() => stored,
        Some(_) => refuse!(
            "{id} is a mission with a plan; `stockade mission inspect {id}` says what comes next"
        ),
        None => adopt(&work_tree, later, scope)?,
    };
    let stage = work_tree.staged_mut()?;
    let (runner_lock, mission) = (stored.lock_runner()?, stored.store.read()?);
    let record = Record::of(&mission)?;
    let config = record.config.resume(stage.workspace(), later)?;
    let mut run_context = run_context(Settings::with_checks(&config, scope)?)?;
    run_context.settings.folder = record.folder.clone().into();
    record.require_known_secrets(stage, &run_context)?;
    if stage.info().status == Status::Open {
        home::scrub(scope, stage, &run_context.forbidden.redactor()?)?;
    }
    let (settings, terms) = (&run_context.settings, &run_context.terms);
    stage.allow_runner_edits(terms.allow_runner_edits);
    // A command's work was staged without any.
    let mut runners = patterns::all_anchored("runner", &terms.runner, settings)?;
    runners.extend(started::scripts(settings, &run_context.checks)?);
    stage.add_runners(runners)?;
    Runner::new(runner_lock, stored, run_context, work_tree)
}
