//! Policy files, where they may come from, and the flags that they stand for.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::run::shell;
use crate::support::{Finish, Project};

const READ_DECOY: &str = "cat ../outside/decoy";

fn config(project: &Project, text: &str) -> PathBuf {
    project.write(project.home.join(".config/stockade/policy.toml"), text)
}

/// A project with a decoy outside, and the text of a policy that grants it.
fn with_decoy() -> (Project, String) {
    let project = Project::new();
    let grant = format!(
        "read = [{:?}]\n",
        project.write(project.outside.join("decoy"), "decoy")
    );
    (project, grant)
}

fn limits(project: &Project, flags: &[&str]) -> Value {
    shell(project, &[flags, &["--json"]].concat(), "true")
        .exits(0)
        .json()["report"]["limits"]
        .clone()
}

#[test]
fn policy_source_no_workspace_file_is_read_unless_named() {
    let (project, grant) = with_decoy();
    for name in [
        "stockade.toml",
        ".stockade.toml",
        "policy.toml",
        ".stockade/policy.toml",
        ".config/stockade/policy.toml",
    ] {
        project.write(name, &grant);
    }
    shell(&project, &[], READ_DECOY).exits(1);
    shell(&project, &[], READ_DECOY)
        .env("XDG_CONFIG_HOME", ".config")
        .exits(1);
    shell(&project, &["--policy", "stockade.toml"], READ_DECOY).exits(0);

    let inside = project.workspace.join(".config");
    shell(&project, &[], READ_DECOY)
        .env("XDG_CONFIG_HOME", &inside)
        .exits(125)
        .says("cannot be trusted");
    shell(
        &project,
        &["--policy", ".config/stockade/policy.toml"],
        READ_DECOY,
    )
    .env("XDG_CONFIG_HOME", &inside)
    .exits(0);
}

#[test]
fn a_standing_pattern_may_match_nothing_and_a_typed_one_is_named() {
    let project = Project::new();
    config(&project, "hide = ['*.pem']\nprotect = ['*.pem.d']");
    let steps = [crate::scripted::verdict(true)];
    let mut agent = project.agent(steps, "true");
    agent.args(["--direct", "--hide", "typo"]);
    for mut command in [shell(&project, &["--hide", "typo"], "true"), agent] {
        let run = command.exits(0);
        assert!(
            !run.says("typo matches nothing").stderr.contains("*.pem"),
            "{run:?}"
        );
    }
}

#[test]
fn policy_source_a_config_that_leads_through_the_workspace_is_not_read() {
    let (project, grant) = with_decoy();
    let config = config(&project, &grant);
    shell(&project, &[], READ_DECOY).exits(0);
    shell(&project, &["--no-config"], READ_DECOY).exits(1);

    let elsewhere = project.write(project.outside.join("policy.toml"), &grant);
    symlink(&elsewhere, project.workspace.join("hop")).unwrap();
    for (target, code) in [
        (project.write("dotfile", &grant), 125),
        (project.workspace.join("hop"), 125),
        (elsewhere, 0),
    ] {
        std::fs::remove_file(&config).unwrap();
        symlink(target, &config).unwrap();
        shell(&project, &[], READ_DECOY).exits(code);
    }
}

#[test]
fn policy_source_one_run_cannot_widen_the_next() {
    let project = Project::new();
    let (config, named) = (
        config(&project, "# mine\n"),
        project.write("ci/p[1].toml", "# mine\n"),
    );
    let script = format!(
        "exec 2>/dev/null; echo nested=true >> {config:?}; echo nested=true >> {named:?}; mv ci moved; touch ran"
    );
    shell(
        &project,
        &["--policy", "ci/p[1].toml", "--write", "~/.config"],
        &script,
    )
    .exits(0);
    assert_eq!(
        [project.read(config).unwrap(), project.read(named).unwrap()],
        ["# mine\n"; 2]
    );
    shell(
        &project,
        &["--policy", "ci/p[1].toml", "--backend", "landlock"],
        "true",
    )
    .exits(0)
    .says("changing a file of settings");
}

#[test]
fn later_values_win_and_lists_add_up() {
    let project = Project::new();
    config(
        &project,
        "timeout = '1h'\nopen-files = 100\nfile-size = '1M'\nread-only = true\nenv = ['A=config', 'B=config']",
    );
    project.write(
        "p.toml",
        "open-files = 200\nfile-size = '2M'\n[env]\nB = 'file'\nC = 3",
    );
    let found = limits(&project, &["--file-size", "3M", "--policy", "p.toml"]);
    assert_eq!(
        [
            &found["timeout"]["secs"],
            &found["open-files"],
            &found["file-size"]
        ],
        [3600, 200, 3 << 20]
    );
    assert_eq!(
        shell(
            &project,
            &["--policy", "p.toml", "--env", "D=flag"],
            "echo $A $B $C $D; touch x"
        )
        .exits(1)
        .stdout,
        "config file 3 flag\n"
    );
    shell(&project, &["--read-only=false"], "touch x").exits(0);
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let project = Project::new();
    project.write(project.home.join("data/a"), "a");
    project.write(project.outside.join("near/b"), "b");
    let text = "\u{feff}version = 1\r\nread = [\r\n  '~/data',\r\n  'near',\r\n]\r\nhide = '.env'\r\nfile-size = '4GiB'\r\noutput = '4G'\r\ntimeout = '90s'\r\n";
    project.write(".env", "hidden");
    for bytes in [
        text.as_bytes().to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        std::fs::write(project.outside.join("p.toml"), bytes).unwrap();
        let flags = ["--policy", "../outside/p.toml"];
        assert_eq!(
            shell(
                &project,
                &flags,
                "cat ~/data/a ../outside/near/b .env; true"
            )
            .exits(0)
            .stdout,
            "ab"
        );
        let found = limits(&project, &flags);
        assert_eq!(
            [
                &found["file-size"],
                &found["output"],
                &found["timeout"]["secs"]
            ],
            [4_u64 << 30, 4 << 30, 90]
        );
    }
}

#[test]
fn a_mistake_in_a_file_gets_its_line_and_the_fix() {
    let project = Project::new();
    for (text, line, fix) in [
        ("tiemout = '1s'", 3, "did you mean `timeout`"),
        ("read_only = true", 3, "did you mean `read-only`"),
        ("allow-hosts = []", 3, "did you mean `allow-host`"),
        ("backend = 'landlok'", 3, "did you mean `landlock`"),
        ("nested = 'yes'", 3, "true, false"),
        ("memory = 'lots'", 3, "4G"),
        ("memory = 4G", 3, "key = \"text\""),
        ("timeout = ['1s']", 3, "one value"),
        ("forward = [\n80,\n70000,\n]", 5, "65535"),
        ("hide = ['../x']", 3, "`hide`"),
        ("read = ['']", 3, "empty"),
        ("read = ['$HOME/x']", 3, "not expanded"),
        ("allow-host = ['@nmp']", 3, "npm"),
        ("allow-model = []", 3, "empty"),
        ("pids = 1\npids = 2", 4, "duplicate"),
        ("[limits]\nmemory = '1G'", 3, "top level"),
        ("[env]\nA = 'b'\nread-only = true", 5, "move it above"),
        ("[[broker]]\nupstraem = 'x'", 4, "did you mean `upstream`"),
        ("report = 'x'", 3, "--report"),
        ("pids =\u{a0}1", 3, "U+00A0"),
        ("hide = \u{201c}x\u{201d}", 3, "U+201C"),
        ("newer-key = 1\nversion = 2", 4, "version 1"),
    ] {
        project.write("p.toml", &format!("# A policy\r\n\r\n{text}\n"));
        shell(&project, &["--policy", "p.toml"], "touch ran")
            .exits(125)
            .says(&format!("p.toml, line {line}: "))
            .says(fix);
    }
    project.write("p.toml", &"#".repeat((1 << 20) + 1));
    shell(&project, &["--policy", "p.toml"], "touch ran")
        .exits(125)
        .says("1 MiB");
    shell(&project, &["--policy", "absent.toml"], "touch ran")
        .exits(125)
        .says("absent.toml");
    symlink("absent", project.outside.join("stockade")).unwrap();
    shell(&project, &[], "touch ran")
        .env("XDG_CONFIG_HOME", &project.outside)
        .exits(125)
        .says("cannot read the policy");
    config(&project, "workspace = '/srv'");
    shell(&project, &[], "touch ran")
        .exits(125)
        .says("cannot set `workspace`");
    assert_eq!(project.read("ran"), None);
}

#[test]
fn each_flag_for_files_changes_what_can_be_done() {
    let project = Project::new();
    for name in ["a.pem", "locked", ".envrc"] {
        project.write(name, "text");
    }
    project.write(project.outside.join("inner/decoy"), "");
    for (flags, script, works_with_it) in [
        (&["--hide", "*.pem"][..], "grep -q text a.pem", false),
        (&["--protect", "locked"], "echo >> locked", false),
        (&["--unprotect", ".envrc"], "echo >> .envrc", true),
        (&["--default-protections=false"], "echo >> .envrc", true),
        (
            &["--private", "../outside/inner"],
            "cat ../outside/inner/decoy",
            false,
        ),
        (
            &["--home", "../outside/kept"],
            "touch ~/mark && test -e ../outside/kept/mark",
            true,
        ),
    ] {
        let works = |flags: &[&str]| {
            shell(&project, flags, script)
                .output()
                .unwrap()
                .status
                .code()
                .filter(|code| *code != 125)
                .unwrap()
                == 0
        };
        let base = ["--read", "../outside"];
        assert_eq!(
            (works(&base), works(&[&base, flags].concat())),
            (!works_with_it, works_with_it),
            "{flags:?}"
        );
    }
}

#[test]
fn limits_that_are_hit_are_named_with_the_time_and_memory_used() {
    let project = Project::new();
    for (limit, value, script) in [
        ("timeout", "300ms", "sleep 600"),
        ("file-size", "4K", "head -c 65536 /dev/zero > large"),
        ("scratch", "1M", "head -c 4194304 /dev/zero > /tmp/large"),
        ("output", "1K", "yes"),
    ] {
        let output = shell(
            &project,
            &[&format!("--{limit}"), value, "--report", "r.json"],
            script,
        )
        .output()
        .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(&format!("raise --{limit}")),
            "{output:?}"
        );
        let report: Value = serde_json::from_str(&project.read("r.json").unwrap()).unwrap();
        assert_eq!(
            [&report["exit"]["limit"], &report["exit_code"]],
            [&json!(limit), &json!(output.status.code())]
        );
        assert!(report["exit"]["elapsed"].is_object());
    }
    assert!(
        shell(&project, &["--json"], "true").exits(0).json()["exit"]["peak_memory"]
            .as_u64()
            .unwrap()
            > 0
    );
}

#[test]
fn a_command_that_needs_nesting_is_told_the_flag() {
    let Some(_) = crate::host::program("unshare") else {
        return;
    };
    shell(&Project::new(), &[], "unshare --user true")
        .exits(1)
        .says("--nested");
    let refused = shell(&Project::new(), &[], "unshare --user true").exits(1);
    assert_eq!(refused.stderr.matches("--nested").count(), 1);
    shell(&Project::new(), &["--nested"], "unshare --user true").exits(0);
}

#[test]
fn pinned_image_is_demanded_by_the_profile_and_refused_once_it_differs() {
    let project = Project::new();
    project.write(project.outside.join("etc/motd"), "one");
    let digest = project.stockade("digest").arg("../outside").exits(0).stdout;
    let pinned = format!("../outside@{}", digest.trim());
    let profile = |flags: &[&str]| {
        shell(
            &project,
            &[&["--profile", "generated-tests"], flags].concat(),
            "true",
        )
    };
    profile(&[]).exits(125).says("--rootfs");
    profile(&["--rootfs", "../outside"])
        .exits(125)
        .says(digest.trim());
    profile(&["--rootfs", &pinned, "--network", "host"])
        .exits(125)
        .says("refuses --network");
    for flags in [&["--write", "."][..], &["--home", "home"], &["--nested"]] {
        profile(&[&["--rootfs", &pinned], flags].concat())
            .exits(125)
            .says(&format!("refuses {}", flags[0]));
    }
    let explained = project
        .stockade("explain")
        .args([
            ".",
            "--json",
            "--profile",
            "generated-tests",
            "--rootfs",
            &pinned,
        ])
        .exits(0);
    assert_eq!(explained.json()["access"], "read");

    // The image has no shell, so getting as far as 127 means that it was accepted.
    assert_eq!(
        shell(&project, &["--rootfs", &pinned, "--json"], "true")
            .exits(127)
            .json()["report"]["rootfs_digest"],
        digest.trim()
    );
    project.sh("cp /bin/true tool; cp tool ~");
    for tool in [project.workspace.join("tool"), project.home.join("tool")] {
        let mut run = project.stockade("run");
        run.args(["--rootfs", &pinned, "--read"])
            .arg(project.home.join("tool"))
            .arg("--")
            .arg(tool);
        run.exits(127).says("may lack its loader");
    }
    let lifted = ["--memory=unlimited", "--pids=unlimited", "--cpus=unlimited"];
    let run = profile(&[&["--rootfs", &pinned, "--json"], &lifted[..]].concat()).exits(127);
    let run = run.says("not found in the image").json();
    assert_eq!(run["report"]["limits"]["cpus"], serde_json::Value::Null);
    project.write(project.outside.join("etc/motd"), "two");
    shell(&project, &["--rootfs", &pinned], "true")
        .exits(125)
        .says("sha256:");
}

#[test]
fn evidence_paths_a_report_never_goes_through_a_link_that_a_run_planted() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("r.json"), "decoy");
    shell(&project, &[], "ln -s ../outside/r.json last; ln -s ../outside folder; ln -s ../outside/new dangling; mkfifo fifo").exits(0);
    for path in ["last", "folder/r.json", "dangling"] {
        shell(&project, &["--report", path], "touch ran")
            .exits(125)
            .says("is a link");
    }
    assert_eq!(project.read("ran"), None);

    std::fs::hard_link(&decoy, project.workspace.join("hard")).unwrap();
    for (path, script) in [
        ("hard", "true"),
        ("fifo", "true"),
        ("during", "ln -s ../outside/r.json during"),
    ] {
        shell(&project, &["--report", path], script).exits(0);
        assert!(project.read(path).unwrap().contains("\"layers\""));
    }
    project.write("out/file", "");
    shell(
        &project,
        &["--report", "out/r.json"],
        "mv out old; ln -s ../outside out",
    )
    .exits(125);
    assert_eq!(
        (
            project.read(decoy).unwrap().as_str(),
            project.outside.read_dir().unwrap().count()
        ),
        ("decoy", 1)
    );

    symlink(&project.workspace, project.home.join("mine")).unwrap();
    let through = || shell(&project, &["--report", "~/mine/r.json"], "true");
    through().exits(125);
    through().env("PWD", project.home.join("mine")).exits(0);
    assert!(project.read("r.json").is_some());
}
