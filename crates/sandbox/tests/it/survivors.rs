//! Nothing outlives what started it. A daemon holds a pipe, which closes when it is gone.

use crate::support::*;
use std::{
    io::{self, PipeReader},
    process,
};
use stockade_sandbox::{Backend, Child, ErrorKind, Host, Layer, Limit, Policy, Result, Sandbox};

/// Leaves a process in a session of its own, orphaned and deaf to polite signals.
const DAEMON: &str = "rm -f up$$; mkfifo up$$; (setsid sh -c \"trap '' TERM HUP; echo > up$$; exec sleep 300\" &); cat up$$ > /dev/null; echo started";

/// `None` if the command ended before its daemon was up.
fn try_daemon(sandbox: &Sandbox, then: &str) -> Result<Option<(Child, PipeReader)>> {
    let (mut pipe, theirs) = io::pipe().unwrap();
    let child = sandbox
        .command("sh")
        .args(["-c", &format!("{DAEMON}; {then}")])
        .stdout(theirs)
        .spawn()?;
    Ok((read_line(&mut pipe) == "started").then_some((child, pipe)))
}

fn with_daemon(sandbox: &Sandbox, then: &str) -> (Child, PipeReader) {
    try_daemon(sandbox, then).unwrap().unwrap()
}

#[test]
fn no_survivors_after_the_command_ends() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        let (mut child, mut pipe) = with_daemon(&sandbox, "exit 3");
        assert_eq!(child.wait().unwrap().code, Some(3));
        assert!(closes(&mut pipe));
    });
}

#[test]
fn no_survivors_of_a_dropped_command_and_its_neighbour_lives() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        let (dropped, mut pipe) = with_daemon(&sandbox, "sleep 300");
        let (mut neighbour, mut neighbours_pipe) = with_daemon(&sandbox, "sleep 300");
        drop(dropped);
        assert!(closes(&mut pipe));
        assert_eq!(neighbour.try_wait().unwrap(), None);

        let mut late = sandbox.command("true");
        drop(sandbox);
        assert!(closes(&mut neighbours_pipe));
        assert_eq!(neighbour.wait().unwrap().signal, Some(libc::SIGKILL));
        assert_eq!(late.status().unwrap_err().kind(), ErrorKind::Ended);
    });
}

#[test]
fn a_dropped_sandbox_has_removed_its_temporary_files_though_a_command_is_held() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        sandbox.ok("cd $TMPDIR && seq 5000 | xargs mkdir");
        let _held = sandbox.command("true");
        sandbox.stop();
        drop(sandbox);
        assert_eq!(operator.outside("ls -A $TMPDIR"), "");
    });
}

#[test]
fn no_survivors_of_a_command_that_kills_or_stops_its_keeper() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        for signal in ["KILL", "STOP"] {
            let (mut child, mut pipe) =
                with_daemon(&sandbox, &format!("kill -{signal} $PPID; sleep 300"));
            assert!(!child.wait().unwrap().success());
            assert!(closes(&mut pipe));
        }
        sandbox.ok("true");
    });
}

#[test]
fn no_survivors_of_the_deadline() {
    on(CONFINING, |operator| {
        let (_sandbox, (mut child, mut pipe)) =
            operator.start_with_deadline(|sandbox| try_daemon(sandbox, "sleep 300"));
        // Nobody is waiting on the sandbox, and the deadline holds all the same.
        assert!(closes(&mut pipe));
        let exit = child.wait().unwrap();
        assert_eq!((exit.limit, exit.shell_code()), (Some(Limit::Timeout), 124));
    });
}

#[test]
fn no_survivors_or_leftovers_of_a_killed_owner() {
    if let Some(backend) = inner() {
        let host = Host::current().unwrap();
        let mut policy = Policy::new(host.current_dir());
        policy.backend = backend.parse().unwrap();
        let sandbox = Sandbox::start_on(&policy, &host).unwrap();
        let litter = "mkdir -p ~/a/b && touch ~/a/b/c && chmod 0 ~/a/b ~/a";
        sandbox
            .command("sh")
            .args(["-c", &format!("{litter}; {DAEMON}; sleep 300")])
            .status()
            .unwrap();
        return;
    }
    on(CONFINING, |operator| {
        let (mut pipe, theirs) = io::pipe().unwrap();
        let mut owner = again(&[], &operator.policy.backend.to_string())
            .envs(&operator.variables)
            .current_dir(&operator.project)
            .stdout(theirs)
            .spawn()
            .unwrap();
        while !read_line(&mut pipe).ends_with("started") {
            assert!(owner.try_wait().unwrap().is_none());
        }
        owner.kill().unwrap();
        owner.wait().unwrap();
        assert!(closes(&mut pipe));
        operator.outside("for try in $(seq 300); do [ -z \"$(ls -A \"$TMPDIR\")\" ] && exit; sleep 0.1; done; exit 1");
    });
}

#[test]
fn no_survivors_of_a_killed_supervisor() {
    if inner().is_none() {
        // Alone in a process, the supervisor is the only child.
        return on(NATIVE, |_| passes(again(&[], "")));
    }
    on(MOUNTING, |operator| {
        let sandbox = operator.start();
        assert!(sandbox.report().has(Layer::PidNamespace) && !operator.is(Backend::Landlock));
        let (_child, mut pipe) = with_daemon(&sandbox, "sleep 300");
        let supervisor = read("/proc/thread-self/children");
        assert!(
            process::Command::new("sh")
                .args(["-c", &format!("kill -KILL {supervisor}")])
                .status()
                .unwrap()
                .success()
        );
        assert!(closes(&mut pipe));
    });
}
