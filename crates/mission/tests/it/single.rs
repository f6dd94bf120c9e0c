//! A mission of one task.

use stockade_mission::*;
use stockade_verdict::{CheckStatus, Code, Digest, NodeRecord, Turn, Verdict};

use crate::plan::{PLAN, parse};

fn plan(checks: &[&str], check_files: &[&str]) -> Result<Plan, Error> {
    let mut terms = Terms::default();
    terms.checks = checks.iter().map(|check| check.to_string()).collect();
    terms.check_files = check_files.iter().map(|file| file.to_string()).collect();
    Plan::single("Do it", "claude", terms)
}

fn again(mission: &mut Mission) -> Dispatch {
    mission
        .decide(None, &Decision::retry(["agent".into()], ""))
        .unwrap();
    mission.dispatch(1).remove(0)
}

fn attempt(mission: &mut Mission, verdict: Verdict, status: CheckStatus) {
    let (dispatch, tree) = (again(mission), Digest::of("work"));
    let mut node = NodeRecord::default();
    node.verdict = Some(verdict);
    mission.observe(tree, Vec::new());
    mission
        .finish(&dispatch, Turn::new("", tree, node))
        .unwrap();
    assert!(mission.awaits_closing());
    mission.record_checks(
        CheckRun::on(tree)
            .check("test", status)
            .output("what it printed"),
    );
}

fn codes(mission: &Mission) -> Vec<Code> {
    let unsealed = mission.outcome().unwrap_err();
    unsealed
        .reasons()
        .iter()
        .map(|reason| reason.code)
        .collect()
}

#[test]
fn each_attempt_has_an_outcome_and_the_next_is_told_why() {
    assert!(plan(&[], &[]).is_err());
    for (files, is_quoted) in [(&[][..], true), (&["exam"], false)] {
        let mut mission = Mission::new(plan(&["test"], files).unwrap(), Digest::of("start"));
        attempt(
            &mut mission,
            Verdict::not_done(""),
            CheckStatus::Failed { code: 1 },
        );
        assert_eq!(codes(&mission), [Code::CheckFailed, Code::AgentVeto]);

        let dispatch = again(&mut mission.clone());
        let prompt = mission.prompt(&dispatch, 0);
        assert!(
            prompt.starts_with("Do it\n\n") && prompt.contains("check-failed"),
            "{prompt}"
        );
        assert_eq!(prompt.contains("what it printed"), is_quoted);

        attempt(&mut mission, Verdict::done(""), CheckStatus::Passed);
        assert_eq!(mission.close().unwrap().case().turns.len(), 2);
    }
}

#[test]
fn closure_neither_a_new_check_nor_a_lost_turn_inherits_a_pass() {
    let mut passed = Mission::new(plan(&["test"], &[]).unwrap(), Digest::of("start"));
    attempt(&mut passed, Verdict::done(""), CheckStatus::Passed);
    passed.close().unwrap();

    let mut mission = passed.clone();
    mission
        .amend(plan(&["test", "lint"], &[]).unwrap())
        .unwrap();
    assert_eq!(codes(&mission), [Code::CheckNotRun]);

    let (mut mission, same) = (passed.clone(), passed.plan());
    mission.amend(same.clone()).unwrap();
    let dispatch = again(&mut mission);
    assert!(mission.amend(same.clone()).is_err());
    mission.release(&dispatch);
    mission.amend(same.clone()).unwrap();
    mission.observe(passed.tree(), Vec::new());
    assert_eq!(codes(&mission), [Code::Interrupted, Code::NoVerdict]);
    mission.abort();
    assert!(mission.amend(same.clone()).is_err());
}

#[test]
fn operator_only_a_written_plan_cannot_be_amended() {
    let (written, single) = (parse(PLAN).unwrap(), plan(&["true"], &[]).unwrap());
    for (first, second) in [
        (&written, &single),
        (&single, &written),
        (&written, &written),
    ] {
        assert!(
            Mission::new(first.clone(), Digest::of(""))
                .amend(second.clone())
                .is_err()
        );
    }
}

#[test]
fn closure_other_terms_do_not_inherit_a_pass() {
    let mut passed = Mission::new(plan(&["test"], &[]).unwrap(), Digest::of("start"));
    attempt(&mut passed, Verdict::done(""), CheckStatus::Passed);
    passed.close().unwrap();
    let changes: [fn(&mut Terms); 5] = [
        |terms| terms.check_files.push("exam".into()),
        |terms| terms.setup.push("install".into()),
        |terms| terms.frozen.push("tests".into()),
        |terms| terms.runner.push("run.sh".into()),
        |terms| terms.allow_runner_edits = true,
    ];
    for change in changes {
        let (mut mission, mut terms) = (passed.clone(), passed.plan().terms().clone());
        change(&mut terms);
        mission
            .amend(Plan::single("Do it", "claude", terms).unwrap())
            .unwrap();
        assert!(codes(&mission).contains(&Code::TreeUnverified));
        mission.observe(passed.tree(), Vec::new());
        assert_eq!(codes(&mission), [Code::CheckNotRun]);
    }
}
