use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use stockade_changes::*;

use crate::support::*;

/// The drift that `script` causes, read through the stat cache.
fn drift_of(scene: &Scene, script: &str) -> Vec<TreePath> {
    std::thread::sleep(Duration::from_millis(30));
    let stored = Snapshot::take(&scene.ws).unwrap().to_bytes().unwrap();
    let before = Snapshot::from_bytes(&stored).unwrap();
    sh(&scene.ws, script);
    let after = Snapshot::options().rules(before.rules()).cache(&before);
    before.drift(&after.take(&scene.ws).unwrap()).unwrap()
}

#[test]
fn drift_sees_content_mode_kind_and_target_wherever_they_hide() {
    let scene = Scene::repo("put out/x; put assumed; put skipped; ln -s file link; put kind");
    sh(
        &scene.ws,
        "git update-index --assume-unchanged assumed; git update-index --skip-worktree skipped",
    );
    for (script, want) in [
        (
            "touch -r file ../stamp; echo two >file; touch -r ../stamp file",
            "file",
        ),
        ("chmod 600 file", "file"),
        ("chmod 700 out", "out"),
        ("ln -sf kind link", "link"),
        ("printf file >kind.new; mv kind.new kind", "kind"),
        ("rm kind; ln -s file kind", "kind"),
        ("put out/x more", "out/x"),
        ("put assumed more", "assumed"),
        ("put skipped more", "skipped"),
        ("mkfifo pipe", "pipe"),
        ("touch 'a\nb'", r"a\x0ab"),
    ] {
        assert_eq!(names(&drift_of(&scene, script)), [want], "{script}");
    }
}

#[test]
fn drift_an_incomplete_snapshot_proves_nothing() {
    let scene = Scene::plain("put a/b/c 0123456789");
    let (whole, mut limits) = (Snapshot::take(&scene.ws).unwrap(), Limits::default());
    limits.file_size = 4;
    let partial = Snapshot::options().limits(limits).take(&scene.ws).unwrap();
    assert_eq!(partial.unreadable()[0].path.to_string(), "a/b/c");
    assert!(matches!(partial.digest(), Err(error @ Error::Incomplete(_)) if !error.is_refusal()));
    assert!(matches!(partial.drift(&partial), Err(Error::Incomplete(_))));
    assert!(whole.drift(&partial).is_err());
    for (entries, depth, fits) in [(3, 2, true), (2, 2, false), (3, 1, false)] {
        (limits.entries, limits.depth) = (entries, depth);
        let taken = Snapshot::options().limits(limits).take(&scene.ws);
        assert_eq!(
            !matches!(taken, Err(Error::TooLarge(_))),
            fits,
            "{limits:?}"
        );
    }
}

#[test]
fn the_digest_is_as_documented() {
    use sha2::{Digest, Sha256};
    let scene = Scene::plain(
        "put a/b x; put a.b y; chmod +x a.b; ln -s a/b c; mkdir empty; put .gitignore '*.o'; put d.o",
    );
    let mut text = b"stockade-tree-v1\0".to_vec();
    for (head, content) in [
        ("f.gitignore", "*.o\n"),
        ("xa.b", "y\n"),
        ("fa/b", "x\n"),
        ("lc", "a/b"),
    ] {
        text.extend([head.as_bytes(), b"\0", &Sha256::digest(content)].concat());
    }
    let digest = Snapshot::take(&scene.ws).unwrap().digest().unwrap();
    assert_eq!(digest.as_bytes()[..], Sha256::digest(text)[..]);
    assert_eq!(
        digest
            .to_string()
            .parse::<stockade_changes::Digest>()
            .unwrap(),
        digest
    );
}

#[test]
fn what_is_not_ignored_is_what_a_fresh_clone_has() {
    let scene = Scene::repo(
        r"printf '*.log\n!keep.log\n/out/\n{a,b}\n' >.gitignore; put .git/info/exclude mine; put sub/.gitignore '!x.log'
          for f in a x.log keep.log sub/x.log sub/y.log out/z out/forced sub/out/z mine venv/lib/x; do put $f; done
          put venv/.gitignore '*'; git add -f out/forced",
    );
    sh(&scene.top, "git clone -q ws clone");
    let digest = |path: &str| {
        Snapshot::take(scene.top.join(path))
            .unwrap()
            .digest()
            .unwrap()
    };
    assert_eq!(digest("ws"), digest("clone"));
    assert_eq!(digest("ws/sub"), digest("clone/sub"));
    assert_eq!(
        files(&scene.stage(defaults().fresh(["venv"])).1),
        files(&scene.top.join("clone"))
    );
}

#[test]
fn the_stat_cache_spares_unchanged_files() {
    let scene = Scene::plain("put a; put b");
    std::thread::sleep(Duration::from_millis(30));
    let first = Snapshot::take(&scene.ws).unwrap();
    sh(&scene.ws, "put b more");
    let read = Arc::new(AtomicU64::new(0));
    let seen = read.clone();
    let count = move |progress: Progress| {
        if progress.phase == Phase::Reading {
            seen.store(progress.done, Relaxed);
        }
    };
    Snapshot::options()
        .cache(&first)
        .progress(count)
        .take(&scene.ws)
        .unwrap();
    assert_eq!(read.load(Relaxed), 1);
    let bytes = first.to_bytes().unwrap();
    assert!((0..bytes.len()).all(|len| Snapshot::from_bytes(&bytes[..len]).is_err()));
}
