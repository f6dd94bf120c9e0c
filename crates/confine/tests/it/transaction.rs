use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use stockade_confine::{ErrorKind::*, Patterns, Root, Transaction};

use crate::support::*;

fn scene() -> Scene {
    let scene = Scene::new();
    for file in ["gone", "becomes-folder", "becomes-file/a/b", "dir/kept"] {
        scene.put(file, file);
    }
    scene.link("../outside", "link");
    scene
}

fn begin(ws: &Path, journal: &Path) -> Transaction {
    let open = |path| Root::open_ambient(path).unwrap();
    Transaction::begin(&open(ws), &open(journal), Duration::from_secs(60)).unwrap()
}

fn every_kind_of_change(ws: &Path, journal: &Path) -> Transaction {
    let mut transaction = begin(ws, journal);
    for path in [
        "file",
        "new/deep/file",
        "becomes-folder/x",
        "becomes-file",
        "link/secret",
    ] {
        transaction.write(path, &b"new"[..], 0o755).unwrap();
    }
    for path in [
        "gone",
        "becomes-folder",
        "becomes-file/a/b",
        "link",
        "absent",
    ] {
        transaction.remove_file(path).unwrap();
    }
    for path in ["becomes-file", "becomes-file/a", "dir"] {
        transaction.remove_dir_if_empty(path).unwrap();
    }
    transaction
        .symlink_unchecked("../file", "dir/link")
        .unwrap();
    transaction
}

/// A journal beside the tree keeps hard links; one on another file system keeps copies.
fn journals() -> Vec<tempfile::TempDir> {
    [tempfile::tempdir(), tempfile::tempdir_in("/dev/shm")]
        .into_iter()
        .flatten()
        .collect()
}

#[test]
fn journal_a_commit_failed_at_any_step_leaves_the_old_tree() {
    for journal in journals() {
        let scene = scene();
        let before = picture(&scene.top);
        for step in 1.. {
            let full = |done, _| {
                if done == step {
                    Err(std::io::ErrorKind::StorageFull.into())
                } else {
                    Ok(())
                }
            };
            let Err(error) = every_kind_of_change(&scene.ws, journal.path()).commit_with(full)
            else {
                assert!(step > 20);
                break;
            };
            assert_eq!(error.kind(), StorageFull);
            assert_eq!(picture(&scene.top), before, "step {step}");
        }
        for path in [
            "file",
            "new/deep/file",
            "becomes-folder/x",
            "becomes-file",
            "link/secret",
            "dir/link",
        ] {
            assert_eq!(fs::read(scene.ws.join(path)).unwrap(), b"new");
        }
        assert!(!scene.ws.join("gone").exists() && scene.ws.join("dir/kept").exists());
        assert_eq!(
            fs::read(scene.top.join("outside/secret")).unwrap(),
            b"decoy"
        );
        assert_eq!(fs::read_dir(journal.path()).unwrap().count(), 1);
    }
}

/// Commits in a child that exits at `step` with no unwinding, and says whether it got that far.
fn crash(ws: &Path, journal: &Path, step: u64) -> bool {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([
        "--exact",
        "transaction::journal_a_commit_cut_short_is_rolled_back",
    ]);
    child
        .env("CRASH_STEP", step.to_string())
        .env("CRASH_TREE", ws)
        .env("CRASH_JOURNAL", journal);
    let status = child.output().unwrap().status;
    assert!(matches!(status.code(), Some(0 | 77)));
    !status.success()
}

#[test]
fn journal_a_commit_cut_short_is_rolled_back() {
    if let Ok(step) = std::env::var("CRASH_STEP") {
        let var = |name| std::path::PathBuf::from(std::env::var(name).unwrap());
        let die = |done: u64, _| {
            if done.to_string() == step {
                std::process::exit(77)
            } else {
                Ok(())
            }
        };
        return every_kind_of_change(&var("CRASH_TREE"), &var("CRASH_JOURNAL"))
            .commit_with(die)
            .unwrap();
    }
    for journal in journals() {
        let scene = scene();
        let before = picture(&scene.top);
        let mut step = 1;
        while crash(&scene.ws, journal.path(), step) {
            assert!(
                begin(&scene.ws, journal.path())
                    .recovery()
                    .unwrap()
                    .kept
                    .is_empty()
            );
            assert_eq!(picture(&scene.top), before, "step {step}");
            step += 1;
        }
        assert!(step > 20);

        let scene = self::scene();
        assert!(crash(&scene.ws, journal.path(), step - 1));
        scene.put("file", "edited after the crash");
        assert_eq!(
            begin(&scene.ws, journal.path()).recovery().unwrap().kept,
            [Path::new("file")]
        );
        assert_eq!(
            fs::read(scene.ws.join("file")).unwrap(),
            b"edited after the crash"
        );
    }
}

#[test]
fn no_lost_edit_a_save_at_any_step_outlasts_a_commit_and_a_rollback() {
    let try_each_step = |path, fails| {
        for journal in journals() {
            let steps = (1..).take_while(|step| saved_at(journal.path(), path, *step, fails));
            assert!(steps.count() > 20);
        }
    };
    // Side by side, as each mostly waits for the disk.
    on_each_rename(|| {
        std::thread::scope(|scope| {
            for path in ["file", "gone", "becomes-file/a/b", "new/deep/file"] {
                for fails in [false, true] {
                    scope.spawn(move || try_each_step(path, fails));
                }
            }
        });
    });
}

/// Saves `path` at one step of a commit, and says whether there was such a step.
fn saved_at(journal: &Path, path: &str, step: u64, fails: bool) -> bool {
    let scene = scene();
    let (before, full) = (picture(&scene.ws), scene.ws.join(path));
    let (mut reached, mut saved) = (false, false);
    let ended = every_kind_of_change(&scene.ws, journal).commit_with(|done, total| {
        if done == step {
            (reached, saved) = (true, fs::write(&full, "saved meanwhile").is_ok());
        }
        if fails && done == total {
            return Err(std::io::Error::other("stop"));
        }
        Ok(())
    });
    let case = format!("{path} at {step}: {ended:?}");
    let mut now = picture(&scene.ws);
    let is_temporary = |path: &std::path::PathBuf| path.to_string_lossy().contains(".stockade-");
    assert!(!now.keys().any(is_temporary), "{case}");
    if saved {
        assert_eq!(fs::read(&full).unwrap(), b"saved meanwhile", "{case}");
    }
    if let Err(mut error) = ended {
        let recovery = error.take_recovery().unwrap();
        assert!(fails || error.kind() == Changed, "{case}");
        if recovery.kept == [Path::new(path)] && before.contains_key(Path::new(path)) {
            let old = fs::read(&recovery.rescued[0].at).unwrap();
            assert_eq!(old, before[Path::new(path)].1, "{case}");
        }
        let mut before = before;
        for tree in [&mut before, &mut now] {
            tree.retain(|other, _| !saved || !Path::new(path).starts_with(other));
        }
        assert_eq!(now, before, "{case}");
    }
    reached
}

#[test]
fn journal_a_name_that_the_file_system_refuses_is_rolled_back() {
    let long = "n".repeat(300);
    for path in [format!("new/{long}"), format!("new/{long}/file")] {
        let (scene, journal) = (scene(), tempfile::tempdir().unwrap());
        let before = picture(&scene.top);
        let mut transaction = every_kind_of_change(&scene.ws, journal.path());
        transaction.write(path, &b""[..], 0o644).unwrap();
        assert!(transaction.commit().unwrap_err().take_recovery().is_some());
        assert_eq!(picture(&scene.top), before);
    }
}

#[test]
fn reserved_paths_and_escapes_hold_in_a_transaction() {
    let (scene, folder) = (scene(), tempfile::tempdir().unwrap());
    let before = picture(&scene.top);
    let root = scene
        .root
        .clone()
        .with_patterns(Patterns::builder().protect(["gone"]).build().unwrap());
    let journal = Root::open_ambient(folder.path()).unwrap();
    let mut transaction = Transaction::begin(&root, &journal, Duration::ZERO).unwrap();
    assert_eq!(kind(transaction.remove_file("GONE")), Some(Protected));
    assert_eq!(
        kind(transaction.write("../outside/x", &b""[..], 0o644)),
        Some(Escape)
    );
    transaction.write("file", &b""[..], 0o644).unwrap();
    transaction.write("link/secret", &b""[..], 0o644).unwrap();
    assert!(transaction.commit().is_err());
    assert_eq!(picture(&scene.top), before);

    fs::write(folder.path().join("journal"), "stockade-journal 2").unwrap();
    assert_eq!(
        kind(Transaction::begin(&root, &journal, Duration::ZERO)),
        Some(Journal)
    );
}

#[test]
fn lock_excludes_others_until_its_deadline_and_loses_no_update() {
    let scene = Scene::new();
    let held = scene.root.lock("lock", Duration::ZERO).unwrap();
    assert_eq!(
        kind(scene.root.lock("lock", Duration::from_millis(20))),
        Some(Busy)
    );
    drop(held);
    scene.put("count", "0");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let _lock = scene.root.lock("lock", Duration::from_secs(60)).unwrap();
                let count: u32 = scene.root.read_to_string("count").unwrap().parse().unwrap();
                scene.root.write("count", (count + 1).to_string()).unwrap();
            });
        }
    });
    assert_eq!(scene.root.read("count").unwrap(), b"8");
}
