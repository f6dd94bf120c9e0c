//! The receipt of each run of `stockade agent`, and differential checks.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stockade_scripted_agent::Step;
use stockade_verdict::Digest;

use crate::agent_follow_up::signal_at;
use crate::scripted::{OUT, shell, verdict};
use crate::support::{Finish, Project};

const LOCAL_KEY: &str = "../home/.local/state/stockade/signing-key.pub";

fn verify(project: &Project, summary: &Value, key: &str) -> Command {
    let mut command = project.stockade("verify");
    command.args([summary["receipt"].as_str().unwrap(), "--key", key]);
    command
}

fn predicate(project: &Project, summary: &Value) -> Value {
    let envelope: Value =
        serde_json::from_str(&project.read(summary["receipt"].as_str().unwrap()).unwrap()).unwrap();
    let payload = BASE64_STANDARD
        .decode(envelope["payload"].as_str().unwrap())
        .unwrap();
    serde_json::from_slice::<Value>(&payload).unwrap()["predicate"].take()
}

#[test]
fn a_receipt_binds_the_run_and_matches_a_fresh_clone_of_what_was_applied() {
    let project = Project::new();
    project.write(".gitignore", "target\n");
    project.write("target/built", "");
    project.commit();
    project.write(project.home.join("exam"), "questions");
    let flags = [
        "--label",
        "task-7",
        "--model",
        "a-model",
        "--frozen",
        ".gitignore",
        "--check-file",
        "../home/exam=exam",
    ];
    let mut agent = project.claude(
        [Step::write("made", "new\n"), verdict(true)],
        "test -e made",
    );
    let run = agent
        .env("ANTHROPIC_API_KEY", "dummy-key")
        .args(flags)
        .args(OUT)
        .exits(0);
    let summary = run.says("stockade verify ").json();
    assert_eq!(
        summary["receipt"],
        json!(project.outside.join("receipt.json"))
    );

    let said = predicate(&project, &summary)["run"].take();
    assert_eq!(
        (&said["label"], &said["prompt"], &said["unverified"]),
        (
            &json!("task-7"),
            &json!(Digest::of("Do the task")),
            &json!(["target"])
        )
    );
    assert_eq!(
        said["agents"],
        json!([{"name": "claude", "version": "scripted 0.1.0", "model": "a-model"}])
    );
    assert_eq!(
        [&said["sandboxes"][0]["ran"], &said["sandboxes"][1]["ran"]],
        ["agent", "test -e made"]
    );
    assert!(said["duration_ms"].as_u64().unwrap() > 0 && said["start_tree"].is_string());
    let saved = ["changes.patch", "check-1.log", "trace.jsonl"]
        .map(|name| (name, project.read(project.outside.join(name)).unwrap()));
    let bound = [("check-file:exam", "questions".to_owned())]
        .into_iter()
        .chain(saved);
    assert_eq!(
        said["artifacts"],
        Value::from_iter(
            bound.map(|(name, text)| json!({"name": name, "sha256": Digest::of(text)}))
        )
    );

    verify(&project, &summary, LOCAL_KEY)
        .args(["--tree", "."])
        .exits(1);
    project.stockade("apply").exits(0);
    project.stockade("discard").exits(0);
    project.sh("git add -A; git commit -qm work; git clone -q . ../clone");
    verify(&project, &summary, LOCAL_KEY)
        .args(["--tree", "../clone", "--require-backend", "native"])
        .exits(0);
}

#[test]
fn every_outcome_has_a_receipt_even_after_ctrl_c() {
    let project = Project::new();
    let cases = [
        ("--direct", "true", 0),
        ("--staged", "false", 1),
        ("--setup=false", "true", 3),
    ];
    for (flag, check, code) in cases {
        let summary = project
            .agent([Step::write("made", ""), verdict(true)], check)
            .arg(flag)
            .exits(code)
            .json();
        verify(&project, &summary, LOCAL_KEY)
            .args(["--tree", "."])
            .exits(code);
    }
    let (_, stdout) = signal_at(
        &mut project.agent([Step::say("waiting.\n"), Step::Hang], "true"),
        "| waiting.",
        "INT",
    );
    let summary = serde_json::from_str(&stdout).unwrap();
    verify(&project, &summary, LOCAL_KEY).exits(3);
    assert_eq!(
        predicate(&project, &summary)["reasons"][0]["code"],
        "interrupted"
    );
}

#[test]
fn fail_closed_an_earlier_unconfined_turn_shows_in_the_last_receipt() {
    let project = Project::new();
    let first = project
        .agent(
            [shell("echo x >> turns"), verdict(true)],
            "sh -c 'test $(wc -l < turns) = 2'",
        )
        .args(["--backend", "none"])
        .exits(1)
        .json();
    let last = project
        .stockade("agent")
        .args([
            "--continue",
            "--json",
            "--backend",
            "native",
            "--prompt",
            "Again",
        ])
        .exits(0)
        .json();
    verify(&project, &first, LOCAL_KEY).exits(1);
    verify(&project, &last, LOCAL_KEY).exits(1);
    verify(&project, &last, LOCAL_KEY)
        .arg("--require-backend=native,none")
        .exits(0);
    verify(&project, &last, LOCAL_KEY)
        .args(["--require-backend", "native"])
        .exits(1);
    assert_eq!(
        predicate(&project, &last)["run"]["artifacts"][0],
        json!({"name": "follow-up-1", "sha256": Digest::of("Again")})
    );
}

#[test]
fn signer_trust_a_key_that_the_agent_could_read_is_refused() {
    let project = Project::new();
    for key in ["../outside/key", "../home/key"] {
        project.stockade("keygen").args(["--out", key]).exits(0);
    }
    project.sh("cp -p ../outside/key inside");
    let signed = |key: &str| {
        let mut command = project.agent([verdict(true)], "true");
        command.args(["--signing-key", key, "--read", "../outside"]);
        command
    };
    for exposed in ["inside", "../outside/key"] {
        signed(exposed)
            .exits(125)
            .says("outside every workspace and mount");
    }
    signed("../home/key").exits(0);
    let again = project
        .stockade("check")
        .arg("--json")
        .current_dir(&project.workspace)
        .exits(0)
        .json();
    verify(&project, &again, "../home/key.pub").exits(0);
    verify(&project, &again, "../outside/key.pub").exits(1);

    // A policy file can name the key, from its own folder, and a flag wins over it.
    project.write("../home/policy.toml", "signing-key = 'key'");
    let named = || {
        let mut command = project.agent([verdict(true)], "true");
        command.args(["--policy", "../home/policy.toml"]);
        command
    };
    verify(&project, &named().exits(0).json(), "../home/key.pub").exits(0);
    let other = named().args(["--signing-key", "../outside/key"]).exits(0);
    verify(&project, &other.json(), "../outside/key.pub").exits(0);
    named()
        .args(["--read", "../home/key"])
        .exits(125)
        .says("outside every workspace and mount");

    let through = |line: &str| {
        let mut command = project.agent([Step::write("made", ""), verdict(true)], "true");
        command.args([
            "--signing-command",
            line,
            "--signing-public-key",
            "../home/key.pub",
        ]);
        command
    };
    through("false")
        .arg("--direct")
        .exits(125)
        .says("nothing was started");
    assert_eq!(project.read("made"), None);

    let signing_if = |condition: &str| {
        let key = project.home.join("key");
        let sign = format!(
            "openssl pkeyutl -sign -rawin -inkey {} -in /dev/stdin",
            key.display()
        );
        through(&format!("sh -c '{condition} && {sign}'"))
    };
    // As AWS KMS does.
    signing_if("test $(stat -Lc %s /dev/stdin) -le 4096")
        .arg("--direct")
        .exits(125)
        .says("nothing was started")
        .says("but not 65536 bytes");
    assert_eq!(project.read("made"), None);

    // Work whose receipt cannot be signed does not count as passed. This signer passes only its trial.
    signing_if("! grep -q ^DSSE /dev/stdin")
        .exits(125)
        .says("cannot sign the receipt");
    project.stockade("apply").exits(125);
    project
        .stockade("check")
        .args(["--signing-key", "../home/key"])
        .exits(0);
}

#[test]
fn redaction_covers_the_receipt() {
    let project = Project::new();
    let report = Step::mcp(
        "submit_verdict",
        json!({"done": true, "report": "used plain-value"}),
    );
    let mut agent = project.agent([report], "test -n plain-value");
    let summary = agent
        .args(["--secret", "PLAIN", "--label", "of plain-value"])
        .env("PLAIN", "plain-value")
        .exits(0)
        .json();
    let said = predicate(&project, &summary).to_string();
    assert!(
        said.contains("used [REDACTED]") && !said.contains("plain-value"),
        "{said}"
    );
    verify(&project, &summary, LOCAL_KEY).exits(0);
}

#[test]
fn differential_a_fix_or_regression_needs_three_agreeing_runs_on_each_tree() {
    let project = Project::new();
    project.write("old", "");
    let compare = |flag: &str, check: &str| {
        let mut command = project.stockade("agent");
        let adapter = crate::scripted::adapter([shell("mv old new"), verdict(true)]);
        command.args([
            "--json",
            "--permissions=deny",
            "--prompt",
            "p",
            "--adapter",
            &adapter,
            flag,
            check,
        ]);
        command
    };
    let summary = compare("--check-fix", "ls new").args(OUT).exits(0).json();
    assert_eq!(
        project.sh("cd ../outside; grep -l 'No such' *.log; cat after-*.log | grep -cx new"),
        "before-1.log\nbefore-2.log\nbefore-3.log\n3\n"
    );
    verify(&project, &summary, LOCAL_KEY).exits(0);
    compare("--check-regression", "ls old").exits(0);
    for (flag, check, code) in [
        ("--check-fix", "true", "baseline-mismatch"),
        ("--check-fix", "ls old", "regression"),
        ("--check-regression", "true", "not-reproduced"),
    ] {
        assert_eq!(compare(flag, check).exits(1).reasons(), [code]);
    }

    let flaky = format!(
        "sh -c 'test -e new && ! mkdir {}/once'",
        project.outside.display()
    );
    assert_eq!(
        compare("--check-fix", &flaky)
            .args(["--write", "../outside"])
            .exits(3)
            .reasons(),
        ["runs-disagree"]
    );
    compare("--check-fix", "ls new").arg("--direct").exits(2);
}

#[test]
fn fail_closed_a_killed_turn_shows_in_the_last_receipt() {
    let project = Project::new();
    let steps = [
        shell("test -e killed || { touch killed; echo 1 > /tmp/first; }"),
        Step::say("waiting.\n"),
        shell("test ! -e /tmp/first || sleep 600"),
        verdict(true),
    ];
    signal_at(
        project.agent(steps, "true").args(["--network", "host"]),
        "| waiting.",
        "KILL",
    );
    let last = project
        .stockade("agent")
        .args(["--continue", "--json", "--network", "none"])
        .exits(0)
        .json();
    assert_eq!(
        predicate(&project, &last)["run"]["sandboxes"][0]["network"],
        "host"
    );
    verify(&project, &last, LOCAL_KEY).exits(0);
    verify(&project, &last, LOCAL_KEY)
        .args(["--require-layer", "network-namespace"])
        .exits(1);
}

#[test]
fn inconclusive_when_a_direct_check_changes_the_source_under_the_next() {
    let project = Project::new();
    project.write("answer", "bad\n");
    let mut agent = project.direct([verdict(true)], "sed -i s/bad/good/ answer");
    agent.args([
        "--check",
        "grep good answer",
        "--check",
        "sed -i s/good/bad/ answer",
    ]);
    assert_eq!(agent.exits(3).reasons(), ["tree-unverified"]);
}

#[test]
fn closure_the_receipt_cites_only_what_was_served() {
    let project = Project::new();
    project.write("read", "bytes");
    project.write("named", "");
    let cite = json!({"done": true, "report": "", "evidence": ["named", "read"]});
    let steps = [
        Step::FsRead("read".into()),
        Step::mcp("submit_verdict", cite),
    ];
    let summary = project.agent(steps, "true").exits(0).json();
    let node = predicate(&project, &summary)["case"]["turns"][0]["node"].take();
    assert_eq!(node["verdict"]["evidence"], json!(["read"]));
    assert_eq!(
        node["served"],
        json!([{"path": "read", "sha256": Digest::of("bytes")}])
    );
}

#[test]
fn the_local_key_signs_though_a_grant_holds_the_state_folder() {
    let project = Project::new();
    project.write(project.home.join(".local/notes"), "");
    let mut agent = project.agent([verdict(true)], "true");
    agent
        .arg("--read")
        .arg(project.home.join(".local"))
        .exits(0);
}
