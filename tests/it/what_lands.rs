//! What `apply` and a patch write, where, with which permissions, and what they say when they cannot.

use std::os::unix::fs::MetadataExt;

use crate::host;
use crate::landing::{apply, sealed};
use crate::scripted::{shell, verdict};
use crate::staged_recovery::{stage, staged, unprivileged};
use crate::support::{Finish, Project};

#[test]
fn the_start_of_an_id_stays_in_this_workspace() {
    let project = Project::new();
    let id = stage(&project, "touch made");
    let elsewhere = |command: &str, id: &str| {
        let mut command = project.stockade(command);
        command.arg(id).current_dir(&project.outside);
        command
    };
    for command in ["apply", "diff", "check", "discard"] {
        for start in [&id[..1], &id[..11]] {
            elsewhere(command, start).exits(125).says("whole id");
        }
    }
    assert_eq!(project.read("made"), None);
    project.stockade("diff").arg(&id[..1]).exits(0);
    elsewhere("apply", &id).exits(0);
    assert_eq!(project.read("made").unwrap(), "");
    project.stockade("discard").arg(&id[..1]).exits(0).says(&id);

    let run = project.agent([verdict(true)], "true").exits(0).json();
    let start = &run["id"].as_str().unwrap()[..4];
    elsewhere("discard", start).exits(125).says("whole id");
    elsewhere("mission", "inspect")
        .arg(start)
        .exits(125)
        .says("whole id");
    project
        .stockade("mission")
        .args(["inspect", start])
        .exits(0);
}

#[test]
fn a_replaced_file_keeps_its_acl_and_attributes_and_gains_none() {
    let Some(_) = host::program("setfacl").and(host::program("setfattr")) else {
        return;
    };
    let project = Project::new();
    let acl = "echo old | tee shared plain; chmod 600 shared; chmod 640 plain
        setfacl -m u:4242:rw shared && setfattr -n user.note -v mine shared &&
        setfacl -d -m u:4343:rwx . && echo works || true";
    if !project.sh(acl).contains("works") {
        return host::lacks("ACLs and extended attributes in its temporary folder");
    }
    let describe =
        "stat -c '%n %a' shared plain; getfacl -n shared plain; getfattr -d shared plain";
    let before = project.sh(describe);
    stage(&project, "echo new | tee shared plain >&2");
    project.stockade("apply").exits(0);
    assert_eq!(project.sh("cat shared plain"), "new\nnew\n");
    assert_eq!(project.sh(describe), before);

    // A copy has no ACL, so the group must not get what the ACL gave to one user.
    project.sh("mkdir -m 700 own; touch own/a; setfacl -m u:4242:rx own; setfacl -k .");
    stage(&project, "cp -p shared copied; mv own moved");
    project.stockade("apply").exits(0);
    assert_eq!(project.sh("stat -c %a copied moved"), "600\n700\n");

    // Nor must others get what the ACL denied to one of them. An ACL that only adds takes nothing away.
    project.sh("touch denies adds; chmod 644 denies adds; setfacl -m u:4242:- denies; setfacl -m u:4242:rw adds");
    stage(&project, "mv denies one; mv adds two");
    project.sh(&format!("umask 022; {} apply", crate::support::STOCKADE));
    assert_eq!(project.sh("stat -c %a one two"), "600\n644\n");

    // An agent's file requests replace files too.
    let root = stockade_confine::Root::open_ambient(&project.workspace).unwrap();
    for name in ["shared", "plain"] {
        root.write(name, "newer").unwrap();
    }
    assert_eq!(project.sh(describe), before);
}

#[test]
fn nothing_lands_wider_than_it_was_made() {
    let project = Project::new();
    project.sh("umask 022; mkdir -m 700 private; touch private/a token team; chmod 664 team");
    let script = "umask 022; mv private moved; mkdir open; touch open/a; echo x > team
        umask 077; mkdir -p k/deep; echo key > k/deep/id; touch run; chmod u+x run
        rm token; echo key > token; umask 0; mkdir wide; touch wide/a";
    stage(&project, script);
    let diff = project.stockade("diff").exits(0).stdout;
    for (path, mode) in [
        ("k/deep/id", "100600"),
        ("run", "100700"),
        ("open/a", "100644"),
    ] {
        assert!(
            diff.contains(&format!("b/{path}\nnew file mode {mode}\n")),
            "{diff}"
        );
    }
    project.sh(&format!("umask 022; {} apply", crate::support::STOCKADE));
    for (path, mode) in [
        ("k", 0o700),
        ("k/deep", 0o700),
        ("k/deep/id", 0o600),
        ("run", 0o700),
        ("token", 0o644),
        ("moved", 0o700),
        ("team", 0o664),
        ("open", 0o755),
        ("open/a", 0o644),
        ("wide", 0o755),
        ("wide/a", 0o644),
    ] {
        let found = project.workspace.join(path).metadata().unwrap().mode();
        assert_eq!(
            format!("{path} {:o}", found & 0o7777),
            format!("{path} {mode:o}")
        );
    }
}

#[test]
fn the_patch_of_a_subfolder_applies_there_and_at_the_top() {
    let project = Project::new();
    project.write("pkg/my app/a", "old\n");
    project.commit();
    let flags = ["--workspace", "."];
    staged(&project, &flags, "echo new | tee a b")
        .current_dir(project.workspace.join("pkg/my app"))
        .exits(0);
    let patch = format!(
        "(cd 'pkg/my app'; {} diff --patch)",
        crate::support::STOCKADE
    );
    for folder in ["pkg/my app", "."] {
        project.sh(&format!("{patch} | git -C '{folder}' apply"));
        assert_eq!(project.sh("cd pkg/my*; cat a b"), "new\nnew\n");
        project.sh("git checkout -q .; git clean -qf");
    }
}

#[test]
fn a_read_only_folder_is_named_with_advice_that_works() {
    for change in [
        "echo new > lib/a",
        "rm lib/a",
        "touch lib/b",
        "mkdir lib/c; touch lib/c/d",
    ] {
        let project = sealed(
            "mkdir lib; echo old | tee a lib/a lib/z",
            &format!("echo new > a; {change}"),
        );
        project.sh("chmod a-w lib");
        unprivileged(&apply(&project))
            .exits(125)
            .says("nothing was applied")
            .says(&format!(
                "{:?} is read-only; `chmod u+w`",
                project.workspace.join("lib")
            ));
        assert_eq!(
            project.sh("ls -A . lib; cat a lib/a"),
            ".:\na\nlib\n\nlib:\na\nz\nold\nold\n"
        );
        project.sh("chmod u+w lib");
        unprivileged(&apply(&project)).exits(0);
    }
}

#[test]
fn a_tree_past_a_limit_is_named_with_advice_that_works() {
    let deep = format!("mkdir -p big/{}", "d/".repeat(256));
    for (make, limit) in [
        (&*deep, "256 nested folders"),
        ("truncate -s 9G big", "8589934592"),
    ] {
        let project = Project::new();
        project.sh(make);
        let refused = staged(&project, &[], "true").exits(125);
        refused.says("big").says(limit).says("have git ignore it");
        assert!(!refused.stderr.contains("raise"), "{refused:?}");
        project.write(".gitignore", "big\n");
        staged(&project, &[], "true").exits(0);
    }
}

#[test]
fn no_auto_accept_a_change_that_a_check_file_covers_never_lands() {
    for (at, change) in [
        ("tests/t.py", "mkdir -p tests; echo nonsense > tests/t.py"),
        (
            "tests/t.py",
            "mkdir -p tests/t.py; echo nonsense > tests/t.py/inner",
        ),
        ("tests/t.py", "echo nonsense > tests"),
        ("own.py", "echo nonsense > own.py"),
        ("own.py", "rm own.py"),
    ] {
        let project = Project::new();
        project.write("own.py", "mine\n");
        project.write(project.outside.join("held.py"), "held\n");
        let steps = [shell(&format!("{change}; touch fix")), verdict(true)];
        project
            .agent(steps, &format!("grep -q held {at}"))
            .args(["--check-file", &format!("../outside/held.py={at}")])
            .exits(0)
            .says("a check file takes its place");
        project.stockade("apply").exits(0);
        assert_eq!(
            project.sh("ls; cat own.py"),
            "fix\nown.py\nmine\n",
            "{change}"
        );
    }
}

#[test]
fn reserved_paths_take_no_check_file() {
    let project = Project::new();
    project.write(project.outside.join("x"), "");
    project.write(project.outside.join("folder/sub/CLAUDE.md"), "");
    project.commit();
    for flag in [
        "x=.git/hooks/pre-commit",
        "x=.git/HEAD",
        "x=sub/.GIT",
        "x=AGENTS.md",
        "x=./.codex/config.toml",
        "x=mine/a",
        "folder=tests",
    ] {
        project
            .agent([verdict(true)], "true")
            .args([
                "--protect",
                "mine",
                "--check-file",
                &format!("../outside/{flag}"),
            ])
            .exits(125)
            .says("which is protected");
    }
}

#[test]
fn edits_that_the_agent_set_aside_outlast_the_work() {
    let parks = "git checkout -qb wip; git add -A; git commit -qm wip; git checkout -q -";
    for (aside, later, apply) in [
        ("git stash -uq", "true", "apply"),
        (parks, "touch c2", "apply --merge --unpassed"),
    ] {
        let project = Project::new();
        project.write("draft", "committed\n");
        project.write("clean", "committed\n");
        project.commit();
        project.sh("echo precious | tee notes >> draft; ln -s notes pointer");
        let run = project.works(&format!("{aside}; echo fix | tee c > clean"), &[]);
        run.says("may hold your uncommitted edits");
        project.sh(later);
        let applied = project.does(apply).exits(0);
        project
            .does("prune")
            .exits(0)
            .says("not all of it has landed");
        project.does("discard --all").exits(0);

        let copies = applied
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("  - "));
        let copies = copies.filter(|path| path.contains("-uncommitted/"));
        let copies = Vec::from_iter(copies.map(|path| project.read(path).unwrap()));
        assert_eq!(
            copies,
            ["committed\nprecious\n", "precious\n", "precious\n"]
        );
    }
}

#[test]
fn only_a_new_stash_or_a_branch_that_is_left_behind_is_named() {
    let project = Project::new();
    project.write("a", "0\n");
    project.commit();
    project.sh("git checkout -qb old; git commit -qm old --allow-empty; git checkout -q -; for n in 1 2; do echo $n > a; git stash -q; done");
    let side = "git checkout -qb side; git commit -qm side --allow-empty; git checkout -q -";
    for (script, expected) in [
        ("git stash pop -q", [false, false]),
        (
            "echo 3 > a; git stash -q; git stash pop -q; git branch backup old; git branch ancestor old~",
            [false, false],
        ),
        ("echo 3 > a; git stash -q; git gc -q", [true, false]),
        (side, [false, true]),
        (
            &format!("{side}; git merge -q --no-ff -m m side"),
            [false, false],
        ),
    ] {
        let said = project.works(script, &[]).stderr;
        let named = ["left a stash", "on another branch"].map(|it| said.contains(it));
        assert_eq!(named, expected, "{script}");
    }
}

#[test]
fn your_edit_that_went_to_a_branch_of_a_submodule_is_kept() {
    let project = Project::new();
    project.write("a", "0\n");
    project.commit();
    project.sh("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib; echo mine > lib/a");
    let script = "cd lib; git checkout -qb side; git -c user.name=a -c user.email=a@a.invalid commit -qam side; git checkout -q -";
    project.works(script, &[]).says("on another branch");
    project.does("apply").exits(0);
    assert_eq!(
        project.sh("cat lib/a ../home/.local/state/stockade/rescued/*/lib/a"),
        "0\nmine\n"
    );
}

#[test]
fn a_submodule_that_is_left_at_another_commit_is_named() {
    let project = Project::new();
    project.write("a", "0\n");
    project.commit();
    project.sh("git clone -q . ../lib; echo 1 > ../lib/a; git -C ../lib commit -qam later");
    project.sh("git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib; git -C lib pack-refs --all");
    let moved = format!("lib: {}", project.sh("git -C lib rev-parse HEAD~").trim());
    let stays = project.works("echo 2 > lib/a; git -C lib checkout -q --detach", &[]);
    assert!(!stays.stderr.contains("other commits"), "{stays:?}");
    project
        .works("git -C lib checkout -q HEAD~", &[])
        .says(&moved);
    project.does("apply").exits(0).says(&moved);
    let follow = "cd lib; git checkout -q --detach && git reset -q HEAD~; git status --short";
    assert_eq!(project.sh(follow), "");

    let script = "[ -e mine ] || git -C lib checkout -q later; echo agent > a";
    project.sh("git -C lib branch later HEAD@{1}");
    let moved = format!("lib: {}", project.sh("git -C lib rev-parse later").trim());
    project.works(script, &[]).says(&moved);
    project.sh("echo mine | tee a > mine");
    project.does("apply --merge").exits(1);
    project.does("agent --continue").exits(0).says(&moved);
}
