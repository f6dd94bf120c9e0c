//! Where a mission's workers work, and what the tree there comes to.

use std::path::Path;

use anyhow::Result;
use stockade_changes::{Candidate, Outcome, Snapshot, Stage, Status};
use stockade_sandbox::Host;
use stockade_verdict::receipt::Run;
use stockade_verdict::{Code, Digest, Reason};

use super::crew::Crew;
use crate::agent::patterns;
use crate::policy::Settings;
use crate::staging;

pub(crate) enum Site {
    Staged(Box<Stage>),
    /// In the checkout, which began as this. Only a mission of one task can be.
    Direct(Box<Snapshot>),
}

impl Site {
    /// Stages the workspace under the crew's terms. Check files are found from `base`.
    pub(crate) fn staged(
        crew: &Crew,
        args: &staging::Args,
        base: &Path,
        protect: Option<String>,
    ) -> Result<Self> {
        let (settings, terms) = (&crew.settings, &crew.terms);
        let anchored = |flag, patterns: &[String]| -> Result<Vec<String>> {
            patterns
                .iter()
                .map(|pattern| patterns::anchored(flag, pattern, settings))
                .collect()
        };
        let mut options = args
            .options(settings)
            .protect(protect)
            .frozen(anchored("frozen", &terms.frozen)?)
            .runner(anchored("runner", &terms.runner)?)
            .runner(patterns::scripts(
                settings,
                crew.checks.iter().chain(&crew.differentials),
            )?)
            .allow_runner_edits(terms.allow_runner_edits);
        for agent in crew.agents.values() {
            options = options.hide(agent.preset.hidden());
        }
        for text in &terms.check_files {
            let (source, at) = patterns::check_file(text, base, staging::workspace(settings)?)?;
            options = options.check_file(source, at);
        }
        Ok(Self::Staged(Box::new(staging::stage(settings, options)?)))
    }

    pub(crate) fn direct(settings: &Settings) -> Result<Self> {
        let start = Snapshot::options()
            .user_excludes(true)
            .take(staging::workspace(settings)?)?;
        Ok(Self::Direct(Box::new(start)))
    }

    pub(crate) fn stage(&self) -> Option<&Stage> {
        match self {
            Self::Staged(stage) => Some(stage),
            Self::Direct(_) => None,
        }
    }

    /// Gives a new run its id, and what is known of its starting tree.
    pub(super) fn introduce(&self, run: &mut Run) -> Result<Digest> {
        let (start, rules);
        (run.id, start, rules) = match self {
            Self::Staged(stage) => (stage.id().to_owned(), stage.start_digest(), stage.rules()),
            Self::Direct(start) => {
                run.unverified = vec!["(every ignored path, which the agent could write)".into()];
                (
                    format!("{:012x}", getrandom::u64()? >> 16),
                    start.digest()?,
                    start.rules(),
                )
            }
        };
        run.ignore_rules = serde_json::to_value(rules)?;
        Ok(*run.start_tree.insert(Digest::from(start)))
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

    pub(crate) fn discard(self, host: &Host) -> Result<()> {
        match self {
            Self::Staged(stage) => staging::discard(host, *stage),
            Self::Direct(_) => Ok(()),
        }
    }
}

/// The checkout's digest, under the ignore rules of its start.
pub(super) fn checkout(start: &Snapshot, workspace: &Path) -> Result<Digest, Reason> {
    let now = Snapshot::options()
        .rules(start.rules())
        .cache(start)
        .take(workspace);
    now.and_then(|now| now.digest())
        .map(Digest::from)
        .map_err(|error| Reason::new(Code::TreeUnverified, error.to_string()))
}

/// What stands against a candidate whatever its checks say, for the closure rule.
pub(super) fn objections(candidate: &Candidate) -> Vec<Reason> {
    let mut reasons = Vec::from_iter(candidate.objections.iter().map(Reason::from));
    for reason in reasons
        .iter_mut()
        .filter(|reason| reason.code == Code::RunnerEdited)
    {
        reason.message += "; review that, and allow it with --allow-runner-edits";
    }
    reasons
}
