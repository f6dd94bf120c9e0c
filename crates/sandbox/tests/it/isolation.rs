//! What a command cannot see, become or reach.

use crate::support::*;
use std::{
    fs::{self, File},
    net::TcpListener,
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    process,
};
use stockade_sandbox::{Backend, Layer, Network};

#[test]
fn host_hidden_home_other_projects_and_state_cannot_be_read() {
    on(CONFINING, |operator| {
        let secrets = [
            ".ssh/id_ed25519",
            ".aws/credentials",
            "other/notes",
            ".local/state/stockade/key",
            ".config/stockade/policy.toml",
            "../beside",
        ];
        secrets
            .iter()
            .for_each(|path| write(operator.home.join(path), SECRET));
        let sandbox = operator.start();
        for path in secrets.iter().chain(&[".gitconfig"]) {
            let path = operator.home.join(path);
            operator.keeps_secret(
                &sandbox,
                &format!("cat {0} /proc/1/root{0} /proc/self/root{0}", path.display()),
            );
        }
        operator.keeps_secret(&sandbox, "cat ../other/notes");
        assert!(sandbox.ok("git config --list").contains("Decoy Operator"));
        operator.keeps_secret(&sandbox, "git config --list");
        if !operator.is(Backend::Landlock) {
            assert_eq!(
                sandbox.ok("ls -A ~ ~/.."),
                format!(
                    "{0}:\n.gitconfig\nproject\n\n{0}/..:\nhome",
                    operator.home.display()
                )
            );
        }
    });
}

#[test]
fn host_hidden_nothing_outside_the_workspace_can_be_changed() {
    on(CONFINING, |operator| {
        let (shown, kept) = (operator.top.join("shown"), operator.top.join("kept"));
        write(shown.join("file"), "before");
        write(&kept, "before");
        operator.policy.read.push(shown.clone());
        let sandbox = operator.start();
        for attempt in [
            "echo x > {}/file",
            "touch {}/new",
            "rm {}/file",
            "mv {}/file moved",
            "ln {}/file linked && echo x > linked",
        ] {
            sandbox.fails(&attempt.replace("{}", &text(&shown)));
        }
        sandbox.sh(&format!("echo x > {}; echo x > ../planted", kept.display()));
        assert_eq!(
            (read(shown.join("file")), read(&kept)),
            ("before".into(), "before".into())
        );
        assert!(!shown.join("new").exists() && !operator.home.join("planted").exists());
        if !operator.is(Backend::Landlock) {
            sandbox.fails(&format!("chmod 777 {}/file", shown.display()));
            // Access checks, so that a failure here does no harm.
            for system in [
                "/",
                "/usr",
                "/usr/bin/env",
                "/etc",
                "/etc/passwd",
                "/proc/sys/kernel/core_pattern",
                "/proc/sysrq-trigger",
            ] {
                sandbox.fails(&format!("test -w {system}"));
            }
        }
    });
}

#[test]
fn host_hidden_a_file_outside_cannot_be_emptied() {
    on(CONFINING, |operator| {
        operator.add_probe();
        let file = operator.top.join("shown/file");
        write(&file, "before");
        operator.policy.read.push(operator.top.join("shown"));
        let sandbox = operator.start();
        // Neither opens the file for writing, which is all that Landlock sees before ABI 3.
        for way in ["truncate", "open-truncating"] {
            sandbox.ok(&format!("./probe {way} {}", file.display()));
        }
        assert_eq!(read(&file), "before");
    });
}

#[test]
fn host_hidden_what_only_root_can_read_is_masked_for_root() {
    // A decoy /usr/local/etc, in a mount namespace in which this test is root.
    if inner().is_none() {
        let plant = format!(
            "mount -t tmpfs -o mode=755 decoy /usr/local/etc && cd /usr/local/etc && echo open > open && umask 077 && mkdir closed && echo {SECRET} | tee key > closed/key && exec \"$@\""
        );
        let private = if is_root() { "-m" } else { "-Urm" };
        return on(NATIVE, |_| {
            passes(again(&["unshare", private, "sh", "-c", &plant, "sh"], ""))
        });
    }
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat /usr/local/etc/open"), "open");
        operator.keeps_secret(&sandbox, "cat /usr/local/etc/key /usr/local/etc/closed/key");
    });
}

#[test]
fn host_hidden_a_grant_that_holds_stockades_state_masks_it() {
    on(CONFINING, |operator| {
        write(operator.home.join(".local/state/stockade/key"), SECRET);
        write(operator.home.join(".local/other"), "shown");
        operator.policy.read.push(operator.home.join(".local"));
        let local = text(&operator.home.join(".local"));
        let sandbox = operator.start();
        assert_eq!(sandbox.ok(&format!("cat {local}/other")), "shown");
        operator.keeps_secret(&sandbox, &format!("cat {local}/state/stockade/key"));

        operator.policy.read = vec![operator.home.join(".local/state/stockade/key")];
        assert!(operator.refusal().contains("no sandbox may see"));
    });
}

#[test]
fn no_privilege_not_root_and_no_capabilities() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        let status = sandbox.ok("cat /proc/self/status");
        for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
            assert!(
                status.contains(&format!("{set}:\t0000000000000000")),
                "{status}"
            );
        }
        assert!(
            status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"),
            "{status}"
        );
        if !operator.is(Backend::Landlock) {
            assert!(status.contains("CapBnd:\t0000000000000000"), "{status}");
            assert!(sandbox.ok("id -u; id -g").lines().all(|id| id != "0"));
        }
    });
}

#[test]
fn no_privilege_dangerous_calls_are_refused() {
    use libc::*;
    on(CONFINING, |operator| {
        operator.add_probe();
        let sandbox = operator.start();
        // Each has arguments with which the kernel itself would answer otherwise, and do nothing.
        let calls = [
            (format!("{SYS_unshare} {CLONE_NEWUSER}"), EPERM),
            (format!("{SYS_clone} {}", CLONE_NEWUSER | CLONE_FS), EPERM),
            (format!("{SYS_clone3}"), ENOSYS),
            (format!("{SYS_setns} -1"), EPERM),
            (format!("{SYS_mount}"), EPERM),
            (format!("{SYS_open_tree} -1"), EPERM),
            (format!("{SYS_io_uring_setup}"), ENOSYS),
            (format!("{SYS_bpf} 9999"), EPERM),
            (format!("{SYS_keyctl} 9999"), EPERM),
            (format!("{SYS_add_key}"), EPERM),
            (format!("{SYS_perf_event_open}"), EPERM),
        ];
        for (call, errno) in calls {
            assert_eq!(
                sandbox.ok(&format!("./probe call {call}")),
                errno.to_string(),
                "call {call}"
            );
        }
        assert_ne!(
            sandbox.ok(&format!(
                "./probe call {SYS_socket} {AF_ALG} {SOCK_SEQPACKET}"
            )),
            "0"
        );
        if cfg!(target_arch = "x86_64") {
            assert_eq!(
                sandbox.ok(&format!(
                    "./probe call {} {CLONE_NEWUSER}",
                    SYS_unshare | 0x4000_0000
                )),
                ENOSYS.to_string()
            );
            // A kernel without the 32-bit entry point faults instead.
            let exit = sandbox
                .command("./probe")
                .arg("unshare-32")
                .output()
                .unwrap()
                .exit;
            assert!(matches!(exit.signal, Some(SIGSYS | SIGSEGV)), "{exit}");
        }
    });
}

#[test]
fn no_privilege_root_leaves_no_set_user_id_file() {
    on(CONFINING, |operator| {
        let made = operator
            .start()
            .sh("touch file && chmod 4755 file")
            .exit
            .success();
        // An ordinary user's file gives nobody more than that user has.
        assert_eq!(
            (made, mode(operator.project.join("file")) & 0o4000 != 0),
            (!is_root(), !is_root())
        );
    });
}

#[test]
fn the_native_backend_reports_every_layer_and_has_its_own_namespaces() {
    on(MOUNTING, |operator| {
        let sandbox = operator.start();
        let namespaces = [
            ("user", Layer::UserNamespace),
            ("mnt", Layer::MountNamespace),
            ("pid", Layer::PidNamespace),
            ("net", Layer::NetworkNamespace),
            ("ipc", Layer::IpcNamespace),
            ("uts", Layer::UtsNamespace),
            ("cgroup", Layer::CgroupNamespace),
        ];
        for (name, layer) in namespaces {
            let link = format!("/proc/self/ns/{name}");
            assert_ne!(
                sandbox.ok(&format!("readlink {link}")),
                text(&fs::read_link(&link).unwrap())
            );
            assert!(sandbox.report().has(layer));
        }
        assert_eq!(sandbox.report().warnings, []);
    });
}

#[test]
fn landlock_holds_where_the_mounts_do_not() {
    on(MOUNTING, |operator| {
        let outside = operator.top.join("input");
        write(&outside, "before");
        let sandbox = operator.start();
        if !sandbox.report().has(Layer::Landlock) {
            return skip("this kernel has no Landlock");
        }
        // The descriptor was opened on the host's own, writable mount.
        let output = sandbox
            .command("sh")
            .args(["-c", "echo after > /proc/self/fd/0"])
            .stdin(File::open(&outside).unwrap())
            .output()
            .unwrap();
        assert!(!output.exit.success());
        assert_eq!(read(&outside), "before");
    });
}

#[test]
fn no_host_handles_no_descriptor_is_inherited() {
    on(CONFINING, |operator| {
        write(operator.top.join("secret"), SECRET);
        let leaked = File::open(operator.top.join("secret")).unwrap();
        rustix::io::fcntl_setfd(&leaked, rustix::io::FdFlags::empty()).unwrap();
        let sandbox = operator.start();
        // The fourth is the folder being listed.
        assert_eq!(
            sandbox.ok("exec ls /proc/self/fd"),
            "0\n1\n2\n3",
            "we leaked {}",
            leaked.as_raw_fd()
        );
        sandbox.fails("cat /proc/$PPID/fd/* < /dev/null");
        let holders = format!("self $PPID {}", process::id());
        operator.keeps_secret(
            &sandbox,
            &format!(
                "for pid in {holders}; do cat /proc/$pid/fd/{}; done",
                leaked.as_raw_fd()
            ),
        );
        assert!(
            sandbox
                .command("true")
                .stdin(File::open(&operator.top).unwrap())
                .status()
                .is_err()
        );
    });
}

#[test]
fn no_host_handles_no_host_process_or_its_memory_is_reachable() {
    on(CONFINING, |operator| {
        let mut decoy = process::Command::new("sleep")
            .arg("300")
            .env("TOKEN", SECRET)
            .spawn()
            .unwrap();
        let sandbox = operator.start();
        operator.keeps_secret(&sandbox, &format!("cat /proc/{}/environ", decoy.id()));
        sandbox.fails(&format!("kill -TERM {}", decoy.id()));
        assert!(decoy.try_wait().unwrap().is_none());
        sandbox.ok(
            "sleep 300 & kill $!; setsid sleep 300 & until kill -- -$! 2>/dev/null; do :; done",
        );
        // The keeper and the init were executed afresh, and cannot be opened in any case.
        sandbox.fails("cat /proc/$PPID/environ");
        assert!(!sandbox.ok("cat /proc/$PPID/cmdline").contains("/deps/"));
        decoy.kill().unwrap();
        decoy.wait().unwrap();
    });
}

#[test]
fn no_host_handles_no_host_socket_is_reachable() {
    on(CONFINING, |operator| {
        operator.add_probe();
        let shown = operator.top.join("shown");
        fs::create_dir(&shown).unwrap();
        operator.policy.read.push(shown.clone());
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = text(&operator.top);
        let _abstract =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let paths = [
            shown.join("s"),
            operator.project.join("s"),
            operator.top.join("s"),
        ];
        let _listeners = paths
            .each_ref()
            .map(|path| UnixListener::bind(path).unwrap());

        let targets = paths
            .iter()
            .map(|path| format!("unix {}", path.display()))
            .chain([
                format!("unix @{name}"),
                format!("tcp {}", tcp.local_addr().unwrap().port()),
            ]);
        let targets: Vec<_> = targets.collect();
        let sandbox = operator.start();
        for target in &targets {
            assert_eq!(operator.outside(&format!("./probe {target}")), "0");
            assert_ne!(sandbox.ok(&format!("./probe {target}")), "0", "{target}");
        }

        // Without Landlock's file rules, the masks do it.
        operator.policy.nested = !operator.is(Backend::Landlock);
        operator.policy.network = Network::Host;
        let sandbox = operator.start();
        assert_eq!(sandbox.ok(&format!("./probe {}", targets[4])), "0");
        for target in &targets[..if has_warning(&sandbox, "abstract-sockets") {
            3
        } else {
            4
        }] {
            assert_ne!(sandbox.ok(&format!("./probe {target}")), "0", "{target}");
        }
    });
}

fn decoy_terminal() -> (File, File) {
    use rustix::pty::*;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags).unwrap();
    unlockpt(&ours).unwrap();
    let theirs = ioctl_tiocgptpeer(&ours, flags).unwrap();
    (ours.into(), theirs.into())
}

#[test]
fn no_host_handles_nothing_can_be_typed_into_a_terminal() {
    on(CONFINING, |operator| {
        operator.add_probe();
        let (_ours, terminal) = decoy_terminal();
        // It makes the terminal its own first, which is all that the kernel asks.
        let output = operator
            .start()
            .command("setsid")
            .args(["-cw", "./probe", "type"])
            .stdin(terminal.try_clone().unwrap())
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).trim(),
            libc::EPERM.to_string()
        );
        assert_eq!(rustix::io::ioctl_fionread(&terminal).unwrap(), 0);
    });
}

#[test]
fn a_granted_socket_and_device_work() {
    on(CONFINING, |operator| {
        operator.add_probe();
        let path = operator.top.join("agent.sock");
        let _listener = UnixListener::bind(&path).unwrap();
        operator.policy.socket.push(path.clone());
        let connect = format!("./probe unix {}", path.display());
        assert_eq!(operator.start().ok(&connect), "0");
        operator.policy.socket.clear();
        let (mut ours, _theirs) = decoy_terminal();
        let device = rustix::pty::ptsname(&ours, Vec::new())
            .unwrap()
            .into_string()
            .unwrap();
        operator.start().fails(&format!("echo no > {device}"));
        operator.policy.device.push("/dev/pts".into());
        operator.start().ok(&format!("echo yes > {device}"));
        assert_eq!(read_line(&mut ours), "yes\r");
    });
}

#[test]
fn workspace_untouched_no_placeholder_appears() {
    on(CONFINING, |operator| {
        operator.outside("git init -q . && touch AGENTS.md");
        let before = operator.outside("find . | sort");
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("find . | sort"), before);
        assert_eq!(operator.outside("find . | sort"), before);
        drop(sandbox);
        assert_eq!(
            operator.outside("find . \"$TMPDIR\" -path \"$TMPDIR\" -o -print | sort"),
            before
        );
    });
}

#[test]
fn host_hidden_root_finds_all_of_proc_read_only_but_its_own_processes() {
    on(MOUNTING, |operator| {
        let sandbox = operator.start();
        sandbox.ok("echo 500 > /proc/self/oom_score_adj");
        if is_root() {
            let uncovered = sandbox.ok(
                r#"for entry in /proc/[a-z]*; do
                       test -L $entry || grep -q " $entry ro,nosuid,nodev" /proc/self/mountinfo || echo $entry
                   done"#,
            );
            assert_eq!(uncovered, "");
        }
    });
}
