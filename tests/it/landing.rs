//! `apply` beside an operator who goes on working.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use stockade_changes::{ApplyOptions, Error, NoSecrets, Phase, StageOptions, Store};

use crate::host;
use crate::staged_recovery::state;
use crate::support::{Finish, Project};

const OLD: &str = "mkdir dir; for f in a b gone dir/x; do echo old-$f > $f; done";
const NEW: &str = "rm -r gone dir; mkdir sub; for f in a added b sub/y; do echo new-$f > $f; done";
const PATHS: [&str; 6] = ["a", "added", "b", "dir/x", "gone", "sub/y"];
/// As long as `old-b` with its newline, so that only its bytes tell it apart.
const MINE: &str = "mine!\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Save {
    Append,
    /// In place, with the size and the modification time as they were.
    Unnoticed,
    Rename,
    /// Through a descriptor that was opened at the first step.
    Descriptor,
}

const SAVES: [(Save, &str); 9] = [
    (Save::Append, "b"),
    (Save::Unnoticed, "b"),
    (Save::Rename, "b"),
    (Save::Descriptor, "b"),
    (Save::Append, "added"),
    (Save::Append, "gone"),
    (Save::Rename, "gone"),
    (Save::Descriptor, "gone"),
    (Save::Append, "dir/mine"),
];

fn appending(path: &Path) -> File {
    File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
}

impl Save {
    fn to(self, path: &Path, text: &str) {
        match self {
            Self::Append | Self::Descriptor => appending(path).write_all(text.as_bytes()).unwrap(),
            Self::Unnoticed => {
                let mut file = File::options().write(true).open(path).unwrap();
                let time = file.metadata().unwrap().modified().unwrap();
                file.write_all(text.as_bytes()).unwrap();
                file.set_modified(time).unwrap();
            }
            Self::Rename => {
                fs::write(path.with_extension("swp"), text).unwrap();
                fs::rename(path.with_extension("swp"), path).unwrap();
            }
        }
    }
}

/// A project with sealed work. No sandbox is needed for that, which makes it quick.
pub(crate) fn sealed(old: &str, new: &str) -> Project {
    let project = Project::new();
    project.sh(old);
    let store = Store::open(state(&project)).unwrap();
    let options = StageOptions::new();
    let mut stage = store.stage(&project.workspace, options).unwrap();
    let work = stage.mounts().unwrap().source;
    project.sh(&format!("cd {}; {new}", work.display()));
    stage.seal(&NoSecrets).unwrap();
    project
}

fn apply_latest(store: &Store) -> Result<(), Error> {
    let mut stage = store.get(&store.list()?[0].id)?;
    stage.apply(ApplyOptions::new().allow_unpassed(true))?;
    Ok(())
}

pub(crate) fn apply(project: &Project) -> Command {
    let mut command = project.stockade("apply");
    command.arg("--unpassed");
    command
}

/// Insists that every path but `saved` is wholly old or wholly new, and that `saved` has what was saved.
#[track_caller]
fn assert_whole(project: &Project, side: &str, saved: &str, case: &str) {
    let absent = match side {
        "old" => ["added", "sub/y"],
        _ => ["dir/x", "gone"],
    };
    for path in PATHS.into_iter().filter(|path| *path != saved) {
        let want = (!absent.contains(&path)).then(|| format!("{side}-{path}\n"));
        assert_eq!(project.read(path), want, "{path}: {case}");
    }
    let found = project.read(saved).unwrap_or_default();
    assert!(found.contains(MINE), "{saved} is {found:?}: {case}");
    assert_eq!(project.sh("find . -name '.stockade-*'"), "", "{case}");
}

/// The names of the files in the checkout, or rescued from it, that hold `text`.
fn holders(project: &Project, text: &str) -> String {
    let rescued = state(project).join("journals/*/rescued");
    let rescued = rescued.display();
    project.sh(&format!("grep -rlsF -e '{text}' . {rescued} || true"))
}

/// Tries each way of saving side by side, as each mostly waits for the disk.
fn for_each(saves: &[(Save, &'static str)], test: impl Fn(Save, &'static str) + Sync) {
    std::thread::scope(|scope| {
        for (save, name) in saves {
            scope.spawn(|| test(*save, name));
        }
    });
}

/// Saves at each step of an apply that then goes on, or that is stopped at its last step.
fn save_at_each_step(stops: bool) {
    for_each(&SAVES, |save, name| {
        let mut outcomes = Vec::new();
        for step in 1.. {
            let project = sealed(OLD, NEW);
            let (path, held) = (project.workspace.join(name), Mutex::new(None));
            let [stop, saved] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
            let store = Store::open(state(&project)).unwrap();
            let has_saved = saved.clone();
            let steps = AtomicU64::new(1);
            let store = store.with_stop(stop.clone()).with_progress(move |at| {
                if at.phase != Phase::Applying {
                    return;
                }
                let mut held = held.lock().unwrap();
                let now = steps.fetch_add(1, Ordering::SeqCst);
                if now == 1 && save == Save::Descriptor {
                    *held = Some(appending(&path));
                }
                if now == step {
                    match held.take() {
                        Some(mut file) => file.write_all(MINE.as_bytes()).unwrap(),
                        None => save.to(&path, MINE),
                    }
                    saved.store(true, Ordering::SeqCst);
                }
                stop.store(stops && at.total == Some(at.done), Ordering::SeqCst);
            });
            let applied = apply_latest(&store);
            if !has_saved.load(Ordering::SeqCst) {
                break;
            }
            let case = format!("{save:?} {name} at {step}: {applied:?}");
            assert_whole(
                &project,
                ["old", "new"][usize::from(applied.is_ok())],
                name,
                &case,
            );
            match &applied {
                Ok(()) | Err(Error::Stopped) => {}
                Err(Error::Conflict(paths)) => assert_eq!(paths[0].to_string(), name),
                Err(Error::SavedMeanwhile { recovery, .. }) => {
                    assert_eq!(recovery.kept, [Path::new(name)], "{case}");
                    if name != "added" {
                        let old = fs::read_to_string(&recovery.rescued[0].at).unwrap();
                        assert_eq!(old, format!("old-{name}\n"), "{case}");
                    }
                }
                Err(_) => panic!("{case}"),
            }
            outcomes.push(applied.is_ok());
        }
        assert!(outcomes.len() > 15, "{save:?} {name}: {outcomes:?}");
        assert_eq!(outcomes[0], !stops && name == "dir/mine", "{save:?} {name}");
        assert_eq!(outcomes.contains(&true), !stops && save != Save::Descriptor);
    });
}

#[test]
fn no_lost_edit_a_save_at_any_step_is_kept() {
    save_at_each_step(false);
}

#[test]
fn no_lost_edit_a_save_at_any_step_outlasts_the_rollback() {
    save_at_each_step(true);
}

/// Applies in a child that is killed at `step`, and says whether it got that far.
fn killed_at(project: &Project, step: &str) -> bool {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child
        .args([
            "--exact",
            "landing::no_lost_edit_a_kill_at_any_step_is_recovered_around_later_saves",
        ])
        .env("KILL_APPLY_IN", state(project))
        .env("KILL_APPLY_AT", step);
    let status = child.output().unwrap().status;
    assert!(status.success() || status.signal() == Some(9), "{status}");
    !status.success()
}

#[test]
fn no_lost_edit_a_kill_at_any_step_is_recovered_around_later_saves() {
    if let (Some(state), Ok(step)) = (
        std::env::var_os("KILL_APPLY_IN"),
        std::env::var("KILL_APPLY_AT"),
    ) {
        let steps = AtomicU64::new(1);
        let store = Store::open(state).unwrap().with_progress(move |at| {
            let is_last = step == "last" && at.total == Some(at.done);
            if at.phase == Phase::Applying
                && (is_last || steps.fetch_add(1, Ordering::SeqCst).to_string() == step)
            {
                signal(std::process::id(), "KILL");
            }
        });
        return apply_latest(&store).unwrap();
    }
    for_each(&[SAVES[0], SAVES[2], SAVES[4], SAVES[5]], |save, name| {
        for step in 1.. {
            let project = sealed(OLD, NEW);
            if !killed_at(&project, &step.to_string()) {
                assert!(step > 15);
                break;
            }
            save.to(&project.workspace.join(name), MINE);
            let said = project.stockade("list").exits(0);
            let case = format!("{save:?} {name} after {step}: {said:?}");
            said.says("rolled back");
            assert_whole(&project, "old", name, &case);
            let old = holders(&project, &format!("old-{name}"));
            assert!(
                name == "added" || save == Save::Rename || !old.is_empty(),
                "{case}"
            );
            if old.contains("rescued") {
                said.says(old.trim());
            }
        }
    });
}

#[test]
fn no_lost_edit_recovery_leaves_a_file_that_is_open_for_writing() {
    let project = sealed(OLD, NEW);
    assert!(killed_at(&project, "last"));
    let held = ["b", "added"].map(|name| appending(&project.workspace.join(name)));
    project.stockade("list").exits(0).says("left as they are");
    for mut file in held {
        file.write_all(MINE.as_bytes()).unwrap();
    }
    assert_eq!(
        project.sh("cat a added b"),
        "old-a\nnew-added\nmine!\nnew-b\nmine!\n"
    );
    assert!(holders(&project, "old-b").contains("rescued"));
}

#[test]
fn no_lost_edit_recovery_removes_no_file_that_apply_did_not_make() {
    let project = sealed(OLD, NEW);
    assert!(killed_at(&project, "1"));
    project.write("added", "new-added\n");
    project.stockade("list").exits(0).says("rolled back");
    assert_eq!(project.read("added").unwrap(), "new-added\n");
}

#[test]
fn an_apply_killed_after_its_last_change_is_finished() {
    let project = sealed(OLD, NEW);
    assert!(killed_at(&project, "last"));
    let journals = state(&project).join("journals");
    project.sh(&format!(
        "cd {}/*; mv journal committed",
        journals.display()
    ));
    project.stockade("list").exits(0).says("is now finished");
    assert_eq!(project.sh("ls -A; cat a"), "a\nadded\nb\nsub\nnew-a\n");
    apply(&project).exits(0);
}

#[test]
fn no_lost_edit_a_file_that_is_open_for_writing_is_not_replaced() {
    for name in ["b", "gone"] {
        let project = sealed(OLD, NEW);
        let _reader = File::open(project.workspace.join("a")).unwrap();
        let mut held = appending(&project.workspace.join(name));
        apply(&project)
            .exits(125)
            .says(&format!("{name:?}: process {} ", std::process::id()));
        held.write_all(MINE.as_bytes()).unwrap();
        assert_whole(&project, "old", name, name);

        drop(held);
        project.write(name, &format!("old-{name}\n"));
        apply(&project).exits(0);
    }

    // This one is opened once the apply is under way, and written after it has ended.
    let project = sealed(OLD, NEW);
    let (path, held) = (project.workspace.join("b"), Arc::new(Mutex::new(None)));
    let holder = held.clone();
    let store = Store::open(state(&project)).unwrap();
    let store = store.with_progress(move |at| {
        if at.phase == Phase::Applying {
            holder
                .lock()
                .unwrap()
                .get_or_insert_with(|| appending(&path));
        }
    });
    let error = apply_latest(&store).unwrap_err().to_string();
    assert!(error.contains("open for writing"), "{error}");
    let mut file = held.lock().unwrap().take().unwrap();
    file.write_all(MINE.as_bytes()).unwrap();
    assert_whole(&project, "old", "b", &error);
}

#[test]
fn no_lost_edit_a_file_that_is_mapped_for_writing_is_not_replaced() {
    let Some(python) = host::program("python3") else {
        return;
    };
    let project = sealed(OLD, NEW);
    // Python's own `mmap` would keep a descriptor.
    let script = "import ctypes, os, sys
file = os.open('b', os.O_RDWR)
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(6), 3, 1, file, ctypes.c_long(0))
os.close(file)
open('../mapped', 'w').close()
sys.stdin.read()";
    let mut command = Command::new(python);
    command.args(["-c", script]).current_dir(&project.workspace);
    let is_mapped = || project.read("../mapped").is_some();
    let mut writer = running_until(command.stdin(Stdio::piped()), is_mapped);
    apply(&project).exits(125).says("open for writing");
    assert!(writer.wait().unwrap().success());
    apply(&project).exits(0);
}

#[test]
fn no_lost_edit_a_writer_that_apply_cannot_see_is_kept_at_discard() {
    let project = sealed(OLD, NEW);
    let mut held = appending(&project.workspace.join("b"));
    let blind = format!("{} apply --unpassed", crate::support::STOCKADE);
    project.sh(&format!("unshare -Urpf --mount-proc {blind}"));
    held.write_all(MINE.as_bytes()).unwrap();
    drop(held);
    let said = project.stockade("discard").exits(0);
    let kept = project.holding("mine!");
    said.says("written to after")
        .says(kept.trim().trim_start_matches("../home"));
    assert_eq!(project.read(kept.trim()).unwrap(), "old-b\nmine!\n");
    assert_eq!(project.holding("old-a"), "");
}

fn many(count: usize, text: &str) -> String {
    format!(
        "for n in $(seq 10000 {}); do echo {text} > f$n; done",
        9999 + count
    )
}

fn numbered(project: &Project, number: usize) -> PathBuf {
    project.workspace.join(format!("f{}", 10000 + number))
}

/// Starts a command, and returns once `is_reached` holds or the command has ended.
pub(crate) fn running_until(command: &mut Command, is_reached: impl Fn() -> bool) -> Child {
    let command = command.stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    while !is_reached() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child
}

pub(crate) fn signal(process: u32, name: &str) {
    Command::new("sh")
        .args(["-c", &format!("kill -{name} {process}")])
        .exits(0);
}

fn is_new(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes == b"new\n")
}

#[test]
fn no_lost_edit_a_writer_races_the_apply_of_2000_files_and_its_rollback() {
    let project = sealed(&many(2000, "old"), &many(2000, "new"));
    let middle = numbered(&project, 1000);
    let child = running_until(&mut apply(&project), || is_new(&middle));
    // Downwards, so that it meets the apply, and then runs beside its rollback.
    let saved: Vec<_> = (0..2000).rev().filter(|number| number % 4 != 0).collect();
    let output = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in &saved {
                let save = [Save::Append, Save::Rename][number % 2];
                save.to(&numbered(&project, *number), &format!("saved-{number}\n"));
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
        });
        child.wait_with_output().unwrap()
    });
    let said = String::from_utf8_lossy(&output.stderr);
    let rescued = state(&project).join("journals/*/rescued");
    let found = project.sh(&format!("grep -rhs saved- . {} || true", rescued.display()));
    let found: std::collections::BTreeSet<_> = found.lines().collect();
    assert_eq!(found.len(), saved.len(), "{said}");
    let (side, word) = match output.status.code() {
        Some(0) => ("new\n", "no check saw"),
        _ => ("old\n", "nothing was applied: changed in the checkout"),
    };
    assert!(said.contains(word), "{said}");
    for number in (0..2000).step_by(4) {
        assert_eq!(project.read(numbered(&project, number)).unwrap(), side);
    }
    assert_eq!(project.sh("ls -A | wc -l").trim(), "2000");
}

#[test]
fn no_lost_edit_a_signal_finishes_or_rolls_back_and_says_which() {
    for name in ["INT", "TERM", "HUP"] {
        let project = sealed(&many(400, "old"), &many(400, "new"));
        let first = numbered(&project, 0);
        let child = running_until(&mut apply(&project), || is_new(&first));
        // An impatient operator presses the keys again.
        signal(child.id(), name);
        signal(child.id(), name);
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let (side, word) = match output.status.code() {
            Some(0) => ("new", "applied 400 changes"),
            Some(125) => ("old", "interrupted, and rolled back"),
            _ => panic!("{name}: {}: {said}", output.status),
        };
        assert!(said.contains(word), "{said}");
        let all = project.sh("find . -type f -exec cat {} + | uniq -c");
        assert_eq!(all.trim(), format!("400 {side}"));
    }
}
