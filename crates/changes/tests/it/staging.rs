use std::path::Path;
use std::time::Duration;

use stockade_changes::*;

use crate::support::*;

const GIT_WORK: &str = "git checkout -qb topic; git mv src lib; git commit -qam moved; echo x >>file; git stash -q
    git config user.name other; git fsck --no-dangling 2>&1; git status --porcelain; git log --format=%s";

#[test]
fn git_works_in_a_stage_and_the_checkout_is_untouched() {
    for init in ["", "--object-format=sha256"] {
        let scene = Scene::plain(&format!(
            "git init -q {init}; put src/a; put file; git add -A; git commit -qm first; git gc -q; put file edited"
        ));
        let before = picture(&scene.ws);
        let (mut stage, work) = scene.stage(defaults());
        assert_eq!(sh(&work, "git status --porcelain"), " M file\n");
        assert_eq!(sh(&work, GIT_WORK), "moved\nfirst\n");
        assert_eq!(
            changed(&stage.seal(&NoSecrets).unwrap()),
            ["lib/a", "src/a"]
        );
        assert_eq!(
            sh(
                &stage.check_copy().unwrap().mounts().source,
                "git log --format=%s"
            ),
            "first\n"
        );
        assert_eq!(picture(&scene.ws), before);
    }
}

#[test]
fn a_linked_worktree_and_its_submodule_get_git_folders_of_their_own() {
    let scene = Scene::repo(
        "put src/a; git init -q ../dep; put ../dep/d; git -C ../dep add d; git -C ../dep commit -qm dep; git submodule -q add ../dep vendor/dep",
    );
    sh(
        &scene.top,
        "mv ws main; git -C main worktree add -qb side ../ws; git -C ws submodule -q update --init",
    );
    let before = picture(&scene.top.join("main"));
    let (mut stage, work) = scene.stage(defaults());
    assert_eq!(
        sh(&work, "git branch --show-current; git status --porcelain"),
        "side\n"
    );
    sh(
        &work.join("vendor/dep"),
        "put d more; git commit -qam inner",
    );
    assert_eq!(sh(&work, GIT_WORK), "moved\nfirst\n");
    assert_eq!(
        changed(&stage.seal(&NoSecrets).unwrap()),
        ["lib/a", "src/a", "vendor/dep/d"]
    );
    stage.apply(force()).unwrap();
    assert_eq!(picture(&scene.top.join("main")), before);
}

#[test]
fn overlays_cost_no_copy_and_commits_outlive_them() {
    if !in_mount_namespace("staging::overlays_cost_no_copy_and_commits_outlive_them") {
        return;
    }
    let scene = Scene::repo(
        "put src/a; put .gitignore target; put target/built; truncate -s 9M target/large",
    );
    let before = picture(&scene.ws);
    let mut stage = scene.store.stage(&scene.ws, defaults()).unwrap();
    let run = |mounts: Mounts, script: &str| {
        let mut prefix = format!("t={:?}; mount -t tmpfs none $t\n", scene.top.join("upper"));
        for (n, overlay) in mounts.overlays.iter().enumerate() {
            let (host, at) = (&overlay.source, &overlay.path);
            assert!(picture(&mounts.source.join(at)).is_empty());
            prefix += &format!(
                "mkdir $t/u{n} $t/w{n}; mount -t overlay none -o lowerdir={host:?},upperdir=$t/u{n},workdir=$t/w{n} {at:?}\n"
            );
        }
        std::fs::write(
            scene.top.join("script"),
            format!(
                "{prefix}mount --rbind . {0:?}; cd {0:?}\n{script}",
                scene.ws
            ),
        )
        .unwrap();
        sh(
            &mounts.source,
            &format!(
                "mkdir -p {0:?}/upper; unshare -m sh -e {0:?}/script",
                scene.top
            ),
        )
    };
    assert_eq!(
        run(
            stage.mounts().unwrap(),
            &format!("echo agent >target/built; {GIT_WORK}")
        ),
        "moved\nfirst\n"
    );
    stage.seal(&NoSecrets).unwrap();
    let copy = stage.check_copy().unwrap();
    assert_eq!(
        run(
            copy.mounts().clone(),
            "cat target/built; git log --format=%s"
        ),
        "text\nfirst\n"
    );
    stage.reopen().unwrap();
    assert_eq!(
        run(
            stage.mounts().unwrap(),
            "git fsck --no-dangling; git log --format=%s"
        ),
        "moved\nfirst\n"
    );
    assert_eq!(picture(&scene.ws), before);
}

#[test]
fn git_control_a_pointer_that_does_not_point_back_is_not_followed() {
    let scene = Scene::repo("");
    sh(
        &scene.top,
        "mv ws other; git -C other worktree add -q ../theirs; mkdir ws",
    );
    for script in [
        "put .git 'gitdir: ../other/.git'",
        "put .git 'gitdir: ../other/.git/worktrees/theirs'",
        "ln -s ../other/.git .git",
        "put .git/HEAD 'ref: refs/heads/main'; put .git/commondir ../../other/.git",
        "git init -q; rm -r .git/objects; ln -s ../../other/.git/objects .git/objects",
    ] {
        sh(&scene.ws, &format!("rm -rf .git; {script}"));
        let error = scene.store.stage(&scene.ws, defaults()).unwrap_err();
        assert!(matches!(error, Error::Git { .. }), "{script}: {error}");
    }
    assert_eq!(sh(&scene.top, "ls state/stages"), "lock\n");
}

#[test]
fn a_pointer_leads_to_the_folder_that_git_uses() {
    for pointer in [r"gitdir: in \r\n", r"gitdir: in \0b\n"] {
        let scene = Scene::repo("");
        let script = "echo 'log' > .gitignore; touch log; git add -f log; cp -r .git 'in '; git rm -q --cached log; mv .git in";
        sh(&scene.ws, &format!("{script}; printf '{pointer}' > .git"));
        assert_eq!(sh(&scene.ws, "git ls-files log"), "log\n");
        let take = || stockade_changes::Snapshot::take(&scene.ws).unwrap();
        let before = take();
        sh(&scene.ws, "echo changed > log");
        assert!(!before.drift(&take()).unwrap().is_empty(), "{pointer}");
    }
}

#[test]
fn the_operators_credentials_stay_out_of_the_private_git_folder() {
    let scene = Scene::repo(
        r#"git remote add origin https://user:decoy@example.invalid/a.git; git config http.extraheader 'Bearer decoy'
           git config credential.helper '!echo decoy'; git config user.name ' A "b" #c\d '"#,
    );
    let (_stage, work) = scene.stage(defaults());
    assert_eq!(
        sh(&work, "git config user.name; git remote get-url origin"),
        " A \"b\" #c\\d \nhttps://example.invalid/a.git\n"
    );
    sh(&scene.top, "! grep -r decoy state");
}

#[test]
fn ignored_hidden_and_fresh_paths_are_absent_unless_named() {
    let scene = Scene::repo(
        r"printf '.env*\nout\nmodules\n' >.gitignore; put .env decoy; put .env.test; put key decoy; put out/a; put modules/a; put modules/key decoy",
    );
    let options = defaults()
        .include([".env.test"])
        .hide(["key"])
        .fresh(["out"]);
    let (mut stage, candidate) = scene.turn(
        options,
        "put .env.test more; put .gitignore new; put new; put out/b; put modules/b",
    );
    assert_eq!(changed(&candidate), [".gitignore", "new"]);
    assert_eq!(names(&candidate.borrowed), ["modules"]);
    let copy = stage.check_copy().unwrap();
    assert_eq!(
        sh(&copy.mounts().source, "cat .env.test; ls . modules"),
        "text\n.:\nfile\nmodules\nnew\n\nmodules:\na\n"
    );
    sh(&scene.top, "! grep -r decoy state");
    stage.apply(force()).unwrap();
    assert_eq!(
        Snapshot::options()
            .rules(stage.rules())
            .take(&scene.ws)
            .unwrap()
            .digest()
            .unwrap(),
        candidate.digest
    );
}

#[test]
fn a_capsule_has_only_its_paths_and_no_history() {
    let scene = Scene::repo("put src/deep/a; put src/b");
    let (mut stage, work) = scene.stage(defaults().capsule(["src/deep"]));
    assert_eq!(
        sh(&work, "find . | sort"),
        ".\n./src\n./src/deep\n./src/deep/a\n"
    );
    sh(&work, "put src/deep/a more; put file blind; put new");
    let candidate = stage.seal(&NoSecrets).unwrap();
    assert_eq!(changed(&candidate), ["new", "src/deep/a"]);
    assert_eq!(withheld(&candidate, WithheldReason::Blocked), ["file"]);
    assert!(matches!(
        scene.store.stage(&scene.ws, defaults().capsule(["typo"])),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn the_store_keeps_finds_reopens_and_discards() {
    let scene = Scene::plain("put file");
    let store = scene.store.clone().with_lock_wait(Duration::ZERO);
    assert!(matches!(
        store.latest(&scene.ws),
        Err(Error::NoSuchStage(_))
    ));
    let older = scene
        .turn(defaults(), "put a/b/c; chmod 0 a/b a .")
        .0
        .id()
        .to_owned();
    let (mut stage, candidate) = scene.turn(defaults(), "put one");
    let id = stage.id().to_owned();
    stage.conclude(&candidate, Outcome::Passed).unwrap();
    assert!(matches!(stage.mounts(), Err(Error::WrongStatus { .. })));
    assert!(matches!(store.discard(&id), Err(Error::Busy(_))));
    let listed: Vec<_> = store
        .list()
        .unwrap()
        .into_iter()
        .map(|info| (info.id, info.status))
        .collect();
    assert_eq!(
        listed,
        [
            (id.clone(), Status::Passed),
            (older.clone(), Status::Sealed)
        ]
    );
    drop(stage);

    let mut stage = store.get(&store.latest(&scene.ws).unwrap()[..10]).unwrap();
    stage.reopen().unwrap();
    assert!(stage.apply(force()).is_err());
    sh(&stage.mounts().unwrap().source, "put two");
    assert_eq!(changed(&stage.seal(&NoSecrets).unwrap()), ["one", "two"]);
    assert!(matches!(
        stage.conclude(&candidate, Outcome::Passed),
        Err(Error::StageChanged)
    ));
    drop(stage);

    for bad in ["", "..", "../journals", "lock"] {
        assert!(matches!(store.discard(bad), Err(Error::NoSuchStage(_))));
    }
    [id, older]
        .iter()
        .for_each(|id| assert!(store.discard(id).unwrap().is_empty()));
    assert_eq!(sh(&scene.top, "ls state/stages"), "lock\n");
    assert!(matches!(
        store.stage(&scene.top, defaults()),
        Err(Error::Invalid(_))
    ));
    assert!(matches!(
        store.stage(&scene.ws, defaults().frozen(["../x"])),
        Err(Error::Invalid(_))
    ));
    assert!(matches!(
        store.stage(&scene.ws, defaults().check_file(Path::new("/"), "../x")),
        Err(Error::Invalid(_))
    ));
}
