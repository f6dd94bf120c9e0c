//! The places that an agent can reach.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_git::Route;

use super::{Error, ErrorKind};

/// The workspaces and mounts of a run: where no signing key or review may be.
#[derive(Debug, Clone)]
pub struct Exposed(Vec<PathBuf>);

impl Exposed {
    /// These files and folders, with all that is beneath them.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(paths.into_iter().map(Into::into).collect())
    }

    /// Refuses a path that is in an exposed place, or that is reached by a link there.
    ///
    /// # Errors
    /// [`ErrorKind::Exposed`], which names the place.
    pub fn refuse(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        // Places are compared by inode, so a bind mount or another letter case is no disguise.
        let identity = |path: &Path| {
            fs::metadata(path)
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        let places: Vec<_> = self
            .0
            .iter()
            .filter_map(|place| Some((identity(place)?, place)))
            .collect();
        let inside = |folder: &Path| {
            folder
                .ancestors()
                .filter_map(identity)
                .find_map(|found| places.iter().find(|(place, _)| *place == found))
        };
        let absolute = std::path::absolute(path).map_err(|error| Error::io("find", path, error))?;
        let route = Route::through(&absolute, |step| step.read_link().ok());
        let folders_of_links = route.links.iter().filter_map(|link| link.parent());
        match folders_of_links.chain([&*route.end]).find_map(inside) {
            Some((_, place)) => Err(ErrorKind::Exposed.error(format!(
                "{path:?} is within {place:?}, where an agent can reach it; keep it outside every workspace and mount"
            ))),
            None => Ok(()),
        }
    }
}
