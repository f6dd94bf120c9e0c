//! A large tree, whose stages take over each other's files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_changes::*;

use crate::support::*;

/// Paths, kinds, modes, link targets, times and contents, without the bulk that makes the tree large.
const PICTURE: &str = "find . -mindepth 1 \\( -name .git -o -name bulk \\) -prune -o -printf '%p %y %m %l %T@\\n' | sort
    find . \\( -name .git -o -name bulk \\) -prune -o -type f -print | sort | xargs cksum; ls bulk/* | cksum";

fn large(script: &str) -> Option<Scene> {
    let scene = Scene::repo(&format!(
        "for d in 0 1 2 3 4; do mkdir -p bulk/$d; (cd bulk/$d; seq 1001 | xargs touch); done
        for d in a b c d e f; do put $d/in/one $d; put $d/two $d$d; done; ln -s two a/link; head -c 9000 /dev/zero > bulk/data
        {script}"
    ));
    if !["ext2/ext3\n", "xfs\n", "btrfs\n"].contains(&&*sh(&scene.ws, "sleep 0.05; stat -fc %T ."))
    {
        skip("temporary folders are not on ext4, XFS or Btrfs");
        return None;
    }
    Some(scene)
}

/// Each tree is used without its overlays.
fn open(scene: &Scene, options: StageOptions) -> (Stage, PathBuf) {
    let stage = scene.store.stage(&scene.ws, options).unwrap();
    let work = stage.mounts().unwrap().source;
    (stage, work)
}

fn reusing() -> StageOptions {
    defaults().reuse(true)
}

/// Runs `script` as the agent, and leaves the stage idle.
fn run(scene: &Scene, options: StageOptions, script: &str) -> (String, PathBuf) {
    let (mut stage, work) = open(scene, options);
    sh(&work, script);
    stage.seal(&NoSecrets).unwrap();
    (stage.id().to_owned(), work)
}

/// Tells a file from one that was written in its place, which may get the same inode.
fn birth(top: &Path, path: &str) -> (u64, i64, i64) {
    let found = top.join(path).symlink_metadata().unwrap();
    (found.ino(), found.ctime(), found.ctime_nsec())
}

/// Stages with reuse, and requires the tree that staging without it gives.
#[track_caller]
fn as_if_new(scene: &Scene, options: fn() -> StageOptions) -> (Stage, PathBuf) {
    let (stage, work) = open(scene, options().reuse(true));
    let plain = Store::open(scene.top.join("plain")).unwrap();
    let plain = plain.stage(&scene.ws, options()).unwrap();
    assert_eq!(
        sh(&work, PICTURE),
        sh(&plain.mounts().unwrap().source, PICTURE)
    );
    assert_eq!(stage.start_digest(), plain.start_digest());
    (stage, work)
}

#[test]
fn fresh_stage_has_nothing_that_an_earlier_agent_wrote() {
    let Some(scene) = large("echo '*.log' > .gitignore; mkdir -p g/empty h; put h/x; put i/j/k")
    else {
        return;
    };
    let forge = "cp -p a/in/one ../t; echo X > a/in/one; touch -r ../t a/in/one
        touch -r b/in ../t; echo > b/in/planted.log; touch -r ../t b/in
        chmod 700 c/in; chmod 600 c/two; ln d/two d/twin; ln -sfn in a/link
        mv e/in e/was; cp -a e/was e/in; mv f/in f/out; ln -s out f/in
        mkdir g/empty/deep; mkfifo h/pipe; mkdir i/j/.git; chmod 555 i/j
        echo '[alias]' >> .git/config; echo > .git/hooks/pre-commit";
    let (id, old) = run(&scene, reusing(), forge);
    let (kept, left) = (birth(&old, "bulk/3/7"), sh(&old, PICTURE));
    let before = scene.store.get(&id).unwrap().diff().unwrap().unified(false);

    let (stage, work) = as_if_new(&scene, defaults);
    assert_eq!(birth(&work, "bulk/3/7"), kept);
    assert_eq!(
        sh(
            &work,
            "ls .git/hooks; grep -c alias .git/config || true; stat -c %h d/two"
        ),
        "0\n1\n"
    );
    let in_git =
        "GIT_ALTERNATE_OBJECT_DIRECTORIES=../../../../ws/.git/objects git diff-files --name-only";
    assert_eq!(sh(&work, in_git), "");

    // The earlier work is whole, and has files of its own again.
    let mut earlier = scene.store.get(&id).unwrap();
    assert_eq!(earlier.diff().unwrap().unified(false), before);
    earlier.reopen().unwrap();
    assert_eq!(sh(&old, PICTURE), left);
    assert!(!sh(&old, in_git).contains("bulk"));
    sh(&old, "echo later > bulk/3/7");
    assert!(changed(&earlier.seal(&NoSecrets).unwrap()).contains(&"bulk/3/7".into()));
    assert_eq!(sh(&work, "cat bulk/3/7"), "");
    drop((stage, earlier));
    as_if_new(&scene, defaults);
}

#[test]
fn an_edit_that_is_made_during_apply_is_listed_as_unchecked() {
    let Some(scene) = large("") else { return };
    let (id, _) = run(&scene, reusing(), "echo new > a/two");
    let mine = scene.ws.join("bulk/2/7");
    let store = scene.store.clone().with_progress(move |progress| {
        if progress.phase == Phase::Applying {
            std::fs::write(&mine, "mine").unwrap();
        }
    });
    let applied = store.get(&id).unwrap().apply(force()).unwrap();
    assert_eq!(names(&applied.unchecked), ["bulk/2/7"]);
}

#[test]
fn fresh_stage_follows_the_checkout_and_its_rules() {
    let Some(scene) = large("echo '*.log' > .gitignore; put b/in/x.log; put e/in/secret") else {
        return;
    };
    let (_, old) = run(&scene, reusing(), "true");
    let kept = birth(&old, "bulk/3/7");
    let edit = "cp -p a/in/one ../t; echo X > a/in/one; touch -r ../t a/in/one
        echo 'two' > .gitignore; git rm -q --cached c/two; chmod 700 d/in; chmod +x d/two; rm -r f/in; echo file > f/in; put new/deep/file";
    sh(&scene.ws, edit);
    let (mut stage, work) = as_if_new(&scene, defaults);
    assert_eq!(birth(&work, "bulk/3/7"), kept);

    sh(&scene.ws, "echo mine > b/in/one; put bulk/2/mine");
    assert_eq!(
        sh(&work, "cat b/in/one; echo new > bulk/1/1; rm bulk/4/4"),
        "b\n"
    );
    assert_eq!(
        changed(&stage.seal(&NoSecrets).unwrap()),
        ["bulk/1/1", "bulk/4/4"]
    );
    let applied = stage.apply(force()).unwrap();
    assert_eq!(names(&applied.unchecked), ["b/in/one", "bulk/2/mine"]);
    drop(stage);

    sh(&scene.ws, "git add -A");
    let hiding = || defaults().hide(["/b/in/x.log"]).capsule(["bulk", "b", "e"]);
    sh(&scene.ws, "git rm -q --cached b/in/x.log");
    let (mut stage, work) = as_if_new(&scene, hiding);
    assert_eq!(birth(&work, "bulk/3/7"), kept);
    stage.seal(&NoSecrets).unwrap();
    drop(stage);
    as_if_new(&scene, defaults);
}

#[test]
fn what_is_hidden_later_goes_with_the_stages_that_showed_it() {
    let Some(scene) = large("") else { return };
    sh(&scene.ws, "echo decoy-text > a/private; sleep 0.05");
    let (first, _) = run(&scene, reusing(), "echo agent-text > a/two");
    let (second, _) = run(&scene, reusing(), "true");
    scene.store.discard(&first).unwrap();
    let holding = |text| sh(&scene.top, &format!("grep -rl {text} state || true"));
    assert_eq!(holding("agent-text"), "");
    run(&scene, reusing().hide(["private"]), "test ! -e a/private");
    scene.store.discard(&second).unwrap();
    assert_eq!(holding("decoy-text"), "");
}

#[test]
fn no_auto_accept_a_tree_that_is_open_held_or_changed_is_not_taken() {
    let Some(scene) = large("") else { return };
    let (id, changed_since) = run(&scene, reusing(), "echo new > a/two");
    sh(&changed_since, "echo swapped > bulk/0/1");
    let (open_one, first) = open(&scene, reusing());
    drop(open_one);
    let (mut held, second) = open(&scene, reusing());
    held.seal(&NoSecrets).unwrap();
    let (_, third) = open(&scene, reusing());
    for tree in [&changed_since, &first, &second, &third] {
        assert!(tree.join("bulk/3/7").exists(), "{tree:?}");
    }
    let refused = scene.store.get(&id).unwrap().apply(force());
    assert!(matches!(refused, Err(Error::StageChanged)), "{refused:?}");

    // Work with a base folds, merges and is checked as any other.
    let id = held.id().to_owned();
    drop(held);
    run(&scene, defaults(), "true");
    scene.store.fold_idle(&scene.ws, false, |_| ()).unwrap();
    assert!(second.exists());
    scene.store.fold_idle(&scene.ws, true, |_| ()).unwrap();
    assert!(!second.exists());
    let folded = scene.store.get(&id).unwrap();
    let (copy, merged) = (folded.check_copy().unwrap(), folded.merged().unwrap());
    for mounts in [copy.mounts(), &merged.mounts().unwrap()] {
        assert_eq!(
            sh(&mounts.source, "cat a/two; wc -c < bulk/data"),
            "aa\n9000\n"
        );
    }
}

#[test]
fn a_base_is_replaced_once_its_stages_have_kept_as_much_beside_it() {
    let Some(scene) = large("") else { return };
    let base = || {
        let (_, work) = run(&scene, reusing(), "true");
        work.join("../base").metadata().unwrap().ino()
    };
    let first = base();
    sh(&scene.ws, "head -c 170000 /dev/zero > a/more; sleep 0.05");
    let later = [0; 10].map(|_| base());
    assert_eq!(later[..8], [first; 8]);
    assert!(later[8] != first && later[9] == later[8]);
}
