//! Writing and creating files and folders.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::resolve::{Last, Location};
use crate::{FileKind, Metadata, Root, attributes, sys};

impl Root {
    /// Creates or replaces a file atomically: a reader sees the old content or the new.
    ///
    /// The bytes go to a temporary file that is renamed into place, so other hard links to the old
    /// file keep the old content. The permission bits stay, without set-id, and so do the ACL, the
    /// other extended attributes and, where the process may set it, the owner. A link that stays inside is followed.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        during("write", path.as_ref(), |path| {
            self.replace(path, contents.as_ref(), false)
        })
    }

    /// Like [`write`](Self::write), and makes missing parent folders. A refusal makes none.
    pub fn write_with_parents(
        &self,
        path: impl AsRef<Path>,
        contents: impl AsRef<[u8]>,
    ) -> Result<()> {
        during("write", path.as_ref(), |path| {
            self.replace(path, contents.as_ref(), true)
        })
    }

    /// Creates a file that does not exist yet, with `mode` less the umask, and opens it for writing.
    ///
    /// The size limit does not apply to what you write to it.
    pub fn create_new(&self, path: impl AsRef<Path>, mode: u32) -> Result<File> {
        during("create", path.as_ref(), |path| {
            let place = self.locate_entry(path)?;
            if place.wants_folder {
                return Err(Errno::ISDIR.into());
            }
            Ok(sys::create(place.parent()?, &place.name, mode & 0o777)?)
        })
    }

    /// Creates one folder.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        during("create", path.as_ref(), |path| {
            let place = self.locate_writable(path, Last::Keep)?;
            Ok(fs::mkdirat(place.parent()?, &place.name, sys::mode(0o777))?)
        })
    }

    /// Creates a folder and its missing parents. A refusal makes none of them.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> Result<()> {
        during("create", path.as_ref(), |path| {
            let mut place = self.locate(path, Last::Follow)?;
            if place.metadata()?.is_some_and(|found| found.is_dir()) {
                return Ok(());
            }
            self.refuse_change(&place)?;
            place.create_missing()?;
            match fs::mkdirat(place.parent()?, &place.name, sys::mode(0o777)) {
                Err(Errno::EXIST) if place.existing()?.is_dir() => Ok(()),
                result => Ok(result?),
            }
        })
    }

    /// Sets the permission bits of a file or folder. A file with other hard links is refused.
    pub fn set_mode(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        let accept = |found: &Metadata| match found.kind {
            FileKind::File if found.links > 1 => Err(Fault::new(
                ErrorKind::SpecialFile,
                "it has other hard links; write it anew first",
            )),
            FileKind::File | FileKind::Dir => Ok(()),
            _ => Err(Fault::special()),
        };
        during("set the mode of", path.as_ref(), |path| {
            let place = self.locate_writable(path, Last::Follow)?;
            accept(&place.existing()?)?;
            sys::set_mode(place.parent()?, &place.name, mode & 0o777, accept)
        })
    }

    /// Says whether the system lets this process make entries in a folder. If not, the error is
    /// [`ErrorKind::Unwritable`], with the folder's absolute path and a remedy.
    pub fn check_dir_writable(&self, path: impl AsRef<Path>) -> Result<()> {
        let full: PathBuf = self.path.join(&path).components().collect();
        during("write", &full, |full| {
            let folder = self.subroot(path.as_ref())?;
            Fault::unwritable(folder.fd(), full).map_or(Ok(()), Err)
        })
    }

    pub(crate) fn writable_file(&self, path: &Path) -> Step<(Location<'_>, Option<Metadata>)> {
        let place = self.locate_writable(path, Last::Follow)?;
        let old = place.metadata()?;
        match old.map(|old| old.kind) {
            Some(FileKind::Special) => Err(Fault::special()),
            Some(FileKind::Dir) => Err(Errno::ISDIR.into()),
            _ if place.wants_folder => Err(Errno::ISDIR.into()),
            _ => Ok((place, old.filter(Metadata::is_file))),
        }
    }

    fn replace(&self, path: &Path, contents: &[u8], parents: bool) -> Step<()> {
        let (mut place, old) = self.writable_file(path)?;
        self.refuse_oversized(contents.len() as u64)?;
        if parents {
            place.create_missing()?;
        }
        let folder = place.parent()?;
        let temporary = sys::temporary_name()?;
        let mut file = sys::create(
            folder,
            &temporary,
            if old.is_some() { 0o600 } else { 0o666 },
        )?;
        let mut fill = || -> Step<()> {
            file.write_all(contents)?;
            if let Some(old) = &old {
                attributes::inherit(&file, (folder, &place.name), old, old.mode)?;
            }
            file.sync_data()?;
            Ok(fs::renameat(folder, &temporary, folder, &place.name)?)
        };
        fill().inspect_err(|_| {
            let _ = fs::unlinkat(folder, &temporary, AtFlags::empty());
        })
    }
}
