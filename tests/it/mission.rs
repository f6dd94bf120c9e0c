//! `stockade mission`, with scripted agents.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::{Value, json};
use stockade_scripted_agent::Step;
use stockade_verdict::Digest;

use crate::agent_follow_up::signal_at;
use crate::scripted::{adapter, shell, verdict};
use crate::support::{Finish, Project, STOCKADE};

pub(crate) fn submit(passed: bool, evidence: &[&str]) -> Step {
    Step::mcp(
        "submit_verdict",
        json!({"done": true, "report": "my report", "items": [{"id": "right", "passed": passed}], "evidence": evidence}),
    )
}

pub(crate) fn read(path: &str) -> Step {
    Step::mcp("read_evidence", json!({"path": path}))
}

/// A worker that is right, a validator that reads its answer, a gate, and a reviewer who approves anything.
pub(crate) fn plan() -> Value {
    json!({
        "brief": "Correct the answer",
        "checks": ["sh check.sh"],
        "frozen": ["check.sh"],
        "adapters": {
            "worker": adapter([Step::write("answer.txt", "right\n"), submit(true, &[])]),
            "validator": adapter([read("answer.txt"), submit(true, &["answer.txt"])]),
            "approver": adapter([Step::Received("session/prompt".into()), verdict(true)]),
        },
        "assertions": [{"id": "right", "text": "The answer is right"}],
        "tasks": [
            {"id": "fix", "kind": "work", "agent": "worker", "targets": ["right"]},
            {"id": "look", "kind": "validate", "agent": "validator", "targets": ["right"], "depends": ["fix"]},
            {"id": "accept", "kind": "gate", "targets": ["right"]},
        ],
        "reviewer": {"agent": "approver"},
    })
}

/// The same with one agent's steps replaced.
pub(crate) fn plan_with(agent: &str, steps: impl IntoIterator<Item = Step>) -> Value {
    let mut plan = plan();
    plan["adapters"][agent] = adapter(steps).into();
    plan
}

/// An agent that plays `then` if a shell condition holds, and else `otherwise`.
pub(crate) fn either(condition: &str, then: Vec<Step>, otherwise: Vec<Step>) -> Value {
    let script = format!(
        "if {condition}; then exec {}; else exec {}; fi",
        adapter(then),
        adapter(otherwise)
    );
    shlex::try_join(["sh", "-c", &script]).unwrap().into()
}

pub(crate) fn field(list: &Value, name: &str) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[name].as_str().unwrap_or_default().to_owned())
        .collect()
}

impl Project {
    pub(crate) fn with_plan(plan: &Value) -> Self {
        let project = Self::new();
        project.write("answer.txt", "wrong\n");
        project.write("check.sh", "grep -x right answer.txt\n");
        project.write(
            "../outside/plan.json",
            &serde_json::to_string_pretty(plan).unwrap(),
        );
        project
    }

    pub(crate) fn started(plan: &Value) -> Self {
        let project = Self::with_plan(plan);
        project.start_mission().exits(0);
        project
    }

    pub(crate) fn start_mission(&self) -> Command {
        let mut command = self.mission("start ../outside/plan.json --permissions allow-all");
        command.args(["--read", STOCKADE]);
        command
    }

    pub(crate) fn mission(&self, words: &str) -> Command {
        let mut command = self.stockade("mission");
        command.args(words.split(' ')).arg("--json");
        command
    }

    /// The trace of the first turn at a task.
    pub(crate) fn turn_log(&self, task: &str) -> String {
        let logs = self.mission("inspect").exits(0).json()["logs"].take();
        self.sh(&format!(
            "cat $(ls {}/turn-*-{task}.jsonl | head -1)",
            logs.as_str().unwrap()
        ))
    }

    /// Starts `advance`, and waits until this many tasks are running.
    fn advancing(&self, running: usize) -> Child {
        let child = self
            .mission("advance")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let since = Instant::now();
        while self
            .states()
            .iter()
            .filter(|state| *state == "running")
            .count()
            < running
        {
            assert!(
                since.elapsed() < Duration::from_secs(120),
                "no task started"
            );
            std::thread::sleep(Duration::from_millis(50));
        }
        child
    }

    fn states(&self) -> Vec<String> {
        field(&self.mission("inspect").exits(0).json()["tasks"], "state")
    }

    fn verify_mission(&self, ended: &Value) -> Command {
        let mut command = self.stockade("verify");
        command.args([
            ended["receipt"].as_str().unwrap(),
            "--key",
            "../home/.local/state/stockade/signing-key.pub",
        ]);
        command
    }
}

#[test]
fn a_failed_gate_is_retried_and_the_mission_ends_in_one_receipt_and_one_change() {
    let mut plan = plan_with(
        "worker",
        [
            Step::Received("session/prompt".into()),
            shell("grep -qx close answer.txt && a=right || a=close; echo $a > answer.txt"),
            submit(true, &[]),
        ],
    );
    plan["checks"] = json!(["sh -c 'grep -vx wrong answer.txt'"]);
    plan["adapters"]["strict"] = either(
        "grep -qx right answer.txt",
        vec![
            Step::FsRead("answer.txt".into()),
            submit(true, &["./answer.txt"]),
        ],
        vec![submit(false, &[])],
    );
    plan["tasks"]
        .as_array_mut()
        .unwrap()
        .push(json!({"id": "test", "kind": "validate", "agent": "strict", "targets": ["right"]}));
    let project = Project::started(&plan);
    project.write("../outside/plan.json", "the plan was copied");

    let stopped = project.mission("advance").exits(4).json();
    assert_eq!(
        field(&stopped["tasks"], "state"),
        ["cleared", "cleared", "failed", "failed", "waiting"]
    );
    assert_eq!(field(&stopped["attention"], "task"), ["accept", "test"]);
    let table = project.stockade("mission").arg("inspect").exits(0).stdout;
    assert!(
        table.contains("a retry runs: fix, test") && table.contains("assertion-failed"),
        "{table}"
    );
    assert!(project.mission("close").exits(4).json()["receipt"].is_null());
    let refusal = |next: &str| {
        let run = project.stockade("apply").exits(125);
        assert!(
            !run.says(&format!("go on with `stockade mission {next} "))
                .stderr
                .contains("--unpassed")
        );
    };
    refusal("inspect");
    project
        .stockade("check")
        .exits(125)
        .says("stockade mission inspect");

    project.mission("decide retry --note Closer").exits(0);
    refusal("advance");
    assert_eq!(project.mission("advance").exits(0).json()["next"], "close");
    refusal("close");
    let closed = project.mission("close").exits(0).json();
    assert_eq!(
        (&closed["outcome"], &closed["tasks"][1]["turns"]),
        (&json!("passed"), &json!(2))
    );
    assert!(
        project
            .sh(&format!(
                "cat {}/turn-4-fix.jsonl",
                closed["logs"].as_str().unwrap()
            ))
            .contains("Closer")
    );
    assert_eq!(project.read("answer.txt").unwrap(), "wrong\n");

    let receipt = project.read(closed["receipt"].as_str().unwrap()).unwrap();
    let payload = base64::engine::general_purpose::STANDARD.decode(
        serde_json::from_str::<Value>(&receipt).unwrap()["payload"]
            .as_str()
            .unwrap(),
    );
    let served = json!([{"path": "answer.txt", "sha256": Digest::of("right\n")}]);
    let turns =
        serde_json::from_slice::<Value>(&payload.unwrap()).unwrap()["predicate"]["case"]["turns"]
            .take();
    assert_eq!(
        turns
            .as_array()
            .unwrap()
            .iter()
            .filter(|turn| turn["node"]["served"] == served)
            .count(),
        2
    );
    project.mission("close").exits(0);
    project.mission("advance").exits(125).says("is closed");
    assert_eq!(
        project.read(closed["receipt"].as_str().unwrap()).unwrap(),
        receipt
    );

    project
        .verify_mission(&closed)
        .args(["--tree", "."])
        .exits(1);
    project.stockade("apply").exits(0);
    let shown = project
        .verify_mission(&closed)
        .args(["--tree", ".", "--require-layer", "seccomp"])
        .exits(0)
        .stdout;
    assert!(
        shown.contains("answer.txt'` passed") && shown.contains("right passed"),
        "{shown}"
    );
}

#[test]
fn a_request_for_attention_is_answered_with_a_patch_after_the_set_up() {
    let ask = json!({"done": true, "report": "", "items": [{"id": "right", "passed": true}], "attention": "Which answer?"});
    let mut plan = plan_with("unsure", [Step::mcp("submit_verdict", ask)]);
    plan["tasks"][0]["agent"] = "unsure".into();
    (plan["setup"], plan["checks"]) = (
        json!(["mkdir deps && touch deps/installed"]),
        json!(["test -e deps/installed"]),
    );
    let project = Project::with_plan(&plan);
    project.write(".gitignore", "/deps\n");
    project.start_mission().exits(0);
    let stopped = project.mission("advance").exits(4).json();
    assert!(
        stopped["attention"][0]["reasons"][0]["message"]
            .as_str()
            .unwrap()
            .contains("Which answer?")
    );

    project.write("../outside/patch", "cancel = ['look']");
    project
        .mission("decide patch --file ../outside/patch")
        .exits(2)
        .says("no validator covers");
    project.write("../outside/patch", "supersede = { fix = 'redo' }\n[[tasks]]\nid = 'redo'\nkind = 'work'\nagent = 'worker'\ntargets = ['right']");
    project
        .mission("decide patch --file ../outside/patch")
        .exits(0);
    project.mission("advance").exits(0);
    project.mission("close").exits(0);
}

#[test]
fn taking_the_work_of_an_open_mission_says_that_it_ends_there() {
    let project = Project::started(&plan_with(
        "worker",
        [shell("echo right > answer.txt"), verdict(true)],
    ));
    project.mission("advance").output().unwrap();
    project
        .stockade("apply")
        .arg("--unpassed")
        .exits(0)
        .says("mission abort");
}

#[test]
fn a_bad_plan_is_refused_with_its_line_and_nothing_is_staged() {
    let mut plan = plan();
    plan["tasks"][0]["depends"] = json!(["accept"]);
    let project = Project::with_plan(&plan);
    project
        .start_mission()
        .exits(2)
        .says("plan.json, line ")
        .says("cycle");
    project.mission("inspect").exits(125).says("no mission");
}

#[test]
fn validators_run_side_by_side_and_abort_stops_them() {
    let mut plan = plan_with("validator", [Step::Freeze]);
    plan["tasks"]
        .as_array_mut()
        .unwrap()
        .push(json!({"id": "too", "kind": "validate", "agent": "validator", "targets": ["right"]}));
    let project = Project::started(&plan);
    let mut advance = project.advancing(2);
    project
        .mission("decide retry --task fix")
        .exits(125)
        .says("is running");
    let aborted = project.mission("abort").exits(0).json();
    assert_eq!(
        (advance.wait().unwrap().code(), &aborted["outcome"]),
        (Some(3), &json!("inconclusive"))
    );
    project.verify_mission(&aborted).exits(3);
    project.mission("close").exits(3);
    project.stockade("apply").exits(125);
}

#[test]
fn advance_carries_on_after_a_crash_or_ctrl_c() {
    for signal in ["KILL", "INT"] {
        let mut plan = plan();
        plan["adapters"]["worker"] = either(
            "test -e ../outside/go",
            vec![Step::write("answer.txt", "right\n"), submit(true, &[])],
            vec![Step::say("waiting.\n"), Step::Freeze],
        );
        let project = Project::with_plan(&plan);
        project
            .start_mission()
            .args(["--read", "../outside"])
            .exits(0);
        let (code, _) = signal_at(&mut project.mission("advance"), "| waiting.", signal);
        assert_ne!(code, Some(0));
        assert_eq!(project.states()[0], "ready");
        project.write("../outside/go", "");
        assert_eq!(
            project.mission("advance").exits(0).json()["tasks"][0]["turns"],
            1
        );
        let closed = project.mission("close").exits(0).json();
        // Nothing is known of what confined a turn that was killed.
        project
            .verify_mission(&closed)
            .args(["--require-layer", "seccomp"])
            .exits(i32::from(signal == "KILL"));
    }
}

#[test]
fn signer_trust_a_key_or_a_signing_command_that_an_agent_can_reach_is_refused() {
    let project = Project::with_plan(&plan());
    for key in ["key", "../outside/key"] {
        project.stockade("keygen").args(["--out", key]).exits(0);
    }
    let start = |words: &str| {
        let mut command = project.start_mission();
        command.args(words.split(' '));
        command
    };
    project.write("sign.sh", "");
    for words in [
        "--signing-key key",
        "--signing-key ../outside/key --read ../outside",
        "--signing-command ./sign.sh --signing-public-key key.pub",
    ] {
        start(words).exits(125).says("an agent can reach it");
    }
    start("--signing-key ../outside/key --label nightly").exits(0);
    let receipt = project.mission("abort").exits(0).json()["receipt"].take();
    let verified = project
        .stockade("verify")
        .args([
            receipt.as_str().unwrap(),
            "--key",
            "../outside/key.pub",
            "--json",
        ])
        .exits(3)
        .json();
    assert_eq!(verified["receipts"][0]["label"], "nightly");

    start("--signing-command false --signing-public-key key.pub")
        .exits(125)
        .says("cannot sign");
    start("--signing-key ../outside/key").exits(0);
    project.sh("mv ../outside/key ../outside/away");
    project
        .mission("abort")
        .exits(125)
        .says("is aborted, but has no receipt yet");
    project.sh("mv ../outside/away ../outside/key");
    assert!(project.mission("abort").exits(0).json()["receipt"].is_string());
}

#[test]
fn differential_checks_can_close_a_mission_or_stop_it() {
    let mut plan = plan();
    (plan["checks"], plan["check-fix"]) = (json!([]), json!(["sh check.sh"]));
    let project = Project::started(&plan);
    project.mission("advance").exits(0);
    let closed = project.mission("close").exits(0).json();
    let shown = project.verify_mission(&closed).exits(0).stdout;
    assert!(shown.contains("failed before and passes after"), "{shown}");

    plan["check-fix"] = json!(["grep wrong answer.txt"]);
    let project = Project::started(&plan);
    let stopped = project.mission("advance").exits(4).json();
    let item = &stopped["attention"][0];
    assert_eq!(
        [
            &item["reasons"][0]["code"],
            &item["retry"],
            &stopped["tasks"][3]["turns"]
        ],
        [&json!("regression"), &json!(["fix"]), &json!(0)]
    );
}
