//! Which guards have held.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

/// The hidden and protected paths of the host that no command of a sandbox could change at any
/// moment. Whatever changed there
/// was changed from outside.
///
/// A guard is a mount, and the kernel drops a mount when the host removes or replaces the file under
/// it, as an editor does that saves by renaming. Such a path is not held, though it is guarded again
/// moments later. A folder's guard holds however the files in it are saved.
///
/// It outlives its sandbox, and holds no path until that has stopped.
#[derive(Clone, Debug, Default)]
pub struct HeldReadOnly(pub(crate) Arc<OnceLock<BTreeMap<PathBuf, bool>>>);

impl HeldReadOnly {
    /// Whether this path, which is absolute and has no link on its way, was held.
    pub fn contains(&self, path: &Path) -> bool {
        let nearest = |guards: &BTreeMap<_, _>| {
            path.ancestors()
                .find_map(|above| guards.get(above).copied())
        };
        self.0.get().and_then(nearest) == Some(true)
    }
}
