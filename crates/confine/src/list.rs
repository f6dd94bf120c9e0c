//! Listing and walking folders.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use crate::error::{Fault, Result, Step, during};
use crate::{Metadata, Root, sys};

/// One entry of a listing or a walk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    path: PathBuf,
    metadata: Metadata,
}

impl Entry {
    /// The path, relative to the folder that was listed or walked.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last component of the path.
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The entry's own metadata. A link is not followed.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Root {
    /// The entries of a folder in byte order, without the hidden ones. `"."` lists the root.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Vec<Entry>> {
        self.list_skipping_files(path, |_| false)
    }

    /// As [`list`](Self::list), less the regular files whose names `skip` picks. Those are not
    /// examined, which saves most of the time. A file system that lists no kinds may return them anyway.
    pub fn list_skipping_files(
        &self,
        path: impl AsRef<Path>,
        mut skip: impl FnMut(&OsStr) -> bool,
    ) -> Result<Vec<Entry>> {
        during("list", path.as_ref(), |path| {
            let opened;
            let folder = if path.as_os_str() == "." {
                self
            } else {
                opened = self.subroot(path)?;
                &opened
            };
            let skip = |name: &OsStr| folder.is_hidden(Path::new(name)) || skip(name);
            let names = sys::names_without_files(folder.fd(), self.settings.max_entries, skip)?;
            let mut entries = Vec::with_capacity(names.len());
            for name in names
                .into_iter()
                .filter(|name| !folder.is_hidden(Path::new(name)))
            {
                if let Some(metadata) = sys::stat_at(folder.fd(), &name)? {
                    entries.push(Entry {
                        path: name.into(),
                        metadata,
                    });
                }
            }
            Ok(entries)
        })
    }

    /// Everything beneath a folder, each folder before its contents, without hidden entries.
    /// Links beneath it are reported and not followed.
    pub fn walk(&self, path: impl AsRef<Path>) -> Result<Walk> {
        during("walk", path.as_ref(), |path| {
            let root = self.subroot(path)?;
            let walk = Walk::unfiltered(&root, root.fd().try_clone_to_owned()?)?;
            Ok(Walk {
                skip_hidden: true,
                ..walk
            })
        })
    }
}

/// The iterator of [`Root::walk`].
///
/// A folder that cannot be read yields an error and the walk goes on. Passing the limit on entries
/// yields an error and ends it.
#[derive(Debug)]
pub struct Walk {
    root: Root,
    skip_hidden: bool,
    open: Vec<Level>,
    /// The folder that was yielded last, and is entered next.
    entering: Option<OsString>,
    current: PathBuf,
    seen: u64,
}

#[derive(Debug)]
struct Level {
    folder: OwnedFd,
    path: PathBuf,
    names: std::vec::IntoIter<OsString>,
}

impl Walk {
    pub(crate) fn unfiltered(root: &Root, folder: OwnedFd) -> Step<Self> {
        let names = sys::names(&folder, root.settings.max_entries)?.into_iter();
        Ok(Self {
            root: root.clone(),
            skip_hidden: false,
            open: vec![Level {
                folder,
                path: PathBuf::new(),
                names,
            }],
            entering: None,
            current: PathBuf::new(),
            seen: 0,
        })
    }

    /// Leaves out the contents of the folder that was yielded last.
    pub fn skip_folder(&mut self) {
        self.entering = None;
    }

    pub(crate) fn advance(&mut self) -> Step<Option<Entry>> {
        let limits = self.root.settings;
        if let (Some(name), Some(level)) = (self.entering.take(), self.open.last()) {
            if self.open.len() > limits.max_depth {
                return Err(Fault::too_large(limits.max_depth as u64, "nested folders"));
            }
            let folder = sys::open_folder(&level.folder, &name)?;
            let names = sys::names(&folder, limits.max_entries)?.into_iter();
            self.open.push(Level {
                folder,
                path: self.current.clone(),
                names,
            });
        }
        while let Some(level) = self.open.last_mut() {
            let Some(name) = level.names.next() else {
                self.open.pop();
                continue;
            };
            self.current = level.path.join(&name);
            if self.skip_hidden && self.root.is_hidden(&self.current) {
                continue;
            }
            let Some(metadata) = sys::stat_at(&level.folder, &name)? else {
                continue;
            };
            self.seen += 1;
            if self.seen > limits.max_entries {
                self.open.clear();
                return Err(Fault::too_large(limits.max_entries, "entries"));
            }
            self.entering = metadata.is_dir().then_some(name);
            return Ok(Some(Entry {
                path: self.current.clone(),
                metadata,
            }));
        }
        Ok(None)
    }
}

impl Iterator for Walk {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance()
            .map_err(|fault| fault.at("walk", &self.current))
            .transpose()
    }
}
