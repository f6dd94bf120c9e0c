use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_confine::{ErrorKind, Result, Root};

/// A workspace `ws`, beside the decoy folders `outside` and `ws-evil`.
pub(crate) struct Scene {
    _keep: tempfile::TempDir,
    pub(crate) top: PathBuf,
    pub(crate) ws: PathBuf,
    pub(crate) root: Root,
}

impl Scene {
    pub(crate) fn new() -> Self {
        let keep = tempfile::tempdir().unwrap();
        let top = keep.path().canonicalize().unwrap();
        for folder in ["ws/dir", "outside/empty", "ws-evil"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        for (file, text) in [
            ("ws/file", "inside"),
            ("outside/secret", "decoy"),
            ("ws-evil/secret", "decoy"),
        ] {
            fs::write(top.join(file), text).unwrap();
        }
        let ws = top.join("ws");
        Self {
            root: Root::open_ambient(&ws).unwrap(),
            _keep: keep,
            top,
            ws,
        }
    }

    pub(crate) fn put(&self, path: &str, text: &str) {
        let path = self.ws.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub(crate) fn link(&self, target: impl AsRef<Path>, path: &str) {
        std::os::unix::fs::symlink(target, self.ws.join(path)).unwrap();
    }
}

/// Every path beneath `top`, with its mode and content.
pub(crate) fn picture(top: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut all = BTreeMap::new();
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let mut content = Vec::new();
        if metadata.is_dir() {
            pending.extend(
                fs::read_dir(&path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if metadata.is_file() {
            content = fs::read(&path).unwrap();
        } else if metadata.is_symlink() {
            content = fs::read_link(&path)
                .unwrap()
                .into_os_string()
                .into_encoded_bytes();
        }
        all.insert(
            path.strip_prefix(top).unwrap().to_owned(),
            (metadata.mode(), content),
        );
    }
    all
}

pub(crate) fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

pub(crate) type Operation = (&'static str, fn(&Root, &Path) -> Result<()>);

/// Reads that follow a link in the last component.
pub(crate) const READS: &[Operation] = &[
    ("open", |r, p| r.open(p).map(drop)),
    ("read", |r, p| r.read(p).map(drop)),
    ("metadata", |r, p| r.metadata(p).map(drop)),
    ("exists", |r, p| r.exists(p).map(drop)),
    ("resolve", |r, p| r.resolve(p).map(drop)),
    ("list", |r, p| r.list(p).map(drop)),
    ("walk", |r, p| r.walk(p).map(drop)),
    ("open_dir", |r, p| r.open_dir(p).map(drop)),
];

/// Changes that follow a link in the last component.
pub(crate) const WRITES: &[Operation] = &[
    ("write", |r, p| r.write(p, "x")),
    ("write_with_parents", |r, p| r.write_with_parents(p, "x")),
    ("check_write", |r, p| r.check_write(p)),
    ("create_dir_all", |r, p| r.create_dir_all(p)),
    ("set_mode", |r, p| r.set_mode(p, 0o777)),
];

/// Reads of the entry itself.
pub(crate) const ENTRY_READS: &[Operation] = &[
    ("symlink_metadata", |r, p| r.symlink_metadata(p).map(drop)),
    ("read_link", |r, p| r.read_link(p).map(drop)),
];

/// Changes to the entry itself.
pub(crate) const ENTRY_WRITES: &[Operation] = &[
    ("create_new", |r, p| r.create_new(p, 0o644).map(drop)),
    ("create_dir", |r, p| r.create_dir(p)),
    ("rename from", |r, p| r.rename(p, "moved")),
    ("rename to", |r, p| r.rename("file", p)),
    ("hard_link from", |r, p| r.hard_link(p, "linked")),
    ("hard_link to", |r, p| r.hard_link("file", p)),
    ("symlink", |r, p| r.symlink("file", p)),
    ("symlink_unchecked", |r, p| r.symlink_unchecked("file", p)),
    ("remove_file", |r, p| r.remove_file(p)),
    ("remove_dir", |r, p| r.remove_dir(p)),
    ("remove_all", |r, p| r.remove_all(p)),
];

#[track_caller]
pub(crate) fn assert_refused(
    root: &Root,
    sets: &[&[Operation]],
    path: impl AsRef<Path>,
    want: ErrorKind,
) {
    let path = path.as_ref();
    for (name, operation) in sets.iter().copied().flatten() {
        assert_eq!(kind(operation(root, path)), Some(want), "{name} {path:?}");
    }
}

/// Runs `test` on a fresh scene for each way of resolving paths.
pub(crate) fn on_each_resolver(test: impl Fn(Scene) + Sync) {
    test(Scene::new());
    #[cfg(target_os = "linux")]
    for errno in [libc::EPERM, libc::ENOSYS] {
        // A seccomp filter binds one thread, and those that it starts.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                block_openat2(errno);
                test(Scene::new());
            });
        });
    }
}

#[cfg(target_os = "linux")]
fn block(call: i64, rules: Vec<seccompiler::SeccompRule>, errno: i32) {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let filter = SeccompFilter::new(
        [(call, rules)].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Runs `test` as it is, and again as on a file system whose rename takes no flags.
pub(crate) fn on_each_rename(test: impl Fn() + Sync) {
    test();
    #[cfg(target_os = "linux")]
    std::thread::scope(|scope| {
        scope.spawn(|| {
            use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
            let flagged = SeccompCondition::new(4, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, 0);
            let rule = SeccompRule::new(vec![flagged.unwrap()]).unwrap();
            block(libc::SYS_renameat2, vec![rule], libc::EINVAL);
            test();
        });
    });
}

#[cfg(target_os = "linux")]
fn block_openat2(errno: i32) {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    block(libc::SYS_openat2, Vec::new(), errno);
    let probe = openat2(CWD, ".", OFlags::PATH, Mode::empty(), ResolveFlags::empty());
    assert_eq!(probe.unwrap_err().raw_os_error(), errno);
}
