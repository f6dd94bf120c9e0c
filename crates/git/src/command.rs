//! The files that a command in git's settings may run.
//!
//! Any program may run any of its arguments, so every word that names a file counts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::Environment;

/// Programs that run nothing, if they are given only the names of files.
const VIEWERS: &[&str] = &[
    "bat", "cat", "code", "emacs", "head", "less", "more", "nano", "nvim", "tail", "vi", "vim",
    "wc",
];
/// After one of these, even a bare word that names no file yet is a script.
const SHELLS: &[&str] = &[".", "bash", "dash", "sh", "source", "zsh"];
/// After one of these comes a folder that later paths may start from.
const MOVES: &[&str] = &[
    "cd",
    "pushd",
    "-C",
    "--chdir",
    "--cwd",
    "--dir",
    "--directory",
    "--prefix",
];
const GIT_STATE: &[&str] = &[
    "index",
    "index.lock",
    "logs",
    "objects",
    "packed-refs",
    "rebase-apply",
    "rebase-merge",
    "refs",
];
const SEPARATORS: &[char] = &[';', '&', '|', '(', ')', '<', '>', '`', '\n', '=', ','];
/// How people write the folder that git runs a command in, and the home folder.
const PLACES: &[(&str, &str)] = &[
    ("$(git rev-parse --show-toplevel)", "."),
    ("`git rev-parse --show-toplevel`", "."),
    ("${HOME}", "~"),
    ("$HOME", "~"),
];

/// The files that a shell command names, when it runs in `work_tree`. A word that looks like a path counts before its file exists.
pub(crate) fn named_files(
    command: &[u8],
    work_tree: &Path,
    environment: &Environment,
) -> BTreeSet<PathBuf> {
    // One character for each byte, so that a path that is not UTF-8 comes back whole.
    let command: String = command.iter().copied().map(char::from).collect();
    let place =
        |word: &str| environment.expand(&Vec::from_iter(word.chars().map(|byte| byte as u8)));
    let mut words = Vec::new();
    split(
        &PLACES
            .iter()
            .fold(command.clone(), |text, (written, place)| {
                text.replace(written, place)
            }),
        &mut words,
    );
    let mut found = BTreeSet::new();
    if words
        .first()
        .is_some_and(|first| VIEWERS.contains(&&**first))
        && command.split(' ').all(is_plain)
    {
        return found;
    }
    let uses = |program: &str| {
        words.iter().any(|word| {
            word.rsplit('/').next().is_some_and(|name| {
                name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == program
            })
        })
    };
    let (is_python, is_go) = (uses("python"), uses("go") && uses("run"));
    let is_node = ["bun", "node", "ts-node", "tsx"].into_iter().any(uses);

    let mut folders = vec![work_tree.to_owned()];
    for (before, word) in [""]
        .into_iter()
        .chain(words.iter().map(|word| &**word))
        .zip(&words)
    {
        let mut names = vec![word.clone()];
        // `$root/tools/lint`, `$(dirname "$0")/lint` and `-flint`.
        names.extend(
            word.split_once('/')
                .filter(|_| word.starts_with(['$', '/']))
                .map(|(_, rest)| rest.to_owned()),
        );
        names.extend(
            word.get(2..)
                .filter(|_| word.starts_with('-'))
                .map(String::from),
        );
        let name = names[names.len() - 1].clone();
        if is_python {
            names.extend(
                [".py", "/__init__.py", "/__main__.py"]
                    .map(|ending| name.replace('.', "/").trim_matches('/').to_owned() + ending),
            );
        }
        if is_node {
            names.extend(
                [".js", ".ts", "/index.js", "/index.ts"].map(|ending| name.clone() + ending),
            );
        }
        let paths = Vec::from_iter(names.iter().filter_map(|name| place(name)));
        for path in folders
            .iter()
            .flat_map(|folder| paths.iter().map(|path| folder.join(path)))
        {
            let package = is_go
                .then(|| path.read_dir().ok())
                .flatten()
                .into_iter()
                .flatten()
                .flatten();
            found.extend(
                package
                    .map(|file| file.path())
                    .filter(|file| file.extension().is_some_and(|ending| ending == "go")),
            );
            found.extend(path.is_file().then_some(path));
        }
        if MOVES.contains(&before) {
            let last = folders[folders.len() - 1].clone();
            folders.extend(
                paths
                    .iter()
                    .flat_map(|path| [work_tree.join(path), last.join(path)])
                    .filter(|folder| folder.is_dir()),
            );
            folders.extend(place(word).map(|path| last.join(path)));
        } else if is_plain(word) && (word.contains(['/', '.']) || SHELLS.contains(&before)) {
            let later = folders
                .iter()
                .filter_map(|folder| Some(folder.join(place(word)?)));
            found.extend(later.filter(|path| !path.exists()));
        }
    }
    found.retain(|path| !is_git_state(path));
    found
}

/// Whether git itself must write `path`, as it must `.git/index` and `.git/HEAD`.
fn is_git_state(path: &Path) -> bool {
    let name = path
        .iter()
        .skip_while(|name| *name != ".git")
        .nth(1)
        .and_then(|name| name.to_str())
        .filter(|_| !path.iter().any(|name| name == ".."));
    name.is_some_and(|name| {
        GIT_STATE.contains(&name) || name.ends_with("HEAD") || name.ends_with("MSG")
    })
}

/// Whether a word is no option, and has nothing that a shell would act on.
fn is_plain(word: &str) -> bool {
    !word.starts_with('-')
        && word
            .chars()
            .all(|c| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_./~".contains(c))
}

/// Adds the words of `text`, in order. A quoted word may be one path or a whole command, so it is read as both.
fn split(text: &str, all: &mut Vec<String>) {
    for word in shlex::split(text).unwrap_or_else(|| {
        text.split([' ', '\t', '"', '\''])
            .map(String::from)
            .collect()
    }) {
        let is_command = word.contains([' ', '\t', '"', '\'']) && word.len() < text.len();
        let parts = word.split(SEPARATORS).filter(|part| !part.is_empty());
        all.extend(parts.map(String::from));
        if is_command {
            split(&word, all);
        }
    }
}
