//! Data that a released program wrote opens whole today. `tests/released/write` had it written.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use stockade_verdict::Digest;

use crate::support::{Finish, Project, STOCKADE};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0");
/// The folder in which it was written.
const ROOT: &str = "/srv/released";

/// A copy of the data, with each stored path moved to where the copy is. Receipts stay as they were signed.
fn released() -> Project {
    let project = Project::new();
    let root = project.workspace.parent().unwrap().to_str().unwrap();
    project.sh(&format!("cp -R '{DATA}/.' ..; mkdir -p ../outside/covered"));
    let stored = "find ../home/state/stages ../home/state/missions ../home/state/journals \
        -type f \\( -name '*.json' -o -name journal \\)";
    for file in project.sh(stored).lines() {
        project.write(file, &project.read(file).unwrap().replace(ROOT, root));
    }
    let journal = Digest::of(project.outside.join("interrupted").as_os_str().as_bytes());
    let journal = &journal.to_string()[..32];
    project.sh(&format!("cd ../home/state/journals; mv * {journal}"));
    fs::set_permissions(
        project.outside.join("key"),
        PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    project
}

fn today(project: &Project, folder: &str, words: &str) -> Command {
    let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
    let programs = Path::new(STOCKADE).parent().unwrap();
    let mut command = project.stockade(name);
    command
        .args(rest.split_whitespace())
        .current_dir(project.workspace.join(folder))
        .env("STOCKADE_HOME", project.home.join("state"))
        .env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    command
}

#[test]
fn staged_work_applies_and_matches_its_receipt() {
    let project = released();
    let run = |words: &str| today(&project, ".", words).exits(0);
    let listed = run("list --json");
    assert_eq!(listed.stderr, "");
    let listed = listed.json();
    assert_eq!(listed["stages"][1]["status"], "passed");
    let id = listed["stages"][1]["id"].as_str().unwrap();

    let patch = project.read("../outside/out/changes.patch").unwrap();
    assert_eq!(run(&format!("diff {id} --patch")).stdout, patch);
    // Its flags, checks, policy and key are taken up again.
    run("verify ../outside/out --key ../outside/key.pub");
    project.sh("cp -R ../outside/out ../outside/first");
    run(&format!("check {id}")).says("checking `grep -q right first.txt`");
    run(&format!("apply {id}")).says("notes: protected");
    assert_eq!(project.sh("cat *"), "right\ndecoy\nwrong\n");
    run("verify ../outside/first --key ../outside/key.pub --tree .");
    run(&format!("discard {id}"));
}

#[test]
fn staged_work_is_folded_merged_and_made_a_branch() {
    let project = released();
    let run = |words: &str| today(&project, ".", words).exits(0);
    let listed = run("list --json").json();
    let id = listed["stages"][1]["id"].as_str().unwrap();
    let diff = run(&format!("diff {id}")).stdout;
    run("run --staged true");
    assert!(
        project
            .read(format!("../home/state/stages/{id}/work/first.txt"))
            .is_none()
    );
    assert_eq!(run(&format!("diff {id}")).stdout, diff);

    project.commit();
    run(&format!("apply {id} --branch b"));
    assert_eq!(project.sh("git show b:first.txt"), "right\n");
    project.write("mine", "");
    run(&format!("apply {id} --merge")).says("checking `grep -q right first.txt`");
    assert_eq!(project.read("first.txt").unwrap(), "right\n");
    run("mission close");
}

#[test]
fn a_mission_closes_under_its_key() {
    let project = released();
    let run = |words: &str| today(&project, ".", words).exits(0);
    let mission = run("mission inspect --json").json();
    assert_eq!(mission["tasks"][0]["state"], "cleared");
    run("mission close");
    run("apply");
    assert_eq!(project.read("second.txt").unwrap(), "right\n");
    let id = mission["id"].as_str().unwrap();
    run(&format!(
        "verify ../home/state/missions/{id}/receipt.json --key ../outside/key.pub --tree ."
    ));
}

#[test]
fn a_policy_and_a_plan_mean_what_they_did() {
    let project = released();
    let run = |words: &str| today(&project, ".", words).exits(0);
    let policy = "--policy ../outside/policy.toml";
    let mut shell = today(&project, ".", &format!("run {policy} -- sh -c"));
    let shown = shell.arg("cat private.txt; echo $GREETING").exits(0);
    assert_eq!(shown.stdout, "hello\n");
    run(&format!(
        "mission start ../outside/plan.toml --permissions allow-all {policy}"
    ));
    run("mission advance");
    run("mission close");
}

#[test]
fn no_auto_accept_a_pass_that_never_saw_a_change_must_be_checked_again() {
    let project = released();
    let run = |words| today(&project, "../outside/covered", words);
    run("apply").exits(125).says("stockade check");
    run("check").exits(0).says("a check file takes its place");
    run("apply").exits(0);
    assert_eq!(project.read("../outside/covered/t.txt"), None);
}

#[test]
fn no_lost_edit_an_interrupted_apply_is_rolled_back() {
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    // Its old files were hard links where the state folder was on the checkout's file system, and else copies.
    for is_linked in [true, false] {
        let project = released();
        let folder = "../outside/interrupted";
        let sh = |script: &str| project.sh(&format!("cd {folder}; {script}"));
        assert_eq!(
            sh("cat a added b c d"),
            "new a\nnew added\nnew b\nold c\nold d\n"
        );
        sh("echo mine >> b");
        let mut state = project.home.join("state");
        if is_linked {
            sh("ln -f d $(grep -lx 'old d' ../../home/state/journals/*/old-*)");
        } else {
            sh(&format!(
                "mv {} {}",
                state.display(),
                elsewhere.path().display()
            ));
            state = elsewhere.path().join("state");
        }
        let run = |words| {
            today(&project, folder, words)
                .env("STOCKADE_HOME", &state)
                .exits(0)
        };
        let listed = run("list");
        listed.says("rolled back").says("another version of \"b\"");
        assert_eq!(listed.stderr.matches("  - ").count(), 2, "{listed:?}");
        assert_eq!(sh("ls -A"), "a\nb\nc\nd\ndir\n");
        assert_eq!(
            sh("cat a b c d dir/gone"),
            "old a\nnew b\nmine\nold c\nold d\nold dir/gone\n"
        );

        sh(&format!(
            "cp {}/journals/*/rescued/*/*/b b",
            state.display()
        ));
        run("apply");
        assert_eq!(sh("cat *"), "new a\nnew added\nnew b\nnew c\nnew d\n");
    }
}
