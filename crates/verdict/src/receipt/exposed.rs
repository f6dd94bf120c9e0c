//! The places that an agent can reach.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Error, ErrorKind};

/// The most links that Linux follows in one path.
const MAX_LINKS: usize = 40;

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
        let mut stops = Vec::new();
        let absolute = std::path::absolute(path).map_err(|error| Error::io("find", path, error))?;
        let end = walk(PathBuf::new(), &absolute, &mut stops);
        stops.push(end);
        match stops.iter().find_map(|stop| inside(stop)) {
            Some((_, place)) => Err(ErrorKind::Exposed.error(format!(
                "{path:?} is within {place:?}, where an agent can reach it; keep it outside every workspace and mount"
            ))),
            None => Ok(()),
        }
    }
}

/// Resolves `path` from `at`, and adds the folder of each link on the way to `stops`.
fn walk(mut at: PathBuf, path: &Path, stops: &mut Vec<PathBuf>) -> PathBuf {
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            at.pop();
            continue;
        }
        let next = at.join(part);
        at = match fs::read_link(&next) {
            Ok(target) if stops.len() <= MAX_LINKS => {
                stops.push(at.clone());
                walk(at, &target, stops)
            }
            _ => next,
        };
    }
    at
}
