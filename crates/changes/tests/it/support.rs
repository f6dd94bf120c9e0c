use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use stockade_changes::*;

pub(crate) use crate::skip::skip;

/// A workspace `ws` and a store `state`, side by side.
pub(crate) struct Scene {
    _keep: tempfile::TempDir,
    pub(crate) top: PathBuf,
    pub(crate) ws: PathBuf,
    pub(crate) store: Store,
}

impl Scene {
    /// Runs `script` in an empty workspace.
    pub(crate) fn plain(script: &str) -> Self {
        let keep = tempfile::tempdir().unwrap();
        let top = keep.path().canonicalize().unwrap();
        let ws = top.join("ws");
        fs::create_dir(&ws).unwrap();
        sh(&ws, script);
        Self {
            store: Store::open(top.join("state")).unwrap(),
            _keep: keep,
            top,
            ws,
        }
    }

    /// Runs `script` in a new repository that has `file`, and commits the result.
    pub(crate) fn repo(script: &str) -> Self {
        Self::plain(&format!(
            "git init -qb main; echo one >file\n{script}\ngit add -A; git commit -qm first"
        ))
    }

    /// Stages without overlays, so that git works in the tree where it lies.
    pub(crate) fn stage(&self, options: StageOptions) -> (Stage, PathBuf) {
        let stage = self
            .store
            .stage(&self.ws, options.without_overlays(true))
            .unwrap();
        let work = stage.mounts().unwrap().source;
        (stage, work)
    }

    /// Stages, runs `script` as the agent, and seals.
    pub(crate) fn turn(&self, options: StageOptions, script: &str) -> (Stage, Candidate) {
        let (mut stage, work) = self.stage(options);
        sh(&work, script);
        let candidate = stage.seal(&NoSecrets).unwrap();
        (stage, candidate)
    }
}

pub(crate) fn shell(folder: &Path, script: &str) -> Command {
    let put = r#"put() { mkdir -p "$(dirname "$1")"; printf '%s\n' "${2-text}" >"$1"; }"#;
    let mut command = Command::new("sh");
    command
        .arg("-ec")
        .arg(format!("{put}\n{script}"))
        .current_dir(folder);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    command.envs([
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_EDITOR", "true"),
    ]);
    command.envs(
        ["AUTHOR", "COMMITTER"]
            .iter()
            .flat_map(|who| ["NAME", "EMAIL"].map(|what| (format!("GIT_{who}_{what}"), "test"))),
    );
    command.env("GIT_ALLOW_PROTOCOL", "file");
    command
}

#[track_caller]
pub(crate) fn sh(folder: &Path, script: &str) -> String {
    let output = shell(folder, script).output().unwrap();
    let [out, err] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{script}\n{out}{err}");
    out
}

pub(crate) type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// Every path beneath `top`, with its mode and content.
pub(crate) fn picture(top: &Path) -> Picture {
    let mut all = Picture::new();
    for entry in fs::read_dir(top).unwrap().map(|entry| entry.unwrap()) {
        let (path, name, found) = (
            entry.path(),
            PathBuf::from(entry.file_name()),
            entry.metadata().unwrap(),
        );
        let content = match fs::read_link(&path) {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if found.is_file() => fs::read(&path).unwrap(),
            Err(_) => Vec::new(),
        };
        if found.is_dir() {
            all.extend(
                picture(&path)
                    .into_iter()
                    .map(|(inner, state)| (name.join(inner), state)),
            );
        }
        all.insert(name, (found.mode(), content));
    }
    all
}

/// The files and links of a picture, with only their kind and executable bit.
pub(crate) fn files(top: &Path) -> Picture {
    let source = picture(top)
        .into_iter()
        .filter(|(path, (mode, _))| mode & 0o170000 != 0o040000 && !path.starts_with(".git"));
    source
        .map(|(path, (mode, content))| (path, (mode & 0o170100, content)))
        .collect()
}

pub(crate) fn names<'a>(paths: impl IntoIterator<Item = &'a TreePath>) -> Vec<String> {
    paths.into_iter().map(TreePath::to_string).collect()
}

pub(crate) fn changed(candidate: &Candidate) -> Vec<String> {
    names(candidate.changes.iter().map(|change| &change.path))
}

pub(crate) fn withheld(candidate: &Candidate, reason: WithheldReason) -> Vec<String> {
    names(
        candidate
            .withheld
            .iter()
            .filter(|item| item.reason == reason)
            .filter_map(|item| item.path.as_ref()),
    )
}

pub(crate) fn force() -> ApplyOptions {
    ApplyOptions::new().allow_unpassed(true)
}

pub(crate) fn defaults() -> StageOptions {
    StageOptions::new()
}

pub(crate) fn is_root(scene: &Scene) -> bool {
    scene.top.metadata().unwrap().uid() == 0
}

/// Whether this is the run of the test `name` that may mount. If not, it makes that run in namespaces of its own.
pub(crate) fn in_mount_namespace(name: &str) -> bool {
    if std::env::var_os("IN_MOUNT_NAMESPACE").is_some() {
        return true;
    }
    if !Command::new("unshare")
        .args(["-Urm", "true"])
        .output()
        .is_ok_and(|output| output.status.success())
    {
        skip("this host denies `unshare -Urm`");
        return false;
    }
    let mut again = Command::new("unshare");
    again
        .arg("-Urm")
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", name]);
    let output = again.env("IN_MOUNT_NAMESPACE", "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}");
    false
}
