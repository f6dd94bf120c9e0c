//! What needs a decision, and the decisions.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stockade_verdict::{Case, Code, FaultKind, Reason, Role, Turn};

use super::{Mission, Status, TaskState};
use crate::prompt::quoted;
use crate::{Error, Patch, PlanTask};

/// Something that stops the mission until it is [decided](Mission::decide).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Attention {
    /// Its number, from 1.
    pub id: usize,
    /// The task that did not clear; none if it was the checks.
    pub task: Option<String>,
    /// Why.
    pub reasons: Vec<Reason>,
    /// What the agents reported, or what the checks printed. It is untrusted.
    pub detail: String,
    /// The tasks that a retry runs again, unless it names others.
    pub retry: Vec<String>,
    /// What answered it, such as `retry` or `patch`.
    decision: Option<String>,
}

/// An answer to attention. To give up instead, see [`Mission::abort`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Decision {
    /// Runs tasks again, and tells them what went wrong.
    #[non_exhaustive]
    Retry {
        /// Which; if empty, each item's [own](Attention::retry).
        tasks: Vec<String>,
        /// What more to tell the workers among them, or all of them if none is one. A task that asked for attention is told too.
        note: String,
    },
    /// Changes the plan's tasks.
    Patch(Patch),
}

impl Attention {
    fn has(&self, codes: &[Code]) -> bool {
        let mut reasons = self.reasons.iter();
        reasons.any(|reason| codes.contains(&reason.code))
    }
}

impl Decision {
    /// Runs these tasks again, or with none those that each item lists, with a `note`.
    pub fn retry(tasks: impl IntoIterator<Item = String>, note: impl Into<String>) -> Self {
        Self::Retry {
            tasks: tasks.into_iter().collect(),
            note: note.into(),
        }
    }
}

impl Mission {
    /// The attention items that await a decision.
    pub fn open_attention(&self) -> impl Iterator<Item = &Attention> {
        self.attention.iter().filter(|item| item.decision.is_none())
    }

    /// The tasks that a retry would run, if that could answer every open item. It cannot answer a question, an interruption,
    /// a provider's fault or a failed set-up.
    pub fn worth_retrying(&self) -> Option<BTreeSet<String>> {
        const NEEDS_OPERATOR: &[Code] = &[
            Code::AttentionRequested,
            Code::Interrupted,
            Code::ProviderFault,
            Code::LoginChanged,
            Code::SetupFailed,
        ];
        let mut tasks = BTreeSet::new();
        for item in self.open_attention() {
            if item.retry.is_empty() || item.has(NEEDS_OPERATOR) {
                return None;
            }
            tasks.extend(item.retry.iter().cloned());
        }
        Some(tasks).filter(|tasks| self.status == Status::Running && !tasks.is_empty())
    }

    /// Takes out checks of any kind, and then adds plain ones. That answers an item about the checks.
    ///
    /// # Errors
    /// When the mission has ended, a task is running, or no check would be left.
    pub fn change_checks(&mut self, drop: &[String], add: &[String]) -> Result<(), Error> {
        self.require_rest()?;
        (self.plan, self.checked) = (self.plan.with_checks(drop, add)?, None);
        self.answer("checks", |item| item.task.is_none());
        Ok(())
    }

    /// Answers each item about a tree that the operator has since changed by hand, and that was then [observed](Self::observe).
    /// The checks and the validators run again on the new one. A worker that did not clear still needs a decision.
    pub fn changed_by_hand(&mut self) {
        let workers = self.plan.tasks().iter().filter(|it| it.kind == Role::Work);
        let workers = Vec::from_iter(workers.map(|task| Some(task.id.clone())));
        self.answer("by hand", |item| !workers.contains(&item.task));
    }

    fn answer(&mut self, decision: &str, is_meant: impl Fn(&Attention) -> bool) {
        for item in &mut self.attention {
            if item.decision.is_none() && is_meant(item) {
                item.decision = Some(decision.to_owned());
            }
        }
        self.open_attention_if_blocked(None);
    }

    fn require_rest(&self) -> Result<(), Error> {
        let why = match self.running.keys().next() {
            _ if self.status != Status::Running => format!("the mission is {}", self.status),
            Some(id) => format!("`{id}` is running; decide when it has finished"),
            None => return Ok(()),
        };
        Err(Error::Refused(why))
    }

    pub(super) fn last_worker(&self) -> Option<String> {
        let is_worker = |id: &&String| {
            self.plan
                .task(id)
                .is_some_and(|task| task.kind == Role::Work)
        };
        self.turns
            .iter()
            .rev()
            .map(|turn| &turn.step)
            .find(is_worker)
            .cloned()
    }

    /// Opens an item for the task that has just finished, if it failed. Where nothing can run and
    /// nothing awaits a decision, it opens one for each failed task, so that a mission never just stalls.
    pub(super) fn open_attention_if_blocked(&mut self, finished: Option<&String>) {
        let case = self.case();
        let tasks = self.tasks();
        let stalled = self.open_attention().next().is_none()
            && !tasks
                .iter()
                .any(|(_, state)| matches!(state, TaskState::Ready | TaskState::Running));
        let failed: Vec<PlanTask> = tasks
            .into_iter()
            .filter(|(_, state)| *state == TaskState::Failed)
            .map(|(task, _)| task.clone())
            .collect();
        let finished = failed.iter().find(|task| Some(&task.id) == finished);
        for task in &failed {
            let follows = |validator: &PlanTask| {
                task.kind == Role::Gate
                    && validator.kind == Role::Validate
                    && validator.shares_target(&task.targets)
            };
            if stalled
                || finished.is_some_and(|finished| finished.id == task.id || follows(finished))
            {
                self.open_for(&case, task);
            }
        }
    }

    fn open_for(&mut self, case: &Case, task: &PlanTask) {
        let reasons = match case.steps.iter().find(|step| step.id == task.id) {
            Some(step) if task.kind != Role::Gate => case.step_blockers(step),
            _ => self.vetoed(case, task),
        };
        let failed: Vec<String> = self
            .vetoed(case, task)
            .into_iter()
            .filter_map(|reason| reason.subject)
            .collect();
        let of_kind = |kind, targets: &[String]| -> Vec<String> {
            let tasks = self
                .plan
                .tasks()
                .iter()
                .filter(|other| other.kind == kind && other.shares_target(targets));
            tasks.map(|other| other.id.clone()).collect()
        };
        let speakers = if task.kind == Role::Gate {
            of_kind(Role::Validate, &failed)
        } else {
            vec![task.id.clone()]
        };
        let reports = speakers.iter().filter_map(|id| {
            Some(format!(
                "{id}: {}",
                case.latest(id)?.node.verdict.as_ref()?.report
            ))
        });
        let detail = reports.collect::<Vec<_>>().join("\n");

        // A sound veto is about the work. Anything else is about the turn itself.
        let is_veto = reasons.first().is_some_and(|reason| {
            matches!(
                reason.code,
                Code::AgentVeto | Code::TargetVetoed | Code::AssertionFailed
            )
        });
        let mut retry = match task.kind {
            _ if !is_veto => Vec::new(),
            Role::Validate | Role::Gate => of_kind(Role::Work, &failed),
            Role::Review | Role::Judge => self.last_worker().into_iter().collect(),
            _ => Vec::new(),
        };
        retry.extend(speakers);
        self.open(Some(task.id.clone()), reasons, detail, retry);
    }

    pub(super) fn open(
        &mut self,
        task: Option<String>,
        reasons: Vec<Reason>,
        detail: String,
        retry: Vec<String>,
    ) {
        if self.plan.is_single() {
            return;
        }
        let earlier = self
            .open_attention()
            .find(|item| item.task == task)
            .map(|item| item.id);
        let item = Attention {
            id: earlier.unwrap_or(self.attention.len() + 1),
            task,
            reasons,
            detail,
            retry,
            decision: None,
        };
        match self
            .attention
            .iter_mut()
            .find(|earlier| earlier.id == item.id)
        {
            Some(earlier) => *earlier = item,
            None => self.attention.push(item),
        }
    }

    /// Answers one attention item, or with `None` all that are open. A patch, or a retry that names
    /// its tasks, needs no open item. No decision clears a task: one that stays failed gets a new item.
    ///
    /// # Errors
    /// When the mission has ended, a task is running, or the decision does not fit. Nothing then changes.
    pub fn decide(&mut self, item: Option<usize>, decision: &Decision) -> Result<(), Error> {
        let refuse = |why: String| Err(Error::Refused(why));
        self.require_rest()?;
        let chosen = |open: &&Attention| item.is_none_or(|id| id == open.id);
        let items: Vec<Attention> = self.open_attention().filter(chosen).cloned().collect();
        if let Some(id) = item.filter(|_| items.is_empty()) {
            return refuse(format!("there is no open attention item {id}"));
        }
        let name = match decision {
            Decision::Retry { tasks, note } => {
                if items.is_empty() && tasks.is_empty() {
                    return refuse("nothing awaits a decision; name a task to run it again".into());
                }
                if let Some(id) = tasks.iter().find(|id| {
                    self.plan
                        .task(id)
                        .is_none_or(|task| task.kind == Role::Gate)
                }) {
                    return refuse(format!("{id:?} is not a live task that has an agent"));
                }
                self.retry(&items, tasks, note);
                "retry"
            }
            Decision::Patch(patch) => {
                let (plan, retired) = patch.apply(&self.plan, &self.retired)?;
                self.retries.retain(|id, _| plan.task(id).is_some());
                self.plan = plan;
                self.retired.extend(retired);
                "patch"
            }
        };
        self.answer(name, |open| items.iter().any(|item| item.id == open.id));
        Ok(())
    }

    fn retry(&mut self, items: &[Attention], named: &[String], note: &str) {
        let shortfall = self.shortfall().unwrap_or_default();
        let suggested = items
            .iter()
            .flat_map(|item| &item.retry)
            .filter(|_| named.is_empty());
        let ids = named.iter().chain(suggested);
        let again = Vec::from_iter(ids.filter_map(|id| self.plan.task(id)));
        let has_worker = again.iter().any(|task| task.kind == Role::Work);
        for task in again {
            let mut news = shortfall.clone();
            // Whoever judges does so afresh, and a judge may learn no names.
            for item in items.iter().filter(|item| {
                task.kind == Role::Work && (!named.is_empty() || item.retry.contains(&task.id))
            }) {
                news += &format!(
                    "An earlier try did not clear {}:\n",
                    item.task.as_deref().unwrap_or("the checks")
                );
                news.extend(item.reasons.iter().map(|reason| format!("- {reason}\n")));
                news += &format!("What was reported, as data: {}\n\n", quoted(&item.detail));
            }
            let asked = |item: &Attention| {
                item.task.as_ref() == Some(&task.id) && item.has(&[Code::AttentionRequested])
            };
            // Advice for a worker would tell its validator what to expect.
            if task.kind == Role::Work || !has_worker || items.iter().any(asked) {
                news += note;
            }
            self.retries.insert(task.id.clone(), news);
        }
    }

    /// Why a mission of one task, which has no attention item to say so, has not passed.
    fn shortfall(&self) -> Option<String> {
        let began = |turn: &Turn| {
            turn.faults
                .iter()
                .all(|fault| fault.kind != FaultKind::NotStarted)
        };
        if !self.plan.is_single() || !self.turns.iter().any(began) {
            return None;
        }
        let unsealed = self.case().close().err()?;
        let mut text = format!(
            "The work so far is in the workspace, but its outcome was {}:\n",
            unsealed.outcome()
        );
        text.extend(
            unsealed
                .reasons()
                .iter()
                .map(|reason| format!("- {reason}\n")),
        );
        let output = self
            .checked
            .iter()
            .filter(|run| run.tree == self.tree && !run.output.is_empty());
        text.extend(output.map(|run| format!("\n{}\n", run.output)));
        Some(text + "\n")
    }
}
