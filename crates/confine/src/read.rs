//! Reading files, links and metadata.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::error::{ErrorKind, Fault, Result, Step, during};
use crate::resolve::Last;
use crate::{FileKind, Metadata, Root, sys};

impl Root {
    /// Opens a regular file for reading. A special or oversized file is refused without blocking.
    ///
    /// The size is checked once. Use [`read`](Self::read) for a cap that holds while the file grows.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File> {
        Ok(self.open_with_metadata(path)?.0)
    }

    /// Like [`open`](Self::open), with the metadata of the very file that was opened.
    pub fn open_with_metadata(&self, path: impl AsRef<Path>) -> Result<(File, Metadata)> {
        during("open", path.as_ref(), |path| self.open_regular(path))
    }

    /// Reads a whole file, up to the size limit.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        during("read", path.as_ref(), |path| self.read_capped(path))
    }

    /// Reads a whole UTF-8 file, up to the size limit.
    pub fn read_to_string(&self, path: impl AsRef<Path>) -> Result<String> {
        during("read", path.as_ref(), |path| {
            String::from_utf8(self.read_capped(path)?)
                .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8").into())
        })
    }

    /// The text of a symbolic link, wherever it points.
    pub fn read_link(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        during("read the link", path.as_ref(), |path| {
            let place = self.locate(path, Last::Keep)?;
            Ok(sys::read_link(place.parent()?, &place.name)?.into())
        })
    }

    /// The metadata of what `path` leads to.
    pub fn metadata(&self, path: impl AsRef<Path>) -> Result<Metadata> {
        during("inspect", path.as_ref(), |path| {
            self.locate(path, Last::Follow)?.existing()
        })
    }

    /// The metadata of the entry itself, when it is a link.
    pub fn symlink_metadata(&self, path: impl AsRef<Path>) -> Result<Metadata> {
        during("inspect", path.as_ref(), |path| {
            self.locate(path, Last::Keep)?.existing()
        })
    }

    /// Whether `path` leads to something. A refusal is an error, not `false`.
    pub fn exists(&self, path: impl AsRef<Path>) -> Result<bool> {
        match self.metadata(path) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) if error.io_kind() == io::ErrorKind::NotADirectory => Ok(false),
            Err(error) => Err(error),
        }
    }

    #[inline]
    fn open_regular(&self, path: &Path) -> Step<(File, Metadata)> {
        let fd = self.open_for_reading(path)?;
        let metadata = sys::stat(&fd)?;
        match metadata.kind {
            FileKind::File => self.refuse_oversized(metadata.len)?,
            FileKind::Dir => return Err(Errno::ISDIR.into()),
            _ => return Err(Fault::special()),
        }
        Ok((fd.into(), metadata))
    }

    pub(crate) fn refuse_oversized(&self, len: u64) -> Step<()> {
        let limit = self.settings.max_file_size;
        if len > limit {
            Err(Fault::too_large(limit, "bytes"))
        } else {
            Ok(())
        }
    }

    fn read_capped(&self, path: &Path) -> Step<Vec<u8>> {
        let (file, metadata) = self.open_regular(path)?;
        let mut bytes = Vec::new();
        let room = usize::try_from(metadata.len)
            .unwrap_or(usize::MAX)
            .saturating_add(1);
        bytes.try_reserve_exact(room).map_err(io::Error::from)?;
        // Asking for one byte more than `stat` promised finds the end of the file in a single call.
        let read = rustix::io::retry_on_intr(|| {
            rustix::io::read(&file, rustix::buffer::spare_capacity(&mut bytes))
        })?;
        if read as u64 != metadata.len {
            let left = self
                .settings
                .max_file_size
                .saturating_add(1)
                .saturating_sub(read as u64);
            file.take(left).read_to_end(&mut bytes)?;
            self.refuse_oversized(bytes.len() as u64)?;
        }
        Ok(bytes)
    }
}
