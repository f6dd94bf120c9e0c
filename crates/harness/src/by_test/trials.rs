//! The extra runs that show whether a suite's pass was earned. Each takes only the tests that matter.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stockade_changes::{Side, Stage};
use stockade_verdict::TestStatus::{Errored, Failed, Passed, Skipped};
use stockade_verdict::{Assessment, CheckStatus, Code, Defence, TestEvidence, TestResult, TestRun};

use super::baseline::Runs;
use super::edits::Edits;
use super::suite::Suite;
use crate::agent::checks::{Checked, Checker};
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::scope::first_few;

/// Checks that take less than this build little.
pub(super) const QUICK: Duration = Duration::from_secs(2);
/// How many fixed tests get a canary, and how many others do where none can.
const CANARIES: (usize, usize) = (20, 3);

pub(super) struct Trials<'a> {
    pub(super) checker: &'a Checker<'a>,
    pub(super) stage: &'a Stage,
    pub(super) suite: &'a Suite,
    pub(super) edits: &'a Edits<'a>,
    pub(super) accepted: &'a [String],
    /// How long the suite took on the candidate.
    pub(super) took: Duration,
}

impl Trials<'_> {
    /// A job on a copy of the candidate.
    pub(super) fn on_new_copy(&self) -> Job<'_> {
        Job::new(self.checker, self.stage, &Stage::check_copy)
    }

    /// What each check comes to, and whether the checks hold without the work's runner edits. `job` is on the candidate.
    pub(super) fn assess(
        &self,
        job: &mut Job<'_>,
        before: Runs,
        after: &[Checked],
        repeats: Option<Vec<TestRun>>,
    ) -> (Vec<Assessment>, bool) {
        let evidence =
            |(index, after)| self.evidence(index, before.get(index).cloned().flatten(), after);
        let mut all = Vec::from_iter(after.iter().enumerate().map(evidence));
        let results = all
            .iter()
            .flat_map(|one| one.before.tests.iter().chain(&one.after.tests));
        let unread = self.edits.really_changed(self.edits.old.unread(results));
        let mut reach = 0;
        for (index, one) in all.iter_mut().enumerate() {
            let is_blind = one.after.tests.is_empty() && self.suite.has_other_tests[index];
            if !one.after.tests.is_empty() || is_blind {
                one.unread.clone_from(&unread);
            }
            if is_blind {
                one.unread
                    .extend(self.edits.really_changed(self.edits.unsearched.clone()));
            }
            if !one.after.tests.is_empty() || !one.unread.is_empty() {
                reach = index + 1;
            }
        }
        let is_worth_it = reach > 0
            && !self.edits.changed_nothing()
            && after.iter().all(|run| run.status == CheckStatus::Passed);
        let mut old_runner = Vec::new();
        if is_worth_it {
            self.checker
                .settings
                .scope
                .note("making sure that the tests still bite");
            let known = all.clone();
            let plants_beside = self.plants_beside(&known);
            let on_mixed = || {
                let planted = plants_beside.then(|| {
                    let mut planted = known.clone();
                    self.canaries(&mut self.on_new_copy(), &mut planted, reach);
                    planted
                });
                (
                    planted,
                    self.old_source(&known, reach),
                    self.old_tests(&known, reach),
                )
            };
            let on_candidate = |job: &mut Job<'_>, all: &mut [TestEvidence]| {
                for (index, one) in all.iter_mut().enumerate() {
                    one.repeats = repeats
                        .clone()
                        .unwrap_or_else(|| self.repeats(job, index, one));
                }
                if !plants_beside {
                    self.canaries(job, all, reach);
                }
                // The other copies may still be at work.
                job.clear();
            };
            let (planted, old_source, old_tests) = std::thread::scope(|scope| {
                let beside = (!self.checker.shares_state()).then(|| scope.spawn(on_mixed));
                on_candidate(job, &mut all);
                match beside {
                    Some(thread) => thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    None => on_mixed(),
                }
            });
            for (one, planted) in all.iter_mut().zip(planted.into_iter().flatten()) {
                one.canary = planted.canary;
            }
            for (index, one) in all.iter_mut().enumerate() {
                one.old_source = old_source.get(index).cloned().flatten();
                one.old_tests = old_tests.get(index).cloned().flatten();
                if let Some(mut started) = one.old_tests.clone().filter(|_| is_partial(one)) {
                    started.tests.extend(one.before.tests.clone());
                    one.renamed = self
                        .edits
                        .old
                        .renamed(&self.edits.new, &started, &one.after);
                }
            }
            old_runner = old_tests;
        }
        let assessments = Vec::from_iter(all.iter().map(|one| self.placed(one)));
        for one in all
            .iter()
            .filter(|one| one.is_lenient() && one.after.passed)
        {
            let red = Vec::from_iter(one.after.red());
            if !red.is_empty() {
                self.checker.settings.scope.warning(format_args!(
                    "`{}` exits with 0 although tests fail, as it did at the start: {}. If a pipe in a shell hides that, use `bash -o pipefail -c`",
                    one.check,
                    first_few(&red)
                ));
            }
        }
        // Old tests that cannot find a renamed module say nothing of the runner. A canary that died does.
        let holds = |(run, assessment): (&Option<TestRun>, &Assessment)| {
            run.as_ref().is_some_and(|run| {
                let is_lost = !run.incomplete.is_empty()
                    || run.tests.values().any(|test| test.status == Errored);
                run.passed || is_lost && assessment.defences.contains(&Defence::Canary)
            })
        };
        let runner_holds = old_runner.len() == self.suite.checks.len()
            && old_runner.iter().zip(&assessments).all(holds);
        (assessments, runner_holds)
    }

    /// Whether a copy of their own costs the canaries less than waiting for the repeats. It does where there is little to build.
    fn plants_beside(&self, all: &[TestEvidence]) -> bool {
        let is_python =
            |test: &TestResult| test.file.as_ref().is_some_and(|it| it.ends_with(".py"));
        let builds_nothing = matches!(all, [only] if only.after.tests.values().all(is_python));
        self.edits.is_empty()
            && !self.checker.shares_state()
            && (builds_nothing || self.took < QUICK)
    }

    fn evidence(&self, index: usize, before: Option<TestRun>, after: &Checked) -> TestEvidence {
        let name = &self.suite.names[index];
        let Some(mut before) = before else {
            let mut one = TestEvidence::new(name, TestRun::default(), TestRun::default());
            one.after.passed = after.status == CheckStatus::Passed;
            one.accepted = self.accepted.to_vec();
            return one;
        };
        let mut now = after.tests.clone().unwrap_or_default();
        now.passed = after.status == CheckStatus::Passed;
        // A test may run pytest on files that it has made, and their results come the same way.
        let file_name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
        let files: HashSet<_> = self
            .edits
            .start
            .paths()
            .chain(self.edits.end.paths())
            .filter(|path| path.ends_with(".py"))
            .map(file_name)
            .collect();
        let is_ours = |file: &str| !file.ends_with(".py") || files.contains(&file_name(file));
        for run in [&mut before, &mut now] {
            run.tests
                .retain(|_, test| test.file.as_deref().is_none_or(is_ours));
            run.incomplete.retain(|suite| is_ours(suite));
        }
        before.incomplete.retain(|suite| !self.edits.adds(suite));
        if before.is_empty() && !before.passed && !now.is_empty() {
            before.incomplete.insert(String::new());
        }
        let mut one = TestEvidence::new(name, before, now);
        let (old, new) = (&self.edits.old, &self.edits.new);
        one.may_have_stopped = one.before.red().next().is_some() && old.reach_beyond(&one.before);
        one.renamed = old.renamed(new, &one.before, &one.after);
        one.rewritten = old.rewritten(new, (&one.before, &one.after), &one.renamed);
        self.edits.homes.compare(|| self.edits.embedded(), &mut one);
        (one.unchanged, one.accepted) = (self.edits.changed_nothing(), self.accepted.to_vec());
        one
    }

    /// Runs the first `count` checks as further steps of `job`.
    pub(super) fn run(&self, job: &mut Job<'_>, tests: &Tests, count: usize) -> Runs {
        (0..count)
            .map(|index| self.step(job, index, tests))
            .collect()
    }

    pub(super) fn step(&self, job: &mut Job<'_>, index: usize, tests: &Tests) -> Option<TestRun> {
        self.step_in_rounds(job, index, tests, None)
    }

    /// A run that was asked for `rounds`, and did not loop, is incomplete as a whole.
    pub(super) fn step_in_rounds(
        &self,
        job: &mut Job<'_>,
        index: usize,
        tests: &Tests,
        rounds: Option<RangeInclusive<usize>>,
    ) -> Option<TestRun> {
        if self.checker.settings.scope.cancel.is_cancelled() {
            return None;
        }
        let mut extras = self
            .suite
            .extras(index, tests.clone(), Some(patience(self.took)));
        if let Some(ask) = &mut extras.ask {
            ask.rounds = rounds;
        }
        let ran = job.step(&self.suite.checks[index], &extras);
        if let CheckStatus::Faulted(fault) = &ran.status {
            let (scope, name) = (&self.checker.settings.scope, &self.suite.names[index]);
            scope.warning_once(format_args!(
                "an extra run of `{name}` gave no answer: {fault}"
            ));
        }
        let mut run = ran.tests.unwrap_or_default();
        run.passed = ran.status == CheckStatus::Passed;
        if let Tests::Only(only) = tests {
            run.tests.retain(|name, _| only.0.contains(name));
        }
        Some(run)
    }

    /// Runs `names` on the source of one tree with the tests of the other. A test may need the ones around it, so
    /// if that gives a finding or leaves one out, the whole suite decides.
    fn mixed(
        &self,
        source: Side,
        all: &[TestEvidence],
        names: Option<BTreeSet<String>>,
        count: usize,
    ) -> Runs {
        let make = |stage: &Stage| self.edits.copy(stage, source);
        let run =
            |tests: &Tests| self.run(&mut Job::new(self.checker, self.stage, &make), tests, count);
        let Some(names) = names else {
            return run(&Tests::All);
        };
        if names.is_empty() {
            return Vec::new();
        }
        let runs = run(&only(names.clone(), all));
        let is_settled = |(one, run): (&TestEvidence, &Option<TestRun>)| {
            let mut tried = one.clone();
            let (slot, own) = match source {
                Side::Start => (&mut tried.old_source, &one.after),
                Side::Candidate => (&mut tried.old_tests, &one.before),
            };
            slot.clone_from(run);
            let ran = |name: &String| {
                run.as_ref().is_some_and(|run| {
                    !run.incomplete.is_empty()
                        || run.status(name).is_some_and(|status| status != Skipped)
                })
            };
            names
                .iter()
                .filter(|name| own.tests.contains_key(*name))
                .all(ran)
                && !tried
                    .assess()
                    .findings
                    .iter()
                    .any(|found| matches!(found.code, Code::TestWeakened | Code::TestRewritten))
        };
        if all.iter().zip(&runs).all(is_settled) {
            runs
        } else {
            run(&Tests::All)
        }
    }

    fn old_source(&self, all: &[TestEvidence], reach: usize) -> Runs {
        if self.edits.is_empty() {
            return all.iter().map(|one| Some(one.before.clone())).collect();
        }
        let was_red = all.iter().filter(|one| one.before.red().next().is_some());
        let names = was_red.flat_map(TestEvidence::fixed).map(str::to_owned);
        self.mixed(Side::Start, all, Some(names.collect()), reach)
    }

    fn old_tests(&self, all: &[TestEvidence], reach: usize) -> Runs {
        if self.edits.is_empty() {
            return all.iter().map(|one| Some(one.after.clone())).collect();
        }
        let needs_all = all
            .iter()
            .any(|one| is_partial(one) || !one.unread.is_empty());
        let tests = all.iter().flat_map(|one| &one.before.tests);
        let names = tests.filter(|(name, test)| {
            let is_edited = || {
                self.edits.old.may_hold(name, test)
                    || !self.edits.homes.holding(name, test).is_empty()
            };
            test.status.is_red() || test.status == Passed && is_edited()
        });
        let names = (!self.edits.reach_all_tests && !needs_all)
            .then(|| names.map(|(name, _)| name.clone()).collect());
        // A runner file may serve a check that has no tests.
        let count = if self.edits.runners.is_empty() {
            reach
        } else {
            all.len()
        };
        self.mixed(Side::Candidate, all, names, count)
    }

    fn canaries(&self, job: &mut Job<'_>, all: &mut [TestEvidence], reach: usize) {
        let (mut fixed, mut others) = (Vec::new(), Vec::new());
        for one in &*all {
            for name in one.fixed().into_iter().take(10 * CANARIES.0) {
                let (now, was) = (&one.after.tests[name], one.before.tests.get(name));
                let result = was.filter(|_| now.file.is_none()).unwrap_or(now);
                fixed.push((name, result, was.and_then(|was| self.failing_line(was))));
            }
            let passed = one
                .after
                .tests
                .iter()
                .filter(|(_, test)| test.status == Passed);
            let (old, new): (Vec<_>, Vec<_>) =
                passed.partition(|(name, _)| one.before.tests.contains_key(*name));
            others.extend(
                new.into_iter()
                    .chain(old)
                    .take(CANARIES.0)
                    .map(|(name, test)| (name.as_str(), test, None)),
            );
        }
        let plant = |tests: Vec<(&str, &TestResult, Option<String>)>, most| {
            let names = Vec::from_iter(tests.iter().map(|test| test.0));
            Some(
                self.edits
                    .definitions_of(&names)
                    .plant_canaries(tests, most),
            )
            .filter(|(texts, _)| !texts.is_empty())
        };
        let Some((texts, planted)) = plant(fixed, CANARIES.0).or_else(|| plant(others, CANARIES.1))
        else {
            return;
        };
        if job.rewrite(&texts).is_err() {
            return;
        }
        let runs = self.run(job, &only(planted.keys().cloned().collect(), all), reach);
        for (one, mut run) in all.iter_mut().zip(runs) {
            for (name, test) in run.iter_mut().flat_map(|run| &mut run.tests) {
                (test.file, test.line) = planted.get(name).cloned().unzip();
            }
            one.canary = run;
        }
    }

    /// The text of the line at which a test failed on the starting tree.
    fn failing_line(&self, was: &TestResult) -> Option<String> {
        let (file, line) = (
            was.file.as_deref().filter(|_| was.status == Failed)?,
            was.line?,
        );
        let path = self
            .edits
            .start
            .paths()
            .find(|path| Path::new(path).ends_with(file))?;
        let text = self.edits.start.read(path)?;
        text.lines()
            .nth(usize::try_from(line).ok()?.checked_sub(1)?)
            .map(str::to_owned)
    }

    /// Weighs a check, and finds the lines to read where its runner names none, or no folder.
    fn placed(&self, one: &TestEvidence) -> Assessment {
        let mut assessment = one.assess();
        for finding in &mut assessment.findings {
            let (name, unknown) = (finding.subject.clone().unwrap_or_default(), Passed.into());
            let [new, old] = [&self.edits.new, &self.edits.old].map(|it| it.place(&name, &unknown));
            let Some((file, line)) = new.or(old) else {
                let helpers = Vec::from_iter(self.edits.unsearched.iter().map(String::as_str));
                if finding.code == Code::TestWeakened && !helpers.is_empty() {
                    finding.message += &format!(
                        "; the edit to {} counts as one to the tests",
                        first_few(&helpers)
                    );
                }
                continue;
            };
            let place = match finding.at.as_ref().and_then(|at| at.rsplit_once(':')) {
                None if finding.at.is_none() => format!("{file}:{line}"),
                // Go names a file without its folder.
                Some((short, line)) if Path::new(file).ends_with(short) => format!("{file}:{line}"),
                _ => continue,
            };
            match finding.at.replace(place.clone()) {
                Some(short) => {
                    finding.message = finding
                        .message
                        .replace(&format!("; read {short}"), &format!("; read {place}"));
                }
                None => finding.message += &format!("; read {place}"),
            }
        }
        assessment
    }
}

/// How long to wait for a run that may hang, if the suite `took` this long on the candidate.
pub(super) fn patience(took: Duration) -> Duration {
    (took * 5).max(Duration::from_secs(60))
}

/// Whether the run on the starting tree may have left tests out.
fn is_partial(one: &TestEvidence) -> bool {
    one.may_have_stopped || !one.before.incomplete.is_empty()
}

pub(super) fn only(names: BTreeSet<String>, all: &[TestEvidence]) -> Tests {
    let mut known = TestRun::default();
    known
        .tests
        .extend(all.iter().flat_map(|one| one.after.tests.clone()));
    Tests::Only(Arc::new((names, known)))
}
