//! Objects that anyone may have written.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Bounds, Object, borrowing_store, empty_tree, find_git, input, name, run, whole};
use crate::error::{At, Error, Result};
use crate::inspect::fields;
use crate::{Environment, Hash};

/// For all questions together.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_LISTING: u64 = 64 << 20;
const MAX_CONTENTS: u64 = 2 << 30;
const MAX_COMMIT: u64 = 1 << 20;

/// The host's git, on a repository of our own making that has copies of someone else's objects.
///
/// It has no setting, ref or index of theirs, and every answer is bounded in time and size. An object need not match its name, so
/// pass on only contents, never names.
#[derive(Debug)]
pub struct ForeignObjects {
    git: PathBuf,
    scratch: PathBuf,
    hash: Hash,
    deadline: Instant,
}

/// One commit, less its signature and any other header that only its writer could vouch for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// Its name.
    pub id: String,
    /// Those of its parents.
    pub parents: Vec<String>,
    /// Its `author`, `committer` and `encoding` lines, a blank line, and its message.
    pub text: Vec<u8>,
}

/// A path at which two trees differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TreeChange {
    /// From the top. Whoever wrote the tree chose it.
    pub path: Vec<u8>,
    /// What the first tree has.
    pub old: Option<Object>,
    /// What the second has.
    pub new: Option<Object>,
}

impl ForeignObjects {
    /// Builds the repository in the empty folder `scratch`. It borrows the object store `known`, whose history ends at the
    /// commits that `shallow` lists. A `git` in `workspace` is never run.
    pub fn new(
        (known, hash, shallow): (&Path, Hash, &[u8]),
        workspace: &Path,
        scratch: &Path,
        environment: &Environment,
    ) -> Result<Self> {
        borrowing_store(&scratch.join("objects"), known)?;
        fs::create_dir(scratch.join("refs")).at(scratch)?;
        let format = match hash {
            Hash::Sha1 => "",
            Hash::Sha256 => {
                "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
            }
        };
        for (file, text) in [
            ("HEAD", &b"ref: refs/heads/none\n"[..]),
            ("config", format.as_bytes()),
            ("shallow", shallow),
        ] {
            fs::write(scratch.join(file), text).at(scratch)?;
        }
        Ok(Self {
            git: find_git(workspace, environment)?,
            scratch: scratch.to_owned(),
            hash,
            deadline: Instant::now() + PATIENCE,
        })
    }

    /// Takes a file of an object store, by its path there, if it is a loose object or a pack. A pack is indexed anew, as in a fetch.
    pub fn add(&self, path: &Path, mut file: File) -> Result<()> {
        let Some((folder, rest)) = path.to_str().and_then(|path| path.split_once('/')) else {
            return Ok(());
        };
        if folder == "pack" && rest.ends_with(".pack") {
            self.ask(&["index-pack", "--stdin"], file, MAX_LISTING)?;
        } else if folder.len() == 2 && name([folder, rest].concat().as_bytes()).is_some() {
            let folder = self.scratch.join("objects").join(folder);
            fs::create_dir_all(&folder)
                .and_then(|()| io::copy(&mut file, &mut File::create(folder.join(rest))?))
                .at(&folder)?;
        }
        Ok(())
    }

    /// The commits that `head` reaches and `base` does not, each after its parents. More than `most` are an error.
    pub fn commits(&self, head: &str, base: Option<&str>, most: usize) -> Result<Vec<Commit>> {
        let range = format!(
            "{head}\n{}",
            base.map(|base| format!("^{base}\n")).unwrap_or_default()
        );
        let count = format!("--max-count={}", most + 1);
        let listed = self.list(
            &["rev-list", "--topo-order", "--reverse", &count, "--stdin"],
            range.as_bytes(),
        )?;
        let ids = Vec::from_iter(listed.split(|byte| *byte == b'\n').filter_map(name));
        if ids.len() > most {
            return Err(Error::new(
                &self.scratch,
                format!("there are more than {most}"),
            ));
        }
        let mut commits = Vec::new();
        self.each_content(&ids, MAX_COMMIT, |index, bytes| {
            let bytes = bytes.ok_or_else(|| Error::new(&self.scratch, "one is over 1 MiB"))?;
            commits.push(Commit::parse(&ids[index], bytes));
            Ok::<_, Error>(())
        })?;
        Ok(commits)
    }

    /// Those of these objects that the borrowed store has, whatever was [added](Self::add).
    pub fn known(&self, ids: Vec<String>) -> Result<Vec<String>> {
        let lines = String::from_iter(ids.iter().flat_map(|id| [id, "\n"]));
        let mut git = self.command();
        git.env(
            "GIT_OBJECT_DIRECTORY",
            self.scratch.join("objects/borrowed"),
        );
        let asked = input(&self.scratch, lines.as_bytes())?;
        let answer = self.run(
            git,
            &["cat-file", "--batch-check=%(objectname)"],
            asked,
            MAX_LISTING,
        )?;
        let answer = whole(answer, &self.scratch)?;
        Ok(answer
            .split(|byte| *byte == b'\n')
            .filter_map(name)
            .collect())
    }

    /// How the tree of `commit` differs from that of `base`.
    pub fn changes(&self, base: Option<&str>, commit: &str) -> Result<Vec<TreeChange>> {
        let base = base.unwrap_or(empty_tree(self.hash));
        let listed = self.list(
            &["diff-tree", "-r", "-z", "--no-renames", base, commit],
            b"",
        )?;
        let records = Vec::from_iter(listed.split(|byte| *byte == 0));
        let change = |[about, path]: &[&[u8]; 2]| {
            let [old_mode, new_mode, old, new, _] =
                fields(about.get(1..).unwrap_or_default(), b' ');
            TreeChange {
                path: path.to_vec(),
                old: Object::parse(old_mode, old),
                new: Object::parse(new_mode, new),
            }
        };
        Ok(records.as_chunks().0.iter().map(change).collect())
    }

    /// The file that `commit` has at `path`, if it has one of at most 64 MiB.
    pub fn file(&self, commit: &str, path: &[u8]) -> Option<Vec<u8>> {
        let wanted = format!("{commit}:{}", str::from_utf8(path).ok()?);
        self.list(&["cat-file", "blob", &wanted], b"").ok()
    }

    /// Calls `found` with the index and the content of each object. There is none if it is missing or has over `most` bytes.
    pub fn each_content<E: From<Error>>(
        &self,
        ids: &[String],
        most: u64,
        mut found: impl FnMut(usize, Option<&[u8]>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let asked = input(
            &self.scratch,
            String::from_iter(ids.iter().flat_map(|id| [id, "\n"])).as_bytes(),
        )?;
        let mut answer = BufReader::new(self.ask(&["cat-file", "--batch"], asked, MAX_CONTENTS)?);
        for index in 0..ids.len() {
            let (mut header, mut bytes) = (String::new(), Vec::new());
            answer.read_line(&mut header).at(&self.scratch)?;
            let size = header
                .trim_end()
                .split(' ')
                .nth(2)
                .and_then(|size| size.parse::<u32>().ok());
            let is_wanted = size.is_some_and(|size| u64::from(size) <= most);
            if let Some(size) = size {
                let taken = if is_wanted { size } else { 0 };
                (&mut answer)
                    .take(taken.into())
                    .read_to_end(&mut bytes)
                    .at(&self.scratch)?;
                answer
                    .seek_relative(i64::from(size - taken) + 1)
                    .at(&self.scratch)?;
            }
            found(index, is_wanted.then_some(&bytes))?;
        }
        Ok(())
    }

    fn list(&self, arguments: &[&str], asked: &[u8]) -> Result<Vec<u8>> {
        let answer = self.ask(arguments, input(&self.scratch, asked)?, MAX_LISTING)?;
        whole(answer, &self.scratch)
    }

    fn ask(&self, arguments: &[&str], asked: File, printed: u64) -> Result<File> {
        self.run(self.command(), arguments, asked, printed)
    }

    fn command(&self) -> Command {
        let mut git = Command::new(&self.git);
        git.current_dir(&self.scratch)
            .env_clear()
            .envs([("GIT_DIR", &self.scratch), ("HOME", &self.scratch)])
            .envs([
                ("GIT_CONFIG_NOSYSTEM", "1"),
                ("GIT_ATTR_NOSYSTEM", "1"),
                ("GIT_ALLOC_LIMIT", "512m"),
                ("PATH", "/usr/bin:/bin"),
            ]);
        git
    }

    fn run(&self, mut git: Command, arguments: &[&str], asked: File, printed: u64) -> Result<File> {
        let bounds = Bounds {
            deadline: self.deadline,
            printed,
        };
        run(&mut git, arguments, asked, &self.scratch, Some(bounds))
    }
}

impl Commit {
    pub(super) fn parse(id: &str, bytes: &[u8]) -> Self {
        let end = bytes.windows(2).position(|pair| pair == b"\n\n");
        let (headers, message) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
        let lines = || headers.split_inclusive(|byte| *byte == b'\n');
        let first = |key: &str| lines().find(|line| line.starts_with(key.as_bytes()));
        let kept = ["author ", "committer ", "encoding "].map(|key| first(key).unwrap_or_default());
        Self {
            id: id.to_owned(),
            parents: lines()
                .filter_map(|line| name(line.strip_prefix(b"parent ")?.trim_ascii()))
                .collect(),
            text: [&kept.concat(), message].concat(),
        }
    }
}
