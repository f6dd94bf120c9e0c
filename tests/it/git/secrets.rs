//! What git ignores or remembers, and an agent must not be given.

use super::Checkout;
use crate::support::Finish;

#[test]
fn git_agrees_that_an_ignored_file_is_absent_whichever_setting_ignores_it() {
    let sources = [
        "git config core.excludesFile ~/'my ignore'",
        "git config --system core.excludesFile '~/my ignore'",
        "printf '[core]\\nexcludesFile = ~/my ignore # mine\\n' >> ~/.gitconfig",
        "git config --global core.excludesFile ~/none; git config --global --add core.excludesFile ~/'my ignore'",
        "git config -f ~/more core.excludesFile '~/my ignore'; git config --global include.path more",
        "git config -f ~/more core.excludesFile '~/my ignore'; git config --global includeIf.onbranch:main.path more",
        "mkdir -p .git/info; ln -sf ~/'my ignore' .git/info/exclude",
        "git config core.ignoreCase true; printf 'S.ENV\\nCACHE\\n.gitignore\\n' > .gitignore",
    ];
    for source in sources {
        let checkout = Checkout::after(&format!(
            "printf 's.env\\ncache/\\n' > ~/'my ignore'; mkdir cache; echo SECRET | tee s.env > cache/x; {source}"
        ));
        assert_eq!(checkout.outside("git status --porcelain"), "", "{source}");
        assert_eq!(
            checkout.staged("ls; git status --porcelain").stdout,
            "README\ncache\n",
            "{source}"
        );
        assert_eq!(
            checkout.direct("git status --porcelain").stdout,
            "",
            "{source}"
        );
    }
}

#[test]
fn git_agrees_on_what_a_repository_above_ignores_in_a_new_folder() {
    let checkout = Checkout::after(
        "echo '*.env' > .gitignore; mkdir new; echo SECRET | tee new/s.env > new/open",
    );
    assert_eq!(
        checkout
            .run(&["--staged", "--workspace", "new"], "ls")
            .stdout,
        "open\n"
    );
}

#[test]
fn a_repositorys_settings_cannot_have_a_key_copied_in() {
    let checkout = Checkout::after("echo SECRET > ~/key; git config core.excludesFile ~/key");
    for flags in [&["--read-only"], &["--staged"]] {
        let run = checkout.run(
            flags,
            "cat ~/key ~/.config/git/ignore .git/info/exclude || true",
        );
        assert!(!run.says("without it").stdout.contains("SECRET"));
    }
}

#[test]
fn a_hidden_file_is_absent_from_a_stages_history() {
    let checkout = Checkout::after(
        "echo SECRET-1 | tee s > old.env; git add .; git commit -qm second; git rm -q old.env; echo SECRET-2 > s; git commit -qam third; git gc -q",
    );
    let everything = "git cat-file --batch-all-objects --batch; git log -p --all; git show HEAD:s HEAD~:old.env || true";
    assert!(checkout.staged(everything).stdout.contains("SECRET"));
    for backend in ["native", "landlock"] {
        let flags = [
            "--staged",
            "--hide",
            "s",
            "--hide",
            "*.env",
            "--backend",
            backend,
        ];
        assert!(!checkout.run(&flags, everything).stdout.contains("SECRET"));
        let work = "git checkout -q HEAD~; test ! -e s; git checkout -q -; git status --porcelain; echo more >> README; git stash -q; git stash pop -q; git commit -qam inside; git log --format=%s; git show --stat --format=";
        let expected =
            "inside\nthird\nsecond\nfirst\n README | 1 +\n 1 file changed, 1 insertion(+)\n";
        assert_eq!(checkout.run(&flags, work).stdout, expected);
    }
    checkout.apply();
    assert_eq!(
        checkout.outside("cat s; git status --porcelain; git fsck"),
        "SECRET-2\n M README\n"
    );
    checkout
        .run(&["--hide", "s"], "true")
        .says("committed versions");
}

#[test]
fn hiding_history_without_git_is_refused() {
    let checkout = Checkout::new();
    let mut run = checkout.stockade("run");
    run.env("PATH", &checkout.project.outside).args([
        "--staged",
        "--hide",
        "README",
        "--",
        "/bin/true",
    ]);
    run.exits(125).says("git is needed");
}

#[test]
fn a_token_that_git_once_logged_is_absent() {
    let checkout = Checkout::after(
        "git clone -q . ../up; git -C ../up commit -qm second --allow-empty
         git -c \"url.$HOME/up.insteadOf=https://bot:TOKEN@host.invalid/r\" pull -q https://bot:TOKEN@host.invalid/r main",
    );
    assert!(checkout.outside("git reflog").contains("TOKEN"));
    let seen = checkout
        .staged("git reflog; grep -r TOKEN .git || true")
        .stdout;
    assert!(
        seen.contains("https://host.invalid/r") && !seen.contains("TOKEN"),
        "{seen}"
    );
}

#[test]
fn hiding_a_file_empties_no_other_that_once_had_its_content() {
    for edit in ["echo SECRET >> .env", "true"] {
        let checkout = Checkout::after(&format!(
            "echo PORT=1 | tee .env > example; git add .; git commit -qm one; echo PORT=2 > example; {edit}; git commit -qam two"
        ));
        let script = "git status --porcelain; git show HEAD:.env | grep SECRET || true; git checkout -q HEAD~ -- example";
        let run = checkout.run(&["--staged", "--hide", ".env"], script);
        assert_eq!(run.says("hidden file at example too").stdout, "");
        checkout.apply();
        assert_eq!(checkout.read("example").as_deref(), Some("PORT=1\n"));
    }
}

#[test]
fn hiding_a_file_hides_it_under_its_former_name() {
    let checkout = Checkout::after(
        "echo SECRET > old; git add .; git commit -qm one; git mv old .env; git commit -qm two",
    );
    let run = checkout.run(
        &["--staged", "--hide", ".env"],
        "git show HEAD~:old; git log -p; git checkout -q HEAD~; test ! -e old",
    );
    let run = run.says("also lacks old");
    assert!(
        run.stdout.contains("two") && !run.stdout.contains("SECRET"),
        "{run:?}"
    );
}

#[test]
fn a_file_that_was_moved_without_git_is_hidden_under_its_former_name() {
    let checkout = Checkout::after(
        "{ seq 9; echo SECRET; } > old; git add .; git commit -qm one; mv old .env; echo more >> .env; git add .env",
    );
    let run = checkout.run(
        &["--staged", "--hide", ".env"],
        "git show HEAD:old; git checkout -q .; test ! -e old",
    );
    assert_eq!(run.says("also lacks old").stdout, "");
}

#[test]
fn a_new_file_at_a_hidden_files_former_name_can_be_committed() {
    let checkout = Checkout::after(
        "echo SECRET > old; git add .; git commit -qm one; git mv old .env; git commit -qm two; echo mine > old",
    );
    let work = "git add -A; git commit -qm three; git show HEAD:old";
    let run = checkout.run(&["--staged", "--hide", ".env"], work);
    assert_eq!(run.stdout, "mine\n");
}

#[test]
fn a_file_is_hidden_in_a_clone_that_lacks_old_content() {
    let checkout = Checkout::after(
        "seq 9 > gone; git add .; git commit -qm one; git rm -q gone; echo SECRET > .env; git add .; git commit -qm two
         git config uploadpack.allowFilter true; git clone -q --filter=blob:none \"file://$PWD\" ../thin; rm -rf .git; mv ../thin/.git .",
    );
    let run = checkout.run(
        &["--staged", "--hide", ".env"],
        "git show HEAD:.env; git log -1 --format=%s",
    );
    assert_eq!(run.stdout, "two\n");
}

#[test]
fn a_rebase_in_progress_is_kept_unless_its_patches_show_a_hidden_file() {
    for (edit, is_kept) in [("true", true), ("echo SECRET-2 > s", false)] {
        let checkout = Checkout::after(&format!(
            "echo SECRET-1 > s; git add s; git commit -qm secret; git branch side; echo main > README; git commit -qam main
             git checkout -q side; echo side > README; {edit}; git commit -qam side; ! git rebase --apply main"
        ));
        let script = "grep -r SECRET .git; git rebase --abort; git branch --show-current";
        let run = checkout.run(&["--staged", "--hide", "s"], &format!("set +e; {script}"));
        assert_eq!(run.stdout, if is_kept { "side\n" } else { "" });
        assert_eq!(run.stderr.contains("middle of your rebase"), !is_kept);
    }
}

#[test]
fn only_the_credentials_in_a_json_secret_withhold_a_change() {
    let mut checkout = Checkout::new();
    let json = r#"{"type":"service_account","project_id":"my-project-123456","token_uri":"https://oauth2.invalid/token","private_key":"AAAABBBBCCCCDDDD1234"}"#;
    checkout.variables.push(("J", json.into()));
    let flags = ["--staged", "--secret", "J"];
    let run = checkout.run(&flags, "echo \"$J\" | cut -d'\"' -f8,12 | tee settings");
    assert!(!run.says("1 change").stdout.contains("my-project"));
    assert!(!run.stderr.contains("holds a secret"), "{run:?}");
    let mut leak = checkout.stockade("run");
    leak.args(flags)
        .args(["--", "sh", "-c", "echo \"$J\" | cut -d'\"' -f16 > key"]);
    assert!(
        String::from_utf8_lossy(&leak.output().unwrap().stderr).contains("key: holds a secret")
    );
}

#[test]
fn git_cleans_no_ignored_file_for_want_of_its_rule() {
    for (repository, backend) in [(".", "native"), ("nested", "native"), (".", "landlock")] {
        let checkout = Checkout::after(&format!(
            "git init -q {repository}; cd {repository}; echo s.env > ~/rules; git config core.excludesFile ~/rules; echo mine > s.env"
        ));
        let clean = format!("cd {repository}; git clean -fd");
        let mut refused = checkout.stockade("run");
        refused
            .args(["--backend", backend, "--", "sh", "-c", &clean])
            .exits(125)
            .says("--read");
        checkout.run(&["--backend", backend, "--read", "../rules"], &clean);
        checkout.outside(&format!(
            "mv ~/rules ~/ignored; git -C {repository} config core.excludesFile ~/ignored"
        ));
        checkout.run(&["--backend", backend], &clean);
        assert!(
            checkout.read(&format!("{repository}/s.env")).is_some(),
            "{repository} {backend}"
        );
    }
}

#[test]
fn hiding_a_file_keeps_the_edits_that_a_rebase_put_aside() {
    let checkout = Checkout::after(
        "echo SECRET > s; echo one > mine; git add .; git commit -qm secret; git branch side; echo main > README; git commit -qam main
         git checkout -q side; echo side > README; git commit -qam side; echo edit > mine; ! git rebase --autostash main",
    );
    let run = checkout.run(
        &["--staged", "--hide", "s"],
        "git rebase --abort >&2; cat mine",
    );
    assert_eq!(run.stdout, "edit\n");
}

#[test]
fn a_stage_has_no_log_of_git_lfs_and_no_work_tree_in_an_ignored_folder() {
    // So many files make the folder an overlay.
    for more in ["true", "(cd .trees; seq 600 | xargs touch)"] {
        let checkout = Checkout::after(&format!(
            "mkdir -p .git/lfs/logs .git/lfs/objects; echo SECRET > .git/lfs/logs/a.log; echo kept > .git/lfs/objects/a
             printf '.env\\n.trees\\n' >> .git/info/exclude; git worktree add -q .trees/f; echo SECRET > .trees/f/.env
             echo kept > .trees/notes; {more}"
        ));
        let script = "cat .git/lfs/*/* .trees/f/.env .trees/notes 2>/dev/null || true";
        for backend in ["native", "landlock"] {
            let run = checkout.run(&["--staged", "--backend", backend], script);
            assert_eq!(run.stdout, "kept\nkept\n", "{backend}: {more}");
        }
    }
}
