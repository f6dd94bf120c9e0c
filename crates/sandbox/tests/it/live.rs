//! Several commands in one sandbox, their streams, and its ports.

use crate::support::*;
use std::{
    fs::File,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};
use stockade_sandbox::{ErrorKind, Sandbox, Stdio};

#[test]
fn a_callers_own_work_begins_during_the_start() {
    on(CONFINING, |operator| {
        let children = || std::fs::read_to_string("/proc/thread-self/children").unwrap();
        let (before, mut has_supervisor) = (children(), false);
        let (policy, host) = (&operator.policy, &operator.host());
        let sandbox =
            Sandbox::start_during(policy, host, || has_supervisor = children() != before).unwrap();
        assert!(has_supervisor);
        sandbox.ok("true");
    });
}

#[test]
fn a_command_ignores_no_signal_that_its_caller_does() {
    if inner().is_none() {
        let ignoring = ["sh", "-c", "trap '' HUP INT QUIT 40; exec \"$@\"", "sh"];
        return passes(again(&ignoring, "ignoring"));
    }
    on(CONFINING, |operator| {
        let status = operator.start().ok("grep SigIgn /proc/self/status");
        assert_eq!(status, "SigIgn:\t0000000000000000");
    });
}

#[test]
fn commands_share_files_and_each_has_its_own_environment() {
    on(CONFINING, |operator| {
        operator.variables.insert("TOKEN".into(), SECRET.into());
        let sandbox = operator.start();
        assert!(
            sandbox
                .command("sh")
                .args(["-c", "echo $ONE > $TMPDIR/shared"])
                .env("ONE", "first")
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(
            sandbox.ok("cat $TMPDIR/shared; echo ${ONE:-unset} ${TOKEN:-unset}"),
            "first\nunset unset"
        );
        assert!(!format!("{:?}", sandbox.command("x").env("KEY", SECRET)).contains(SECRET));
        assert_eq!(
            sandbox
                .command("true")
                .env("A=B", "c")
                .status()
                .unwrap_err()
                .kind(),
            ErrorKind::Refused
        );
        assert_eq!(
            sandbox
                .command("true")
                .arg("a\0b")
                .status()
                .unwrap_err()
                .kind(),
            ErrorKind::Refused
        );
        assert!(
            sandbox
                .command("true")
                .current_dir("missing")
                .status()
                .unwrap_err()
                .to_string()
                .contains("cannot start in")
        );
    });
}

#[test]
fn pipes_files_signals_and_try_wait() {
    on(EVERY, |operator| {
        let sandbox = operator.start();
        let script = "trap 'exit 9' TERM; read word; echo got $word; sleep 300 & wait";
        let mut child = sandbox
            .command("sh")
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.as_ref().unwrap().write_all(b"this\n").unwrap();
        assert_eq!(read_line(child.stdout.as_mut().unwrap()), "got this");
        assert_eq!(child.try_wait().unwrap(), None);
        child.signal(libc::SIGTERM).unwrap();
        let exit = child.wait().unwrap();
        assert_eq!(
            (exit.code, child.try_wait().unwrap()),
            (Some(9), Some(exit))
        );

        let (input, output) = (operator.top.join("input"), operator.top.join("output"));
        write(&input, "through files");
        sandbox
            .command("cat")
            .stdin(File::open(&input).unwrap())
            .stdout(File::create(&output).unwrap())
            .status()
            .unwrap();
        assert_eq!(read(&output), "through files");
        let large = "x".repeat(100_000);
        assert_eq!(
            sandbox
                .command("echo")
                .args([&large; 10])
                .output()
                .unwrap()
                .stdout
                .len(),
            1_000_010
        );
    });
}

#[test]
fn a_child_outlives_the_thread_that_started_it() {
    on(EVERY, |operator| {
        let start = || {
            let sandbox = operator.start();
            (
                sandbox
                    .command("cat")
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap(),
                sandbox,
            )
        };
        let (mut child, _sandbox) = thread::scope(|scope| scope.spawn(start).join().unwrap());
        child.stdin.as_ref().unwrap().write_all(b"alive\n").unwrap();
        assert_eq!(read_line(child.stdout.as_mut().unwrap()), "alive");
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn many_threads_start_sandboxes_and_commands_at_once() {
    on(EVERY, |operator| {
        let (operator, shared) = (&*operator, &operator.start());
        thread::scope(|scope| {
            for number in 0..8 {
                scope.spawn(move || {
                    for sandbox in [&operator.start(), shared, shared, shared] {
                        assert_eq!(sandbox.ok(&format!("echo {number}")), number.to_string());
                    }
                });
            }
        });
    });
}

#[test]
fn a_listener_is_inside_the_sandboxs_network_alone() {
    on(MOUNTING, |operator| {
        operator.add_probe();
        // The same port is taken on the host, by a decoy.
        let on_host = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = on_host.local_addr().unwrap().port();
        let sandbox = operator.start();
        let listener = sandbox.listen(port).unwrap();
        assert_eq!(sandbox.ok(&format!("./probe tcp {port}")), "0");
        listener.accept().unwrap();
        on_host.set_nonblocking(true).unwrap();
        assert!(on_host.accept().is_err());
        assert_eq!(sandbox.listen(80).unwrap().local_addr().unwrap().port(), 80);
    });
}

/// Sends a request, ends it, and has the server answer with its length.
fn exchange(mut client: TcpStream, server: &TcpListener) {
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut connection, _) = server.accept().unwrap();
            let length = connection.read_to_end(&mut Vec::new()).unwrap();
            writeln!(connection, "{length}").unwrap();
        });
        client.write_all(&[7; 1_000_000]).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_line(&mut client), "1000000");
    });
}

#[test]
fn ports_are_forwarded_in_and_published_out() {
    on(MOUNTING, |operator| {
        let on_host = TcpListener::bind("127.0.0.1:0").unwrap();
        let forwarded = on_host.local_addr().unwrap().port();
        operator.policy.forward = vec![forwarded];
        // Below the ports that the kernel hands out, so that no other test is given it.
        let (published, sandbox) = (20_000..20_100)
            .find_map(|port| {
                operator.policy.publish = vec![port];
                Some((port, operator.try_start().ok()?))
            })
            .unwrap();
        exchange(sandbox.connect(forwarded).unwrap(), &on_host);
        let inside = sandbox.listen(published).unwrap();
        exchange(
            TcpStream::connect(("127.0.0.1", published)).unwrap(),
            &inside,
        );
        assert!(
            operator
                .refusal()
                .contains(&format!("publish port {published}"))
        );
    });
}

#[cfg(feature = "tokio")]
#[test]
fn waiting_and_io_are_asynchronous_with_tokio() {
    use std::time::Duration;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    on(EVERY, |operator| {
        let sandbox = operator.start();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let mut child = sandbox
                    .command("sh")
                    .args(["-c", "head -c 2; exec sleep 300"])
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap()
                    .into_async()
                    .unwrap();
                child
                    .stdin
                    .as_mut()
                    .unwrap()
                    .write_all(b"hi")
                    .await
                    .unwrap();
                assert_eq!(
                    child
                        .stdout
                        .as_mut()
                        .unwrap()
                        .read_u16()
                        .await
                        .unwrap()
                        .to_be_bytes(),
                    *b"hi"
                );
                // On one thread, the timer fires only if waiting does not block.
                assert!(
                    tokio::time::timeout(Duration::from_millis(50), child.wait())
                        .await
                        .is_err()
                );
                child.kill();
                assert_eq!(child.wait().await.unwrap().signal, Some(libc::SIGKILL));

                let output = sandbox
                    .command("sh")
                    .args(["-c", "head -c 300000 /dev/zero; echo last >&2; exit 4"])
                    .output_async()
                    .await
                    .unwrap();
                assert_eq!(
                    (
                        output.exit.code,
                        output.stdout.len(),
                        output.stderr.as_slice()
                    ),
                    (Some(4), 300_000, b"last\n".as_slice())
                );
                let flood = sandbox.command("yes").output_async().await.unwrap();
                assert_eq!(
                    (flood.exit.limit, flood.stdout.len()),
                    (Some(stockade_sandbox::Limit::Output), 16 << 20)
                );
            });
    });
}

#[test]
fn a_folder_of_a_cache_can_be_removed_and_made_again() {
    on(NATIVE, |operator| {
        let cached = operator.home.join(".npm/_cacache/old/file");
        write(&cached, "");
        operator
            .start()
            .ok("cd ~/.npm/_cacache && rm -r old && mkdir old && test ! -e old/file");
        assert!(cached.exists());
    });
}
