//! Copies of the operator's uncommitted files, which outlast the work that replaced them.

use std::io;
use std::path::{Path, PathBuf};

use crate::Store;
use crate::error::{At, Result, present};
use crate::trash::RESCUED;

impl Store {
    /// Keeps the operator's version of a file that the run `id` has overwritten, where [`apply`](crate::Stage::apply) keeps such versions. Only they can
    /// read the copy, whose full path this gives.
    pub fn keep_uncommitted(
        &self,
        id: &str,
        path: &Path,
        mode: u32,
        bytes: &[u8],
    ) -> Result<PathBuf> {
        let path = uncommitted_folder(id).join(crate::options::inside(path)?);
        self.write_copy(&path, mode & 0o100 | 0o600, bytes)
    }

    /// Writes a file at a path of the store, and gives its full path.
    pub(crate) fn write_copy(
        &self,
        path: &Path,
        mode: u32,
        mut content: impl io::Read,
    ) -> Result<PathBuf> {
        let full = self.make_way(path)?;
        let mut copy = self.root.create_new(path, mode)?;
        io::copy(&mut content, &mut copy)
            .and_then(|_| copy.sync_all())
            .at(&full)?;
        Ok(full)
    }

    /// Makes the folder of a path of the store and leaves nothing at it. It gives the full path.
    pub(crate) fn make_way(&self, path: &Path) -> Result<PathBuf> {
        self.root.create_dir_all(path.parent().unwrap_or(path))?;
        present(self.root.remove_file(path))?;
        Ok(self.root.path().join(path))
    }
}

pub(crate) fn uncommitted_folder(id: &str) -> PathBuf {
    Path::new(RESCUED).join(format!("{id}-uncommitted"))
}
