//! Keeps what only root can read from a sandbox that root starts.

use super::{
    Plan,
    view::{Entry, Grant, Kind, Rule},
};
use crate::files::{entries, resolve};
use std::{fs::Metadata, os::unix::fs::MetadataExt, path::Path};

const SETTINGS: &str = "/etc";
const LOCAL_SETTINGS: &str = "/usr/local/etc";

/// How what only root can read in `/etc` is kept out of reach.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Settings {
    /// The plan searches for it, and masks it.
    #[default]
    Masked,
    /// The backend mounts a copy without owners. Check [`Plan::fits_ownerless_settings`].
    Ownerless,
    /// For an explanation, which cannot know: the plan masks only what both ways hide.
    Either,
}

impl Plan {
    pub(super) fn hide_root_only(&mut self) {
        match self.given.settings {
            Settings::Masked => self.mask_root_only(SETTINGS, is_open),
            Settings::Either => self.mask_root_only(SETTINGS, is_passable),
            Settings::Ownerless => {
                let kind = Kind::host(SETTINGS.into(), Grant::Read, true);
                self.view.insert(SETTINGS, kind, Rule::Ownerless);
            }
        }
        self.mask_root_only(LOCAL_SETTINGS, is_open);
    }

    /// Whether a copy of `/etc` without owners is enough. A host path that is mounted in it has its
    /// owners, and nothing can be mounted in a folder of it that an ordinary user cannot enter.
    pub(crate) fn fits_ownerless_settings(&self) -> bool {
        let top = Path::new(SETTINGS);
        let can_enter = |folder: &Path| {
            let found = folder.symlink_metadata();
            found.is_ok_and(|found| found.is_dir() && is_passable(&found))
        };
        let fits = |(path, entry): (&Path, &Entry)| {
            let harmless = match entry.kind {
                Kind::Mask | Kind::Blank => true,
                // It is made from the host's file.
                Kind::File(_) => path.metadata().ok().is_none_or(|found| is_open(&found)),
                _ => false,
            };
            let mut above = path.ancestors().skip(1).take_while(|folder| *folder != top);
            harmless && above.all(can_enter)
        };
        let ungranted = self.view.is_under(top, Rule::Ownerless);
        ungranted && can_enter(top) && self.view.beneath(top).all(fits)
    }

    /// Masks the outermost paths beneath `top` that `is_harmless` rejects.
    fn mask_root_only(&mut self, top: &str, is_harmless: fn(&Metadata) -> bool) {
        let mut open = vec![resolve(Path::new(top)).path];
        while let Some(folder) = open.pop() {
            for entry in entries(folder) {
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    continue;
                }
                let Ok(found) = entry.metadata() else {
                    continue;
                };
                if !is_harmless(&found) {
                    let mask = Kind::masking(found.is_dir());
                    self.view.remove_beneath(&entry.path(), |_| true);
                    self.view.insert(entry.path(), mask, Rule::RootOnly);
                } else if found.is_dir() {
                    open.push(entry.path());
                }
            }
        }
    }
}

/// Whether every user can read it.
fn is_open(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.mode() & needed == needed
}

/// Whether every user can read the file, or reach by name what is in the folder.
fn is_passable(found: &Metadata) -> bool {
    found.mode() & if found.is_dir() { 0o001 } else { 0o004 } != 0
}
