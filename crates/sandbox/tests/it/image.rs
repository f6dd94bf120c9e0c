//! An unpacked image as the system.

use crate::support::*;
use stockade_sandbox::{Policy, Rootfs};

/// An image with a shell, `cat` and their libraries.
fn image(operator: &Operator) -> Rootfs {
    operator.outside(
        "mkdir -p ../../image/etc ../../image/var/lib && cd ../../image && echo tiny > etc/name && ln -s name etc/alias
         for file in /bin/sh /bin/cat $(ldd /bin/sh /bin/cat | grep -o '[[:space:]]/[^ ]*'); do install -D $file .$file; done",
    );
    let path = operator.top.join("image");
    format!(
        "{}@{}",
        path.display(),
        Rootfs::new(&path).measure().unwrap()
    )
    .parse()
    .unwrap()
}

#[test]
fn pinned_image_is_the_whole_system_and_read_only() {
    on(MOUNTING, |operator| {
        let rootfs = image(operator);
        operator.policy.rootfs = Some(rootfs.clone());
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat /etc/alias; echo made > made; echo > /tmp/x; test ! -e /usr/bin/env; test -d /var/lib"), "tiny");
        sandbox.fails("echo x > /etc/name");
        assert_eq!(sandbox.report().rootfs_digest, rootfs.digest);
        assert_eq!(rootfs.measure().ok(), rootfs.digest);
    });
}

#[test]
fn pinned_image_that_differs_is_refused() {
    on(NATIVE, |operator| {
        for change in [
            "echo x >> etc/name",
            "chmod +x etc/name",
            "touch etc/new",
            "mkdir etc/new",
            "mv etc/name etc/other",
            "ln -sf other etc/alias",
        ] {
            operator.outside("rm -rf ../../image");
            operator.policy.rootfs = Some(image(operator));
            operator.outside(&format!("cd ../../image && {change}"));
            assert!(
                operator.refusal().contains("has the digest sha256:"),
                "{change}"
            );
        }
        operator.policy.rootfs = Some(Rootfs::new(&operator.project));
        assert!(operator.refusal().contains("overlaps"));
        assert!("image@sha256:abc".parse::<Rootfs>().is_err());
    });
}

#[test]
fn the_profile_for_generated_tests_needs_a_pin_and_keeps_the_source() {
    on(NATIVE, |operator| {
        let rootfs = image(operator);
        let unpinned =
            Policy::generated_tests(&operator.project, Rootfs::new(&rootfs.path)).unwrap_err();
        assert!(
            unpinned
                .to_string()
                .contains(rootfs.digest.as_ref().unwrap())
        );
        write(operator.project.join("source"), "kept");
        operator.policy = Policy::generated_tests(&operator.project, rootfs).unwrap();
        match operator.try_start() {
            Ok(sandbox) => {
                assert_eq!(sandbox.ok("cat source"), "kept");
                sandbox.fails("echo x > source");
            }
            Err(why) => skip(why),
        }
    });
}
