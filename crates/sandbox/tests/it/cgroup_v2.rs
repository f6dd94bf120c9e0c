//! Each place in which cgroup v2 can find us. `scripts/kernels` starts each test in its place.

use crate::support::*;
use std::{
    path::{Path, PathBuf},
    process, thread,
};
use stockade_sandbox::{Backend, ErrorKind, Layer, Limit, Sandbox};

const TOP: &str = "/sys/fs/cgroup";
const FORKS: &str = "for n in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 300 & done";

fn cgroup_of(process: impl std::fmt::Display) -> PathBuf {
    let memberships = read(format!("/proc/{process}/cgroup"));
    let path = memberships.strip_prefix("0::/").expect("only cgroup v2");
    Path::new(TOP).join(path.trim_end())
}

fn children(cgroup: &Path) -> Vec<PathBuf> {
    let entries = cgroup.read_dir().unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

fn is_shared(cgroup: &Path) -> bool {
    read(cgroup.join("cgroup.procs")).lines().count() > 1
}

fn limited(backend: Backend) -> Operator {
    let mut operator = Operator::new(backend);
    operator.with_real_systemd();
    operator.policy.limits.pids = Some(8);
    operator.policy.limits.memory = Some(64 << 20);
    operator.policy.limits.cpus = Some(1.0);
    operator
}

#[track_caller]
fn assert_limited(sandbox: &Sandbox) {
    assert!(sandbox.report().has(Layer::CgroupV2));
    assert_eq!(sandbox.sh(FORKS).exit.limit, Some(Limit::Pids));
}

/// Runs a test, after which we must be where we were, with nothing left beneath us or turned on.
#[track_caller]
fn leaves_no_trace(test: impl FnOnce(&Path)) {
    let state = || {
        let ours = cgroup_of("self");
        let controllers = read(ours.join("cgroup.subtree_control"));
        // Others may count on the root's controllers by now, so those stay on.
        let controllers = (ours != Path::new(TOP)).then_some(controllers);
        (children(&ours), controllers, ours)
    };
    let before = state();
    test(&before.2);
    assert_eq!(state(), before);
}

#[track_caller]
fn assert_refused(cause: &str) {
    let error = limited(Backend::Auto).try_start().unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Unenforceable);
    assert!(
        message.contains(cause) && message.contains("systemd-run"),
        "{message}"
    );
    Operator::new(Backend::Auto).start().ok("true");
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn at_the_root_we_stay_where_we_are() {
    leaves_no_trace(|ours| {
        assert_eq!(ours, Path::new(TOP));
        let operator = limited(Backend::Native);
        let sandbox = operator.start();
        assert_limited(&sandbox);
        assert_eq!(cgroup_of("self"), ours);
    });
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn alone_we_step_aside_until_the_last_sandbox_ends() {
    leaves_no_trace(|ours| {
        assert!(!is_shared(ours));
        let operator = limited(Backend::Native);
        let (first, second) = (operator.start(), operator.start());
        assert_eq!(cgroup_of("self").parent(), Some(ours));
        drop(first);
        assert_limited(&second);
    });
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn alone_but_for_a_sandbox_without_limits() {
    leaves_no_trace(|_| {
        let operators = [Operator::new(Backend::Native), limited(Backend::Native)];
        let unlimited = operators[0].start();
        let mut running = unlimited.command("sleep").arg("300").spawn().unwrap();
        assert_limited(&operators[1].start());
        assert_eq!(running.try_wait().unwrap(), None);
        assert!(unlimited.sh(FORKS).exit.success());
    });
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn alone_with_threads_that_start_and_end_sandboxes() {
    leaves_no_trace(|_| {
        let operator = limited(Backend::Native);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..4).for_each(|_| assert_limited(&operator.start())));
            }
        });
    });
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn alone_a_nested_sandbox_cannot_lift_its_limits() {
    leaves_no_trace(|_| {
        let mut operator = limited(Backend::Native);
        operator.policy.nested = true;
        let sandbox = operator.start();
        sandbox.ok("mkdir own && unshare -UrmC sh -ec 'mount -t cgroup2 none own; echo max > own/pids.max || true; mkdir own/left'");
        assert_limited(&sandbox);
    });
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn shared_is_refused_with_the_fix() {
    leaves_no_trace(|ours| {
        assert!(is_shared(ours));
        assert_refused("is shared with other processes");
    });
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn not_ours_is_refused_with_the_fix() {
    leaves_no_trace(|_| assert_refused("Permission denied"));
}

#[test]
#[ignore = "scripts/kernels runs it"]
fn in_a_systemd_scope_when_ours_is_shared() {
    leaves_no_trace(|ours| {
        assert!(is_shared(ours));
        let operator = limited(Backend::Native);
        let sandbox = operator.start();
        let supervisor = cgroup_of(read("/proc/thread-self/children").trim());
        let scope = supervisor.parent().unwrap();
        assert_eq!(scope.extension(), Some("scope".as_ref()));

        // A reload resets the controllers of every cgroup that was not delegated.
        let reload = process::Command::new("systemctl")
            .args([if is_root() { "--system" } else { "--user" }])
            .arg("daemon-reload")
            .status();
        assert!(reload.unwrap().success());
        assert_limited(&sandbox);
        drop(sandbox);
        operator.outside(&format!(
            "for try in $(seq 300); do [ -d {} ] || exit 0; sleep 0.1; done; exit 1",
            scope.display()
        ));
    });
}
