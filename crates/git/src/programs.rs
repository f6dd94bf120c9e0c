//! The paths through which git runs code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::{Config, Environment, Folders, Setting, command, files};

const HOOKS: &[&str] = &[
    "applypatch-msg",
    "commit-msg",
    "fsmonitor-watchman",
    "p4-changelist",
    "p4-post-changelist",
    "p4-pre-submit",
    "p4-prepare-changelist",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-receive",
    "post-rewrite",
    "post-update",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "prepare-commit-msg",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "sendemail-validate",
    "update",
];

const PRE_COMMIT: &[&str] = &[
    ".pre-commit-config.yaml",
    ".pre-commit-config.yml",
    "prek.toml",
];
const LEFTHOOK: &[&str] = &[
    ".lefthook",
    ".lefthook-local",
    "lefthook.*",
    ".lefthook.*",
    ".config/lefthook.*",
    "lefthook-local.*",
    ".lefthook-local.*",
    ".config/lefthook-local.*",
];
/// Hook managers: words by which a hook shows that it starts one, and the files that it then obeys. `.*` is any of [`FORMATS`].
const MANAGERS: &[(&[&str], &[&str])] = &[
    (
        &["pre_commit", "pre-commit run", "hook-impl", "prek run"],
        PRE_COMMIT,
    ),
    (&["lefthook"], LEFTHOOK),
    (
        &["overcommit"],
        &[".overcommit.yml", ".local-overcommit.yml", ".git-hooks"],
    ),
    (
        &["/husky.sh"],
        &[".huskyrc", ".huskyrc.*", ".huskyrc.js", "husky.config.js"],
    ),
    (&["hk run"], &["hk.pkl", "hk.local.pkl"]),
];
const FORMATS: &[&str] = &["yml", "yaml", "toml", "json", "jsonc"];

/// The paths whose content decides what git runs in `work_tree`, beyond the [control files](crate::control_files) of its git folders.
///
/// They are the files of settings, the folders of hooks, hooks that are links, the programs that settings name, and the settings
/// of an installed hook manager. Every [possible](Config::possible) setting counts. The paths are absolute, may lead through
/// links, and need not exist. Without `folders`, they are those that a new repository there would have.
pub fn code_paths(
    work_tree: &Path,
    folders: Option<&Folders>,
    environment: &Environment,
) -> Result<BTreeSet<PathBuf>> {
    let config = Config::possible(folders, environment).whole()?;
    let mut search = Search {
        work_tree,
        environment,
        found: config
            .files()
            .iter()
            .filter(|file| file.is_absolute())
            .cloned()
            .collect(),
    };
    if let Some(folders) = folders {
        search.hooks(folders.common.join("hooks"));
    }
    for setting in config
        .settings()
        .iter()
        .filter(|setting| !setting.text().is_empty())
    {
        if setting.is("core.hookspath") {
            search
                .place(setting.text())
                .into_iter()
                .for_each(|folder| search.hooks(folder));
        } else if setting.is("init.templatedir") {
            let template = search.place(setting.text());
            search.found.extend(template);
        } else if let Some(command) = command_of(setting) {
            search.command(command);
        }
    }
    Ok(search.found)
}

/// The command that a setting has git run, if it is such a setting.
fn command_of(setting: &Setting) -> Option<&[u8]> {
    let value = setting.text();
    match (&*setting.section, &*setting.key) {
        ("alias", _) | ("submodule", "update") => value.strip_prefix(b"!"),
        ("credential", "helper") => Some(value.strip_prefix(b"!").unwrap_or(value)),
        (
            "core",
            "alternaterefscommand"
            | "askpass"
            | "editor"
            | "fsmonitor"
            | "gitproxy"
            | "pager"
            | "sshcommand",
        )
        | ("browser" | "difftool" | "guitool" | "man" | "mergetool", "cmd" | "path")
        | ("diff", "command" | "external" | "textconv")
        | ("filter", "clean" | "process" | "smudge")
        | ("gc", "recentobjectshook")
        | ("gpg", "defaultkeycommand" | "program")
        | ("hook" | "tar" | "trailer", "cmd" | "command")
        | ("imap", "tunnel")
        | ("interactive", "difffilter")
        | ("merge", "driver")
        | ("pager", _)
        | ("remote", "receivepack" | "uploadpack")
        | ("sendemail", "cccmd" | "headercmd" | "sendmailcmd" | "smtpserver" | "tocmd")
        | ("sequence", "editor")
        | ("uploadpack", "packobjectshook") => Some(value),
        _ => None,
    }
}

struct Search<'a> {
    work_tree: &'a Path,
    environment: &'a Environment,
    found: BTreeSet<PathBuf>,
}

impl Search<'_> {
    fn place(&self, path: &[u8]) -> Option<PathBuf> {
        Some(self.work_tree.join(self.environment.expand(path)?))
    }

    fn command(&mut self, command: &[u8]) {
        // Some of these settings are one path, blanks and all.
        let whole = self
            .place(command)
            .filter(|path| command.contains(&b'/') && path.is_file());
        self.found.extend(
            command::named_files(command, self.work_tree, self.environment)
                .into_iter()
                .chain(whole),
        );
        self.managers(command);
    }

    fn hooks(&mut self, folder: PathBuf) {
        let real = folder.canonicalize().ok();
        if real
            .as_ref()
            .is_some_and(|real| self.work_tree.starts_with(real))
        {
            self.found
                .extend(HOOKS.iter().map(|name| folder.join(name)));
        } else if let Some(above) = folder
            .parent()
            .filter(|above| folder.ends_with("_") && *above != self.work_tree)
        {
            // Husky's hooks only run their namesakes in the folder above.
            self.read_hooks(above);
            self.found.insert(above.to_owned());
        } else {
            self.found.insert(folder.clone());
        }
        self.read_hooks(&folder);
    }

    fn read_hooks(&mut self, folder: &Path) {
        for hook in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_hook = HOOKS.iter().any(|name| hook.file_name() == *name);
            // A hook is often a link to a script in the work tree.
            if hook.file_type().is_ok_and(|kind| kind.is_symlink())
                && (is_hook || folder != self.work_tree)
            {
                self.found.insert(hook.path());
            }
            if is_hook && let Ok(Some(text)) = files::read(&hook.path(), 1 << 20) {
                self.managers(&text);
            }
        }
    }

    /// Adds the settings of the hook managers that a hook or a command starts.
    fn managers(&mut self, text: &[u8]) {
        let text = String::from_utf8_lossy(text);
        for (_, names) in MANAGERS
            .iter()
            .filter(|(marks, _)| marks.iter().any(|mark| text.contains(mark)))
        {
            for name in *names {
                match name.strip_suffix('*') {
                    Some(stem) => self.found.extend(
                        FORMATS
                            .iter()
                            .map(|format| self.work_tree.join(format!("{stem}{format}"))),
                    ),
                    None => drop(self.found.insert(self.work_tree.join(name))),
                }
            }
            // `pre-commit install --config FILE` writes the file's name into the hook.
            for rest in text.split("--config=").skip(1) {
                let words = shlex::split(rest.split(['\n', ')']).next().unwrap_or_default())
                    .unwrap_or_default();
                self.found.extend(
                    words
                        .first()
                        .filter(|file| !file.is_empty())
                        .map(|file| self.work_tree.join(file)),
                );
            }
        }
    }
}
