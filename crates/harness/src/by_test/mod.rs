//! Running the checks on staged work so that a pass is earned test by test.

mod baseline;
mod edits;
mod homes;
mod repeats;
mod rounds;
mod suite;
mod tool_settings;
mod trials;

use std::collections::BTreeSet;
use std::time::Instant;

use stockade_changes::{Side, Stage};
use stockade_verdict::{Assessment, CheckStatus, Code, Expect, Reason, TestRun, TestStatus};

pub(crate) use self::baseline::Baseline;
use self::edits::Edits;
pub(crate) use self::suite::Suites;
use self::trials::{Trials, patience};
use crate::agent::checks::{Checked, Checker};
use crate::agent::differential::{self, Compared};
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::error::Result;

/// Exit codes with which `timeout`, `env` and a shell say that a command ran out of time or never started.
const NO_ANSWER: [i32; 5] = [124, 125, 126, 127, 137];

/// All that the checks came to.
#[derive(Default)]
pub(crate) struct Weighed {
    pub(crate) checks: Vec<Checked>,
    pub(crate) compared: Vec<Compared>,
    pub(crate) assessments: Vec<Assessment>,
    pub(crate) objections: Vec<Reason>,
}

/// Runs the plain checks, and then each differential one, on the candidate.
pub(crate) fn check(
    checker: &Checker<'_>,
    stage: &Stage,
    Suites {
        plain,
        differentials,
    }: &Suites,
    mut baseline: Option<Baseline>,
    accepted: &[String],
) -> Result<Weighed> {
    let mut edits = Edits::of(stage)?;
    let (mut weighed, mut runners_hold) = (Weighed::default(), Vec::new());

    if checker.shares_state() {
        baseline.iter_mut().for_each(Baseline::wait);
    }
    let (mut job, began) = (Job::new(checker, stage, &Stage::check_copy), Instant::now());
    weighed.checks = job.run(&plain.checks, &mut |index| {
        plain.extras(index, Tests::Check, None)
    });
    let took = began.elapsed();
    let before = baseline
        .map(|baseline| baseline.finish(patience(took)))
        .unwrap_or_default();
    let after = weighed.checks.iter().map(|run| &run.tests);
    edits.learn(stage, before.iter().chain(after).flatten())?;
    let of_plain = Trials {
        checker,
        stage,
        suite: plain,
        edits: &edits,
        accepted,
        took,
    };
    let (assessments, holds) = of_plain.assess(&mut job, before, &weighed.checks, None);
    drop(job);
    weighed.assessments = assessments;
    runners_hold.extend((!plain.checks.is_empty()).then_some(holds));
    let is_green = |run: &Checked| run.status == CheckStatus::Passed;
    let mut needed = BTreeSet::new();
    if !plain.checks.is_empty() && weighed.checks.iter().all(is_green) {
        needed.extend(of_plain.needed_edits()?);
        let mut heard = weighed.checks.iter().filter_map(|run| run.tests.as_ref());
        if !plain.reports.is_empty() && heard.all(TestRun::is_empty) {
            checker.settings.scope.warning(format_args!(
                "no check wrote a JUnit report with a test at {}, so no test was assessed; correct setting `check-report`, or have the check write one there",
                plain.reports.join(" or ")
            ));
        }
    }

    for (suite, expect) in differentials {
        let may_mix = *expect == Expect::Fix && !edits.is_empty();
        let on_start = (may_mix && suite.is_asked(0)).then(|| {
            let mut job = Job::new(checker, stage, &Stage::start_copy);
            let ran = job.step(&suite.checks[0], &suite.extras(0, Tests::All, None));
            ran.tests.unwrap_or_default()
        });
        // Where no test of the starting tree fails, one that the work added may, on the starting source.
        let is_mixed = match &on_start {
            Some(run) => (run.tests.values()).all(|test| test.status != TestStatus::Failed),
            None => may_mix && edits.adds_a_file_of(&suite.checks[0]),
        };
        let make_before = |stage: &Stage| match is_mixed {
            true => edits.copy(stage, Side::Start),
            false => stage.start_copy(),
        };
        let (began, extras) = (Instant::now(), suite.extras(0, Tests::Check, None));
        let mut runs = differential::compare(
            checker,
            (stage, &make_before),
            (&suite.names[0], &suite.checks[0]),
            &extras,
        );
        runs.comparison.unproven = unproven(&runs, *expect);
        let took = began.elapsed() / 6;
        edits.learn(
            stage,
            runs.before
                .iter()
                .chain(&runs.after)
                .flat_map(|run| &run.tests),
        )?;
        let of_one = Trials {
            checker,
            stage,
            suite,
            edits: &edits,
            accepted,
            took,
        };
        if let (Some(first), [last, others @ ..]) = (runs.before.first(), &runs.after[..]) {
            let before = vec![on_start.or_else(|| first.tests.clone())];
            let repeats = others.iter().filter_map(|run| run.tests.clone()).collect();
            let mut job = Job::new(checker, stage, &Stage::check_copy);
            let (assessments, holds) =
                of_one.assess(&mut job, before, std::slice::from_ref(last), Some(repeats));
            weighed.assessments.extend(assessments);
            runners_hold.push(holds);
        }
        if *expect == Expect::Fix && runs.after.iter().all(is_green) {
            needed.extend(of_one.needed_edits()?);
        }
        weighed.compared.push(runs);
    }
    let more = stage.add_test_edits(|path| edits.is_to_tests(path))?;
    checker.settings.scope.list("more edits to tests", &more);
    if runners_hold.contains(&false) {
        needed.extend(edits.runners.iter().cloned());
    }
    if !needed.is_empty() {
        let names = Vec::from_iter(needed.iter().take(5).map(ToString::to_string)).join(", ");
        let what = format!(
            "what runs or sets up the checks was edited, and the checks were not seen to pass without that: {names}; review that, and allow it with setting `allow-runner-edits`"
        );
        weighed
            .objections
            .push(Reason::new(Code::RunnerEdited, what));
    }
    if edits.changed_nothing() && differentials.is_empty() && weighed.checks.iter().all(is_green) {
        let why = match edits.candidate.withheld.is_empty() {
            true => "the work changed nothing",
            false => "every change was withheld",
        };
        checker.settings.scope.note(format_args!(
            "{why}, so the checks passed on the starting tree itself"
        ));
    }
    Ok(weighed)
}

/// Why the failing side of a differential check shows nothing, if it does not.
fn unproven(runs: &Compared, expect: Expect) -> Option<String> {
    let (failing, passing, tree) = match expect {
        Expect::Fix => (&runs.before, &runs.after, "starting source"),
        _ => (&runs.after, &runs.before, "final tree"),
    };
    let none = TestRun::default();
    failing.iter().zip(passing).find_map(|(failing, passing)| {
        let CheckStatus::Failed { code } = failing.status else {
            return None;
        };
        let [red, green] = [failing, passing].map(|run| run.tests.as_ref().unwrap_or(&none));
        let shows = |name: &str| {
            red.status(name) == Some(TestStatus::Failed) && (expect != Expect::Fix || green.status(name) == Some(TestStatus::Passed))
        };
        if NO_ANSWER.contains(&code) {
            Some(format!("exited with code {code} on the {tree}, which means that it ran out of time or could not start"))
        } else if red.is_empty() && green.is_empty() || red.red().any(shows) {
            None
        } else if expect == Expect::Fix {
            Some(format!("has no test that fails by its assertion on the {tree} and is seen to pass now; for a test that cannot load there, use setting `check`"))
        } else {
            Some(format!("fails on the {tree}, but no test fails by its assertion; a fault of collection, time or set-up shows nothing"))
        }
    })
}
