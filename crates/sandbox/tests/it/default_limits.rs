//! Each default limit ends the sandbox and is named, with a cgroup or without. Every load is bounded by itself.

use crate::support::*;
use std::time::Duration;
use stockade_sandbox::{Backend, Enforcer, Layer, Limit, Report, Sandbox};

fn start_small(operator: &mut Operator) -> Sandbox {
    let defaults = &mut operator.policy.default_limits;
    (defaults.memory, defaults.pids, defaults.scratch) = (Some(64 << 20), Some(20), Some(8 << 20));
    operator.policy.limits.timeout = Some(Duration::from_secs(120));
    operator.start()
}

fn each_is_named(operator: &mut Operator) {
    for (limit, load) in [
        (
            Limit::Pids,
            "perl -e 'for (1..100) { last if (fork // 1) == 0 } sleep 300'",
        ),
        (
            Limit::Memory,
            "perl -e '$x = q(x); $x x= 150_000_000; sleep 300'",
        ),
        (Limit::Scratch, "head -c 20000000 /dev/zero > $TMPDIR/big"),
    ] {
        let sandbox = start_small(operator);
        sandbox.ok("head -c 1000000 /dev/zero > $TMPDIR/small; sleep 0.1 & sleep 0.1 & wait");
        let exit = sandbox.sh(&format!("{load} || true; sleep 300")).exit;
        assert_eq!(exit.limit, Some(limit));
        let ended = sandbox.command("true").status().unwrap_err().to_string();
        assert!(ended.contains(&format!("default {limit} limit")), "{ended}");
    }
}

#[test]
fn limits_by_default_end_the_sandbox_and_are_named() {
    if has(&["perl"]) {
        on(CONFINING, each_is_named);
    }
}

#[test]
fn limits_by_default_hold_without_a_cgroup() {
    if inner().is_none() {
        // The cgroups are covered in a namespace of the test's own.
        let cover = "mount -t tmpfs -o ro none /sys/fs/cgroup && exec \"$@\"";
        let flags = if is_root() { "-m" } else { "-Urm" };
        if has(&["perl"]) {
            on(NATIVE, |_| {
                passes(again(&["unshare", flags, "sh", "-c", cover, "sh"], ""))
            });
        }
        return;
    }
    on(CONFINING, |operator| {
        let sandbox = start_small(operator);
        let report = sandbox.report();
        let scratch = if operator.is(Backend::Native) {
            Enforcer::Tmpfs
        } else {
            Enforcer::Sampling
        };
        let means: Vec<_> = report.default_limits.iter().map(|limit| limit.by).collect();
        assert_eq!(means, [Enforcer::Sampling, Enforcer::Sampling, scratch]);
        assert!(
            report
                .notes
                .iter()
                .any(|note| note.code == "sampled-limits")
        );
        assert!(report.has(Layer::OomScore));
        assert_eq!(sandbox.ok("cat /proc/self/oom_score_adj"), "1000");
        each_is_named(operator);
    });
}

#[test]
fn limits_by_default_count_shared_memory_as_scratch_space() {
    if inner().is_none() {
        // Other sandboxes would count what this one writes, so it gets a `/dev/shm` of its own.
        for size in ["64m", "4m"] {
            let cover = format!("mount -t tmpfs -o size={size} none /dev/shm && exec \"$@\"");
            let flags = if is_root() { "-m" } else { "-Urm" };
            on(NATIVE, |_| {
                passes(again(&["unshare", flags, "sh", "-c", &cover, "sh"], ""))
            });
        }
        return;
    }
    on(&[Backend::Landlock], |operator| {
        let sandbox = start_small(operator);
        sandbox.ok("head -c 1000000 /dev/zero > /dev/shm/small; sleep 0.2");
        let load = "head -c 20000000 /dev/zero > /dev/shm/big || true; sleep 20";
        assert_eq!(sandbox.sh(load).exit.limit, Some(Limit::Scratch));
    });
}

#[test]
fn limits_by_default_have_the_kernel_stop_forks_for_a_user() {
    on(MOUNTING, |operator| {
        let sandbox = start_small(operator);
        let report = sandbox.report();
        let by_cgroup = report.default_limits[1].by == Enforcer::Cgroup;
        assert_eq!(report.has(Layer::ProcessRlimit), !by_cgroup && !is_root());
        let rlimit = sandbox.ok("awk '/processes/ { print $4 }' /proc/self/limits");
        assert_eq!(rlimit == "39", report.has(Layer::ProcessRlimit), "{rlimit}");
    });
}

#[test]
fn a_default_limit_yields_to_one_that_was_asked_for_and_to_no_commands_word() {
    on(NATIVE, |operator| {
        let lying = start_small(operator).sh("echo No space left on device >&2; exit 1");
        assert_eq!(lying.exit.limit, None);

        operator.policy.limits.scratch = Some(32 << 20);
        let sandbox = start_small(operator);
        sandbox.ok("head -c 20000000 /dev/zero > /tmp/big");
        let report = sandbox.report();
        assert_eq!((report.limits.memory, report.limits.pids), (None, None));
        assert_eq!(report.default_limits.len(), 2);
    });
}

#[test]
fn a_report_from_before_the_default_limits_still_parses() {
    let old = r#"{"backend": "native", "layers": ["seccomp"], "landlock_abi": 6, "network": "none",
        "limits": {"pids": 8}, "rootfs_digest": null, "warnings": [], "notes": []}"#;
    let report: Report = serde_json::from_str(old).unwrap();
    assert_eq!(
        (report.limits.pids, report.default_limits),
        (Some(8), Vec::new())
    );
}
