//! Where a mission's workers work, and what the tree there comes to.

use std::path::Path;

use stockade_changes::{Candidate, Outcome, Stage, Status};
use stockade_envguard::Redactor;
use stockade_verdict::receipt::Run;
use stockade_verdict::{Code, Digest, Reason};

use super::bounds;
use super::direct::Checkout;
use super::run_context::RunContext;
use crate::agent::{patterns, started};
use crate::error::{ErrorKind, Result, misuse};
use crate::facts::ALLOW_RUNNER_EDITS;
use crate::scope::Scope;
use crate::staging;

/// Stands for a tree that could not be read. Nothing matches it.
const UNREADABLE: Digest = Digest::from_bytes([0; 32]);

pub(crate) enum WorkTree {
    Staged(Box<Stage>),
    /// In the checkout itself. Only a mission of one task can be.
    Direct(Box<Checkout>),
}

impl WorkTree {
    /// Stages the workspace under the crew's terms. Check files are found from `base`.
    pub(crate) fn staged(run_context: &RunContext, base: &Path) -> Result<Self> {
        let (settings, terms) = (&run_context.settings, &run_context.terms);
        let anchored = |name, patterns: &[String]| patterns::all_anchored(name, patterns, settings);
        let mut options = staging::options(settings)?
            .frozen(anchored("frozen", &terms.frozen)?)
            .runner(anchored("runner", &terms.runner)?)
            .runner(started::scripts(
                settings,
                run_context.checks.iter().chain(&run_context.differentials),
            )?)
            .allow_runner_edits(terms.allow_runner_edits);
        for agent in run_context.agents.values() {
            options = options.hide(agent.preset.hidden());
        }
        for text in &terms.check_files {
            let (source, at) = patterns::check_file(text, base, settings.workspace()?)?;
            options = options.check_file(source, at);
        }
        Ok(Self::Staged(Box::new(staging::stage(settings, options)?)))
    }

    pub(crate) fn direct(run_context: &RunContext) -> Result<Self> {
        Ok(Self::Direct(Box::new(Checkout::claim(run_context)?)))
    }

    pub(crate) fn stage(&self) -> Option<&Stage> {
        match self {
            Self::Staged(stage) => Some(stage),
            Self::Direct(_) => None,
        }
    }

    pub(crate) fn staged_mut(&mut self) -> Result<&mut Stage> {
        match self {
            Self::Staged(stage) => Ok(stage),
            Self::Direct(_) => {
                misuse!("the run is direct, so its changes are in the checkout already")
            }
        }
    }

    /// Whether it is staged work that has no candidate.
    pub(crate) fn is_uncollected(&self) -> bool {
        self.stage()
            .is_some_and(|stage| stage.info().status == Status::Open)
    }

    /// Gives a new run its id, and what is known of its starting tree.
    pub(super) fn introduce(&self, run: &mut Run) -> Result<Digest> {
        let (start, rules);
        (run.id, start, rules) = match self {
            Self::Staged(stage) => (stage.id().to_owned(), stage.start_digest(), stage.rules()),
            Self::Direct(checkout) => {
                let start = checkout.start();
                run.unverified = vec!["(every ignored path, which the agent could write)".into()];
                (
                    format!("{:012x}", getrandom::u64()? >> 16),
                    start.digest()?,
                    start.rules(),
                )
            }
        };
        run.sealed_history = self.stage().is_some_and(Stage::has_only_head);
        run.ignore_rules = serde_json::to_value(rules)?;
        Ok(*run.start_tree.insert(start))
    }

    /// The staged work's candidate and outcome, if it has one.
    pub(crate) fn concluded(&self) -> Result<Option<(Candidate, Outcome)>> {
        let Some(stage) = self.stage() else {
            return Ok(None);
        };
        let outcome = match stage.info().status {
            Status::Passed => Outcome::Passed,
            Status::Failed => Outcome::Failed,
            Status::Inconclusive => Outcome::Inconclusive,
            _ => return Ok(None),
        };
        Ok(Some((stage.candidate()?, outcome)))
    }

    pub(crate) fn discard(self, scope: &Scope) -> Result<()> {
        match self {
            Self::Staged(stage) => staging::discard(scope, *stage),
            Self::Direct(_) => Ok(()),
        }
    }
}

/// Seals a stage. A tree that cannot be read whole gives a reason, since its agent may have made it
/// so. A full disk is an error, after which this can be tried again.
pub(super) fn collect(
    scope: &Scope,
    stage: &mut Stage,
    secrets: Option<&Redactor>,
) -> Result<Result<Candidate, Reason>> {
    let error = match staging::seal(scope, stage, secrets) {
        Ok(candidate) => return Ok(Ok(candidate)),
        Err(error) => error,
    };
    if error.kind() == ErrorKind::DiskFull {
        let state = scope.state_folder()?;
        return Err(error.context(format!(
            "cannot collect the changes, since the disk that holds {} is full",
            state.display()
        )));
    }
    // The error may quote a path.
    let what = match secrets {
        Some(secrets) => secrets.redact_str(&format!("the changes cannot be collected: {error}")),
        None => "the changes cannot be collected".to_owned(),
    };
    Ok(Err(Reason::new(
        Code::TreeUnverified,
        bounds::clipped(&what),
    )))
}

/// The digest of what was collected, and what stands against it.
pub(super) fn weigh(collected: &Result<Candidate, Reason>) -> (Digest, Vec<Reason>) {
    match collected {
        Ok(candidate) => (candidate.digest, objections(candidate)),
        Err(reason) => (UNREADABLE, vec![reason.clone()]),
    }
}

/// What stands against a candidate whatever its checks say, for the closure rule.
fn objections(candidate: &Candidate) -> Vec<Reason> {
    let mut reasons = Vec::from_iter(
        candidate
            .objections
            .iter()
            .map(crate::facts::objection_reason),
    );
    for reason in reasons
        .iter_mut()
        .filter(|reason| reason.code == Code::RunnerEdited)
    {
        reason.message += ALLOW_RUNNER_EDITS;
    }
    reasons.extend(bounds::describe(&mut Run::default(), candidate));
    reasons
}
