//! Small questions about the host's files.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

/// The entries of a folder. One that cannot be listed has none.
pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Whether a path leads to a file with an executable bit.
pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}
