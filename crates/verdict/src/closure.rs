//! The closure rule for one task.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use crate::outcome::Weight;
use crate::{Attempt, CheckStatus, Code, FaultKind, NodeRecord, Outcome, Reason, Task};

/// Proof that [`close`] found nothing wrong with an attempt. Nothing else can make one: it has no
/// constructor, and cannot be deserialized.
///
/// ```compile_fail
/// use stockade_verdict::{Attempt, NodeRecord, Sealed, Task};
/// let forged = Sealed { task: Task::new(), attempt: Attempt::new(NodeRecord::default()) };
/// ```
#[derive(Debug, Clone)]
pub struct Sealed {
    task: Task,
    attempt: Attempt,
}

impl Sealed {
    /// What was required.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// What met it.
    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }
}

/// Every reason why an attempt did not pass.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unsealed {
    outcome: Outcome,
    reasons: Vec<Reason>,
}

impl Unsealed {
    /// [`Outcome::Failed`] or [`Outcome::Inconclusive`].
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// At least one reason. The first is the one that decided the outcome.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }
}

impl fmt::Display for Unsealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.outcome)?;
        self.reasons
            .iter()
            .try_for_each(|reason| write!(f, "; {reason}"))
    }
}

impl std::error::Error for Unsealed {}

/// Decides an attempt. This is a pure function: it reads no clock, file or process.
///
/// A pass needs all of these: the task has a check, every run of every check passed, the turn
/// ended normally, its one verdict says done and passes exactly the assigned targets, no frozen
/// path changed, and the caller has no objection.
///
/// # Errors
/// Every reason why not. The first line below that applies gives the outcome.
///
/// | Reason | Outcome |
/// |---|---|
/// | A frozen path changed, or a change holds a secret | failed |
/// | The turn faulted, or its verdict cannot be relied on | inconclusive |
/// | A check failed, or the agent vetoed | failed |
/// | A check, its answer, the verdict or a judgement is missing | inconclusive |
pub fn close(task: &Task, attempt: &Attempt) -> Result<Sealed, Unsealed> {
    let mut reasons = attempt.objections.clone();
    for path in &attempt.frozen_changes {
        reasons.push(
            Reason::new(
                Code::FrozenChanged,
                format!("the frozen path {path:?} changed"),
            )
            .about(path),
        );
    }
    for fault in &attempt.faults {
        let code = match fault.kind {
            FaultKind::Provider => Code::ProviderFault,
            FaultKind::Interrupted => Code::Interrupted,
            _ => Code::TurnFaulted,
        };
        reasons.push(Reason::new(code, format!("the agent's turn {fault}")).caused_by(fault.kind));
    }
    weigh_checks(task, attempt, &mut reasons);
    weigh_verdict(task, &attempt.node, &mut reasons);

    reasons.sort_by_key(|reason| Reverse(reason.code.weight()));
    match reasons
        .first()
        .filter(|reason| reason.code.weight() > Weight::Context)
    {
        None => Ok(Sealed {
            task: task.clone(),
            attempt: attempt.clone(),
        }),
        Some(heaviest) => Err(Unsealed {
            outcome: heaviest.code.weight().outcome(),
            reasons,
        }),
    }
}

fn weigh_checks(task: &Task, attempt: &Attempt, reasons: &mut Vec<Reason>) {
    if task.checks().next().is_none() {
        reasons.push(Reason::new(
            Code::NoChecks,
            "the task has no check, and only a check can pass it",
        ));
    }
    for result in &attempt.checks {
        let name = &result.name;
        let reason = match &result.status {
            CheckStatus::Passed => continue,
            CheckStatus::Failed { code } => Reason::new(
                Code::CheckFailed,
                format!("`{name}` exited with code {code}"),
            ),
            CheckStatus::Faulted(fault) => {
                Reason::new(Code::CheckFaulted, format!("`{name}` {fault}")).caused_by(fault.kind)
            }
        };
        reasons.push(reason.about(name));
    }
    let run: BTreeSet<&str> = attempt
        .checks
        .iter()
        .map(|result| result.name.as_str())
        .collect();
    for name in task.checks().filter(|name| !run.contains(name)) {
        reasons.push(Reason::new(Code::CheckNotRun, format!("`{name}` was not run")).about(name));
    }
}

fn weigh_verdict(task: &Task, node: &NodeRecord, reasons: &mut Vec<Reason>) {
    if node.conflict.is_some() {
        reasons.push(Reason::new(
            Code::VerdictConflict,
            "two differing verdicts came with the agent's token",
        ));
    }
    let Some(verdict) = &node.verdict else {
        reasons.push(Reason::new(
            Code::NoVerdict,
            "the agent submitted no verdict",
        ));
        return;
    };
    if !verdict.done {
        reasons.push(Reason::new(
            Code::AgentVeto,
            "the agent says that the task is not done",
        ));
    }
    let assigned: BTreeSet<&str> = task.targets().collect();
    for item in &verdict.items {
        let id = item.id.as_str();
        if !assigned.contains(id) {
            reasons.push(
                Reason::new(
                    Code::TargetUnassigned,
                    format!("the agent judged {id:?}, which it was not given"),
                )
                .about(id),
            );
        } else if !item.passed {
            reasons.push(
                Reason::new(
                    Code::TargetVetoed,
                    format!("the agent says that {id:?} does not hold"),
                )
                .about(id),
            );
        }
    }
    let judged: BTreeSet<&str> = verdict.items.iter().map(|item| item.id.as_str()).collect();
    for id in assigned.difference(&judged) {
        reasons.push(
            Reason::new(
                Code::TargetUnjudged,
                format!("the agent did not judge {id:?}"),
            )
            .about(id),
        );
    }
}
