//! The operator's own turn at a mission's tree.

use stockade_mission::{Decision, Mission};
use stockade_verdict::receipt::Visit;
use stockade_verdict::{Digest, NodeRecord, Reason, Turn};

use super::Runner;
use crate::error::Result;
use crate::mission::by_hand::{Errand, Guest};
use crate::mission::record::{Record, add_new};

impl Runner {
    /// Runs `errand` on the tree, and says whether that changed. If not, the work keeps its outcome.
    pub(crate) fn visit(&mut self, take_over: bool, errand: Errand<'_>) -> Result<bool> {
        let run_context = &self.run_context;
        let guest = Guest::new(run_context.settings.clone(), run_context.grants.clone())?;
        let (concluded, before) = (
            self.work_tree.concluded()?,
            self.stored.store.read()?.tree(),
        );
        let readable = run_context.fingerprint(&run_context.readable)?;
        // It is stored first, since this process may be killed.
        self.stored.note(|record| {
            let mut visit = Visit::default();
            visit.changed = true;
            record.run.operator_visits.push(visit);
            record.run.sandboxes.push(guest.confinement(None));
            record.readable = readable;
            add_new(&mut record.writable, run_context.write_grants());
        })?;
        self.stored
            .scope
            .note(format_args!("opening the tree of {}", self.stored.id));
        let stage = self.work_tree.staged_mut()?;
        stage.reopen()?;
        let turn = guest.work(stage, errand);

        let (tree, objections) = self.read_tree(None)?;
        let objections = Vec::from_iter(objections.into_iter().map(|reason| self.redacted(reason)));
        let (changed, is_single) = (tree != before, self.stored.is_single());
        let took_over = turn.as_ref().ok().filter(|_| take_over);
        self.stored.store.update(|mission| {
            if let Some(turn) = took_over {
                stand_in(mission, tree, objections, turn.result.node.clone())?;
            } else if changed {
                if is_single {
                    mission.amend(mission.plan().clone())?;
                }
                mission.observe(tree, objections);
                mission.changed_by_hand();
            }
            Record::change(mission, |record| {
                let run = &mut record.run;
                if let Some(visit) = run.operator_visits.last_mut() {
                    (visit.changed, visit.took_over) = (changed, took_over.is_some());
                }
                if !turn.as_ref().is_err_and(|error| error.in_turn) {
                    run.sandboxes.pop();
                }
                add_new(
                    &mut run.sandboxes,
                    turn.iter().map(|it| guest.confinement(Some(it))),
                );
            })
        })?;
        let kept = concluded.filter(|(earlier, _)| earlier.digest == tree && took_over.is_none());
        if let (Some((_, outcome)), Some(candidate)) = (kept, &self.seen.candidate) {
            self.work_tree.staged_mut()?.conclude(candidate, outcome)?;
        }
        turn.map(|_| changed)
    }
}

/// Records the operator's verdict as the latest turn of a mission's one task.
fn stand_in(
    mission: &mut Mission,
    tree: Digest,
    objections: Vec<Reason>,
    node: NodeRecord,
) -> Result<(), stockade_mission::Error> {
    mission.amend(mission.plan().clone())?;
    let again = mission.plan().tasks().iter().map(|task| task.id.clone());
    mission.decide(None, &Decision::retry(again, ""))?;
    for dispatch in mission.dispatch(1) {
        mission.observe(tree, objections.clone());
        mission.finish(
            &dispatch,
            Turn::new(&dispatch.task().id, tree, node.clone()),
        )?;
    }
    Ok(())
}
