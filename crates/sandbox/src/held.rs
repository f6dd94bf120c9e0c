//! Which guards have held.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// The hidden and protected paths of the host that no command of a sandbox could change at any
/// moment, from [`Sandbox::held_read_only`](crate::Sandbox::held_read_only). Whatever changed there
/// was changed from outside.
///
/// A guard is a mount, and the kernel drops a mount when the host removes or replaces the file under
/// it, as an editor does that saves by renaming. Such a path is not held, though it is guarded again
/// moments later. A folder's guard holds however the files in it are saved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeldReadOnly(pub(crate) BTreeMap<PathBuf, bool>);

impl HeldReadOnly {
    /// Whether this path, which is absolute and has no link on its way, was held.
    pub fn contains(&self, path: &Path) -> bool {
        path.ancestors().find_map(|above| self.0.get(above)) == Some(&true)
    }

    /// Absolute paths, each with whether it was held. The answer also goes for what lies beneath, down
    /// to the next path listed.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.0.iter().map(|(path, held)| (path.as_path(), *held))
    }
}
