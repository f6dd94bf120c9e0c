use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use stockade_confine::{ErrorKind::*, Root};

use crate::support::*;

#[test]
fn special_files_fifos_and_sockets_are_refused_without_blocking() {
    on_each_resolver(|scene| {
        let made = std::process::Command::new("mkfifo")
            .arg(scene.ws.join("fifo"))
            .status();
        assert!(made.unwrap().success());
        let _socket = std::os::unix::net::UnixListener::bind(scene.ws.join("socket")).unwrap();
        scene.link(scene.ws.join("fifo"), "link");
        for path in ["fifo", "socket", "link"] {
            assert_eq!(kind(scene.root.read(path)), Some(SpecialFile), "{path}");
            assert_eq!(kind(scene.root.open(path)), Some(SpecialFile));
            assert_eq!(kind(scene.root.write(path, "x")), Some(SpecialFile));
            assert!(scene.root.list(path).is_err());
        }
        assert!(
            scene
                .ws
                .join("fifo")
                .metadata()
                .unwrap()
                .file_type()
                .is_fifo()
        );
    });
}

#[test]
fn special_files_devices_are_refused() {
    on_each_resolver(|_| {
        let root = Root::open_ambient("/dev").unwrap().read_only();
        assert_eq!(kind(root.read("zero")), Some(SpecialFile));
    });
}

#[test]
fn special_files_oversized_files_are_refused() {
    on_each_resolver(|scene| {
        fs::File::create(scene.ws.join("huge"))
            .unwrap()
            .set_len((16 << 20) + 1)
            .unwrap();
        assert_eq!(kind(scene.root.read("huge")), Some(TooLarge));
        assert_eq!(kind(scene.root.open("huge")), Some(TooLarge));
        let root = scene.root.with_max_file_size(6);
        assert_eq!(root.read("file").unwrap(), b"inside");
        assert_eq!(
            kind(root.write_with_parents("new/file", "1234567")),
            Some(TooLarge)
        );
        assert!(!scene.ws.join("new").exists());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn special_files_the_cap_holds_when_the_size_is_understated() {
    let root = Root::open_ambient("/proc/self").unwrap();
    assert!(root.read("status").unwrap().len() > 16);
    assert_eq!(
        kind(root.with_max_file_size(16).read("status")),
        Some(TooLarge)
    );
}

#[test]
fn special_files_a_write_never_passes_through_a_hard_link() {
    on_each_resolver(|scene| {
        let decoy = scene.top.join("outside/secret");
        fs::hard_link(&decoy, scene.ws.join("alias")).unwrap();
        let mode = decoy.metadata().unwrap().mode();
        assert_eq!(kind(scene.root.set_mode("alias", 0o777)), Some(SpecialFile));
        scene.root.write("alias", "changed").unwrap();
        assert_eq!(fs::read(scene.ws.join("alias")).unwrap(), b"changed");
        assert_eq!(fs::read(&decoy).unwrap(), b"decoy");
        assert_eq!(decoy.metadata().unwrap().mode(), mode);
    });
}
