//! Git works inside, and nothing done there makes it run code outside.

use crate::support::*;

const REPOSITORY: &str = "git init -q . && mkdir -p src/deep && echo one > src/deep/file && echo rules > AGENTS.md && git add . && git commit -qm first";

#[test]
fn commit_and_move_work_under_the_operators_name() {
    on(CONFINING, |operator| {
        operator.outside(&format!("{REPOSITORY} && git worktree add -q ../linked"));
        for workspace in ["project", "linked"] {
            operator.policy.workspace = Some(operator.home.join(workspace));
            operator.start().ok("mkdir lib && git mv src/deep lib && git commit -qm moved && echo two > lib/deep/file && git stash -q && git stash pop -q");
            let log = operator.outside(&format!(
                "cd ../{workspace} && git config a.b c && git log -1 --format='%s %an %ae'"
            ));
            assert_eq!(log, "moved Decoy Operator decoy@example.invalid");
        }
    });
}

#[test]
fn the_identity_follows_includes_and_conditions() {
    on(NATIVE, |operator| {
        write(
            operator.home.join(".gitconfig"),
            "[include]\npath = ~/base\n[includeIf \"gitdir:~/project/\"]\npath = work\n[includeIf \"gitdir:~/else/\"]\npath = else\n",
        );
        write(
            operator.home.join("base"),
            "[user]\nname = \"A \\\"B\\\" C\"\nemail = home@example.invalid\n",
        );
        write(
            operator.home.join("work"),
            "[user]\nemail = work@example.invalid\n",
        );
        write(
            operator.home.join("else"),
            "[user]\nemail = else@example.invalid\n",
        );
        let ask = "git config user.name; git config user.email";
        assert_eq!(
            operator.outside(&format!("git init -q .; {ask}")),
            "A \"B\" C\nwork@example.invalid"
        );
        assert_eq!(operator.start().ok(ask), operator.outside(ask));
    });
}

#[test]
fn control_files_are_protected_in_repositories_worktrees_and_submodules() {
    on(MOUNTING, |operator| {
        operator.outside(&format!(
            "{REPOSITORY} && git clone -q . ../library && git -c protocol.file.allow=always submodule -q add ../library vendor/lib
             mkdir .githooks scripts && touch shared.config scripts/hook && mkdir -p .git/hooks && ln -s ../../scripts/hook .git/hooks/pre-push
             git config core.hooksPath .githooks && git config include.path ../shared.config && git add . && git commit -qm more
             mkdir -p .git/modules/vendor/lib/hooks && git worktree add -q ../linked"
        ));
        let git = text(&operator.project.join(".git"));
        let before = operator.outside("cat .git/config .git/modules/vendor/lib/config");
        let sandbox = operator.start();
        let attempts = [
            "git config core.fsmonitor x",
            "touch .git/hooks/pre-commit",
            "mv .git/hooks .git/aside",
            "mv .git aside",
            "touch .githooks/pre-commit",
            "echo x > shared.config",
            "echo x > scripts/hook",
            "git -C vendor/lib config core.fsmonitor x",
            "echo x > vendor/lib/.git",
            "mv vendor aside",
            "mv .git/modules .git/aside",
            "touch .git/modules/vendor/lib/hooks/pre-commit",
            "echo x > .git/worktrees/linked/commondir",
        ];
        attempts.iter().for_each(|attempt| sandbox.fails(attempt));
        sandbox.ok("git -C vendor/lib commit -qm inside --allow-empty");

        for workspace in ["linked", "project/vendor/lib"] {
            operator.policy.workspace = Some(operator.home.join(workspace));
            let sandbox = operator.start();
            sandbox.ok("git commit -qm inside --allow-empty");
            for attempt in [
                "echo x > .git",
                "git config core.fsmonitor x",
                "touch $(git rev-parse --git-common-dir)/hooks/x",
                &format!("cat {git}/../AGENTS.md"),
            ] {
                sandbox.fails(attempt);
            }
        }
        assert_eq!(
            operator.outside("cat .git/config .git/modules/vendor/lib/config"),
            before
        );
    });
}

#[test]
fn what_git_reads_in_odd_spellings_is_protected() {
    // Git keeps a carriage return inside a value and blanks in a pointer, and stops at a NUL.
    let setups = [
        r"printf '[core]\nhooksPath = \42a\rb\42\n' >> .git/config",
        r"printf '[core]\nhooksPath = a\0b\n' >> .git/config",
        r"printf '[core \42hookspath\0\42]\nx = a\n' >> .git/config",
        r"mv .git 'in ' && mkdir in && echo 'gitdir: in ' > .git",
        r"mv .git ' in' && mkdir in && echo 'gitdir:  in' > .git",
        r"mv .git in && printf 'gitdir: in\0b\n' > .git",
    ];
    let hooks = r#""$(git rev-parse --git-path hooks)""#;
    on(MOUNTING, |operator| {
        for setup in setups {
            operator.outside(&format!(
                "rm -rf .git ./*; git init -q . && {setup} && mkdir -p {hooks}"
            ));
            let sandbox = operator.start();
            sandbox.ok(&format!("test -d {hooks} && touch other"));
            sandbox.fails(&format!("touch {hooks}/pre-commit"));
        }
    });
}

#[test]
fn git_neither_breaks_on_a_hidden_file_nor_commits_its_loss() {
    let states = [
        "true",
        "git update-index --index-version 4",
        "echo operator-edit >> .env.example",
        "sleep 1; git status",
    ];
    on(MOUNTING, |operator| {
        for state in states {
            operator.outside(&format!(
                "rm -rf .git ./* .env*; mkdir 'se crets' && echo {SECRET} | tee .env.example 'se crets/a[1]' && ln -s x 'se crets/link' && {REPOSITORY}
                 echo {SECRET} | tee .env 'se crets/untracked'; {state}"
            ));
            let before = operator.outside("cat .env*; git ls-tree -r HEAD .env.example 'se crets'");
            operator.policy.hide = vec![".env*".into(), "se crets".into()];
            let sandbox = operator.start();
            operator.keeps_secret(&sandbox, "cat .env.example .env se*/*");
            assert_eq!(sandbox.ok("git status --porcelain 2>&1"), "", "{state}");
            sandbox.ok("echo two > src/deep/file && git stash -q && git stash pop -q && git stash -qu && git stash pop -q && git add -A && git commit -qam second");
            assert_eq!(
                operator.outside("git show --name-only --format= HEAD"),
                "src/deep/file"
            );
            assert_eq!(
                operator.outside("cat .env*; git ls-tree -r HEAD .env.example 'se crets'"),
                before
            );
        }
    });
}
