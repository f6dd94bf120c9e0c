use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use stockade_changes::*;

use crate::support::*;

fn everything() -> SnapshotOptions<'static> {
    Snapshot::options().everything()
}

/// The drift that `script` causes, read through the stat cache.
fn drift_of(scene: &Scene, options: SnapshotOptions<'_>, script: &str) -> Drift {
    std::thread::sleep(Duration::from_millis(30));
    let before =
        Snapshot::from_bytes(&options.take(&scene.ws).unwrap().to_bytes().unwrap()).unwrap();
    sh(&scene.ws, script);
    before
        .drift(&options.cache(&before).take(&scene.ws).unwrap())
        .unwrap()
}

#[test]
fn drift_sees_content_mode_kind_and_target_wherever_they_hide() {
    let scene = Scene::repo(
        "put .gitignore out; put out/x; put assumed; put skipped; ln -s file link; put kind",
    );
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
        assert_eq!(
            names(&drift_of(&scene, everything(), script).files),
            [want],
            "{script}"
        );
    }
}

#[test]
fn drift_sees_refs_index_entries_objects_common_folder_and_alternates() {
    let scene = Scene::repo("");
    sh(
        &scene.top,
        "mv ws origin; git clone -q --shared origin main; git -C main worktree add -q ../ws",
    );
    assert!(matches!(
        everything().take(&scene.ws).unwrap().digest(),
        Err(Error::Incomplete(_))
    ));
    for (script, want) in [
        ("git tag new", "main/.git/refs/tags/new"),
        ("git update-index --chmod=+x file", "worktrees/ws/index"),
        (
            "git update-index --assume-unchanged file",
            "worktrees/ws/index",
        ),
        (
            "git update-index --skip-worktree file",
            "worktrees/ws/index",
        ),
        (
            "echo a | git hash-object -w --stdin",
            "main/.git/objects/78/",
        ),
        ("git config a.b c", "main/.git/config"),
        (
            "echo b | git -C ../origin hash-object -w --stdin",
            "origin/.git/objects/61/",
        ),
    ] {
        let drift = drift_of(
            &scene,
            everything().allow_alternates_in(scene.top.join("origin")),
            script,
        );
        assert!(
            matches!(&names(&drift.git)[..], [path] if path.contains(want)),
            "{script}: {drift:?}"
        );
    }
}

#[test]
fn drift_is_none_when_git_only_refreshes_or_repacks_its_index() {
    let scene = Scene::repo("for n in $(seq 150); do put folder/file$n; done");
    for script in [
        "touch -t 200101010000 file folder/*; git status",
        "git update-index --index-version 4",
        "git update-index --split-index",
        "touch -t 200201010000 folder/file7*; git status",
        "git update-index --no-split-index --index-version 2",
    ] {
        let index = std::fs::read(scene.ws.join(".git/index")).unwrap();
        assert_eq!(
            drift_of(&scene, everything(), script),
            Drift::default(),
            "{script}"
        );
        assert_ne!(std::fs::read(scene.ws.join(".git/index")).unwrap(), index);
    }
    sh(&scene.ws, "git update-index --split-index");
    assert!(!drift_of(&scene, everything(), "git rm -q --cached folder/file99").is_empty());
    assert!(drift_of(&scene, everything(), "git update-index --no-split-index").is_empty());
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
