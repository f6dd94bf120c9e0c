//! Progress on large trees. Work that is over within a second shows none.

use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use stockade_changes::{Phase, Progress};

use crate::print;

const QUIET: Duration = Duration::from_secs(1);
/// A longer silence than this separates two operations.
const PAUSE: Duration = Duration::from_secs(2);

struct Pace {
    interval: Duration,
    last_heard: Option<Instant>,
    due: Instant,
}

impl Pace {
    fn is_due(&mut self, now: Instant) -> bool {
        if self
            .last_heard
            .replace(now)
            .is_none_or(|last| now - last > PAUSE)
        {
            self.due = now + QUIET;
        }
        let due = now >= self.due;
        if due {
            self.due = now + self.interval;
        }
        due
    }
}

/// A callback that rewrites one line at a terminal, and elsewhere adds one now and then.
pub(super) fn shown() -> impl Fn(Progress) + Send + Sync {
    let interval = Duration::from_millis(if io::stderr().is_terminal() {
        100
    } else {
        5000
    });
    let pace = Mutex::new(Pace {
        interval,
        last_heard: None,
        due: Instant::now(),
    });
    move |progress| {
        if pace
            .try_lock()
            .is_ok_and(|mut pace| pace.is_due(Instant::now()))
        {
            let doing = match progress.phase {
                Phase::Listing => "listing",
                Phase::Copying => "copying",
                Phase::Applying => "applying",
                _ => "reading",
            };
            let total = progress
                .total
                .map(|total| format!(" of {total}"))
                .unwrap_or_default();
            print::status(format_args!("{doing} files: {}{total}", progress.done));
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
        let heard = [0, 900, 1000, 1400, 1500, 60_000, 60_900, 61_000];
        let shown: Vec<_> = heard
            .into_iter()
            .filter(|ms| pace.is_due(start + Duration::from_millis(*ms)))
            .collect();
        assert_eq!(shown, [1000, 1500, 61_000]);
    }
}
