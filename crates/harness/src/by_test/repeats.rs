//! Runs the fixed tests again, so that luck is not taken for a fix.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use stockade_verdict::TestStatus::Passed;
use stockade_verdict::{TestEvidence, TestRun};

use super::rounds::{Round, Rounds};
use super::suite::Suite;
use super::trials::{QUICK, Trials, only};
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::join::join;

/// A fixed test runs again the least number of times, and then while there is time, up to the most.
const REPEATS: RangeInclusive<usize> = 2..=12;
/// A wait that nobody notices.
const MOMENT: Duration = Duration::from_millis(250);

/// The time for repeats, summed over the `copies` that run them. It is a quarter of what the checks `took`. After quick checks it
/// is more: the canaries take about as long as those again, and each copy goes on meanwhile.
fn time_for_repeats(took: Duration, copies: u32) -> Duration {
    let beside_canaries = took.max(MOMENT).min(QUICK.saturating_sub(took));
    (took / 4).max(beside_canaries * copies)
}

/// The fixed tests of the check at `index`.
struct Fixed {
    index: usize,
    names: BTreeSet<String>,
    tests: Tests,
}

impl Fixed {
    fn always_pass(&self, runs: &[TestRun]) -> bool {
        let passes = |run: &TestRun| self.names.iter().all(|it| run.status(it) == Some(Passed));
        runs.iter().all(passes)
    }

    /// Whether one failed, and none both failed and passed.
    fn fail_steadily(&self, runs: &[TestRun]) -> bool {
        let statuses = |name| runs.iter().filter_map(move |run| run.status(name));
        let names = self.names.iter().map(String::as_str);
        let red = Vec::from_iter(names.filter(|name| statuses(name).any(|it| it.is_red())));
        !red.is_empty() && red.iter().all(|name| statuses(name).all(|it| it != Passed))
    }
}

/// The repeats so far.
#[derive(Default)]
struct Repeats {
    /// On the copy in which the check has run.
    own: Vec<TestRun>,
    /// On a second copy, without npm, or in a loop that went wrong. A failure here is only a doubt.
    other: Vec<TestRun>,
}

impl Repeats {
    /// Whether those of a loop need no more after them: a test failed, or every fixed one passed each time.
    fn are_conclusive(&self, fixed: &Fixed) -> bool {
        let has_failed = self.own.iter().any(|run| run.red().next().is_some());
        has_failed || !self.own.is_empty() && fixed.always_pass(&self.own)
    }
}

impl Trials<'_> {
    /// Further runs of a check's fixed tests. `job` is on the copy in which the check has run.
    pub(super) fn repeats(
        &self,
        job: &mut Job<'_>,
        index: usize,
        one: &TestEvidence,
    ) -> Vec<TestRun> {
        let names = BTreeSet::from_iter(one.fixed().into_iter().map(str::to_owned));
        // After a start that did not build, every test counts as fixed, and none is known to have failed.
        if names.is_empty() || one.before.red().next().is_none() {
            return Vec::new();
        }
        let fixed = Fixed {
            index,
            tests: only(names.clone(), std::slice::from_ref(one)),
            names,
        };
        let mut repeats = self.in_one_loop(job, &fixed);
        if repeats.are_conclusive(&fixed) {
            return repeats.own;
        }
        let hasty = self.by_shortcut(job, &fixed);
        if !hasty.is_empty() && fixed.always_pass(&hasty) {
            return hasty;
        }
        if fixed.fail_steadily(&hasty) {
            // They likely need npm. Twice its rounds keep the odds against a flaky test.
            self.in_rounds(job, &fixed, &mut repeats);
        } else {
            let has_failed = |run: &TestRun| run.red().next().is_some();
            repeats.other.extend(hasty.into_iter().filter(has_failed));
        }
        self.in_rounds(job, &fixed, &mut repeats);
        self.settle(job, &fixed, repeats)
    }

    fn in_one_loop(&self, job: &mut Job<'_>, fixed: &Fixed) -> Repeats {
        if self.took >= QUICK || !self.suite.runners[fixed.index].can_loop() {
            return Repeats::default();
        }
        let looped = self.step_in_rounds(job, fixed.index, &fixed.tests, Some(REPEATS));
        let looped = looped.into_iter().filter(|run| !run.tests.is_empty());
        let (other, own) = looped.partition(|run| run.incomplete.contains(""));
        Repeats { own, other }
    }

    /// Rounds that leave npm out, where it is much of the wait.
    fn by_shortcut(&self, job: &mut Job<'_>, fixed: &Fixed) -> Vec<TestRun> {
        let suite = self.suite;
        if self.took >= QUICK || suite.shortcuts[fixed.index] == suite.checks[fixed.index] {
            return Vec::new();
        }
        let suite = &Suite {
            checks: suite.shortcuts.clone(),
            ..suite.clone()
        };
        let mut repeats = Repeats::default();
        Trials { suite, ..*self }.in_rounds(job, fixed, &mut repeats);
        [repeats.own, repeats.other].concat()
    }

    /// Each round is a run of the check.
    fn in_rounds(&self, job: &mut Job<'_>, fixed: &Fixed, repeats: &mut Repeats) {
        let copies = if self.repeats_beside() { 2 } else { 1 };
        let rounds = Rounds::new(REPEATS, time_for_repeats(self.took, copies));
        let take_rounds = |job: &mut Job<'_>, first: Option<Round<'_>>| {
            let all = first
                .into_iter()
                .chain(std::iter::from_fn(|| rounds.next()));
            Vec::from_iter(all.filter_map(|_round| self.step(job, fixed.index, &fixed.tests)))
        };
        let on_second_copy = || take_rounds(&mut self.on_new_copy(), None);
        // The first round is always on the copy in which the check has run.
        let first = rounds.next();
        let (other, own) = match copies {
            1 => (Vec::new(), take_rounds(job, first)),
            _ => join(on_second_copy, || take_rounds(job, first)),
        };
        repeats.own.extend(own);
        repeats.other.extend(other);
    }

    /// A test may depend on what has run in its copy, so one copy must settle any doubt.
    fn settle(&self, job: &mut Job<'_>, fixed: &Fixed, repeats: Repeats) -> Vec<TestRun> {
        let Repeats { mut own, other } = repeats;
        let more = match (fixed.always_pass(&own), fixed.always_pass(&other)) {
            (true, true) => return [own, other].concat(),
            // A failure elsewhere takes more rounds to clear.
            (true, false) => (3 * (own.len() + other.len())).min(*REPEATS.end()),
            (false, _) => other.len(),
        };
        own.extend((0..more).filter_map(|_| self.step(job, fixed.index, &fixed.tests)));
        if !fixed.fail_steadily(&own) {
            return own;
        }
        // A test that always fails alone may need the others, or a copy in which it has not run.
        let whole = |_| (self.run(&mut self.on_new_copy(), &Tests::All, fixed.index + 1)).pop()?;
        (0..*REPEATS.start()).filter_map(whole).collect()
    }

    /// Whether half of the repeats are better run on a second copy. There, nothing has been built.
    fn repeats_beside(&self) -> bool {
        self.took < QUICK
            && matches!(self.suite.runners[..], [only] if !only.compiles())
            && !self.checker.shares_state()
            && std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
    }
}
