//! Progress on large trees. Work that is over within a second shows none.

use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use stockade_changes::{Phase, Progress};

use crate::print;

const QUIET: Duration = Duration::from_secs(1);
/// A longer silence before a phase separates two operations.
const PAUSE: Duration = Duration::from_millis(200);

struct Pace {
    interval: Duration,
    last_heard: Option<(Instant, Phase)>,
    due: Instant,
}

impl Pace {
    /// Only the time within phases counts: between two, the command or the agent may have run.
    fn is_due(&mut self, now: Instant, phase: Phase, done: u64) -> bool {
        match self.last_heard.replace((now, phase)) {
            Some((_, last)) if last == phase && done > 0 => {}
            Some((then, _)) if now - then <= PAUSE => self.due += now - then,
            _ => self.due = now + QUIET,
        }
        let due = now >= self.due;
        if due {
            self.due = now + self.interval;
        }
        due
    }
}

/// Rewrites one line at a terminal, and elsewhere adds one now and then.
pub(super) struct Meter(Mutex<Pace>);

impl Meter {
    pub(super) fn new() -> Self {
        let interval = Duration::from_millis(if io::stderr().is_terminal() {
            100
        } else {
            5000
        });
        Self(Mutex::new(Pace {
            interval,
            last_heard: None,
            due: Instant::now(),
        }))
    }

    pub(super) fn show(
        &self,
        Progress {
            phase, done, total, ..
        }: Progress,
    ) {
        if self
            .0
            .try_lock()
            .is_ok_and(|mut pace| pace.is_due(Instant::now(), phase, done))
        {
            let doing = match phase {
                Phase::Listing => "listing",
                Phase::Copying => "copying",
                Phase::Applying => "applying",
                _ => "reading",
            };
            let total = total
                .map(|total| format!(" of {total}"))
                .unwrap_or_default();
            print::status(format_args!("{doing} files: {done}{total}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_operations_show_and_not_too_often() {
        let start = Instant::now();
        let mut pace = Pace {
            interval: Duration::from_millis(500),
            last_heard: None,
            due: start,
        };
        let heard = [
            (0, 0),
            (900, 1),
            (1000, 2),
            (1400, 3),
            (1500, 4),
            (3000, 0),
            (3100, 5),
            (3900, 6),
            (4050, 0),
            (4100, 1),
            (9000, 2),
        ];
        let shown: Vec<_> = heard
            .into_iter()
            .filter(|(ms, done)| {
                pace.is_due(start + Duration::from_millis(*ms), Phase::Listing, *done)
            })
            .map(|(ms, _)| ms)
            .collect();
        assert_eq!(shown, [1000, 1500, 9000]);
    }
}
