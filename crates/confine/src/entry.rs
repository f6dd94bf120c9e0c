//! Renaming and linking.

use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use crate::error::{Fault, Result, Step, during};
use crate::list::Walk;
use crate::resolve::Location;
use crate::{FileKind, Metadata, Root, sys};

impl Root {
    /// Moves an entry, replacing a file or an empty folder at `to`. A link is moved, not followed.
    ///
    /// A folder is refused if anything in it is protected where it is, or would be where it lands.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let source = during("rename", from.as_ref(), |path| self.locate_entry(path))?;
        let target = during("rename to", to.as_ref(), |path| self.locate_entry(path))?;
        during("rename", from.as_ref(), |_| {
            let moved = source.existing()?;
            if target.wants_folder && !moved.is_dir() {
                return Err(Errno::NOTDIR.into());
            }
            if target
                .metadata()?
                .is_some_and(|replaced| replaced.is_symlink())
            {
                self.refuse_protected(&target.path, true)?;
            }
            self.refuse_protected_contents(&source, &moved, &[&source.path, &target.path])?;
            Ok(fs::renameat(
                source.parent()?,
                &source.name,
                target.parent()?,
                &target.name,
            )?)
        })
    }

    /// Gives a file a second name. A protected file gets none, since it could be written through it.
    pub fn hard_link(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
        let source = during("link", original.as_ref(), |path| self.locate_entry(path))?;
        let target = during("link to", link.as_ref(), |path| self.locate_entry(path))?;
        during("link", original.as_ref(), |_| {
            let linked = source.existing()?;
            if linked.kind == FileKind::Special {
                return Err(Fault::special());
            }
            if target.wants_folder {
                return Err(Errno::NOTDIR.into());
            }
            self.refuse_protected(&target.path, linked.is_symlink())?;
            let from = source.parent()?;
            let to = target.parent()?;
            Ok(fs::linkat(
                from,
                &source.name,
                to,
                &target.name,
                AtFlags::empty(),
            )?)
        })
    }

    /// Makes a symbolic link at `link`. A `target` that leads outside the root now is refused.
    pub fn symlink(&self, target: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
        during("link", link.as_ref(), |link| {
            let place = self.locate_link(link)?;
            let from_root = place.path.with_file_name("").join(target.as_ref());
            let mut probe = self.clone();
            probe.settings.follow = true;
            probe.settings.strict &= target.as_ref().is_absolute();
            match probe.locate(&from_root, crate::resolve::Last::Follow) {
                Err(fault)
                    if matches!(
                        fault.kind,
                        crate::ErrorKind::Escape | crate::ErrorKind::Hidden
                    ) =>
                {
                    Err(fault)
                }
                _ => Ok(fs::symlinkat(
                    target.as_ref(),
                    place.parent()?,
                    &place.name,
                )?),
            }
        })
    }

    /// Makes a symbolic link with any text, as copying a tree needs. No `Root` follows it outside,
    /// but other programs will.
    pub fn symlink_unchecked(
        &self,
        target: impl AsRef<Path>,
        link: impl AsRef<Path>,
    ) -> Result<()> {
        during("link", link.as_ref(), |link| {
            let place = self.locate_link(link)?;
            Ok(fs::symlinkat(
                target.as_ref(),
                place.parent()?,
                &place.name,
            )?)
        })
    }

    fn locate_link(&self, link: &Path) -> Step<Location<'_>> {
        let place = self.locate_entry(link)?;
        if place.wants_folder {
            return Err(Errno::NOTDIR.into());
        }
        self.refuse_protected(&place.path, true)?;
        Ok(place)
    }

    /// Refuses the entry at `place` if it, or anything in it, would be protected at one of `homes`.
    pub(crate) fn refuse_protected_contents(
        &self,
        place: &Location<'_>,
        entry: &Metadata,
        homes: &[&Path],
    ) -> Step<()> {
        if self.patterns.is_empty() {
            return Ok(());
        }
        homes
            .iter()
            .try_for_each(|home| self.refuse_protected(home, entry.is_symlink()))?;
        if entry.is_dir() {
            let folder = sys::open_folder(place.parent()?, &place.name)?;
            let mut walk = Walk::unfiltered(self, folder)?;
            while let Some(inner) = walk.advance()? {
                for home in homes {
                    self.refuse_protected(&home.join(inner.path()), inner.metadata().is_symlink())?;
                }
            }
        }
        Ok(())
    }
}
