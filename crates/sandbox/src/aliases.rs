//! Protected paths of the workspace that are links, such as a `CLAUDE.md` that leads to `AGENTS.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

/// Where each leads. Both paths are relative to the workspace.
#[derive(Clone, Default)]
pub(crate) struct Aliases(pub(crate) BTreeMap<PathBuf, PathBuf>);

impl Aliases {
    /// The settings that lift a path's protection. A file stays protected while any of its names is.
    pub(crate) fn unprotect(&self, path: &Path, spell: impl Fn(&Path) -> String) -> String {
        let file = self.0.get(path).map_or(path, PathBuf::as_path);
        let links = self.0.iter().filter(|(_, end)| file.starts_with(end));
        let names = links.map(|(link, _)| link.as_path()).chain([file]);
        let setting = |name| {
            format!(
                "setting `unprotect = {}`",
                spell(&Path::new("/").join(name))
            )
        };
        Vec::from_iter(BTreeSet::from_iter(names).into_iter().map(setting)).join(" with ")
    }
}
