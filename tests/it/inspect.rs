//! `stockade doctor`, `explain` and `completions`.

use std::process::Command;

use serde_json::Value;

use crate::run::shell;
use crate::support::{Finish, Project, STOCKADE};

fn check<'d>(diagnosis: &'d Value, kind: &str, name: &str) -> &'d Value {
    diagnosis["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["kind"] == kind && check["name"] == name)
        .unwrap()
}

#[test]
fn doctor_agrees_with_what_run_can_do() {
    let project = Project::new();
    let diagnosis = project.stockade("doctor").arg("--json").exits(0).json();
    assert_eq!(diagnosis["backend"], "native");
    for (kind, name, flags) in [
        ("backend", "bwrap", ["--backend", "bwrap"]),
        ("backend", "landlock", ["--backend", "landlock"]),
        ("limit", "memory", ["--memory", "1G"]),
        ("limit", "pids", ["--pids", "64"]),
        ("limit", "cpus", ["--cpus", "1"]),
        ("limit", "timeout", ["--timeout", "1m"]),
        ("limit", "file-size", ["--file-size", "1M"]),
        ("limit", "open-files", ["--open-files", "64"]),
        ("limit", "scratch", ["--scratch", "8M"]),
        ("limit", "output", ["--output", "1M"]),
    ] {
        let (found, works) = (
            check(&diagnosis, kind, name),
            shell(&project, &flags, "true")
                .output()
                .unwrap()
                .status
                .success(),
        );
        assert!(
            found["ok"] == works && found["fix"].is_null() == works,
            "{found}"
        );
    }
    project.write(
        project.home.join(".config/stockade/policy.toml"),
        "memroy = '1G'",
    );
    assert!(
        project
            .stockade("doctor")
            .exits(1)
            .stdout
            .contains("did you mean `memory`")
    );
}

#[test]
fn doctor_and_run_name_a_link_that_leads_nowhere() {
    let project = Project::new();
    let link = project.home.join("unplugged");
    std::os::unix::fs::symlink("gone", &link).unwrap();
    let cause = format!("{link:?} is a link to \"gone\"");
    let mut doctor = project.stockade("doctor");
    doctor
        .arg("--json")
        .env("STOCKADE_HOME", link.join("state"));
    let diagnosis = doctor.exits(1).json();
    let fix = &check(&diagnosis, "config", "state folder")["fix"];
    assert!(fix.as_str().unwrap().contains(&cause), "{fix}");
    shell(&project, &["--policy", link.to_str().unwrap()], "true")
        .exits(125)
        .says(&cause);
}

#[test]
fn doctor_gives_the_fix_where_namespaces_are_denied() {
    let Some(unshare) = crate::host::program("unshare") else {
        return;
    };
    // The setting belongs to the new user namespace, and ends with it.
    let deny = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" doctor --json";
    let (project, mut command) = (Project::new(), Command::new(unshare));
    command
        .args(["--user", "--map-root-user", "/bin/sh", "-c", deny, STOCKADE])
        .env_clear()
        .env("HOME", &project.home);
    let diagnosis = command.current_dir(&project.workspace).exits(0).json();
    assert_eq!(diagnosis["backend"], "landlock");
    for (kind, name, fix) in [
        ("backend", "native", "sysctl user.max_user_namespaces"),
        ("layer", "pid-namespace", "native"),
        ("feature", "overlay", "native"),
    ] {
        let found = check(&diagnosis, kind, name);
        assert!(
            found["ok"] == false && found["fix"].as_str().unwrap().contains(fix),
            "{found}"
        );
    }
}

#[test]
fn explain_gives_a_paths_access_and_the_flag_that_changes_it() {
    let project = Project::new();
    project.write("notes.md", "");
    project.write(project.home.join("decoy"), "");
    let explain = |arguments: &[&str]| {
        project
            .stockade("explain")
            .args(arguments)
            .arg("--json")
            .exits(0)
            .json()
    };
    assert_eq!(explain(&["notes.md"])["access"], "write");
    assert_eq!(explain(&["notes.md", "--hide", "*.md"])["access"], "hidden");
    assert_eq!(explain(&["~/decoy", "--read", "~/decoy"])["access"], "read");
    project.write(project.home.join(".npmrc"), "registry=https://npm.test/\n");
    let filtered = explain(&["~/.npmrc"]).to_string();
    assert!(
        filtered.contains("is a copy") && filtered.contains("credential"),
        "{filtered}"
    );
    let (decoy, found) = (project.home.join("decoy"), explain(&["~/decoy"]));
    for flag in ["--read", "--write"] {
        let advice = format!("{flag} {} ", decoy.display());
        assert!(
            found["change"].as_str().unwrap().contains(&advice),
            "{found}"
        );
    }
}

#[test]
fn explain_gives_a_hosts_rule_or_the_flag_that_allows_it() {
    let project = Project::new();
    let explain = |arguments: &[&str]| {
        project
            .stockade("explain")
            .args(arguments)
            .arg("--json")
            .exits(0)
            .json()
    };
    project
        .stockade("explain")
        .arg("@npm")
        .exits(2)
        .says("not a set");
    assert_eq!(
        explain(&["a.example.test:8443"])["change"],
        "--allow-host a.example.test:8443"
    );
    assert_eq!(
        explain(&["https://a.example.test/x", "--allow-host", "*.example.test"])["rule"],
        "*.example.test"
    );
    assert_eq!(
        explain(&["example.test", "--allow-host", "*.example.test"])["allowed"],
        false
    );
    assert_eq!(
        explain(&["example.test", "--network", "host"])["allowed"],
        true
    );
    assert_eq!(
        explain(&["localhost:3000", "--forward", "3000"])["rule"],
        "--forward 3000"
    );
    assert_eq!(explain(&["./example.test"])["kind"], "path");
}

#[test]
fn completions_complete_flags_and_their_words() {
    let project = Project::new();
    for name in ["zsh", "fish"] {
        assert!(
            project
                .stockade("completions")
                .arg(name)
                .exits(0)
                .stdout
                .contains("allow-host")
        );
    }
    let Some(bash) = crate::host::program("bash") else {
        return;
    };
    let script = project.stockade("completions").arg("bash").exits(0).stdout;
    let ask = "COMP_WORDS=(stockade run --backend la); COMP_CWORD=3; _stockade stockade la --backend; echo ${COMPREPLY[*]}";
    let file = project.write("complete.sh", &format!("{script}\n{ask}"));
    assert_eq!(Command::new(bash).arg(file).exits(0).stdout, "landlock\n");
}
