//! Runs the fixed tests again, so that luck is not taken for a fix.

use std::collections::BTreeSet;
use std::time::Duration;

use stockade_changes::Stage;
use stockade_verdict::TestStatus::Passed;
use stockade_verdict::{TestEvidence, TestResult, TestRun};

use super::rounds::{Round, Rounds};
use super::trials::{QUICK, Trials, only};
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::join::join;

/// A fixed test runs again at least this often, and then while there is time, up to the second number.
const REPEATS: (usize, usize) = (2, 12);
/// A wait that nobody notices.
const MOMENT: Duration = Duration::from_millis(250);

/// The time for repeats, summed over the `copies` that run them. It is a quarter of what the checks `took`. After quick checks it
/// is more: the canaries take about as long as those again, and each copy goes on meanwhile.
fn time_for_repeats(took: Duration, copies: u32) -> Duration {
    let beside_canaries = took.max(MOMENT).min(QUICK.saturating_sub(took));
    (took / 4).max(beside_canaries * copies)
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
        if names.is_empty() {
            return Vec::new();
        }
        // After a start that did not build, every test counts as fixed, and none is known to have failed.
        let (least, most) = if one.before.red().next().is_some() {
            REPEATS
        } else {
            (0, 0)
        };
        let tests = only(names.clone(), std::slice::from_ref(one));
        let is_clean = |runs: &[TestRun]| {
            let passes = |run: &TestRun| names.iter().all(|name| run.status(name) == Some(Passed));
            runs.iter().all(passes)
        };
        let may_loop = least > 0 && self.took < QUICK && self.suite.runners[index].can_loop();
        let looped = may_loop.then(|| self.step_in_rounds(job, index, &tests, Some(least..=most)));
        let looped = looped.flatten().filter(|run| !run.tests.is_empty());
        let (unsure, mut runs): (Vec<_>, Vec<_>) = looped
            .into_iter()
            .partition(|run| run.incomplete.contains(""));
        if !runs.is_empty() && is_clean(&runs) {
            return runs;
        }
        let copies = if self.repeats_beside() { 2 } else { 1 };
        let rounds = Rounds::new(least..=most, time_for_repeats(self.took, copies));
        let take_rounds = |job: &mut Job<'_>, first: Option<Round<'_>>| {
            let all = first
                .into_iter()
                .chain(std::iter::from_fn(|| rounds.next()));
            Vec::from_iter(all.filter_map(|_round| self.step(job, index, &tests)))
        };
        let on_own_copy = || {
            take_rounds(
                &mut Job::new(self.checker, self.stage, &Stage::check_copy),
                None,
            )
        };
        // The first round is always on the copy in which the check has run.
        let first = rounds.next();
        let (beside, own) = match copies {
            // Like a failure on a second copy, one in an unsure loop is only a doubt.
            1 => (unsure, take_rounds(job, first)),
            _ => join(on_own_copy, || take_rounds(job, first)),
        };
        runs.extend(own);
        // A test may depend on what has run in its copy, so one copy must settle any doubt. A failure in the other takes more rounds to clear.
        let more = match (is_clean(&runs), is_clean(&beside)) {
            (true, true) => return [runs, beside].concat(),
            (true, false) => most.min(3 * (runs.len() + beside.len())),
            (false, _) => beside.len(),
        };
        runs.extend((0..more).filter_map(|_| self.step(job, index, &tests)));
        let gave = |name: &String, status: &dyn Fn(&TestResult) -> bool| {
            runs.iter()
                .any(|run| run.tests.get(name).is_some_and(status))
        };
        let (is_red, is_green) = (
            |test: &TestResult| test.status.is_red(),
            |test: &TestResult| test.status == Passed,
        );
        if names
            .iter()
            .any(|name| gave(name, &is_red) && gave(name, &is_green))
            || !names.iter().any(|name| gave(name, &is_red))
        {
            return runs;
        }
        // A test that always fails alone may need the others, or a copy in which it has not run.
        let whole = |_| {
            self.run(
                &mut Job::new(self.checker, self.stage, &Stage::check_copy),
                &Tests::All,
                index + 1,
            )
            .pop()?
        };
        (0..least).filter_map(whole).collect()
    }

    /// Whether half of the repeats are better run on a second copy. There, nothing has been built.
    fn repeats_beside(&self) -> bool {
        self.took < QUICK
            && matches!(self.suite.runners[..], [only] if !only.compiles())
            && !self.checker.shares_state()
            && std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
    }
}
