//! Hidden and protected paths, staged copies and overlays.

use crate::support::*;
use std::{fs, path::Path};
use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};
use stockade_sandbox::{Access, Backend, Overlay};

#[test]
fn a_protected_path_cannot_be_changed_replaced_or_moved_aside() {
    on(MOUNTING, |operator| {
        operator
            .outside("mkdir -p a/b tests other && echo kept | tee a/b/LOCK a/b/free > tests/one");
        operator.policy = operator
            .policy
            .clone()
            .protect("a/b/lock")
            .protect("tests/**");
        let sandbox = operator.start();
        let attempts = [
            "echo x > a/b/LOCK",
            "rm a/b/LOCK",
            "mv a/b/LOCK z",
            "echo x > z; mv z a/b/LOCK",
            "ln a/b/LOCK y",
            "chmod 777 a/b/LOCK",
        ];
        for attempt in
            attempts
                .into_iter()
                .chain(["mv a/b a/c", "mv a c", "touch tests/two", "mv tests t"])
        {
            sandbox.fails(attempt);
        }
        assert_eq!(operator.outside("cat a/b/LOCK; ls tests"), "kept\none");
        // A real link, which would fail if the pinned folders were mounts of their own.
        sandbox.ok("ln a/b/free other/free && rm a/b/free");
    });
}

/// The grant is mounted before the search that finds the link.
#[test]
fn a_granted_folder_is_protected_when_the_hooks_turn_out_to_be_there() {
    on(NATIVE, |operator| {
        let hooks = operator.project.with_file_name("shared-hooks");
        write(hooks.join("pre-commit"), "kept");
        operator.outside("git init -q && rm -rf .git/hooks && ln -s ../../shared-hooks .git/hooks");
        operator.policy = operator.policy.clone().write(&hooks);
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat .git/hooks/pre-commit"), "kept");
        sandbox.fails("echo planted > ../shared-hooks/pre-commit");
        sandbox.fails("echo planted > ../shared-hooks/pre-push");
    });
}

#[test]
fn a_hidden_path_cannot_be_read_or_uncovered() {
    on(MOUNTING, |operator| {
        for path in [
            ".env",
            "deep/er/.ENV",
            "keys/a/b.pem",
            "closed/.env",
            "real/token",
        ] {
            write(operator.project.join(path), SECRET);
        }
        operator.outside("ln -s .env alias && ln -s real config && chmod 0 closed");
        operator.policy = operator
            .policy
            .clone()
            .hide(".env")
            .hide("/keys")
            .hide("typo")
            .hide("config/token");
        let sandbox = operator.start();
        sandbox.sh("chmod 700 closed .env || true; mv deep moved || true; ln .env hard");
        operator.keeps_secret(&sandbox, "grep -R . . /.stockade");
        sandbox.fails("echo x > .env");
        assert_eq!(
            operator.outside("chmod 700 closed; cat .env deep/er/.ENV"),
            SECRET.repeat(2)
        );
        assert_eq!(
            sandbox
                .report()
                .warnings
                .iter()
                .map(|warning| warning.subject.as_deref())
                .collect::<Vec<_>>(),
            [Some("typo")]
        );

        let root = Root::from_fd(sandbox.workspace_fd().unwrap(), &operator.project).unwrap();
        assert!(
            root.read(".env").unwrap_or_default().is_empty() && root.read("keys/a/b.pem").is_err()
        );
        root.write("through-the-mount", "x").unwrap();
        sandbox.ok("test -f through-the-mount");
    });
}

#[test]
fn a_guard_is_held_unless_the_host_replaces_its_file() {
    on(MOUNTING, |operator| {
        operator
            .outside("mkdir .idea; touch .idea/a .idea/free .envrc AGENTS.md CLAUDE.md key plain");
        operator.policy.hide.push("key".into());
        operator.policy.unprotect.push(".idea/free".into());
        let sandbox = operator.start();
        operator.outside(
            "echo x | tee .envrc key > t; cp t .idea/t; mv .idea/t .idea/a; mv t AGENTS.md",
        );
        operator.outside("mv CLAUDE.md old; touch CLAUDE.md");
        sandbox.stop();
        let held = sandbox.held_read_only();
        let is_held = |path| held.contains(&operator.project.join(path));
        assert_eq!(
            [".idea/a", ".idea/new", ".envrc", "key"].map(is_held),
            [true; 4]
        );
        assert_eq!(
            ["AGENTS.md", "CLAUDE.md", ".idea/free", "plain"].map(is_held),
            [false; 4]
        );
    });
    on(&[Backend::Landlock], |operator| {
        operator.outside("touch .envrc");
        let held = operator.start().held_read_only();
        assert!(!held.contains(&operator.project.join(".envrc")));
    });
}

#[test]
fn five_thousand_hidden_files_start() {
    on(NATIVE, |operator| {
        (0..5000).for_each(|number| {
            write(
                operator
                    .project
                    .join(format!("{}/{number}.key", number % 50)),
                SECRET,
            )
        });
        operator.policy.hide.push("*.key".into());
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("find . -name '*.key' | wc -l"), "5000");
        operator.keeps_secret(&sandbox, "cat */*.key");
    });
}

#[test]
fn a_protected_link_holds_dangling_or_not() {
    on(MOUNTING, |operator| {
        operator.outside("mkdir docs && echo kept > docs/rules && ln -s docs/rules CLAUDE.md && ln -s nowhere .mcp.json && ln -s .envrc .envrc");
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat CLAUDE.md"), "kept");
        for link in ["CLAUDE.md", ".mcp.json", ".envrc"] {
            for attempt in ["echo x > {}", "rm {}", "ln -sf other {}", "mv {} aside"] {
                sandbox.fails(&attempt.replace("{}", link));
            }
        }
        sandbox.fails("echo x > docs/rules");
        sandbox.fails("mv docs aside");
        assert!(
            !operator.project.join("nowhere").exists() && has_warning(&sandbox, "dangling-link")
        );
    });
}

#[test]
fn default_protections_are_confines_and_can_be_lifted() {
    on(MOUNTING, |operator| {
        let names = DEFAULT_PROTECTED.iter().map(|pattern| {
            pattern
                .replace("**/", "")
                .replace("modules/", "modules/m/")
                .replace('*', "x")
        });
        let paths: Vec<_> = names
            .flat_map(|name| [format!("sub/{name}"), name])
            .collect();
        for path in paths.iter().map(String::as_str).chain([
            ".git/modules/m/HEAD",
            "sub/.git/modules/m/HEAD",
            ".git/worktrees/x/HEAD",
            "sub/.git/worktrees/x/HEAD",
        ]) {
            write(operator.project.join(path), "");
        }
        let sandbox = operator.start();
        assert_eq!(
            sandbox.ok(&format!(
                "for path in {}; do test ! -w $path || echo $path; done",
                paths.join(" ")
            )),
            ""
        );

        operator.outside(
            "rm .vscode && mkdir .vscode && touch .vscode/tasks.json .vscode/settings.json",
        );
        operator.policy.unprotect = vec![
            "/AGENTS.md".into(),
            ".vscode/settings.json".into(),
            ".git/config".into(),
        ];
        let sandbox = operator.start();
        sandbox.ok("echo x > AGENTS.md; echo x > .vscode/settings.json; echo > .git/config");
        sandbox.fails("echo x > sub/AGENTS.md");
        sandbox.fails("echo x > .vscode/tasks.json");
    });
}

#[test]
fn patterns_mean_what_they_do_in_confine() {
    // This only explains, so the host need not allow the backend.
    let mut operator = Operator::new(Backend::Native);
    let paths = [
        "a.pem",
        "A.PEM",
        "d/a.pem",
        "d/e/a.pem",
        "e/d/f",
        "build/x",
        "ſecret",
        "x[1]",
        "d/.env",
        ".env",
    ];
    paths
        .iter()
        .for_each(|path| write(operator.project.join(path), ""));
    for pattern in [
        "*.pem",
        "/a.pem",
        "./.env",
        ".env",
        "d/*.pem",
        "d/**/*.pem",
        "d",
        "/d/",
        "build/",
        "d/**",
        "secret",
        "x\\[1\\]",
        "{a,b}.pem",
        "?.pem",
        "**",
    ] {
        operator.policy.hide = vec![pattern.into()];
        let theirs = Patterns::builder().hide([pattern]).build().unwrap();
        for path in paths {
            let hidden = operator
                .policy
                .explain(&operator.host(), path)
                .unwrap()
                .access
                == Access::Hidden;
            assert_eq!(
                hidden,
                theirs.is_hidden(Path::new(path)),
                "{pattern} on {path}"
            );
        }
    }
}

#[test]
fn a_read_only_workspace_and_a_single_file_grant() {
    on(CONFINING, |operator| {
        operator.outside("mkdir out && touch source ../notes");
        operator.policy.read_only = true;
        operator.policy.write = vec!["out".into(), "../notes".into()];
        let sandbox = operator.start();
        sandbox.ok(&format!(
            "cat source; touch out/made; echo more >> {}/notes",
            operator.home.display()
        ));
        sandbox.fails("echo x > source");
        assert!(
            sandbox
                .report()
                .warnings
                .iter()
                .any(|warning| warning.message.contains("grant its folder"))
        );
        assert_eq!(read(operator.home.join("notes")), "more\n");
    });
}

#[test]
fn a_staged_copy_takes_the_writes() {
    on(EVERY, |operator| {
        let copy = operator.home.join(".local/state/stockade/stage");
        write(copy.join("sub/file"), "staged");
        write(operator.project.join("sub/file"), "checkout");
        operator.policy = operator.policy.clone().staged(&copy);
        let sandbox = operator.start();
        let has_mounts = MOUNTING.contains(&operator.policy.backend);
        assert_eq!(
            sandbox.workspace().unwrap(),
            if has_mounts { &operator.project } else { &copy }
        );
        let output = sandbox
            .command("sh")
            .args(["-c", "cat file; echo changed > file"])
            .current_dir(operator.project.join("sub"))
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"staged");
        assert_eq!(
            (
                read(copy.join("sub/file")),
                read(operator.project.join("sub/file"))
            ),
            ("changed\n".into(), "checkout".into())
        );
    });
}

#[test]
fn an_overlay_shows_a_folder_and_throws_writes_away() {
    on(MOUNTING, |operator| {
        let (copy, store) = (operator.top.join("stage"), operator.top.join("store"));
        operator.outside(&format!("mkdir -p target/debug web/node_modules ../../stage ../../store && echo built | tee target/debug/old > web/node_modules/x && echo {SECRET} > target/.env"));
        operator.policy = operator.policy.clone().staged(&copy).hide(".env");
        let mut on_disk = Overlay::new(operator.project.join("target"), "target");
        on_disk.store = Some(store.clone());
        operator.policy.overlays = vec![
            on_disk,
            Overlay::new(
                operator.project.join("web/node_modules"),
                "web/node_modules",
            ),
        ];
        let sandbox = match operator.try_start() {
            Err(why) if why.to_string().contains("has no overlays") => {
                assert!(operator.is(Backend::Bwrap));
                assert!(!operator.outside("bwrap --help").contains("--overlay-src"));
                return leave_to_the_kernel_matrix(why);
            }
            started => started.unwrap(),
        };
        assert_eq!(sandbox.ok("cat target/debug/old web/node_modules/x; echo new | tee web/node_modules/x > target/debug/old"), "built\nbuilt");
        operator.keeps_secret(&sandbox, "cat target/.env");
        drop(sandbox);
        assert_eq!(
            operator
                .start()
                .ok("cat target/debug/old web/node_modules/x"),
            "new\nbuilt"
        );
        assert_eq!(operator.outside("cat target/debug/old web/node_modules/x ../../store/upper/debug/old; chmod -R u+rwx ../../store"), "built\nbuilt\nnew");
        assert_eq!(fs::read_dir(copy.join("target")).unwrap().count(), 0);
    });
}

#[test]
fn a_kept_home_works_where_the_operators_settings_folder_is_a_link() {
    on(CONFINING, |operator| {
        write(operator.home.join("dotfiles/git/ignore"), "*.o\n");
        operator.outside("git init -q && touch a.o a.c && ln -s dotfiles ../.config");
        operator.policy.home = Some(operator.top.join("kept"));
        for _ in 0..2 {
            assert_eq!(operator.start().ok("git status --short"), "?? a.c");
        }
    });
}

#[test]
fn a_kept_home_lasts_and_a_throwaway_one_does_not() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        Root::from_fd(sandbox.home_fd().unwrap(), sandbox.home().unwrap())
            .unwrap()
            .write("settings", "given")
            .unwrap();
        assert_eq!(sandbox.ok("cat ~/settings"), "given");
        operator.start().fails("cat ~/settings");

        operator.policy.home = Some(operator.home.join(".local/state/stockade/homes/one"));
        operator
            .start()
            .ok("echo one > ~/history; git config --global alias.st status");
        assert_eq!(
            operator
                .start()
                .ok("cat ~/history; git config alias.st; git config user.name"),
            "one\nstatus\nDecoy Operator"
        );
        assert!(!operator.home.join("history").exists());
    });
}

#[test]
fn git_control_settings_too_long_to_read_are_refused() {
    on(MOUNTING, |operator| {
        for padding in [
            "yes '# padding' | head -c 1100000",
            "for n in $(seq 65); do echo \"[include] path = $n\"; done",
        ] {
            operator.outside(&format!(
                "rm -rf .git; git init -q; {padding} >> .git/config"
            ));
            let refusal = stockade_sandbox::Sandbox::start_on(&operator.policy, &operator.host())
                .unwrap_err();
            assert!(
                refusal
                    .to_string()
                    .contains(".git/config\": it takes git's settings past"),
                "{refusal}"
            );
        }
    });
}

#[test]
fn only_a_disposable_overlay_is_spared_the_flush_and_its_store_serves_again() {
    on(NATIVE, |operator| {
        operator.outside("mkdir -p target ../../store");
        let mut overlay = Overlay::new(operator.project.join("target"), "target");
        overlay.store = Some(operator.top.join("store"));
        let script = "echo ran >> target/log; wc -l < target/log; grep -c '/target .*volatile' /proc/self/mountinfo || true";
        for (disposable, seen) in [(true, "1\n1"), (true, "2\n1"), (false, "3\n0")] {
            overlay.disposable = disposable;
            operator.policy.overlays = vec![overlay.clone()];
            assert_eq!(operator.start().ok(script), seen);
        }
        operator.outside("chmod -R u+rwx ../../store");
    });
}
