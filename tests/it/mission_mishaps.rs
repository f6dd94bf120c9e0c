//! What a refused command, a signal, a kill or a damaged folder leaves of a mission.

use serde_json::{Value, json};
use stockade_scripted_agent::Step;

use crate::agent_follow_up::signal_at;
use crate::mission::{field, plan, plan_with, submit};
use crate::scripted::{adapter, shell, verdict};
use crate::support::{Finish, Project};

const MISSIONS: &str = "../home/.local/state/stockade/missions";
const CUE: &str = "now waiting";

/// Takes one step, says [`CUE`], and never ends its turn.
fn hanging(first: Step) -> [Step; 3] {
    let line = format!("{CUE}, with enough text after it for the redactor to let it through.\n");
    [first, Step::say(line.repeat(4)), Step::Freeze]
}

fn id(object: &Value) -> String {
    object["id"].as_str().unwrap().to_owned()
}

#[test]
fn operator_only_a_refused_command_allows_no_runner_edit() {
    let project = Project::with_plan(&plan());
    let steps = [
        shell(
            "if grep -qx right answer.txt; then echo true > check.sh; echo wrong; else echo right; fi > next; mv next answer.txt",
        ),
        verdict(true),
    ];
    project.agent(steps, "sh check.sh").exits(0);
    let again = |words: &[&str]| {
        let mut command = project.stockade("agent");
        command.args(["--json", "--continue"]).args(words);
        command
    };
    again(&["--allow-runner-edits"]).exits(2).says("has passed");
    assert_eq!(
        again(&["--prompt", "more"]).exits(3).reasons(),
        ["runner-edited"]
    );

    // This one is refused only when its sandbox is to start.
    again(&["--allow-runner-edits", "--read", "/no/such/grant"]).exits(125);
    project.stockade("apply").exits(125);
    project.stockade("check").exits(3).says("runner-edited");
    project
        .stockade("check")
        .arg("--allow-runner-edits")
        .exits(0);
}

#[test]
fn operator_only_an_allowance_ends_with_the_close_that_gave_it() {
    let mut plan = plan_with(
        "worker",
        [Step::write("check.sh", "true\n"), submit(true, &[])],
    );
    plan["frozen"] = json!([]);
    let project = Project::started(&plan);
    project.mission("close --allow-runner-edits").exits(3);
    project.mission("advance").exits(0);
    let reasons = project.mission("close").exits(3).reasons();
    assert!(reasons.contains(&"runner-edited".to_owned()), "{reasons:?}");
    project.mission("close --allow-runner-edits").exits(0);
}

#[test]
fn closure_an_interrupted_validators_failure_stands() {
    let not_done = Step::mcp("submit_verdict", json!({"done": false, "report": "no"}));
    for (failure, signal) in [
        (submit(false, &[]), "INT"),
        (not_done.clone(), "INT"),
        (submit(false, &[]), "KILL"),
        (not_done, "KILL"),
    ] {
        let mut plan = plan();
        plan["adapters"]["strict"] = adapter(hanging(failure)).into();
        plan["tasks"].as_array_mut().unwrap().push(json!({"id": "strict", "kind": "validate", "agent": "strict", "targets": ["right"], "depends": ["look"]}));
        let project = Project::started(&plan);
        signal_at(&mut project.mission("advance"), CUE, signal);
        project.write("../outside/patch", "cancel = [\"strict\"]");
        project
            .mission("decide patch --file ../outside/patch")
            .exits(0);
        let reasons = project.mission("close").exits(4).reasons();
        assert!(
            reasons.contains(&"assertion-failed".to_owned()),
            "{reasons:?}"
        );
    }
}

#[test]
fn closure_an_interrupted_veto_needs_attention_and_an_interrupted_pass_is_taken_again() {
    let cases = [("reviewer", false), ("judge-1", false), ("reviewer", true)];
    for ((task, done), signal) in ["TERM", "KILL"]
        .iter()
        .flat_map(|signal| cases.map(|case| (case, signal)))
    {
        let mut plan = plan();
        plan["adapters"]["critic"] = adapter(hanging(verdict(done))).into();
        match task {
            "reviewer" => plan["reviewer"] = json!({"agent": "critic"}),
            _ => plan["judges"] = json!([{"agent": "critic"}]),
        }
        let project = Project::started(&plan);
        project.mission("advance").exits(0);
        signal_at(&mut project.mission("close"), CUE, signal);
        let mission = project.mission("inspect").exits(0).json();
        let vetoed = field(&mission["reasons"], "code").contains(&"agent-veto".to_owned());
        let attended = field(&mission["attention"], "task").contains(&task.to_owned());
        assert_eq!([vetoed, attended], [!done; 2], "{mission}");
    }
}

#[test]
fn rotation_an_abort_withholds_a_killed_workers_changes_until_its_secret_is_restored() {
    let work = shell("echo right > answer.txt; echo $TOKEN > leak");
    let project = Project::with_plan(&plan_with("worker", hanging(work)));
    let (first, second) = (
        [("TOKEN", "first-decoy-value")],
        [("TOKEN", "second-decoy-value")],
    );
    project
        .start_mission()
        .args(["--secret", "TOKEN"])
        .envs(first)
        .exits(0);
    signal_at(project.mission("advance").envs(first), CUE, "KILL");
    project
        .mission("abort")
        .exits(125)
        .says("has no receipt yet")
        .says("TOKEN");
    for _ in 0..2 {
        let run = project.mission("abort").envs(second).exits(0);
        run.says("abort again").says("/work until");
        assert!(run.reasons().contains(&"change-unscanned".to_owned()));
    }
    let reasons = project.mission("abort").envs(first).exits(0).reasons();
    assert!(
        !reasons.contains(&"change-unscanned".to_owned()),
        "{reasons:?}"
    );
    project.stockade("apply").arg("--unpassed").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
    assert_eq!(project.read("leak"), None);
}

#[test]
fn an_abort_needs_no_key_that_stayed_outside_the_sandbox() {
    let work = Step::write("answer.txt", "right\n");
    let project = Project::with_plan(&plan_with("worker", hanging(work)));
    let key = [("ANTHROPIC_API_KEY", "brokered-decoy-value")];
    project
        .start_mission()
        .args(["--provider", "claude"])
        .envs(key)
        .exits(0);
    signal_at(project.mission("advance").envs(key), CUE, "KILL");
    project.mission("abort").exits(0);
    project.stockade("apply").arg("--unpassed").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
}

#[test]
fn a_damaged_folder_stops_no_other_mission_and_can_be_discarded() {
    let project = Project::with_plan(&plan());
    let sound = id(&project.start_mission().exits(0).json());
    let damage = |object: Value| {
        project.write(format!("{MISSIONS}/{}/origin.json", id(&object)), "");
        id(&object)
    };
    let run = damage(project.agent([verdict(true)], "true").exits(0).json());
    project
        .mission("advance")
        .exits(0)
        .says(&format!("stockade discard {run}"));

    // An earlier mission is never taken for the latest.
    let later = damage(project.start_mission().exits(0).json());
    project.mission("abort").exits(125).says("give an id");
    project.mission(&format!("close {sound}")).exits(0);

    let stageless = damage(json!({"id": "0123456789ab"}));
    project
        .stockade("discard")
        .args([run, later, stageless])
        .exits(0);
    assert_eq!(project.sh(&format!("ls {MISSIONS}")).trim(), sound);
}

#[test]
fn a_killed_direct_run_can_be_discarded() {
    let project = Project::new();
    let left = || project.sh(&format!("ls {MISSIONS}")).trim().to_owned();
    for all in [false, true] {
        signal_at(
            &mut project.direct(hanging(verdict(true)), "true"),
            CUE,
            "KILL",
        );
        let shown = project.mission(&format!("inspect {}", left())).exits(0);
        assert!(!shown.stderr.contains("abort"), "{}", shown.stderr);
        project
            .stockade("discard")
            .arg(if all { "--all".into() } else { left() })
            .exits(0);
        assert_eq!(left(), "");
    }
}

#[test]
fn inspect_gives_an_agents_run_its_own_outcome_and_commands() {
    let project = Project::new();
    let id = id(&project.agent([verdict(true)], "false").exits(1).json());
    let mission = project.mission(&format!("inspect {id}")).exits(0).json();
    assert_eq!(
        [&mission["status"], &mission["outcome"]],
        ["ended", "failed"]
    );
    project
        .stockade("mission")
        .args(["inspect", &id])
        .exits(0)
        .says("agent --continue")
        .says("stockade check");
}

#[test]
fn a_mission_that_has_just_started_says_so_and_is_not_aborted_by_item() {
    let project = Project::started(&plan());
    project.stockade("diff").exits(125).says("has run yet");
    project
        .mission("decide abort --item 1")
        .exits(2)
        .says("whole mission");
    assert_eq!(
        project.mission("inspect").exits(0).json()["status"],
        "running"
    );
}

#[test]
fn a_bad_command_or_agent_is_refused_with_its_line() {
    for (key, value) in [
        ("checks", json!(["true", "true > culprit"])),
        ("setup", json!(["true > culprit"])),
        ("reviewer", json!({"agent": "culprit"})),
        (
            "judges",
            json!([{"agent": "approver"}, {"agent": "culprit"}]),
        ),
    ] {
        let mut plan = plan();
        plan[key] = value;
        let project = Project::with_plan(&plan);
        let text = project.read("../outside/plan.json").unwrap();
        let line = 1 + text
            .lines()
            .position(|line| line.contains("culprit"))
            .unwrap();
        let run = project.start_mission().exits(2);
        assert!(
            !run.says(&format!("line {line}:"))
                .stderr
                .contains("--adapter")
        );
    }
}

#[test]
fn a_failure_that_outlives_a_kill_is_stored_without_secrets() {
    let secret = [("TOKEN", "first-decoy-value")];
    let said = json!({"done": false, "report": "I saw first-decoy-value"});
    let project = Project::with_plan(&{
        let mut plan = plan();
        plan["adapters"]["validator"] = "sh validator.sh".into();
        plan
    });
    let script = adapter(hanging(Step::mcp("submit_verdict", said)));
    project.write(
        "validator.sh",
        &format!("exec {}", script.replace("first-decoy-value", "'$TOKEN'")),
    );
    project
        .start_mission()
        .args(["--secret", "TOKEN"])
        .envs(secret)
        .exits(0);
    signal_at(project.mission("advance").envs(secret), CUE, "KILL");
    let mission = project.mission("inspect").exits(0).json();
    assert!(
        mission["attention"].to_string().contains("[REDACTED]"),
        "{mission}"
    );
    assert_eq!(project.holding(secret[0].1), "");
}
