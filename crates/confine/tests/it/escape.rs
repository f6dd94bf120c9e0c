use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use stockade_confine::{ErrorKind::*, Patterns, Root};

use crate::support::*;

/// Patterns select another way of resolving, so each attempt is made with and without them.
fn variants(scene: &Scene) -> [Root; 2] {
    let patterns = Patterns::builder().hide(["unrelated"]).build().unwrap();
    [
        scene.root.clone(),
        scene.root.clone().with_patterns(patterns),
    ]
}

#[test]
fn path_escape_is_refused_for_every_operation() {
    on_each_resolver(|scene| {
        let top = scene.top.display();
        scene.link("../outside", "up");
        scene.link(scene.top.join("outside"), "absolute");
        scene.link(scene.top.join("ws-evil"), "sibling");
        scene.link("../outside/secret", "last");
        scene.link("../outside/new", "dangling");
        scene.link("last", "chain");
        scene.link(format!("{top}/ws/../outside"), "via-root");
        let before = picture(&scene.top);
        for root in variants(&scene) {
            for path in [
                "..",
                "../outside/secret",
                "../outside/new",
                "dir/../../outside/secret",
                "../ws/file",
                "up/secret",
                "up/new",
                "up/new/deeper",
                "up/empty",
                "up/",
                "up/.",
                "absolute/secret",
                "absolute/",
                "sibling/secret",
                "via-root/secret",
                "last/",
                "dangling/",
                &format!("{top}/outside/secret"),
                &format!("{top}/ws-evil/secret"),
                &format!("{top}/ws/../outside/secret"),
                &format!("{top}"),
            ] {
                assert_refused(
                    &root,
                    &[READS, WRITES, ENTRY_READS, ENTRY_WRITES],
                    path,
                    Escape,
                );
            }
            for path in ["last", "dangling", "chain", "up", "absolute"] {
                assert_refused(&root, &[READS, WRITES], path, Escape);
            }
            assert_refused(
                &root,
                &[WRITES, ENTRY_WRITES],
                "new/sub/../../../outside/new",
                Escape,
            );
            assert_eq!(
                kind(root.create_new("dangling", 0o644)),
                Some(AlreadyExists)
            );
            assert_eq!(kind(root.symlink("../../outside", "dir/out")), Some(Escape));
            assert_eq!(
                kind(root.symlink(scene.top.join("outside"), "out")),
                Some(Escape)
            );
        }
        assert_eq!(picture(&scene.top), before);
    });
}

#[test]
fn path_escape_walks_and_removals_do_not_follow_links() {
    on_each_resolver(|scene| {
        scene.link("../../outside", "dir/out");
        let before = picture(&scene.top.join("outside"));
        let seen: Vec<_> = scene
            .root
            .walk("dir")
            .unwrap()
            .map(|e| e.unwrap().path().to_owned())
            .collect();
        assert_eq!(seen, [std::path::Path::new("out")]);
        scene.root.remove_all("dir").unwrap();
        assert!(!scene.ws.join("dir").exists());
        assert_eq!(picture(&scene.top.join("outside")), before);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn path_escape_through_a_magic_link_is_refused() {
    use std::os::fd::AsRawFd;
    on_each_resolver(|scene| {
        let decoy = fs::File::open(scene.top.join("outside/secret")).unwrap();
        let root = Root::open_ambient("/proc/self").unwrap();
        assert_eq!(
            kind(root.read(format!("fd/{}", decoy.as_raw_fd()))),
            Some(Escape)
        );
    });
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Repeats `attempt` against `swap` until both have run often, however loaded the machine is.
fn race(swap: impl Fn() + Sync, mut attempt: impl FnMut()) {
    let (stop, swaps) = (AtomicBool::new(false), AtomicU64::new(0));
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        let attacker = scope.spawn(|| {
            while !stop.load(Relaxed) {
                swap();
                swaps.fetch_add(1, Relaxed);
            }
        });
        let mut rounds = 0;
        while (rounds < 150 || swaps.load(Relaxed) < 2000) && !attacker.is_finished() {
            attempt();
            rounds += 1;
        }
    });
}

#[test]
fn path_race_swapping_a_folder_for_a_link_never_reaches_outside() {
    on_each_resolver(|scene| {
        scene.put("dir/secret", "inside");
        scene.link("../outside", "link");
        let before = picture(&scene.top.join("outside"));
        let folder = fs::File::open(&scene.ws).unwrap();
        let exchange = rustix::fs::RenameFlags::EXCHANGE;
        let swap = || rustix::fs::renameat_with(&folder, "dir", &folder, "link", exchange).unwrap();
        for root in variants(&scene) {
            race(swap, || {
                for _ in 0..20 {
                    assert_ne!(root.read("dir/secret").unwrap_or_default(), b"decoy");
                    let listed = root.list("dir").unwrap_or_default();
                    assert!(listed.iter().all(|entry| entry.name() != "empty"));
                    let _ = root.create_dir_all("dir/made/deeper");
                    let _ = root.remove_all("dir/made");
                    let _ = root.remove_dir("dir/empty");
                    let _ = root.set_mode("dir/secret", 0o600);
                }
                let _ = root.write("dir/secret", "inside");
                let _ = root.rename("dir/secret", "dir/other");
                let _ = root.rename("dir/other", "dir/secret");
            });
        }
        assert_eq!(picture(&scene.top.join("outside")), before);
    });
}

#[test]
fn path_race_moving_a_folder_out_does_not_take_dot_dot_along() {
    on_each_resolver(|scene| {
        scene.put("secret", "inside");
        scene.put("dir/s/file", "");
        // The detour keeps a resolution inside `dir` for long enough to be moved.
        let path = format!("dir/{}../secret", "s/../".repeat(40));
        let (inside, outside) = (scene.ws.join("dir"), scene.top.join("outside/dir"));
        let swap = || {
            fs::rename(&inside, &outside).unwrap();
            fs::rename(&outside, &inside).unwrap();
        };
        for root in variants(&scene) {
            race(swap, || {
                for _ in 0..50 {
                    assert_ne!(root.read(&path).unwrap_or_default(), b"decoy");
                }
            });
        }
    });
}
