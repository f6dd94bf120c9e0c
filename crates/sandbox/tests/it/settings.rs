//! The system's settings, and the sandbox's own helpers.

use crate::support::*;
use stockade_sandbox::Backend;

#[test]
fn host_hidden_system_settings_lose_their_credentials_and_keep_their_registry() {
    // A decoy /usr/local/etc, in a mount namespace of this test's own.
    if inner().is_none() {
        let plant = format!(
            "mount -t tmpfs -o mode=755 decoy /usr/local/etc && printf 'registry=https://a.invalid/\\n//a.invalid/:_authToken={SECRET}\\n' > /usr/local/etc/npmrc && exec \"$@\""
        );
        return on(NATIVE, |_| {
            passes(again(&["unshare", "-Urm", "sh", "-c", &plant, "sh"], ""))
        });
    }
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        operator.keeps_secret(&sandbox, "cat /usr/local/etc/npmrc");
        if !operator.is(Backend::Landlock) {
            assert_eq!(
                sandbox.ok("cat /usr/local/etc/npmrc"),
                "registry=https://a.invalid/"
            );
        }
    });
}

#[test]
fn no_survivors_a_keepers_limits_cannot_be_lowered() {
    on(CONFINING, |operator| {
        operator.add_probe();
        let sandbox = operator.start();
        // The kernel would answer these bad pointers with EFAULT.
        let call = |pid, new| {
            sandbox.ok(&format!(
                "./probe call {} {pid} {} {new}",
                libc::SYS_prlimit64,
                libc::RLIMIT_NOFILE
            ))
        };
        assert_eq!(
            [
                call("$$", "0"),
                call("0", "1"),
                call("$PPID", "1"),
                call("$PPID", "0x100000000")
            ],
            ["0", "14", "1", "1"]
        );
    });
}

#[test]
fn workspace_untouched_even_when_it_holds_the_temporary_folder() {
    on(CONFINING, |operator| {
        operator
            .variables
            .insert("TMPDIR".into(), text(&operator.project));
        let sandbox = operator.start();
        sandbox.ok("mktemp");
        assert_eq!(operator.outside("ls -A"), "");
    });
}

#[test]
fn interfaces_can_be_listed_and_no_other_netlink_socket_made_offline() {
    use libc::*;
    on(&[Backend::Landlock], |operator| {
        operator.add_probe();
        let sandbox = operator.start();
        let socket = |family, protocol| {
            sandbox.ok(&format!(
                "./probe call {SYS_socket} {family} {SOCK_DGRAM} {protocol}"
            ))
        };
        assert_eq!(
            [
                socket(AF_NETLINK, NETLINK_ROUTE),
                socket(AF_NETLINK, NETLINK_USERSOCK),
                socket(AF_INET, 0)
            ],
            ["0", "93", "0"]
        );
    });
}
