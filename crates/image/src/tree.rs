//! Joins layers in memory, and writes the result.
//!
//! A link is followed only in memory, where `/` and `..` cannot leave the image. On disk, each name is created once, in a folder
//! that was just made. So nothing is ever written through a link.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{During, Result, fail};
use crate::layer::{self, Entry, Kind, Layer, parts, shown};
use crate::limits::{Budget, MAX_DEPTH};

/// A name that starts so removes the rest of the name from the lower layers.
const WHITEOUT: &[u8] = b".wh.";
/// This name removes all that the lower layers have in its folder.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// As in the kernel.
const MAX_LINKS: usize = 40;
const TOP: usize = 0;

#[derive(Clone, Copy)]
enum Node<'a> {
    Folder(usize),
    File(&'a Layer, usize),
    Link(&'a [u8]),
}

struct Folder<'a> {
    parent: usize,
    depth: usize,
    mode: u32,
    children: BTreeMap<&'a [u8], Node<'a>>,
}

pub(crate) struct Tree<'a> {
    /// Also those that were removed, to which nothing leads any more.
    folders: Vec<Folder<'a>>,
    /// Counts folders, since one entry can imply many.
    budget: Budget<'a>,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(budget: Budget<'a>) -> Self {
        let top = Folder {
            parent: TOP,
            depth: 0,
            mode: 0o755,
            children: BTreeMap::new(),
        };
        Self {
            folders: vec![top],
            budget,
        }
    }

    /// Lays a layer over what is there.
    pub(crate) fn apply(&mut self, layer: &'a Layer) -> Result<()> {
        // Wherever a whiteout stands in its layer, it removes nothing of that layer.
        layer.entries().for_each(|entry| self.white_out(entry.path));
        for (number, entry) in layer.entries().enumerate() {
            self.budget.check_stop()?;
            if !parts(entry.path).any(|part| part.starts_with(WHITEOUT)) {
                self.add(&entry, Node::File(layer, number))?;
            }
        }
        Ok(())
    }

    /// It follows no link: the layer may be about to put a folder in that link's place.
    fn white_out(&mut self, path: &[u8]) {
        let mut way = parts(path);
        let Some(name) = way.next_back().filter(|name| name.starts_with(WHITEOUT)) else {
            return;
        };
        let folder = way.try_fold(TOP, |at, part| match self.folders[at].children.get(part) {
            Some(Node::Folder(next)) => Some(*next),
            _ => None,
        });
        match folder.map(|at| &mut self.folders[at].children) {
            Some(children) if name == OPAQUE => children.clear(),
            Some(children) => _ = children.remove(&name[WHITEOUT.len()..]),
            None => {}
        }
    }

    fn add(&mut self, entry: &Entry<'a>, content: Node<'a>) -> Result<()> {
        let Some((at, name)) = self.locate(entry.path)? else {
            return Ok(());
        };
        let node = match entry.kind {
            Kind::Folder => {
                let folder = match self.folders[at].children.get(name) {
                    Some(Node::Folder(folder)) => *folder,
                    _ => self.make_folder(at, name)?,
                };
                self.folders[folder].mode = entry.mode;
                return Ok(());
            }
            Kind::Special => None,
            Kind::File => Some(content),
            Kind::Link => Some(Node::Link(entry.target)),
            Kind::HardLink => match self.find(entry.target) {
                None | Some(Node::Folder(_)) => fail!(
                    Invalid,
                    "{} is a hard link to {}, which is no file of the image; build the image again",
                    shown(entry.path),
                    shown(entry.target)
                ),
                original => original,
            },
        };
        let children = &mut self.folders[at].children;
        match node {
            Some(node) => children.insert(name, node),
            None => children.remove(name),
        };
        Ok(())
    }

    /// A path's folder, which is made if need be, and its last name. The top has neither.
    fn locate(&mut self, path: &'a [u8]) -> Result<Option<(usize, &'a [u8])>> {
        let mut way = parts(path);
        let Some(name) = way.next_back() else {
            return Ok(None);
        };
        match self.descend(way, true)? {
            Some(at) => Ok(Some((at, name))),
            None => fail!(
                Invalid,
                "{} is beneath a file or a loop of links; build the image again",
                shown(path)
            ),
        }
    }

    fn find(&mut self, path: &'a [u8]) -> Option<Node<'a>> {
        let mut way = parts(path);
        let name = way.next_back()?;
        let at = self.descend(way, false).ok()??;
        self.folders[at].children.get(name).copied()
    }

    /// The folder that a way from the top leads to. With `making`, missing folders are made.
    fn descend(
        &mut self,
        way: impl DoubleEndedIterator<Item = &'a [u8]>,
        making: bool,
    ) -> Result<Option<usize>> {
        let (mut pending, mut at, mut links) = (Vec::from_iter(way.rev()), TOP, 0);
        while let Some(name) = pending.pop() {
            at = match self.folders[at].children.get(name) {
                _ if name == b".." => self.folders[at].parent,
                Some(Node::Folder(next)) => *next,
                Some(Node::Link(target)) if links < MAX_LINKS => {
                    links += 1;
                    pending.extend(parts(target).rev());
                    if target.starts_with(b"/") { TOP } else { at }
                }
                None if making => self.make_folder(at, name)?,
                _ => return Ok(None),
            };
        }
        Ok(Some(at))
    }

    fn make_folder(&mut self, parent: usize, name: &'a [u8]) -> Result<usize> {
        self.budget.spend_entry(0)?;
        let (new, depth) = (self.folders.len(), self.folders[parent].depth + 1);
        if depth > MAX_DEPTH {
            fail!(
                TooLarge,
                "it has over {MAX_DEPTH} folders in one another; use another image"
            );
        }
        self.folders.push(Folder {
            parent,
            depth,
            mode: 0o755,
            children: BTreeMap::new(),
        });
        self.folders[parent]
            .children
            .insert(name, Node::Folder(new));
        Ok(new)
    }

    /// Makes the image's WORKDIR, which no layer need have.
    pub(crate) fn make_workdir(&mut self, path: &'a Path) -> Result<()> {
        let path = path.as_os_str().as_bytes();
        if self.descend(parts(path), true)?.is_none() {
            fail!(
                Invalid,
                "its WORKDIR {} is not a folder; build the image again",
                shown(path)
            );
        }
        Ok(())
    }

    /// Opens a regular file of the image.
    pub(crate) fn open(&mut self, path: &'a str) -> Option<File> {
        let Node::File(layer, number) = self.find(path.as_bytes())? else {
            return None;
        };
        File::open(layer::content(&layer.folder, number)).ok()
    }

    /// Writes it all at `top`, which must not exist.
    pub(crate) fn write(&self, top: &Path) -> Result<()> {
        let mut pending: Vec<(PathBuf, Node<'_>)> = vec![(top.to_owned(), Node::Folder(TOP))];
        while let Some((path, node)) = pending.pop() {
            self.budget.check_stop()?;
            let made = match node {
                Node::Folder(at) => {
                    let folder = &self.folders[at];
                    let children = folder.children.iter();
                    pending.extend(
                        children.map(|(name, node)| (path.join(OsStr::from_bytes(name)), *node)),
                    );
                    // An image counts on root, who can write in any folder.
                    let mode = Permissions::from_mode(folder.mode & 0o1777 | 0o700);
                    fs::create_dir(&path).and_then(|()| fs::set_permissions(&path, mode))
                }
                Node::File(layer, number) => share(&layer::content(&layer.folder, number), &path),
                Node::Link(target) => symlink(OsStr::from_bytes(target), &path),
            };
            let inside = path.strip_prefix(top).unwrap_or(&path).as_os_str();
            made.during(format_args!(
                "make the image's {}",
                shown(inside.as_bytes())
            ))?;
        }
        Ok(())
    }
}

/// Gives a file another name, or copies it if it has as many as its file system allows.
fn share(content: &Path, path: &Path) -> io::Result<()> {
    match fs::hard_link(content, path) {
        Err(error) if error.kind() == io::ErrorKind::TooManyLinks => {
            let (mut original, mut copy) = (File::open(content)?, File::create_new(path)?);
            let found = original.metadata()?;
            io::copy(&mut original, &mut copy)?;
            copy.set_modified(found.modified()?)?;
            copy.set_permissions(found.permissions())
        }
        linked => linked,
    }
}
