//! Each limit holds, and is named when it is hit.

use crate::support::*;
use std::{fs, io::Read, time::Duration};
use stockade_sandbox::{Backend, ErrorKind, Limit, Sandbox, Stdio};

/// Starts with a limit that needs a cgroup, if this user can make one.
pub(crate) fn with_cgroup(operator: &mut Operator) -> Option<Sandbox> {
    operator.with_real_systemd();
    match operator.try_start() {
        Ok(sandbox) => Some(sandbox),
        Err(error) => {
            assert!(
                error.kind() == ErrorKind::Unenforceable
                    && error.to_string().contains("systemd-run"),
                "{error}"
            );
            skip(error);
            None
        }
    }
}

#[test]
fn limits_time_of_one_command_and_of_the_sandbox() {
    on(EVERY, |operator| {
        let sandbox = operator.start();
        let exit = sandbox
            .command("sleep")
            .arg("300")
            .timeout(Duration::from_millis(100))
            .status()
            .unwrap();
        assert_eq!((exit.limit, exit.shell_code()), (Some(Limit::Timeout), 124));
        assert_eq!(
            sandbox
                .command("sh")
                .args(["-c", "kill -KILL $$"])
                .status()
                .unwrap()
                .limit,
            None
        );

        let (sandbox, mut child) = operator
            .start_with_deadline(|sandbox| sandbox.command("sleep").arg("300").spawn().map(Some));
        assert_eq!(child.wait().unwrap().limit, Some(Limit::Timeout));
        assert_eq!(
            sandbox.command("true").status().unwrap_err().kind(),
            ErrorKind::Ended
        );
    });
}

#[test]
fn limits_memory() {
    on(CONFINING, |operator| {
        operator.add_probe();
        operator.policy.limits.memory = Some(64 << 20);
        let Some(sandbox) = with_cgroup(operator) else {
            return;
        };
        let modest = sandbox.sh("./probe eat 20").exit;
        assert!(
            modest.success() && (20 << 20..=64 << 20).contains(&modest.peak_memory),
            "{modest:?}"
        );
        let greedy = sandbox.sh("./probe eat 300 || true").exit;
        assert_eq!(
            (greedy.limit, greedy.success()),
            (Some(Limit::Memory), false)
        );
        sandbox.ok("true");
    });
}

#[test]
fn limits_processes() {
    on(CONFINING, |operator| {
        operator.policy.limits.pids = Some(8);
        let Some(sandbox) = with_cgroup(operator) else {
            return;
        };
        let exit = sandbox.sh("for n in $(echo 1 2 3 4 5 6 7 8 9 10 11 12); do sleep 300 & echo $n > started; done").exit;
        assert_eq!(exit.limit, Some(Limit::Pids));
        assert_eq!(read(operator.project.join("started")), "7\n");
    });
}

#[test]
fn limits_cpu() {
    on(CONFINING, |operator| {
        operator.add_probe();
        operator.policy.limits.cpus = Some(0.1);
        let Some(sandbox) = with_cgroup(operator) else {
            return;
        };
        // The work is measured in CPU time, so a slow machine has no more to do. A machine so
        // busy that it gives less than the limit holds nothing back, and gets another try.
        let held_back = (0..20).any(|_| {
            let exit = sandbox.sh("./probe spin 60").exit;
            assert!(exit.success(), "{exit:?}");
            exit.throttled > Duration::ZERO
        });
        assert!(held_back);
    });
}

#[test]
fn limits_cgroups_are_beneath_ours_and_removed() {
    // Without a cgroup namespace, a command sees its cgroup's whole path.
    on(&[Backend::Landlock], |operator| {
        operator.policy.limits.pids = Some(50);
        let Some(sandbox) = with_cgroup(operator) else {
            return;
        };
        let inside = sandbox.ok("grep stockade- /proc/self/cgroup");
        let name = inside.rsplit('/').next().unwrap();
        let find = format!("find /sys/fs/cgroup -type d -name {name} 2> /dev/null || true");
        assert_ne!(operator.outside(&find), "");
        let ours = read("/proc/self/cgroup");
        let beneath =
            |line: &str| inside.starts_with(line.trim_end_matches("/stockade-supervisor"));
        assert!(
            ours.lines().any(beneath) || inside.contains(".scope/"),
            "{inside} is not beneath {ours}"
        );
        drop(sandbox);
        assert_eq!(operator.outside(&find), "");
    });
}

#[test]
fn limits_file_size() {
    on(EVERY, |operator| {
        operator.policy.limits.file_size = Some(10_000);
        let sandbox = operator.start();
        for ignoring in ["", "trap '' XFSZ; "] {
            assert_eq!(
                sandbox
                    .sh(&format!("{ignoring}head -c 50000 /dev/zero > big"))
                    .exit
                    .limit,
                Some(Limit::FileSize)
            );
            assert_eq!(
                fs::metadata(operator.project.join("big")).unwrap().len(),
                10_000
            );
        }
        assert_eq!(sandbox.sh("false").exit.limit, None);
    });
}

#[test]
fn limits_open_files() {
    on(EVERY, |operator| {
        operator.policy.limits.open_files = Some(16);
        let sandbox = operator.start();
        // Unconfined, root keeps the capability that raises a hard limit.
        if !(is_root() && operator.is(Backend::DangerouslyUnconfined)) {
            sandbox.fails("ulimit -n 100");
        }
        let exit = sandbox
            .command("paste")
            .args(["/dev/null"; 40])
            .output()
            .unwrap()
            .exit;
        assert_eq!(exit.limit, Some(Limit::OpenFiles));
    });
}

#[test]
fn limits_scratch_space() {
    on(NATIVE, |operator| {
        operator.policy.limits.scratch = Some(4 << 20);
        for place in ["/tmp", "/dev/shm", "~"] {
            let sandbox = operator.start();
            sandbox.ok("head -c 2000000 /dev/zero > /var/tmp/first");
            assert_eq!(
                sandbox
                    .sh(&format!(
                        "head -c 3000000 /dev/zero > {place}/second 2> /dev/null"
                    ))
                    .exit
                    .limit,
                Some(Limit::Scratch)
            );
        }
    });
}

#[test]
fn limits_output_however_it_is_read() {
    on(EVERY, |operator| {
        operator.policy.limits.output = Some(1000);
        let sandbox = operator.start();
        let output = sandbox.sh("yes & yes >&2");
        assert_eq!(
            (output.exit.limit, output.stdout.len() + output.stderr.len()),
            (Some(Limit::Output), 1000)
        );
        assert!(sandbox.sh("head -c 1000 /dev/zero").exit.success());

        let log = operator.top.join("log");
        let exit = sandbox
            .command("yes")
            .stdout(fs::File::create(&log).unwrap())
            .status()
            .unwrap();
        assert_eq!(exit.limit, Some(Limit::Output));
        assert!(fs::metadata(&log).unwrap().len() <= 1000);

        let mut child = sandbox
            .command("yes")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        assert_eq!(
            child
                .stdout
                .take()
                .unwrap()
                .read_to_end(&mut Vec::new())
                .unwrap(),
            1000
        );
        assert_eq!(child.wait().unwrap().limit, Some(Limit::Output));
    });
}

#[test]
fn output_is_capped_without_a_limit() {
    on(NATIVE, |operator| {
        let output = operator.start().command("yes").output().unwrap();
        assert_eq!(
            (output.exit.limit, output.stdout.len()),
            (Some(Limit::Output), 16 << 20)
        );
    });
}

#[test]
fn the_result_has_time_and_peak_memory() {
    on(EVERY, |operator| {
        operator.add_probe();
        let exit = operator.start().sh("./probe eat 50; true").exit;
        assert!(
            exit.peak_memory >= 50 << 20
                && exit.cpu_time > Duration::ZERO
                && exit.elapsed > Duration::ZERO,
            "{exit:?}"
        );
    });
}
