//! A command's standard streams.

use crate::{During, Error, Result};
use rustix::fs::FileType;
use std::{
    fs::File,
    io::{PipeReader, PipeWriter},
    os::fd::OwnedFd,
    sync::Arc,
};
use stockade_jail::files::{file_type, pipe, standard};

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
                let (reader, writer) = pipe()?;
                return Ok(match number {
                    0 => (reader, Some(writer)),
                    _ => (writer, Some(reader)),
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
