//! What a policy refuses, where it comes from, and how it is explained.

use crate::support::*;
use std::{os::unix::fs::symlink, time::Duration};
use stockade_sandbox::{Access, Backend, ErrorKind, Host, Policy, Rootfs};

type Change = fn(&mut Policy, &Operator);

#[test]
fn fail_closed_a_malformed_policy_is_an_error() {
    let changes: [(Change, &str); 12] = [
        (
            |policy, operator| policy.workspace = Some(operator.home.clone()),
            "holds the home folder",
        ),
        (
            |policy, operator| policy.workspace = Some(operator.top.clone()),
            "holds the home folder",
        ),
        (
            |policy, _| policy.workspace = Some("/".into()),
            "never granted",
        ),
        (
            |policy, _| policy.workspace = Some("missing".into()),
            "No such file",
        ),
        (|policy, _| policy.read.push("".into()), "needs a path"),
        (
            |policy, _| policy.write.push("/proc/sys".into()),
            "never granted",
        ),
        (
            |policy, _| policy.read.push("/dev/null".into()),
            "use setting `device`",
        ),
        (|policy, _| policy.hide.push("[".into()), "unclosed"),
        (|policy, _| policy.protect.push("../x".into()), "`..`"),
        (
            |policy, _| policy.limits.timeout = Some(Duration::ZERO),
            "zero",
        ),
        (
            |policy, _| policy.limits.cpus = Some(f64::NAN),
            "setting `cpus`",
        ),
        (
            |policy, operator| policy.home = Some(operator.home.clone()),
            "real home",
        ),
    ];
    on(NATIVE, |operator| {
        for (change, expected) in changes {
            let mut policy = Policy::new(&operator.project);
            change(&mut policy, operator);
            operator.policy = policy;
            let error = operator.try_start().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Refused && error.to_string().contains(expected),
                "{expected}: {error}"
            );
        }
    });
    assert!(serde_json::from_str::<Policy>(r#"{"read-onyl": true}"#).is_err());
    assert!(serde_json::from_str::<Policy>(r#"{"limits": {"mem": 1}}"#).is_err());
    assert_eq!(
        serde_json::from_str::<Policy>("{}").unwrap(),
        Policy::default()
    );
}

#[test]
fn fail_closed_a_weaker_backend_refuses_what_it_cannot_enforce() {
    let changes: [Change; 4] = [
        |policy, _| policy.protect.push("file".into()),
        |policy, _| policy.hide.push("file".into()),
        |policy, operator| policy.rootfs = Some(Rootfs::new(&operator.top)),
        |policy, _| policy.limits.scratch = Some(1 << 30),
    ];
    on(
        &[Backend::Landlock, Backend::DangerouslyUnconfined],
        |operator| {
            let plain = operator.policy.clone();
            assert!(!operator.start().report().warnings.is_empty());
            for change in changes {
                let mut policy = plain.clone();
                change(&mut policy, operator);
                operator.policy = policy;
                assert_eq!(
                    operator.try_start().unwrap_err().kind(),
                    ErrorKind::Unenforceable
                );
            }
        },
    );
}

#[test]
fn fail_closed_none_is_explicit_and_reported() {
    on(&[Backend::DangerouslyUnconfined], |operator| {
        let report = serde_json::to_value(operator.start().report()).unwrap();
        assert_eq!(
            (&report["backend"], &report["layers"], &report["network"]),
            (&"none".into(), &serde_json::json!([]), &"host".into())
        );
    });
}

#[test]
fn policy_source_a_git_pointer_is_followed_only_if_it_points_back() {
    on(CONFINING, |operator| {
        operator.outside(&format!("git init -q ../other && cd ../other && git commit -qm {SECRET} --allow-empty && git worktree add -q ../theirs"));
        let other = text(&operator.home.join("other/.git"));
        let plants = [
            format!("echo 'gitdir: {other}' > .git"),
            format!("echo 'gitdir: {other}/worktrees/theirs' > .git"),
            format!("ln -s {other} .git"),
            format!("ln -s {other}/../../theirs/.git .git"),
            format!("mkdir .git && echo {other} > .git/commondir && echo $PWD/.git > .git/gitdir"),
            format!("git init -q . && echo {other}/objects > .git/objects/info/alternates"),
        ];
        for plant in plants {
            operator.outside(&format!("rm -rf .git; {plant}"));
            let sandbox = operator.start();
            sandbox.fails(&format!("ls {other}/objects"));
            operator.keeps_secret(&sandbox, &format!("cat {other}/COMMIT_EDITMSG"));
        }
    });
}

#[test]
fn policy_source_a_link_in_the_workspace_brings_nothing_in() {
    on(CONFINING, |operator| {
        let tool = operator.home.join("private/tools/run");
        operator.add_script(&tool, &format!("echo {SECRET}"));
        operator.outside(&format!(
            "mkdir bin && ln -s {0} bin/run && ln -s $(dirname {0}) linked",
            tool.display()
        ));
        for folder in ["bin", "linked"] {
            operator.prepend_path(&operator.project.join(folder));
        }
        operator.variables.insert(
            "SSL_CERT_FILE".into(),
            text(&operator.project.join("bin/run")),
        );
        operator.keeps_secret(&operator.start(), &format!("cat {}", tool.display()));

        operator.policy.write.push("linked".into());
        assert!(operator.refusal().contains("which a sandbox can change"));
    });
}

#[test]
fn policy_source_a_writable_grant_cannot_plant_a_config() {
    on(MOUNTING, |operator| {
        write(operator.home.join(".config/editor"), "");
        operator.policy.write.push(operator.home.clone());
        let sandbox = operator.start();
        sandbox.ok("echo x > ~/.config/editor");
        sandbox.fails("mkdir -p ~/.config/stockade; echo x > ~/.config/stockade/policy.toml");
        sandbox.fails("mv ~/.config ~/aside");
        assert!(!operator.home.join(".config/stockade/policy.toml").exists());
    });
}

#[test]
fn veto_only_a_checks_policy_has_no_way_out() {
    on(NATIVE, |operator| {
        operator.add_probe();
        let (tcp, path) = (
            std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
            operator.top.join("socket"),
        );
        let (port, _unix) = (
            tcp.local_addr().unwrap().port(),
            std::os::unix::net::UnixListener::bind(&path).unwrap(),
        );
        let script = format!(
            "./probe tcp {port}; ./probe unix {}; cat ~/planted || touch ~/planted",
            path.display()
        );
        operator.policy.socket.push(path);
        operator.policy.forward.push(port);
        operator.policy.network = stockade_sandbox::Network::Host;
        operator.policy.home = Some(operator.top.join("kept"));
        assert_eq!(operator.start().ok(&script), "0\n0");
        operator.policy = operator.policy.for_check();
        let sandbox = operator.start();
        sandbox.fails("cat ~/planted");
        assert_eq!(
            sandbox.ok(&script),
            format!("{}\n{}", libc::ECONNREFUSED, libc::ENOENT)
        );
    });
}

#[test]
fn the_default_workspace_is_the_work_tree_but_never_the_home() {
    let operator = Operator::new(Backend::Auto);
    operator.outside("git init -q .. && mkdir -p a/b");
    let from = |folder: &str| {
        Host::new(operator.project.join(folder), operator.variables.clone()).default_workspace()
    };
    assert_eq!(from("a/b").unwrap(), operator.project.join("a/b"));
    operator.outside("git init -q .");
    assert_eq!(from("a/b").unwrap(), operator.project);
    assert!(from("..").is_err());
}

#[test]
fn explanations_agree_with_what_is_enforced() {
    on(NATIVE, |operator| {
        operator.outside("git init -q . && for file in plain .env locked AGENTS.md ../note ../../shown; do echo x > $file; done");
        symlink("../note", operator.project.join("link")).unwrap();
        operator.policy = operator
            .policy
            .clone()
            .hide(".env")
            .protect("locked")
            .read(operator.top.join("shown"));
        let sandbox = operator.start();
        let cases = [
            ("plain", Access::Write, "setting `protect = /plain`"),
            (".env", Access::Hidden, "setting `hide = .env`"),
            ("locked", Access::Read, "setting `protect = locked`"),
            (
                "AGENTS.md",
                Access::Read,
                "setting `unprotect = /AGENTS.md`",
            ),
            (".git/config", Access::Read, "by default"),
            ("../note", Access::Absent, "setting `read = "),
            ("link", Access::Absent, "setting `read = "),
            ("../new", Access::Throwaway, "setting `home = DIR`"),
            ("../../shown", Access::Read, "setting `write = "),
            (
                "/srv/nothing",
                Access::Absent,
                "setting `read = /srv/nothing`",
            ),
            ("/etc/passwd", Access::Read, "its own"),
        ];
        for (path, access, words) in cases {
            let explanation = operator.policy.explain(&operator.host(), path).unwrap();
            assert!(
                explanation.access == access && explanation.to_string().contains(words),
                "{explanation}"
            );
            let can = |test| sandbox.sh(&format!("{test} {path}")).exit.success();
            let expected = (
                matches!(access, Access::Write | Access::Throwaway),
                access != Access::Hidden && access != Access::Absent,
            );
            // Nothing that is absent is made, or it would be there for the next case.
            let written = access != Access::Absent && can("touch");
            assert_eq!((written, can("cat")), expected, "{explanation}");
        }
    });
}

#[test]
fn a_program_on_the_host_alone_is_reported_with_its_flag() {
    on(CONFINING, |operator| {
        let tool = operator.home.join("apps/tool/run");
        operator.add_script(&tool, "echo ran");
        let error = operator.start().command(&tool).status().unwrap_err();
        let folder = tool.parent().unwrap();
        assert!(
            error.kind() == ErrorKind::NotFound
                && error
                    .to_string()
                    .ends_with(&format!("setting `read = {}`", folder.display())),
            "{error}"
        );
        operator.policy.read.push(folder.into());
        let sandbox = operator.start();
        assert_eq!(sandbox.ok(&text(&tool)), "ran");

        write(operator.project.join("data"), "");
        assert_eq!(
            sandbox
                .command("no-such-program")
                .status()
                .unwrap_err()
                .kind(),
            ErrorKind::NotFound
        );
        assert_eq!(
            sandbox.command("./data").status().unwrap_err().kind(),
            ErrorKind::NotExecutable
        );
    });
}
