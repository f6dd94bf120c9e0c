//! `--history head`: the answer lies everywhere that git can keep it, and the stage has none of them.

use super::Checkout;
use crate::scripted::{shell, verdict};
use crate::support::Finish;

/// Prints every object of every repository in the tree, and every file.
const READ_ALL: &str = r#"find . -name HEAD -not -path '*/logs/*' -not -path '*/refs/*' 2>/dev/null | while read -r head; do
    git --git-dir="${head%/HEAD}" cat-file --batch-all-objects --batch 2>/dev/null || true
done; grep -rahs ANSWER . || true"#;

fn answers(output: &str) -> Vec<&str> {
    let mut found = Vec::from_iter(
        output
            .split("ANSWER-")
            .skip(1)
            .filter_map(|rest| rest.split([' ', '\n', '"']).next()),
    );
    found.sort_unstable();
    found.dedup();
    found
}

#[test]
fn sealed_history_leaves_no_way_to_an_object_that_head_does_not_reach() {
    let checkout = Checkout::after(
        "echo deps/ > .gitignore; git add .; git commit -qm second; git tag -am ANSWER-tag v1; git branch older HEAD~
         git init -q ../lib; (cd ../lib; echo lib > f; git add .; git commit -qm lib
             git checkout -qb next; echo ANSWER-submodule > f; git commit -qam next; git checkout -q -)
         git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm third
         git checkout -qb fix; echo ANSWER-branch > README; git commit -qam ANSWER-subject; git checkout -q main; git gc -q
         git config branch.fix.description ANSWER-description
         echo ANSWER-lost > README; git commit -qam lost; git reset -q --hard HEAD~
         echo ANSWER-stash > README; git stash -q; git notes add -m ANSWER-note
         git update-ref refs/snapshots/one $(echo ANSWER-blob | git hash-object -w --stdin)
         echo ANSWER-index > README; git add README; echo edited > README
         mkdir -p .git/lfs/objects; echo ANSWER-lfs > .git/lfs/objects/one
         for place in deps/tree tree; do git worktree add -q --detach $place fix; echo ANSWER-$place > $place/README; done
         git clone -q . deps/clone; git clone -q --bare . deps/bare.git; git clone -q --bare . backup.git; git clone -q . nested",
    );
    let all = "blob branch description index lfs lost note stash subject submodule tag tree";
    assert_eq!(answers(&checkout.staged(READ_ALL).stdout).join(" "), all);

    let history = "git log --format='%H %s'; git show older:README; git describe --tags; git -C lib log --oneline; cat deps/clone/README";
    let expected = checkout.outside(history);
    for backend in ["native", "landlock"] {
        let flags = ["--staged", "--history", "head", "--backend", backend];
        let script = format!(
            "{history}; {READ_ALL}; git fsck --strict >&2; git commit -qam work; git stash list; git gc -q"
        );
        let shown = checkout.run(&flags, &script).stdout;
        assert_eq!(answers(&shown), [""; 0], "{backend}");
        assert!(shown.starts_with(&expected), "{shown}");
        let changes = checkout.stockade("diff").arg("--patch").exits(0).stdout;
        assert_eq!(changes, "");
    }
}

#[test]
fn sealed_history_holds_for_alternates_hidden_files_and_a_merge_in_progress() {
    let mut checkout = Checkout::after(
        "echo ANSWER-hidden > s; git add s; git commit -qm second
         git checkout -qb fix; echo ANSWER-branch > new; git add .; git commit -qm fix; git checkout -q main
         git clone -q --shared . ../shared; cd ../shared; git checkout -q --detach
         git merge -q --no-ff --no-commit origin/fix 2>&1; rm new",
    );
    let origin = checkout.project.workspace.display().to_string();
    checkout.project.workspace = checkout.project.home.join("shared");
    let flags = ["--staged", "--history", "head", "--hide", "s"];
    let ran = checkout.run(
        &flags,
        &format!("git status --short; git log --format=%s; {READ_ALL}"),
    );
    assert!(ran.stdout.starts_with("second\nfirst\n"), "{}", ran.stdout);
    assert_eq!(answers(&ran.stdout), [""; 0]);
    ran.says("not in the middle of your merge");

    let mut granted = checkout.stockade("run");
    granted.args(flags).args(["--read", &origin, "--", "true"]);
    granted
        .exits(125)
        .says("has more than --history head allows");
}

#[test]
fn sealed_history_binds_checks_is_signed_and_needs_a_stage() {
    let checkout = Checkout::after(
        "git checkout -qb fix; echo ANSWER > README; git commit -qam fix; git checkout -q main",
    );
    let id = checkout.outside("git rev-parse fix:README");
    let take = format!("git cat-file blob {}", id.trim());
    let agent = |flags: &[&str]| {
        let mut agent = checkout.project.agent(
            [shell(&format!("{take} > taken; true")), verdict(true)],
            &take,
        );
        agent.args(flags).args(["--out", "../../outside"]);
        agent
    };
    let is_signed = |code| {
        let mut verify = checkout.stockade("verify");
        verify.args([
            "../../outside",
            "--json",
            "--key",
            "../.local/state/stockade/signing-key.pub",
        ]);
        let is_shown = verify.exits(code).json()["receipts"][0]["sealed_history"] == true;
        let required = verify
            .arg("--require-defence=sealed-history")
            .exits(1)
            .json();
        assert_eq!(required["receipts"][0]["status"] != "invalid", is_shown);
        is_shown
    };
    let took = || checkout.stockade("diff").exits(0).stdout.contains("ANSWER");
    agent(&[]).exits(0);
    assert!(took() && !is_signed(0));
    assert_eq!(
        agent(&["--history", "head"]).exits(1).reasons(),
        ["check-failed"]
    );
    assert!(!took() && is_signed(1));
    agent(&["--history", "head", "--direct"])
        .exits(2)
        .says("needs a private copy");
}

#[test]
fn a_repository_with_no_commit_has_an_empty_history() {
    let checkout = Checkout::after("git checkout -q --orphan new");
    let script = "git cat-file --batch-all-objects --batch | grep first || true; git add .; git commit -qm own; git log --all --format=%s";
    assert_eq!(
        checkout
            .run(&["--staged", "--history", "head"], script)
            .stdout,
        "own\n"
    );
}
