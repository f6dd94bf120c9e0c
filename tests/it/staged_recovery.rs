//! Staged work after a kill or damage, and what the commands say about it.

use std::path::PathBuf;
use std::process::Command;

use stockade_changes::{ApplyOptions, Phase, Store};

use crate::agent_follow_up::signal_at;
use crate::support::{Finish, Project};

fn state(project: &Project) -> PathBuf {
    project.home.join(".local/state/stockade")
}

fn staged(project: &Project, flags: &[&str], script: &str) -> Command {
    let mut command = project.stockade("run");
    command
        .arg("--staged")
        .args(flags)
        .args(["sh", "-c", script]);
    command
}

fn stage(project: &Project, script: &str) -> String {
    let run = staged(project, &["--json"], script).exits(0).json();
    run["report"]["changes"]["id"].as_str().unwrap().to_owned()
}

#[test]
fn no_auto_accept_any_later_command_rolls_a_killed_apply_back() {
    if let Some(state) = std::env::var_os("KILL_APPLY_IN") {
        let store = Store::open(state).unwrap().with_progress(|progress| {
            if progress.phase == Phase::Applying && progress.total == Some(progress.done) {
                Command::new("sh")
                    .args(["-c", &format!("kill -9 {}", std::process::id())])
                    .exits(0);
            }
        });
        let mut stage = store.get(&store.list().unwrap()[0].id).unwrap();
        stage.apply(ApplyOptions::new()).unwrap();
        return;
    }
    for command in [&["list"][..], &["diff"], &["discard"], &["run", "true"]] {
        let project = Project::new();
        project.sh("echo old | tee a b");
        stage(&project, "echo new | tee a b >&2");
        Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "staged_recovery::no_auto_accept_any_later_command_rolls_a_killed_apply_back",
            ])
            .env("KILL_APPLY_IN", state(&project))
            .output()
            .unwrap();
        assert_eq!(project.sh("cat a; echo mine > b"), "new\n");
        project
            .stockade(command[0])
            .args(&command[1..])
            .exits(0)
            .says("rolled back")
            .says("left as they are");
        assert_eq!(project.sh("ls -A; cat a b"), "a\nb\nold\nmine\n");
    }
}

#[test]
fn damaged_work_stops_no_other_and_is_never_passed_over() {
    let project = Project::new();
    let [old, sound, new] = ["touch a", "touch b", "touch c"].map(|script| stage(&project, script));
    let damage =
        |id: &str| project.write(state(&project).join(format!("stages/{id}/stage.json")), "");
    damage(&new);
    project
        .stockade("apply")
        .exits(125)
        .says(&format!("stockade discard {new}"));
    project
        .stockade("diff")
        .arg(&new)
        .exits(125)
        .says(&format!("stockade discard {new}"));
    project.stockade("discard").arg(&new).exits(0);

    damage(&old);
    let listed = project.stockade("list").exits(0);
    assert!(
        listed
            .says(&format!("stockade discard {old}"))
            .stdout
            .contains(&sound)
    );
    project.stockade("apply").exits(0);
    assert_eq!(project.sh("ls"), "b\n");
    project
        .stockade("discard")
        .arg("--all")
        .exits(0)
        .says(&format!("discarded {sound}"));
}

#[test]
fn secret_in_change_a_killed_command_is_collected_only_if_it_had_no_secret() {
    let project = Project::new();
    let script = "echo work$PLAIN > a; echo written >&2; sleep 600";
    let mut with_secret = staged(&project, &["--secret", "PLAIN"], script);
    signal_at(with_secret.env("PLAIN", "decoy-value"), "written", "KILL");
    project
        .stockade("apply")
        .arg("--unpassed")
        .exits(125)
        .says("secrets that it had")
        .says("stockade discard");
    assert_eq!(project.read("a"), None);

    signal_at(&mut staged(&project, &[], script), "written", "KILL");
    project
        .stockade("apply")
        .exits(125)
        .says("it is inconclusive");
    project.stockade("apply").arg("--unpassed").exits(0);
    assert_eq!(project.read("a").unwrap(), "work\n");
}

#[test]
fn a_slow_command_is_not_taken_for_a_large_tree() {
    let project = Project::new();
    project.write("a", "");
    assert_eq!(
        project
            .stockade("run")
            .args(["sleep", "1.2"])
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn a_staged_command_and_apply_say_what_was_left_out_or_not_checked() {
    let project = Project::new();
    project.write(".gitignore", "build\n");
    project.write("compose.yml", "image: postgres\n");
    let script = "echo x >> compose.yml; echo postgres > leak; mkdir build; git init -q --bare b.git; touch z.txt";
    let run = staged(&project, &["--env", "POSTGRES_PASSWORD=postgres"], script).exits(0);
    run.says("2 changes staged")
        .says("failed: changes hold a secret: leak")
        .says("ignored, so not staged")
        .says("leak: holds a secret");
    assert_eq!(run.stderr.matches("b.git").count(), 1, "{}", run.stderr);

    project.write("mine", "");
    let applied = project
        .stockade("apply")
        .args(["--unpassed", "--json"])
        .exits(0);
    assert_eq!(
        applied.says("no check saw").json()["unchecked"],
        serde_json::json!(["mine"])
    );
    project
        .stockade("apply")
        .exits(125)
        .says("has been applied already");
}
