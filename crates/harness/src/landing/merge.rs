//! Landing work in a checkout that has changed since it was staged.

use std::path::PathBuf;

use serde::Serialize;
use stockade_changes::{ApplyOptions, Conflict, NoSecrets, Stage, Status};
use stockade_verdict::{Outcome, Reason};

use crate::apply::{Applied, announce, apply_queued, not_applied, open, queue};
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::harness::Harness;
use crate::mission::StoredMission;
use crate::scope::Scope;
use crate::signing::Verification;
use crate::staging::new_base;
use crate::work::merged::{judge, stored_context};

/// What came of a [merge](Harness::merge). Unless it was `applied`, the checkout and the work are as they were.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Merged {
    /// The work's id.
    pub id: String,
    /// What was written.
    pub applied: Option<Applied>,
    /// What could not be merged. With any, no check ran.
    pub conflicts: Vec<Conflict>,
    /// How the checks on the merged tree ended, if they ran.
    pub outcome: Option<Outcome>,
    /// Why they did not pass.
    pub reasons: Vec<Reason>,
    /// Their receipt.
    pub receipt: Option<PathBuf>,
    /// What it takes to verify that.
    #[serde(skip)]
    pub verification: Option<Verification>,
    /// Who can mend a merge that did not land. Their next turn starts from the checkout as it is then.
    pub mender: Option<Mender>,
}

/// Who gets the next turn on work that could not be merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mender {
    /// The task's agent, through [`Harness::resume`].
    Task,
    /// The plan's last worker, through [`Mission::advance`](crate::Mission::advance).
    Mission,
}

impl Harness {
    /// Merges staged work three ways with what has changed in its checkout, runs its checks on the merged tree, and writes that
    /// tree only if they pass. If the checkout has not changed, this is [`apply`](Self::apply).
    ///
    /// With [`allow_unpassed`](ApplyOptions::allow_unpassed) it runs no check. Merges into one checkout wait their turn.
    pub fn merge(&self, id: Option<&str>, options: ApplyOptions) -> Result<Merged> {
        self.run(|scope| {
            let mut stage = open(scope, id)?;
            let _turn = queue(scope, &stage)?;
            let mut merged = Merged {
                id: stage.id().to_owned(),
                ..Merged::default()
            };
            let is_changed = scope.stoppable(|| stage.has_checkout_changed());
            if stage.info().status != Status::Applied
                && is_changed.map_err(|error| not_applied(error, scope, &stage))?
            {
                merge(scope, &mut stage, options, &mut merged)?;
            } else {
                merged.applied = Some(apply_queued(scope, &mut stage, &[], options)?);
            }
            Ok(merged)
        })
    }
}

fn merge(
    scope: &Scope,
    stage: &mut Stage,
    options: ApplyOptions,
    result: &mut Merged,
) -> Result<()> {
    let (id, stored) = (stage.id().to_owned(), StoredMission::of(scope, stage.id())?);
    stage
        .require_approved(options)
        .map_err(|error| not_applied(error, scope, stage))?;
    let checks = match (&stored, options.allows_unpassed()) {
        (_, true) => None,
        (Some(stored), _) => Some((stored, stored_context(stored, stage)?)),
        (None, _) => refuse!(
            "{id} has no check to run on the merged tree; give it one with `stockade check {id}` and setting `check`, or add setting `unpassed` to merge it unchecked"
        ),
    };
    let mut merged = scope
        .stoppable(|| stage.merged())
        .map_err(|error| not_applied(error, scope, stage))?;
    result.conflicts = merged.conflicts().to_vec();
    if !result.conflicts.is_empty() {
        scope.list_all(
            "nothing was applied, because of these conflicts",
            &result.conflicts,
        );
        scope.list(
            "these would replace a file of yours that git ignores; to take them, move yours away",
            &stage.blocked_by_ignored()?,
        );
        return leave_to_agent(stage, stored.as_ref(), result);
    }
    if let Some((stored, run_context)) = checks {
        scope.note("merged with the checkout; running the checks on the result");
        let judged = judge(stored, run_context, merged)?;
        if scope.cancel.is_cancelled() {
            return Err(Error::new(
                ErrorKind::Cancelled,
                "interrupted; nothing was applied",
            ));
        }
        (result.outcome, result.reasons) = (Some(judged.outcome), judged.reasons);
        result.receipt = Some(judged.verification.receipt.clone());
        result.verification = Some(judged.verification);
        if judged.outcome != Outcome::Passed {
            scope.note("nothing was applied, because the merged tree did not pass");
            return leave_to_agent(stage, Some(stored), result);
        }
        merged = *judged.stage;
    } else {
        // It has only the operator's bytes, and those that were searched when the work was sealed.
        merged.seal(&NoSecrets)?;
        scope.note("merged with the checkout; no check has seen the result");
    }
    let options = ApplyOptions::new().allow_unpassed(options.allows_unpassed());
    let applied = scope.stoppable(|| stage.apply_merged(&merged, options));
    let applied = applied.map_err(|error| not_applied(error, scope, stage))?;
    result.applied = Some(announce(scope, stage, applied, result.outcome));
    Ok(())
}

fn leave_to_agent(
    stage: &Stage,
    stored: Option<&StoredMission>,
    result: &mut Merged,
) -> Result<()> {
    let Some(stored) = stored else { return Ok(()) };
    let mission = stored.store.read()?;
    if mission.status() != stockade_mission::Status::Aborted {
        let reasons = result.reasons.iter().map(|reason| format!("- {reason}\n"));
        new_base::ask_for(stage, &stored.scope.redacted(String::from_iter(reasons)))?;
        result.mender = Some(if stored.is_single() {
            Mender::Task
        } else {
            Mender::Mission
        });
    }
    Ok(())
}
