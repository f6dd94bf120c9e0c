//! Handing tasks out, and taking their turns back.

use stockade_verdict::{Digest, Role, Turn};

use super::{Mission, Status, TaskState};
use crate::{Error, Task};

/// The right to take one turn at one task. Give it back to [`Mission::finish`] or [`Mission::release`].
#[derive(Debug, Clone)]
pub struct Dispatch {
    task: Task,
    number: u64,
    after: usize,
    tree: Digest,
    pub(crate) news: Option<String>,
}

impl Dispatch {
    /// What to do.
    pub fn task(&self) -> &Task {
        &self.task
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
        let (workers, others): (Vec<Task>, Vec<Task>) = ready
            .map(|(task, _)| task.clone())
            .partition(|task| task.kind == Role::Work);
        let (mut chosen, room) = match workers.is_empty() {
            true => (others, if self.unobserved { 0 } else { most }),
            false => (workers, most.min(usize::from(self.running.is_empty()))),
        };
        chosen.truncate(room);
        let start = |task: Task| {
            self.dispatches += 1;
            self.unobserved |= task.kind == Role::Work;
            self.running.insert(task.id.clone(), self.dispatches);
            Dispatch {
                news: self.retries.get(&task.id).cloned(),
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
        self.running.remove(id);
        self.retries.remove(id);
        (turn.step, turn.after) = (id.clone(), dispatch.after);
        self.turns.push(turn);
        self.raise(Some(id));
        Ok(())
    }

    /// Takes back a dispatch that gave no turn, as after Ctrl-C. Its task is dispatched again.
    pub fn release(&mut self, dispatch: &Dispatch) {
        self.running.retain(|_, number| *number != dispatch.number);
    }

    /// Takes back every dispatch. Only the holder of the store's runner lock knows that none is live.
    pub(crate) fn release_all(&mut self) {
        self.running.clear();
    }
}
