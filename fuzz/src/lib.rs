//! What the targets share: scripts, scratch folders, and git as a peer.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// The most `..` that an input may hold, and so how deep a [`Scratch`] lies.
const MAX_CLIMB: usize = 12;

/// The first lines of a script, each as its verb and the rest.
pub fn steps(script: &str) -> impl Iterator<Item = (&str, &str)> {
    script.split('\n').take(32).map(halves)
}

/// What is before the first space, and what is after it.
pub fn halves(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

/// Cuts `bytes` into pieces whose sizes the bytes themselves choose.
pub fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut rest, mut sizes) = (bytes, bytes.iter().rev());
    std::iter::from_fn(move || {
        let size = 1 + usize::from(*sizes.next()?) % 23;
        rest.split_off(..size.min(rest.len()))
            .filter(|piece| !piece.is_empty())
    })
}

/// An empty folder, so deep in a temporary one that a path which does escape still harms nothing.
pub struct Scratch(TempDir);

impl Scratch {
    /// `None` if the paths in `input` could climb out of the temporary folder.
    pub fn for_input(input: &str) -> Option<Self> {
        static PIT: LazyLock<PathBuf> = LazyLock::new(|| {
            let top = tempfile::tempdir().unwrap().keep().canonicalize().unwrap();
            let pit = top.join(["_"; MAX_CLIMB].join("/"));
            fs::create_dir_all(&pit).unwrap();
            pit
        });
        (input.matches("..").count() <= MAX_CLIMB)
            .then(|| Self(tempfile::tempdir_in(&*PIT).unwrap()))
    }

    /// The absolute path of an entry in it.
    pub fn join(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    /// Writes a file and its parents.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A path of the input. An absolute one starts at this folder.
    pub fn place(&self, path: &str) -> PathBuf {
        if path.starts_with('/') {
            self.join(path)
        } else {
            path.into()
        }
    }
}

/// One entry of a [`Tree`].
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Folder,
    File { content: String, executable: bool },
    Link(PathBuf),
}

/// Everything beneath a folder.
pub type Tree = BTreeMap<PathBuf, Node>;

/// Reads a tree with the standard library alone.
pub fn tree(top: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let entry = entry.unwrap();
            let (path, found) = (entry.path(), entry.metadata().unwrap());
            let node = if found.is_symlink() {
                Node::Link(path.read_link().unwrap())
            } else if found.is_dir() {
                pending.push(path.clone());
                Node::Folder
            } else {
                Node::File {
                    content: String::from_utf8_lossy(&fs::read(&path).unwrap()).into(),
                    executable: found.permissions().mode() & 0o100 != 0,
                }
            };
            tree.insert(path.strip_prefix(top).unwrap().to_owned(), node);
        }
    }
    tree
}

/// What git prints in `folder`, with none of the user's settings. `None` if it fails.
pub fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let output = Command::new("git")
        .arg("-C")
        .arg(folder)
        .args(arguments)
        .env_clear()
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap())
        .stderr(Stdio::null())
        .output()
        .expect("git is installed");
    output.status.success().then_some(output.stdout)
}
