//! The repositories in a tree, as [`stockade_git`] reads them.

mod asked;
pub(crate) mod elsewhere;
mod filters;
pub(crate) mod private;
mod settings;

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use stockade_confine::Root;
use stockade_git::{Environment, Folders, Hash, Index};
pub(crate) use stockade_git::{is_dot_git, is_git_folder};

use crate::error::{At, Error, Result, present};
use crate::{Limits, TreePath};

/// A repository's own folders, open so that no link in them is followed.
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

impl From<stockade_git::Error> for Error {
    fn from(error: stockade_git::Error) -> Self {
        fault(error.path, &error.why)
    }
}

/// The operator's git environment, or one in which only a repository's own settings count.
pub(crate) fn environment(of_user: bool) -> Environment {
    if of_user {
        Environment::current()
    } else {
        Environment::empty()
    }
}

/// The repository that git finds from a workspace, at its top or above.
pub(crate) struct Enclosing {
    pub(crate) top: PathBuf,
    pub(crate) folders: Folders,
    /// Where the workspace lies in it.
    pub(crate) way: TreePath,
}

impl Enclosing {
    pub(crate) fn find(workspace: &Path, environment: &Environment) -> Option<Self> {
        let top = stockade_git::discover(workspace, environment)?;
        Some(Self {
            folders: Folders::of(&top).ok()??,
            way: TreePath::new(workspace.strip_prefix(&top).ok()?),
            top,
        })
    }
}

/// Where `workspace` lies in a repository above it, and the commit at that one's `HEAD`. `None` too if that has a reftable.
pub(crate) fn outer_head(workspace: &Path) -> Option<(TreePath, String)> {
    let Enclosing { folders, way, .. } =
        Enclosing::find(workspace, &Environment::current()).filter(|it| !it.way.is_top())?;
    let [own, common] = [folders.own, folders.common].map(|it| open(&it).ok());
    let head = stockade_git::resolve_head(|name| {
        let folder = if name == b"HEAD" { &own } else { &common };
        folder.as_ref()?.read(TreePath::from_bytes(name)).ok()
    })?;
    Some((way, head))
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
        let Some(folders) = Folders::claimed_by(&top)? else {
            let why = "it has no `gitdir:` line that names a folder; run `git worktree repair`, or remove it";
            return if found.is_dir() {
                Ok(None)
            } else {
                Err(fault(pointer, why))
            };
        };
        let own = open(&folders.own)?;
        if present(own.symlink_metadata("HEAD"))?.is_none() {
            return Ok(None);
        }
        if !folders.belong_to(&top, workspace.path()) {
            let is_named = folders
                .named_work_tree()
                .and_then(|named| named.canonicalize().ok())
                == Some(top);
            return Err(if is_named || folders.own.starts_with(workspace.path()) {
                fault(
                    &folders.own,
                    "its `commondir` names a repository that it is no worktree of",
                )
            } else {
                fault(
                    pointer,
                    "its git folder does not point back to it; run `git worktree repair`, or set `core.worktree` there",
                )
            });
        }
        let common = if folders.is_linked() {
            open(&folders.common)?
        } else {
            own.clone()
        };
        Ok(Some(Self { own, common }))
    }

    pub(crate) fn folders(&self) -> Folders {
        Folders {
            own: self.own.path().to_owned(),
            common: self.common.path().to_owned(),
        }
    }

    pub(crate) fn index(&self) -> Result<Index> {
        read_index(&self.own, self.folders().hash())
    }
}

/// Reads the index in the git folder `own`.
pub(crate) fn read_index(own: &Root, hash: Hash) -> Result<Index> {
    let own = own.clone().with_max_file_size(1 << 30);
    Index::read_with(own.path(), hash, |name| present(own.read(name)))
}

/// The name, in hex, that git gives a content of `len` bytes.
pub(crate) fn blob_id(hash: Hash, len: u64, content: impl Read) -> Result<String> {
    fn of<H: sha2::Digest>(mut all: impl Read) -> Result<String> {
        let (mut hasher, mut buffer) = (H::new(), vec![0; 16 << 10]);
        while let read @ 1.. = all.read(&mut buffer).at("a kept file")? {
            hasher.update(&buffer[..read]);
        }
        Ok(hasher
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect())
    }
    let header = format!("blob {len}\0");
    match hash {
        Hash::Sha1 => of::<sha1::Sha1>(header.as_bytes().chain(content)),
        Hash::Sha256 => of::<sha2::Sha256>(header.as_bytes().chain(content)),
    }
}

/// Where the submodules of the work tree at `top` belong.
pub(crate) fn gitlinks<'a>(
    index: &'a Index,
    top: &'a TreePath,
) -> impl Iterator<Item = TreePath> + 'a {
    let links = index.entries().iter().filter(|entry| entry.is_gitlink());
    links.map(|entry| top.join(TreePath::from_bytes(&entry.path)))
}

fn open(path: &Path) -> Result<Root> {
    Ok(Root::open_ambient(path)?
        .no_follow()
        .with_max_file_size(u64::MAX))
}

/// The other object stores that `objects` names, as absolute paths.
pub(crate) fn alternates(objects: &Root, limits: Limits) -> Result<Vec<PathBuf>> {
    let bytes = (limits.alternates as u64)
        .saturating_mul(256)
        .max(256 << 10);
    let named = Folders::alternates(objects.path(), bytes)?;
    count_stores(named.len(), limits)?;
    Ok(named.iter().map(|store| normalize_path(store)).collect())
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
pub(crate) fn normalize_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut done, part| {
        if part == Component::ParentDir {
            done.pop();
        } else {
            done.push(part);
        }
        done
    })
}
