//! The closure rule.

use std::cmp::Reverse;
use std::fmt;

use crate::outcome::Weight;
use crate::weigh::{weigh_checks, weigh_turn};
use crate::{Case, Code, Outcome, Reason, Role, Step, Turn};

/// Proof that [`Case::close`] found nothing wrong. Nothing else can make one: it has no
/// constructor, and cannot be deserialized.
///
/// ```compile_fail
/// let forged = stockade_verdict::Sealed { case: Default::default() };
/// ```
#[derive(Debug, Clone)]
pub struct Sealed {
    case: Box<Case>,
}

impl Sealed {
    /// What was required, and what met it.
    pub fn case(&self) -> &Case {
        &self.case
    }
}

/// Every reason why a case did not pass.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unsealed {
    outcome: Outcome,
    reasons: Vec<Reason>,
    case: Box<Case>,
}

impl Unsealed {
    /// What was decided.
    pub fn case(&self) -> &Case {
        &self.case
    }

    /// [`Outcome::Failed`] or [`Outcome::Inconclusive`].
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// At least one reason. The first is the one that decided the outcome.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }

    /// Whether another turn, with nothing else changed, could do better. It could not after an
    /// interruption, a provider's fault, a changed credential or a failed set-up.
    pub fn invites_retry(&self) -> bool {
        !self.reasons.iter().any(|reason| {
            matches!(
                reason.code,
                Code::Interrupted
                    | Code::ProviderFault
                    | Code::LoginChanged
                    | Code::CredentialRotated
                    | Code::SetupFailed
            )
        })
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

impl Case {
    /// Decides a mission. This is a pure function: it reads no clock, file or process.
    ///
    /// A pass needs all of these: the mission is running with no open attention, it has a check and
    /// every check passed on the final tree, every live step is [cleared](Self::step_blockers), every
    /// assertion [passed](Self::assertion_blockers) on the final tree, and there is no objection.
    ///
    /// # Errors
    /// Every reason why not, the heaviest first. The first line below that applies gives the outcome.
    ///
    /// | Reason | Outcome |
    /// |---|---|
    /// | A frozen path changed, or a change holds a secret | failed |
    /// | A turn faulted, or its verdict cannot be relied on | inconclusive |
    /// | A check failed, or an agent vetoed | failed |
    /// | A check, its answer, a verdict or a judgement is missing | inconclusive |
    pub fn close(self) -> Result<Sealed, Unsealed> {
        let mut reasons = self.objections.clone();
        if !self.running {
            reasons.push(Reason::new(Code::NotRunning, "the mission is not running"));
        }
        if self.steps.iter().all(|step| step.retired) {
            reasons.push(Reason::new(Code::TaskOpen, "the mission has no live task"));
        }
        for item in &self.attention {
            reasons.push(
                Reason::new(Code::AttentionOpen, format!("{item} awaits a decision")).about(item),
            );
        }
        weigh_checks(&self, &mut reasons);
        for step in self.steps.iter().filter(|step| !step.retired) {
            let name = |reason: Reason| {
                if self.steps.len() > 1 {
                    reason.in_step(&step.id)
                } else {
                    reason
                }
            };
            reasons.extend(self.weigh_step(step).into_iter().map(name));
        }
        for assertion in self.required.targets() {
            reasons.extend(self.assertion_blockers(assertion));
        }

        reasons.sort_by_key(|reason| Reverse(reason.code.weight()));
        let case = Box::new(self);
        match reasons.first().filter(|reason| blocks(reason)) {
            None => Ok(Sealed { case }),
            Some(heaviest) => Err(Unsealed {
                outcome: heaviest.code.weight().outcome(),
                reasons,
                case,
            }),
        }
    }

    /// What keeps the checks from having passed on the final tree, the heaviest first; nothing if they have.
    pub fn check_blockers(&self) -> Vec<Reason> {
        let mut reasons = Vec::new();
        weigh_checks(self, &mut reasons);
        reasons.sort_by_key(|reason| Reverse(reason.code.weight()));
        reasons
    }

    /// What keeps a step from being cleared; nothing if it is.
    ///
    /// A worker is cleared by its latest turn. So are a validator, a reviewer and a judge, but only
    /// while the tree is the one that they saw. A gate is cleared while its targets pass.
    pub fn step_blockers(&self, step: &Step) -> Vec<Reason> {
        let mut reasons = self.weigh_step(step);
        if !reasons.iter().any(blocks) {
            reasons.clear();
        }
        reasons.sort_by_key(|reason| Reverse(reason.code.weight()));
        reasons
    }

    fn weigh_step(&self, step: &Step) -> Vec<Reason> {
        if step.role == Role::Gate {
            let open = step
                .targets
                .iter()
                .filter(|id| !self.assertion_blockers(id).is_empty());
            return open
                .map(|id| Reason::new(Code::GateOpen, format!("{id:?} has not passed")).about(id))
                .collect();
        }
        match self.latest(&step.id) {
            None => vec![Reason::new(Code::TaskOpen, "it has not finished a turn")],
            Some(turn)
                if step.role != Role::Work && (turn.tree != self.tree || turn.tree.is_none()) =>
            {
                vec![Reason::new(
                    Code::VerdictStale,
                    "the tree has changed since its verdict",
                )]
            }
            Some(turn) => weigh_turn(step, turn),
        }
    }

    /// What keeps an assertion from having passed on the final tree; nothing if it has.
    ///
    /// It needs a live validator, and a sound pass from each one's latest turn. A failure on this
    /// tree stands, even from a step that has since been retired, until one of those began after it.
    pub fn assertion_blockers(&self, id: &str) -> Vec<Reason> {
        let reason = |code, message: String| Reason::new(code, message).about(id);
        let covers = |step: &&Step| {
            step.role == Role::Validate && !step.retired && step.targets.contains(id)
        };
        let validators: Vec<&Step> = self.steps.iter().filter(covers).collect();
        if validators.is_empty() {
            return vec![reason(
                Code::AssertionUnproven,
                format!("no validator covers {id:?}"),
            )];
        }
        let mut newest_first = self.turns.iter().enumerate().rev();
        if let Some((index, failure)) =
            newest_first.find(|(_, turn)| turn.tree == self.tree && self.fails(turn, id))
        {
            // One that ran beside the failure does not outlast it by finishing later.
            let is_later = |turn: &Turn| {
                turn.after > index || (turn.step == failure.step && !self.fails(turn, id))
            };
            let mut latest = validators.iter().filter_map(|step| self.latest(&step.id));
            if !latest.any(is_later) {
                return vec![reason(
                    Code::AssertionFailed,
                    format!("{} failed {id:?}", failure.step),
                )];
            }
        }
        // A validator's word on another assertion has no bearing on this one.
        let bears = |found: &Reason| {
            let elsewhere = matches!(found.code, Code::TargetVetoed | Code::TargetUnjudged)
                && found.subject.as_deref() != Some(id);
            blocks(found) && !elsewhere
        };
        let mut reasons = Vec::new();
        for step in validators {
            let against: Vec<Reason> = self.weigh_step(step).into_iter().filter(bears).collect();
            if against.iter().any(|found| found.code == Code::TargetVetoed) {
                reasons.push(reason(
                    Code::AssertionFailed,
                    format!("{} failed {id:?}", step.id),
                ));
            } else if !against.is_empty() {
                reasons.push(reason(
                    Code::AssertionUnproven,
                    format!("{} has not passed {id:?} on this tree", step.id),
                ));
            }
        }
        reasons
    }

    /// A validator that says it is not done, and asks nothing, fails whatever it leaves unjudged.
    fn fails(&self, turn: &Turn, id: &str) -> bool {
        let validates = |step: &Step| {
            step.id == turn.step && step.role == Role::Validate && step.targets.contains(id)
        };
        let mut verdicts = turn.node.verdict.iter().chain(&turn.node.conflict);
        verdicts.any(
            |verdict| match verdict.items.iter().find(|item| item.id == id) {
                Some(item) => !item.passed,
                None => {
                    !verdict.done && verdict.attention.is_none() && self.steps.iter().any(validates)
                }
            },
        )
    }
}

fn blocks(reason: &Reason) -> bool {
    reason.code.weight() > Weight::Context
}
