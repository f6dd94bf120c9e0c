//! A sandbox that was begun before its policy was known.

use crate::support::*;
use std::time::Duration;
use stockade_sandbox::{Backend, ErrorKind, HeadStart, Limit, Network, Policy, Sandbox};

fn children() -> Vec<String> {
    let listed = read("/proc/thread-self/children");
    listed.split_whitespace().map(String::from).collect()
}

/// The sandbox, and whether its supervisor is the one that was started ahead.
fn finish(operator: &Operator) -> stockade_sandbox::Result<(Sandbox, bool)> {
    let head = HeadStart::begin();
    let ahead = children();
    assert_eq!(ahead.len(), 1);
    let is_alone = || assert_eq!(children().len(), 1);
    let sandbox = head.finish(&operator.policy, &operator.host(), is_alone)?;
    Ok((sandbox, children() == ahead))
}

#[test]
fn the_usual_policy_takes_what_was_begun_with_every_layer() {
    on(NATIVE, |operator| {
        let expected = operator.start().report().layers.clone();
        let (sandbox, was_taken) = finish(operator).unwrap();
        assert!(was_taken);
        assert_eq!(sandbox.report().layers, expected);
        assert_eq!(sandbox.ok("uname -n"), "stockade");
        assert_ne!(sandbox.ok(NETWORK), operator.outside(NETWORK));
    });
}

const NETWORK: &str = "readlink /proc/self/ns/net";

#[test]
fn a_deadline_holds_though_it_comes_later() {
    on(NATIVE, |operator| {
        operator.policy.limits.timeout = Some(Duration::from_secs(1));
        let slept = finish(operator).and_then(|(sandbox, was_taken)| {
            assert!(was_taken);
            sandbox.command("sleep").arg("60").status()
        });
        match slept {
            Ok(exit) => assert_eq!(exit.limit, Some(Limit::Timeout)),
            // The machine is too slow to start it in time.
            Err(error) => assert_eq!(error.kind(), ErrorKind::Ended),
        }
    });
}

#[test]
fn another_network_starts_from_nothing() {
    on(NATIVE, |operator| {
        operator.policy.network = Network::Host;
        let (sandbox, was_taken) = finish(operator).unwrap();
        assert!(!was_taken);
        assert_eq!(sandbox.ok(NETWORK), operator.outside(NETWORK));
    });
}

#[test]
fn another_backend_starts_from_nothing() {
    if Sandbox::start(&Policy::default()).is_ok_and(|it| it.report().backend != Backend::Native) {
        return skip("the native backend does not work here");
    }
    on(CONFINING, |operator| {
        let (sandbox, was_taken) = finish(operator).unwrap();
        assert_eq!(was_taken, operator.is(Backend::Native));
        assert_eq!(sandbox.report().backend, operator.policy.backend);
        sandbox.ok("true");
    });
}

#[test]
fn a_limit_that_needs_a_cgroup_is_still_enforced() {
    on(NATIVE, |operator| {
        operator.add_probe();
        operator.policy.limits.memory = Some(64 << 20);
        if crate::limits::with_cgroup(operator).is_none() {
            return;
        }
        let (sandbox, was_taken) = finish(operator).unwrap();
        assert!(!was_taken);
        assert_eq!(
            sandbox.sh("./probe eat 200").exit.limit,
            Some(Limit::Memory)
        );
    });
}

#[test]
fn one_that_is_dropped_or_refused_leaves_no_process() {
    on(NATIVE, |operator| {
        let head = HeadStart::begin();
        let of_supervisor = format!("/proc/{0}/task/{0}/children", children()[0]);
        let init = (0..3000).find_map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            read(&of_supervisor).trim().parse::<u32>().ok()
        });
        let init = format!("/proc/{}", init.expect("the init starts"));
        drop(head);
        assert!(children().is_empty() && !std::fs::exists(init).unwrap());

        operator.policy.workspace = Some(operator.home.clone());
        assert_eq!(finish(operator).unwrap_err().kind(), ErrorKind::Refused);
        assert!(children().is_empty());
    });
}
