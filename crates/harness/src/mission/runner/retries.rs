//! Answering a plan's attention with a retry, as far as the setting `attempts` allows.

use std::collections::BTreeMap;

use stockade_mission::Decision;
use stockade_verdict::Outcome;

use super::Runner;
use crate::error::Result;
use crate::event::Event;

impl Runner {
    /// Runs the tasks that are ready, and closes the mission too if it is `closing`. Whatever fails is tried again while that could
    /// help. An item that was open before is the operator's to answer.
    pub(crate) fn persist(&mut self, closing: bool) -> Result<()> {
        let may_retry = self.stored.store.read()?.open_attention().next().is_none();
        let mut attempts = BTreeMap::new();
        match closing {
            true => self.close()?,
            false => self.advance(None)?,
        }
        while may_retry && self.retry(&mut attempts)? {
            self.advance(None)?;
            if closing {
                self.close()?;
            }
        }
        Ok(())
    }

    /// `attempts` has the number of each task's latest attempt.
    fn retry(&self, attempts: &mut BTreeMap<String, u32>) -> Result<bool> {
        let (scope, mission) = (&self.stored.scope, self.stored.store.read()?);
        let most = self.run_context.settings.options.attempts.unwrap_or(1);
        let Some(tasks) = mission.worth_retrying() else {
            return Ok(false);
        };
        let mut next = 0;
        for task in tasks {
            let attempt = attempts.entry(task).or_insert(1);
            *attempt += 1;
            next = next.max(*attempt);
        }
        if next > most || scope.cancel.is_cancelled() {
            return Ok(false);
        }
        let reasons = mission
            .open_attention()
            .flat_map(|item| item.reasons.clone());
        let ended = mission.outcome().err();
        scope.emit(Event::Retry {
            reasons: &Vec::from_iter(reasons),
            outcome: ended.map_or(Outcome::Inconclusive, |it| it.outcome()),
            next,
            most,
        });
        let retry = Decision::retry([], "");
        self.stored
            .store
            .update(|mission| mission.decide(None, &retry))?;
        Ok(true)
    }
}
