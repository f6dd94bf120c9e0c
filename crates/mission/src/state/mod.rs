//! A mission's state. Nothing here reads a clock or a file.

mod attention;
mod checks;
mod dispatch;
mod reopen;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use stockade_verdict::{Case, Code, Digest, Reason, Role, Sealed, Step, Turn, Unsealed};

pub use self::attention::{Attention, Decision};
pub use self::checks::CheckRun;
pub use self::dispatch::Dispatch;
use crate::{Error, Plan, PlanTask};

/// A plan, and all that has been observed while carrying it out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mission {
    /// The harness's own data, which is stored with the mission and has no bearing on it.
    pub record: serde_json::Value,
    plan: Plan,
    status: Status,
    /// Each task that a patch took out, and the id of the one that took its place.
    retired: Vec<(PlanTask, Option<String>)>,
    tree: Digest,
    /// A worker may have changed the tree since it was observed.
    unobserved: bool,
    objections: Vec<Reason>,
    turns: Vec<Turn>,
    /// The tasks that must run again, whatever their latest turn, each with what it is to be told.
    retries: BTreeMap<String, String>,
    /// The tasks that are running, each with the number of its dispatch.
    running: BTreeMap<String, u64>,
    /// For a running task, the turn that counts if it is never finished.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    held: BTreeMap<String, Turn>,
    dispatches: u64,
    attention: Vec<Attention>,
    checked: Option<CheckRun>,
}

/// Whether a mission has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It has not.
    Running,
    /// It passed.
    Closed,
    /// It was given up.
    Aborted,
}

/// Where a task stands, on the tree as it is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskState {
    /// Something that it waits for is not cleared.
    Waiting,
    /// It can be dispatched.
    Ready,
    /// It was dispatched, and has not finished.
    Running,
    /// It stands in nothing's way.
    Cleared,
    /// It did not clear, and needs a decision.
    Failed,
    /// A patch put another task in its place.
    Superseded,
    /// A patch took it out.
    Cancelled,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Mission {
    /// A mission that starts from this tree.
    pub fn new(plan: Plan, tree: Digest) -> Self {
        Self {
            record: serde_json::Value::Null,
            plan,
            status: Status::Running,
            retired: Vec::new(),
            tree,
            unobserved: false,
            objections: Vec::new(),
            turns: Vec::new(),
            retries: BTreeMap::new(),
            running: BTreeMap::new(),
            held: BTreeMap::new(),
            dispatches: 0,
            attention: Vec::new(),
            checked: None,
        }
    }

    /// The plan, with every patch so far.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Gives a mission of [one task](Plan::single) a new brief and new terms, even after it has closed.
    /// Its turns still count; a retry that was never dispatched is dropped. If the terms change how a
    /// tree is judged, it must be observed and checked again.
    ///
    /// # Errors
    /// When either plan is of another kind, the mission was aborted, or its task is running.
    pub fn amend(&mut self, plan: Plan) -> Result<(), Error> {
        let why = if !self.plan.is_single() || !plan.is_single() {
            "only a mission of one task can be amended; use a patch"
        } else if self.status == Status::Aborted {
            "the mission is aborted"
        } else if !self.running.is_empty() {
            "the task is running; amend it when it has finished"
        } else {
            if !plan.terms().judges_trees_like(self.plan.terms()) {
                (self.checked, self.unobserved) = (None, true);
            }
            (self.plan, self.status) = (plan, Status::Running);
            self.retries.clear();
            return Ok(());
        };
        Err(Error::Refused(why.into()))
    }

    /// Whether it has ended.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The tree as it was last observed.
    pub fn tree(&self) -> Digest {
        self.tree
    }

    /// Records the tree's digest, and what stands against that tree, such as a frozen path that
    /// changed. Call it after each worker, however that ended: until then nothing is validated or closed.
    ///
    /// The objections take the place of those from before. It is ignored once the mission has closed.
    pub fn observe(&mut self, tree: Digest, objections: Vec<Reason>) {
        if self.status != Status::Closed {
            (self.tree, self.objections, self.unobserved) = (tree, objections, false);
            self.settle_held_worker();
        }
    }

    /// Every task with its state: the live ones in the plan's order, then the retired.
    pub fn tasks(&self) -> Vec<(&PlanTask, TaskState)> {
        let case = self.case();
        let waits = self.plan.prerequisites();
        let tasks = self.plan.tasks();
        let mut states = vec![TaskState::Waiting; tasks.len()];
        for index in self.plan.order().unwrap_or_default() {
            let task = &tasks[index];
            let blockers = case.step_blockers(&case.steps[index]);
            let has = |code| blockers.iter().any(|reason| reason.code == code);
            let free = waits[index]
                .iter()
                .all(|other| states[*other] == TaskState::Cleared);
            states[index] = if task.kind == Role::Gate {
                match self.vetoed(&case, task).is_empty() {
                    true if blockers.is_empty()
                        && task.depends.iter().all(|id| {
                            tasks.iter().zip(&states).any(|(other, state)| {
                                other.id == *id && *state == TaskState::Cleared
                            })
                        }) =>
                    {
                        TaskState::Cleared
                    }
                    true => TaskState::Waiting,
                    false => TaskState::Failed,
                }
            } else if self.running.contains_key(&task.id) {
                TaskState::Running
            } else if self.retries.contains_key(&task.id)
                || has(Code::TaskOpen)
                || has(Code::VerdictStale)
            {
                if free && (!task.is_final() || case.check_blockers().is_empty()) {
                    TaskState::Ready
                } else {
                    TaskState::Waiting
                }
            } else if blockers.is_empty() {
                TaskState::Cleared
            } else {
                TaskState::Failed
            };
        }
        let retired = self.retired.iter().map(|(task, by)| {
            (
                task,
                if by.is_some() {
                    TaskState::Superseded
                } else {
                    TaskState::Cancelled
                },
            )
        });
        tasks.iter().zip(states).chain(retired).collect()
    }

    /// The targets of a task that were failed on this tree.
    fn vetoed(&self, case: &Case, task: &PlanTask) -> Vec<Reason> {
        let blockers = task
            .targets
            .iter()
            .flat_map(|id| case.assertion_blockers(id));
        blockers
            .filter(|reason| reason.code == Code::AssertionFailed)
            .collect()
    }

    /// Whether only the checks, the judges and the reviewer are left.
    pub fn awaits_closing(&self) -> bool {
        let unfinished = |(task, state): &(&PlanTask, TaskState)| match state {
            TaskState::Cleared | TaskState::Superseded | TaskState::Cancelled => false,
            TaskState::Failed if self.plan.is_single() => false,
            _ => !task.is_final(),
        };
        self.status == Status::Running
            && !self.unobserved
            && self.open_attention().next().is_none()
            && !self.tasks().iter().any(unfinished)
    }

    /// The mission as the closure rule sees it. Its `close` says exactly what still blocks closure.
    pub fn case(&self) -> Case {
        let required = self.plan.terms().required();
        let required = self
            .plan
            .assertions()
            .iter()
            .fold(required, |task, assertion| task.target(&assertion.id));
        let mut case = Case::new(required, self.tree);
        case.running = self.status == Status::Running;
        let live = self.plan.tasks().iter().map(|task| (task, false));
        for (task, retired) in live.chain(self.retired.iter().map(|(task, _)| (task, true))) {
            let mut step = Step::new(&task.id, task.kind, &task.targets);
            step.retired = retired;
            case.steps.push(step);
        }
        case.turns.clone_from(&self.turns);
        case.attention = self
            .open_attention()
            .map(|item| format!("attention item {}", item.id))
            .collect();
        if let Some(run) = self.checked.clone() {
            (case.checked_tree, case.checks, case.comparisons) =
                (Some(run.tree), run.checks, run.comparisons);
            case.tests = run.tests;
        }
        case.objections.clone_from(&self.objections);
        let running = self.running.keys().map(|id| (id, "is running"));
        for (id, why) in running.chain(
            self.retries
                .keys()
                .filter(|id| !self.running.contains_key(*id))
                .map(|id| (id, "is to run again")),
        ) {
            case.objections
                .push(Reason::new(Code::TaskOpen, format!("{id} {why}")).about(id));
        }
        if self.unobserved {
            case.objections.push(Reason::new(
                Code::TreeUnverified,
                "a worker may have changed the tree since it was last read",
            ));
        }
        case
    }

    /// Closes the mission, if the closure rule allows it.
    pub fn close(&mut self) -> Result<Sealed, Unsealed> {
        self.case()
            .close()
            .inspect(|_| self.status = Status::Closed)
    }

    /// Gives the mission up, unless it has ended. No turn that finishes later counts.
    pub fn abort(&mut self) {
        if self.status == Status::Running {
            self.status = Status::Aborted;
            self.running.clear();
            self.held.clear();
        }
    }

    /// What it came to, for its receipt. While it is running, this is what closing it now would give.
    pub fn outcome(&self) -> Result<Sealed, Unsealed> {
        let mut case = self.case();
        // A closed mission has not changed since the moment at which it was still running.
        case.running |= self.status == Status::Closed;
        case.close()
    }
}
