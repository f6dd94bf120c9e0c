use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use stockade_changes::*;

use crate::support::*;

#[test]
fn no_auto_accept_only_apply_changes_the_checkout_and_only_its_work_tree() {
    let scene = Scene::repo("put private; chmod 640 private");
    let (before, git) = (picture(&scene.ws), picture(&scene.ws.join(".git")));
    let (mut stage, candidate) = scene.turn(
        defaults(),
        "put file two; put private x; chmod 4777 private; git commit -qam two",
    );
    assert!(matches!(
        stage.apply(ApplyOptions::new()),
        Err(Error::NotPassed(Status::Sealed))
    ));
    for outcome in [Outcome::Failed, Outcome::Inconclusive] {
        stage.conclude(&candidate, outcome).unwrap();
        assert!(matches!(
            stage.apply(ApplyOptions::new()),
            Err(Error::NotPassed(_))
        ));
    }
    stage.conclude(&candidate, Outcome::Passed).unwrap();
    assert!(matches!(
        stage.apply(ApplyOptions::new().reviewed(candidate.start_digest)),
        Err(Error::StageChanged)
    ));
    assert_eq!(picture(&scene.ws), before);

    stage
        .apply(ApplyOptions::new().reviewed(candidate.digest))
        .unwrap();
    assert_eq!(
        picture(&scene.ws)[Path::new("private")],
        (0o100750, b"x\n".to_vec())
    );
    assert_eq!(picture(&scene.ws.join(".git")), git);
    assert!(matches!(
        stage.apply(force()),
        Err(Error::WrongStatus { .. })
    ));
}

#[test]
fn no_auto_accept_only_the_reviewed_bytes_are_applied() {
    let scene = Scene::plain("put file");
    let before = picture(&scene.ws);
    let (mut stage, work) = scene.stage(defaults());
    sh(&work, "put file reviewed");
    stage.seal(&NoSecrets).unwrap();
    sh(&work, "put file tampered");
    assert!(matches!(stage.apply(force()), Err(Error::StageChanged)));
    sh(
        &work,
        "put file reviewed; printf 'text\\ntampered\\n' >../pack",
    );
    assert!(matches!(stage.apply(force()), Err(Error::Damaged(_))));
    assert_eq!(picture(&scene.ws), before);
}

#[test]
fn no_auto_accept_the_operators_later_work_is_named_and_kept() {
    for (operator, want) in [
        ("put file mine", "file"),
        ("rm file", "file"),
        ("chmod +x gone", "gone"),
        ("put sub/new mine", "sub/new"),
        ("ln -s ../elsewhere sub", "sub"),
        ("put folder/mine", "folder/mine"),
    ] {
        let scene = Scene::plain("put file; put gone; put folder/a; mkdir ../elsewhere");
        let (mut stage, _) = scene.turn(
            defaults(),
            "put file agent; rm -r gone folder; put folder; put sub/new",
        );
        sh(&scene.ws, operator);
        let before = picture(&scene.ws);
        let Err(Error::Conflict(paths)) = stage.apply(force()) else {
            panic!("{operator}")
        };
        assert_eq!(names(&paths), [want]);
        assert_eq!(picture(&scene.ws), before);
        assert!(picture(&scene.top.join("elsewhere")).is_empty());
    }
}

/// Few names and few lines, so that two trees often differ in kind, mode or one line at the same path.
fn grow(rng: &mut fastrand::Rng, folder: &Path, depth: u32) {
    let raw: &[u8] = if cfg!(target_os = "linux") {
        b"\xff%41"
    } else {
        b"%41"
    };
    for name in [&b"a"[..], b"a.b", b"sp ace\n\"\\", raw] {
        let path = folder.join(OsStr::from_bytes(name));
        match rng.u8(..7) {
            0 => symlink(["../a", "../..", "/absent"][rng.usize(..3)], path).unwrap(),
            1 | 2 if depth > 0 => {
                fs::create_dir(&path).unwrap();
                grow(rng, &path, depth - 1);
            }
            3..=5 => {
                let lines: [&[u8]; 7] = [
                    b"x\n",
                    b"y\r\n",
                    b"\n",
                    b"\0\xfe\n",
                    b"-- z",
                    b"\r",
                    b"1\n2\n3\n4\n5\n6\n7\n8\n",
                ];
                let mut content: Vec<u8> = (0..rng.usize(..9))
                    .flat_map(|_| lines[rng.usize(..7)])
                    .copied()
                    .collect();
                content.extend(vec![b'L'; if rng.u8(..40) == 0 { 300_000 } else { 0 }]);
                fs::write(&path, content).unwrap();
                fs::set_permissions(
                    path,
                    fs::Permissions::from_mode(if rng.bool() { 0o644 } else { 0o755 }),
                )
                .unwrap();
            }
            _ => {}
        }
    }
}

#[test]
fn applying_the_changes_between_two_random_trees_gives_the_second() {
    for seed in 0..40 {
        let scene = Scene::plain("git init -q ../patched");
        let patched = scene.top.join("patched");
        for folder in [&scene.ws, &patched] {
            grow(&mut fastrand::Rng::with_seed(seed), folder, 2);
        }
        let (mut stage, work) = scene.stage(defaults());
        sh(&work, "rm -rf ./*");
        grow(&mut fastrand::Rng::with_seed(seed + 1000), &work, 2);
        let (second, candidate) = (files(&work), stage.seal(&NoSecrets).unwrap());
        assert!(
            files(&stage.check_copy().unwrap().mounts().source) == second,
            "seed {seed}"
        );

        stage
            .write_patch(fs::File::create(scene.top.join("patch")).unwrap())
            .unwrap();
        sh(
            &patched,
            "find . -name .git -prune -o -type d -print0 | sort -rz | xargs -0 rmdir 2>/dev/null || :; git apply --whitespace=nowarn ../patch",
        );
        assert!(files(&patched) == second, "patch, seed {seed}");

        stage.apply(force()).unwrap();
        assert!(files(&scene.ws) == second, "seed {seed}");
        assert_eq!(
            Snapshot::take(&scene.ws).unwrap().digest().unwrap(),
            candidate.digest
        );
    }
}

#[test]
fn the_progress_of_apply_counts_files() {
    let scene = Scene::plain("put a; put b");
    drop(scene.turn(defaults(), "put a new; rm b; put deep/c"));
    let (sender, reports) = std::sync::mpsc::channel();
    let store = scene.store.clone().with_progress(move |at| {
        if at.phase == Phase::Applying {
            sender.send((at.done, at.total)).unwrap();
        }
    });
    let mut stage = store.get(&store.latest(&scene.ws).unwrap()).unwrap();
    stage.apply(force()).unwrap();
    assert_eq!(reports.try_iter().last(), Some((3, Some(3))));
}

const OLD: &str = "put file; put gone/a; put to-folder; put to-file/a; ln -s file link";
const NEW: &str = "put file new; rm -r gone to-folder to-file link; put to-folder/a; put to-file; put link; ln -s file new";

#[test]
fn no_auto_accept_apply_killed_at_each_step_leaves_the_old_tree_or_the_new() {
    if let Ok(step) = std::env::var("KILL_STEP") {
        let top = PathBuf::from(std::env::var("KILL_SCENE").unwrap());
        let steps = AtomicU64::new(1);
        let store = Store::open(top.join("state"))
            .unwrap()
            .with_progress(move |progress| {
                if progress.phase == Phase::Applying
                    && steps.fetch_add(1, Ordering::SeqCst).to_string() == step
                {
                    sh(Path::new("/"), &format!("kill -9 {}", std::process::id()));
                }
            });
        store
            .get(&store.latest(top.join("ws")).unwrap())
            .unwrap()
            .apply(force())
            .unwrap();
        return;
    }
    let scene = Scene::plain(OLD);
    let old = picture(&scene.ws);
    let new = files(
        &scene
            .turn(defaults(), NEW)
            .0
            .check_copy()
            .unwrap()
            .mounts()
            .source,
    );
    let mut torn = 0;
    for step in 1.. {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([
            "--exact",
            "apply::no_auto_accept_apply_killed_at_each_step_leaves_the_old_tree_or_the_new",
        ]);
        let status = child
            .env("KILL_STEP", step.to_string())
            .env("KILL_SCENE", &scene.top)
            .output()
            .unwrap()
            .status;
        if status.success() {
            break;
        }
        assert_eq!(status.signal(), Some(9));
        torn += usize::from(picture(&scene.ws) != old);
        assert!(
            scene
                .store
                .recover(&scene.ws)
                .unwrap()
                .unwrap()
                .kept
                .is_empty()
        );
        assert_eq!(picture(&scene.ws), old, "step {step}");
    }
    assert!(torn > 15);
    assert_eq!(files(&scene.ws), new);
}

#[test]
fn a_full_disk_is_a_clear_error_and_leaves_the_checkout_as_it_was() {
    if !in_mount_namespace("apply::a_full_disk_is_a_clear_error_and_leaves_the_checkout_as_it_was")
    {
        return;
    }
    let scene = Scene::plain("mount -t tmpfs -o size=256k none .");
    sh(&scene.ws, &format!("{OLD}; seq 20000 >big"));
    let before = picture(&scene.ws);
    let (mut stage, _) = scene.turn(
        defaults(),
        &format!("{NEW}; rm big; seq 20000 >also-big; seq 40000 >too-big"),
    );
    assert!(matches!(stage.apply(force()), Err(Error::DiskFull(_))));
    assert_eq!(picture(&scene.ws), before);

    sh(
        &scene.top,
        "mkdir small; mount -t tmpfs -o size=160k none small",
    );
    let small = Store::open(scene.top.join("small")).unwrap();
    assert!(matches!(
        small.stage(&scene.ws, defaults()),
        Err(Error::DiskFull(_))
    ));
    assert_eq!(
        sh(&scene.top, "ls small/stages; umount -l small ws"),
        "lock\n"
    );
}
