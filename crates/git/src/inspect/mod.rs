//! Asking the host's git about a repository, without letting the repository say what it runs.

mod former;
mod head;
mod history;
mod refs;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use self::history::OtherNames;
pub(crate) use self::refs::fields;
use crate::error::{At, Error, Result};
use crate::{Config, Entry, Environment, Folders, Setting};

/// The stand-in's name for the edits that a rebase or a merge in progress has put aside, which no ref reaches.
const AUTOSTASH: &str = "AUTOSTASH_HEAD";

/// The host's git, on a stand-in for a repository.
///
/// The stand-in has the repository's refs, index and objects. It has no hook and no remote, and its only settings are those that
/// give the format. So git runs no other program, fetches nothing, and changes nothing in the repository.
#[derive(Debug)]
pub struct Inspector {
    git: PathBuf,
    scratch: PathBuf,
    /// The stand-in's own git folder.
    own: PathBuf,
    /// The repository's, for errors.
    real: PathBuf,
    /// The history is only what `HEAD` reaches.
    only_head: bool,
}

impl Inspector {
    /// Builds the stand-in in `scratch`, an empty folder that the caller removes. A `git` in `workspace` is never run.
    pub fn new(
        folders: &Folders,
        workspace: &Path,
        scratch: &Path,
        environment: &Environment,
    ) -> Result<Self> {
        let why = "git is needed to read this repository, and is not on PATH; install it";
        let git = environment
            .git(Some(workspace))
            .ok_or_else(|| Error::new(&folders.own, why))?;
        let common = scratch.join("git");
        let own = if folders.is_linked() {
            common.join("worktrees/own")
        } else {
            common.clone()
        };
        for folder in [&own, &common.join("objects/info"), &scratch.join("tree")] {
            fs::create_dir_all(folder).at(folder)?;
        }
        mirror(&folders.common, &common)?;
        if folders.is_linked() {
            mirror(&folders.own, &own)?;
            fs::write(own.join("commondir"), "../..\n").at(&own)?;
        }
        let put_aside = [
            "rebase-merge/autostash",
            "rebase-apply/autostash",
            "MERGE_AUTOSTASH",
        ]
        .map(|name| folders.own.join(name));
        if let Some(file) = put_aside.iter().find(|file| file.is_file()) {
            symlink(file, own.join(AUTOSTASH)).at(&own)?;
        }
        let format = folders.format();
        let kept = ["extensions.objectformat", "extensions.refstorage"]
            .map(|name| format.last(name).cloned());
        let config: Config = kept
            .into_iter()
            .flatten()
            .chain([Setting::new("core.repositoryformatversion", "1")])
            .collect();
        fs::write(common.join("config"), config.to_bytes()).at(&common)?;
        symlink(folders.common.join("objects"), scratch.join("borrowed")).at(scratch)?;
        fs::write(common.join("objects/info/alternates"), "../../borrowed\n").at(&common)?;
        Ok(Self {
            git,
            scratch: scratch.to_owned(),
            own,
            real: folders.own.clone(),
            only_head: false,
        })
    }

    /// The index as one file with an entry for every path, in which git expects no file for the entries in `skipped`.
    pub fn plain_index(&self, skipped: &[&Entry]) -> Result<Vec<u8>> {
        let paths: Vec<u8> = skipped
            .iter()
            .flat_map(|entry| [&entry.path[..], b"\0"].concat())
            .collect();
        self.ask(
            &[
                "update-index",
                "--no-split-index",
                "--force-write-index",
                "--skip-worktree",
                "-z",
                "--stdin",
            ],
            &paths,
        )?;
        fs::read(self.own.join("index")).at(&self.own)
    }

    /// Runs git, and opens what it printed.
    fn ask(&self, arguments: &[&str], input: &[u8]) -> Result<BufReader<File>> {
        let [asked, answer] = ["input", "output"].map(|name| self.scratch.join(name));
        fs::write(&asked, input).at(&asked)?;
        let ended = Command::new(&self.git)
            .args(arguments)
            .current_dir(self.scratch.join("tree"))
            .env_clear()
            .envs([
                ("GIT_DIR", &self.own),
                ("GIT_WORK_TREE", &self.scratch.join("tree")),
                ("HOME", &self.scratch),
            ])
            .envs([
                ("GIT_CONFIG_NOSYSTEM", "1"),
                ("GIT_ATTR_NOSYSTEM", "1"),
                ("GIT_NO_REPLACE_OBJECTS", "1"),
                ("PATH", "/usr/bin:/bin"),
            ])
            .stdin(File::open(&asked).at(&asked)?)
            .stdout(File::create(&answer).at(&answer)?)
            .stderr(Stdio::piped())
            .output()
            .at(&self.git)?;
        if !ended.status.success() {
            let said = String::from_utf8_lossy(ended.stderr.trim_ascii());
            let last = said.lines().last().unwrap_or_default();
            return Err(Error::new(
                &self.real,
                format!(
                    "`git {}` failed with {last:?}; `git fsck` shows what is wrong",
                    arguments[0]
                ),
            ));
        }
        Ok(BufReader::new(File::open(&answer).at(&answer)?))
    }

    /// Runs git, and splits what it printed. Read all of it before the next question.
    fn records(
        &self,
        arguments: &[&str],
        input: &[u8],
        end: u8,
    ) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<'_>> {
        Ok(self
            .ask(arguments, input)?
            .split(end)
            .map(|record| record.at(&self.scratch)))
    }
}

/// Links what git only reads, and copies what it may write or will not take as a link.
fn mirror(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).at(from)? {
        let entry = entry.at(from)?;
        let (name, path) = (entry.file_name(), entry.path());
        let is_file = entry.file_type().at(&path)?.is_file();
        match name.to_str().unwrap_or_default() {
            "refs" | "packed-refs" | "reftable" | "logs" | "shallow" => {
                symlink(&path, to.join(&name)).at(to)?
            }
            "HEAD" if !is_file => symlink(path.read_link().at(&path)?, to.join(&name)).at(to)?,
            known
                if is_file
                    && (known == "index"
                        || known.ends_with("HEAD")
                        || known.starts_with("sharedindex.")) =>
            {
                fs::copy(&path, to.join(&name)).at(&path)?;
            }
            _ => {}
        }
    }
    Ok(())
}
