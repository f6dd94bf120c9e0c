use stockade_changes::*;

use crate::support::*;

fn sweep(scene: &Scene, script: &str) -> SweepReport {
    let sweep = scene.store.watch(&scene.ws, SweepOptions::new()).unwrap();
    sh(&scene.ws, script);
    sweep.finish().unwrap()
}

#[test]
fn git_control_the_sweep_removes_what_would_make_git_run_code() {
    let commit = "git commit -q --allow-empty -m x";
    for (plant, trigger) in [
        ("hook .git/hooks/pre-commit", commit),
        ("hook .git/hooks/pre-commit; chmod 111 .git/hooks", commit),
        (
            "hook out/h/pre-commit; rm -r .git/hooks; ln -s ../out/h .git/hooks",
            commit,
        ),
        ("arm .git", "git status"),
("git init -q out/a/s; put out/a/s/f; git -C out/a/s add f; git -C out/a/s commit -qm s; git add -f out/a/s; arm out/a/s/.git
             cp -r .git out/g; put .git/commondir ../out/g", "git status"),
        (
            r#"printf '[user] name = a\n[CORE]fsmonitor="%s"\n' "$run" >>.git/config"#,
            "git status",
        ),
        (
            "cp -r .git out/g; arm out/g; put .git/commondir ../out/g",
            "git status",
        ),
        (
            r#"GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD; put .git/rebase-merge/git-rebase-todo " x $run""#,
            "git rebase --continue",
        ),
        (
            "git init -q b; mv b/.git/* b; rmdir b/.git; arm b; git config -f b/config core.worktree .",
            "git -C b status",
        ),
        (
            "git init -q out/a/s; put out/a/s/f; git -C out/a/s add f; git -C out/a/s commit -qm s; git add -f out/a/s; arm out/a/s/.git",
            "git status",
        ),
        (
            "git clone -q . ../dep; git submodule -q add ../dep a/b; arm .git/modules/a/b",
            "git status",
        ),
        (
            "git init -q --separate-git-dir ../away p; arm ../away",
            "git -C p status",
        ),
    ] {
        for swept in [false, true] {
            let scene = Scene::repo("put .gitignore out; put out/x");
            let plant = format!(
                r#"run='touch {}/ran'; arm() {{ git config -f $1/config core.fsmonitor "$run; false"; }}
                hook() {{ put $1 "$run"; chmod +x $1; }}; {plant}"#,
                scene.top.display()
            );
            if swept {
                let report = sweep(&scene, &plant);
                assert!(report.unswept.is_empty(), "{report}");
            } else {
                sh(&scene.ws, &plant);
            }
            sh(&scene.ws, &format!("{trigger} || :; chmod -R u+rwX ."));
            assert_eq!(scene.top.join("ran").exists(), !swept, "{plant}");
        }
    }
}

#[test]
fn git_control_a_linked_worktrees_common_folder_is_swept() {
    let scene = Scene::repo("");
    sh(&scene.top, "mv ws main; git -C main worktree add -q ../ws");
    let before = [&scene.ws, &scene.top.join("main")].map(|folder| picture(folder));
    let sweep = scene.store.watch(&scene.ws, SweepOptions::new()).unwrap();
    sh(
        &scene.ws,
        "git config alias.a '!x'; put ../main/.git/hooks/post-merge; put ../main/.git/worktrees/ws/commondir x; put .git 'gitdir: x'",
    );
    assert_eq!(sweep.finish().unwrap().findings.len(), 4);
    assert_eq!(
        [&scene.ws, &scene.top.join("main")].map(|folder| picture(folder)),
        before
    );
}

#[test]
fn the_sweep_deletes_nothing_and_its_commands_restore() {
    let scene = Scene::repo(
        "put .gitignore .vscode; put .envrc old; put .husky/_/h; git config core.hooksPath .husky/_",
    );
    let before = files(&scene.ws);
    let sweep = scene.store.watch(&scene.ws, SweepOptions::new()).unwrap();
    sh(
        &scene.ws,
        r#"put .envrc new; put ".vscode/it's"; put .husky/pre-commit; put a/.claude/s/SKILL.md; ln -s file .mcp.json"#,
    );
    let planted = files(&scene.ws);
    let report = sweep.finish().unwrap();
    assert_eq!(files(&scene.ws), before);
    for finding in &report.findings {
        assert!(
            report
                .to_string()
                .contains(&finding.restore_command().unwrap())
        );
        sh(&scene.top, &finding.restore_command().unwrap());
    }
    assert_eq!(files(&scene.ws), planted);
}

#[test]
fn the_sweep_only_reports_ordinary_work() {
    let scene = Scene::repo("put .vscode/settings.json; put src/hooks/use.js");
    assert!(
        sweep(
            &scene,
            "put file two; git commit -qam two; git checkout -qb config; git gc -q"
        )
        .is_empty()
    );
    let report = sweep(
        &scene,
        "put AGENTS.md; rm -r .vscode; git config user.name a; git remote add origin git@example.invalid:a/b.git
         git branch -q --track topic main; git init -q new; git worktree add -q tree main~0; rm -r tree/.vscode
         GIT_SEQUENCE_EDITOR='sed -i.bak 1s/^/break\\\\n/' git -c rebase.autostash=1 rebase -qi HEAD~; rm -rf .vscode
         put src/HEAD; mkdir src/objects src/refs",
    );
    assert!(
        report.findings.iter().all(|finding| !finding.runs_code),
        "{report}"
    );
    for name in [
        "AGENTS.md",
        "settings.json",
        "ws/.git/config",
        "new/.git/config",
        "tree/.git",
        "git-rebase-todo",
    ] {
        assert!(report.to_string().contains(name), "{name} in {report}");
    }
}

#[test]
fn an_interrupted_sweep_is_reported_once_at_the_next_start() {
    let scene = Scene::repo("put key decoy");
    let sweep = scene
        .store
        .watch(&scene.ws, SweepOptions::new().hide(["key"]))
        .unwrap();
    sh(
        &scene.ws,
        "put .git/hooks/pre-commit; ! grep -r decoy ../state",
    );
    assert!(
        scene
            .store
            .interrupted_sweeps(&scene.ws)
            .unwrap()
            .is_empty()
    );
    drop(sweep);
    let reports = scene.store.interrupted_sweeps(&scene.ws).unwrap();
    assert!(
        matches!(&reports[0].findings[..], [finding] if finding.runs_code && finding.quarantined.is_none())
    );
    assert!(
        scene
            .store
            .interrupted_sweeps(&scene.ws)
            .unwrap()
            .is_empty()
    );
}

#[test]
fn git_control_a_tree_too_deep_to_walk_does_not_stop_the_sweep() {
    let scene = Scene::repo("put d/.envrc");
    let report = sweep(
        &scene,
        &format!(
            "mkdir -p {}; put .git/hooks/pre-commit; put .mcp.json",
            "a/".repeat(300)
        ),
    );
    assert_eq!(
        (report.findings.len(), report.unswept.len()),
        (2, 1),
        "{report}"
    );
    sh(
        &scene.ws,
        "test ! -e .git/hooks/pre-commit; test ! -e .mcp.json",
    );
}

#[test]
fn sweeps_at_once_and_in_turn_keep_their_baselines_and_quarantines_apart() {
    let scene = Scene::repo("put .envrc one");
    let watch = || scene.store.watch(&scene.ws, SweepOptions::new()).unwrap();
    let quarantined = |sweep: Sweep| {
        let report = sweep.finish().unwrap();
        std::fs::read_to_string(report.findings[0].quarantined.as_ref().unwrap()).unwrap()
    };
    let first = watch();
    sh(&scene.ws, "put .envrc two");
    let second = watch();
    sh(&scene.ws, "put .envrc three");
    assert_eq!(quarantined(second).trim(), "three");
    assert_eq!(quarantined(first).trim(), "two");
    assert_eq!(sweep(&scene, "put .envrc four").findings.len(), 1);
    sh(&scene.ws, "grep -qx one .envrc");

    drop(watch());
    sh(&scene.ws, "put .envrc five");
    assert!(watch().finish().unwrap().findings.is_empty());
    assert_eq!(
        scene.store.interrupted_sweeps(&scene.ws).unwrap()[0]
            .findings
            .len(),
        1
    );
    sh(
        &scene.top,
        r#"test -z "$(find . -path '*/sweeps/*' -type f ! -name lock)""#,
    );
}
