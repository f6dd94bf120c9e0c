//! An operator's slip gets an error or a hint, never a guard that does nothing.

use crate::support::*;

use stockade_sandbox::{Access, Backend, Host, Sandbox};

#[test]
fn fail_closed_a_pattern_written_as_a_path_is_refused_with_its_spelling() {
    on(NATIVE, |operator| {
        write(operator.project.join("sub/key.pem"), SECRET);
        write(operator.home.join(".ssh/id"), SECRET);
        let (project, home) = (text(&operator.project), text(&operator.home));
        let from_sub = Host::new(operator.project.join("sub"), operator.variables.clone());
        let slips = [
            (
                format!("{project}/sub/key.pem"),
                "write setting `hide = '/sub/key.pem'`",
            ),
            (
                format!("{project}/*/*.pem"),
                "write setting `hide = '/*/*.pem'`",
            ),
            ("./key.pem".into(), "write setting `hide = '/sub/key.pem'`"),
            (format!("{home}/.ssh"), "setting `private`"),
        ];
        for (pattern, fix) in slips {
            operator.policy.hide = vec![pattern];
            let error = Sandbox::start_on(&operator.policy, &from_sub).unwrap_err();
            assert!(error.to_string().contains(fix), "{error}");
        }
        // These only match nothing.
        operator.policy.hide = ["/bin", "sub/*.key", "/sub/*.key", "./*.key", "*.key"]
            .map(String::from)
            .into();
        assert_eq!(operator.start().report().warnings.len(), 5);
    });
}

#[test]
fn workspace_untouched_by_a_misplaced_home_or_private_folder() {
    on(NATIVE, |operator| {
        operator.policy.private.push("typo".into());
        assert!(operator.refusal().contains("does not exist"));
        operator.policy.private.clear();
        operator.policy.home = Some(".".into());
        assert!(operator.refusal().contains("a folder of its own"));
        assert_eq!(operator.outside("ls -A"), "");
    });
}

#[test]
fn a_grant_that_changes_nothing_is_reported() {
    on(NATIVE, |operator| {
        operator.policy.read.push(".".into());
        operator.policy.tools.push("missing".into());
        assert_eq!(
            operator
                .start()
                .report()
                .warnings
                .iter()
                .filter(|warning| warning.code == "grant-ignored")
                .count(),
            2
        );
    });
}

#[test]
fn what_stopped_a_command_is_named() {
    on(MOUNTING, |operator| {
        operator.outside("git init -q . && echo old > CLAUDE.md && git add . && git commit -qm old && git branch old && echo new > CLAUDE.md && git commit -qam new");
        operator.outside("mkdir -p web/.vscode docs build/dep && touch web/.vscode/tasks.json docs/AGENTS.md && git add . && git init -q build/dep");
        let tool = operator.home.join("apps/tool/run");
        operator.add_script(&tool, "true");
        let cases = [
            ("git config a.b c", Some(".git/config")),
            ("git mv web site", Some("web/.vscode")),
            (&text(&tool), tool.to_str()),
            ("touch /usr/x; cat ~/.gitconfig/x", None),
            (
                "git mv docs manual && rm -r build && git commit -qm moved",
                None,
            ),
            ("git checkout old", Some("CLAUDE.md")),
        ];
        for (script, subject) in cases {
            let sandbox = operator.start();
            sandbox.sh(script);
            assert_eq!(
                sandbox
                    .hints()
                    .last()
                    .and_then(|hint| hint.subject.as_deref()),
                subject,
                "{script}"
            );
        }
        assert!(
            !operator.project.join("build").exists() && !operator.project.join("docs").exists()
        );
    });
}

#[test]
fn what_the_operator_ignores_everywhere_is_ignored_inside() {
    on(CONFINING, |operator| {
        write(operator.home.join(".config/git/ignore"), "notes.private");
        operator.outside("git init -q . && touch notes.private .env");
        assert_eq!(operator.start().ok("git status --porcelain"), "?? .env");
        if !operator.is(Backend::Landlock) {
            operator.policy.hide.push(".env".into());
            assert_eq!(operator.start().ok("git status --porcelain"), "");
        }
    });
}

#[test]
fn git_adds_a_hidden_file_back_as_it_was() {
    on(MOUNTING, |operator| {
        operator.outside(
            "git init -q . && echo kept > .env.example && git add . && git commit -qm first",
        );
        operator.policy.hide.push(".env.example".into());
        assert_eq!(
            operator
                .start()
                .ok("git rm -rq --cached . && git add . && git status --porcelain"),
            ""
        );
    });
}

#[test]
fn an_explanation_is_for_the_backend_that_would_run() {
    on(&[Backend::Landlock], |operator| {
        operator.outside("git init -q . && touch ../note");
        let sandbox = operator.start();
        for (path, access) in [
            (".git/config", Access::Write),
            ("../note", Access::Hidden),
            ("../../new", Access::Hidden),
            ("/etc/passwd", Access::Read),
        ] {
            assert_eq!(
                operator
                    .policy
                    .explain(&operator.host(), path)
                    .unwrap()
                    .access,
                access,
                "{path}"
            );
            let can = |script: &str| sandbox.sh(&format!("{script} {path}")).exit.success();
            assert_eq!(can("cat"), access != Access::Hidden, "{path}");
            assert!(
                access == Access::Read || can("true >>") == (access == Access::Write),
                "{path}"
            );
        }
        operator.policy.hide.push(".env".into());
        assert!(operator.policy.explain(&operator.host(), ".env").is_err());
    });
}

#[test]
fn no_auto_accept_no_grant_shows_the_checkout_in_a_staged_copy() {
    on(CONFINING, |operator| {
        operator.outside("mkdir -p a/project/sub ../../stage");
        let (workspace, mut staged) = (
            operator.project.join("a/project"),
            operator.policy.clone().staged(operator.top.join("stage")),
        );
        staged.workspace = Some(workspace.clone());
        let mut with_home = staged.clone();
        with_home.home = Some(workspace.join("home"));
        for policy in [
            staged.clone().read(workspace.join("sub")),
            staged.clone().write(workspace.join("sub")),
            with_home,
        ] {
            operator.policy = policy;
            assert!(operator.refusal().contains("which is staged"));
        }
        operator.policy = staged.write("a").write(&workspace);
        match operator.try_start() {
            Ok(sandbox) => drop(sandbox.ok(&format!("touch {}/planted", workspace.display()))),
            Err(error) => assert!(operator.is(Backend::Landlock), "{error}"),
        }
        assert!(!workspace.join("planted").exists());
    });
}

#[test]
fn a_private_folder_that_is_missing_from_a_read_grant_never_comes_into_sight() {
    on(CONFINING, |operator| {
        let (config, keys) = (
            operator.home.join(".config"),
            operator.home.join(".config/keys"),
        );
        write(config.join("open"), "");
        operator.policy.read.push(config.clone());
        let sandbox = operator.start();
        write(config.join("stockade/key"), SECRET);
        operator.keeps_secret(&sandbox, &format!("cat {}/stockade/key", text(&config)));
        operator.policy.private.push(keys.clone());
        assert!(operator.refusal().contains("does not exist"));
        assert!(!keys.exists());
    });
}
