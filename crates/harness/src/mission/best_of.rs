//! Several missions to one plan, which advance side by side once. The best is the one to go on with.

use stockade_mission::{Plan, Source, Status};

use super::record::Record;
use super::stored::{Author, StoredMission};
use crate::error::{Context, Result};
use crate::rivals::{self, Race, Rank};
use crate::settings::Settings;
use crate::staging::{self, find};

/// Starts as many missions as the settings ask for, or none, and gives the last.
pub(super) fn start(
    settings: &Settings,
    plan: &Plan,
    (source, file): (&Source, &std::path::Path),
    author: Author,
) -> Result<StoredMission> {
    let mut all = Vec::new();
    let started = (0..rivals::how_many(settings)?).try_for_each(|_| {
        let stored = StoredMission::start(settings.clone(), plan.clone(), source, file, author)?;
        all.push(stored);
        Ok(())
    });
    let ids = Vec::from_iter(all.iter().map(|stored| stored.id.clone()));
    let linked = started.and_then(|()| {
        all.iter().filter(|_| ids.len() > 1).try_for_each(|stored| {
            stored.note(|record| {
                record.run.best_of = settings.options.best_of;
                record.rivals.clone_from(&ids);
            })
        })
    });
    if let Err(error) = linked {
        for stored in all {
            staging::store(&stored.scope)?.discard(&stored.id)?;
            stored.forget()?;
        }
        return Err(error);
    }
    all.pop().context("no mission was started")
}

/// Does `advance` to each of the missions that `stored` was started with, and gives the best. If they have advanced before, it does nothing.
pub(super) fn race(
    stored: &StoredMission,
    advance: impl Fn(&StoredMission) -> Result<()> + Sync,
) -> Result<Option<StoredMission>> {
    let (race, mut field) = (Race::new(), Vec::new());
    for (index, id) in stored.record()?.rivals.iter().enumerate() {
        if let Some(mut rival) = StoredMission::of(&race.lane(&stored.scope, index + 1), id)?
            && rival.store.read()?.status() == Status::Running
            && rival.is_staged()?
        {
            rival.later.clone_from(&stored.later);
            field.push(rival);
        }
    }
    let mut ended = rivals::side_by_side(&field, |rival| rival.scope.redacting(|| advance(rival)));
    let ranks = field.iter().zip(&ended).map(|(rival, ended)| match ended {
        Ok(()) => rank(rival).unwrap_or(rivals::LAST),
        Err(_) => rivals::LAST,
    });
    let Some((best, _)) = ranks.enumerate().min_by_key(|(_, rank)| *rank) else {
        return Ok(None);
    };
    let mut chosen = field.remove(best);
    ended.remove(best)?;
    for (rival, ended) in field.iter().zip(ended) {
        if let Err(error) = ended {
            rival
                .scope
                .warning(format_args!("{} did not advance: {error}", rival.id));
        }
    }
    drop(race);
    // The next step takes up the race where it was.
    if stored.scope.cancel.is_cancelled() {
        return Ok(Some(stored.clone()));
    }
    for rival in &field {
        rival.note(|record| {
            record.rivals.clear();
            // Giving it up must not replace the evidence of the best.
            record.config.forget("out");
        })?;
    }
    chosen.note(|record: &mut Record| record.rivals.clear())?;
    find::open(&chosen.scope, Some(&chosen.id))?.make_latest()?;
    chosen.make_latest()?;
    chosen.scope.note(format_args!(
        "{} is the best, and the one to go on with",
        chosen.id
    ));
    stored
        .scope
        .list_all("also tried, and kept", field.iter().map(|rival| &rival.id));
    Ok(Some(chosen))
}

fn rank(stored: &StoredMission) -> Result<Rank> {
    let (mission, stage) = (
        stored.store.read()?,
        find::open(&stored.scope, Some(&stored.id))?,
    );
    let reasons = mission
        .outcome()
        .err()
        .map_or(0, |unsealed| unsealed.reasons().len());
    Ok(rivals::rank(&stage, mission.awaits_closing(), reasons))
}
