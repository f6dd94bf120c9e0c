//! What a pass is a pass of: the paths, the profile, and what a verifier can require.

use std::process::Command;

use serde_json::json;

use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

const KEY: &str = "../home/.local/state/stockade/signing-key.pub";

fn verify(project: &Project, receipt: &serde_json::Value, flags: &[&str]) -> Command {
    let mut command = project.stockade("verify");
    command
        .args([receipt.as_str().unwrap(), "--key", KEY])
        .args(flags);
    command
}

#[test]
fn a_verifier_can_require_the_checks_the_start_and_the_hidden_tests() {
    let project = Project::new();
    project.write("sub/a", "old\n");
    project.commit();
    project.sh(
        "cd ../outside; git clone -q ../workspace start; cp -R start other; echo more > other/b
        mkdir held empty; echo test > held/t; echo weaker > weak",
    );
    let mut agent = project.agent(
        [shell("echo new > sub/a"), verdict(true)],
        "test -f  'hidden/t'",
    );
    agent.args([
        "--check-fix",
        "grep -q new sub/a",
        "--check-regression",
        "grep -q old sub/a",
    ]);
    agent.args([
        "--check-file",
        "../outside/held=hidden",
        "--allow-host",
        "agent.invalid",
    ]);
    agent.args(["--setup", "true", "--setup-host", "mirror.invalid"]);
    let receipt = agent.exits(0).json()["receipt"].clone();

    let row = verify(&project, &receipt, &["--json"]).exits(0).json()["receipts"][0].clone();
    for (flag, value, flaw) in [
        ("--require-check", "test -f \"hidden/t\"", None),
        ("--require-check", "grep -q new sub/a", None),
        ("--require-check", "test -f", Some("missing-check")),
        (
            "--require-check",
            "grep -q old sub/a",
            Some("missing-check"),
        ),
        ("--require-check-fix", "grep -q new sub/a", None),
        (
            "--require-check-fix",
            "test -f hidden/t",
            Some("missing-check"),
        ),
        ("--require-check-regression", "grep -q old sub/a", None),
        (
            "--require-check-regression",
            "grep -q new sub/a",
            Some("missing-check"),
        ),
        ("--require-start", "../outside/start", None),
        ("--require-start", row["start_tree"].as_str().unwrap(), None),
        (
            "--require-start",
            row["tree"].as_str().unwrap(),
            Some("wrong-start"),
        ),
        ("--require-start", "../outside/other", Some("wrong-start")),
        ("--require-check-file", "../outside/held=hidden", None),
        ("--require-check-file", "../outside/held/t=./hidden/t", None),
        (
            "--require-check-file",
            "../outside/weak=hidden/t",
            Some("missing-check-file"),
        ),
        (
            "--require-check-file",
            "../outside/held=elsewhere",
            Some("missing-check-file"),
        ),
    ] {
        let ended =
            verify(&project, &receipt, &["--json", flag, value]).exits(flaw.is_some().into());
        assert_eq!(
            ended.json()["receipts"][0]["reasons"][0]["code"],
            json!(flaw),
            "{flag} {value}"
        );
    }
    verify(
        &project,
        &receipt,
        &["--require-check-file", "../outside/empty=hidden"],
    )
    .exits(2);
    verify(
        &project,
        &receipt,
        &["--require-start", "../outside/absent"],
    )
    .exits(2);
    let shown = verify(&project, &receipt, &[]).exits(0).stdout;
    for line in [
        "`agent`: backend native, network only to agent.invalid,",
        "`set-up`: backend native, network only to mirror.invalid,",
    ] {
        assert!(shown.contains(line), "{shown}");
    }

    let mut agent = project.agent([verdict(true)], "true");
    let receipt = agent
        .current_dir(project.workspace.join("sub"))
        .exits(0)
        .json()["receipt"]
        .clone();
    verify(&project, &receipt, &["--require-check", "true"]).exits(1);
    verify(
        &project,
        &receipt,
        &["--require-check", "true", "--check-folder", "./sub/"],
    )
    .exits(0);
}

#[test]
fn a_receipt_binds_the_trace_without_an_output_folder() {
    let project = Project::new();
    let receipt = project
        .agent([shell("touch a"), verdict(true)], "true")
        .exits(0)
        .json()["receipt"]
        .clone();
    verify(&project, &receipt, &[]).exits(0);
    project.sh("cd ../home/.local/state/stockade/traces; grep -q 'Do the task' *; sed -i 's/Do the task/Another/' *");
    let refused = verify(&project, &receipt, &[]).exits(1).stdout;
    assert!(refused.contains("wrong-file"), "{refused}");
}

#[test]
fn a_change_outside_the_only_paths_is_named_and_fails_the_run() {
    let project = Project::new();
    project.write("src/a", "old\n");
    project.write("README", "old\n");
    let agent = |script| {
        let mut agent = project.agent([shell(script), verdict(true)], "true");
        agent.args(["--only", "src", "--only", "*.txt"]);
        agent
    };
    agent("mkdir -p src/deep docs; touch src/deep/b docs/c.txt; rm src/a").exits(0);
    let ended =
        agent("mkdir -p lib/src SRC; touch setup.sh lib/src/a SRC/a src2; rm README").exits(1);
    assert_eq!(ended.reasons(), ["out-of-scope"]);
    ended.says("README, SRC/a, lib/src/a, setup.sh, src2");
    agent("true")
        .arg("--direct")
        .exits(2)
        .says("--only needs a private copy");
}

/// An image with a shell alone, pinned.
fn image(project: &Project) -> String {
    project.sh("mkdir -p ../outside/image/etc; cd ../outside/image; echo tiny > etc/name
        for file in /bin/sh $(ldd /bin/sh | grep -o '[[:space:]]/[^ ]*'); do install -D $file .$file; done");
    let digest = project
        .stockade("digest")
        .arg("../outside/image")
        .exits(0)
        .stdout;
    format!("../outside/image@{}", digest.trim())
}

/// Passes only in that image, where it can write neither the source nor the agent's grant.
const WRITE_TEST: &str =
    "echo 'test -f /etc/name && ! (: > made) && ! (: > \"$1/made\")' > generated";

#[test]
fn the_profile_lets_the_agent_write_tests_and_binds_the_checks() {
    let project = Project::new();
    let (image, grant) = (image(&project), project.outside.join("grant"));
    std::fs::create_dir(&grant).unwrap();
    let check = format!("/bin/sh generated {}", grant.display());
    let agent = || {
        let mut agent = project.agent([shell(WRITE_TEST), verdict(true)], &check);
        agent
            .args(["--allow-host", "agent.invalid", "--write"])
            .arg(&grant);
        agent
    };
    let profile = ["--profile", "generated-tests", "--rootfs", &image];
    let receipt = agent().args(profile).exits(0).json()["receipt"].clone();
    let row = verify(&project, &receipt, &["--json"]).exits(0).json()["receipts"][0].clone();
    let images = Vec::from_iter(
        row["sandboxes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|sandbox| sandbox["image"].is_string()),
    );
    assert_eq!(images, [false, true]);
    agent().args(&profile[..2]).exits(125).says("--rootfs");

    assert_eq!(agent().exits(1).reasons(), ["check-failed"]);
    project.stockade("check").exits(1).says("agent --continue");
    project.stockade("check").args(profile).exits(0);
}

#[test]
fn the_work_of_a_command_can_be_checked_and_signed() {
    let project = Project::new();
    project.write("ci.sh", "exit 1\n");
    let image = image(&project);
    let run = |flags: &[&str], script: &str, code| {
        let mut run = project.stockade("run");
        run.env("TOKEN", "decoy-of-a-secret")
            .arg("--staged")
            .args(flags)
            .args(["--", "sh", "-c", script])
            .exits(code);
    };
    let check = |command: &str| {
        let mut check = project.stockade("check");
        check.args(["--json", "--check", command]);
        check
    };
    run(&["--allow-host", "agent.invalid"], WRITE_TEST, 0);
    project.stockade("check").exits(125).says("--check");
    let mut checked = check("/bin/sh generated /etc");
    let receipt = checked
        .args(["--profile", "generated-tests", "--rootfs", &image])
        .exits(0)
        .json()["receipt"]
        .clone();
    project.stockade("apply").exits(0);
    let shown = verify(&project, &receipt, &["--tree", "."]).exits(0).stdout;
    assert!(
        shown.contains("`command`: backend native, network only to agent.invalid"),
        "{shown}"
    );

    run(&[], "touch a; exit 3", 3);
    let vetoed = check("true").exits(1);
    assert_eq!(vetoed.reasons(), ["agent-veto"]);
    assert!(!vetoed.stderr.contains("--continue"), "{}", vetoed.stderr);
    run(&[], "echo exit 0 > ci.sh", 0);
    assert_eq!(check("sh ci.sh").exits(3).reasons(), ["runner-edited"]);
    run(&["--secret", "TOKEN"], "echo $TOKEN > a", 0);
    check("true")
        .env("TOKEN", "another-decoy")
        .exits(125)
        .says("hold a secret");
}
