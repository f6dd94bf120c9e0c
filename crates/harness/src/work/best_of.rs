//! Several runs at one task, each on a copy of its own, of which the best is offered.

use super::attempts::Run;
use super::outcome::{Outcome, Rival};
use crate::error::{Context, Result};
use crate::rivals::{self, Race, Rank};
use crate::session::ModelLoop;
use crate::settings::Settings;

/// Runs that have yet to take their first turn. Dropping them leaves nothing.
pub(super) struct Field {
    /// All but the first, which the work holds.
    others: Vec<Run>,
    race: Option<Race>,
}

/// Stages as many runs as the settings ask for, and gives the first apart.
pub(super) fn begin(settings: Settings, task: String) -> Result<(Run, Option<Field>)> {
    let tried = rivals::how_many(&settings)?;
    if tried == 1 {
        return Ok((Run::begin(settings, task)?, None));
    }
    let race = Race::new();
    let lanes =
        Vec::from_iter((1..=tried as usize).map(|number| race.lane(&settings.scope, number)));
    let mut field = Field {
        others: Vec::new(),
        race: Some(race),
    };
    for scope in lanes {
        let mut settings = settings.clone();
        settings.scope = scope.clone();
        field
            .others
            .push(scope.redacting(|| Run::begin(settings, task.clone()))?);
    }
    Ok((field.others.remove(0), Some(field)))
}

impl Field {
    pub(super) fn runs(&mut self) -> &mut [Run] {
        &mut self.others
    }

    /// Gives each run its turns, and puts the best in the place of `first`. A model loop takes them one by one.
    pub(super) fn race(
        mut self,
        first: &mut Run,
        model_loop: Option<&ModelLoop<'_>>,
    ) -> Result<Outcome> {
        let mut runs = Vec::from_iter([&mut *first].into_iter().chain(&mut self.others));
        runs.iter_mut().try_for_each(|run| run.hold_back())?;
        let take = |run: &mut Run, model_loop: Option<&ModelLoop<'_>>| {
            run.scope().clone().redacting(|| run.turn(model_loop))
        };
        let mut ended: Vec<Result<Outcome>> = match model_loop {
            Some(_) => runs.iter_mut().map(|run| take(run, model_loop)).collect(),
            None => rivals::side_by_side(&mut runs, |run| take(run, None)),
        };
        let best = (0..runs.len())
            .min_by_key(|index| rank(runs[*index], &ended[*index]))
            .context("there is no run")?;
        let (outcome, mut rivals) = (ended.remove(best), Vec::new());
        runs.remove(best);
        for (run, ended) in runs.into_iter().zip(ended) {
            match ended {
                Ok(ended) => rivals.push(Rival {
                    id: ended.id.clone(),
                    outcome: ended.outcome,
                }),
                Err(_) if outcome.is_err() => {}
                Err(error) => run
                    .scope()
                    .warning(format_args!("this run has no outcome: {error}")),
            }
        }
        self.race = None;
        if let Some(index) = best.checked_sub(1) {
            std::mem::swap(first, &mut self.others[index]);
        }
        let mut outcome = first.publish(outcome)?;
        first.stage()?.make_latest()?;
        outcome.summary_mut().rivals = rivals;
        first.scope().note(format_args!(
            "run {} of {} is the best, as {}",
            best + 1,
            self.others.len() + 1,
            outcome.id
        ));
        Ok(outcome)
    }
}

impl Drop for Field {
    fn drop(&mut self) {
        self.others.drain(..).for_each(super::leave);
    }
}

fn rank(run: &mut Run, ended: &Result<Outcome>) -> Rank {
    match (run.stage(), ended) {
        (Ok(stage), Ok(outcome)) => rivals::rank(
            stage,
            matches!(outcome, Outcome::Passed(_)),
            outcome.reasons.len(),
        ),
        _ => rivals::LAST,
    }
}
