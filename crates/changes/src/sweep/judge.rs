//! Which changes to watched files cannot run code. Anything not listed here can.

use std::path::Path;

use super::Sweep;
use crate::TreePath;
use crate::git::{self, Config, Repository, Setting};
use crate::tree::{Entry, Kind};

const INSTRUCTIONS: &[&str] = &[
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "SKILL.md",
    "copilot-instructions.md",
    ".cursorrules",
    ".windsurfrules",
    ".clinerules",
];

const HARMLESS_SETTINGS: &[(&str, &[&str])] = &[
    (
        "branch",
        &["merge", "rebase", "description", "vscode-merge-base"],
    ),
    ("commit", &["gpgsign", "verbose"]),
    (
        "core",
        &[
            "abbrev",
            "autocrlf",
            "bare",
            "eol",
            "filemode",
            "ignorecase",
            "logallrefupdates",
            "precomposeunicode",
            "quotepath",
            "repositoryformatversion",
            "safecrlf",
            "sparsecheckout",
            "sparsecheckoutcone",
            "symlinks",
            "untrackedcache",
            "whitespace",
        ],
    ),
    (
        "extensions",
        &[
            "objectformat",
            "refstorage",
            "relativeworktrees",
            "worktreeconfig",
        ],
    ),
    ("fetch", &["prune"]),
    ("gc", &["auto"]),
    ("index", &["sparse", "version"]),
    ("init", &["defaultbranch"]),
    ("lfs", &["repositoryformatversion"]),
    ("merge", &["conflictstyle", "ff"]),
    (
        "options",
        &[
            "allow-ff",
            "edit",
            "mainline",
            "no-commit",
            "record-origin",
            "signoff",
        ],
    ),
    ("pull", &["ff", "rebase"]),
    ("push", &["autosetupremote", "default"]),
    ("rebase", &["autosquash", "autostash"]),
    ("remote", &["fetch", "prune", "tagopt"]),
    ("rerere", &["enabled"]),
    ("submodule", &["active"]),
    ("tag", &["gpgsign"]),
    ("user", &["email", "name"]),
];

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
        if INSTRUCTIONS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(&name))
        {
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

    fn adds_nothing_harmful(&self, git: &TreePath, old: Option<&Entry>, bytes: &[u8]) -> bool {
        let old = old
            .and_then(|old| Config::parse(&self.pack.read(old).ok()?))
            .unwrap_or_default();
        let Some(new) = Config::parse(bytes) else {
            return false;
        };
        // The last value wins, so dropping or reordering a setting can wake another.
        let harmful = |config: Config| -> Vec<Setting> {
            config
                .0
                .into_iter()
                .filter(|setting| !self.is_harmless_setting(git, setting))
                .collect()
        };
        harmful(old) == harmful(new)
    }

    fn is_harmless_setting(&self, git: &TreePath, setting: &Setting) -> bool {
        let value = &*setting.value;
        match (&*setting.section, &*setting.key) {
            ("advice" | "color", _) => true,
            ("remote" | "submodule", "url" | "pushurl") => is_network_url(value),
            ("branch", "remote" | "pushremote") => {
                value == "."
                    || value
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            }
            // A submodule names its work tree. Anywhere else, this aims a checkout at other files.
            ("core", "worktree") => {
                let (root, top) = (&self.areas[0], git::normalize(&git.as_path().join(value)));
                let Ok(inside) = top.strip_prefix(root.path()).map(TreePath::new) else {
                    return false;
                };
                let repository = Repository::open(root, &inside).ok().flatten();
                !self.patterns.is_protected(&inside)
                    && !inside.as_path().iter().any(|name| name == ".git")
                    && repository.is_some_and(|found| found.own.path() == git.as_path())
            }
            (section, key) => HARMLESS_SETTINGS
                .iter()
                .any(|(known, keys)| *known == section && keys.contains(&key)),
        }
    }
}

/// A local path would run that repository's hooks on a push, and `name::` runs a helper.
fn is_network_url(url: &str) -> bool {
    let rest = match url.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest,
        None if url
            .split_once(':')
            .is_some_and(|(host, _)| !host.contains('/')) =>
        {
            url
        }
        _ => return false,
    };
    rest.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !rest.contains("::")
        && !rest.contains("@-")
}
