//! Small questions about the host's files.

use crate::{During, Result};
use rustix::fs::{FileType, fstat};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
};

/// The entries of a folder. One that cannot be listed has none.
pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Whether a path is a folder, and no link to one.
pub fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Makes a folder and its missing parents, for this user alone.
pub fn make_private_folder(path: &Path) -> Result<()> {
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path);
    made.during(format_args!("make {}", path.display()))
}

/// Whether a path leads to a file with an executable bit.
pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

/// This process's standard stream 0, 1 or 2.
pub fn standard(number: usize) -> BorrowedFd<'static> {
    use rustix::stdio::{stderr, stdin, stdout};
    [stdin(), stdout(), stderr()][number]
}

/// What a descriptor leads to.
pub fn file_type(fd: impl AsFd) -> FileType {
    fstat(fd).map_or(FileType::Unknown, |found| {
        FileType::from_raw_mode(found.st_mode)
    })
}

/// Whether two descriptors write to one place, where the order of their writes shows.
pub fn same_file(one: impl AsFd, other: impl AsFd) -> bool {
    matches!((fstat(one), fstat(other)), (Ok(one), Ok(other)) if (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))
}

/// The reading end, then the writing end.
pub fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe().during("make a pipe")?;
    Ok((reader.into(), writer.into()))
}
