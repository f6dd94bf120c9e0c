//! `apply --branch`.

use serde_json::json;

use crate::mission::{plan_with, submit};
use crate::scripted::{shell, verdict};
use crate::staged_recovery::{stage, staged, state};
use crate::support::{Finish, Project};

const SECRET: &str = "decoy-value-123";

/// All that a branch must leave alone.
fn checkout(project: &Project) -> String {
    project.contents() + &project.sh("git symbolic-ref HEAD; git ls-files --stage; cat .git/config")
}

/// The content of every object in the repository, whether or not a ref reaches it.
fn objects(project: &Project) -> String {
    project.sh("git fsck --strict >&2; git cat-file --batch-all-objects --batch")
}

#[test]
fn landed_is_checked_a_branch_has_the_agents_commits_and_is_the_tree_that_passed() {
    for format in ["sha1", "sha256"] {
        let project = Project::numbered(&format!(
            "git init -q --object-format={format}; echo x > gone"
        ));
        let script = "echo one > a; git add a; git commit -qm First -m Why; git checkout -qb side; git rm -q gone; git commit -qm Second; \
            git checkout -q -; git merge -q --no-ff side -m Merge; git gc -q; git rev-parse HEAD > head; chmod +x a; ln -s a link";
        let run = project
            .agent([shell(script), verdict(true)], "test -x a")
            .exits(0);
        run.says("the agent made 3 commits");
        project.sh("echo later >> n; git commit -qam Later");
        let before = checkout(&project);

        let made = project.does("apply --branch fix/it --json").exits(0).json();
        assert_eq!(
            (&made["checked"], &made["kept_commits"]),
            (&json!(true), &json!(3))
        );
        assert_eq!(checkout(&project), before);
        assert_eq!(
            project.sh("git log --topo-order --format=%s%b fix/it"),
            "Do the task\nMerge\nSecond\nFirstWhy\n\nstart\n"
        );
        assert_eq!(
            project.sh("git rev-parse fix/it~"),
            project.sh("git show fix/it:head")
        );
        objects(&project);
        project
            .does("apply --branch fix/it")
            .exits(125)
            .says("already");

        project.sh("git checkout -q fix/it");
        let receipt = run.json()["receipt"].take();
        let key = "../home/.local/state/stockade/signing-key.pub";
        project
            .does(&format!(
                "verify {} --key {key} --tree .",
                receipt.as_str().unwrap()
            ))
            .exits(0);
    }
}

#[test]
fn landed_is_checked_no_commit_holds_a_withheld_path_or_a_secret() {
    let project = Project::numbered(
        "echo rules > AGENTS.md; echo hidden-text > private; echo .env > .gitignore; mkdir d; echo kept > d/CLAUDE.md",
    );
    project.write(".env", "included-text\n");
    // Each is gone again by the end, so the work passes.
    let script = r#"set -e
        echo planted | tee AGENTS.md .mcp.json; echo $TOKEN > leak; echo x > "name-$TOKEN"; echo fine > a
        mkdir -p b/objects b/refs; echo planted | tee b/HEAD b/config b/objects/x b/refs/x
        rm -r d; echo x > d
        git add -A; git add -f .env
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub --cacheinfo 100644,$(git rev-parse HEAD:private),copy
        git commit -qm First
        git rm -qrf --cached .env sub copy; git rm -qrf .mcp.json leak name-* b d; git checkout -q HEAD~ AGENTS.md d
        git commit -qm "Second $TOKEN""#;
    let mut run = staged(
        &project,
        &[
            "--secret",
            "TOKEN",
            "--hide",
            "private",
            "--include",
            ".env",
        ],
        script,
    );
    run.env("TOKEN", SECRET).exits(0);
    // Sealing again with another value does not make the first one harmless.
    project
        .does("check --check true")
        .env("TOKEN", "another-value-456")
        .exits(0);

    project
        .does("apply --branch b")
        .exits(0)
        .says("left out of a commit");
    assert_eq!(
        project.sh("git log --format=%s --name-status HEAD..b; git show b~:copy"),
        "A commit whose message held a secret\n\nD\tcopy\nFirst\n\nA\ta\nA\tcopy\n"
    );
    let all = objects(&project);
    assert!(all.contains("fine"));
    for text in [SECRET, "planted", "included-text"] {
        assert!(!all.contains(text), "{text}");
    }
}

#[test]
fn landed_is_checked_a_secret_that_git_never_had_stays_out_of_the_last_commit() {
    let project = Project::numbered(&format!("echo {SECRET} > known"));
    project.write("local", &format!("key {SECRET}\n"));
    let mut run = staged(
        &project,
        &["--secret", "TOKEN"],
        "echo more | tee -a local known",
    );
    run.env("TOKEN", SECRET).exits(0);
    let made = project.does("apply --branch b --json").exits(0).json();
    assert_eq!(
        (&made["checked"], &made["left_out"]),
        (&json!(false), &json!(["local"]))
    );
    assert_eq!(project.sh("git diff --name-only HEAD b"), "known\n");
}

#[test]
fn no_lost_edit_no_way_of_landing_replaces_an_ignored_file() {
    let project = Project::numbered("echo .env > .gitignore");
    project.write(".env", "mine\n");
    let script = "echo agent | tee .env late other; git add -f .env; git commit -qm Add; \
        mkdir way; echo agent > way/file";
    project.passes(script, "true");
    project.sh("printf 'late\\nway\\n' >> .git/info/exclude; echo mine | tee late way");

    let shown = project.does("diff").exits(0).stdout;
    assert_eq!(shown.matches("a file of yours that git ignores").count(), 3);
    project.does("apply").exits(125).says("move yours away");
    let made = project.does("apply --branch b --json").exits(0).json();
    assert_eq!(made["left_out"], json!([".env", "late", "way/file"]));
    assert_eq!(
        project.sh("git log --format= --name-only HEAD..b"),
        "other\n"
    );
    assert_eq!(
        project.sh("git merge -q b; cat .env late way"),
        "mine\nmine\nmine\n"
    );

    project.sh("rm .env late way");
    project.does("apply").exits(0);
    let made = project.does("apply --branch whole --json").exits(0).json();
    assert_eq!(made["left_out"], json!([]));
}

#[test]
fn no_lost_edit_a_branch_spares_what_is_ignored_in_a_folder_or_since_staging() {
    let project = Project::numbered("echo .env > .gitignore; mkdir src; touch src/a was-tracked");
    project.sh("echo mine | tee src/.env draft");
    let script =
        "git add draft; git commit -qm Draft; mv src lib; ln -s lib src; echo agent > was-tracked";
    project.passes(script, "true");
    project.sh("git rm -q --cached was-tracked; git commit -qm Untrack; \
         printf 'draft\\nwas-tracked\\n' >> .git/info/exclude; echo later | tee draft was-tracked");
    let made = project.does("apply --branch b --json").exits(0).json();
    assert_eq!(made["left_out"], json!(["draft", "src", "was-tracked"]));
    assert_eq!(
        project.sh("git merge -q --no-edit b; cat src/.env draft was-tracked"),
        "mine\nlater\nlater\n"
    );
}

#[test]
fn no_lost_edit_an_ignored_file_is_spared_by_every_commit_but_the_operators() {
    let project = Project::numbered("printf '.env\\nnotes\\n' > .gitignore");
    project.sh("git checkout -qb up; echo up > .env; git add -f .env; git commit -qm Up; git checkout -q -");
    project.sh("echo mine | tee .env");
    let script = "git merge -q up; echo agent | tee other notes; git add -f other notes; git commit -qm Add; \
        git rm -q notes; git commit -qm Remove";
    project.passes(script, "true");
    project.write("notes", "mine\n");
    let made = project.does("apply --branch b --json").exits(0).json();
    assert_eq!(made["rewritten_commits"], 0);
    assert_eq!(project.sh("git log --format= --name-only up..b"), "other\n");
}

#[test]
fn a_branch_keeps_the_modes_of_a_repository_that_does_not_trust_them() {
    let project = Project::numbered("touch tool script; chmod +x tool");
    project.sh("git config core.fileMode false; chmod +x n; chmod -x tool");
    project.passes("touch new; git add --chmod=+x new; git commit -qm New; echo more | tee -a n tool; chmod +x script", "true");
    let made = project.does("apply --branch b --json").exits(0).json();
    assert_eq!(made["checked"], true);
    assert_eq!(
        project.sh("git diff --name-only HEAD b; git diff --summary HEAD b"),
        "n\nnew\nscript\ntool\n create mode 100755 new\n mode change 100644 => 100755 script\n"
    );
}

#[test]
fn a_patch_of_a_filtered_file_comes_with_a_warning() {
    let project = Project::numbered("mkdir d; echo '*.sec filter=crypt' > d/.gitattributes");
    project.sh("git config filter.crypt.clean cat; git config filter.crypt.smudge cat");
    for (path, warns) in [("d/a.sec", true), ("a.sec", false)] {
        stage(&project, &format!("echo clear > {path}"));
        let patch = project.does("diff --patch").exits(0);
        assert_eq!(patch.stderr.contains("skip your filter"), warns);
    }
}

#[test]
fn the_branch_of_a_subfolder_that_has_moved_starts_where_it_is_now() {
    let project = Project::numbered("mkdir sub; mv n sub");
    let run = staged(
        &project,
        &["--workspace", "sub", "--json"],
        "echo agent >> n",
    )
    .exits(0);
    project.sh("git mv sub moved; git commit -qm Move");
    let id = run.json()["report"]["changes"]["id"].take();
    let words = format!(
        "apply {} --workspace moved --branch b",
        id.as_str().unwrap()
    );
    project.does(&words).exits(0);
    assert_eq!(project.sh("git diff --name-status HEAD b"), "M\tmoved/n\n");
}

#[test]
fn no_lost_edit_the_branch_of_a_subfolder_undoes_no_later_commit() {
    for is_known in [true, false] {
        let project = Project::numbered("mkdir sub; mv n sub");
        staged(&project, &["--workspace", "sub"], "sed -i 1s/.*/agent/ n").exits(0);
        project.sh("sed -i 100s/.*/mine/ sub/n; git commit -qam Mine");
        let mut branch = project.does("apply --branch b");
        branch.current_dir(project.workspace.join("sub"));
        if is_known {
            branch.exits(0);
            let merged = project.sh("git merge -q --no-edit b >&2; sed -n '1p;100p' sub/n");
            assert_eq!(merged, "agent\nmine\n");
        } else {
            let plans = format!("{}/stages/*/plan.json", state(&project).display());
            project.sh(&format!("sed -i s/outer_head/unread/ {plans}"));
            branch.exits(125).says("could undo");
        }
    }
}

#[test]
fn landed_is_checked_a_branch_without_the_operators_drafts_says_so() {
    let project = Project::numbered("");
    project.sh("echo draft > draft; echo mine >> n");
    project
        .agent([shell("echo new > a"), verdict(true)], "false")
        .exits(1);
    project
        .does("apply --branch b")
        .exits(125)
        .says("did not pass");
    project.passes("echo new > a", "test -e draft");
    let made = project.does("apply --branch b --json").exits(0);
    let made = made.says("not the tree that was checked").json();
    assert_eq!(
        (&made["checked"], &made["unchecked"]),
        (&json!(false), &json!(["draft", "n"]))
    );
    assert_eq!(project.sh("git diff --name-only HEAD b"), "a\n");
}

#[test]
fn landed_is_checked_forged_and_malformed_objects_never_arrive() {
    let commit = "commit() { git update-ref HEAD $(printf 'tree %s\\nparent %s\\n%b\\n\\nMine\\n' $1 $(git rev-parse HEAD) \"$2\" | git hash-object -w -t commit --literally --stdin); }
        who='author A <a@example.invalid> 1 +0000\\ncommitter A <a@example.invalid> 1 +0000'; echo good > a; git add a";
    for (script, kept) in [
        // The object that the commit names has other bytes.
        (
            "git commit -qm Mine; at() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }; cp -f $(at $(echo evil | git hash-object -w --stdin)) $(at $(git rev-parse :a))",
            1,
        ),
        ("commit $(git write-tree) 'author nobody'", 0),
        (
            "git config -f .gitmodules submodule.s.url -x; git add -A; git commit -qm Mine; rm .gitmodules",
            0,
        ),
        (
            "commit $(printf '100644 blob %s\\t.GIT\\n100644 blob %s\\t..\\n' $(git rev-parse :a :a) | git mktree) \"$who\"",
            1,
        ),
        (
            "git commit -qm Mine; rm -r .git/objects; mkfifo .git/objects",
            0,
        ),
        (
            "git commit -qm Mine; git config core.fsmonitor 'touch ../outside/ran'; echo junk > .git/objects/pack/x.pack",
            0,
        ),
    ] {
        let project = Project::numbered("");
        stage(
            &project,
            &format!("set -e; {commit}; mkdir -p .git/objects/pack; {script}"),
        );
        let made = project.does("apply --branch b --json").exits(0);
        assert_eq!(made.json()["kept_commits"], kept, "{script}");
        assert_eq!(made.stderr.contains("not kept"), kept == 0, "{script}");
        assert_eq!(made.stderr.contains("- .GIT\n"), script.contains(".GIT"));
        objects(&project);
        assert_eq!(
            project.sh("git ls-tree --name-only b; git show b:a; ls ../outside"),
            "a\nn\ngood\n"
        );
    }
}

#[test]
fn a_branch_stores_files_as_git_would_and_runs_no_hook() {
    let project = Project::numbered(
        "git init -q; git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
        printf '*.up filter=up\\n*.txt eol=crlf\\n' > .gitattributes; printf 'a\\r\\n' > old.txt; mkdir sub; echo x > sub/x",
    );
    project.sh("cd .git/hooks; printf '#!/bin/sh\\nexit 1\\n' > reference-transaction; chmod +x reference-transaction");
    stage(&project, "echo quiet > a.up; printf 'b\\r\\n' > b.txt");
    for name in ["a..b", "HEAD", "--branch=-x"] {
        let words = if name.starts_with('-') {
            name.to_owned()
        } else {
            format!("--branch {name}")
        };
        project
            .does(&format!("apply {words}"))
            .exits(125)
            .says("cannot name a branch");
    }
    assert_eq!(
        project.does("apply --branch b --json").exits(0).json()["checked"],
        true
    );
    assert_eq!(
        project.sh("git cat-file blob b:a.up; git cat-file blob b:b.txt"),
        "QUIET\nb\n"
    );

    let sub = project.workspace.join("sub");
    staged(&project, &["--workspace", "."], "echo y > x")
        .current_dir(&sub)
        .exits(0);
    project
        .does("apply --branch part")
        .current_dir(&sub)
        .exits(0);
    assert_eq!(project.sh("git diff --name-only HEAD part"), "sub/x\n");
}

#[test]
fn commits_that_a_plain_apply_leaves_are_mentioned_and_can_still_be_kept() {
    let project = Project::new();
    project.write(
        "../home/.gitconfig",
        "[user]\nname = Test\nemail = test@example.invalid\n",
    );
    stage(&project, "touch a");
    project
        .does("apply --branch b")
        .exits(125)
        .says("no git repository");

    project.sh("git init -qb main");
    stage(
        &project,
        "for n in 1 2; do echo $n > a; git add a; git commit -qm $n; done",
    );
    project
        .does("apply")
        .exits(0)
        .says("made 2 commits")
        .says("--branch NAME");
    project
        .does("apply --branch main")
        .exits(125)
        .says("already");
    project.does("apply --branch b").exits(0);
    assert_eq!(project.sh("git log --format=%s b"), "2\n1\n");
}

#[test]
fn commits_that_an_older_version_never_read_are_searched_or_not_kept() {
    for (flags, kept) in [(&[][..], 1), (&["--secret", "TOKEN"], 0)] {
        let project = Project::numbered("");
        staged(&project, flags, "echo new > n; git commit -qam Mine")
            .env("TOKEN", SECRET)
            .exits(0);
        project.sh(&format!(
            r#"cd {}/stages/*/; rm commits.*; sed -i 's/,"has_commits":true//; s/,"commits":1//' candidate.json"#,
            crate::staged_recovery::state(&project).display()
        ));
        let made = project.does("apply --branch b --json").exits(0);
        assert_eq!(made.json()["kept_commits"], kept);
        assert_eq!(made.stderr.contains("cannot be searched"), kept == 0);
        assert_eq!(project.sh("git show b:n"), "new\n");
    }
}

#[test]
fn landed_is_checked_no_commit_holds_a_filtered_file_in_the_clear() {
    let project = Project::numbered(
        "git init -q; git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
        echo 'vault filter=up' > .gitattributes; echo clear-text > vault",
    );
    let script = "echo more >> vault; git -c filter.up.clean=cat commit -qam one; touch x";
    project
        .agent([shell(script), verdict(true)], "true")
        .exits(0);
    let made = project.does("apply --branch one --json").exits(0).json();
    assert_eq!(
        (&made["left_out"], &made["kept_commits"]),
        (&json!(["vault"]), &json!(1))
    );
    assert_eq!(
        project.sh("git cat-file -p one:vault"),
        "CLEAR-TEXT\nMORE\n"
    );

    let script = "mv vault moved; echo 'moved filter=up' > .gitattributes";
    project
        .agent([shell(script), verdict(true)], "true")
        .exits(0);
    project
        .does("apply --branch two")
        .exits(125)
        .says("unfiltered");
    project.does("apply --path .gitattributes").exits(0);
    project.does("apply --branch two").exits(0);
    assert!(!objects(&project).contains("clear-text"));
}

#[test]
fn prune_keeps_work_with_an_edit_that_has_not_landed() {
    let project = Project::numbered("echo rules > AGENTS.md");
    let kept = || {
        project.does("prune").exits(0);
        project.does("diff").output().unwrap().status.success()
    };
    project
        .agent(
            [shell("echo more >> AGENTS.md; touch x"), verdict(true)],
            "true",
        )
        .exits(0);
    for landing in ["apply --branch one", "apply"] {
        project.does(landing).exits(0);
        assert!(kept(), "{landing}");
    }
    project.write("AGENTS.md", "mine\n");
    project
        .does("apply --path AGENTS.md")
        .exits(125)
        .says("by hand");
    project.write("AGENTS.md", "rules\n");
    project.does("apply --path AGENTS.md").exits(0);
    assert!(!kept());

    project.sh("git init -q lib; cd lib; touch l; git add l; git -c user.name=a -c user.email=a@example.invalid commit -qm l");
    project
        .agent([shell("echo 2 >> lib/l; touch y"), verdict(true)], "true")
        .exits(0);
    project.does("apply --branch two").exits(0);
    assert!(kept());
}

#[test]
fn a_withheld_edit_that_a_merge_left_in_conflict_is_not_taken() {
    let project = Project::numbered("echo rules > AGENTS.md");
    let script = "grep -q mine n || echo agent >> AGENTS.md; echo agent > n";
    project
        .agent([shell(script), verdict(true)], "true")
        .exits(0);
    project.sh("echo mine | tee n >> AGENTS.md");
    project.does("apply --merge").exits(1);
    project.does("agent --continue").exits(0);
    project
        .does("apply --path AGENTS.md")
        .exits(125)
        .says("markers");
    assert_eq!(project.read("AGENTS.md").unwrap(), "rules\nmine\n");
}

#[test]
fn a_mission_becomes_a_branch_once_it_has_closed() {
    let work = shell("echo right > answer.txt; git commit -qam Correct; echo more > notes");
    let project = Project::with_plan(&plan_with("worker", [work, submit(true, &[])]));
    project.commit();
    project.start_mission().exits(0);
    project.mission("advance").output().unwrap();
    project
        .does("apply --branch b")
        .exits(125)
        .says("has not closed");
    project.mission("close").exits(0);
    assert_eq!(
        project.does("apply --branch b --json").exits(0).json()["checked"],
        true
    );
    assert_eq!(
        project.sh("git log --format=%s b"),
        "Correct the answer\nCorrect\nstart\n"
    );
}

#[test]
fn the_operators_own_commits_stay_as_they_are_unless_they_change_a_withheld_path() {
    for (theirs, is_kept) in [("up", true), ("AGENTS.md", false)] {
        let project = Project::numbered("echo rules > AGENTS.md");
        // Its signature and its parent, which is not the staged commit, would both be lost in a copy.
        project.sh(&format!(
            "git checkout -qb up; echo theirs > {theirs}; git add .; git commit -qm Theirs
             git reset -q --hard $(git cat-file commit HEAD | sed '/^committer/a gpgsig decoy' | git hash-object -wt commit --stdin)
             git checkout -q -; touch mine; git add .; git commit -qm Mine"
        ));
        stage(
            &project,
            "git merge -q --no-edit up; touch work; git add .; git commit -qm Work",
        );
        let run = project.does("apply --branch b --json").exits(0);
        let made = run.json();
        assert_eq!(made["kept_commits"], 2);
        assert_eq!(
            project.does("apply --branch c --json").exits(0).json()["kept_commits"],
            2
        );
        assert_eq!(made["rewritten_commits"], usize::from(!is_kept));
        assert_eq!(run.stderr.contains("1 commit of yours"), !is_kept);
        assert_eq!(project.sh("git rev-list b..up").is_empty(), is_kept);
        assert_eq!(project.sh("git log --format=%s HEAD..b -- AGENTS.md"), "");
    }
}
