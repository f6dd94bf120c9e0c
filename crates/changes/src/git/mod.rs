//! Reading git's files without running git.

mod config;
mod index;
pub(crate) mod private;
pub(crate) mod state;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use stockade_confine::Root;

pub(crate) use self::config::{Config, Setting};
pub(crate) use self::index::Index;
use crate::error::{Error, Result, present};
use crate::{Limits, TreePath};

const MAX_POINTER: u64 = 256 << 10;

/// A repository's own folders.
pub(crate) struct Repository {
    /// Holds `HEAD` and the index.
    pub(crate) own: Root,
    /// Holds objects, refs and configuration. It is `own`, except in a linked worktree.
    pub(crate) common: Root,
}

pub(crate) fn fault(path: impl AsRef<Path>, why: &str) -> Error {
    Error::Git {
        path: path.as_ref().to_owned(),
        why: why.to_owned(),
    }
}

impl Repository {
    /// Opens the repository whose work tree is `folder`.
    ///
    /// A pointer is written by whoever can write the workspace. It leads outside only to a folder
    /// that points back, or it could name any other project for us to copy.
    pub(crate) fn open(workspace: &Root, folder: &TreePath) -> Result<Option<Self>> {
        let entry = folder.join(".git");
        let Some(found) = present(workspace.symlink_metadata(&entry))? else {
            return Ok(None);
        };
        let (top, pointer) = (workspace.path().join(folder), workspace.path().join(&entry));
        let own = if found.is_dir() {
            workspace.open_dir(&entry)?
        } else if found.is_symlink() {
            open(&top.join(workspace.read_link(&entry)?))?
        } else {
            let text = read_pointer(workspace, &entry)?.unwrap_or_default();
            let target = text
                .strip_prefix(b"gitdir: ")
                .ok_or_else(|| fault(&pointer, "it has no `gitdir:` line"))?;
            open(&top.join(OsStr::from_bytes(target)))?
        };
        let own = own.with_max_file_size(u64::MAX);
        if present(own.symlink_metadata("HEAD"))?.is_none() {
            return Ok(None);
        }
        if !own.path().starts_with(workspace.path()) && !points_back(&own, &top)? {
            let why = "its git folder does not point back to it; run `git worktree repair`, or set `core.worktree` there";
            return Err(fault(&pointer, why));
        }
        let Some(target) = read_pointer(&own, "commondir")? else {
            return Ok(Some(Self {
                common: own.clone(),
                own,
            }));
        };
        let common = open(&own.path().join(OsStr::from_bytes(&target)))?;
        let leaves = own.path().starts_with(workspace.path())
            && !common.path().starts_with(workspace.path());
        if leaves || own.path().parent() != Some(&common.path().join("worktrees")) {
            return Err(fault(
                own.path(),
                "its `commondir` names a repository that it is no worktree of",
            ));
        }
        Ok(Some(Self { own, common }))
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.own.path() != self.common.path()
    }

    /// The settings of `config`, then those of `config.worktree`.
    pub(crate) fn config(&self) -> Result<Config> {
        let mut config = Config::read(&self.common, "config")?;
        config
            .0
            .extend(Config::read(&self.own, "config.worktree")?.0);
        Ok(config)
    }
}

fn open(path: &Path) -> Result<Root> {
    Ok(Root::open_ambient(path)?
        .no_follow()
        .with_max_file_size(u64::MAX))
}

fn points_back(own: &Root, top: &Path) -> Result<bool> {
    let real = |path: &Path| own.path().join(path).canonicalize().ok();
    if let Some(back) = read_pointer(own, "gitdir")? {
        let back = Path::new(OsStr::from_bytes(&back));
        return Ok(back.ends_with(".git") && back.parent().and_then(real).as_deref() == Some(top));
    }
    let config = Repository {
        own: own.clone(),
        common: own.clone(),
    }
    .config()?;
    Ok(config
        .get("core", "worktree")
        .and_then(|path| real(path.as_ref()))
        .as_deref()
        == Some(top))
}

/// Git drops line breaks at the end, keeps blanks, and sees nothing after a NUL.
pub(crate) fn read_pointer(root: &Root, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
    let bytes = present(root.clone().with_max_file_size(MAX_POINTER).read(path))?;
    Ok(bytes.map(|mut bytes| {
        while bytes.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
        bytes.into_iter().take_while(|byte| *byte != 0).collect()
    }))
}

/// The other object stores that `objects` names, as absolute paths.
pub(crate) fn alternates(objects: &Root, limits: Limits) -> Result<Vec<PathBuf>> {
    let bytes = MAX_POINTER.max((limits.alternates as u64).saturating_mul(256));
    let bounded = objects.clone().with_max_file_size(bytes);
    let text = present(bounded.read("info/alternates"))?.unwrap_or_default();
    let lines = text
        .trim_ascii_end()
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty() && line[0] != b'#');
    count_stores(lines.clone().count(), limits)?;
    Ok(lines
        .map(|line| normalize(&objects.path().join(OsStr::from_bytes(line))))
        .collect())
}

fn count_stores(count: usize, limits: Limits) -> Result<()> {
    if count > limits.alternates {
        return Err(Error::TooLarge(format!(
            "{} alternate stores",
            limits.alternates
        )));
    }
    Ok(())
}

/// Resolves `..` by the text alone.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut done, part| {
        if part == Component::ParentDir {
            done.pop();
        } else {
            done.push(part);
        }
        done
    })
}

/// Whether some file system would take `name` for `.git`: HFS+ skips joiners, and NTFS has short
/// names, streams, and ignores trailing dots and spaces.
pub(crate) fn is_dot_git(name: &[u8]) -> bool {
    if !matches!(name.first(), Some(b'.' | b'g' | b'G' | 0x80..)) {
        return false;
    }
    let skipped = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = String::from_utf8_lossy(name)
        .chars()
        .filter(|c| !skipped(c))
        .collect();
    let name = name
        .split([':', '\\'])
        .next()
        .unwrap_or_default()
        .trim_end_matches(['.', ' ']);
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
}

/// Whether git would take a folder with these entries for a repository.
pub(crate) fn is_git_folder(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}
