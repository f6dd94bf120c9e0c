//! The sandbox's file tree: each entry holds for its path and beneath, down to the next entry.

use crate::files::Resolved;
use std::{
    collections::BTreeMap,
    ops::Bound,
    path::{Path, PathBuf},
};

/// What can be done with a path of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Read,
    Write,
    Device,
    Socket,
}

impl Grant {
    /// The setting that gives it.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Device => "device",
            Self::Socket => "socket",
        }
    }
}

/// A file that exists only in the sandbox.
#[derive(Clone, Debug, Default)]
pub(crate) struct Generated {
    pub(crate) content: Vec<u8>,
    /// Past the content, the file is a hole.
    pub(crate) size: u64,
    pub(crate) mode: u32,
    /// Seconds and nanoseconds. Zero means now.
    pub(crate) mtime: [u32; 2],
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Host {
        source: PathBuf,
        grant: Grant,
        dir: bool,
    },
    /// A host folder whose changes are thrown away. A cache lists the `parts` to show read-only
    /// where that cannot be done; without them it must be done.
    Overlay {
        source: PathBuf,
        store: Option<PathBuf>,
        parts: Option<&'static [&'static str]>,
    },
    /// An empty writable folder.
    Scratch,
    /// An empty read-only folder.
    Blank,
    /// A file that cannot be opened.
    Mask,
    File(Generated),
    Link(PathBuf),
    Proc,
    /// A part of the sandbox's own `/proc`, read-only.
    ProcReadOnly,
    Terminals,
}

impl Kind {
    pub(crate) fn file(content: impl Into<Vec<u8>>) -> Self {
        let content = content.into();
        Self::File(Generated {
            size: content.len() as u64,
            content,
            mode: 0o644,
            mtime: [0; 2],
        })
    }

    pub(crate) fn masking(dir: bool) -> Self {
        if dir { Self::Blank } else { Self::Mask }
    }
}

/// Why an entry is there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    System,
    /// A system tree in which no file belongs to the sandbox's user.
    Ownerless,
    Image,
    /// The sandbox's own `/dev`, `/proc`, temporary folders and settings.
    Own,
    /// Only root can read it, and root started the sandbox.
    RootOnly,
    Credential,
    Home,
    KeptHome,
    Toolchain,
    Cache,
    Workspace,
    GitFolder,
    Overlay,
    /// By the setting of this grant's name.
    Granted(Grant),
    /// By this pattern, or by default.
    Protected(Option<String>),
    Unprotected,
    Hidden(String),
    Private,
    HostSocket,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) rule: Rule,
}

/// Paths here are absolute, resolved, and as the sandbox sees them.
#[derive(Debug, Default)]
pub(crate) struct View(BTreeMap<PathBuf, Entry>);

impl View {
    pub(crate) fn insert(&mut self, path: impl Into<PathBuf>, kind: Kind, rule: Rule) {
        self.0.insert(path.into(), Entry { kind, rule });
    }

    /// Shows a host path at its own place, and the links that lead to it.
    pub(crate) fn show(&mut self, resolved: &Resolved, grant: Grant, rule: Rule) {
        self.link(resolved, &rule);
        let kind = Kind::Host {
            source: resolved.path.clone(),
            grant,
            dir: resolved.is_dir(),
        };
        self.insert(&resolved.path, kind, rule);
    }

    /// Shows a host path read-only, unless it is missing or some entry has decided on it.
    pub(crate) fn offer(&mut self, resolved: &Resolved, rule: Rule) {
        if resolved.found.is_none() {
            return;
        }
        match self.governing(&resolved.path) {
            Some((path, entry))
                if path == resolved.path
                    || !matches!(entry.kind, Kind::Scratch) && entry.rule != Rule::KeptHome =>
            {
                self.link(resolved, &rule);
            }
            _ => self.show(resolved, Grant::Read, rule),
        }
    }

    /// Recreates the links on the way to a path.
    pub(crate) fn link(&mut self, resolved: &Resolved, rule: &Rule) {
        for (link, target) in &resolved.links {
            if !self.shows(link) {
                self.0.entry(link.clone()).or_insert_with(|| Entry {
                    kind: Kind::Link(target.clone()),
                    rule: rule.clone(),
                });
            }
        }
    }

    /// Parents come before their children.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&Path, &Entry)> {
        self.0.iter().map(|(path, entry)| (path.as_path(), entry))
    }

    /// The entries strictly beneath a path.
    pub(crate) fn beneath<'a>(
        &'a self,
        top: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let after = self
            .0
            .range::<Path, _>((Bound::Excluded(top), Bound::Unbounded));
        after
            .map(|(path, entry)| (path.as_path(), entry))
            .take_while(move |(path, _)| path.starts_with(top))
    }

    pub(crate) fn remove(&mut self, path: &Path) {
        self.0.remove(path);
    }

    pub(crate) fn remove_beneath(&mut self, top: &Path, unwanted: impl Fn(&Entry) -> bool) {
        let paths: Vec<_> = self
            .beneath(top)
            .filter(|(_, entry)| unwanted(entry))
            .map(|(path, _)| path.to_owned())
            .collect();
        for path in paths {
            self.0.remove(&path);
        }
    }

    /// The entry that holds for a path.
    pub(crate) fn governing(&self, path: &Path) -> Option<(&Path, &Entry)> {
        path.ancestors()
            .find_map(|top| self.0.get_key_value(top))
            .map(|(top, entry)| (top.as_path(), entry))
    }

    /// Where on the host a path's content is, if it is there.
    pub(crate) fn source(&self, path: &Path) -> Option<PathBuf> {
        match self.governing(path)? {
            (
                top,
                Entry {
                    kind: Kind::Host { source, .. } | Kind::Overlay { source, .. },
                    ..
                },
            ) => Some(rebase(path, top, source)),
            _ => None,
        }
    }

    /// The entry that an entry is mounted on.
    pub(crate) fn ground(&self, path: &Path) -> Option<(&Path, &Entry)> {
        self.governing(path.parent()?)
    }

    /// The host path that an entry covers, if it covers one.
    pub(crate) fn covered(&self, path: &Path) -> Option<PathBuf> {
        Some(self.source(path.parent()?)?.join(path.file_name()?))
    }

    /// Whether the host's own file is at a path.
    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.source(path).is_some_and(|source| source == path)
    }

    /// Whether a write to a path changes the host's own file there, and not a kept home or a copy.
    pub(crate) fn writes_in_place(&self, path: &Path) -> bool {
        self.writes_through(path) && self.shows(path)
    }

    /// Whether a path lies in the kept home, so that the host's own file there is out of sight.
    pub(crate) fn in_kept_home(&self, path: &Path) -> bool {
        self.governing(path)
            .is_some_and(|(_, entry)| entry.rule == Rule::KeptHome)
    }

    /// Whether a write to a path changes the host.
    pub(crate) fn writes_through(&self, path: &Path) -> bool {
        matches!(
            self.governing(path),
            Some((
                _,
                Entry {
                    kind: Kind::Host {
                        grant: Grant::Write,
                        ..
                    },
                    ..
                }
            ))
        )
    }
}

/// Moves a path from beneath `from` to beneath `to`.
pub(crate) fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) if rest.as_os_str().is_empty() => to.to_owned(),
        Ok(rest) => to.join(rest),
        Err(_) => path.to_owned(),
    }
}
