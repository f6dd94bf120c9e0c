//! The one receipt of a mission that has ended, and the outcome of its staged change.

use anyhow::{Context, Result};
use stockade_changes::{Error, Outcome, Stage, Status};
use stockade_mission::Mission;

use super::crew::Crew;
use super::kept::{Kept, Record};
use crate::agent::outcome;
use crate::{print, receipt, staging};

/// Does nothing for a mission that is running, or that has its receipt. So whatever cut an earlier
/// try short, `close` or `abort` can be given again.
pub(super) fn sign(kept: &Kept) -> Result<()> {
    if kept.receipt().exists() || kept.store.read()?.ending().is_none() {
        return Ok(());
    }
    // A runner stops its agents when it sees the abort, and then lets go.
    let _right = kept.store.runner()?;
    if kept.receipt().exists() {
        return Ok(());
    }
    let crew = kept.crew(&kept.store.read()?)?;
    let mut stage = match staging::store(&crew.settings.host)?.get(&kept.id) {
        Ok(stage) => Some(stage).filter(|stage| stage.info().status != Status::Applied),
        Err(Error::NoSuchStage(_)) => None,
        Err(error) => return Err(error.into()),
    };
    let mission = settled(kept, &crew, stage.as_mut())?;
    let closed = mission.ending().context("the mission is running")?;

    let started = kept.origin.started;
    let mut run = Record::of(&mission)?
        .run
        .timed(started, started.elapsed().unwrap_or_default());
    run.policy = receipt::policy(&crew.settings, true);
    if let Some(stage) = &mut stage {
        let candidate = stage.candidate()?;
        receipt::describe(&mut run, &candidate, stage.rules())?;
        let outcome = match &closed {
            Ok(_sealed) if receipt::digest(candidate.digest) == mission.tree() => Outcome::Passed,
            Err(unsealed) if unsealed.outcome() == stockade_verdict::Outcome::Failed => {
                Outcome::Failed
            }
            _ => Outcome::Inconclusive,
        };
        stage.conclude(&candidate, outcome)?;
    }
    let signed = crew.signing().and_then(|signing| {
        signing.write(
            &kept.receipt(),
            mission.tree(),
            run,
            &closed,
            &crew.grants.redactor()?,
        )?;
        let key = signing.public_key.unwrap_or("PUBLIC-KEY".into());
        print::note(format_args!(
            "signed; `stockade verify {} --key {}` checks it",
            kept.receipt().display(),
            key.display()
        ));
        Ok(())
    });
    signed.with_context(|| {
        format!(
            "{} is {}, but has no receipt yet; give this command again",
            kept.id,
            mission.status()
        )
    })
}

/// The mission, after sealing what a worker that was killed left behind.
fn settled(kept: &Kept, crew: &Crew, stage: Option<&mut Stage>) -> Result<Mission> {
    if let Some(stage) = stage.filter(|stage| stage.info().status == Status::Open) {
        let secrets = kept
            .has_same_credentials(crew)?
            .then_some(crew.grants.redactor()?);
        let candidate = staging::seal(stage, secrets.as_ref())?;
        kept.store.update(|mission| {
            mission.observe(
                receipt::digest(candidate.digest),
                outcome::objections(&candidate),
            );
            Ok(())
        })?;
    }
    Ok(kept.store.read()?)
}
