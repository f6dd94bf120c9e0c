use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::json;
use stockade_verdict::Outcome::{Failed, Inconclusive, Passed};
use stockade_verdict::{
    Attempt, CheckStatus, Fault, FaultKind, NodeRecord, Outcome, Task, Verdict, close,
};

const FAILED: CheckStatus = CheckStatus::Failed { code: 1 };

fn attempt(verdict: Option<Verdict>) -> Attempt {
    let mut record = NodeRecord::default();
    record.verdict = verdict;
    Attempt::new(record)
}

fn claimed() -> Attempt {
    attempt(Some(Verdict::done("ok")))
}

fn decide(task: &Task, attempt: &Attempt) -> (Outcome, Vec<&'static str>) {
    match close(task, attempt) {
        Ok(_) => (Passed, vec![]),
        Err(unsealed) => (
            unsealed.outcome(),
            unsealed
                .reasons()
                .iter()
                .map(|reason| reason.code.as_str())
                .collect(),
        ),
    }
}

#[test]
fn veto_only_a_claim_passes_nothing_without_every_check() {
    let task = Task::new().check("a").check("b");
    let half = claimed().check("a", CheckStatus::Passed);
    assert_eq!(
        decide(&Task::new(), &half),
        (Inconclusive, vec!["no-checks"])
    );
    assert_eq!(
        decide(&task, &half.clone().check("c", CheckStatus::Passed)),
        (Inconclusive, vec!["check-not-run"])
    );
    assert_eq!(
        decide(&task, &half.clone().check("b", FAILED)),
        (Failed, vec!["check-failed"])
    );
    assert_eq!(
        decide(
            &task,
            &half
                .clone()
                .check("b", FAILED)
                .check("b", CheckStatus::Passed)
        )
        .0,
        Failed
    );
    assert_eq!(
        decide(&task, &half.check("b", CheckStatus::Passed)).0,
        Passed
    );
}

#[test]
fn veto_only_the_agent_can_fail_passing_checks() {
    let task = Task::new().check("a").target("t");
    let with = |verdict| {
        decide(
            &task,
            &attempt(Some(verdict)).check("a", CheckStatus::Passed),
        )
    };
    assert_eq!(
        with(Verdict::not_done("no").item("t", true)),
        (Failed, vec!["agent-veto"])
    );
    assert_eq!(
        with(Verdict::done("ok").item("t", false)),
        (Failed, vec!["target-vetoed"])
    );
}

#[test]
fn targets_of_another_task_close_nothing() {
    let task = Task::new().check("a").target("mine");
    let attempt =
        attempt(Some(Verdict::done("ok").item("theirs", true))).check("a", CheckStatus::Passed);
    assert_eq!(
        decide(&task, &attempt),
        (Inconclusive, vec!["target-unassigned", "target-unjudged"])
    );
}

#[test]
fn inconclusive_a_fault_is_neither_a_pass_nor_a_failure() {
    use FaultKind::*;
    let task = Task::new().check("a");
    for kind in [
        Timeout, Crash, DiskFull, Limit, Cancelled, NotStarted, Protocol, Provider,
    ] {
        let fault = Fault::new(kind, "detail");
        let check_faulted = claimed().check("a", CheckStatus::Faulted(fault.clone()));
        assert_eq!(
            decide(&task, &check_faulted),
            (Inconclusive, vec!["check-faulted"])
        );
        for status in [CheckStatus::Passed, FAILED] {
            assert_eq!(
                decide(&task, &claimed().fault(fault.clone()).check("a", status)).0,
                Inconclusive
            );
        }
    }
    assert_eq!(
        decide(&task, &attempt(None).check("a", CheckStatus::Passed)),
        (Inconclusive, vec!["no-verdict"])
    );
}

#[test]
fn inconclusive_a_signal_is_a_fault() {
    let read = |raw| CheckStatus::from_exit(ExitStatus::from_raw(raw));
    assert!(matches!(read(9), CheckStatus::Faulted(fault) if fault.kind == FaultKind::Crash));
    assert_eq!(read(1 << 8), FAILED);
    assert_eq!(read(0), CheckStatus::Passed);
}

/// Tries every combination of seven independent things that can be wrong.
#[test]
fn only_a_flawless_attempt_is_sealed_and_every_flaw_is_named() {
    const FLAWS: [(&str, Outcome); 7] = [
        ("frozen-changed", Failed),
        ("turn-faulted", Inconclusive),
        ("verdict-conflict", Inconclusive),
        ("check-failed", Failed),
        ("agent-veto", Failed),
        ("check-not-run", Inconclusive),
        ("target-unjudged", Inconclusive),
    ];
    let task = Task::new().check("a").check("b").target("t");
    for mask in 0..1_u32 << FLAWS.len() {
        let present: Vec<_> = (0..FLAWS.len())
            .filter(|bit| mask >> bit & 1 == 1)
            .map(|bit| FLAWS[bit])
            .collect();
        let codes: Vec<_> = present.iter().map(|flaw| flaw.0).collect();
        let has = |code| codes.contains(&code);

        let mut verdict = Verdict::done("ok");
        verdict.done = !has("agent-veto");
        if !has("target-unjudged") {
            verdict = verdict.item("t", true);
        }
        let mut attempt = attempt(Some(verdict)).check(
            "a",
            if has("check-failed") {
                FAILED
            } else {
                CheckStatus::Passed
            },
        );
        attempt.node.conflict = has("verdict-conflict").then(|| Verdict::done("other"));
        attempt
            .faults
            .extend(has("turn-faulted").then(|| Fault::new(FaultKind::Crash, "gone")));
        if has("frozen-changed") {
            attempt = attempt.frozen_change("tests/a.rs");
        }
        if !has("check-not-run") {
            attempt = attempt.check("b", CheckStatus::Passed);
        }
        assert_eq!(
            decide(&task, &attempt),
            (present.first().map_or(Passed, |flaw| flaw.1), codes)
        );
    }
}

#[test]
fn reasons_and_attempts_have_a_stable_json_form() {
    let attempt = claimed().check(
        "a",
        CheckStatus::Faulted(Fault::new(FaultKind::Timeout, "after 1s")),
    );
    let unsealed = close(&Task::new().check("a"), &attempt).unwrap_err();
    assert_eq!(
        json!([unsealed.outcome(), unsealed.reasons()]),
        json!(["inconclusive", [{"code": "check-faulted", "subject": "a", "fault": "timeout", "message": "`a` timed out: after 1s"}]])
    );
    assert_eq!(
        serde_json::from_value::<Attempt>(json!(attempt)).unwrap(),
        attempt
    );
    assert!(serde_json::from_value::<Task>(json!({"chekcs": ["a"]})).is_err());
}

#[test]
fn every_objection_but_a_denied_permission_stops_a_pass() {
    use stockade_verdict::{Code, Reason};
    let task = Task::new().check("test");
    let mut record = stockade_verdict::NodeRecord::default();
    record.verdict = Some(Verdict::done(""));
    let good = Attempt::new(record).check("test", CheckStatus::Passed);
    for &code in Code::ALL {
        let closed = close(&task, &good.clone().objection(Reason::new(code, "")));
        assert_eq!(closed.is_ok(), code == Code::PermissionDenied, "{code}");
        assert!(
            include_str!("../../README.md").contains(&format!("`{code}`")),
            "{code} is not documented"
        );
    }
}
