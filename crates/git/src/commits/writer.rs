//! A new branch in the operator's repository.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Commit, Object, borrowing_store, empty_tree, find_git, input, name, run, whole};
use crate::error::{At, Error, Result};
use crate::files::as_path;
use crate::inspect::fields;
use crate::{Environment, Folders, Hash};

/// They would have git use another repository, or take one object for another.
const MISLEADING: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_WORK_TREE",
];
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.useReplaceRefs=false",
    "index.sparse=false",
];

/// The operator's own git, with their settings and without their hooks.
///
/// What it makes stays outside the repository until [`publish`](Self::publish). It never touches the work tree, the index or `HEAD`.
#[derive(Debug)]
pub struct BranchWriter {
    git: PathBuf,
    top: PathBuf,
    hash: Hash,
    scratch: PathBuf,
    branch: String,
}

impl BranchWriter {
    /// For a `branch` that the repository at `top` does not have yet. `scratch` is an empty folder that the caller removes.
    pub fn new(
        (top, folders): (&Path, &Folders),
        branch: &str,
        scratch: &Path,
        environment: &Environment,
    ) -> Result<Self> {
        borrowing_store(&scratch.join("objects"), &folders.common.join("objects"))?;
        let writer = Self {
            git: find_git(top, environment)?,
            top: top.to_owned(),
            hash: folders.hash(),
            scratch: scratch.to_owned(),
            branch: format!("refs/heads/{branch}"),
        };
        writer.line(&["rev-parse", "--git-dir"], b"")?;
        let is_odd = branch.starts_with('-') || ["HEAD", "@"].contains(&branch);
        if is_odd
            || writer
                .line(&["check-ref-format", &writer.branch], b"")
                .is_err()
        {
            return Err(Error::new(
                top,
                format!("{branch:?} cannot name a branch; give a name such as fix-parser"),
            ));
        }
        let is_current = writer
            .line(&["symbolic-ref", "HEAD"], b"")
            .is_ok_and(|head| head == writer.branch);
        if is_current || writer.commit_at(&writer.branch).is_some() {
            return Err(Error::new(
                top,
                format!("it has a branch {branch:?} already; give another name"),
            ));
        }
        Ok(writer)
    }

    /// The commit that a ref or a name leads to.
    pub fn commit_at(&self, revision: &str) -> Option<String> {
        let commit = format!("{revision}^{{commit}}");
        self.line(&["rev-parse", "--verify", "--end-of-options", &commit], b"")
            .ok()
    }

    /// The commit of this name and the name of its tree, if the repository has it.
    pub fn known(&self, id: &str) -> Option<(Commit, String)> {
        let id = name(id.as_bytes())?;
        let nothing = input(&self.scratch, b"").ok()?;
        let printed = self.run(self.command(false), &["cat-file", "commit", &id], nothing);
        let bytes = whole(printed.ok()?, &self.scratch).ok()?;
        let tree = bytes
            .strip_prefix(b"tree ")?
            .split(|byte| *byte == b'\n')
            .next();
        Some((Commit::parse(&id, &bytes), name(tree?)?))
    }

    /// Whether `tip` is the commit `id`, or has it in its history.
    pub fn reaches(&self, tip: &str, id: &str) -> bool {
        let arguments = ["merge-base", "--is-ancestor", "--end-of-options", id, tip];
        self.line(&arguments, b"").is_ok()
    }

    /// Stores contents as they are, and gives their names.
    pub fn add_blobs<R: Read, E: From<Error>>(
        &self,
        contents: impl Iterator<Item = std::result::Result<R, E>>,
    ) -> std::result::Result<Vec<String>, E> {
        let mut paths = Vec::new();
        for (index, content) in contents.enumerate() {
            let name = format!("blob-{index}");
            self.keep(&name, content?)?;
            paths.extend(
                [
                    self.scratch.join(name).as_os_str().as_encoded_bytes(),
                    b"\n",
                ]
                .concat(),
            );
        }
        let arguments = ["hash-object", "-w", "--no-filters", "--stdin-paths"];
        let names = self.run(
            self.command(true),
            &arguments,
            input(&self.scratch, &paths)?,
        )?;
        Ok(whole(names, &self.scratch)?
            .split(|byte| *byte == b'\n')
            .filter_map(name)
            .collect())
    }

    /// Stores a content as `git add` would at `path`, through the operator's filters and line endings.
    pub fn add_converted(&self, path: &[u8], content: impl Read) -> Result<String> {
        let mut option = OsString::from("--path=");
        option.push(as_path(path));
        let arguments = ["hash-object".into(), "-w".into(), "--stdin".into(), option];
        let kept = self.keep("content", content)?;
        let answer = run(
            &mut self.command(true),
            &arguments,
            kept,
            &self.scratch,
            None,
        );
        self.trimmed(answer.map_err(|error| Error::new(self.top.join(as_path(path)), error.why))?)
    }

    /// Those of these paths that the work tree's attributes send through a filter.
    pub fn filtered<'a>(&self, paths: impl Iterator<Item = &'a [u8]>) -> Result<BTreeSet<Vec<u8>>> {
        let asked = Vec::from_iter(paths.flat_map(|path| path.iter().chain(&[0]).copied()));
        let arguments = ["check-attr", "-z", "--stdin", "filter"];
        let answer = self.run(
            self.command(true),
            &arguments,
            input(&self.scratch, &asked)?,
        )?;
        let answer = whole(answer, &self.scratch)?;
        let fields = Vec::from_iter(answer.split(|byte| *byte == 0));
        let is_set = |[_, _, value]: &&[&[u8]; 3]| !matches!(*value, b"unspecified" | b"unset");
        Ok(fields
            .as_chunks()
            .0
            .iter()
            .filter(is_set)
            .map(|[path, ..]| path.to_vec())
            .collect())
    }

    /// The tree of `base` with these paths changed, or with `None` removed.
    pub fn tree(
        &self,
        base: Option<&str>,
        changes: &BTreeMap<Vec<u8>, Option<Object>>,
    ) -> Result<String> {
        self.line(&["read-tree", base.unwrap_or(empty_tree(self.hash))], b"")?;
        let mut lines = Vec::new();
        for (path, object) in changes {
            let about = match object {
                Some(object) => format!("{:o} {}\t", object.mode, object.id),
                None => format!("0 {}\t", "00".repeat(self.hash.width())),
            };
            lines.extend([about.as_bytes(), path, b"\0"].concat());
        }
        self.line(&["update-index", "-z", "--index-info"], &lines)?;
        self.line(&["write-tree", "--missing-ok"], b"")
    }

    /// Every file, link and submodule of a tree.
    pub fn files(&self, tree: &str) -> Result<BTreeMap<Vec<u8>, Object>> {
        let nothing = input(&self.scratch, b"")?;
        let listed = self.run(self.command(true), &["ls-tree", "-r", "-z", tree], nothing)?;
        let file = |record: &[u8]| {
            let [about, path] = fields(record, b'\t');
            let [mode, _, id] = fields(about, b' ');
            Some((path.to_vec(), Object::parse(mode, id)?))
        };
        Ok(whole(listed, &self.scratch)?
            .split(|byte| *byte == 0)
            .filter_map(file)
            .collect())
    }

    /// The [text](super::Commit::text) of a commit that the operator makes now.
    pub fn own_text(&self, message: &str) -> Result<Vec<u8>> {
        let who = |role| {
            self.line(&["var", role], b"").map_err(|_| {
                Error::new(&self.top, "git does not know who you are; set `user.name` and `user.email` with `git config`")
            })
        };
        let (author, committer) = (who("GIT_AUTHOR_IDENT")?, who("GIT_COMMITTER_IDENT")?);
        let message = message.replace('\0', "");
        Ok(format!("author {author}\ncommitter {committer}\n\n{message}\n").into())
    }

    /// Stores a commit, and gives its name.
    pub fn commit(&self, tree: &str, parents: &[String], text: &[u8]) -> Result<String> {
        let parents = String::from_iter(parents.iter().map(|id| format!("parent {id}\n")));
        let bytes = [format!("tree {tree}\n{parents}").as_bytes(), text].concat();
        self.line(&["hash-object", "-w", "-t", "commit", "--stdin"], &bytes)
    }

    /// Fails unless all that `tip` adds to `base` is as sound as `git fsck --strict` demands.
    pub fn require_sound(&self, tip: &str, base: Option<&str>) -> Result<()> {
        let pack = self.pack(tip, base)?;
        self.run(
            self.command(true),
            &["index-pack", "--strict", "--stdin"],
            pack,
        )
        .map(drop)
    }

    /// Copies those objects into the repository, and makes the branch. Call [`require_sound`](Self::require_sound) first.
    pub fn publish(self, tip: &str, base: Option<&str>, reason: &str) -> Result<()> {
        self.run(
            self.command(false),
            &["unpack-objects", "-q"],
            self.pack(tip, base)?,
        )?;
        // An empty old value means that the branch must not exist.
        let arguments = ["update-ref", "-m", reason, &self.branch, tip, ""];
        self.run(self.command(false), &arguments, input(&self.scratch, b"")?)
            .map(drop)
    }

    fn pack(&self, tip: &str, base: Option<&str>) -> Result<File> {
        let range = format!(
            "{tip}\n{}",
            base.map(|base| format!("^{base}\n")).unwrap_or_default()
        );
        let arguments = [
            "pack-objects",
            "--quiet",
            "--revs",
            "--window=0",
            "--stdout",
        ];
        self.run(
            self.command(true),
            &arguments,
            input(&self.scratch, range.as_bytes())?,
        )
    }

    fn keep(&self, name: &str, mut content: impl Read) -> Result<File> {
        let path = self.scratch.join(name);
        File::create(&path)
            .and_then(|mut file| io::copy(&mut content, &mut file))
            .and_then(|_| File::open(&path))
            .at(&path)
    }

    fn command(&self, is_outside: bool) -> Command {
        let mut git = Command::new(&self.git);
        // Git must find the repository itself, or it would not ask who owns it.
        git.current_dir(&self.top);
        for name in MISLEADING {
            git.env_remove(name);
        }
        if is_outside {
            git.env("GIT_OBJECT_DIRECTORY", self.scratch.join("objects"))
                .env("GIT_INDEX_FILE", self.scratch.join("index"));
        }
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        git
    }

    fn run(&self, mut git: Command, arguments: &[&str], asked: File) -> Result<File> {
        run(&mut git, arguments, asked, &self.scratch, None)
            .map_err(|error| Error::new(&self.top, error.why))
    }

    fn line(&self, arguments: &[&str], asked: &[u8]) -> Result<String> {
        self.trimmed(self.run(self.command(true), arguments, input(&self.scratch, asked)?)?)
    }

    fn trimmed(&self, answer: File) -> Result<String> {
        Ok(String::from_utf8_lossy(whole(answer, &self.scratch)?.trim_ascii_end()).into_owned())
    }
}
