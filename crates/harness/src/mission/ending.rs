//! A mission's receipt, and the outcome of its staged change.

use std::path::PathBuf;
use std::time::Duration;

use stockade_changes::Status;
use stockade_envguard::Redactor;
use stockade_mission::Mission;
use stockade_verdict::receipt::Artifact;
use stockade_verdict::{Outcome, Reason, Sealed, Unsealed};

use super::bounds;
use super::record::{Record, add_new};
use super::run_context::RunContext;
use super::stored::StoredMission;
use super::work_tree::{self, WorkTree};
use crate::agent::evidence::Out;
use crate::error::{Context, Result, refuse};
use crate::journal::{Line, LogEntry};
use crate::settings::task::is_same;
use crate::signing::{self, Signing, Verification};
use crate::staging;

/// What only the command that signs can say.
pub(crate) struct Signature<'a> {
    pub(crate) signing: &'a Signing,
    pub(crate) duration: Duration,
    /// The files that go with the receipt.
    pub(crate) files: Vec<Artifact>,
    pub(crate) secrets: &'a Redactor,
}

/// Signs what the mission comes to now, and gives its staged change that outcome. There is no `site`
/// once that change has been applied or discarded.
pub(crate) fn conclude(
    stored: &StoredMission,
    run_context: &RunContext,
    work_tree: Option<&mut WorkTree>,
    signature: Signature<'_>,
) -> Result<(PathBuf, Result<Sealed, Unsealed>)> {
    let mission = stored.store.read()?;
    let (record, closed, path) = (
        Record::of(&mission)?,
        mission.outcome(),
        stored.receipt(&mission)?,
    );
    let mut run = record.run.timed(stored.origin.started, signature.duration);
    add_new(&mut run.sandboxes, record.checked);
    (run.frozen, run.setup) = (
        run_context.terms.frozen.clone(),
        run_context.terms.setup.clone(),
    );
    run.only.clone_from(&run_context.settings.options.only);
    add_new(
        &mut run.dropped_checks,
        run_context.settings.options.drop_check.clone(),
    );
    let terms = &run_context.terms;
    let checks = [&terms.checks[..], &terms.check_fix, &terms.check_regression].concat();
    run.dropped_checks
        .retain(|dropped| checks.iter().all(|check| !is_same(check, dropped)));
    run.folder = record.folder.to_string_lossy().into_owned();
    run.policy = signing::policy(
        &run_context.settings,
        !matches!(work_tree, Some(WorkTree::Direct(_))),
    );
    let staged = match work_tree {
        Some(work_tree) if work_tree.is_uncollected() => {
            if closed.is_ok() {
                refuse!("the staged work is not what was weighed");
            }
            None
        }
        Some(WorkTree::Staged(stage)) => Some((stage.candidate()?, stage)),
        _ => None,
    };
    if let Some((candidate, stage)) = &staged {
        if closed.is_ok()
            && (candidate.digest != mission.tree() || !candidate.objections.is_empty())
        {
            refuse!("the staged work is not what was weighed");
        }
        bounds::describe(&mut run, candidate);
        run.ignore_rules = serde_json::to_value(stage.candidate_rules()?)?;
        for (path, digest) in stage.check_files()? {
            run.artifacts.push(Artifact::check_file(path, digest));
        }
    }
    add_new(&mut run.unverified, record.writable);
    run.artifacts.extend(signature.files);

    // Work whose receipt could not be signed has no outcome, and so cannot be applied as passed.
    signature
        .signing
        .write(&path, run, &closed, signature.secrets)?;
    if let Some((candidate, stage)) = staged {
        let outcome = closed
            .as_ref()
            .err()
            .map_or(Outcome::Passed, Unsealed::outcome);
        stage
            .conclude(&candidate, outcome)
            .context("cannot record the outcome")?;
    }
    let unsealed = closed.as_ref().err();
    let reasons = unsealed.iter().flat_map(|unsealed| unsealed.reasons());
    stored.scope.journal.write(&Line::Entry(LogEntry::Outcome {
        outcome: unsealed.map_or(Outcome::Passed, Unsealed::outcome),
        reasons: reasons.map(|it| redacted(it, signature.secrets)).collect(),
    }));
    Ok((path, closed))
}

/// A reason that is fit to show.
pub(crate) fn redacted(reason: &Reason, secrets: &Redactor) -> Reason {
    let mut reason = reason.clone();
    let places = reason.at.iter_mut().chain(&mut reason.subject);
    for text in places.chain([&mut reason.message]) {
        *text = secrets.redact_str(text);
    }
    reason
}

/// Gives a written plan that has ended its one receipt, unless it has it. So whatever cut an earlier
/// try short, `close` or `abort` can be given again. An abort that could not search the tree for
/// secrets is also done again.
pub(super) fn sign(stored: &StoredMission) -> Result<Option<Verification>> {
    if stored.store.read()?.status() == stockade_mission::Status::Running {
        return Ok(None);
    }
    // A runner stops its agents when it sees the abort, and then lets go.
    let (_runner_lock, mission) = (stored.store.lock_runner()?, stored.store.read()?);
    let stage = match staging::store(&stored.scope)?.get(&stored.id) {
        Ok(stage) => Some(stage).filter(|stage| stage.info().status != Status::Applied),
        Err(stockade_changes::Error::NoSuchStage(_)) => None,
        Err(error) => return Err(error.into()),
    };
    let mut work_tree = stage.map(|stage| WorkTree::Staged(Box::new(stage)));
    let is_concluded =
        |work_tree: &WorkTree| work_tree.concluded().is_ok_and(|outcome| outcome.is_some());
    let is_signed = stored.receipt(&mission)?.exists() && work_tree.iter().all(is_concluded);
    if is_signed && !(Record::of(&mission)?.unsearched && work_tree.is_some()) {
        if stored.later.options()?.out.is_some() {
            refuse!(
                "{} has its receipt already, which binds no patch; setting `out` goes with the command that signs",
                stored.id
            );
        }
        return Ok(None);
    }
    seal_and_sign(stored, &mission, work_tree.as_mut())
        .map(Some)
        .with_context(|| {
            let lack = match is_signed {
                true => "its changes are still withheld",
                false => "has no receipt yet",
            };
            format!(
                "{} is {}, but {lack}; give this command again",
                stored.id,
                mission.status()
            )
        })
}

fn seal_and_sign(
    stored: &StoredMission,
    mission: &Mission,
    mut work_tree: Option<&mut WorkTree>,
) -> Result<Verification> {
    let (run_context, record) = (stored.run_context(mission)?, Record::of(mission)?);
    // A worker that was killed has left its tree unsealed.
    if let Some(WorkTree::Staged(stage)) = &mut work_tree
        && (stage.info().status == Status::Open || record.unsearched)
    {
        let secrets = record
            .can_search(&run_context)?
            .then_some(run_context.forbidden.redactor()?);
        stored.note(|record| record.unsearched = true)?;
        stage.reopen()?;
        let files = stage.mounts()?.source;
        let (tree, objections) =
            work_tree::weigh(&work_tree::collect(&stored.scope, stage, secrets.as_ref())?);
        stored.store.update(|mission| {
            mission.observe(tree, objections);
            Record::change(mission, |record| record.unsearched = secrets.is_none())
        })?;
        if secrets.is_none() {
            let why = match record.login_in_doubt {
                true => "the login that was lent may have changed",
                false => {
                    "a secret that the worker could read (setting `secret`, setting `env` or setting `login`) has another value now; restore the one that the mission started with, and abort again"
                }
            };
            stored.scope.warning(format_args!(
                "every change is withheld, since {why}. The unchecked files are in {} until `stockade discard {}`",
                files.display(),
                stored.id
            ));
        }
    }
    let signing = run_context.signing()?;
    let (secrets, mut files) = (run_context.grants.redactor()?, record.logs);
    let out = Out::named(&run_context.settings, false)?;
    if let Some(out) = &out {
        out.save_logs(&files, |name| stored.read_log(name))?;
        let collected = work_tree.as_deref().filter(|it| !it.is_uncollected());
        files.extend(out.save(
            collected.and_then(WorkTree::stage),
            &stored.trace()?,
            &[],
            &secrets,
        )?);
    }
    let signature = Signature {
        signing: &signing,
        duration: stored.origin.started.elapsed().unwrap_or_default(),
        files,
        secrets: &secrets,
    };
    let (mut path, _) = conclude(stored, &run_context, work_tree, signature)?;
    if let Some(out) = out {
        path = out.save_receipt(&path)?;
    }
    Ok(signing.verifier(&path, None))
}
