//! Hosts that allow less. Each test runs again in a process that has lost something.

use crate::support::*;
use stockade_sandbox::{Backend, ErrorKind, Layer};

fn again_without(what: &str) {
    on(&[Backend::Landlock], |operator| {
        passes(again(&[&text(&operator.add_probe()), "without", what], ""))
    });
}

fn auto_falls_back_to_landlock() {
    let mut operator = Operator::new(Backend::Auto);
    write(operator.home.join("secret"), SECRET);
    let sandbox = operator.start();
    assert_eq!(sandbox.report().backend, Backend::Landlock);
    assert!(has_warning(&sandbox, "fallback") && has_warning(&sandbox, "landlock-backend"));
    sandbox.ok("git init -q . && git commit -qm first --allow-empty");
    operator.keeps_secret(&sandbox, "cat ../secret");

    // It is now a repository, whose hooks only a sweep can guard.
    assert!(operator.refusal().contains("read-only in place"));
    operator.policy.swept = true;
    operator.start();

    operator.policy.protect.push(".git".into());
    let refusal = operator.refusal();
    assert!(
        refusal.contains("cannot enforce setting `protect`")
            && refusal.contains("native backend cannot"),
        "{refusal}"
    );
    operator.policy.backend = Backend::Native;
    assert_eq!(
        operator.try_start().unwrap_err().kind(),
        ErrorKind::Unenforceable
    );
}

#[test]
fn where_a_filter_denies_user_namespaces() {
    if inner().is_none() {
        again_without("namespaces")
    } else {
        auto_falls_back_to_landlock()
    }
}

#[test]
fn where_user_namespaces_come_without_capabilities() {
    if inner().is_none() {
        again_without("capabilities")
    } else {
        auto_falls_back_to_landlock()
    }
}

#[test]
fn where_the_kernel_allows_no_user_namespace() {
    if inner().is_none() {
        // The setting belongs to this new namespace, not to the machine.
        let deny = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"";
        return on(NATIVE, |_| {
            passes(again(&["unshare", "-Ur", "sh", "-c", deny, "sh"], ""))
        });
    }
    auto_falls_back_to_landlock();
    // The plan is larger than a socket holds, and no init takes it.
    let mut operator = Operator::new(Backend::Native);
    for number in 0..1500 {
        write(operator.project.join(format!("{number:0>200}.lock")), "");
    }
    operator.policy.protect.push("*.lock".into());
    assert!(
        operator
            .refusal()
            .contains("sysctl user.max_user_namespaces=")
    );
}

#[test]
fn where_parts_of_proc_are_masked() {
    if inner().is_none() {
        let mask = "mount --bind /dev/null /proc/uptime && exec \"$@\"";
        return on(NATIVE, |_| {
            passes(again(&["unshare", "-Urm", "sh", "-c", mask, "sh"], ""))
        });
    }
    auto_falls_back_to_landlock();
}

#[test]
fn the_boundaries_and_ordinary_work_hold_under_dockers_rules() {
    on(&[Backend::Landlock], |operator| {
        let output = std::process::Command::new(operator.add_probe())
            .args(["without", "docker"])
            .arg(std::env::current_exe().unwrap())
            .args([
                "isolation::",
                "loopback::",
                "ordinary_work::",
                "survivors::",
            ])
            .env(IN_CONTAINER, "1")
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && printed.contains("loopback::egress_anywhere"),
            "{printed}"
        );
    });
}

#[test]
fn root_without_setfcap_runs_and_is_told_what_it_lacks() {
    if inner().is_none() {
        // Root of a user namespace meets the same rule.
        return on(NATIVE, |operator| {
            passes(again(
                &[
                    "unshare",
                    "-Ur",
                    &text(&operator.add_probe()),
                    "without",
                    "setfcap",
                ],
                "",
            ))
        });
    }
    let operator = Operator::new(Backend::Auto);
    let sandbox = operator.start();
    sandbox.ok("true");
    assert!(
        sandbox.report().warnings[0].message.contains("SETFCAP"),
        "{sandbox:?}"
    );
}

#[test]
fn fail_closed_under_another_listener_there_are_no_sockets_and_the_fix_is_named() {
    if inner().is_none() {
        return again_without("listener");
    }
    let mut operator = Operator::new(Backend::Landlock);
    operator.add_probe();
    let decoy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = decoy.local_addr().unwrap().port();
    let sandbox = operator.start();
    assert!(has_warning(&sandbox, "no-sockets") && !sandbox.report().has(Layer::MediatedSockets));
    let socket = format!(
        "./probe call {} {} {}",
        libc::SYS_socket,
        libc::AF_INET,
        libc::SOCK_DGRAM
    );
    assert_eq!(sandbox.ok(&socket), libc::EPERM.to_string());
    operator.policy.forward.push(port);
    assert!(operator.refusal().contains("run Stockade outside"));
}

#[test]
fn fail_closed_without_any_backend_nothing_runs() {
    if inner().is_none() {
        return again_without("namespaces,landlock");
    }
    let error = Operator::new(Backend::Auto).try_start().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unenforceable);
    assert!(
        ["native", "bwrap", "landlock"].iter().all(|backend| error
            .to_string()
            .contains(&format!("the {backend} backend"))),
        "{error}"
    );
}

#[test]
fn fail_closed_a_workspace_cannot_force_a_weaker_backend() {
    on(NATIVE, |operator| {
        // A link where the workspace's mount point should be.
        operator.outside("mkdir ../../kept && ln -s /etc ../../kept/project");
        operator.policy.home = Some(operator.top.join("kept"));
        operator.policy.backend = Backend::Auto;
        assert!(operator.refusal().contains("cannot mount"));
    });
}

#[test]
fn without_landlock_the_report_leaves_it_out() {
    if inner().is_none() {
        return again_without("landlock");
    }
    on(NATIVE, |operator| {
        let sandbox = operator.start();
        let report = sandbox.report();
        assert!(
            !report.has(Layer::Landlock)
                && report.has(Layer::Seccomp)
                && report.notes.iter().any(|note| note.code == "no-landlock")
        );
        sandbox.fails("test -w /usr");
    });
}

#[test]
fn without_a_memfd_the_init_runs_from_a_file() {
    if inner().is_none() {
        return again_without("memfd");
    }
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        sandbox.ok("true");
        assert!(
            sandbox
                .report()
                .notes
                .iter()
                .any(|note| note.code == "init-on-disk")
        );
        drop(sandbox);
        assert_eq!(operator.outside("ls -A $TMPDIR"), "");
    });
}

#[test]
fn without_openat2_paths_still_pass_through_no_link() {
    if inner().is_none() {
        return again_without("openat2");
    }
    // Debian's bubblewrap needs the call itself.
    on(&[Backend::Native, Backend::Landlock], |operator| {
        operator.start().ok("touch made ~/made");
        operator.outside("mkdir ../../kept ../../victim ../.npm ../.npm/_cacache && ln -s ../victim ../../kept/.npm");
        operator.policy.home = Some(operator.top.join("kept"));
        assert_eq!(operator.try_start().is_ok(), operator.is(Backend::Landlock));
        assert_eq!(operator.outside("ls -A ../../victim"), "");
    });
}
