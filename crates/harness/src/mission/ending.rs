//! A mission's receipt, and the outcome of its staged change.

use std::path::PathBuf;
use std::time::Duration;

use stockade_changes::Status;
use stockade_envguard::Redactor;
use stockade_mission::Mission;
use stockade_verdict::receipt::Artifact;
use stockade_verdict::{Outcome, Sealed, Unsealed};

use super::bounds;
use super::crew::Crew;
use super::kept::Kept;
use super::record::{Record, add_new};
use super::site::{self, Site};
use crate::error::{Context, Result, refuse};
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
    kept: &Kept,
    crew: &Crew,
    site: Option<&mut Site>,
    signature: Signature<'_>,
) -> Result<(PathBuf, Result<Sealed, Unsealed>)> {
    let mission = kept.store.read()?;
    let (record, closed, path) = (
        Record::of(&mission)?,
        mission.outcome(),
        kept.receipt(&mission)?,
    );
    let mut run = record.run.timed(kept.origin.started, signature.duration);
    add_new(&mut run.sandboxes, record.checked);
    (run.frozen, run.setup) = (crew.terms.frozen.clone(), crew.terms.setup.clone());
    run.policy = signing::policy(&crew.settings, !matches!(site, Some(Site::Direct(_))));
    let staged = match site {
        Some(site) if site.is_uncollected() => {
            if closed.is_ok() {
                refuse!("the staged work is not what was weighed");
            }
            None
        }
        Some(Site::Staged(stage)) => Some((stage.candidate()?, stage)),
        _ => None,
    };
    if let Some((candidate, stage)) = &staged {
        if closed.is_ok()
            && (candidate.digest != mission.tree() || !candidate.objections.is_empty())
        {
            refuse!("the staged work is not what was weighed");
        }
        bounds::describe(&mut run, candidate);
        for (path, digest) in stage.check_files()? {
            let name = format!("check-file:{path}");
            run.artifacts.push(Artifact::hashed(name, digest.into()));
        }
    }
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
            .conclude(&candidate, outcome.into())
            .context("cannot record the outcome")?;
    }
    Ok((path, closed))
}

/// Gives a written plan that has ended its one receipt, unless it has it. So whatever cut an earlier
/// try short, `close` or `abort` can be given again. An abort that could not search the tree for
/// secrets is also done again.
pub(super) fn sign(kept: &Kept) -> Result<Option<Verification>> {
    if kept.store.read()?.status() == stockade_mission::Status::Running {
        return Ok(None);
    }
    // A runner stops its agents when it sees the abort, and then lets go.
    let (_right, mission) = (kept.store.lock_runner()?, kept.store.read()?);
    let stage = match staging::store(&kept.scope)?.get(&kept.id) {
        Ok(stage) => Some(stage).filter(|stage| stage.info().status != Status::Applied),
        Err(stockade_changes::Error::NoSuchStage(_)) => None,
        Err(error) => return Err(error.into()),
    };
    let mut site = stage.map(|stage| Site::Staged(Box::new(stage)));
    let is_concluded = |site: &Site| site.concluded().is_ok_and(|outcome| outcome.is_some());
    let is_signed = kept.receipt(&mission)?.exists() && site.iter().all(is_concluded);
    if is_signed && !(Record::of(&mission)?.unsearched && site.is_some()) {
        return Ok(None);
    }
    seal_and_sign(kept, &mission, site.as_mut())
        .map(Some)
        .with_context(|| {
            let lack = match is_signed {
                true => "its changes are still withheld",
                false => "has no receipt yet",
            };
            format!(
                "{} is {}, but {lack}; give this command again",
                kept.id,
                mission.status()
            )
        })
}

fn seal_and_sign(
    kept: &Kept,
    mission: &Mission,
    mut site: Option<&mut Site>,
) -> Result<Verification> {
    let (crew, record) = (kept.crew(mission)?, Record::of(mission)?);
    // A worker that was killed has left its tree unsealed.
    if let Some(Site::Staged(stage)) = &mut site
        && (stage.info().status == Status::Open || record.unsearched)
    {
        let secrets = record
            .can_search(&crew)?
            .then_some(crew.forbidden.redactor()?);
        kept.note(|record| record.unsearched = true)?;
        stage.reopen()?;
        let files = stage.mounts()?.source;
        let (tree, objections) = site::weigh(&site::collect(&kept.scope, stage, secrets.as_ref())?);
        kept.store.update(|mission| {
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
            kept.scope.warning(format_args!(
                "every change is withheld, since {why}. The unchecked files are in {} until `stockade discard {}`",
                files.display(),
                kept.id
            ));
        }
    }
    let signing = crew.signing()?;
    let signature = Signature {
        signing: &signing,
        duration: kept.origin.started.elapsed().unwrap_or_default(),
        files: record.logs,
        secrets: &crew.grants.redactor()?,
    };
    let (path, _) = conclude(kept, &crew, site, signature)?;
    Ok(signing.verifier(&path, None))
}
