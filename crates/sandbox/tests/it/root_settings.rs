//! What root's sandbox sees of `/etc`. Each test runs again as root, on a decoy of it.

use crate::support::*;
use std::{fs, path::Path};
use stockade_sandbox::{Access, Backend, Layer};

/// Runs `test` where `/etc` is a decoy on a shared mount, and tells it whether the kernel can take
/// the owners off that mount.
fn on_a_decoy(backends: &[Backend], test: impl Fn(&mut Operator, bool)) {
    if let Some(mappable) = inner() {
        return on(backends, |operator| {
            test(operator, mappable == "true" && operator.is(Backend::Native))
        });
    }
    on(NATIVE, |operator| {
        let kind = operator.outside(&format!(
            "mkdir -p etc/open && cd etc && chmod 755 . open && touch passwd group hosts && echo open > open/file
             umask 077 && mkdir closed && echo {SECRET} | tee key open/key closed/key > ordinary
             stat -f -c %T ."
        ));
        if is_root() {
            // The sandbox's user has this number.
            operator.outside("chown 1000:1000 etc/ordinary");
        }
        let plant = format!(
            "mount --bind {}/etc /etc && mount --make-shared /etc && exec \"$@\"",
            text(&operator.project)
        );
        let private = if is_root() { "-m" } else { "-Urm" };
        let mappable = is_root() && ["ext2/ext3", "xfs", "btrfs"].contains(&kind.as_str());
        if is_root() && !mappable {
            leave_to_the_kernel_matrix(
                "the temporary folder's file system may not allow an /etc without owners",
            );
        }
        let wrapper = ["unshare", private, "sh", "-c", &plant, "sh"];
        passes(again(&wrapper, &mappable.to_string()))
    });
}

fn plant_closed(path: &str, content: &str) {
    use std::os::unix::fs::PermissionsExt;
    write("/etc/new", content);
    fs::set_permissions("/etc/new", fs::Permissions::from_mode(0o600)).unwrap();
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::rename("/etc/new", path).unwrap();
}

#[test]
fn host_hidden_root_reads_in_etc_what_an_ordinary_user_can() {
    on_a_decoy(CONFINING, |operator, mappable| {
        let mounts = read("/proc/self/mountinfo");
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat /etc/open/file"), "open");
        operator.keeps_secret(
            &sandbox,
            "cat /etc/key /etc/open/key /etc/closed/key /etc/ordinary",
        );
        sandbox.fails("echo changed > /etc/open/file");
        assert_eq!(read("/proc/self/mountinfo"), mounts);

        let ownerless = sandbox.report().has(Layer::OwnerlessSettings);
        assert!(ownerless || !mappable);
        // As `passwd` replaces a file, which lifts a mask until it is placed again.
        plant_closed("/etc/key", SECRET);
        if !ownerless && !operator.is(Backend::Landlock) {
            sandbox.ok("timeout 60 sh -c 'until [ -c /etc/key ]; do sleep 0.01; done'");
        }
        operator.keeps_secret(&sandbox, "cat /etc/key");
    });
}

#[test]
fn host_hidden_a_grant_in_etc_shows_root_no_more_than_it_names() {
    on_a_decoy(MOUNTING, |operator, _| {
        for grant in ["/etc", "/etc/open"] {
            operator.policy.read = vec![grant.into()];
            operator.keeps_secret(&operator.start(), "cat /etc/open/key");
        }
        operator.policy.read = vec!["/etc/closed/key".into()];
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat /etc/closed/key"), SECRET);
        operator.keeps_secret(&sandbox, "cat /etc/key");
    });
}

#[test]
fn host_hidden_no_stand_in_is_made_from_what_only_root_can_read() {
    on_a_decoy(MOUNTING, |operator, _| {
        write("/etc/ssh/ssh_config", "Include ssh_config.d/*.conf");
        for path in ["/etc/npmrc", "/etc/ssh/ssh_config.d/hosts.conf"] {
            plant_closed(path, &format!("token=1\n{SECRET}\n"));
            operator.keeps_secret(&operator.start(), &format!("cat {path}"));
            fs::remove_file(path).unwrap();
        }
    });
}

#[test]
fn root_starts_though_a_guarded_path_is_in_a_closed_folder() {
    on_a_decoy(MOUNTING, |operator, _| {
        write("/etc/closed/private", SECRET);
        operator.policy.private.push("/etc/closed/private".into());
        operator.keeps_secret(&operator.start(), "cat /etc/closed/private");
    });
}

#[test]
fn explain_calls_nothing_hidden_that_root_can_read() {
    on_a_decoy(MOUNTING, |operator, _| {
        write("/etc/unlisted/file", "open");
        operator.outside("chmod 711 /etc/unlisted && chmod 644 /etc/unlisted/file");
        let is_hidden = |path| {
            operator
                .policy
                .explain(&operator.host(), Path::new(path))
                .unwrap()
                .access
                == Access::Hidden
        };
        assert!(is_hidden("/etc/key") && is_hidden("/etc/closed/key"));
        let is_read = operator.start().sh("cat /etc/unlisted/file").exit.success();
        assert!(!(is_read && is_hidden("/etc/unlisted/file")));
    });
}

#[test]
fn what_ssh_includes_belongs_to_the_sandboxes_user() {
    on_a_decoy(NATIVE, |operator, mappable| {
        let files = [
            ("/etc/ssh/ssh_config", "Include ssh_config.d/*.conf"),
            (
                "/etc/ssh/ssh_config.d/a.conf",
                "Match final all\n  include = \"/etc/crypto/a b\"",
            ),
            ("/etc/ssh/ssh_config.d/notes", ""),
            ("/etc/crypto/a b", "Include /etc/ssh/ssh_config.d/a.conf"),
        ];
        files.iter().for_each(|(path, text)| write(path, text));
        operator.outside("chmod -R a+rX /etc/ssh /etc/crypto");
        let sandbox = operator.start();
        assert!(sandbox.report().has(Layer::OwnerlessSettings) || !mappable);
        sandbox.ok("test -O /etc/ssh/ssh_config.d/a.conf && test -O '/etc/crypto/a b'");
        sandbox.fails("grep notes /proc/self/mountinfo");
    });
}
