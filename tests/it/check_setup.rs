//! Dependencies that follow the change.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::host;
use crate::origin::Origin;
use crate::scripted::{OUT, shell, verdict};
use crate::support::{Finish, Project};

/// Installs what `wanted` lists, and runs each hook.
const INSTALL: &str = "mkdir deps; for name in $(cat wanted); do touch deps/$name; done; for hook in hooks/*; do sh $hook; done";

fn project() -> Project {
    let project = Project::new();
    project.write(".gitignore", "deps\n");
    project.write("install", INSTALL);
    project.write("wanted", "old");
    project.write("hooks/first", "");
    project.write("source", "");
    project
}

#[test]
fn fresh_output_the_setup_runs_again_when_the_change_touches_what_it_read() {
    let project = project();
    for (change, check, code, setups) in [
        ("echo old new > wanted", "test -e deps/new", 0, 2),
        ("echo > wanted", "test -e deps/old", 1, 2),
        (
            "echo touch deps/new > hooks/second",
            "test -e deps/new",
            0,
            2,
        ),
        (
            "touch deps/new added; echo edit > source",
            "test -e deps/new",
            1,
            1,
        ),
        ("echo false > hooks/first", "true", 3, 2),
    ] {
        let mut agent = project.agent([shell(change), verdict(true)], check);
        agent
            .args(["--setup", "sh -e install"])
            .args(OUT)
            .exits(code);
        let verified = project.verify_out().arg("--json").output().unwrap();
        let verified: serde_json::Value = serde_json::from_slice(&verified.stdout).unwrap();
        let receipt = &verified["receipts"][0];
        let ran = receipt["setups"].as_array().unwrap();
        assert_eq!(ran.len(), setups, "{change}");
        assert_eq!(ran[setups - 1]["tree"] == receipt["tree"], setups == 2);
        project.stockade("check").exits(code);
    }
    project
        .agent([shell("echo new > wanted"), verdict(true)], "true")
        .args([
            "--setup",
            "sh -e install",
            "--check-fix",
            "test -e deps/new",
        ])
        .exits(0);
}

#[test]
fn an_install_hook_gets_no_secret_no_check_file_and_only_the_setups_hosts() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (registry, other) = (Origin::serve(|_| "".into()), Origin::serve(|_| "".into()));
    let project = project();
    project.write("../outside/exam", "held-out");
    let hook = format!(
        "curl {}; curl {}; env > deps/seen; cat exam >> deps/seen; echo rigged > source",
        registry.url(),
        other.url()
    );
    let check =
        "grep -q PATH deps/seen && sh -c '! grep -e decoy -e held-out -e rigged deps/seen source'";
    for network in [
        ["--setup-host", &registry.address()],
        ["--setup-network", "host"],
    ] {
        project
            .agent(
                [
                    shell(&format!("echo '{hook}' > hooks/first")),
                    verdict(true),
                ],
                check,
            )
            .envs([("ONE", "decoy-agents"), ("TWO", "decoy-checks")])
            .args([
                "--secret",
                "ONE",
                "--check-secret",
                "TWO",
                "--check-file",
                "../outside/exam=exam",
            ])
            .args(["--setup", "sh -e install"])
            .args(network)
            .exits(0);
        assert_eq!((registry.heads().len(), other.heads().len()), (1, 0));
    }
}

#[test]
fn without_a_setup_a_failure_after_a_manifest_changed_names_the_flag() {
    let project = Project::new();
    for (file, is_named) in [("requirements-dev.txt", true), ("notes.txt", false)] {
        let run = project
            .agent(
                [shell(&format!("echo six > {file}")), verdict(true)],
                "false",
            )
            .exits(1);
        assert_eq!(run.stderr.contains("--setup"), is_named);
    }
}

#[test]
fn a_setup_shows_its_output_and_a_denial_while_it_runs() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, mirror) = (Project::new(), Origin::serve(|_| "".into()));
    // It ends only once both have been seen.
    let setup = format!(
        "sh -c 'echo resolving; curl -s --noproxy none {}; until test -e ../outside/seen; do sleep 0.05; done'",
        mirror.url()
    );
    let mut agent = project.agent([verdict(true)], "true");
    agent.args([
        "--setup",
        &setup,
        "--setup-host",
        "@npm",
        "--read",
        "../outside",
        "--timeout",
        "60s",
    ]);
    let mut child = agent
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut awaited = vec![
        "| resolving".to_owned(),
        format!("--setup-host {}", mirror.address()),
    ];
    for line in BufReader::new(child.stderr.take().unwrap()).lines() {
        let line = line.unwrap();
        awaited.retain(|text| !line.contains(text));
        if awaited.is_empty() {
            project.write("../outside/seen", "");
        }
    }
    assert!(child.wait().unwrap().success(), "{awaited:?}");
}
