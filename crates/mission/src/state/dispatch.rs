//! Handing tasks out, and taking their turns back.

use std::collections::BTreeMap;

use stockade_verdict::{Code, Digest, Fault, FaultKind, NodeRecord, Reason, Role, Turn};

use super::{Mission, Status, TaskState};
use crate::{Error, PlanTask};

/// The right to take one turn at one task. Give it back to [`Mission::finish`] or [`Mission::release`].
#[derive(Debug, Clone)]
pub struct Dispatch {
    task: PlanTask,
    number: u64,
    after: usize,
    tree: Digest,
    retry_prompt: String,
    required: stockade_verdict::Task,
}

impl Dispatch {
    /// What to do.
    pub fn task(&self) -> &PlanTask {
        &self.task
    }

    /// What to build its [`Node`](stockade_verdict::Node) from: its targets, and for a worker the checks.
    pub fn required(&self) -> &stockade_verdict::Task {
        &self.required
    }

    /// What a retry adds to the [prompt](Mission::prompt); empty on a first try. An agent that
    /// reloads its conversation needs only this.
    pub fn retry_prompt(&self) -> &str {
        self.retry_prompt.trim_end()
    }

    /// A number that no other dispatch of the mission has.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The tree to do it on. Only a worker gets the mission's own; any other task gets a copy.
    pub fn tree(&self) -> Digest {
        self.tree
    }
}

impl Mission {
    /// Marks what can start now as running, and returns it: one worker alone, or else up to `most`
    /// other tasks. Nothing starts while an attention item is open. The judges and the reviewer are
    /// ready only once the [checks](Self::record_checks) have passed.
    #[must_use = "these tasks now count as running"]
    pub fn dispatch(&mut self, most: usize) -> Vec<Dispatch> {
        let is_worker = |id: &String| {
            self.plan
                .task(id)
                .is_some_and(|task| task.kind == Role::Work)
        };
        if self.status != Status::Running
            || self.open_attention().next().is_some()
            || self.running.keys().any(is_worker)
        {
            return Vec::new();
        }
        let ready = self
            .tasks()
            .into_iter()
            .filter(|(_, state)| *state == TaskState::Ready);
        let (workers, others): (Vec<PlanTask>, Vec<PlanTask>) = ready
            .map(|(task, _)| task.clone())
            .partition(|task| task.kind == Role::Work);
        let (mut chosen, room) = match workers.is_empty() {
            true => (others, if self.unobserved { 0 } else { most }),
            false => (workers, most.min(usize::from(self.running.is_empty()))),
        };
        chosen.truncate(room);
        let start = |task: PlanTask| {
            self.dispatches += 1;
            self.unobserved |= task.kind == Role::Work;
            self.running.insert(task.id.clone(), self.dispatches);
            let checks = match task.kind {
                Role::Work => self.plan.terms().required(),
                _ => stockade_verdict::Task::new(),
            };
            Dispatch {
                retry_prompt: self.retries.get(&task.id).cloned().unwrap_or_default(),
                required: task
                    .targets
                    .iter()
                    .fold(checks, stockade_verdict::Task::target),
                task,
                number: self.dispatches,
                after: self.turns.len(),
                tree: self.tree,
            }
        };
        chosen.into_iter().map(start).collect()
    }

    /// Records a turn, and opens an attention item if it did not clear its task. For a worker,
    /// [`observe`](Self::observe) the tree first. The turn's `step` and `after` are set from the dispatch.
    ///
    /// # Errors
    /// When the dispatch is no longer live, or the turn was taken on another tree than it should have been.
    pub fn finish(&mut self, dispatch: &Dispatch, mut turn: Turn) -> Result<(), Error> {
        let id = &dispatch.task.id;
        if self.running.get(id) != Some(&dispatch.number) {
            return Err(Error::Refused(format!(
                "this turn at `{id}` is no longer awaited"
            )));
        }
        let expected = if dispatch.task.kind == Role::Work {
            (!self.unobserved).then_some(self.tree)
        } else {
            Some(dispatch.tree)
        };
        if expected.is_none() || turn.tree != expected {
            return Err(Error::Refused(format!(
                "this turn at `{id}` is not about the mission's tree"
            )));
        }
        if dispatch.task.kind == Role::Work && !self.plan.is_single() {
            turn.objections.extend(self.workers_faults());
        }
        self.running.remove(id);
        self.held.remove(id);
        (turn.step, turn.after) = (id.clone(), dispatch.after);
        self.record_turn(turn);
        Ok(())
    }

    /// What stands against a worker's tree is that worker's to mend, before any validator is paid
    /// for. An edit to a runner is the operator's to allow.
    fn workers_faults(&self) -> Vec<Reason> {
        let mut faults = self.objections.clone();
        faults.retain(|reason| reason.code != Code::RunnerEdited);
        faults
    }

    fn record_turn(&mut self, turn: Turn) {
        let id = turn.step.clone();
        self.retries.remove(&id);
        self.turns.push(turn);
        self.open_attention_if_blocked(Some(&id));
    }

    /// Records the turn that counts if this dispatch is taken back and never [finished](Self::finish),
    /// as when its runner is killed. It replaces an earlier one, and is ignored once the dispatch is dead.
    ///
    /// The turn's `step`, `after` and `tree` are set from the dispatch. A worker's tree is the one
    /// that is next [observed](Self::observe).
    pub fn hold(&mut self, dispatch: &Dispatch, mut turn: Turn) {
        let id = &dispatch.task.id;
        if self.running.get(id) == Some(&dispatch.number) {
            (turn.step, turn.after) = (id.clone(), dispatch.after);
            turn.tree = (dispatch.task.kind != Role::Work).then_some(dispatch.tree);
            self.held.insert(id.clone(), turn);
        }
    }

    /// Gives a worker's turn that was only held the tree that has now been observed.
    pub(super) fn settle_held_worker(&mut self) {
        if !self.plan.is_single()
            && self.status == Status::Running
            && let Some(mut turn) = self.turns.pop_if(|turn| turn.tree.is_none())
        {
            let id = turn.step.clone();
            turn.tree = Some(self.tree);
            turn.objections.extend(self.workers_faults());
            self.turns.push(turn);
            if !self.retries.contains_key(&id) {
                self.open_attention_if_blocked(Some(&id));
            }
        }
    }

    /// Takes back a dispatch that gave no turn, as after Ctrl-C. Its task is dispatched again, unless
    /// it is a mission's [only one](crate::Plan::single): that counts as a turn that was interrupted.
    /// A turn that is [held](Self::hold) counts in either case.
    pub fn release(&mut self, dispatch: &Dispatch) {
        self.release_if(|number| number == dispatch.number);
    }

    pub(crate) fn release_if(&mut self, is_dead: impl Fn(u64) -> bool) {
        let (dead, live): (BTreeMap<_, _>, _) = std::mem::take(&mut self.running)
            .into_iter()
            .partition(|(_, number)| is_dead(*number));
        self.running = live;
        for id in dead.into_keys() {
            if let Some(turn) = self.held.remove(&id) {
                self.record_turn(turn);
            } else if self.plan.is_single() {
                // Its checks can run with no further turn, and an earlier verdict must not vouch for this one's tree.
                self.retries.remove(&id);
                let mut turn = Turn::new(id, self.tree, NodeRecord::default());
                (turn.tree, turn.after) = (None, self.turns.len());
                turn.faults
                    .push(Fault::new(FaultKind::Interrupted, "its run was cut short"));
                self.turns.push(turn);
            }
        }
    }
}
