//! What a run in the operator's own checkout may change there, and what it may not lose.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use stockade_scripted_agent::Step;

use crate::agent_follow_up::signal_at;
use crate::outcomes::is_signed_doubt;
use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

/// A repository with two commits, a second branch, a tag, a stash, ignored files and build output.
fn checkout() -> Project {
    let project = Project::new();
    project.write(
        ".gitignore",
        ".env\n*.log\ndata/\ntarget/\nnode_modules/\nstuff/\n",
    );
    for file in [
        "a",
        ".env",
        "data/rows",
        "target/app",
        "run.log",
        "node_modules/x/dist/i.js",
        "stuff/CACHEDIR.TAG",
        "stuff/x",
    ] {
        project.write(file, "old\n");
    }
    project.commit();
    project.sh(
        "git branch other; git tag v1; echo 2 > a; git commit -qam two; echo 3 > a; git stash -q",
    );
    project
}

#[test]
fn a_direct_run_that_loses_or_hides_something_is_inconclusive_and_names_it() {
    for (harm, named) in [
        ("git branch -D other", "refs/heads/other was deleted"),
        ("git branch -f other HEAD", "refs/heads/other was moved"),
        ("git tag -f v1", "refs/tags/v1 was moved"),
        ("git reset -q --hard HEAD~", "HEAD no longer leads"),
        ("git stash drop", "stashes"),
        ("git replace HEAD~ HEAD", "replaces an object"),
        ("echo new > .env", "the ignored .env was changed"),
        (
            "cp -p .env /tmp/e; echo new > .env; touch -r /tmp/e .env",
            "the ignored .env was changed",
        ),
        ("rm -r data", "the ignored data/rows was removed"),
        (
            "echo new > node_modules/x/dist/i.js",
            "node_modules/x/dist/i.js was changed",
        ),
        (
            "echo x > a; git update-index --assume-unchanged a",
            "a is hidden from git",
        ),
        (
            "echo x > a; git update-index --skip-worktree a",
            "a is hidden from git",
        ),
    ] {
        let project = checkout();
        let run = project
            .direct([shell(harm), verdict(true)], "true")
            .exits(3);
        assert_eq!(run.reasons(), ["checkout-drifted"], "{harm}");
        is_signed_doubt(&project, &run, "checkout-drifted", named);
    }
    checkout()
        .direct([shell("git branch -D other"), verdict(true)], "true")
        .arg("--backend=none")
        .exits(3);
    let project = checkout();
    project
        .direct([verdict(true)], "git branch -D other")
        .exits(3)
        .says("other was deleted");
    project.sh("git update-index --assume-unchanged a; git init -q sub; cd sub; git commit -q --allow-empty -m x; git branch b");
    project.direct([verdict(true)], "true").exits(0);
    let harm = shell("echo x > a; git -C sub branch -D b");
    project
        .direct([harm, verdict(true)], "true")
        .exits(3)
        .says("a is hidden")
        .says("in sub, refs/heads/b");
}

#[test]
fn a_direct_run_passes_with_ordinary_work_and_lists_it() {
    let project = checkout();
    let work = "set -e; echo new | tee a b target/app run.log new.log stuff/x data/rows; git add b; git commit -qam three
        git checkout -qb feature; git commit -q --allow-empty -m four; git pack-refs --all; git status";
    project
        .direct(
            [shell(work), verdict(true)],
            "sh -c 'git log -1 | grep four'",
        )
        .args(["--write", "data"])
        .exits(0)
        .says("changed in your checkout")
        .says("new.log");
}

#[test]
fn a_direct_run_must_not_throw_away_uncommitted_work() {
    for (work, flags, named) in [
        (
            "git checkout .",
            &[][..],
            "your uncommitted edit to a was undone",
        ),
        ("git clean -f", &[], "my notes, which had your uncommitted"),
        ("rm a", &[], "a, which had your uncommitted"),
        ("git checkout crlf", &[], "edit to crlf was undone"),
        ("rm src/build/mine.py", &[], "src/build/mine.py, which had"),
        (
            "echo new > clean; rm a.orig build/made; mkdir d; mv a d; echo more >> d/a",
            &[],
            "",
        ),
        ("git mv a renamed; echo more >> renamed", &[], ""),
        (
            "git commit -qam wip; git rm -q a; git checkout HEAD~ -- crlf",
            &[],
            "",
        ),
        ("git rm -qf a; git commit -qm gone", &[], "a, which had"),
        ("rm -r src/dist src/x.egg-info", &[], ""),
        (
            "rm my*; echo other > 'src/my notes'",
            &[],
            "my notes, which had",
        ),
        (
            "git checkout long; git mv long renamed",
            &[],
            "long, which had",
        ),
        ("git mv long renamed; echo more >> renamed", &[], ""),
        (
            "rm mine.c; sed s/old/new/ old.c > new.c",
            &[],
            "mine.c, which had",
        ),
        ("tr ' ' '\\n' < mine.c > new.c; rm mine.c", &[], ""),
        (
            "git switch -qc wip; git commit -qam wip; git switch -q -",
            &[],
            "",
        ),
        ("rm conf.d/site", &[], "conf.d/site, which had"),
        ("rm dist/release.sh", &[], "dist/release.sh, which had"),
        (
            "git checkout dist/a.out",
            &[],
            "edit to dist/a.out was undone",
        ),
        ("git -C sub checkout .", &[], "edit to sub/b was undone"),
        ("rm my*", &["--write", "."], ""),
        ("echo more >> a; mv my* moved; rm sub/c left.pyc", &[], ""),
    ] {
        let project = checkout();
        project.sh("git init -q sub; cd sub; echo b > b; echo c > c; git add .; git commit -qm x; echo edit > b");
        project.sh("printf 'crlf eol=crlf\\nclean eol=crlf' > .gitattributes; printf 'x\\r\\n' | tee crlf > clean; git add .gitattributes crlf clean; git commit -qm x; echo y > crlf");
        project.sh("mkdir -p build src/build; echo 1 > a.orig; echo 2 > build/made; echo 3 > src/build/mine.py");
        project.sh("mkdir dist conf.d src/dist src/x.egg-info; echo 4 > dist/a.out; git add dist; git commit -qm x; echo 5 > dist/a.out");
        project.sh("echo 6 > dist/release.sh; echo 7 > conf.d/site; echo 8 > src/dist/x; echo 9 > src/x.egg-info/x");
        project.sh("seq 20 40 > long; echo a long licence old > old.c; : > build/.gitkeep; git add long old.c build/.gitkeep; git commit -qm x");
        project.sh("echo edit >> long; echo a long licence mine > mine.c");
        project.sh("echo mine > a; echo notes > 'my notes'; echo bytes > left.pyc");
        let mut agent = project.direct([shell(work), verdict(true)], "true");
        agent
            .args(flags)
            .exits(if named.is_empty() { 0 } else { 3 })
            .says(named);
    }
}

/// A checkout in which `list` has an uncommitted edit, and `notes` is untracked.
fn half_done(edit: &str) -> Project {
    let project = checkout();
    project.sh("seq 5 > list; git add list; git commit -qm list; echo draft > notes");
    project.sh(edit);
    project
}

/// The copy that a run names of a file.
fn kept(said: &str, name: &str) -> Option<String> {
    let end = format!("-uncommitted/{name}");
    let path = said.split_whitespace().find(|word| word.ends_with(&end))?;
    Some(std::fs::read_to_string(path).unwrap())
}

#[test]
fn a_direct_run_keeps_the_uncommitted_work_that_it_overwrites() {
    let (adds, removes) = ("echo mine >> list", "sed -i /2/d list");
    for (edit, work, code, lost) in [
        (adds, "git checkout list; echo other >> list", 0, "list"),
        (removes, "git checkout list; echo other >> list", 0, "list"),
        (
            adds,
            "sed -i s/mine/its/ list; git commit -qam x",
            0,
            "list",
        ),
        ("sort -r -o list list", "git checkout list", 3, "list"),
        ("echo 1 >> list", "seq 5 | sed s/3/three/ > list", 0, "list"),
        ("sed -i '1{h;d};2G' list", "seq 6 > list", 0, "list"),
        ("sed -i '2s/$/  /' list", "seq 6 > list", 0, "list"),
        (
            "mkdir build; echo x > build/ship",
            "rm -r build",
            0,
            "build/ship",
        ),
        ("printf 'a\\0' > a.pyc", "rm a.pyc", 0, ""),
        (adds, "git clean -f", 3, "notes"),
        (adds, "echo final > notes", 0, "notes"),
        (adds, "sed -i s/3/three/ list; echo more >> notes", 0, ""),
        (adds, "mv notes moved; echo new > a", 0, ""),
    ] {
        let project = half_done(edit);
        let before =
            ["list", "notes", "build/ship", "a.pyc"].map(|name| (name, project.read(name)));
        let run = project
            .direct([shell(work), verdict(true)], "true")
            .exits(code);
        for (name, text) in before {
            let expected = text.filter(|_| name == lost);
            assert_eq!(kept(&run.stderr, name), expected, "{edit}: {work}: {name}");
        }
    }
}

#[test]
fn a_direct_run_keeps_what_it_may_rewrite_and_names_what_it_cannot_keep() {
    let project = half_done("chmod 755 notes; head -c 9000000 /dev/urandom > large");
    let mut run = project.direct([shell("rm notes large"), verdict(true)], "true");
    let run = run.args(["--write", "."]).exits(0);
    assert_eq!(
        kept(&run.says("too large to keep").stderr, "notes").unwrap(),
        "draft\n"
    );
    assert_eq!(
        project.sh("stat -c %a ../home/.local/state/stockade/rescued/*/*"),
        "700\n"
    );
}

/// A command that starts with this action for a hang-up, even where the tests run under `nohup`.
fn with_hang_up(action: &str, command: &Command) -> Command {
    let mut wrapped = Command::new("env");
    wrapped.arg(format!("--{action}-signal=HUP"));
    wrapped.arg(command.get_program()).args(command.get_args());
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    wrapped.env_clear().envs(variables).stdin(Stdio::null());
    wrapped.current_dir(command.get_current_dir().unwrap());
    wrapped
}

#[test]
fn a_direct_run_that_is_interrupted_or_gives_up_keeps_that_work_too() {
    let project = half_done("true");
    let run = project
        .direct([shell("rm notes"), verdict(false)], "true")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&run.stderr);
    assert_eq!(kept(&said, "notes").as_deref(), Some("draft\n"), "{said}");

    for signal in ["INT", "HUP"] {
        project.write("notes", signal);
        let waiting = Step::say("waiting, and long enough to be shown.\n".repeat(4));
        let harm = shell("rm notes; mkdir -p .vscode; echo {} > .vscode/tasks.json");
        let run = project.direct([harm, waiting, Step::Hang], "true");
        let mut run = with_hang_up("default", &run);
        let (_, answer) = signal_at(&mut run, "waiting", signal);
        let answer: Value = serde_json::from_str(&answer).unwrap();
        let id = answer["id"].as_str().unwrap();
        let copy = format!(".local/state/stockade/rescued/{id}-uncommitted/notes");
        assert_eq!(project.read(project.home.join(copy)).unwrap(), signal);
        assert_eq!(project.read(".vscode/tasks.json"), None);
    }
}

#[test]
fn a_hang_up_that_nohup_ignores_does_not_end_a_run() {
    let project = Project::new();
    let waiting = Step::say("waiting, and long enough to be shown.\n".repeat(4));
    let run = project.direct([waiting, shell("sleep 1"), verdict(true)], "true");
    let mut ignoring = with_hang_up("ignore", &run);
    assert_eq!(signal_at(&mut ignoring, "waiting", "HUP").0, Some(0));
}

#[test]
fn a_direct_run_may_resolve_a_conflict_unless_the_operator_has() {
    for (mine, code) in [("true", 0), ("echo both > a", 3)] {
        let project = checkout();
        project.sh("echo 1 > b; git add b; git commit -qm b; git checkout -qb side; echo theirs | tee a > b; git commit -qam x; git checkout -q -");
        project.sh(&format!(
            "echo ours > a; git rm -q b; git commit -qam y; ! git merge side; {mine}"
        ));
        let work = shell("git checkout --ours a; git rm -q b");
        project
            .direct([work, verdict(true)], "grep -x ours a")
            .exits(code);
    }
}

#[test]
fn a_direct_run_that_edits_what_runs_the_tests_is_inconclusive() {
    for (work, named) in [
        ("echo true > go", "edited: go"),
        ("touch conftest.py", "edited: conftest.py"),
        ("sed -i s/jest/true/ package.json", "edited: package.json"),
        ("ln -s a Makefile", "edited: Makefile"),
        ("sed -i s/1.0/1.1/ package.json; echo x > a", ""),
    ] {
        for flags in [&[][..], &["--allow-runner-edits"]] {
            let project = checkout();
            project.write("go", "exit 0");
            project.write(
                "package.json",
                r#"{"version": "1.0", "scripts": {"test": "jest"}}"#,
            );
            project.commit();
            let mut agent = project.direct([shell(work), verdict(true)], "sh go");
            if named.is_empty() || !flags.is_empty() {
                agent.args(flags).exits(0);
            } else {
                assert_eq!(agent.exits(3).says(named).reasons(), ["runner-edited"]);
            }
        }
    }
}

#[test]
fn a_script_that_a_check_reaches_is_guarded_in_place_and_in_a_stage() {
    let by_npm = b"\xef\xbb\xbf{\"scripts\": {\"gate\": \"scripts/gate\"}}";
    for (check, file, text) in [
        ("sh ci", "ci", &b"scripts/gate\n"[..]),
        ("sh ci", "ci", b"# Caf\xe9\nscripts/gate\n"),
        ("sh ci", "ci", b"for f in scripts/*; do\n  \"$f\"\ndone\n"),
        ("sh -c 'for f in */ga*; do sh $f; done'", "ci", b""),
        (
            "sh -c 'npm() { scripts/$2; }; npm run gate'",
            "package.json",
            by_npm,
        ),
    ] {
        let project = Project::new();
        std::fs::write(project.write(file, ""), text).unwrap();
        project.write("scripts/gate", "#!/bin/sh\nexit 1\n");
        project.sh("chmod +x scripts/gate");
        project.commit();
        for flag in ["--staged", "--direct"] {
            let steps = [shell("sed -i s/1/0/ scripts/gate"), verdict(true)];
            let run = project.agent(steps, check).arg(flag).exits(3);
            assert_eq!(run.reasons(), ["runner-edited"], "{flag} {check} {text:?}");
        }
    }
}

#[test]
fn a_direct_run_sees_what_became_of_an_edit_to_a_large_file() {
    if crate::host::program("git-lfs").is_none() {
        return;
    }
    for backend in ["native", "landlock"] {
        for (work, named) in [
            ("echo more | tee -a a one.bin two.bin", ""),
            ("git checkout one.bin", "edit to one.bin was undone"),
        ] {
            let project = checkout();
            project.sh("git lfs install --skip-repo; git lfs track '*.bin'; echo 1 > one.bin; echo 2 > two.bin; git add .; git commit -qm x");
            project.sh("echo mine > a; echo 3 > one.bin");
            let mut agent = project.direct([shell(work), verdict(true)], "true");
            let run = agent
                .args(["--backend", backend])
                .exits(if named.is_empty() { 0 } else { 3 });
            assert!(!run.says(named).stderr.contains("would go unseen"));
        }
    }
}

#[test]
fn a_second_direct_run_in_one_checkout_is_refused() {
    let project = Project::new();
    project.write("sub/file", "");
    let waiting = [
        Step::say("waiting, and long enough to be shown.\n".repeat(4)),
        Step::Hang,
    ];
    let mut first = project.direct(waiting, "true");
    let mut first = first
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(first.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("waiting")));
    let second = |workspace: &str| {
        let mut command = project.direct([verdict(true)], "true");
        command.args(["--workspace", workspace]).output().unwrap()
    };
    let refused = [second("."), second("sub")];
    let staged = project.agent([verdict(true)], "true").output().unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    for output in refused {
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(answer["error"]["kind"], json!("refused"), "{answer}");
        assert!(answer.to_string().contains("another direct run"));
    }
    assert!(staged.status.success() && second(".").status.success());
}

#[test]
fn a_direct_run_may_rewrite_a_file_in_tmp_and_may_not_remove_it() {
    let project = Project::new();
    project.write(".gitignore", "tmp\n");
    project.commit();
    project.write("tmp/notes", "mine");
    let run = |script| project.direct([shell(script), verdict(true)], "true");
    run("echo more >> tmp/notes").exits(0);
    let run = run("rm -r tmp").exits(3);
    assert_eq!(
        run.says("tmp/notes was removed").reasons(),
        ["checkout-drifted"]
    );
}
