//! From an untrusted path to an open folder and one name in it.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::root::{Settings, below};
use crate::{Metadata, Root, sys};

/// Linux's own limits on one resolution.
const MAX_LINKS: u32 = 40;
const MAX_PATH: usize = 4096;

/// What to do when the last component is a link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Last {
    Follow,
    Keep,
}

/// Where a path leads. Work on `name` must not follow a link, as one may have been swapped in.
pub(crate) struct Location<'a> {
    root: BorrowedFd<'a>,
    /// The deepest folder on the way that exists, unless that is the root.
    folder: Option<OwnedFd>,
    /// The folders between that one and `name`, which do not exist.
    pub(crate) missing: Vec<OsString>,
    /// One component; `.` for the root itself.
    pub(crate) name: OsString,
    /// The resolved path, relative to the root.
    pub(crate) path: PathBuf,
    /// The way here led through a protected link.
    pub(crate) through_protected: bool,
    /// The path ended in a slash, so it can only name a folder.
    pub(crate) wants_folder: bool,
    /// The path did not end in the entry's own name, but in `..` or a link to it.
    pub(crate) indirect: bool,
}

impl Location<'_> {
    fn deepest(&self) -> BorrowedFd<'_> {
        self.folder.as_ref().map_or(self.root, AsFd::as_fd)
    }

    pub(crate) fn parent(&self) -> Step<BorrowedFd<'_>> {
        if self.missing.is_empty() {
            Ok(self.deepest())
        } else {
            Err(Errno::NOENT.into())
        }
    }

    pub(crate) fn metadata(&self) -> Step<Option<Metadata>> {
        if !self.missing.is_empty() {
            return Ok(None);
        }
        match sys::stat_at(self.deepest(), &self.name)? {
            Some(found) if self.wants_folder && !found.is_dir() => Err(Errno::NOTDIR.into()),
            found => Ok(found),
        }
    }

    pub(crate) fn existing(&self) -> Step<Metadata> {
        Ok(self.metadata()?.ok_or(Errno::NOENT)?)
    }

    pub(crate) fn create_missing(&mut self) -> Step<()> {
        for name in std::mem::take(&mut self.missing) {
            match rustix::fs::mkdirat(self.deepest(), &name, sys::mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
            self.folder = Some(sys::open_folder(self.deepest(), &name)?);
        }
        Ok(())
    }
}

fn parts(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

/// Whether `path` is only names with single slashes between them.
pub(crate) fn is_plain(path: &Path) -> bool {
    parts(path.as_os_str().as_bytes()).all(|part| !matches!(part, b"" | b"." | b".."))
}

fn ends_in_slash(path: &[u8]) -> bool {
    matches!(parts(path).next_back(), Some(b"" | b"."))
}

/// Puts the components of `path` on a stack, with the first on top.
fn push_parts(pending: &mut Vec<OsString>, path: &[u8]) {
    let names = parts(path)
        .rev()
        .filter(|part| !matches!(*part, b"" | b"."));
    pending.extend(names.map(|name| OsStr::from_bytes(name).to_owned()));
}

/// What follows `base` in the absolute `path`, keeping a trailing slash.
fn strip_base<'a>(path: &'a [u8], base: &Path) -> Option<&'a [u8]> {
    fn skip_separators(mut rest: &[u8]) -> &[u8] {
        while let [b'/', tail @ ..] | [b'.', b'/', tail @ ..] = rest {
            rest = tail;
        }
        rest
    }
    let mut rest = skip_separators(path);
    for name in base.iter().skip(1) {
        rest = rest.strip_prefix(name.as_bytes())?;
        if rest.first().is_some_and(|byte| *byte != b'/') {
            return None;
        }
        rest = skip_separators(rest);
    }
    Some(if rest.is_empty() { b"." } else { rest })
}

impl Root {
    /// Opens a folder as a root of its own, under the same settings and patterns.
    pub fn open_dir(&self, path: impl AsRef<Path>) -> Result<Root> {
        during("open", path.as_ref(), |path| self.subroot(path))
    }

    pub(crate) fn subroot(&self, path: &Path) -> Step<Root> {
        let root_at = |dir: OwnedFd, path: &Path, through_protected: bool| Root {
            dir: Arc::new(Dir::from(dir)),
            path: below(&self.path, path),
            alias: self.alias.as_ref().map(|alias| below(alias, path)),
            prefix: below(&self.prefix, path),
            patterns: self.patterns.clone(),
            settings: Settings {
                read_only: self.settings.read_only || through_protected,
                ..self.settings
            },
        };
        let relative = self.relative(path)?;
        // With no link and no `..` on the way, the path as written is the resolved one.
        if is_plain(relative)
            && let Ok(dir) = sys::open_beneath(self.fd(), relative, sys::FOLDER, false)
        {
            self.refuse_hidden(relative)?;
            return Ok(root_at(dir, relative, false));
        }
        let place = self.locate(path, Last::Follow)?;
        let dir = sys::open_folder(place.parent()?, &place.name)?;
        Ok(root_at(dir, &place.path, place.through_protected))
    }

    /// The path, relative to the root, that `path` leads to now. It need not exist.
    ///
    /// This is for display and for rules by path. To use the file, pass `path` to another method:
    /// opening the result with `std::fs` would be a check followed by an open.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        during("resolve", path.as_ref(), |path| {
            Ok(self.locate(path, Last::Follow)?.path)
        })
    }

    fn strip_root<'a>(&self, path: &'a [u8]) -> Step<&'a [u8]> {
        if self.settings.strict {
            let why = "a strict root takes no absolute path or link";
            return Err(Fault::new(ErrorKind::Escape, why));
        }
        let mut bases = std::iter::once(&self.path).chain(&self.alias);
        bases
            .find_map(|base| strip_base(path, base))
            .ok_or_else(Fault::escape)
    }

    #[inline]
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> Step<&'a Path> {
        let bytes = path.as_os_str().as_bytes();
        if bytes.is_empty() || bytes.len() >= MAX_PATH || bytes.contains(&0) {
            let why = "a path must have 1 to 4095 bytes, and no NUL";
            return Err(Fault::new(ErrorKind::InvalidPath, why));
        }
        if self.settings.strict && parts(bytes).any(|part| part == b"..") {
            return Err(Fault::new(ErrorKind::Escape, "a strict root takes no `..`"));
        }
        if bytes[0] == b'/' {
            Ok(Path::new(OsStr::from_bytes(self.strip_root(bytes)?)))
        } else {
            Ok(path)
        }
    }

    pub(crate) fn is_hidden(&self, path: &Path) -> bool {
        !self.patterns.is_empty() && self.patterns.is_hidden(below(&self.prefix, path))
    }

    fn refuse_hidden(&self, path: &Path) -> Step<()> {
        if self.is_hidden(path) {
            Err(Fault::new(ErrorKind::Hidden, "it is hidden"))
        } else {
            Ok(())
        }
    }

    /// Opens what `path` leads to for reading, in one call where that is possible.
    #[inline]
    pub(crate) fn open_for_reading(&self, path: &Path) -> Step<OwnedFd> {
        let relative = self.relative(path)?;
        let follow = self.patterns.is_empty() && self.settings.follow;
        // With no link and no `..` on the way, the path as written is the resolved one.
        if follow || is_plain(relative) {
            self.refuse_hidden(relative)?;
            match sys::open_beneath(self.fd(), relative, sys::READ, follow) {
                Ok(fd) => return Ok(fd),
                Err(Errno::NOENT) => return Err(Errno::NOENT.into()),
                Err(Errno::NOSYS) if follow => {
                    let flags = (sys::READ - OFlags::RDONLY).bits() as i32;
                    let mut options = OpenOptions::new();
                    if let Ok(file) = self
                        .dir
                        .open_with(relative, options.read(true).custom_flags(flags))
                    {
                        return Ok(file.into());
                    }
                }
                // Both take an absolute link for an escape. The walk tells the two apart.
                Err(_) => {}
            }
        }
        let place = self.walk_to(relative, Last::Follow)?;
        if place.existing()?.kind == crate::FileKind::Special {
            return Err(Fault::special());
        }
        Ok(sys::open(place.parent()?, &place.name, sys::READ, 0)?)
    }

    /// Resolves `path`, refusing escapes and hidden paths.
    pub(crate) fn locate(&self, path: &Path, last: Last) -> Step<Location<'_>> {
        let relative = self.relative(path)?;
        match self.locate_plain(relative, last) {
            Some(place) => self.refuse_hidden(relative).map(|()| place),
            None => self.walk_to(relative, last),
        }
    }

    fn locate_plain(&self, path: &Path, last: Last) -> Option<Location<'_>> {
        if !is_plain(path) {
            return None;
        }
        let folder = match path.parent()? {
            parent if parent.as_os_str().is_empty() => None,
            parent => Some(sys::open_beneath(self.fd(), parent, sys::FOLDER, false).ok()?),
        };
        let place = Location {
            root: self.fd(),
            folder,
            missing: Vec::new(),
            name: path.file_name()?.to_owned(),
            path: path.to_owned(),
            through_protected: false,
            wants_folder: false,
            indirect: false,
        };
        let link_to_follow = last == Last::Follow
            && place
                .metadata()
                .ok()?
                .is_some_and(|found| found.is_symlink());
        (!link_to_follow).then_some(place)
    }

    /// Resolves one component at a time. The kernel never sees `..` and never follows a link: `..`
    /// returns to a descriptor that is still held, so moving a folder cannot lead the walk outside.
    fn walk_to(&self, path: &Path, last: Last) -> Step<Location<'_>> {
        let bytes = path.as_os_str().as_bytes();
        let mut pending = Vec::new();
        push_parts(&mut pending, bytes);
        let mut wants_folder = ends_in_slash(bytes);
        let mut through_protected = false;
        let mut indirect = false;
        let mut links = 0;
        // One item for each component of `resolved`: its descriptor, if it is a folder that was entered.
        let mut stack: Vec<Option<OwnedFd>> = Vec::new();
        let mut resolved = PathBuf::new();
        let mut left_missing_folder = false;

        while let Some(name) = pending.pop() {
            let is_last = pending.is_empty();
            if name == ".." {
                left_missing_folder |= stack.pop().ok_or_else(Fault::escape)?.is_none();
                resolved.pop();
                indirect |= is_last;
                continue;
            }
            resolved.push(&name);
            self.refuse_hidden(&resolved)?;
            let folder = match stack.last() {
                None => self.fd(),
                Some(Some(fd)) => fd.as_fd(),
                Some(None) => {
                    stack.push(None);
                    continue;
                }
            };
            let target = if is_last {
                let keep = last == Last::Keep && !wants_folder;
                if keep {
                    None
                } else {
                    sys::read_link(folder, &name).ok()
                }
            } else {
                match sys::open_folder(folder, &name) {
                    Ok(fd) => {
                        stack.push(Some(fd));
                        continue;
                    }
                    Err(Errno::NOENT) => None,
                    Err(errno) => Some(sys::read_link(folder, &name).map_err(|_| errno)?),
                }
            };
            let Some(target) = target else {
                stack.push(None);
                continue;
            };

            if !self.settings.follow {
                let why = format!("{resolved:?} is a symbolic link, and this root follows none");
                return Err(Fault::new(ErrorKind::Symlink, why));
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            // The name that a path would have had without this link counts as much as its target.
            if !self.patterns.is_empty() {
                let mut spelled = resolved.clone();
                spelled.extend(pending.iter().rev().take_while(|name| *name != ".."));
                self.refuse_hidden(&spelled)?;
                through_protected |= self.patterns.is_protected(below(&self.prefix, &spelled));
            }
            resolved.pop();
            let mut target = target.as_bytes();
            if is_last {
                indirect = true;
                wants_folder |= ends_in_slash(target);
            }
            if target.starts_with(b"/") {
                target = self.strip_root(target)?;
                stack.clear();
                resolved.clear();
            }
            push_parts(&mut pending, target);
        }
        if left_missing_folder {
            return Err(Errno::NOENT.into());
        }

        stack.pop();
        let existing = stack.iter().take_while(|fd| fd.is_some()).count();
        let missing = resolved
            .iter()
            .take(stack.len())
            .skip(existing)
            .map(OsStr::to_owned)
            .collect();
        stack.truncate(existing);
        Ok(Location {
            root: self.fd(),
            folder: stack.pop().flatten(),
            missing,
            name: resolved.file_name().unwrap_or(OsStr::new(".")).to_owned(),
            path: resolved,
            through_protected,
            wants_folder,
            indirect,
        })
    }

    /// Resolves a path that is about to change, refusing what policy forbids.
    pub(crate) fn locate_writable(&self, path: &Path, last: Last) -> Step<Location<'_>> {
        let place = self.locate(path, last)?;
        self.refuse_change(&place)?;
        Ok(place)
    }

    pub(crate) fn refuse_change(&self, place: &Location<'_>) -> Step<()> {
        if self.settings.read_only {
            return Err(Fault::new(ErrorKind::ReadOnly, "the root is read-only"));
        }
        if place.through_protected {
            return Err(Fault::new(ErrorKind::Protected, "it is protected"));
        }
        let mut created = place.path.ancestors().take(place.missing.len() + 1);
        created.try_for_each(|path| self.refuse_protected(path, false))
    }

    pub(crate) fn refuse_protected(&self, path: &Path, is_link: bool) -> Step<()> {
        if self.patterns.is_empty() {
            return Ok(());
        }
        let full = below(&self.prefix, path);
        let why = if self.patterns.is_hidden(&full) {
            "it would change a hidden path".to_owned()
        } else if self.patterns.is_protected(&full) {
            format!("{full:?} is protected")
        } else if is_link && self.patterns.is_protected_link(&full) {
            format!("a link at {full:?} decides where a protected path leads")
        } else {
            return Ok(());
        };
        Err(Fault::new(ErrorKind::Protected, why))
    }

    /// Resolves an entry that is itself about to be made, moved or removed.
    pub(crate) fn locate_entry(&self, path: &Path) -> Step<Location<'_>> {
        let place = self.locate_writable(path, Last::Keep)?;
        if place.indirect || place.name == "." {
            let why = "the path must end in the entry's own name, beneath the root";
            return Err(Fault::new(ErrorKind::InvalidPath, why));
        }
        Ok(place)
    }
}
