//! `stockade run`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::support::{Finish, Project, STOCKADE};

pub(crate) fn shell(project: &Project, flags: &[&str], script: &str) -> Command {
    let mut command = project.stockade("run");
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

#[test]
fn it_exits_as_the_child_or_a_shell_would() {
    let project = Project::new();
    project.write("not-a-program", "");
    assert_eq!(
        shell(&project, &[], "echo out; echo err >&2; exit 7")
            .exits(7)
            .says("err\n")
            .stdout,
        "out\n"
    );
    shell(&project, &[], "kill -TERM $$").exits(143);
    for timeout in ["200ms", "1ms"] {
        shell(&project, &["--timeout", timeout], "sleep 600")
            .exits(124)
            .says("--timeout");
    }
    project
        .stockade("run")
        .args(["--", "./not-a-program"])
        .exits(126);
    project
        .stockade("run")
        .args(["--", "no-such-program"])
        .exits(127)
        .says("no-such-program");
}

#[test]
fn with_json_stdout_is_one_object() {
    let run = shell(&Project::new(), &["--json"], "echo chatter; exit 3").exits(3);
    assert_eq!(run.says("chatter").json()["exit_code"], 3);
    assert_eq!(run.json()["report"]["backend"], "native");
}

#[test]
fn the_workspace_is_the_enclosing_work_tree_and_grants_widen_it() {
    let project = Project::new();
    Command::new("git")
        .args(["init", "-q"])
        .arg(&project.workspace)
        .env_clear()
        .exits(0);
    project.write("member/file", "");
    shell(&project, &[], "ls file && touch ../made")
        .current_dir(project.workspace.join("member"))
        .exits(0);
    assert!(project.read("made").is_some());
    shell(&project, &["--read-only"], "touch refused").exits(1);

    project.write(project.outside.join("decoy"), "");
    shell(&project, &[], "cat ../outside/decoy").exits(1);
    shell(
        &project,
        &["--read", "../outside"],
        "cat ../outside/decoy && ! touch ../outside/new",
    )
    .exits(0);
    shell(&project, &["--write", "../outside"], "touch ../outside/new").exits(0);
    assert!(project.read(project.outside.join("new")).is_some());
}

#[test]
fn a_forwarded_port_reaches_the_hosts_loopback() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let server = std::thread::spawn(move || {
        let (mut stream, mut ping) = (listener.accept().unwrap().0, [0; 5]);
        stream.read_exact(&mut ping).unwrap();
        stream.write_all(&ping).unwrap();
    });
    let script = format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port} && echo ping >&3 && cat <&3'");
    shell(&Project::new(), &[], &script).exits(1);
    assert_eq!(
        shell(&Project::new(), &["--forward", &port], &script)
            .exits(0)
            .stdout,
        "ping\n"
    );
    server.join().unwrap();
}

#[test]
fn env_allowlist_a_command_gets_the_base_and_named_extras() {
    let project = Project::new();
    let mut command = shell(
        &project,
        &["--env", "NAMED", "--env", "SET=here"],
        "env; cat /proc/*/environ; true",
    );
    command.envs([
        ("TZ", "UTC"),
        ("NAMED", "yes"),
        ("ANTHROPIC_API_KEY", "decoy-key"),
        ("UNLISTED", "decoy-value"),
    ]);
    let seen = command.exits(0).stdout;
    assert!(
        ["TZ=UTC\n", "NAMED=yes\n", "SET=here\n"]
            .iter()
            .all(|line| seen.contains(line)),
        "{seen}"
    );
    assert!(!seen.contains("decoy-"), "{seen}");
}

#[test]
fn fail_closed_a_malformed_policy_runs_nothing() {
    let project = Project::new();
    let home = project.home.to_str().unwrap();
    for flags in [
        ["--backend", "nonsense"],
        ["--network", "some"],
        ["--timeout", "soon"],
        ["--forward", "70000"],
        ["--env", "=value"],
        ["--read", "/no/such/grant"],
        ["--workspace", "/no/such/workspace"],
        ["--workspace", "/"],
        ["--workspace", home],
        ["--workspace", ".."],
        ["--no-such", "flag"],
    ] {
        assert_eq!(
            shell(&project, &flags, "echo ran").exits(125).stdout,
            "",
            "{flags:?}"
        );
    }
}

#[test]
fn fail_closed_where_namespaces_are_denied_nothing_runs_unless_none_is_asked_for() {
    let project = Project::new();
    // A sandbox of ours is such a host.
    let inside = |flags: &str| {
        shell(
            &project,
            &["--read", STOCKADE],
            &format!("'{STOCKADE}' run {flags} -- touch ran"),
        )
    };
    inside("--backend native").exits(125);
    assert_eq!(project.read("ran"), None);

    inside("--backend none --report report.json")
        .exits(0)
        .says("warning");
    assert!(project.read("ran").is_some());
    let report: Value = serde_json::from_str(&project.read("report.json").unwrap()).unwrap();
    assert_eq!(report["backend"], "none");
}

#[test]
fn workspace_untouched_by_a_command_while_it_runs_and_afterwards() {
    let project = Project::new();
    assert_eq!(shell(&project, &[], "ls -A").exits(0).stdout, "");
    assert_eq!(project.workspace.read_dir().unwrap().count(), 0);
}

/// The dependencies are this workspace's own, so building these tests has put them in cargo's cache.
#[test]
fn cargo_tests_a_real_crate_with_dependencies_offline() {
    let Some(_) = crate::host::program("cargo") else {
        return;
    };
    let project = Project::new();
    let manifest = "[package]\nname = \"real\"\nedition = \"2024\"\n[dependencies]\nanyhow = \"1\"\nshlex = \"2\"\n[workspace]\n";
    project.write("Cargo.toml", manifest);
    project.write("Cargo.lock", include_str!("../../Cargo.lock"));
    let test = r#"#[test] fn splits() -> anyhow::Result<()> { anyhow::ensure!(shlex::split("a 'b c'").unwrap().len() == 2); Ok(()) }"#;
    project.write("src/lib.rs", test);

    let mut command = project.stockade("run");
    crate::host::lend_toolchains(&mut command, &project);
    let run = command
        .args(["--", "cargo", "test", "--offline", "--lib"])
        .exits(0);
    assert!(run.stdout.contains("test splits ... ok"), "{run:?}");
    assert!(project.workspace.join("target/debug").is_dir());
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_could_not_be_written_is_an_error() {
    let project = Project::new();
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    let ran = project
        .stockade("run")
        .args(["--", "echo", "lost"])
        .stdout(full)
        .output()
        .unwrap();
    assert_eq!(ran.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("No space left"));
}

#[test]
fn a_link_to_a_program_outside_the_sandbox_gets_the_grant_that_works() {
    let project = Project::new();
    project.sh("mkdir -p ../home/python/bin .venv/bin; cp /bin/true ../home/python/bin/python; ln -s ~/python/bin/python .venv/bin");
    let run = |flags: &[&str]| {
        let mut run = project.stockade("run");
        run.args(flags).args(["--", "sh", "-c", ".venv/bin/python"]);
        run
    };
    let folder = project.home.join("python/bin");
    run(&[])
        .exits(127)
        .says(&format!("--read {folder:?} brings it in"));
    run(&["--read", folder.to_str().unwrap()]).exits(0);
    project.sh("cp /bin/true ~/tool; ln -sf ~/tool .venv/bin/python");
    run(&[]).exits(127).says(&format!(
        "--read {:?} brings it in",
        project.home.join("tool")
    ));
}
