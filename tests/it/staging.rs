//! Staged work from the agent's turn to `apply` or `discard`, and the sweep after a direct run.

use std::process::Command;

use serde_json::json;
use stockade_scripted_agent::Step;

use crate::host;
use crate::scripted::{REPORT, shell, verdict};
use crate::support::{Finish, Finished, Project, STOCKADE};

impl Project {
    /// A staged run in which the agent runs a script, and the one check insists that all of it worked.
    #[track_caller]
    pub(crate) fn works(&self, script: &str, flags: &[&str]) -> Finished {
        let run = self
            .agent([shell(&format!("set -e; {script}")), verdict(true)], "true")
            .args(flags)
            .exits(0);
        assert!(!run.stderr.contains("  ! "), "{}", run.stderr);
        run
    }

    fn changed(&self) -> Vec<String> {
        let diff = self.stockade("diff").arg("--json").exits(0).json();
        diff["files"]
            .as_array()
            .unwrap()
            .iter()
            .map(|file| file["path"].as_str().unwrap().to_owned())
            .collect()
    }
}

#[test]
fn a_command_that_changed_nothing_leaves_nothing_to_review() {
    let project = Project::new();
    project.commit();
    let offers_apply = |script| project.works(script, &[]).stderr.contains("stockade apply");
    assert!(!offers_apply("true"));
    assert!(offers_apply("echo rules > AGENTS.md"));
}

#[test]
fn no_auto_accept_only_apply_changes_the_checkout_and_it_commits_nothing() {
    let project = Project::new();
    project.write("src/old.txt", "old\n");
    project.commit();
    project.write("draft.txt", "uncommitted\n");
    let state =
        || project.sh("git for-each-ref; git stash list; git ls-files --stage; cat .git/config");
    let before = state();

    let git = "grep -q uncommitted draft.txt; git checkout -qb work; git mv src lib; git config a.b c; git commit -qm moved; echo x >> lib/old.txt; git stash -q; echo new > new.txt";
    let run = project.works(git, &[]);
    let id = run.json()["id"].as_str().unwrap().to_owned();
    run.says(&format!("stockade diff {id}"))
        .says(&format!("stockade apply {id}"))
        .says("3 changes staged");
    assert_eq!(project.sh("git status --porcelain"), "?? draft.txt\n");

    let applied = project.stockade("apply").arg("--json").exits(0);
    assert_eq!(applied.json()["id"], id);
    assert_eq!(
        project.sh("cat lib/old.txt new.txt draft.txt; test ! -e src"),
        "old\nnew\nuncommitted\n"
    );
    assert_eq!(state(), before);
    project.stockade("apply").exits(125).says("applied");
    project
        .stockade("agent")
        .arg("--continue")
        .exits(125)
        .says("has been applied");
}

#[test]
fn no_auto_accept_apply_refuses_unpassed_unreviewed_and_conflicting_work() {
    let project = Project::new();
    project.write("mine", "old\n");
    project
        .agent([shell("echo new | tee mine other"), verdict(true)], "false")
        .exits(1);
    project.stockade("apply").exits(125).says("--unpassed");
    let apply = || {
        let mut command = project.stockade("apply");
        command.arg("--unpassed");
        command
    };
    apply()
        .args(["--reviewed", &"0".repeat(64)])
        .exits(125)
        .says("no longer the tree");

    project.write("mine", "edited meanwhile\n");
    apply().exits(125).says("nothing was applied").says("mine");
    project.write("mine", "old\n");

    project.sh("echo swapped > $(echo ../home/.local/state/stockade/stages/*/work)/other");
    apply().exits(125).says("stockade check");
    assert_eq!(project.sh("ls; cat mine"), "mine\nold\n");

    project.stockade("check").exits(1);
    let digest = project.stockade("diff").arg("--json").exits(0).json()["digest"].clone();
    apply()
        .args(["--reviewed", digest.as_str().unwrap()])
        .exits(0);
    assert_eq!(project.sh("cat mine other"), "new\nswapped\n");
}

#[test]
fn no_auto_accept_a_full_disk_leaves_the_checkout_as_it_was() {
    let project = Project::new();
    let Ok(true) = Command::new("unshare")
        .args(["-Urm", "true"])
        .status()
        .map(|status| status.success())
    else {
        return host::lacks("user namespaces");
    };
    project.write("a", "old\n");
    project.works("echo new > a; head -c 3000000 /dev/zero > big", &[]);
    let small = format!(
        "cp a ../outside; mount -t tmpfs -o size=1m none $PWD; cd $PWD; cp ../outside/a .; {STOCKADE} apply 2>&1 || echo exit $?; ls -A; cat a"
    );
    let said = project.sh(&shlex::try_join(["unshare", "-Urm", "sh", "-ec", &small]).unwrap());
    assert!(
        said.contains("nothing was applied: the disk is full")
            && said.ends_with("exit 125\na\nold\n"),
        "{said}"
    );
}

#[test]
fn reserved_paths_are_withheld_and_listed() {
    let project = Project::new();
    project.write("AGENTS.md", "rules\n");
    project.write("policy.toml", "timeout = '5m'\n");
    project.write("private.txt", "decoy\n");
    project.commit();
    let plant = "test ! -e private.txt; echo x | tee AGENTS.md .ENVRC policy.toml private.txt fine.txt; mkdir -p sub/.vscode; echo x > sub/.vscode/tasks.json";
    let run = project.works(plant, &["--policy", "policy.toml", "--hide", "private.txt"]);
    run.says("withheld").says("AGENTS.md: protected");
    assert!(
        !run.stderr.contains("warning: private.txt"),
        "{}",
        run.stderr
    );
    project
        .stockade("apply")
        .exits(0)
        .says("sub/.vscode/tasks.json");
    assert_eq!(project.sh("git status --porcelain"), "?? fine.txt\n");

    project.works("echo new > AGENTS.md", &["--unprotect", "AGENTS.md"]);
    assert_eq!(project.changed(), ["AGENTS.md"]);
}

/// Plants every way of making git run `touch` on the decoy, in the repository and in new ones.
fn plant_in_git(project: &Project) -> String {
    let run = format!("touch {}", project.outside.join("ran").display());
    format!(
        "mkdir -p .git/hooks; printf '#!/bin/sh\\n{run}\\n' > .git/hooks/post-commit && chmod +x .git/hooks/post-commit || true
         git config core.fsmonitor '{run}' || true
         git init -q nested; git -C nested config core.fsmonitor '{run}'
         git init -q --bare embedded; git -C embedded config core.bare false; git -C embedded config core.worktree .; git -C embedded config core.fsmonitor '{run}'"
    )
}

fn git_runs_nothing(project: &Project) {
    project.sh("git status; git commit -q --allow-empty -m next; for f in nested embedded; do git -C $f status || true; done");
    assert_eq!(project.read(project.outside.join("ran")), None);
}

#[test]
fn git_control_staged_nothing_reaches_the_hosts_git() {
    let project = Project::new();
    project.commit();
    project
        .works(&plant_in_git(&project), &[])
        .says("repository");
    project.stockade("apply").exits(0);
    git_runs_nothing(&project);
}

#[test]
fn git_control_direct_the_sweep_follows_the_turn_and_the_checks() {
    for by_check in [false, true] {
        let project = Project::new();
        project.commit();
        project.write("plant.sh", &plant_in_git(&project));
        let (agent, check) = if by_check {
            ("true", "sh plant.sh")
        } else {
            ("sh plant.sh", "true")
        };
        let run = project
            .direct([shell(agent), verdict(true)], check)
            .exits(3);
        assert_eq!(run.reasons(), ["protected-changed"]);
        run.says("in quarantine").says("mv -f ");
        git_runs_nothing(&project);
    }
}

#[test]
fn a_direct_run_refuses_what_only_a_copy_can_give() {
    let project = Project::new();
    for flag in [
        "--frozen=tests",
        "--capsule=src",
        "--fresh=target",
        "--setup=true",
        "--attempts=2",
        "--check-file=a=b",
    ] {
        project
            .direct([Step::write("started", "")], "true")
            .arg(flag)
            .exits(2)
            .says("needs a private copy");
    }
    assert_eq!(project.read("started"), None);
}

#[test]
fn ignored_paths_are_borrowed_fresh_or_included() {
    let project = Project::new();
    project.write(".gitignore", "target\nnode_modules\n.env\n.other\n");
    for path in ["target/built", "node_modules/left", ".env", ".other"] {
        project.write(path, "operator's\n");
    }
    let script = "grep -q operator target/built .env; echo agent > target/built; test ! -e .other; test ! -e node_modules; mkdir node_modules; rm -r node_modules";
    for backend in ["auto", "landlock"] {
        let flags = [
            "--fresh",
            "node_modules",
            "--include",
            ".env",
            "--check",
            "grep -q operator target/built",
            "--backend",
            backend,
            "--network",
            "host",
        ];
        let run = project.works(script, &flags);
        assert_eq!(
            run.stderr.contains("without overlays"),
            backend == "landlock",
            "{}",
            run.stderr
        );
        assert_eq!(project.changed(), [""; 0]);
        assert_eq!(project.read("target/built").unwrap(), "operator's\n");
    }
}

#[test]
fn a_capsule_shows_the_agent_only_what_is_listed() {
    let project = Project::new();
    project.write("src/a", "");
    project.write("plans/b", "");
    project.commit();
    project.works(
        "test \"$(ls -A)\" = src; echo new > src/a",
        &["--capsule", "/src", "--check", "test -e plans/b"],
    );
    assert_eq!(project.changed(), ["src/a"]);
}

#[test]
fn text_stays_text_in_each_form_of_diff_and_the_patch_applies() {
    let project = Project::new();
    project.write("kept.txt", "one\n");
    project.commit();
    let hostile = "two\x1b[2J\u{9b}\u{202e}\n";
    project
        .agent(
            [
                Step::write("kept.txt", hostile),
                Step::write("build.rs", ""),
                Step::write("a\x1b]0;x", ""),
                verdict(true),
            ],
            "true",
        )
        .exits(0);
    for form in [&[][..], &["--stat"], &["--json"]] {
        let shown = project.stockade("diff").args(form).exits(0).stdout;
        assert!(
            shown.contains("kept.txt") && !shown.contains(['\x1b', '\u{9b}', '\u{202e}']),
            "{shown:?}"
        );
        assert!(
            form == ["--json"] || shown.starts_with("Needs a closer look:\n  build.rs"),
            "{shown}"
        );
    }
    assert!(
        project
            .stockade("diff")
            .arg("--color=always")
            .exits(0)
            .stdout
            .contains("\x1b[32m+two")
    );
    project.sh(&format!("{STOCKADE} diff --patch | git apply"));
    assert_eq!(project.read("kept.txt").unwrap(), hostile);
}

#[test]
fn list_and_discard_manage_what_is_kept() {
    let project = Project::new();
    project.write("deep/file", "");
    project.stockade("diff").exits(125).says("no staged work");
    let first = project
        .agent([shell("mkdir -p a/b; touch a/b/c; chmod 0 a/b a")], "true")
        .args(REPORT)
        .exits(3)
        .json()["id"]
        .clone();
    let second = project.works("touch x", &[]).json()["id"].clone();
    let ids = |command: &mut Command| -> Vec<_> {
        command.arg("--json").exits(0).json()["stages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stage| stage["id"].clone())
            .collect()
    };
    assert_eq!(
        ids(project
            .stockade("list")
            .current_dir(project.workspace.join("deep"))),
        [second.clone(), first.clone()]
    );
    assert_eq!(
        ids(project.stockade("list").current_dir(&project.outside)).len(),
        0
    );
    assert_eq!(
        ids(project
            .stockade("list")
            .current_dir(&project.outside)
            .arg("--all"))
        .len(),
        2
    );
    assert!(project.stockade("list").exits(0).stdout.contains("passed"));

    assert_eq!(
        project.stockade("discard").arg("--json").exits(0).json(),
        json!({"discarded": [second]})
    );
    project
        .stockade("discard")
        .arg("ffffffffffff")
        .exits(125)
        .says("no staged work");
    project
        .stockade("discard")
        .arg(&first.as_str().unwrap()[..6])
        .exits(0);
    assert_eq!(
        project.sh("ls ../home/.local/state/stockade/stages"),
        "lock\n"
    );
}

#[test]
fn no_auto_accept_a_staged_command_passes_when_it_exits_0() {
    let project = Project::new();
    let staged = |script: &str| {
        let mut command = project.stockade("run");
        command.args(["--staged", "--json", "sh", "-c", script]);
        command
    };
    staged("touch half; exit 7").exits(7);
    project.stockade("apply").exits(125).says("--unpassed");
    project.stockade("check").exits(125).says("no checks");
    let run = staged("touch Makefile .envrc").exits(0);
    assert_eq!(run.json()["report"]["changes"]["outcome"], "passed");
    assert_eq!(run.json()["report"]["version"], 1);
    assert_eq!(project.sh("ls -A"), "");
    project.stockade("apply").exits(0);
    assert_eq!(project.sh("ls -A"), "Makefile\n");

    project.write(project.outside.join("policy.toml"), "staged = true");
    let from_file = |flags: &[&str]| {
        _ = project
            .stockade("run")
            .args(["--policy", "../outside/policy.toml"])
            .args(flags)
            .args(["touch", "made"])
            .exits(0)
    };
    from_file(&[]);
    assert_eq!(project.read("made"), None);
    from_file(&["--direct"]);
    assert!(project.read("made").is_some());
}

#[test]
fn git_control_direct_a_command_is_swept_and_a_killed_one_is_reported_next_time() {
    let project = Project::new();
    project.commit();
    project
        .stockade("run")
        .args(["sh", "-c", &plant_in_git(&project)])
        .exits(0)
        .says("in quarantine");
    git_runs_nothing(&project);

    let mut killed = project.stockade("run");
    crate::agent_follow_up::signal_at(
        killed.args(["sh", "-c", "touch .envrc; echo planted >&2; sleep 600"]),
        "planted",
        "KILL",
    );
    project
        .stockade("run")
        .arg("true")
        .exits(0)
        .says("cut short")
        .says("STILL IN PLACE");
    assert_eq!(project.stockade("run").arg("true").exits(0).stderr, "");
}

#[test]
fn a_hidden_file_is_hidden_under_each_of_its_names() {
    let project = Project::new();
    project.write(".gitignore", "deps\n");
    project.commit();
    project.sh("mkdir deps; echo decoy-1 > a.key; echo decoy-2 > deps/b.key; echo plain > plain");
    // So many that the folder is overlaid, and not copied.
    project.sh("cd deps; seq 600 | xargs touch");
    project.sh("ln a.key copy; ln a.key deps/copy; ln deps/b.key other; ln plain twin");
    let mut run = project.stockade("run");
    let run = run
        .args([
            "--staged",
            "--hide",
            "*.key",
            "--",
            "sh",
            "-c",
            "cat copy deps/copy other; cat twin",
        ])
        .exits(0);
    assert_eq!(run.stdout, "plain\n");
    assert!(!run.stderr.contains("matches no"), "{}", run.stderr);
    assert!(project.changed().is_empty());
}

#[test]
fn a_pattern_that_does_nothing_in_a_copy_is_named_once() {
    let project = Project::new();
    project.write(".gitignore", "deps\n");
    project.write("secrets.yml", "");
    project.write("deps/inner.pem", "");
    project.commit();
    project.sh("mkdir -p ~/.config/stockade; printf 'hide = [\"*.p12\"]\\nfresh = [\"dist\"]' > ~/.config/stockade/policy.toml");
    for (flag, pattern, times) in [
        ("--hide", "secret.yml", 1),
        ("--hide", "secrets.yml", 0),
        ("--hide", "*.pem", 0),
        ("--fresh", "dep", 1),
        ("--fresh", "deps", 0),
        ("--fresh", "deps/cache", 1),
        ("--frozen", "test", 1),
    ] {
        let said = project.works("true", &[flag, pattern]).stderr;
        assert_eq!(said.matches("matches no").count(), times, "{said}");
    }
}

#[test]
fn a_command_that_succeeded_casts_no_veto_where_its_work_fails() {
    for (command, code, reasons) in [
        ("touch outside", 0, &["out-of-scope"][..]),
        ("touch outside; false", 1, &["agent-veto", "out-of-scope"]),
    ] {
        let project = Project::new();
        let mut run = project.stockade("run");
        run.args(["--staged", "--only", "src", "--", "sh", "-c", command])
            .exits(code);
        let mut found = project
            .stockade("check")
            .args(["--check", "true", "--json"])
            .exits(1)
            .reasons();
        found.sort();
        assert_eq!(found, reasons);
    }
}
