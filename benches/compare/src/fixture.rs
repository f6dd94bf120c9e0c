//! The folders and repositories that the rows work on.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stockade_sandbox::{Backend, Host, Policy};

use crate::measure::{Bench, printed};

pub(crate) const FILE_BYTES: usize = 4096;

/// A temporary folder. It is in `/var/tmp` by default, since `/tmp` is often in memory.
pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        let parent = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
        let folder = tempfile::tempdir_in(fs::canonicalize(&parent)?);
        let hint = || format!("cannot make a folder in {parent:?}; set TMPDIR");
        folder.map(Self).with_context(hint)
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    /// On a disk mounted with `discard`, each removal can wait for the device, so many go at once.
    fn drop(&mut self) {
        const THREADS: usize = 32;
        let inside = |folder: &PathBuf| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.map(|entry| entry.path())
        };
        // Deep enough to share out a stage's tree. The temporary folder's own drop takes the rest.
        let mut level = vec![self.path().to_owned()];
        let mut levels = Vec::new();
        for _ in 0..5 {
            level = level.iter().flat_map(inside).collect();
            levels.push(level.clone());
        }
        for level in levels.iter().rev() {
            std::thread::scope(|scope| {
                for share in level.chunks(level.len().div_ceil(THREADS).max(1)) {
                    scope.spawn(|| share.iter().for_each(|path| drop(fs::remove_dir_all(path))));
                }
            });
        }
    }
}

/// A new, empty folder that lasts as long as the scratch folder.
pub(crate) fn new_folder(scratch: &Path) -> Result<PathBuf> {
    Ok(tempfile::tempdir_in(scratch)?.keep())
}

/// The variables of an operator with an empty home and no toolchain.
pub(crate) fn plain_variables(scratch: &Path) -> Result<Vec<(OsString, OsString)>> {
    Ok(vec![
        ("HOME".into(), new_folder(scratch)?.into()),
        ("PATH".into(), "/usr/bin:/bin".into()),
    ])
}

/// The default view with every layer, where `auto` could settle for fewer.
pub(crate) fn native(workspace: &Path) -> Policy {
    let mut policy = Policy::new(workspace);
    policy.backend = Backend::Native;
    policy
}

/// A program's full path. To search a changed `PATH` the standard library would fork, which is slow.
pub(crate) fn find(program: &str) -> Result<PathBuf> {
    let path = Host::current()?.find_program(program);
    path.with_context(|| format!("install {program}"))
}

/// Git, with none of the operator's settings.
pub(crate) fn git(folder: &Path) -> Result<Command> {
    let mut git = Command::new(find("git")?);
    git.env_clear().current_dir(folder);
    Ok(git)
}

/// A command that prints nothing when the repository is clean.
pub(crate) fn git_status(folder: &Path) -> Result<Command> {
    let mut status = git(folder)?;
    status.args(["status", "--porcelain"]);
    Ok(status)
}

pub(crate) fn empty_repository(scratch: &Path) -> Result<PathBuf> {
    let folder = new_folder(scratch)?;
    printed(git(&folder)?.args(["init", "--quiet"]))?;
    Ok(folder)
}

/// A clean repository of 100,000 files, 50 to a folder. The first row that asks for a size builds it.
pub(crate) struct Repository {
    pub(crate) path: PathBuf,
    /// Not counting `.gitignore`.
    pub(crate) files: usize,
}

impl Repository {
    pub(crate) fn get(bench: &Bench) -> Result<Self> {
        let files = bench.sized(100_000);
        let path = bench.scratch.join(format!("repository-{files}"));
        if !path.exists() {
            let partial = empty_repository(&bench.scratch)?;
            fill(&partial, files)?;
            fs::rename(partial, &path)?;
        }
        // The kernel may have dropped its inodes since the last row, and the first turn must not pay for that.
        let changes = printed(&mut git_status(&path)?)?;
        ensure!(changes.is_empty(), "an earlier row left {changes:?}");
        flush(&path)?;
        Ok(Self { path, files })
    }
}

fn fill(top: &Path, files: usize) -> Result<()> {
    let write_half = |half: usize| -> Result<()> {
        for number in (0..files).filter(|number| number / 2000 % 2 == half) {
            let folder = top.join(format!("{}/{}", number / 2000, number / 50));
            if number % 50 == 0 {
                fs::create_dir_all(&folder)?;
            }
            // Few different contents keep git's own work short.
            let content = format!("{:FILE_BYTES$}", number % 1000);
            fs::write(folder.join(format!("{number}.txt")), content)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| write_half(1));
        write_half(0).and(other.join().expect("writing does not panic"))
    })?;
    fs::write(top.join(".gitignore"), "target\n")?;
    // Git reads a file again each time if it is as new as the index.
    std::thread::sleep(Duration::from_millis(1100));
    for (key, value) in [
        ("maintenance.auto", "false"),
        ("user.name", "a"),
        ("user.email", "a"),
    ] {
        printed(git(top)?.args(["config", key, value]))?;
    }
    printed(git(top)?.args(["add", "--all"]))?;
    printed(git(top)?.args(["commit", "--quiet", "--message=all"])).map(drop)
}

/// Waits for the disk, so that one turn's writes are not charged to the next.
pub(crate) fn flush(folder: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(fs::File::open(folder)?)?)
}
