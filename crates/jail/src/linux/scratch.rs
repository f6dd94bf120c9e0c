//! A private folder on the host, for backends that cannot mount a tmpfs.

use crate::{Error, Result, Spec};
use std::{
    fs::{self, DirBuilder},
    hash::{BuildHasher, RandomState},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

/// The supervisor removes it, even if we are killed. Dropping it covers a start that failed earlier.
pub(super) struct ScratchFolder(PathBuf);

/// A name that no other sandbox has, and that nobody can guess.
pub(super) fn unique_name() -> String {
    format!(
        "stockade-{:012x}",
        RandomState::new().hash_one(std::process::id()) >> 16
    )
}

impl ScratchFolder {
    /// Makes it in the temporary folder, unless that is in the workspace.
    pub(super) fn new(spec: &Spec<'_>) -> Result<Self> {
        let workspace = spec
            .workspace
            .as_ref()
            .and_then(|path| path.canonicalize().ok());
        let places = spec
            .variable("TMPDIR")
            .map(Path::new)
            .filter(|path| path.is_absolute())
            .into_iter()
            .chain(["/tmp", "/var/tmp"].map(Path::new));
        let parent = places
            .filter_map(|place| place.canonicalize().ok())
            .find(|place| {
                workspace
                    .as_ref()
                    .is_none_or(|workspace| !place.starts_with(workspace))
            });
        Self::within(&parent.unwrap_or_else(|| "/tmp".into()))
    }

    pub(super) fn within(parent: &Path) -> Result<Self> {
        let path = parent.join(unique_name());
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => Ok(Self(path)),
            Err(cause) => Err(Error::io(
                format_args!(
                    "make {} (set TMPDIR to a folder that you can write)",
                    path.display()
                ),
                cause,
            )),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
