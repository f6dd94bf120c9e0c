//! Reads a command's last words for a setting that would have helped it.

use crate::{
    Exit, Note,
    aliases::Aliases,
    files::{is_executable, resolve},
};
use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

const MAX_HINTS: usize = 8;
/// What the system-call filter kills with.
const SIGSYS: i32 = 31;
/// What Chromium, Electron, Playwright, bubblewrap and `unshare` say when they are refused a namespace.
const OWN_SANDBOX: [&str; 8] = [
    "no usable sandbox",
    "suid sandbox helper",
    "setuid sandbox is not running as root",
    "failed to move to new namespace",
    "chromium sandboxing failed",
    "no permissions to create new namespace",
    "creating new namespace failed",
    "unshare failed",
];
/// What curl, git, ssh, Node and Java say just before a name that does not resolve.
const BEFORE_A_NAME: [&str; 5] = [
    "resolve host: ",
    "resolve hostname ",
    "enotfound ",
    "eai_again ",
    "unknownhostexception: ",
];
/// What others say.
const NO_NETWORK: [&str; 2] = ["failure in name resolution", "network is unreachable"];
/// What tools say of a package that they may not download.
const NOT_CACHED: [&str; 5] = [
    "enotcached",
    "no_offline_",
    "offline mode",
    "--offline",
    "found in the cache",
];

#[derive(Default)]
pub(crate) struct Hints {
    /// Relative to the workspace.
    protected: Vec<PathBuf>,
    /// Host paths that need no grant, or that none would uncover. Empty if nothing is confined.
    settled: Vec<PathBuf>,
    found: Mutex<Vec<Note>>,
    /// Relative to the workspace.
    pub(crate) hidden: Vec<PathBuf>,
    /// Each path of the workspace that was to be protected, whether or not it exists.
    pub(crate) wanted: Vec<PathBuf>,
    pub(crate) aliases: Aliases,
    /// Why a package cache is absent.
    pub(crate) withheld_caches: Vec<Note>,
    pub(crate) has_mounts: bool,
    /// Whether nothing else hears of an attempt to reach a host.
    pub(crate) is_cut_off: bool,
    pub(crate) workspace: Option<PathBuf>,
    /// The operator's.
    pub(crate) home: Option<PathBuf>,
    /// The workspace, if commands work on a copy at another path.
    pub(crate) checkout: Option<PathBuf>,
}

impl Hints {
    pub(crate) fn new(protected: Vec<PathBuf>, settled: Vec<PathBuf>) -> Self {
        Self {
            protected,
            settled,
            ..Self::default()
        }
    }

    pub(crate) fn found(&self) -> Vec<Note> {
        self.found
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The command may have succeeded: git carries on after it has failed to replace a file.
    pub(crate) fn read(&self, last_words: &str) {
        for line in last_words.lines() {
            let lowered = line.to_lowercase();
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowered.contains(phrase));
            if says(&NOT_CACHED) {
                self.withheld_caches
                    .iter()
                    .for_each(|it| self.add(Some(it.clone())));
            }
            let hint = if says(&["resource busy", "read-only file system"]) {
                self.skipped_by_git(line).or_else(|| self.protection(line))
            } else if says(&OWN_SANDBOX) && self.is_confined() {
                Some(Note::new(
                    "own-sandbox",
                    "a program could not build a sandbox of its own inside this one; add setting `nested`, or if it is Chromium, start it with `--no-sandbox`",
                ))
            } else if let Some(hint) = lowered
                .split([' ', '/', '\'', '"'])
                .find_map(crate::withheld_registry)
                .filter(|_| self.is_cut_off)
            {
                Some(hint)
            } else if self.is_cut_off && (says(&BEFORE_A_NAME) || says(&NO_NETWORK)) {
                Some(no_network(&lowered))
            } else if says(&["failed to write commit object"]) && self.is_confined() {
                Some(Note::new(
                    "git-cannot-sign",
                    "git seems to have wanted to sign, and the sandbox has no signing key; give git `--no-gpg-sign`, or use setting `staged`",
                ))
            } else if says(&["bad system call", "sigsys"]) {
                self.foreign_calls()
            } else if says(&[
                "out of pty",
                "ptmx",
                "openpty",
                "forkpty",
                "pseudo-terminal",
            ]) {
                self.without_mounts("no-terminals", "commands cannot open a terminal of their own; setting `device = /dev/ptmx` with setting `device = /dev/pts` allows that, and opens your terminals to them too")
            } else if says(&["permission denied", "eacces", "accessdenied"]) {
                self.denied_path(line)
                    .or_else(|| self.missing_program(line))
            } else if says(&["no such file", "not found"]) {
                self.missing_program(line)
            } else {
                None
            };
            self.add(hint);
        }
    }

    /// Reads how the command ended. A shell reports its child's signal as an exit code above 128.
    pub(crate) fn read_exit(&self, exit: &Exit) {
        if exit.signal == Some(SIGSYS) || exit.code == Some(128 + SIGSYS) {
            self.add(self.foreign_calls());
        }
    }

    fn add(&self, hint: Option<Note>) {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(hint) = hint.filter(|hint| found.len() < MAX_HINTS && !found.contains(hint)) {
            found.push(hint);
        }
    }

    fn is_confined(&self) -> bool {
        !self.settled.is_empty()
    }

    fn foreign_calls(&self) -> Option<Note> {
        let why = "a program seems to have been ended for a bad system call, as the sandbox ends every 32-bit program; use a 64-bit build of it";
        self.is_confined().then(|| Note::new("32-bit-program", why))
    }

    fn without_mounts(&self, code: &str, what: &str) -> Option<Note> {
        let is_so = self.is_confined() && !self.has_mounts;
        is_so.then(|| Note::new(code, format!("on the landlock backend, {what}")))
    }

    fn denied_path(&self, line: &str) -> Option<Note> {
        let names = |top: &Path| words(line).any(|word| Path::new(word).starts_with(top));
        let is_in_tmp = |word: &str| Path::new(word).parent() == Some(Path::new("/tmp"));
        if self.checkout.as_deref().is_some_and(names) {
            self.without_mounts("checkout-named", "staged work is not at the checkout's path, and something still names that; use a relative path, keep what `PYTHONPATH` already has, or leave an old build out with setting `fresh`")
        } else if words(line).any(is_in_tmp) {
            self.without_mounts("shared-tmp", "only $TMPDIR is for temporary files; have the program use it, or share all of /tmp with setting `write = /tmp`")
        } else {
            None
        }
    }

    /// After these errors, `git checkout` moves `HEAD` and the index all the same, and exits 0.
    fn skipped_by_git(&self, line: &str) -> Option<Note> {
        let named = match line.split_once("unable to unlink") {
            Some((_, rest)) => rest.split('\'').nth(1)?,
            None => {
                line.split_once("unable to create file ")?
                    .1
                    .rsplit_once(": ")?
                    .0
            }
        };
        let covers = |path: &&PathBuf| Path::new(named).starts_with(path);
        let mut protected = self.protected.iter().chain(self.aliases.0.keys());
        let (path, code, kind, fix) = match protected.find(covers) {
            Some(path) => (path, "protected-path", "protected", self.unprotect(path)),
            None => {
                let path = self.hidden.iter().find(covers)?;
                (path, "hidden-path", "hidden", "setting `staged`".to_owned())
            }
        };
        let why = format_args!(
            "is {kind}, so git could not replace it. Git may have done the rest all the same, so read `git status` and any commit that followed; {fix} avoids that"
        );
        Some(Note::about(code, path, why))
    }

    fn unprotect(&self, path: &Path) -> String {
        self.aliases.unprotect(path, |name| format!("{name:?}"))
    }

    fn protection(&self, line: &str) -> Option<Note> {
        let named = |path: &&PathBuf| line.contains(&*path.to_string_lossy());
        let in_named_folder = |path: &&PathBuf| {
            path.ancestors()
                .any(|above| words(line).any(|word| Path::new(word) == above))
        };
        let path = self
            .protected
            .iter()
            .rfind(named)
            .or_else(|| self.protected.iter().find(in_named_folder))?;
        let fix = self.unprotect(path);
        Some(Note::about(
            "protected-path",
            path,
            format_args!(
                "is protected, and seems to have been in the command's way; {fix} lifts that"
            ),
        ))
    }

    fn missing_program(&self, line: &str) -> Option<Note> {
        // A relative one, such as `.venv/bin/python`, may be a link out of the workspace.
        let top = self.workspace.as_deref().unwrap_or("/".as_ref());
        let mut programs = words(line)
            .filter(|word| word.contains('/') && self.is_confined())
            .filter_map(|word| top.join(word).canonicalize().ok());
        let program = programs.find(|path| {
            is_executable(path) && !self.settled.iter().any(|top| path.starts_with(top))
        })?;
        let why = format!(
            "is on the host but not in the sandbox; setting `read = {:?}` brings it in",
            install_folder(&program, self.home.as_deref())
        );
        Some(Note::about("missing-program", &program, why))
    }
}

fn no_network(line: &str) -> Note {
    let name = BEFORE_A_NAME
        .iter()
        .find_map(|start| words(line.split_once(start)?.1).next());
    let is_plain = |name: &&str| {
        let is_inner = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
        name.len() <= 253 && !name.starts_with('-') && name.bytes().all(is_inner)
    };
    let name = name
        .map(|name| name.trim_end_matches(')'))
        .filter(is_plain)
        .unwrap_or("HOST");
    Note::new(
        "no-network",
        format!(
            "the sandbox has no network, and a command seems to have wanted one; add setting `allow-host = {name}`, with `:PORT` for a port other than 443 and 80"
        ),
    )
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', ':', ',', '\'', '"', '`', '\u{2018}', '\u{2019}'])
        .filter(|word| !word.is_empty())
}

/// The least that is worth granting for a program: its folder, unless that holds the `home` or is near the top.
pub(crate) fn install_folder<'p>(program: &'p Path, home: Option<&Path>) -> &'p Path {
    program
        .parent()
        .filter(|folder| folder.ancestors().count() > 3 || folder.ends_with("bin"))
        .filter(|folder| !home.is_some_and(|home| resolve(home).path.starts_with(folder)))
        .unwrap_or(program)
}
