//! `apply --merge`, `apply --path`, and a project that has changed or moved since staging.

use std::process::Command;

use serde_json::json;

use crate::mission::{plan_with, submit};
use crate::scripted::{shell, verdict};
use crate::staged_recovery::{stage, state};
use crate::support::{Finish, Finished, Project, STOCKADE};

const KEY: &str = "../home/.local/state/stockade/signing-key.pub";

impl Project {
    /// `stockade` with words that need no quotes.
    pub(crate) fn does(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = self.stockade(words.next().unwrap());
        command.args(words);
        command
    }

    /// A repository whose file `n` has the lines 1 to 100.
    pub(crate) fn numbered(more: &str) -> Self {
        let project = Self::new();
        project.sh(&format!("seq 100 > n; {more}"));
        project.commit();
        project
    }

    /// The id of a run that passes `check` after `script`.
    #[track_caller]
    pub(crate) fn passes(&self, script: &str, check: &str) -> String {
        let steps = [shell(&format!("set -e; {script}")), verdict(true)];
        id(&self.agent(steps, check).exits(0))
    }

    /// Every file of the checkout but git's, with its content.
    pub(crate) fn contents(&self) -> String {
        self.sh("find . -name .git -prune -o -type f -print | sort | xargs -r sha256sum")
    }

    #[track_caller]
    fn verifies(&self, receipt: &serde_json::Value) {
        let receipt = receipt.as_str().unwrap();
        self.does(&format!("verify {receipt} --key {KEY} --tree ."))
            .exits(0);
    }
}

fn id(run: &Finished) -> String {
    run.json()["id"].as_str().unwrap().to_owned()
}

#[test]
fn landed_is_checked_a_merge_is_offered_checked_and_signed() {
    let project = Project::numbered("echo gone > gone");
    project.passes(
        "sed -i 1s/.*/agent/ n; rm gone; umask 077; mkdir d; echo new > d/new",
        "grep -x agent n",
    );
    project.sh("sed -i 100s/.*/mine/ n; chmod +x n; echo draft > draft");
    project.does("apply").exits(125).says("--merge");

    let merged = project.does("apply --merge --json").exits(0);
    let merged = merged.says("checking `grep -x agent n`").json();
    assert_eq!(merged["applied"]["checked"], true);
    assert_eq!(
        project.sh("sed -n '1p;50p;100p' n; ls; stat -c %a n d d/new"),
        "agent\n50\nmine\nd\ndraft\nn\n755\n700\n600\n"
    );
    project.verifies(&merged["receipt"]);
    let listed = project.does("list --json").exits(0).json();
    assert_eq!(listed["stages"].as_array().unwrap().len(), 1);
    assert_eq!(listed["stages"][0]["status"], "applied");
    project
        .does("apply --merge")
        .exits(125)
        .says("applied already");
}

#[test]
fn landed_is_checked_a_merged_tree_that_fails_is_not_written() {
    let project = Project::numbered("echo old > name; echo old > caller");
    // The two edits are in different files, and only together are they wrong.
    let check = "sh -c 'for f in caller*; do cmp name $f || exit 1; done'";
    let id = project.passes("for f in name caller*; do echo new > $f; done", check);
    project.sh("echo old > caller2");
    let before = project.contents();
    let failed = project.does("apply --merge --json").exits(1);
    assert_eq!(failed.says("did not pass").reasons(), ["check-failed"]);
    assert_eq!(project.contents(), before);
    assert_eq!(
        project.does("list --json").exits(0).json()["stages"][0]["status"],
        "passed"
    );

    let mended = project
        .does(&format!("agent --continue {id} --json"))
        .exits(0);
    project.does(&format!("apply {id}")).exits(0);
    assert_eq!(project.sh("cat name caller caller2"), "new\nnew\nnew\n");
    project.verifies(&mended.json()["receipt"]);
}

#[test]
fn landed_is_checked_a_merge_has_the_hidden_tests_and_a_set_up_of_its_own() {
    let project = Project::numbered("echo deps > .gitignore; echo 1 > lock");
    project.write(
        "../outside/held.sh",
        "cmp lock deps/lock && ! grep -x bad n\n",
    );
    project
        .agent(
            [shell("sed -i 1s/.*/agent/ n"), verdict(true)],
            "sh held.sh",
        )
        .args(["--check-file", "../outside/held.sh=held.sh"])
        .args(["--setup", "sh -c 'mkdir deps; cp lock deps'"])
        .exits(0);
    project.sh("rm ../outside/held.sh; echo 2 > lock; echo bad >> n");
    project.does("apply --merge").exits(1);
    project.sh("sed -i s/bad/good/ n");
    project.does("apply --merge").exits(0);
    assert_eq!(project.sh("sed -n '1p;$p' n; ls"), "agent\ngood\nlock\nn\n");
}

#[test]
fn landed_is_checked_only_checks_or_the_operators_word_let_a_merge_land() {
    let project = Project::numbered("");
    project
        .agent([shell("sed -i 1s/.*/agent/ n"), verdict(true)], "false")
        .exits(1);
    project.sh("echo mine >> n");
    project
        .does("apply --merge")
        .exits(125)
        .says("did not pass");

    stage(&project, "sed -i 2s/.*/command/ n");
    project.sh("echo more >> n");
    project
        .does("apply --merge")
        .exits(125)
        .says("no check to run");
    let merged = project.does("apply --merge --unpassed --json").exits(0);
    assert_eq!(
        merged.says("no check has seen").json()["applied"]["checked"],
        false
    );
    assert_eq!(project.sh("sed -n '1,2p;$p' n"), "1\ncommand\nmore\n");
}

#[test]
fn a_conflict_writes_nothing_and_the_next_turn_resolves_it() {
    let project = Project::numbered("printf 'a\\0' > blob; echo x > doomed");
    let first = "sed -i 1s/.*/agent/ n; printf 'b\\0' > blob; rm doomed; mkdir d; echo agent > d/f; echo rules > AGENTS.md";
    // It needs three turns: the second leaves the conflicts as they are.
    let script = format!(
        "if [ -e ~/second ]; then sed -i '/^[<=>]/d' n; rm -r blob~staged d~staged; \
         elif [ -e ~/first ]; then cat n blob~staged d~staged/f doomed; touch ~/second; else {first}; touch ~/first; fi"
    );
    let id = project.passes(&script, "grep -x agent n");
    project.sh("sed -i 1s/.*/mine/ n; printf 'c\\0' > blob; echo y > doomed; echo mine > d");
    let before = project.contents();
    let merged = project.does("apply --merge --json").exits(1);
    merged.says(&format!("stockade agent --continue {id}"));
    assert_eq!(
        crate::mission::field(&merged.json()["conflicts"], "path"),
        ["doomed", "blob", "n", "d/f"]
    );
    assert_eq!(project.contents(), before);

    let unresolved = project
        .does("agent --continue --json")
        .args(crate::scripted::OUT)
        .exits(3);
    unresolved.says("conflicts of a merge are still there: blob~staged, n, d~staged/f");
    assert!(
        !unresolved.stderr.contains("  ! ") && project.trace().contains("n has conflict markers")
    );
    assert_eq!(project.contents(), before);
    project.does("agent --continue").exits(0);
    project
        .does(&format!("apply {id} --path . --path AGENTS.md"))
        .exits(0);
    assert_eq!(
        project.sh("head -3 n; cat blob doomed d AGENTS.md"),
        "mine\nagent\n2\nc\0y\nmine\nrules\n"
    );
}

#[test]
fn a_file_that_you_deleted_is_called_so_and_comes_back_with_its_mode() {
    let project = Project::numbered("echo a > tool; chmod 644 n; chmod 755 tool");
    let script = "if [ -e n~staged ]; then mv n~staged n; mv tool~staged tool; else echo b | tee -a n tool; fi";
    project.passes(script, "true");
    project.sh("git rm -q n tool; git commit -qm gone");
    let merged = project.does("apply --merge").exits(1);
    merged.says("tool: gone from the checkout, and changed");
    project.does("agent --continue").exits(0);
    project.does("apply").exits(0);
    assert_eq!(project.sh("stat -c %a n tool"), "644\n755\n");
}

#[test]
fn names_with_no_room_for_an_ending_are_conflicts_like_any_other() {
    let long = "\u{9577}".repeat(84);
    let project = Project::numbered(&format!("echo a | tee {long}1 {long}2"));
    let script = format!(
        "if ls *~staged; then cat *~staged | sort > both; rm *~staged; else echo 1 > {long}1; echo 2 > {long}2; fi"
    );
    project.passes(&script, "true");
    project.sh(&format!("git rm -q {long}?; git commit -qm gone"));
    project
        .does("apply --merge")
        .exits(1)
        .says("gone from the checkout");
    project.does("agent --continue").exits(0);
    project.does("apply").exits(0);
    assert_eq!(project.sh("cat both"), "1\n2\n");
}

#[test]
fn a_patch_for_more_than_the_current_folder_gets_a_warning() {
    let project = Project::numbered("mkdir d; echo a > d/a");
    let patch = |folder| {
        let mut diff = project.does("diff --patch");
        diff.current_dir(project.workspace.join(folder)).exits(0)
    };
    stage(&project, "echo b > d/a");
    assert_eq!(patch("d").stderr, "");
    stage(&project, "echo b | tee n d/a");
    patch("d").says("`git apply` would skip n ");
    assert_eq!(patch(".").stderr, "");
}

#[test]
fn a_move_keeps_your_mode_and_conflicts_with_your_removal_or_another_move() {
    for (theirs, ours, mode) in [
        ("mv n c", "chmod 755 n", Some("755\n")),
        ("mv n c", "chmod 600 n; echo mine >> n", Some("600\n")),
        ("mv n c", "chmod 600 n; touch other", Some("600\n")),
        ("mv n c", "mv n c; chmod 755 c", Some("755\n")),
        ("mv n c; chmod 755 c", "chmod 755 n", Some("755\n")),
        ("rm n", "mv n c", None),
        ("mv n c", "rm n", None),
        ("mv n c", "mv n d", None),
        ("mv n c", "rm n; mkdir n; echo a > n/f", None),
        ("echo b >> n", "mv n AGENTS.md", None),
    ] {
        let project = Project::numbered("");
        project.passes(theirs, "true");
        project.sh(ours);
        let merged = project.does("apply --merge").exits(mode.map_or(1, |_| 0));
        match mode {
            Some(mode) => assert_eq!(project.sh("stat -c %a c"), mode),
            None => drop(merged.says("in the staged work")),
        }
    }
}

#[test]
fn a_merge_follows_moved_files_and_keeps_any_bytes() {
    let project = Project::numbered("seq 200 > m; printf 'a\\r\\n\\351\\r\\n\\r\\nz' > odd");
    project.passes(
        "sed -i 1s/.*/agent/ n; mv m theirs; sed -i s/a/A/ odd",
        "true",
    );
    project.sh("mv n ours; echo mine >> m; sed -i s/z/Z/ odd");
    project.does("apply --merge").exits(0);
    assert_eq!(
        project.sh("ls; head -1 ours; tail -1 theirs"),
        "odd\nours\ntheirs\nagent\nmine\n"
    );
    assert_eq!(
        std::fs::read(project.workspace.join("odd")).unwrap(),
        b"A\r\n\xe9\r\n\r\nZ"
    );
}

#[test]
fn landed_is_checked_a_receipt_covers_an_ignored_file_that_the_work_adds() {
    let project = Project::numbered("printf 'added\\nmade/\\n.envrc\\n' > .gitignore");
    project.write(".envrc", "mine\n");
    let script = "mkdir made; echo agent | tee added made/kept made/other .envrc; git add -f added made/kept .envrc";
    let run = project
        .agent([shell(script), verdict(true)], "true")
        .exits(0);
    let receipt = run.json()["receipt"].take();
    let verify = format!("verify {} --key {KEY}", receipt.as_str().unwrap());
    project.write("added", "mine\n");
    project
        .does(&format!("{verify} --require-start ."))
        .exits(0);
    project.sh("rm added");
    project.does("apply").exits(0).says("applied 2 changes");
    project.verifies(&run.json()["receipt"]);
    project.write("added", "changed\n");
    project.does(&format!("{verify} --tree .")).exits(1);
}

#[test]
fn an_output_folder_among_the_source_gets_a_warning() {
    let project = Project::numbered("printf 'ignored\\n*.json\\n' > .gitignore");
    let warns = |out: &str| {
        let mut agent = project.agent([shell("echo more >> n"), verdict(true)], "true");
        let run = agent.args(["--out", out]).exits(0);
        run.stderr.contains("will not match the receipt")
    };
    assert!(!warns("ignored"));
    project.does("apply").exits(0);
    project.verifies(&json!("ignored"));
    assert!(warns("out"));
}

#[test]
fn no_lost_edit_a_merge_replaces_no_ignored_file() {
    let project = Project::numbered("");
    project.passes("echo agent > local", "true");
    project.sh("echo local > .gitignore; echo mine > local");
    project
        .does("apply --merge")
        .exits(1)
        .says("local: it cannot be merged")
        .says("git ignores");
    assert_eq!(project.read("local").unwrap(), "mine\n");
    project.sh("rm local");
    project.does("apply --merge").exits(0);
    assert_eq!(project.read("local").unwrap(), "agent\n");
}

#[test]
fn landed_is_checked_a_mission_merges_and_its_worker_resolves_a_conflict() {
    let fix = "sed -i '/^[<=>]/d; /^also/d; s/^wrong/right/' answer.txt";
    let plan = plan_with("worker", [shell(fix), submit(true, &[])]);
    let closed = || {
        let project = Project::started(&plan);
        project.mission("advance").output().unwrap();
        project.mission("close").exits(0);
        project
    };
    let project = closed();
    project.write("check.sh", "false\n");
    project.does("apply --merge").exits(1);
    project.write("check.sh", "grep right answer.txt\n");
    project.verifies(&project.does("apply --merge --json").exits(0).json()["receipt"]);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");

    let project = closed();
    project.write("answer.txt", "also wrong\nmine\n");
    project
        .does("apply --merge")
        .exits(1)
        .says("stockade mission advance");
    let advanced = project.mission("advance").output().unwrap();
    let said = String::from_utf8_lossy(&advanced.stderr);
    assert!(
        said.contains("running fix") && said.contains("running look"),
        "{said}"
    );
    project.does("apply").exits(125).says("has not closed");
    let receipt = project.mission("close").exits(0).json()["receipt"].take();
    project.does("apply").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "mine\nright\n");
    project.verifies(&receipt);
}

#[test]
fn landed_is_checked_a_part_says_that_it_was_not_checked_alone() {
    let project = Project::numbered("mkdir d; echo old > d/a; echo old > x");
    project.passes(
        "echo new | tee d/a d/b n; rm x; mkdir x; echo new > x/y",
        "true",
    );
    let before = project.contents();
    project
        .does("apply --path d --path typo")
        .exits(125)
        .says("changes nothing at typo");
    project
        .does("apply --path x/y")
        .exits(125)
        .says("would replace x");
    project
        .does("apply --path ../outside")
        .exits(2)
        .says("not in the workspace");
    assert_eq!(project.contents(), before);

    let part = project
        .does("apply --path a --json")
        .current_dir(project.workspace.join("d"))
        .exits(0);
    let part = part.says("not checked alone").json();
    assert_eq!(
        (&part["checked"], &part["remaining"]),
        (&json!(false), &json!(["d/b", "n", "x", "x/y"]))
    );
    assert_eq!(project.sh("git status --porcelain"), " M d/a\n");
    assert_eq!(
        project.does("apply --json").exits(0).json()["checked"],
        true
    );
    assert_eq!(project.sh("cat d/a d/b n x/y"), "new\n".repeat(4));
}

#[test]
fn a_withheld_edit_is_shown_and_taken_only_by_its_own_name() {
    let project = Project::numbered("echo old > AGENTS.md; echo decoy > private");
    let script = "echo better > AGENTS.md; mkdir .vscode; echo {} > .vscode/tasks.json; echo $TOKEN > CLAUDE.md; echo x > private; echo new > n";
    let mut run = crate::staged_recovery::staged(
        &project,
        &["--secret", "TOKEN", "--hide", "private"],
        script,
    );
    run.env("TOKEN", "decoy-value-123")
        .exits(0)
        .says("--path .vscode/tasks.json");
    let diff = project.does("diff").exits(0).stdout;
    assert!(
        diff.contains("-old\n+better\n") && !diff.contains("decoy"),
        "{diff}"
    );
    assert!(
        !project
            .does("diff --patch")
            .exits(0)
            .stdout
            .contains("better")
    );

    project
        .does("apply --path AGENTS.md")
        .exits(125)
        .says("did not pass");
    for (path, why) in [
        ("CLAUDE.md", "holds a secret"),
        ("private", "cannot be taken"),
        (".vscode", "own name"),
    ] {
        project
            .does(&format!("apply --unpassed --path {path}"))
            .exits(125)
            .says(why);
    }
    project.does("apply --unpassed --path .").exits(0);
    assert_eq!(project.sh("git status --porcelain"), " M n\n");

    let tamper = |text: &str| {
        project.sh(&format!(
            "echo {text} > $(echo {}/stages/*/work)/AGENTS.md",
            state(&project).display()
        ))
    };
    tamper("swapped");
    project
        .does("apply --unpassed --path AGENTS.md")
        .exits(125)
        .says("no longer the tree");
    tamper("better");
    project
        .does("apply --unpassed --path AGENTS.md")
        .exits(0)
        .says("taken by name");
    assert_eq!(
        project.sh("git status --porcelain; cat AGENTS.md"),
        " M AGENTS.md\n M n\nbetter\n"
    );
}

#[test]
fn git_merges_a_patch_three_ways() {
    for format in ["sha1", "sha256"] {
        let project = Project::numbered(&format!(
            "git init -q --object-format={format}; printf 'a\\0' > blob; echo x | tee gone tool; touch empty; ln -s n link"
        ));
        stage(
            &project,
            "sed -i 10s/.*/agent/ n; printf 'b\\0' > blob; rm gone empty; chmod +x tool; touch new; ln -sf blob link",
        );
        project.sh("sed -i 12s/.*/mine/ n; git commit -qam near");
        project.sh(&format!(
            "{STOCKADE} diff --patch > ../patch; ! git apply ../patch; git apply --3way ../patch"
        ));
        assert_eq!(
            project.sh("sed -n 10,12p n; cat link; git status --porcelain --no-renames"),
            "agent\n11\nmine\nb\0M  blob\nD  empty\nD  gone\nM  link\nM  n\nA  new\nM  tool\n"
        );
    }
}

#[test]
fn applies_at_once_each_wait_their_turn() {
    let project = Project::numbered("");
    let ids = Vec::from_iter((0..32).map(|n| {
        let store = stockade_changes::Store::open(state(&project)).unwrap();
        let mut stage = store.stage(&project.workspace, Default::default()).unwrap();
        std::fs::write(
            stage.mounts().unwrap().source.join(format!("f{n}")),
            "new\n",
        )
        .unwrap();
        stage.seal(&stockade_changes::NoSecrets).unwrap();
        stage.id().to_owned()
    }));
    std::thread::scope(|scope| {
        for id in &ids {
            scope.spawn(|| project.does("apply --unpassed").arg(&**id).exits(0));
        }
    });
    assert_eq!(project.sh("cat f*"), "new\n".repeat(32));
}

#[test]
fn an_apply_waits_for_whoever_is_looking_at_the_checkouts_journal() {
    let project = Project::numbered("");
    project.does("run --staged touch f1").exits(0);
    project.does("apply").exits(0);
    project.does("run --staged touch f2").exits(0);
    let mut journals = state(&project).join("journals").read_dir().unwrap();
    let lock = std::fs::File::open(journals.next().unwrap().unwrap().path().join("lock")).unwrap();
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| project.does("apply").exits(0));
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(project.sh("ls f*"), "f1\n");
        lock.unlock().unwrap();
    });
    assert_eq!(project.sh("ls f*"), "f1\nf2\n");
}

#[test]
fn landed_is_checked_merges_at_once_each_see_those_before() {
    let project = Project::numbered("");
    let check = "sh -c 'sleep 0.3; test $(ls f* | wc -l) = 1'";
    let ids = ["f1", "f2"].map(|name| project.passes(&format!("touch {name}"), check));
    project.write("mine", "");
    let merges = ids.map(|id| {
        project
            .does(&format!("apply --merge {id}"))
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    let mut codes = merges.map(|mut merge| merge.wait().unwrap().code());
    codes.sort_unstable();
    assert_eq!(codes, [Some(0), Some(1)]);
}

#[test]
fn work_follows_a_project_that_has_moved() {
    let mut project = Project::numbered("echo deps > .gitignore; mkdir deps; echo lib > deps/lib");
    let id = project.passes(
        "sed -i 1s/.*/agent/ n",
        "sh -c 'git log -1 && cat deps/lib'",
    );
    project.sh("mv ../workspace ../renamed");
    project.workspace.set_file_name("renamed");
    project
        .does("apply")
        .exits(125)
        .says(&format!("stockade apply {id}` --workspace ."));
    project
        .does(&format!("apply {id}"))
        .exits(125)
        .says("--workspace");
    project
        .does(&format!("apply {id} --workspace ../outside"))
        .exits(125)
        .says("no file of the project");

    project.sh("echo mine >> n");
    project
        .does(&format!("apply {id} --workspace ."))
        .exits(125)
        .says("--merge");
    project.does("check").exits(0);
    project.does("apply --merge").exits(0);
    assert_eq!(project.sh("sed -n '1p;$p' n"), "agent\nmine\n");
}

#[test]
fn landed_is_checked_a_merge_lets_no_withheld_edit_land_under_another_name() {
    let project = Project::numbered("echo rules > AGENTS.md; echo more > CLAUDE.md");
    project.passes(
        "echo planted | tee -a AGENTS.md CLAUDE.md; echo new > n",
        "true",
    );
    project.sh("mv AGENTS.md notes; rm CLAUDE.md");
    project.does("apply --merge").exits(0);
    assert_eq!(project.sh("ls; cat n notes"), "n\nnotes\nnew\nrules\n");
}
