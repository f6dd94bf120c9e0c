//! What the probe's wrappers make of a runner's command line.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use stockade_testrun::{Probe, Runners, Selection};

/// Stands for Node 24. It prints a line for each time that it is started.
const NODE: &str = "#!/bin/sh\necho \"$*\" >&3; echo v24.0.0\n";

#[test]
fn node_is_asked_for_its_version_unless_a_package_manager_has_named_that_very_nodes() {
    let folder = tempfile::tempdir().unwrap();
    let node = folder.path().join("node");
    fs::write(&node, NODE).unwrap();
    fs::set_permissions(&node, Permissions::from_mode(0o755)).unwrap();
    let runners = Runners::mentioned(["node", "--test"], |_| None);
    let probe = Probe::start(runners, &Selection::Check).unwrap();
    let variables = probe.variables(|name| (name == "PATH").then(|| folder.path().into()));

    let (same, other) = (node.to_str().unwrap(), "/bin/sh");
    for (agent, program, starts, reporter) in [
        ("npm/10.9.0 node/v22.1.0 linux x64", same, 1, "tap"),
        ("pnpm/9.0.0 npm/? node/v24.0.0 linux x64", same, 1, "spec"),
        ("npm/10.9.0 node/v22.1.0 linux x64", other, 2, "spec"),
        // Not every Node 18 has reporters.
        ("npm/9.0.0 node/v18.1.0 linux x64", same, 2, "spec"),
        ("", same, 2, "spec"),
    ] {
        let output = Command::new("/bin/sh")
            .args(["-c", "node --test 3>&1 >/dev/null"])
            .env_clear()
            .envs(variables.clone())
            .env("npm_config_user_agent", agent)
            .env("npm_node_execpath", program)
            .output()
            .unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert_eq!(said.lines().count(), starts, "{agent}: {said}");
        assert!(said.contains(&format!("reporter={reporter} ")), "{said}");
    }
}

#[test]
fn cargo_says_when_its_streams_go_apart() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/true", folder.path().join("cargo")).unwrap();
    for (line, is_apart) in [("cargo test 2>&1", false), ("cargo test 2>/dev/null", true)] {
        let probe = Probe::start(Runners::mentioned([line], |_| None), &Selection::Check).unwrap();
        let variables = probe.variables(|name| (name == "PATH").then(|| folder.path().into()));
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).envs(variables).output().unwrap();
        assert_eq!(probe.finish().unwrap().is_empty(), !is_apart);
    }
}

#[test]
fn only_the_extra_runs_lose_an_option_that_stops_at_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["cargo", "go", "node", "pytest", "uv"] {
        let program = folder.path().join(name);
        fs::write(&program, "#!/bin/sh\necho \"$*\"\n").unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    }
    let started = |line: &str, selection| {
        let probe = Probe::start(Runners::mentioned([line], |_| None), &selection).unwrap();
        let variables = probe.variables(|name| (name == "PATH").then(|| folder.path().into()));
        let mut shell = Command::new("/bin/sh");
        let output = shell
            .args(["-c", line])
            .env_clear()
            .envs(variables)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    for (line, as_check, going_on) in [
        (
            "go test -failfast .",
            "test -v -failfast .\n",
            "test -v .\n",
        ),
        (
            "cargo nextest run --fail-fast",
            "nextest run --fail-fast\n",
            "nextest run --no-fail-fast\n",
        ),
        (
            "uv run -f . -m unittest -bf",
            "run -f . -m unittest -bf -v\n",
            "run -f . -m unittest -b -v\n",
        ),
        ("pytest -x --sw", "-x --sw\n", "\n"),
        (
            "uv run -x pytest -xq",
            "run -x pytest -xq\n",
            "run -x pytest -xq --maxfail=0\n",
        ),
        // The Node that c8 starts gets the reporter, and not the one that runs c8.
        (
            "node c8 node --test",
            "c8 node --test\n",
            "c8 node --test\n",
        ),
    ] {
        assert_eq!(started(line, Selection::Check), as_check);
        assert_eq!(started(line, Selection::All), going_on);
    }
}
