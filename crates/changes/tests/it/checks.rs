use std::process::Command;

use stockade_changes::*;

use crate::support::*;

#[test]
fn frozen_changing_or_creating_a_frozen_path_fails_the_run() {
    let scene = Scene::plain("put tests/a; put data; ln -s ../data tests/link; put other");
    for (script, want) in [
        ("put other more", Outcome::Passed),
        ("put tests/a more", Outcome::Failed),
        (
            "touch -r tests/a stamp; put tests/a TEXT; touch -r stamp tests/a",
            Outcome::Failed,
        ),
        ("chmod +x tests/a", Outcome::Failed),
        ("rm tests/a", Outcome::Failed),
        ("put .gitignore new; put TESTS/new", Outcome::Failed),
        ("put tests/AGENTS.md", Outcome::Failed),
        ("put data more", Outcome::Failed),
        ("ln -s tests spec", Outcome::Failed),
    ] {
        let (mut stage, candidate) = scene.turn(defaults().frozen(["tests", "spec/*.rb"]), script);
        assert_eq!(
            stage.conclude(&candidate, Outcome::Passed).unwrap(),
            want,
            "{script}"
        );
        assert_eq!(stage.info().status, want.into());
    }
}

fn cargo_test(folder: &std::path::Path) -> bool {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["test", "--offline", "--lib", "--target-dir", "target"])
        .current_dir(folder);
    let output = cargo.output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("test result"),
        "{output:?}"
    );
    output.status.success()
}

#[test]
fn frozen_neither_the_agents_build_output_nor_a_stale_one_passes_a_check() {
    if Command::new(env!("CARGO"))
        .arg("--version")
        .output()
        .is_err()
    {
        return skip("this user cannot run cargo");
    }
    let scene = Scene::repo(
        r#"put Cargo.toml '[package]
name = "decoy"
edition = "2021"
[workspace]'; printf 'target\nCargo.lock\n' >.gitignore; put src/lib.rs '#[test] fn t() { assert!(true) }'"#,
    );
    // The agent breaks the code and backdates it. Afterwards the operator builds the code that works.
    let script = "put src/lib.rs '#[test] fn t() { assert!(false) }'; touch -t 200101010000 src/lib.rs; put target/planted";
    sh(&scene.ws, "mkdir target");
    let (mut stage, _) = scene.turn(defaults(), script);
    assert!(cargo_test(&scene.ws));
    let copy = stage.check_copy().unwrap();
    let source = &copy.mounts().source;
    assert!(source.join("target/debug").exists() && !source.join("target/planted").exists());
    assert!(!cargo_test(source));
    stage.apply(force()).unwrap();
    assert!(!cargo_test(&scene.ws));
}

#[test]
fn frozen_whatever_differs_from_the_checkout_is_newer_than_any_output() {
    let scene = Scene::plain(
        "put .gitignore out; put out/built; put same; put agent; put operator; put d/gone; put d/kept; touch -t 200101010000 same",
    );
    let (stage, _) = scene.turn(defaults(), "put agent more; rm d/gone");
    sh(
        &scene.ws,
        "put operator more; touch -t 203501010000 out/built",
    );
    let newer = |stage: &Stage| {
        sh(
            &stage.check_copy().unwrap().mounts().source,
            "find . -newer out/built | sort | xargs",
        )
    };
    assert_eq!(newer(&stage), ". ./agent ./d ./operator\n");
    assert!(newer(&scene.turn(defaults(), "ln -sf same agent").0).contains("./same"));
}

#[test]
fn edits_to_tests_are_listed_and_edits_to_runners_make_a_pass_inconclusive() {
    let scene = Scene::plain(
        r#"put package.json '{"scripts":{"test":"jest"}}'; put Cargo.toml 'workspace.members = ["a"]'; put check
           put src/lib.rs 'fn a() {} #[cfg(test)] mod t {}'"#,
    );
    for (script, tests, runners) in [
        ("put .cargo/config.toml 'runner'", 0, 1),
        ("ln -s elsewhere .cargo", 0, 1),
        ("put a/conftest.py; put check more", 0, 2),
        (r#"put package.json '{"scripts":{"test":"true"}}'"#, 0, 1),
        (
            r#"put package.json '{"scripts":{"test":"jest"},"dependencies":{}}'"#,
            0,
            0,
        ),
        ("put package.json broken", 0, 1),
        ("echo 'lib.test = false' >>Cargo.toml", 0, 1),
        ("put Cargo.toml 'workspace.members = []'", 0, 1),
        (r#"put Cargo.toml 'workspace.members = ["a", "b"]'"#, 0, 0),
        ("put src/lib.rs 'fn b() {} #[cfg(test)] mod t {}'", 0, 0),
        (
            "put src/lib.rs 'fn a() {}'; put tests/a.rs; put a.test.ts",
            3,
            0,
        ),
    ] {
        let (_, candidate) = scene.turn(defaults().runner(["/check"]), script);
        assert_eq!(
            (candidate.test_edits.len(), candidate.runner_edits.len()),
            (tests, runners),
            "{script}"
        );
        assert_eq!(
            candidate.limit(Outcome::Passed),
            if runners > 0 {
                Outcome::Inconclusive
            } else {
                Outcome::Passed
            }
        );
        assert_eq!(candidate.limit(Outcome::Failed), Outcome::Failed);
    }
    let (_, allowed) = scene.turn(defaults().allow_runner_edits(true), "put conftest.py");
    assert_eq!(
        (allowed.runner_edits.len(), allowed.limit(Outcome::Passed)),
        (1, Outcome::Passed)
    );
}

#[test]
fn hidden_check_files_reach_the_checks_alone() {
    let scene = Scene::plain("put ../held/deep/a outer; put private/b inner; mkdir ../elsewhere");
    let options = defaults()
        .check_file(scene.top.join("held"), "tests")
        .check_file(scene.ws.join("private/b"), "b");
    let script = format!(
        "! grep -r -e inner -e outer .; ln -s {}/elsewhere tests; put b/mine",
        scene.top.display()
    );
    let (stage, candidate) = scene.turn(options, &script);
    assert!(candidate.changes.is_empty());
    assert_eq!(
        withheld(&candidate, WithheldReason::Covered),
        ["b/mine", "tests"]
    );
    let copy = stage.check_copy().unwrap();
    let source = copy.mounts().source.clone();
    assert_eq!(sh(&source, "cat tests/deep/a b"), "outer\ninner\n");
    assert!(picture(&scene.top.join("elsewhere")).is_empty());
    assert!(stage.changed_in(&copy).unwrap().is_empty());
    sh(&source, "put b tampered");
    assert_eq!(names(&stage.changed_in(&copy).unwrap()), ["b"]);
    assert_eq!(
        sh(&stage.start_copy().unwrap().mounts().source, "cat b"),
        "inner\n"
    );
    drop(copy);
    assert!(!source.exists());
}

#[test]
fn a_check_file_that_an_overlay_would_show_is_refused() {
    let scene = Scene::plain("put .gitignore out; put out/held");
    let options = defaults().check_file(scene.ws.join("out/held"), "held");
    assert!(matches!(
        scene.store.stage(&scene.ws, options),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn checks_see_the_setups_output_and_not_the_agents() {
    let scene = Scene::repo(r"printf 'deps\n*.gen\n' >.gitignore; put deps/operator");
    let before = picture(&scene.ws);
    let (mut stage, _) = scene.stage(defaults());
    let setup = stage.setup_copy().unwrap();
    sh(
        &setup.mounts().source,
        "test ! -e deps; git status; put deps/installed; put version.gen 1; put file changed",
    );
    assert_eq!(names(&stage.keep_setup(setup).unwrap()), ["file"]);
    let look = "ls deps; cat deps/installed version.gen file";
    let work = stage.mounts().unwrap().source;
    assert_eq!(sh(&work, look), "installed\ntext\n1\none\n");
    sh(&work, "put deps/installed rigged; put version.gen 2");
    assert!(stage.seal(&NoSecrets).unwrap().changes.is_empty());
    assert_eq!(
        sh(&stage.check_copy().unwrap().mounts().source, look),
        "installed\ntext\n1\none\n"
    );
    assert_eq!(picture(&scene.ws), before);
}

#[test]
fn a_link_in_the_agents_tree_never_steers_a_mount() {
    let scene = Scene::plain(
        "put .gitignore out/; put a/out/x; put b/out/x; truncate -s 9M a/out/x b/out/x; mkdir ../elsewhere",
    );
    let mut stage = scene.store.stage(&scene.ws, defaults()).unwrap();
    assert_eq!(stage.mounts().unwrap().overlays.len(), 2);
    sh(
        &stage.mounts().unwrap().source,
        &format!("rm -r a; ln -s {}/elsewhere a", scene.top.display()),
    );
    sh(&scene.ws, "rm -r b/out; ln -s ../../elsewhere b/out");
    assert!(stage.mounts().unwrap().overlays.is_empty());
    assert_eq!(
        withheld(&stage.seal(&NoSecrets).unwrap(), WithheldReason::Blocked),
        ["a"]
    );
    assert!(picture(&scene.top.join("elsewhere")).is_empty());
}

#[test]
fn a_check_file_that_history_would_show_is_refused_and_a_hidden_path_leaves_it() {
    let scene = Scene::repo("put exam/answers 42; put .claude/settings.json");
    sh(
        &scene.ws,
        "put loose; git init -q sub; put sub/key; git -C sub add key",
    );
    let held = |path: &str| defaults().check_file(scene.ws.join(path), path);
    for path in ["exam/answers", "exam", "sub/key"] {
        let refusal = scene.store.stage(&scene.ws, held(path)).unwrap_err();
        assert!(
            refusal
                .to_string()
                .contains(&format!("git tracks the check file {path},")),
            "{refusal}"
        );
    }
    for (options, readable) in [
        (held("loose"), true),
        (defaults().hide([".claude"]), true),
        (defaults().hide(["exam"]), false),
    ] {
        let stage = scene
            .store
            .stage(&scene.ws, options.without_overlays(true))
            .unwrap();
        let size = sh(
            &stage.mounts().unwrap().source,
            "git cat-file -s HEAD:exam/answers",
        );
        assert_eq!(size.trim() != "0", readable);
    }
    assert!(
        scene
            .store
            .stage(&scene.ws, held("exam").capsule(["file"]))
            .is_ok()
    );
}

#[test]
fn shadowing_a_runner_or_dropping_a_default_feature_is_a_runner_edit() {
    let scene = Scene::plain(
        r#"put a/Cargo.toml 'features = { default = ["x"], x = ["y", "dep:d"], y = ["x"] }'"#,
    );
    for (script, runners) in [
        ("put pkg/unittest.py; put pkg/deep/pytest.py", 2),
        (
            "put pkg/pytest/__main__.py; put pkg/unittest/__init__.py",
            2,
        ),
        ("put docs/pytest/notes.md", 0),
        (
            r#"put a/Cargo.toml 'features = { default = [], x = ["y", "dep:d"], y = ["x"] }'"#,
            1,
        ),
        (
            r#"put a/Cargo.toml 'features = { default = ["x"], x = ["dep:d"], y = ["x"] }'"#,
            1,
        ),
        (
            r#"put a/Cargo.toml 'features = { default = ["y", "z"], x = ["y"], y = ["x"], z = [] }'"#,
            0,
        ),
    ] {
        assert_eq!(
            scene.turn(defaults(), script).1.runner_edits.len(),
            runners,
            "{script}"
        );
    }
}
