//! A command's staged work as a task, so that checks can judge it.

use stockade_changes::{Status, WithheldReason};
use stockade_mission::Source;
use stockade_verdict::{NodeRecord, Turn, Verdict};

use super::terms::{plan, run_context};
use crate::config::Config;
use crate::error::{Context, Result, refuse};
use crate::mission::{Author, Record, StoredMission, WorkTree};
use crate::scope::Scope;
use crate::staging::find;

const TASK: &str = "Check the work of a command.";

/// Stores a mission whose one turn was that command. Its exit status stands for a verdict.
pub(super) fn adopt(work_tree: &WorkTree, later: &Config, scope: &Scope) -> Result<StoredMission> {
    let stage = work_tree
        .stage()
        .context("only staged work can be checked")?;
    let (id, status) = (stage.id().to_owned(), stage.info().status);
    let has_check = !later.options()?.check.is_empty();
    let origin = find::command_record(stage).and_then(|record| record.origin);
    let Some(origin) = origin.filter(|_| has_check) else {
        return Err(find::has_no_agent(stage));
    };
    if status == Status::Open {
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
    let mut run_context = run_context(&origin.config.resume(stage.workspace(), later)?, scope)?;
    run_context.settings.folder = origin.folder.into();
    let mut record = Record::new(&run_context, origin.config);
    record.run.sandboxes.push(origin.sandbox);
    let plan = plan(&run_context, TASK)?;
    let source = Source::new("the task", TASK);
    let stored =
        StoredMission::store(&run_context, work_tree, Author::Task, record, plan, &source)?;

    let mut node = NodeRecord::default();
    let mut verdict = Verdict::done(format!("The command's work was {status}."));
    verdict.done = status != Status::Failed;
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
