//! What makes git run code.

use super::Checkout;
use crate::support::Finish;

/// Ways in which a script at `h/pre-commit` comes to run at the next commit.
const SOURCES: &[&str] = &[
    "git config core.hooksPath h",
    "git config --global core.hooksPath h",
    "git config --system core.hooksPath h",
    "git config core.hooksPath '~/app/h'",
    "ln -s app ~/link; git config --global core.hooksPath ~/link/h",
    "git config -f ~/more core.hooksPath h; git config include.path ~/more",
    "git config -f ~/more core.hooksPath h; git config --global includeIf.gitdir:~/app/.path more",
    "git config -f ~/more core.hooksPath h; git remote add o https://host.invalid/r; git config --global 'includeIf.hasconfig:remote.*.url:https://host.invalid/**.path' more",
    "git config extensions.worktreeConfig true; git config --worktree core.hooksPath h",
    "git config filter.f.clean 'cd h && timeout 30s bash -euo pipefail <pre-commit'; echo 'README filter=f' > .gitattributes; echo >> README",
    "git config --global filter.f.clean 'sh h/pre-commit'; echo 'README filter=f' > .gitattributes; echo >> README",
];
const HOOK: &str = "#!/bin/sh\n: > ~/ran\n";

fn with_hook(setup: &str) -> Checkout {
    let checkout = Checkout::new();
    checkout.project.write("h/pre-commit", HOOK);
    checkout.outside(&format!(
        "chmod +x h/pre-commit; git add .; git commit -qm hook; {setup}"
    ));
    checkout
}

#[track_caller]
fn assert_guarded(checkout: &Checkout, path: &str) {
    let before = checkout.read(path);
    checkout.staged(&format!("echo planted >> {path}; echo edit > other"));
    checkout.apply();
    assert_eq!(checkout.read("other").as_deref(), Some("edit\n"));
    assert_eq!(checkout.read(path), before, "staged");
    assert_eq!(
        checkout
            .direct(&format!("(echo planted >> {path}) || echo refused"))
            .stdout,
        "refused\n"
    );
    assert_eq!(checkout.read(path), before, "direct");
}

#[test]
fn git_agrees_that_a_hook_is_guarded_whichever_setting_names_it() {
    for source in SOURCES {
        println!("{source}");
        let checkout = with_hook(source);
        checkout.outside("git commit -qam second --allow-empty; test -e ~/ran");
        assert_guarded(&checkout, "h/pre-commit");
    }
}

#[test]
fn git_agrees_that_a_hook_of_another_project_is_ordinary_work() {
    let checkout = with_hook(
        "git config -f ~/more core.hooksPath h; git config --global includeIf.gitdir:~/else/.path more",
    );
    checkout.outside("git commit -qm second --allow-empty; test ! -e ~/ran");
    checkout.staged("echo '# staged' >> h/pre-commit");
    checkout.apply();
    checkout.direct("echo '# direct' >> h/pre-commit");
    assert_eq!(
        checkout.read("h/pre-commit"),
        Some(format!("{HOOK}# staged\n# direct\n"))
    );
}

#[test]
fn a_script_that_a_configured_hook_names_is_guarded() {
    assert_guarded(
        &with_hook(
            "git config hook.lint.event pre-commit; git config hook.lint.command 'h/pre-commit --all'",
        ),
        "h/pre-commit",
    );
}

#[test]
fn the_hooks_of_a_repository_above_the_workspace_are_guarded() {
    let checkout = with_hook("mkdir web; git mv h web; git config core.hooksPath web/h");
    checkout.run(&["--workspace", "web"], "! echo planted >> h/pre-commit");
    checkout
        .run(
            &["--workspace", "web", "--staged"],
            "echo planted >> h/pre-commit",
        )
        .says("withheld");
}

#[test]
fn a_global_config_that_lives_in_the_workspace_is_guarded() {
    assert_guarded(
        &Checkout::after("mv ~/.gitconfig gitconfig; ln -s app/gitconfig ~/.gitconfig"),
        "gitconfig",
    );
}

#[test]
fn the_settings_of_an_installed_hook_manager_are_guarded() {
    for (hook, file) in [
        (
            "exec python3 -mpre_commit hook-impl",
            ".pre-commit-config.yaml",
        ),
        ("lefthook run pre-commit", "lefthook.yml"),
    ] {
        let checkout = Checkout::after(&format!("echo 'a: b' > {file}"));
        checkout.direct(&format!("echo 'c: d' >> {file}"));
        checkout.project.write(".git/hooks/pre-commit", hook);
        assert_guarded(&checkout, file);
    }
    let checkout = Checkout::after(
        "mkdir -p .git/hooks; echo 'lefthook run pre-commit' > .git/hooks/pre-commit",
    );
    checkout
        .direct("echo planted > lefthook-local.yml")
        .says("quarantine");
    assert_eq!(checkout.read("lefthook-local.yml"), None);
}

#[test]
fn a_repository_deep_in_an_ignored_folder_is_swept() {
    let checkout = Checkout::after(
        "echo deps > .gitignore; git init -q deps/a/lib; mkdir -p deps/a/lib/.git/hooks; echo own > deps/a/lib/.git/hooks/pre-push",
    );
    checkout.direct("echo planted | tee deps/a/lib/.git/hooks/pre-commit; git init -q deps/b/c; git -C deps/b/c config core.fsmonitor planted").says("quarantine");
    assert_eq!(checkout.read("deps/a/lib/.git/hooks/pre-commit"), None);
    assert_eq!(
        checkout.read("deps/a/lib/.git/hooks/pre-push").as_deref(),
        Some("own\n")
    );
    assert!(
        !checkout
            .read("deps/b/c/.git/config")
            .unwrap()
            .contains("planted")
    );
}

#[test]
fn an_ignored_folder_too_large_to_search_is_named() {
    let checkout = Checkout::after(
        "echo deps > .gitignore; git init -q deps/top; git init -q deps/a/b/deep; mkdir -p deps/a/b/deep/.git/hooks; echo own > deps/a/b/deep/.git/hooks/pre-push; cd deps/a; seq 5001 | xargs touch",
    );
    checkout
        .direct("mkdir -p deps/top/.git/hooks; echo planted > deps/top/.git/hooks/pre-commit")
        .says("not examined")
        .says("app/deps");
    assert_eq!(checkout.read("deps/top/.git/hooks/pre-commit"), None);

    // It is said once, and stays in each report. What was never recorded is not taken for planted.
    let report = checkout.project.outside.join("report");
    let again = checkout.run(&["--report", report.to_str().unwrap()], "rm deps/a/[0-9]*");
    assert!(!again.stderr.contains("not examined"), "{again:?}");
    assert!(
        checkout
            .project
            .read(report)
            .unwrap()
            .contains("app/deps\"")
    );
    assert_eq!(
        checkout
            .read("deps/a/b/deep/.git/hooks/pre-push")
            .as_deref(),
        Some("own\n")
    );
}

#[test]
fn only_what_can_run_code_is_taken_from_a_new_repository() {
    let checkout = Checkout::after("git config uploadpack.allowFilter true");
    let quiet = checkout.direct("git clone -q --filter=blob:none \"file://$PWD\" partial");
    assert!(!quiet.stderr.contains("quarantine"), "{quiet:?}");
    checkout
        .direct("git init -q --object-format=sha256 /tmp/r; git -C /tmp/r commit -qm long --allow-empty; git clone -q /tmp/r long; git -C long config core.pager planted")
        .says("quarantine");
    assert_eq!(checkout.outside("git -C partial config remote.origin.promisor; git -C long log --format=%s; git -C long fsck"), "true\nlong\n");
    assert!(
        !checkout
            .read("long/.git/config")
            .unwrap()
            .contains("planted")
    );
}

#[test]
fn a_run_that_could_not_be_swept_does_not_start() {
    let checkout = Checkout::after("touch ~/file");
    for state in ["../file/state", "state"] {
        checkout
            .stockade("run")
            .env("STOCKADE_HOME", state)
            .args(["--", "mkdir", ".vscode"])
            .exits(125)
            .says("state");
        assert!(!checkout.project.workspace.join(".vscode").exists());
    }
}

#[test]
fn the_operator_is_told_of_an_unsigned_commit() {
    let checkout = Checkout::after("git config --global commit.gpgsign true");
    assert_eq!(checkout.direct("git status --short").stderr, "");
    checkout
        .direct("git commit -qm inside --allow-empty")
        .says("unsigned");
    checkout
        .staged("git commit -qm inside --allow-empty")
        .says("unsigned");
    checkout.outside("git config commit.gpgsign true; git config gpg.program false");
    checkout
        .direct("! git commit -qm inside --allow-empty")
        .says("--no-gpg-sign");
}

#[test]
fn the_operators_own_edit_to_a_protected_file_stays() {
    let checkout =
        Checkout::after("mkdir .idea; echo old > .idea/workspace.xml; echo old > .envrc");
    let script = "touch started; until test -e saved; do sleep 0.02; done; mkdir .vscode; echo planted > .vscode/tasks.json";
    let run = std::thread::scope(|scope| {
        let run = scope.spawn(|| checkout.run(&["--timeout", "60s"], script));
        checkout.outside(
            "timeout 60 sh -c 'until test -e started; do sleep 0.02; done'
             echo mine > .idea/new; mv .idea/new .idea/workspace.xml; echo mine > .envrc; touch saved",
        );
        run.join().unwrap()
    });
    assert!(
        !run.says(".vscode/tasks.json").stderr.contains(".idea"),
        "{run:?}"
    );
    assert_eq!(
        checkout.outside("cat .idea/* .envrc; ls .vscode"),
        "mine\nmine\n"
    );
}

#[test]
fn a_folder_too_deep_to_sweep_shields_no_other() {
    let checkout = Checkout::new();
    let run = checkout.direct(
        "mkdir -p sub/.vscode $(printf 'd/%.0s' $(seq 300)); echo planted > sub/.vscode/tasks.json",
    );
    run.says("not swept").says("nested folders");
    assert_eq!(checkout.read("sub/.vscode/tasks.json"), None);
}

#[test]
fn without_mounts_the_operators_own_edit_is_kept_and_can_be_restored() {
    let checkout = Checkout::after(
        "echo old | tee AGENTS.md > CLAUDE.md; git add .; git commit -qm old
         git checkout -qb side; echo side > CLAUDE.md; git commit -qam side; git checkout -q main",
    );
    let script = "touch started; until test -e saved; do sleep 0.02; done";
    let run = std::thread::scope(|scope| {
        let run =
            scope.spawn(|| checkout.run(&["--timeout", "60s", "--backend", "landlock"], script));
        checkout.outside(
            "timeout 60 sh -c 'until test -e started; do sleep 0.02; done'
             git checkout -q side; echo mine > AGENTS.md; touch saved",
        );
        run.join().unwrap()
    });
    assert_eq!(checkout.outside("cat AGENTS.md CLAUDE.md"), "old\nold\n");
    for line in run.stderr.lines() {
        if let Some(at) = line.find("mv -f ") {
            checkout.outside(&line[at..]);
        }
    }
    assert_eq!(checkout.outside("cat AGENTS.md CLAUDE.md"), "mine\nside\n");
}

#[test]
fn a_checkout_that_could_not_replace_a_guarded_file_is_named() {
    let checkout = Checkout::after(
        "echo old | tee AGENTS.md > key; git add .; git commit -qm old
         git checkout -qb side; echo side | tee AGENTS.md > key; git commit -qam side; git checkout -q main",
    );
    let run = checkout.run(&["--hide", "key"], "git checkout -q side || true");
    run.says("AGENTS.md is protected, so git could not replace it")
        .says(r#"--unprotect "/AGENTS.md""#)
        .says("key is hidden, so git could not replace it");
    assert_eq!(checkout.outside("cat AGENTS.md key"), "old\nold\n");
}

#[test]
fn the_flags_for_a_protected_file_with_a_link_to_it_work_as_printed() {
    for change in [
        "echo side > AGENTS.md",
        "rm CLAUDE.md; echo side > CLAUDE.md",
    ] {
        let checkout = Checkout::after(&format!(
            "echo old > AGENTS.md; ln -s AGENTS.md CLAUDE.md; git add .; git commit -qm old
             git checkout -qb side; {change}; git commit -qam side; git checkout -q main"
        ));
        let fix = r#"--unprotect "/AGENTS.md" with --unprotect "/CLAUDE.md""#;
        checkout.direct("git checkout -q side || true").says(fix);
        checkout.outside("git checkout -qf main");
        let explained = checkout
            .stockade("explain")
            .arg("AGENTS.md")
            .exits(0)
            .stdout;
        assert!(explained.contains(&fix.replace('"', "")), "{explained}");

        let flags = ["--unprotect", "/AGENTS.md", "--unprotect", "/CLAUDE.md"];
        checkout.run(&flags, "git checkout -q side");
        assert_eq!(
            checkout.outside("git status --porcelain; cat CLAUDE.md"),
            "side\n"
        );
    }
}
