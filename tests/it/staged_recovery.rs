//! Staged work after a kill or damage, and what the commands say about it.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use stockade_changes::{ApplyOptions, Phase, StageOptions, Store};

use crate::agent_follow_up::signal_at;
use crate::landing::{running_until, signal};
use crate::scripted::verdict;
use crate::support::{Finish, Project};

pub(crate) fn state(project: &Project) -> PathBuf {
    project.home.join(".local/state/stockade")
}

pub(crate) fn staged(project: &Project, flags: &[&str], script: &str) -> Command {
    let mut command = project.stockade("run");
    command
        .arg("--staged")
        .args(flags)
        .args(["sh", "-c", script]);
    command
}

pub(crate) fn stage(project: &Project, script: &str) -> String {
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

/// The same command, bound by permission bits even if root runs the tests.
pub(crate) fn unprivileged(command: &Command) -> Command {
    let mut wrapped = Command::new("unshare");
    wrapped
        .args(["--map-user=1000", "--map-group=1000"])
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap())
        .env_clear();
    for (name, value) in command.get_envs() {
        wrapped.env(name, value.unwrap());
    }
    wrapped
}

/// What the state folder holds of staged work and runs, apart from locks.
fn leftovers(project: &Project) -> String {
    project.sh(&format!(
        "cd {}; find stages/* missions/* trash/* -prune ! -name lock 2>/dev/null || true",
        state(project).display()
    ))
}

fn large() -> Project {
    let project = Project::new();
    project.sh("for d in $(seq 60); do mkdir $d; (cd $d; seq 100 | xargs touch); done");
    project
}

/// Starts a staged run, and signals it while it writes the agent's tree.
fn signal_staging(project: &Project, command: &mut Command, name: &str) -> std::process::Output {
    let is_copying = || {
        let stages = std::fs::read_dir(state(project).join("stages"));
        let mut stages = stages.into_iter().flatten().flatten();
        stages.any(|stage| stage.path().join("work").exists())
    };
    let child = running_until(command, is_copying);
    signal(child.id(), name);
    child.wait_with_output().unwrap()
}

#[test]
fn a_signal_during_staging_leaves_nothing_unlisted() {
    let project = large();
    for (name, number) in [("INT", 2), ("TERM", 15)] {
        let output = signal_staging(&project, &mut staged(&project, &[], "sleep 600"), name);
        let listed = project.stockade("list").arg("--json").exits(0).json();
        if listed["stages"][0].is_null() {
            assert_eq!(output.status.signal(), Some(number));
            assert_eq!(leftovers(&project), "");
            assert!(String::from_utf8_lossy(&output.stderr).contains("nothing was staged"));
        }
        project.stockade("discard").arg("--all").exits(0);
    }
    signal_staging(&project, &mut staged(&project, &[], "sleep 600"), "KILL");
    assert_ne!(leftovers(&project), "");
    project.stockade("discard").arg("--all").exits(0);
    assert_eq!(leftovers(&project), "");
}

#[test]
fn discards_and_lists_at_once_all_succeed() {
    let project = Project::new();
    project.sh("seq 200 | xargs touch");
    for _ in 0..6 {
        project.agent([verdict(true)], "true").exits(0);
    }
    let said: String = std::thread::scope(|scope| {
        let discard = || project.stockade("discard").arg("--all").exits(0).stderr;
        let discards = [(); 4].map(|()| scope.spawn(discard));
        while discards.iter().any(|discard| !discard.is_finished()) {
            let listed = project.stockade("list").exits(0);
            assert!(!listed.stderr.contains("warning"), "{listed:?}");
        }
        discards.map(|discard| discard.join().unwrap()).concat()
    });
    let ids = said
        .lines()
        .map(|line| line.strip_prefix("stockade: discarded "));
    let ids: Option<std::collections::BTreeSet<_>> = ids.collect();
    assert_eq!(ids.map(|ids| ids.len()), Some(6), "{said}");
    assert_eq!(leftovers(&project), "");
}

#[test]
fn the_next_discard_removes_what_a_killed_one_left() {
    let project = large();
    let run = project.agent([verdict(true)], "true").exits(0).json();
    let info = state(&project).join(format!("stages/{}/stage.json", run["id"].as_str().unwrap()));
    let mut child = running_until(&mut project.stockade("discard"), || !info.exists());
    child.kill().unwrap();
    child.wait().unwrap();
    // A run that is killed while its mission is stored leaves this.
    project.write(state(&project).join("missions/0123456789ab/state/plan"), "");
    project.stockade("discard").arg("--all").exits(0);
    assert_eq!(leftovers(&project), "");
}

#[test]
fn a_run_killed_just_after_staging_is_called_that() {
    let project = Project::new();
    let store = Store::open(state(&project)).unwrap();
    drop(
        store
            .stage(&project.workspace, StageOptions::new())
            .unwrap(),
    );
    let checked = project.stockade("check").exits(125);
    checked.says("was cut short").says("stockade discard");
    stage(&project, "true");
    project
        .stockade("check")
        .exits(125)
        .says("was not staged by");
    project.stockade("discard").arg("--all").exits(0);
    assert_eq!(leftovers(&project), "");
}

#[test]
fn a_read_only_state_folder_is_named_and_can_be_read() {
    let project = Project::new();
    stage(&project, "touch first");
    project.stockade("apply").exits(0);
    project.works("echo new > a", &[]);
    let state = state(&project).display().to_string();
    project.sh(&format!("chmod -R a-w {state}"));
    let diff = unprivileged(&project.stockade("diff")).exits(0);
    assert!(
        diff.stdout.contains("+new") && diff.stderr.is_empty(),
        "{diff:?}"
    );
    let list = unprivileged(&project.stockade("list")).exits(0);
    assert_eq!(
        (list.stdout.matches("(a command)").count(), &*list.stderr),
        (1, "")
    );
    let commands = ["apply", "discard", "check"].map(|name| project.stockade(name));
    for command in commands.iter().chain([&staged(&project, &[], "true")]) {
        unprivileged(command)
            .exits(125)
            .says(&format!("the folder \"{state}"))
            .says("is read-only");
    }
    project.sh(&format!("chmod -R u+w {state}"));
    project.stockade("apply").exits(0);
}

#[test]
fn doctor_and_a_run_in_place_name_a_read_only_part_of_the_state() {
    let project = Project::new();
    let sweeps = state(&project).join("sweeps");
    project.sh(&format!("mkdir -p {0} && chmod a-w {0}", sweeps.display()));
    let cause = format!("the folder {sweeps:?} is read-only");
    let doctor = unprivileged(&project.stockade("doctor")).exits(1).stdout;
    assert!(doctor.contains(&cause), "{doctor}");
    assert!(doctor.ends_with("needs the fix above.\n"), "{doctor}");
    unprivileged(project.stockade("run").arg("true"))
        .exits(125)
        .says(&cause);
}
