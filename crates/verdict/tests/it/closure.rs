use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::json;
use stockade_verdict::Outcome::{Failed, Inconclusive, Passed};
use stockade_verdict::{
    Case, CheckStatus, Code, Digest, Fault, FaultKind, NodeRecord, Outcome, Reason, Task, Verdict,
};

const FAILED: CheckStatus = CheckStatus::Failed { code: 1 };

fn case(task: &Task, verdict: Option<Verdict>) -> Case {
    let mut record = NodeRecord::default();
    record.verdict = verdict;
    Case::single(task, Digest::of("tree"), record)
}

fn claimed(task: &Task) -> Case {
    case(task, Some(Verdict::done("ok")))
}

fn decide(case: &Case) -> (Outcome, Vec<&'static str>) {
    match case.clone().close() {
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
    let half = claimed(&task).check("a", CheckStatus::Passed);
    assert_eq!(
        decide(&claimed(&Task::new()).check("a", CheckStatus::Passed)),
        (Inconclusive, vec!["no-checks"])
    );
    assert_eq!(
        decide(&half.clone().check("c", CheckStatus::Passed)),
        (Inconclusive, vec!["check-not-run"])
    );
    assert_eq!(
        decide(&half.clone().check("b", FAILED)),
        (Failed, vec!["check-failed"])
    );
    assert_eq!(
        decide(
            &half
                .clone()
                .check("b", FAILED)
                .check("b", CheckStatus::Passed)
        )
        .0,
        Failed
    );
    assert_eq!(decide(&half.check("b", CheckStatus::Passed)).0, Passed);
}

#[test]
fn veto_only_the_agent_can_fail_passing_checks() {
    let task = Task::new().check("a").target("t");
    let with = |verdict| decide(&case(&task, Some(verdict)).check("a", CheckStatus::Passed));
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
    let case =
        case(&task, Some(Verdict::done("ok").item("theirs", true))).check("a", CheckStatus::Passed);
    assert_eq!(
        decide(&case),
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
        let check_faulted = claimed(&task).check("a", CheckStatus::Faulted(fault.clone()));
        assert_eq!(
            decide(&check_faulted),
            (Inconclusive, vec!["check-faulted"])
        );
        for status in [CheckStatus::Passed, FAILED] {
            let mut turn_faulted = claimed(&task).check("a", status);
            turn_faulted.turns[0].faults.push(fault.clone());
            assert_eq!(decide(&turn_faulted).0, Inconclusive);
        }
    }
    assert_eq!(
        decide(&case(&task, None).check("a", CheckStatus::Passed)),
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
        let mut case = case(&task, Some(verdict)).check(
            "a",
            if has("check-failed") {
                FAILED
            } else {
                CheckStatus::Passed
            },
        );
        case.turns[0].node.conflict = has("verdict-conflict").then(|| Verdict::done("other"));
        case.turns[0]
            .faults
            .extend(has("turn-faulted").then(|| Fault::new(FaultKind::Crash, "gone")));
        if has("frozen-changed") {
            case.objections
                .push(Reason::new(Code::FrozenChanged, "tests/a.rs"));
        }
        if !has("check-not-run") {
            case = case.check("b", CheckStatus::Passed);
        }
        assert_eq!(
            decide(&case),
            (present.first().map_or(Passed, |flaw| flaw.1), codes)
        );
    }
}

#[test]
fn reasons_and_cases_have_a_stable_json_form() {
    let task = Task::new().check("a");
    let case = claimed(&task).check(
        "a",
        CheckStatus::Faulted(Fault::new(FaultKind::Timeout, "after 1s")),
    );
    let unsealed = case.clone().close().unwrap_err();
    assert_eq!(
        json!([unsealed.outcome(), unsealed.reasons()]),
        json!(["inconclusive", [{"code": "check-faulted", "subject": "a", "fault": "timeout", "message": "`a` timed out: after 1s"}]])
    );
    assert_eq!(serde_json::from_value::<Case>(json!(case)).unwrap(), case);
    assert!(serde_json::from_value::<Task>(json!({"chekcs": ["a"]})).is_err());
}

#[test]
fn every_objection_but_a_denied_permission_stops_a_pass() {
    let good = claimed(&Task::new().check("test")).check("test", CheckStatus::Passed);
    for &code in Code::ALL {
        let mut case = good.clone();
        case.objections.push(Reason::new(code, ""));
        let closed = case.close();
        assert_eq!(closed.is_ok(), code == Code::PermissionDenied, "{code}");
        assert!(
            include_str!("../../README.md").contains(&format!("`{code}`")),
            "{code} is not documented"
        );
    }
}
