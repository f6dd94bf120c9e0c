//! Repositories of every shape, and the state that they are in.

use super::Checkout;

const TWO_FOLDERS: &str =
    "mkdir a b; echo x > a/x; echo y | tee b/y > b/z; git add .; git commit -qm folders";

#[test]
fn git_agrees_that_an_empty_git_folder_is_no_repository() {
    let mut checkout =
        Checkout::after("mkdir -p ~/plain/.git ~/plain/sub; echo SECRET > ~/plain/beside");
    checkout.project.workspace = checkout.project.home.join("plain/sub");
    assert_eq!(checkout.direct("cat ../beside || ls -A ..").stdout, "sub\n");
}

#[test]
fn pruning_inside_leaves_a_live_worktree_alone() {
    let mut checkout = Checkout::after("git worktree add -q ../one; git worktree add -q ../two");
    let all = "cd ~/app; find .git/worktrees | sort; git -C ../two status --short --branch";
    let before = checkout.outside(all);
    for workspace in ["app", "one"] {
        checkout.project.workspace = checkout.project.home.join(workspace);
        checkout.direct(
            "test -z \"$(git worktree prune -nv 2>&1)\"; git worktree prune; git -c gc.worktreePruneExpire=now gc -q; test ! -e ../two/README",
        );
        assert_eq!(checkout.outside(all), before);
    }
}

#[test]
fn a_hidden_file_in_a_split_index_lets_git_stash() {
    let checkout = Checkout::after(
        "echo SECRET > s; git add s; git commit -qm s; git update-index --split-index",
    );
    assert_eq!(
        checkout
            .run(
                &["--hide", "s"],
                "echo more >> README; git stash -q; git status --porcelain"
            )
            .stdout,
        ""
    );
    assert_eq!(
        checkout.outside("cat s; git stash show --name-only"),
        "SECRET\nREADME\n"
    );
}

#[test]
fn moving_a_sparse_checkout_is_no_change() {
    for form in ["--no-sparse-index", "--sparse-index"] {
        let checkout = Checkout::after(&format!("{TWO_FOLDERS}; git sparse-checkout set {form} a"));
        checkout
            .staged("git sparse-checkout set b; test ! -e a/x -a -e b/y")
            .says("0 changes");
        checkout
            .staged("git sparse-checkout set b; echo Y > b/y; git commit -qam edit")
            .says("1 change");
        checkout.apply();
        assert_eq!(checkout.outside("cat a/x b/*"), "x\nY\n");
        checkout.staged("rm a/x; git add -A a").says("1 change");
    }
}

#[test]
fn an_ignored_file_that_the_stage_tracks_is_a_change() {
    let checkout = Checkout::after(
        "printf '*.log\\nbuild\\n' > .gitignore; mkdir d build; echo kept > d/t.log; git add -f .gitignore d; git commit -qm log",
    );
    checkout
        .staged("touch build/x; git add -f build/x")
        .says("withheld")
        .says("build/x");
    checkout.staged("git mv d e; echo noise > e/other.log; mkdir new.log; echo one > new.log/a; echo two > new.log/b; git add -f new.log/a");
    checkout.apply();
    assert_eq!(
        checkout.outside("test ! -e d; cat e/* new.log/*"),
        "kept\none\n"
    );
}

#[test]
fn a_reftable_repository_and_its_linked_worktree_are_staged() {
    let mut checkout = Checkout::new();
    if checkout
        .outside("git init -q --ref-format=reftable ~/probe || echo old")
        .contains("old")
    {
        return crate::host::lacks("a git with reftable");
    }
    checkout.outside(
        "rm -rf .git; git init -q -b main --ref-format=reftable; git add .; git commit -qm first; git tag -am one v1
         for n in 1 2; do echo $n >> README; git stash -q; done
         git worktree add -q ../linked; cd ../linked; GIT_REFLOG_ACTION='pull https://TOKEN@host.invalid' git commit -qm second --allow-empty",
    );
    let state =
        "git status --short --branch; git for-each-ref; git stash list; git log -g --format=%H";
    for workspace in ["app", "linked"] {
        checkout.project.workspace = checkout.project.home.join(workspace);
        let run = checkout.staged(&format!(
            "{state}; git commit -qm inside --allow-empty; git reflog --all | grep TOKEN || true"
        ));
        assert_eq!(run.stdout, checkout.outside(state));
    }
}

#[test]
fn a_sparse_submodule_works_as_the_workspace() {
    let mut checkout = Checkout::after(&format!(
        "{TWO_FOLDERS}; git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git -C lib sparse-checkout set a"
    ));
    checkout.project.workspace.push("lib");
    let state =
        "git status --porcelain; git sparse-checkout list; git commit -qm inside --allow-empty";
    assert_eq!(checkout.staged(state).stdout, "a\n");
    assert_eq!(checkout.direct(state).stdout, "a\n");
}

#[test]
fn the_operators_safe_folders_and_identity_variables_hold() {
    let mut checkout =
        Checkout::after("printf '[safe]\\ndirectory = %s\\n' \"$PWD\" > ~/.gitconfig");
    let variables = [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
    ];
    checkout.variables.extend(
        variables
            .into_iter()
            .zip(["A", "a@example.invalid", "C", "c@example.invalid"].map(String::from)),
    );
    let commit = "GIT_TEST_ASSUME_DIFFERENT_OWNER=1 git commit -qm inside --allow-empty; git log -1 --format='%an %ae %cn %ce'";
    for flags in [&[][..], &["--staged"]] {
        assert_eq!(
            checkout.run(flags, commit).stdout,
            "A a@example.invalid C c@example.invalid\n"
        );
    }
}

#[test]
fn a_stage_keeps_remotes_rewrites_and_a_bisect() {
    let checkout = Checkout::after(
        "git remote add one ssh://git@host.invalid/r; git remote add two near:r; git remote add three far:r
         git config url.https://near.invalid/.insteadOf near:; git config --global url.ssh://git@far.invalid/.insteadOf far:
         for n in 1 2 3 4; do git commit -qm $n --allow-empty; done; git bisect start HEAD HEAD~4",
    );
    let state = "git remote -v; git bisect log; git bisect good; git bisect reset; git branch --show-current";
    assert_eq!(checkout.staged(state).stdout, checkout.outside(state));
}

#[test]
fn work_that_a_sparse_checkout_leaves_out_is_named_and_deletes_nothing() {
    for form in ["--no-sparse-index", "--sparse-index"] {
        let checkout = Checkout::after(&format!(
            "{TWO_FOLDERS}; git sparse-checkout set {form} a; echo mine > a/untracked"
        ));
        let script = "git sparse-checkout add b; echo edit | tee a/x a/new > b/y; git rm -q b/z; git add .; git commit -qm edit; git sparse-checkout set c";
        let run = checkout.staged(script);
        for path in ["a/x", "a/new", "a/untracked", "b/y", "b/z"] {
            run.says(&format!("{path}: changed only in the stage's git"));
        }
        run.says("0 changes");
        checkout
            .staged(
                "echo edit > a/x; git commit -qam edit; git sparse-checkout set --sparse-index b",
            )
            .says("a/x: changed only");
        checkout
            .staged("git rm -q a/x; git commit -qm gone; git sparse-checkout set b")
            .says("1 change");
    }
}
