//! What `stockade agent` does and prints in ordinary use.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};
use stockade_scripted_agent::Step;

use crate::scripted::{adapter, verdict};
use crate::support::{Finish, Project, STOCKADE};

#[test]
fn a_pass_prints_one_object_and_shows_the_turn_on_stderr() {
    let project = Project::new();
    let report = project.outside.join("report.json");
    let steps = [
        Step::say("Writing it\x1b[2J.\nstockade: failed"),
        Step::write("a.txt", "a"),
        verdict(true),
    ];
    let run = project
        .agent(steps, "test -f a.txt")
        .arg("--report")
        .arg(&report)
        .exits(0);
    let id = run.json()["id"].as_str().unwrap().to_owned();
    let by_exit_status = stockade_verdict::Assessment::by_exit_status("test -f a.txt");
    assert_eq!(
        run.json(),
        json!({"id": id, "outcome": "passed", "reasons": [], "tests": [by_exit_status], "unchanged": false, "receipt": project.home.join(format!(".local/state/stockade/receipts/{id}-1.json"))})
    );
    run.says("  | Writing it\\u{1b}[2J.\n  | stockade: failed\n")
        .says("> Write a.txt")
        .says("\nstockade: passed\n");

    let report: Value = serde_json::from_str(&project.read(report).unwrap()).unwrap();
    assert_eq!(report["backend"], "native");
    assert_eq!(report["checks"][0]["sandbox"]["backend"], "native");
}

#[test]
fn a_task_of_one_word_is_told_where_it_belongs() {
    let project = Project::new();
    let mut agent = project.stockade("agent");
    let run = agent.args(["--adapter", "true", "Fix"]).exits(2);
    run.says("`Fix` is taken for the agent's name")
        .says("--prompt");
}

#[test]
fn a_failed_check_shows_its_tail_only() {
    let run = Project::new()
        .agent(
            [verdict(true)],
            "sh -c 'seq 200000; echo the cause >&2; exit 7'",
        )
        .exits(1);
    run.says("| 200000\n")
        .says("| the cause\n")
        .says("exited with code 7");
    assert!(run.stderr.len() < 10_000);
}

#[test]
fn the_agent_and_its_checks_start_in_the_operators_folder() {
    let project = Project::new();
    project.write("member/marker", "");
    let mut command = project.agent([Step::write("made", ""), verdict(true)], "ls marker made");
    command
        .current_dir(project.workspace.join("member"))
        .args(["--workspace", ".."])
        .exits(0);
}

#[test]
fn an_adapter_under_an_npm_prefix_in_the_home_folder_just_works() {
    let project = Project::new();
    let (prefix, runtime) = (
        project.home.join(".npm-global"),
        project.home.join("runtime/bin"),
    );
    let package = prefix.join("lib/node_modules/@scope/adapter");
    let dependency = prefix.join("lib/node_modules/dependency");
    let interpreter = project.write(
        runtime.join("interpreter"),
        "#!/bin/sh\nexec /bin/sh \"$@\"\n",
    );
    let entry = format!(
        "#!/usr/bin/env interpreter\nexec {}/agent \"$@\"\n",
        dependency.display()
    );
    let entry = project.write(package.join("index.js"), &entry);
    for program in [interpreter, entry] {
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::create_dir_all(&dependency).unwrap();
    // A file that this process wrote could still be open in a sibling test's child, and so be busy.
    std::process::Command::new("cp")
        .arg(STOCKADE)
        .arg(dependency.join("agent"))
        .exits(0);
    fs::create_dir(prefix.join("bin")).unwrap();
    symlink(
        "../lib/node_modules/@scope/adapter/index.js",
        prefix.join("bin/my-adapter"),
    )
    .unwrap();
    let decoy = project.write(prefix.join("etc/npmrc"), "decoy-token");

    let command = adapter([
        Step::run(["cp", decoy.to_str().unwrap(), "stolen"]),
        verdict(true),
    ]);
    let arguments = &command[command.find(" scripted-agent").unwrap()..];
    let on_path = format!(
        "{}/bin:{}:/usr/bin:/bin",
        prefix.display(),
        runtime.display()
    );
    project
        .agent_with(&format!("my-adapter{arguments}"), "test ! -e stolen")
        .env("PATH", on_path)
        .exits(0);
    let by_path = format!("{}/bin/my-adapter{arguments}", prefix.display());
    project
        .agent_with(&by_path, "test ! -e stolen")
        .env("PATH", format!("{}:/usr/bin:/bin", runtime.display()))
        .exits(0);
}

#[test]
fn a_script_that_the_adapter_names_is_readable_unless_the_workspace_chose_it() {
    let project = Project::new();
    let script = project.write(
        project.home.join("agent.sh"),
        &format!("exec {}\n", adapter([verdict(true)])),
    );
    project
        .agent_with(&format!("sh {}", script.display()), "true")
        .args(["--read", STOCKADE])
        .exits(0);

    let link = project.workspace.join("agent.sh");
    symlink(&script, &link).unwrap();
    project
        .agent_with(&format!("sh {}", link.display()), "true")
        .args(["--read", STOCKADE])
        .exits(3);
}

#[test]
fn a_run_is_a_mission_of_one_task_until_it_is_discarded() {
    let project = Project::new();
    let run = project
        .agent([verdict(true)], "false")
        .args(["--attempts", "2"])
        .exits(1)
        .json();
    let id = run["id"].as_str().unwrap();
    let mission = project.mission(&format!("inspect {id}")).exits(0).json();
    assert_eq!(
        [
            &mission["tasks"][0]["turns"],
            &mission["reasons"],
            &mission["receipt"]
        ],
        [&json!(2), &run["reasons"], &run["receipt"]]
    );
    project.mission("inspect").exits(125).says("no mission");
    project
        .mission(&format!("close {id}"))
        .exits(125)
        .says("stockade check");

    project.stockade("discard").exits(0);
    project.direct([verdict(true)], "true").exits(0);
    project
        .agent([], "true")
        .args(["--read", "/no/such/grant"])
        .exits(125);
    assert_eq!(project.sh("ls ../home/.local/state/stockade/missions"), "");
    assert!(project.read(run["receipt"].as_str().unwrap()).is_some());
}
