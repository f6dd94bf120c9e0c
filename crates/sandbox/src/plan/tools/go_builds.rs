//! Gives Go its latest builds on a backend without mounts. With an empty cache it compiles its whole standard library.
//!
//! Go must be able to write each folder of its cache, and to rewrite an action, the small file that names a build's
//! output. So actions are copied. An output is named by its content and never rewritten, so a link to it will do.

use super::Search;
use crate::files::{entries, read_small};
use std::{
    cmp::Reverse,
    fs::DirEntry,
    path::{Path, PathBuf},
    time::SystemTime,
};
use stockade_jail::{
    files::is_real_folder,
    view::{Grant, Kind, Rule},
};

/// Each adds about 0.2 ms to a sandbox's start and end. A package has up to four.
const MAX_ACTIONS: usize = 4000;
const MAX_ACTION_BYTES: u64 = 256;

impl Search<'_> {
    /// Fills the empty folder `inside` from the user's `cache`.
    pub(super) fn show_go_builds(&mut self, cache: &Path, inside: &Path) {
        let view = &self.plan.view;
        if view.source(inside).is_some() || !self.is_go_project() {
            return;
        }
        let folders = entries(cache).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        let files = folders.flat_map(|folder| entries(folder.path()));
        let mut actions = Vec::from_iter(files.filter_map(|file| last_use(&file)));
        actions.sort_unstable_by_key(|(used, _)| Reverse(*used));
        for (_, path) in actions.into_iter().take(MAX_ACTIONS) {
            let action = read_small(&path, MAX_ACTION_BYTES).unwrap_or_default();
            let (Some(output), Ok(name)) = (output_of(&action, cache), path.strip_prefix(cache))
            else {
                continue;
            };
            let link = Kind::host(cache.join(&output), Grant::Read, false);
            let view = &mut self.plan.view;
            view.insert(inside.join(output), link, Rule::Cache);
            view.insert(inside.join(name), Kind::file(action), Rule::Cache);
        }
    }

    /// Other projects are spared the time. The workspace has no say in what is shown.
    fn is_go_project(&self) -> bool {
        let Some(top) = &self.plan.workspace else {
            return false;
        };
        let above = self.host.current_dir().ancestors();
        let mut folders = (above.filter(|folder| folder.starts_with(top)))
            .chain([top.as_path()])
            .map(Path::to_owned)
            .chain(entries(top).map(|entry| entry.path()));
        folders.any(|folder| {
            ["go.mod", "go.work"]
                .iter()
                .any(|name| folder.join(name).exists())
        })
    }
}

/// When Go last used this file, and its path, if it is an action.
fn last_use(file: &DirEntry) -> Option<(SystemTime, PathBuf)> {
    let is_action = file.file_name().as_encoded_bytes().ends_with(b"-a");
    let found = is_action.then(|| file.metadata())?.ok()?;
    found
        .is_file()
        .then_some((found.modified().ok()?, file.path()))
}

/// The file that an action names, relative to the cache, if that has it. An action reads `v1 ID OUTPUT SIZE TIME`.
fn output_of(action: &[u8], cache: &Path) -> Option<PathBuf> {
    let id = str::from_utf8(action)
        .ok()?
        .strip_prefix("v1 ")?
        .split(' ')
        .nth(1)?;
    let is_hash = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let folder = Path::new(id.get(..2).filter(|_| is_hash)?);
    let output = folder.join(format!("{id}-d"));
    let found = cache.join(&output).symlink_metadata().ok()?;
    (found.is_file() && is_real_folder(&cache.join(folder))).then_some(output)
}
