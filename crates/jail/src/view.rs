//! The sandbox's file tree: each entry holds for its path and beneath, down to the next entry.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map},
    ffi::OsString,
    ops::Bound,
    path::{Path, PathBuf},
};

/// The sandbox's own settings files are here.
pub const OWN_FOLDER: &str = "/.stockade";

/// A view with all that must be known to enforce it.
pub struct ResolvedView {
    /// The file tree.
    pub view: View,
    /// Paths that cannot be renamed, removed or replaced, and whether each is a folder.
    pub pins: BTreeMap<PathBuf, bool>,
    /// The overlays in the workspace that commands can remove and rename, as they can a folder.
    pub removable: BTreeSet<PathBuf>,
    /// Paths that are absent from the overlay that they lie in, whose store must be new.
    pub left_out: BTreeSet<PathBuf>,
    /// What every command's environment starts from.
    pub env: BTreeMap<OsString, OsString>,
    /// The workspace's path in the view.
    pub workspace: Option<PathBuf>,
    /// The home folder's path in the view.
    pub home: PathBuf,
    /// What to keep hidden while the jail runs.
    pub hiding: Option<Box<dyn Hiding>>,
    /// Settings files that the view replaces, though they hold no credential.
    pub harmless: Vec<PathBuf>,
    /// What no jail may see.
    pub private: Vec<PathBuf>,
}

/// Says which paths of the host are to be hidden, whenever they come to exist.
pub trait Hiding: Send {
    /// What is hidden at the start, the links that lead there, and the ends of those that dangle.
    fn paths(&self) -> &BTreeSet<PathBuf>;

    /// The folders from which [`Self::reaches_into`] leads to all the rest.
    fn tops(&self) -> BTreeSet<PathBuf>;

    /// Whether this very path is hidden.
    fn hides(&self, path: &Path) -> bool;

    /// Whether something beneath a folder could be hidden.
    fn reaches_into(&self, folder: &Path) -> bool;
}

/// What can be done with a path of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// Read and execute.
    Read,
    /// Read, execute and change.
    Write,
    /// Use as a device.
    Device,
    /// Connect to as a socket.
    Socket,
}

impl Grant {
    /// The setting that gives it.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Device => "device",
            Self::Socket => "socket",
        }
    }
}

/// A file that exists only in the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Generated {
    /// Its first bytes.
    pub content: Vec<u8>,
    /// Past the content, the file is a hole.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Seconds and nanoseconds. Zero means now.
    pub mtime: [u32; 2],
}

/// Where on the host an overlay's writes go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    /// The folder that takes them.
    pub folder: PathBuf,
    /// Whether they need never reach the disk.
    pub disposable: bool,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A path of the host.
    Host {
        /// Where it is on the host.
        source: PathBuf,
        /// What can be done with it.
        grant: Grant,
        /// Whether it is a folder.
        dir: bool,
    },
    /// A host folder whose changes are thrown away. A cache lists the `parts` to show read-only
    /// where that cannot be done; without them it must be done.
    Overlay {
        /// Where it is on the host.
        source: PathBuf,
        /// The store's folder of an earlier overlay, whose writes are shown over `source`.
        earlier: Option<PathBuf>,
        /// What takes the writes. Default: the scratch space.
        store: Option<Store>,
        /// The folders in it that still serve when they are read-only.
        parts: Option<&'static [&'static str]>,
    },
    /// An empty writable folder.
    Scratch,
    /// An empty read-only folder.
    Blank,
    /// A file that cannot be opened.
    Mask,
    /// A generated file.
    File(Generated),
    /// A link with this target.
    Link(PathBuf),
    /// The sandbox's own `/proc`.
    Proc,
    /// A part of the sandbox's own `/proc`, read-only.
    ProcReadOnly,
    /// The sandbox's own `/dev/pts`.
    Terminals,
}

impl Kind {
    /// A path of the host.
    pub fn host(source: PathBuf, grant: Grant, dir: bool) -> Self {
        Self::Host { source, grant, dir }
    }

    /// Where on the host the content is, if it is there.
    pub fn source(&self) -> Option<&Path> {
        match self {
            Self::Host { source, .. } | Self::Overlay { source, .. } => Some(source),
            _ => None,
        }
    }

    /// Whether a write changes the host.
    pub fn writes_through(&self) -> bool {
        matches!(self, Self::Host { grant, .. } if *grant == Grant::Write)
    }

    /// A generated file with this content.
    pub fn file(content: impl Into<Vec<u8>>) -> Self {
        let content = content.into();
        Self::File(Generated {
            size: content.len() as u64,
            content,
            mode: 0o644,
            mtime: [0; 2],
        })
    }

    /// What masks a folder, or a file.
    pub fn masking(dir: bool) -> Self {
        if dir { Self::Blank } else { Self::Mask }
    }
}

/// Why an entry is there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A tree of the system.
    System,
    /// A system tree in which no file belongs to the sandbox's user.
    Ownerless,
    /// A part of the image.
    Image,
    /// The sandbox's own `/dev`, `/proc`, temporary folders and settings.
    Own,
    /// Only root can read it, and root started the sandbox.
    RootOnly,
    /// A settings file without its credentials.
    Credential,
    /// The throwaway home, or a file that is put there.
    Home,
    /// The home that is kept on the host.
    KeptHome,
    /// A part of a toolchain.
    Toolchain,
    /// A package cache.
    Cache,
    /// The workspace.
    Workspace,
    /// The workspace's git folder, which is outside it.
    GitFolder,
    /// A folder that a staged copy borrows from the checkout.
    Overlay,
    /// By the setting of this grant's name.
    Granted(Grant),
    /// By this pattern, or by default.
    Protected(Option<String>),
    /// An exception beneath a protected path.
    Unprotected,
    /// Hidden by this pattern.
    Hidden(String),
    /// No sandbox may see it.
    Private,
    /// A socket on which the host listens.
    HostSocket,
}

impl Rule {
    /// Whether it hides or protects something of the host's.
    pub fn is_guard(&self) -> bool {
        matches!(self, Self::Protected(_) | Self::Hidden(_) | Self::Private)
    }
}

/// What is at a path, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What is there.
    pub kind: Kind,
    /// Why it is there.
    pub rule: Rule,
}

/// Paths here are absolute, resolved, and as the sandbox sees them.
#[derive(Debug, Default)]
pub struct View(BTreeMap<Vec<u8>, (PathBuf, Entry)>);

/// A path's names, each followed by a NUL. These sort as paths do, and compare many times as fast.
fn key(path: &Path) -> Vec<u8> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let mut key = Vec::with_capacity(bytes.len() + 1);
    for (index, name) in bytes.split(|byte| *byte == b'/').enumerate() {
        // The root is the empty name at the start.
        if !matches!(name, b"" | b".") || index == 0 && !bytes.is_empty() {
            key.extend_from_slice(name);
            key.push(0);
        }
    }
    key
}

impl View {
    /// Sets the entry at a path.
    pub fn insert(&mut self, path: impl Into<PathBuf>, kind: Kind, rule: Rule) {
        let (path, entry) = (path.into(), Entry { kind, rule });
        match self.0.entry(key(&path)) {
            btree_map::Entry::Occupied(mut known) => known.get_mut().1 = entry,
            btree_map::Entry::Vacant(free) => drop(free.insert((path, entry))),
        }
    }

    /// The entries that hide or protect something of the host's, each by a mount of its own.
    pub fn guards(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.iter()
            .filter(|(path, entry)| entry.rule.is_guard() && self.covered(path).is_some())
    }

    /// Whether a path's folder is the host's own, in which the operator may be at work.
    pub fn is_live(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.shows(folder))
    }

    /// Parents come before their children.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Path, &Entry)> {
        self.0.values().map(|(path, entry)| (path.as_path(), entry))
    }

    /// The entries strictly beneath a path.
    pub fn beneath<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let top = key(top);
        let after = self
            .0
            .range::<[u8], _>((Bound::Excluded(&*top), Bound::Unbounded));
        after
            .take_while(move |(key, _)| key.starts_with(&top))
            .map(|(_, (path, entry))| (path.as_path(), entry))
    }

    /// Removes the entry at a path.
    pub fn remove(&mut self, path: &Path) {
        self.0.remove(&key(path));
    }

    /// Removes the unwanted entries strictly beneath a path.
    pub fn remove_beneath(&mut self, top: &Path, unwanted: impl Fn(&Entry) -> bool) {
        let paths: Vec<_> = self
            .beneath(top)
            .filter(|(_, entry)| unwanted(entry))
            .map(|(path, _)| path.to_owned())
            .collect();
        for path in paths {
            self.remove(&path);
        }
    }

    /// The entry that holds for a path.
    pub fn governing(&self, path: &Path) -> Option<(&Path, &Entry)> {
        let key = key(path);
        let mut ends = (0..key.len()).rev().filter(|end| key[*end] == 0);
        let (top, entry) = ends.find_map(|end| self.0.get(&key[..=end]))?;
        Some((top, entry))
    }

    /// Whether the entry that holds for a path is there by this rule.
    pub fn is_under(&self, path: &Path, rule: Rule) -> bool {
        self.governing(path)
            .is_some_and(|(_, entry)| entry.rule == rule)
    }

    /// Whether a path has an entry of its own.
    pub fn has_entry(&self, path: &Path) -> bool {
        self.0.contains_key(&key(path))
    }

    /// Where on the host a path's content is, if it is there.
    pub fn source(&self, path: &Path) -> Option<PathBuf> {
        let (top, entry) = self.governing(path)?;
        Some(rebase(path, top, entry.kind.source()?))
    }

    /// The entry that an entry is mounted on.
    pub fn ground(&self, path: &Path) -> Option<(&Path, &Entry)> {
        self.governing(path.parent()?)
    }

    /// The host path that an entry covers, if it covers one.
    pub fn covered(&self, path: &Path) -> Option<PathBuf> {
        Some(self.source(path.parent()?)?.join(path.file_name()?))
    }

    /// Whether the host's own file is at a path.
    pub fn shows(&self, path: &Path) -> bool {
        self.source(path).is_some_and(|source| source == path)
    }

    /// Whether a write to a path changes the host's own file there, and not a kept home or a copy.
    pub fn writes_in_place(&self, path: &Path) -> bool {
        self.writes_through(path) && self.shows(path)
    }

    /// Whether a path lies in the kept home, so that the host's own file there is out of sight.
    pub fn in_kept_home(&self, path: &Path) -> bool {
        self.is_under(path, Rule::KeptHome)
    }

    /// Whether a write to a path changes the host.
    pub fn writes_through(&self, path: &Path) -> bool {
        self.governing(path)
            .is_some_and(|(_, entry)| entry.kind.writes_through())
    }
}

/// Moves a path from beneath `from` to beneath `to`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) if rest.as_os_str().is_empty() => to.to_owned(),
        Ok(rest) => to.join(rest),
        Err(_) => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_compare_and_nest_as_their_paths_do() {
        let texts =
            "/ // /a /a/ /a/. //a /a/b /a//b /a/./b /a/../b /a-b /a.b/c /ab /a/b/c /\u{1} /é a a/b";
        for (one, other) in texts
            .split(' ')
            .flat_map(|one| texts.split(' ').map(move |other| (one, other)))
        {
            let (one, other) = (Path::new(one), Path::new(other));
            assert_eq!(key(one) == key(other), one == other, "{one:?} {other:?}");
            assert_eq!(
                key(one).starts_with(&key(other)),
                one.starts_with(other),
                "{one:?} {other:?}"
            );
            let is_resolved = |path: &Path| path.iter().all(|name| name != "..");
            if is_resolved(one) && is_resolved(other) {
                assert_eq!(
                    key(one).cmp(&key(other)),
                    one.cmp(other),
                    "{one:?} {other:?}"
                );
            }
        }
    }
}
