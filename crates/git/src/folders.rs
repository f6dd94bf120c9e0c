//! Where a repository is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::files::{self, as_path, before_nul};
use crate::{Config, Environment, Hash};

/// The most that a pointer file may hold.
const POINTER_BYTES: u64 = 256 << 10;

/// The git folders of a work tree, with no link in their paths.
///
/// Whoever can write the work tree chooses them. Ask [`belong_to`](Self::belong_to) before you grant or copy them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folders {
    /// Has `HEAD` and the index.
    pub own: PathBuf,
    /// Has the objects, refs and settings. The same as `own` unless the work tree is linked.
    pub common: PathBuf,
}

/// The top of the work tree that git finds from the folder `start`, whose path has no link in it.
pub fn discover(start: &Path, environment: &Environment) -> Option<PathBuf> {
    let ceilings = environment
        .get("GIT_CEILING_DIRECTORIES")
        .map(std::env::split_paths);
    let ceilings: Vec<_> = ceilings
        .into_iter()
        .flatten()
        .filter(|path| path.is_absolute())
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let device = |folder: &Path| folder.metadata().ok().map(|found| found.dev());
    let (first, crosses) = (
        device(start),
        environment.is_on("GIT_DISCOVERY_ACROSS_FILESYSTEM"),
    );
    let in_reach = |folder: &&Path| {
        *folder == start
            || !ceilings.iter().any(|ceiling| ceiling == folder)
                && (crosses || device(folder) == first)
    };
    for folder in start.ancestors().take_while(in_reach) {
        let Ok(entry) = folder.join(".git").metadata() else {
            continue;
        };
        match Folders::of(folder) {
            Ok(Some(folders)) => return folders.has_work_tree(folder).then(|| folder.to_owned()),
            // Git passes over a folder that is no repository, and stops at such a pointer.
            _ if entry.is_file() => return None,
            _ => {}
        }
    }
    None
}

/// Reads the path in a pointer file. Git drops line breaks at the end, and takes blanks for part of the name.
fn pointer(file: &Path) -> Result<Option<Vec<u8>>> {
    let Ok(found) = file.metadata() else {
        return Ok(None);
    };
    if found.is_file() && found.len() > POINTER_BYTES {
        let why = format!(
            "it is over the limit of {POINTER_BYTES} bytes for a git pointer; leave only its path in it, or remove it"
        );
        return Err(Error::new(file, why));
    }
    Ok(files::read(file, POINTER_BYTES)
        .ok()
        .flatten()
        .map(|mut text| {
            while text.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
            before_nul(&text).to_vec()
        }))
}

impl Folders {
    /// The folders that git uses at the top of `work_tree`, if they make a repository.
    pub fn of(work_tree: &Path) -> Result<Option<Self>> {
        Ok(Self::claimed_by(work_tree)?.filter(Self::are_whole))
    }

    /// Where the `.git` of `work_tree` leads, even if a repository has yet to be made there.
    pub fn claimed_by(work_tree: &Path) -> Result<Option<Self>> {
        let entry = work_tree.join(".git");
        if entry.is_dir() {
            return Self::at(&entry);
        }
        let text = pointer(&entry)?.unwrap_or_default();
        let named = text
            .strip_prefix(b"gitdir: ")
            .filter(|path| !path.is_empty());
        named.map_or(Ok(None), |path| Self::at(&work_tree.join(as_path(path))))
    }

    /// The git folder `own`, and the common folder that it names. `None` if there is no such folder.
    pub fn at(own: &Path) -> Result<Option<Self>> {
        let Some(own) = own.canonicalize().ok().filter(|own| own.is_dir()) else {
            return Ok(None);
        };
        let named = pointer(&own.join("commondir"))?
            .and_then(|path| own.join(as_path(&path)).canonicalize().ok());
        Ok(Some(Self {
            common: named.unwrap_or_else(|| own.clone()),
            own,
        }))
    }

    fn head(&self) -> Vec<u8> {
        let file = self.own.join("HEAD");
        match file.read_link() {
            Ok(target) => [b"ref:", target.as_os_str().as_encoded_bytes()].concat(),
            Err(_) => pointer(&file).ok().flatten().unwrap_or_default(),
        }
    }

    fn are_whole(&self) -> bool {
        let head = self.head();
        let is_head = match head.strip_prefix(b"ref:") {
            Some(name) => name.trim_ascii_start().starts_with(b"refs/"),
            None => head
                .get(..40)
                .is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)),
        };
        is_head
            && ["objects", "refs"]
                .iter()
                .all(|name| self.common.join(name).is_dir())
    }

    /// The branch that `HEAD` names. In a reftable repository that is always `.invalid`.
    pub(crate) fn branch(&self) -> Option<Vec<u8>> {
        Some(
            self.head()
                .strip_prefix(b"ref:")?
                .trim_ascii()
                .strip_prefix(b"refs/heads/")?
                .to_vec(),
        )
    }

    /// Whether the work tree is one that `git worktree add` made.
    pub fn is_linked(&self) -> bool {
        self.own != self.common
    }

    /// The settings from which git takes the repository's format.
    pub fn format(&self) -> Config {
        Config::of_file(&self.common.join("config"))
    }

    /// The hash that names its objects.
    pub fn hash(&self) -> Hash {
        self.format().hash()
    }

    /// Whether its refs are kept in a reftable.
    pub fn has_reftable(&self) -> bool {
        self.format().get("extensions.refstorage") == Some(b"reftable")
    }

    /// The settings that say where its work tree is. A linked one does not take the main one's.
    fn layout(&self) -> Config {
        let shared = self.format();
        let own = shared
            .is_on("extensions.worktreeconfig")
            .then(|| Config::of_file(&self.own.join("config.worktree")));
        let files = (!self.is_linked())
            .then_some(&shared)
            .into_iter()
            .chain(&own);
        files.flat_map(Config::settings).cloned().collect()
    }

    fn has_work_tree(&self, top: &Path) -> bool {
        let layout = self.layout();
        let is_here = |path| {
            self.own
                .join(as_path(path))
                .canonicalize()
                .is_ok_and(|real| real == top)
        };
        !layout.is_on("core.bare") && layout.get("core.worktree").is_none_or(is_here)
    }

    /// The work tree that these folders name, as written: a linked one, or that of a submodule.
    pub fn named_work_tree(&self) -> Option<PathBuf> {
        if !self.is_linked() {
            return Some(self.own.join(as_path(self.layout().get("core.worktree")?)));
        }
        // The entry itself is not resolved: that would follow a link that the work tree made.
        let back = self
            .own
            .join(as_path(&pointer(&self.own.join("gitdir")).ok()??));
        back.parent()
            .filter(|_| back.ends_with(".git"))
            .map(Path::to_owned)
    }

    /// Whether these folders are the own ones of `work_tree`, although whoever can write `workspace` chose them. A folder
    /// outside that must name the work tree in turn, or a pointer could claim any other project.
    pub fn belong_to(&self, work_tree: &Path, workspace: &Path) -> bool {
        let in_order =
            !self.is_linked() || self.own.parent() == Some(&self.common.join("worktrees"));
        in_order
            && if self.own.starts_with(workspace) {
                self.common.starts_with(workspace)
            } else {
                self.named_work_tree()
                    .and_then(|top| top.canonicalize().ok())
                    .is_some_and(|top| top == work_tree)
            }
    }

    /// The other object stores that the store `objects` names, as written, if its list has at most `max_bytes`.
    pub fn alternates(objects: &Path, max_bytes: u64) -> Result<Vec<PathBuf>> {
        let text = files::read(&objects.join("info/alternates"), max_bytes)?.unwrap_or_default();
        let lines = text.trim_ascii_end().split(|byte| *byte == b'\n');
        let named = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        Ok(named.map(|line| objects.join(as_path(line))).collect())
    }
}

/// Whether some file system would take `name` for `.git`: HFS+ skips joiners, and NTFS has short
/// names, streams, and ignores trailing dots and spaces.
pub fn is_dot_git(name: &[u8]) -> bool {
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
pub fn is_git_folder(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}
