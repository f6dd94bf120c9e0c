//! A command's standard streams.

use crate::{During, Error, Result};
use rustix::fs::{FileType, fstat};
use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

/// What a standard stream is connected to. Files, pipes and descriptors convert into it.
#[derive(Clone, Debug)]
pub struct Stdio(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Null,
    Inherit,
    Piped,
    Given(Arc<OwnedFd>),
}

impl Stdio {
    /// Nothing: reads end at once and writes vanish.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    /// This process's own stream, as it is. For a terminal, prefer a new one from
    /// [`Command::open_terminal`](crate::Command::open_terminal), so that yours is not handed over.
    pub fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// A pipe, whose other end is on the [`Child`](crate::Child).
    pub fn piped() -> Self {
        Self(Kind::Piped)
    }

    /// The command's end of stream `number`, and ours if it is a pipe.
    pub(crate) fn open(&self, number: usize) -> Result<(OwnedFd, Option<OwnedFd>)> {
        let step = "open a standard stream";
        let theirs = match &self.0 {
            Kind::Null => File::options()
                .read(true)
                .write(true)
                .open("/dev/null")
                .during(step)?
                .into(),
            Kind::Inherit => standard(number).try_clone_to_owned().during(step)?,
            Kind::Given(fd) => fd.try_clone().during(step)?,
            Kind::Piped => {
                let (reader, writer) = io::pipe().during(step)?;
                return Ok(if number == 0 {
                    (reader.into(), Some(writer.into()))
                } else {
                    (writer.into(), Some(reader.into()))
                });
            }
        };
        if file_type(&theirs) == FileType::Directory {
            return Err(Error::refused(
                "a standard stream is a folder, which would open a way out of the sandbox; give a file or a pipe",
            ));
        }
        Ok((theirs, None))
    }
}

macro_rules! given {
    ($($type:ty),*) => {$(
        impl From<$type> for Stdio {
            fn from(stream: $type) -> Self {
                Self(Kind::Given(Arc::new(stream.into())))
            }
        }
    )*};
}
given!(OwnedFd, File, PipeReader, PipeWriter);

/// One of this process's standard streams.
pub(crate) fn standard(number: usize) -> BorrowedFd<'static> {
    [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ][number]
}

pub(crate) fn file_type(fd: impl AsFd) -> FileType {
    fstat(fd).map_or(FileType::Unknown, |found| {
        FileType::from_raw_mode(found.st_mode)
    })
}

/// Whether two descriptors write to one place, where the order of their writes shows.
pub(crate) fn same_file(one: impl AsFd, other: impl AsFd) -> bool {
    matches!((fstat(one), fstat(other)), (Ok(one), Ok(other)) if (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))
}

/// The reading end, then the writing end.
pub(crate) fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    io::pipe()
        .map(|(reader, writer)| (reader.into(), writer.into()))
        .during("make a pipe")
}
