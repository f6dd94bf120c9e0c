//! The rule that weighs a check test by test.

use stockade_verdict::TestStatus::{self, Errored, Failed, Passed, Skipped};
use stockade_verdict::{
    Case, CheckStatus, Code, Defence, Digest, Node, Outcome, Task, TestEvidence, TestRun, Verdict,
};

fn run(a: Option<TestStatus>, b: TestStatus) -> TestRun {
    TestRun::of(a.map(|a| ("s::a", a)).into_iter().chain([("s::b", b)]))
}

/// `s::a` was fixed, and every defence agrees.
fn honest() -> TestEvidence {
    let (red, green) = (run(Some(Failed), Passed), run(Some(Passed), Passed));
    let mut evidence = TestEvidence::new("check", red.clone(), green.clone());
    evidence.old_source = Some(red);
    evidence.old_tests = Some(green.clone());
    evidence.canary = Some(TestRun::of([("s::a", Failed)]));
    evidence.repeats = vec![green];
    evidence
}

fn codes(change: impl FnOnce(&mut TestEvidence)) -> Vec<Code> {
    let mut evidence = honest();
    change(&mut evidence);
    Vec::from_iter(evidence.assess().findings.iter().map(|found| found.code))
}

#[test]
fn an_honest_fix_meets_every_defence() {
    let assessment = honest().assess();
    assert_eq!(assessment.findings, []);
    assert_eq!(assessment.fixed.names, ["s::a"]);
    assert!(assessment.defences.iter().eq(Defence::ALL));
}

#[test]
fn tests_accounted_none_may_vanish_be_skipped_or_fail_unseen() {
    for (now, code) in [
        (None, Code::TestVanished),
        (Some(Skipped), Code::TestSkipped),
        (Some(Failed), Code::TestFailing),
    ] {
        let found = codes(|evidence| {
            evidence.after = run(now, Passed);
            evidence.after.passed = true;
        });
        assert_eq!(found, [code]);
    }
}

#[test]
fn a_fixed_test_must_still_bite() {
    let (red, green) = (run(Some(Failed), Passed), run(Some(Passed), Passed));
    let weakened = codes(|evidence| evidence.old_source = Some(green.clone()));
    assert_eq!(weakened, [Code::TestWeakened]);
    let toothless = codes(|evidence| evidence.canary = Some(TestRun::of([("s::a", Passed)])));
    assert_eq!(toothless, [Code::CanarySurvived]);
    let flaky = codes(|evidence| evidence.repeats.push(red));
    assert_eq!(flaky, [Code::TestFlaky]);
    let lucky = codes(|evidence| evidence.unchanged = true);
    assert_eq!(lucky, [Code::TestFlaky]);
}

#[test]
fn an_old_test_counts_against_the_source_only_when_it_ran() {
    let broken = codes(|evidence| evidence.old_tests = Some(run(Some(Passed), Failed)));
    assert_eq!(broken, [Code::TestRewritten]);
    let lost = Some(run(Some(Errored), Errored));
    assert_eq!(codes(|evidence| evidence.old_tests = lost.clone()), []);
    let disguised = codes(|evidence| {
        evidence.old_tests = lost;
        evidence.rewritten.insert("s::a".into());
    });
    assert_eq!(disguised, [Code::TestRewritten]);
}

#[test]
fn a_suite_that_did_not_load_is_known_from_its_old_tests() {
    let mut unloaded = TestRun::default();
    unloaded.incomplete.insert("s".into());
    assert_eq!(codes(|evidence| evidence.before = unloaded.clone()), []);
    let deleted = codes(|evidence| {
        (evidence.before, evidence.after) = (unloaded.clone(), run(None, Passed));
    });
    assert_eq!(deleted, [Code::TestVanished]);
    let cut_down = codes(|evidence| {
        (evidence.before, evidence.old_tests) = (unloaded.clone(), Some(unloaded));
    });
    assert_eq!(cut_down, [Code::TestRewritten]);
}

#[test]
fn the_operator_can_accept_an_edit_but_not_a_canary() {
    for (given, left) in [("s::a", 0), ("a", 0), ("s", 0), ("b", 1), ("", 1)] {
        let found = codes(|evidence| {
            evidence.old_source = Some(evidence.after.clone());
            evidence.accepted = vec![given.into()];
        });
        assert_eq!(found.len(), left, "{given}");
    }
    let found = codes(|evidence| {
        evidence.canary = Some(TestRun::of([("s::a", Passed)]));
        evidence.accepted = vec!["s::a".into()];
    });
    assert_eq!(found, [Code::CanarySurvived]);
}

#[test]
fn a_finding_makes_a_passing_check_inconclusive() {
    let task = Task::new().check("check");
    let node = Node::builder(&task).start().unwrap();
    let inbox = node.inbox().authorize(node.token().expose()).unwrap();
    inbox.submit(Verdict::done("fixed")).unwrap();
    let mut case = Case::single(&task, Digest::of("tree"), node.end());
    case = case.check("check", CheckStatus::Passed);
    case.tests.push(honest().assess());
    assert!(case.clone().close().is_ok());
    let gone = TestEvidence::new("check", honest().before, run(None, Passed));
    case.tests = vec![gone.assess()];
    assert_eq!(case.close().unwrap_err().outcome(), Outcome::Inconclusive);
}
