//! How often a fixed test runs again, counted across the copies that run it.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Gives out rounds: always the least number, and up to the most while their times add up to less than `time`.
pub(super) struct Rounds {
    number: RangeInclusive<usize>,
    time: Duration,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    begun: usize,
    ended: usize,
    spent: Duration,
}

/// A round that lasts until this is dropped.
pub(super) struct Round<'a>(&'a Rounds, Instant);

impl Rounds {
    pub(super) fn new(number: RangeInclusive<usize>, time: Duration) -> Self {
        Self {
            number,
            time,
            tally: Mutex::default(),
        }
    }

    pub(super) fn next(&self) -> Option<Round<'_>> {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        // Those that are running must fit too.
        let fits = tally.spent * (tally.begun as u32 + 1) < self.time * tally.ended as u32;
        if tally.begun >= *self.number.start() && !(fits && tally.begun < *self.number.end()) {
            return None;
        }
        tally.begun += 1;
        Some(Round(self, Instant::now()))
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        let mut tally = self.0.tally.lock().unwrap_or_else(PoisonError::into_inner);
        tally.ended += 1;
        tally.spent += self.1.elapsed();
    }
}
