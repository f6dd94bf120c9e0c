//! Which changes to watched files cannot run code. Anything not listed here can.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stockade_git::{Config, Setting, is_instructions};

use super::Sweep;
use crate::TreePath;
use crate::git::{self, Repository};
use crate::tree::{Entry, Kind};

/// The commands of a todo file other than `exec`.
const TODO_COMMANDS: &[&str] = &[
    "pick",
    "p",
    "reword",
    "r",
    "edit",
    "e",
    "squash",
    "s",
    "fixup",
    "f",
    "break",
    "b",
    "drop",
    "d",
    "label",
    "l",
    "reset",
    "t",
    "merge",
    "m",
    "update-ref",
    "u",
    "revert",
    "noop",
];

impl Sweep {
    pub(super) fn is_harmless(&self, path: &TreePath, old: Option<&Entry>, new: &Entry) -> bool {
        // A hidden file's old content was never kept, so moving the new one would lose both.
        if self.is_hidden(path) && old.is_some() {
            return true;
        }
        let (area, inside) = self.locate(path);
        let name = String::from_utf8_lossy(path.name());
        if name == ".git" {
            let swept = |folder: &Path| {
                self.areas
                    .iter()
                    .any(|area| folder.starts_with(area.path()))
            };
            let repository = Repository::open(area, &inside.parent()).ok().flatten();
            return old.is_none()
                && repository
                    .is_some_and(|found| swept(found.own.path()) && swept(found.common.path()));
        }
        if new.kind != Kind::File {
            return false;
        }
        if is_instructions(OsStr::from_bytes(path.name())) {
            // In an agent's own folder, a skill can declare hooks.
            return !self.patterns.is_protected(inside.parent());
        }
        let folder = path.parent();
        let is_git = |folder: &TreePath| area.symlink_metadata(folder.join("HEAD")).is_ok();
        let Ok(bytes) = area.clone().with_max_file_size(16 << 20).read(&inside) else {
            return false;
        };
        let text = String::from_utf8_lossy(&bytes);
        let in_worktrees =
            folder.parent().name() == b"worktrees" && is_git(&folder.parent().parent());
        match (folder.name(), &*name) {
            (b"hooks", _) => false,
            (_, "config" | "config.worktree") if is_git(&folder) => {
                self.adds_nothing_harmful(&folder, old, &bytes)
            }
            (_, "commondir") => {
                old.is_none() && in_worktrees && text.trim_end_matches('\n') == "../.."
            }
            (_, "gitdir") => old.is_none() && in_worktrees,
            _ if !is_git(&folder.parent()) => false,
            (b"sequencer", "opts") => self.adds_nothing_harmful(&folder, old, &bytes),
            (b"rebase-merge", "strategy") => {
                ["ort", "recursive", "resolve", "ours", "subtree"].contains(&text.trim())
            }
            (b"rebase-merge", "git-rebase-todo") | (b"sequencer", "todo") => {
                let mut commands = text
                    .split('\n')
                    .filter_map(|line| line.split_ascii_whitespace().next());
                commands.all(|command| command.starts_with('#') || TODO_COMMANDS.contains(&command))
            }
            _ => false,
        }
    }

    /// Whether a mount would have kept a file that was there before the run from being changed or, unless it `exists`, removed.
    pub(super) fn is_owed(&self, path: &TreePath, exists: bool) -> bool {
        let (area, inside) = self.locate(path);
        if self.is_hidden(path) || !self.patterns.is_protected(&inside) {
            return false;
        }
        if exists {
            return is_instructions(OsStr::from_bytes(path.name()));
        }
        // It may have gone along with an ordinary folder that was moved or removed.
        let mut folders = inside.folders().map(TreePath::from_bytes);
        folders.all(|folder| {
            self.patterns.is_protected(&folder)
                || area
                    .symlink_metadata(folder)
                    .is_ok_and(|found| found.is_dir())
        })
    }

    /// What is left of a new repository's settings without those that can run code. With none at all, git would misread it.
    pub(super) fn harmless_part(&self, path: &TreePath) -> Option<Vec<u8>> {
        let ((area, inside), folder) = (self.locate(path), path.parent());
        if !matches!(path.name(), b"config" | b"config.worktree")
            || area.symlink_metadata(folder.join("HEAD")).is_err()
        {
            return None;
        }
        let config = Config::parse(
            &area
                .clone()
                .with_max_file_size(16 << 20)
                .read(&inside)
                .ok()?,
        );
        let kept = config
            .settings()
            .iter()
            .filter(|setting| self.is_harmless_setting(&folder, setting));
        Some(Config::from_iter(kept.cloned()).to_bytes()).filter(|text| !text.is_empty())
    }

    fn adds_nothing_harmful(&self, git: &TreePath, old: Option<&Entry>, bytes: &[u8]) -> bool {
        let old = old
            .and_then(|old| self.pack.read(old).ok())
            .unwrap_or_default();
        let Ok(new) = Config::parse(bytes).sound() else {
            return false;
        };
        // The last value wins, so dropping or reordering a setting can wake another.
        let harmful = |config: Config| -> Vec<Setting> {
            let settings = config.settings().iter();
            settings
                .filter(|setting| !self.is_harmless_setting(git, setting))
                .cloned()
                .collect()
        };
        harmful(Config::parse(&old)) == harmful(new)
    }

    fn is_harmless_setting(&self, git: &TreePath, setting: &Setting) -> bool {
        let (root, value) = (&self.areas[0], setting.text());
        match (&*setting.section, &*setting.key) {
            // A clone of the workspace's own repository pushes to hooks that are swept.
            ("remote", "url") if !setting.is_inert() => {
                let path = Path::new(OsStr::from_bytes(
                    value.strip_prefix(b"file://").unwrap_or(value),
                ));
                let is_ours = path == root.path() || path == root.path().join(".git");
                is_ours
                    && !value.contains(&b'%')
                    && matches!(Repository::open(root, &TreePath::default()), Ok(Some(_)))
            }
            // A submodule names its work tree. Anywhere else, this aims a checkout at other files.
            ("core", "worktree") => {
                let top = git::normalize_path(&git.as_path().join(OsStr::from_bytes(value)));
                let Ok(inside) = top.strip_prefix(root.path()).map(TreePath::new) else {
                    return false;
                };
                let repository = Repository::open(root, &inside).ok().flatten();
                !self.patterns.is_protected(&inside)
                    && !inside.as_path().iter().any(|name| name == ".git")
                    && repository.is_some_and(|found| found.own.path() == git.as_path())
            }
            _ => setting.is_inert(),
        }
    }
}
