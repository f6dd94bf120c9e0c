//! A command's staged work as a task, so that checks can judge it.

use stockade_changes::{Candidate, Stage, Status, WithheldReason};
use stockade_confine::Root;
use stockade_mission::Source;
use stockade_verdict::receipt::{Confinement, Visit};
use stockade_verdict::{NodeRecord, Turn, Verdict};

use super::terms::{plan, run_context};
use crate::config::Config;
use crate::error::{Context, Result, refuse};
use crate::mission::{Author, Record, StoredMission, WorkTree};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::staging::find;

const TASK: &str = "Check the work of a command.";
/// In the records of a command's stage, until it is a task.
const VISITS: &str = "visits.json";

/// Stores a mission whose one turn was that command. Its exit status stands for a verdict.
pub(super) fn adopt(work_tree: &WorkTree, later: &Config, scope: &Scope) -> Result<StoredMission> {
    let stage = work_tree
        .stage()
        .context("only staged work can be checked")?;
    let (id, status) = (stage.id().to_owned(), stage.info().status);
    let has_check = !later.options()?.check.is_empty();
    let origin = find::command_record(stage).and_then(|record| record.origin);
    let origin = origin.filter(|origin| has_check || origin.config.has_from_file("check"));
    let Some(mut origin) = origin else {
        return Err(find::has_no_agent(stage));
    };
    let candidate = collected(stage)?;
    if origin.config.has_from_file("check-file") {
        refuse!(
            "{id} was staged by a command, so it lacks the `check-file` that your settings name; do the work with `stockade agent`, or run the command with setting `no-config`"
        );
    }
    // The command used the operator's own ignored folders, and so do its checks.
    if origin.config.has_from_file("setup") {
        scope.note("a file's `setup` does not run for a command's work, so the checks see your own ignored folders");
    }
    origin
        .config
        .forget_from_files(&["setup", "setup-host", "setup-network"]);
    let config = origin.config.resume(stage.workspace(), later)?;
    let mut run_context = run_context(Settings::with_checks(&config, scope)?)?;
    if !origin.config.starts_at_top {
        run_context.settings.folder = origin.folder.into();
    }
    let mut record = Record::new(&run_context, origin.config);
    record.run.sandboxes.push(origin.sandbox);
    for (visit, sandbox) in visits(stage)? {
        record.run.operator_visits.push(visit);
        record.run.sandboxes.push(sandbox);
    }
    let plan = plan(&run_context, TASK)?;
    let source = Source::new("the task", TASK);
    let stored =
        StoredMission::store(&run_context, work_tree, Author::Task, record, plan, &source)?;

    let mut node = NodeRecord::default();
    let mut verdict = Verdict::done(format!("The command's work was {status}."));
    verdict.done = origin.succeeded || status != Status::Failed;
    node.verdict = Some(verdict);
    let dispatch = stored
        .store
        .update(|mission| Ok(mission.dispatch(1).pop()))?;
    let dispatch = dispatch.context("the command has no task")?;
    stored.store.update(|mission| {
        mission.observe(candidate.digest, Vec::new());
        mission.finish(
            &dispatch,
            Turn::new(&dispatch.task().id, candidate.digest, node),
        )
    })?;
    Ok(stored)
}

/// The candidate of a command's work, if its tree is fit to be collected again.
pub(super) fn collected(stage: &Stage) -> Result<Candidate> {
    let id = stage.id();
    if stage.info().status == Status::Open {
        refuse!("the command that staged {id} was cut short; run it again");
    }
    let candidate = stage.candidate()?;
    // Collecting the tree again would let them through, if a secret's value has changed since.
    let mut withheld = candidate.withheld.iter().map(|withheld| withheld.reason);
    if withheld.any(|reason| matches!(reason, WithheldReason::Secret | WithheldReason::Unscanned)) {
        refuse!(
            "{id} has changes that hold a secret or could not be searched for one, so it cannot pass; run the command again"
        );
    }
    Ok(candidate)
}

/// Each time that the operator has been in a command's work, and what confined that.
pub(super) fn visits(stage: &Stage) -> Result<Vec<(Visit, Confinement)>> {
    let records = Root::open_ambient(stage.records_folder()?)?;
    if !records.exists(VISITS)? {
        return Ok(Vec::new());
    }
    Ok(serde_json::from_slice(&records.read(VISITS)?)?)
}

pub(super) fn keep_visits(stage: &Stage, visits: &[(Visit, Confinement)]) -> Result<()> {
    let records = Root::open_ambient(stage.records_folder()?)?;
    Ok(records.write(VISITS, serde_json::to_vec(visits)?)?)
}
