//! Reading the commits of someone who is not trusted, and writing new ones in the operator's repository.

mod foreign;
mod writer;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use self::foreign::{Commit, ForeignObjects, TreeChange};
pub use self::writer::BranchWriter;
use crate::error::{At, Error, Result};
use crate::{Environment, Hash};

/// What a tree has at one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Its kind and permissions, such as `0o100644`.
    pub mode: u32,
    /// Its name, in hex.
    pub id: String,
}

impl Object {
    /// `None` for the mode 0, which stands for nothing.
    fn parse(mode: &[u8], id: &[u8]) -> Option<Self> {
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        Some(Self {
            mode,
            id: name(id)?,
        })
        .filter(|_| mode != 0)
    }
}

/// The commit that `HEAD` names in a git folder with no reftable. `read` gives that folder's files.
pub fn resolve_head(read: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<String> {
    resolve_ref("HEAD", read)
}

/// As [`resolve_head`], for any ref by its full name.
pub fn resolve_ref(reference: &str, read: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<String> {
    let mut wanted = reference.as_bytes().to_vec();
    for _ in 0..5 {
        let Some(text) = read(&wanted) else {
            let packed = wanted
                .starts_with(b"refs/")
                .then(|| read(b"packed-refs"))??;
            let ending = [b" ", &*wanted].concat();
            let mut lines = packed.split(|byte| *byte == b'\n');
            return lines.find_map(|line| name(line.strip_suffix(&*ending)?));
        };
        let text = text.strip_prefix(b"ref:").unwrap_or(&text).trim_ascii();
        if !text.starts_with(b"refs/") {
            return name(text);
        }
        wanted = text.to_vec();
    }
    None
}

fn name(text: &[u8]) -> Option<String> {
    let is_name = matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit);
    is_name.then(|| String::from_utf8_lossy(text).to_ascii_lowercase())
}

/// Git knows this tree without having it.
fn empty_tree(hash: Hash) -> &'static str {
    match hash {
        Hash::Sha1 => "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
        Hash::Sha256 => "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
    }
}

fn find_git(workspace: &Path, environment: &Environment) -> Result<PathBuf> {
    let git = environment.git(Some(workspace));
    git.ok_or_else(|| Error::new(workspace, "git is not on PATH; install it"))
}

/// Makes an empty object store that borrows from `others`.
fn borrowing_store(objects: &Path, others: &Path) -> Result<()> {
    for folder in ["info", "pack"] {
        fs::create_dir_all(objects.join(folder)).at(objects)?;
    }
    std::os::unix::fs::symlink(others, objects.join("borrowed")).at(objects)?;
    fs::write(objects.join("info/alternates"), "borrowed\n").at(objects)
}

/// When git is ended, and how many bytes it may print.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    deadline: Instant,
    printed: u64,
}

/// Runs git with its files in `scratch`, and opens what it printed.
fn run(
    git: &mut Command,
    arguments: &[impl AsRef<OsStr>],
    input: File,
    scratch: &Path,
    bounds: Option<Bounds>,
) -> Result<File> {
    let [answer, complaint] = ["output", "errors"].map(|name| scratch.join(name));
    // An earlier answer may be this question's input.
    let _ = fs::remove_file(&answer);
    let mut child = git
        .args(arguments)
        .stdin(input)
        .stdout(File::create(&answer).at(&answer)?)
        .stderr(File::create(&complaint).at(&complaint)?)
        .spawn()
        .at(git.get_program())?;
    let failed = |why: &str| {
        Error::new(
            scratch,
            format!("`git {}` {why}", arguments[0].as_ref().display()),
        )
    };
    let size = |file: &Path| file.metadata().map_or(0, |found| found.len());
    while let Some(bounds) = bounds {
        let is_over = size(&answer) + size(&complaint) > bounds.printed;
        if is_over || Instant::now() > bounds.deadline {
            let _ = child.kill();
            let _ = child.wait();
            return Err(failed(if is_over {
                "printed too much"
            } else {
                "took too long"
            }));
        }
        if child.try_wait().at(scratch)?.is_some() {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    if child.wait().at(scratch)?.success() {
        return File::open(&answer).at(&answer);
    }
    let said = fs::read(&complaint).at(&complaint)?;
    let said = String::from_utf8_lossy(&said);
    let is_cause = |line: &&str| line.starts_with("error:") || line.starts_with("fatal:");
    let cause = said.lines().find(is_cause).unwrap_or_default();
    Err(failed(&format!(
        "failed with {:?}",
        &cause[..cause.floor_char_boundary(300)]
    )))
}

/// `bytes` as a file that git can read.
fn input(scratch: &Path, bytes: &[u8]) -> Result<File> {
    let path = scratch.join("input");
    fs::write(&path, bytes)
        .and_then(|()| File::open(&path))
        .at(&path)
}

fn whole(mut file: File, scratch: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut file, &mut bytes).at(scratch)?;
    Ok(bytes)
}
