use std::io::{self, Read};

use stockade_changes::{WithheldReason::*, *};

use crate::support::*;

#[test]
fn reserved_paths_a_staged_change_never_reaches_the_checkout() {
    let scene = Scene::repo(
        "put AGENTS.md; put d/CLAUDE.md; put notes; ln -s notes GEMINI.md; put key; put hooks/run; put more.cfg '[a]'
         git config core.hooksPath hooks; git config include.path ../more.cfg; put lint; ln -s ../../lint .git/hooks/pre-push",
    );
    let before = picture(&scene.ws);
    let (mut stage, candidate) = scene.turn(
        defaults().protect(["ci/deploy"]).unprotect([".vscode/ok"]).hide(["key"]),
        "rm AGENTS.md; rm -r d; put d; put tests/fixtures/.MCP.json; put .vscode/tasks.json; put notes x; put key x
         put hooks/pre-commit; put more.cfg x; put lint x; ln -s elsewhere ci; mkfifo pipe; put .vscode/ok",
    );
    assert_eq!(changed(&candidate), [".vscode/ok"]);
    assert_eq!(
        (withheld(&candidate, Blocked), withheld(&candidate, Special)),
        (vec!["d".into()], vec!["pipe".into()])
    );
    assert_eq!(withheld(&candidate, Protected).len(), 10);
    assert!(
        !stage
            .check_copy()
            .unwrap()
            .mounts()
            .source
            .join("hooks/pre-commit")
            .exists()
    );
    stage.apply(force()).unwrap();
    sh(&scene.ws, "rm .vscode/ok; rmdir .vscode");
    assert_eq!(picture(&scene.ws), before);
}

#[test]
fn moving_or_removing_a_repository_or_moving_files_into_one_loses_nothing() {
    for script in [
        "mv tools scripts",
        "mv tools scripts; put scripts/x/draft edited",
        "rm -rf tools",
        "rm -rf tools/x/draft tools/x/.git/*",
        "git init -q new; mv notes new/",
    ] {
        let scene = Scene::repo("put old stale; put notes mine");
        sh(&scene.ws, "git init -q tools/x; put tools/x/draft unsaved");
        let (mut stage, candidate) = scene.turn(defaults(), &format!("{script}; rm old"));
        assert_eq!(changed(&candidate), ["old"], "{script}");
        let source = if script.contains("tools") {
            "tools/x/draft"
        } else {
            "notes"
        };
        assert!(
            withheld(&candidate, Repository).contains(&source.into()),
            "{script}"
        );
        stage.apply(force()).unwrap();
        sh(
            &scene.ws,
            "grep -q unsaved tools/x/draft; grep -q mine notes; test ! -e old",
        );
    }
}

#[test]
fn an_ordinary_deletion_in_or_beside_a_nested_repository_lands() {
    let scene = Scene::repo("put old kept");
    sh(&scene.ws, "git init -q tools/x; put tools/x/draft");
    let (_, candidate) = scene.turn(defaults(), "rm -rf tools/x/draft old .git");
    assert_eq!(changed(&candidate), ["old", "tools/x/draft"]);
    let (_, candidate) = scene.turn(defaults().capsule(["tools/**"]), "rm tools/x/draft");
    assert_eq!(changed(&candidate), ["tools/x/draft"]);
    let (_, candidate) = scene.turn(defaults(), "git init -q trial; cp old trial/; mv old new");
    assert_eq!(changed(&candidate), ["new", "old"]);
}

#[test]
fn git_control_nothing_staged_makes_the_hosts_git_run_code() {
    let scene = Scene::repo(
        "put half/objects/keep; mkdir half/refs; git init -q sub; put sub/a; git -C sub add a; git -C sub commit -qm a",
    );
    let before = picture(&scene.ws);
    let script = format!(
        r#"run='touch {}/ran'; arm() {{ git config -f $1/config core.fsmonitor "$run; false"; git config -f $1/config core.worktree .; }}
        git init -q nested; put nested/a; git init -q --bare bare; put bare/objects/keep; put bare/refs/keep
        put pointer/.git 'gitdir: ../bare'; put upper/.GIT/config; put half/HEAD 'ref: refs/heads/x'
        put HEAD 'ref: refs/heads/x'; put commondir bare
        for g in nested/.git bare half sub/.git .git; do arm $g; done
        put .git/hooks/pre-commit "$run"; chmod +x .git/hooks/pre-commit; put .git/commondir ../bare
        put .git/rebase-merge/git-rebase-todo "exec $run"; put .git/modules/sub/config"#,
        scene.top.display()
    );
    let (mut stage, candidate) = scene.turn(defaults().unprotect(["**"]), &script);
    assert_eq!(changed(&candidate), [""; 0]);
    let listed = withheld(&candidate, Repository);
    for path in [
        "nested/.git",
        "nested/a",
        "bare/config",
        "half/config",
        "pointer/.git",
        "upper/.GIT",
        "HEAD",
    ] {
        assert!(listed.contains(&path.to_owned()), "{path} in {listed:?}");
    }
    stage.apply(force()).unwrap();
    assert_eq!(picture(&scene.ws), before);
    sh(
        &scene.ws,
        "git status; git -C half status; git commit -q --allow-empty -m x; test ! -e ../ran",
    );
}

#[test]
fn git_control_a_bare_repository_cannot_be_assembled_from_two_stages() {
    let scene = Scene::repo("");
    let (mut first, _) = scene.turn(defaults(), "put b/objects/x; put b/refs/x; put b/config");
    let (mut second, _) = scene.turn(defaults(), "put b/HEAD 'ref: refs/heads/x'");
    first.apply(force()).unwrap();
    assert!(matches!(second.apply(force()), Err(Error::Conflict(_))));
    assert!(!scene.ws.join("b/HEAD").exists());
}

fn finds_decoy(bytes: &mut dyn Read) -> io::Result<bool> {
    let text = io::read_to_string(bytes.take(1 << 20))?;
    if text.contains("crash") {
        Err(io::Error::other("the scanner broke"))
    } else {
        Ok(text.contains("decoy"))
    }
}

#[test]
fn secret_in_change_is_withheld_and_cannot_pass() {
    let scene = Scene::plain("put file");
    let before = picture(&scene.ws);
    for (script, reason, outcome) in [
        ("put file 'key=decoy'", Secret, Outcome::Failed),
        ("put a-decoy/name", Secret, Outcome::Failed),
        ("put .claude/decoy", Secret, Outcome::Failed),
        ("put .envrc decoy", Secret, Outcome::Failed),
        ("ln -s decoy link", Secret, Outcome::Failed),
        ("put file crash", Unscanned, Outcome::Inconclusive),
        (
            "seq 300000 >long; echo decoy >>long",
            Unscanned,
            Outcome::Inconclusive,
        ),
    ] {
        let (mut stage, work) = scene.stage(defaults());
        sh(&work, script);
        let candidate = stage.seal(&finds_decoy).unwrap();
        assert!(
            matches!(&candidate.withheld[..], [item] if item.reason == reason),
            "{script}"
        );
        assert_eq!(
            stage.conclude(&candidate, Outcome::Passed).unwrap(),
            outcome
        );
        assert!(
            !serde_json::to_string(&stage.diff().unwrap())
                .unwrap()
                .contains("decoy")
        );
        sh(&scene.top, "! grep -r --exclude-dir=work decoy state");
        stage.apply(force()).unwrap();
        assert_eq!(picture(&scene.ws), before);
    }
}

#[test]
fn secret_in_change_cannot_be_swapped_in_after_the_scan() {
    let scene = Scene::plain("");
    let (mut stage, work) = scene.stage(defaults());
    sh(&work, "put file clean");
    let swap = |bytes: &mut dyn Read| {
        if io::read_to_string(bytes)? == "clean\n" {
            sh(&work, "put new decoy; mv new file");
        }
        Ok(false)
    };
    assert_eq!(withheld(&stage.seal(&swap).unwrap(), Unscanned), ["file"]);
}

#[test]
fn secret_in_change_what_cannot_be_read_is_not_taken_for_deleted() {
    let scene = Scene::plain("put folder/a; put file; put large");
    let mut limits = Limits::default();
    limits.file_size = 100;
    let (_stage, candidate) = scene.turn(
        defaults().limits(limits),
        "seq 100 >large; chmod 0 folder file",
    );
    let want: &[&str] = if is_root(&scene) {
        &["large"]
    } else {
        &["file", "folder", "large"]
    };
    assert_eq!(withheld(&candidate, Unscanned), want);
    assert_eq!(
        (candidate.changes.len(), candidate.limit(Outcome::Passed)),
        (0, Outcome::Inconclusive)
    );
    sh(&scene.top, "chmod -R u+rwX state");
}

#[test]
fn secret_in_change_counts_only_where_the_agent_put_it() {
    let scene = Scene::plain("put old 'image: decoy'; put decoy/init; put plain; put hidden decoy");
    for (script, is_leak) in [
        ("echo more >>old", false),
        ("put decoy/init more; put decoy/new/file", false),
        ("rm decoy/init", false),
        ("echo key=decoy >>old", true),
        ("put old 'image: decoy decoy'", true),
        ("cat old >>plain", true),
        ("put decoy/decoy", true),
        ("printf 'decoy\\nmore\\n' >hidden", true),
    ] {
        let (mut stage, work) = scene.stage(defaults().hide(["hidden"]));
        sh(&work, script);
        let candidate = stage.seal(&finds_decoy).unwrap();
        let leaked = candidate.limit(Outcome::Passed) == Outcome::Failed;
        assert_eq!(
            (leaked, candidate.changes.is_empty()),
            (is_leak, is_leak),
            "{script}"
        );
    }
}

#[test]
fn what_git_would_never_show_is_listed_and_not_staged() {
    let scene = Scene::repo(
        r"printf 'build\nout\n*.env\n__pycache__\n' >.gitignore; put out/old; put given.env",
    );
    sh(
        &scene.ws,
        "mkdir sub; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub",
    );
    let (mut stage, work) = scene.stage(defaults().include(["given.env"]));
    sh(
        &work,
        "put sub/new; put build/new.py; put .env; put decoy.env; put out/new; put __pycache__/a",
    );
    let candidate = stage.seal(&finds_decoy).unwrap();
    assert_eq!(changed(&candidate), [""; 0]);
    assert_eq!(withheld(&candidate, Repository), ["sub/new"]);
    assert_eq!(names(&candidate.ignored), [".env", "build"]);
}
