//! Links in the operator's home, such as `~/.cache` to another disk, or those that a manager of dotfiles leaves.
//!
//! The sandbox's home has such a link if it leads to something that is shown. What else belongs in its folder must go where it leads.

use super::{
    Plan,
    pattern::Patterns,
    show::Show,
    view::{Grant, Kind, Rule, rebase},
};
use crate::{Host, Policy, Result, files::resolve};
use std::path::{Path, PathBuf};

/// The files in the config folder that every run obeys.
const STANDING_SETTINGS: [&str; 2] = ["policy.toml", "agents.toml"];

impl Plan {
    /// Makes those files read-only where they are links to somewhere that a sandbox can write. Returns the ones for which
    /// that cannot be done, which must be private.
    pub(super) fn protect_linked_settings(
        &mut self,
        policy: &Policy,
        host: &Host,
    ) -> Result<Vec<PathBuf>> {
        let files = (host.config_dir().into_iter())
            .flat_map(|folder| STANDING_SETTINGS.map(|name| folder.join(name)));
        let mut unprotected = Vec::new();
        for file in files.filter(|file| file.is_symlink()) {
            let end = resolve(&file);
            self.pins
                .extend(end.links.iter().map(|(link, _)| (link.clone(), false)));
            let lifted = Patterns::new("unprotect", &policy.unprotect)?;
            let is_lifted = self
                .in_workspace(&end.path)
                .is_some_and(|it| lifted.covering(it).is_some());
            if is_lifted || !self.view.writes_in_place(&end.path) {
                continue;
            }
            if self.given.mounts && end.found.is_some() {
                let kind = Kind::host(end.path.clone(), Grant::Read, end.is_dir());
                self.view.insert(end.path, kind, Rule::Protected(None));
            } else {
                unprotected.push(file);
            }
        }
        Ok(unprotected)
    }

    /// Recreates the links by which the operator's shell entered the workspace. Arguments and the first lines of scripts name it so.
    pub(super) fn link_way_to_workspace(&mut self, policy: &Policy, host: &Host) {
        let entered = host.folder("PWD").filter(|it| *it != host.current_dir());
        if let Some(way) = entered.map(resolve)
            && policy.rootfs.is_none()
            && self.is_in_workspace(&way.path)
        {
            self.view.link(&way, &Rule::Home);
        }
    }

    /// Each link to a folder that the sandbox's home has, and where it ends.
    pub(super) fn home_links(&self) -> Vec<(PathBuf, PathBuf)> {
        let entries = self.view.beneath(&self.home);
        let links = entries.filter(|(_, entry)| matches!(entry.kind, Kind::Link(_)));
        let ends = links.map(|(link, _)| (link.to_owned(), resolve(link)));
        let folders = ends.filter(|(_, end)| end.is_dir());
        folders.map(|(link, end)| (link, end.path)).collect()
    }

    /// Whether a path lies beneath such a link, from where [`Self::move_files_past_links`] takes a file.
    pub(super) fn is_beneath_link(&self, path: &Path) -> bool {
        self.view.ground(path).is_some_and(|(top, entry)| {
            top.starts_with(&self.home) && matches!(entry.kind, Kind::Link(_))
        })
    }

    /// Puts an empty, writable folder where such a link leads out of the view.
    pub(super) fn back_home_links(&mut self) {
        for (_, end) in self.home_links() {
            if end.parent().is_some() && self.view.governing(&end).is_none() {
                self.view.insert(end, Kind::Scratch, Rule::Home);
            }
        }
    }

    /// Moves the home's generated files from beneath such a link to where it leads, if that is free.
    pub(super) fn move_files_past_links(&mut self) {
        for (link, end) in self.home_links() {
            let files = self.view.beneath(&link).filter_map(|(path, entry)| {
                let is_ours = entry.rule == Rule::Home && matches!(entry.kind, Kind::File(_));
                is_ours.then(|| (path.to_owned(), entry.kind.clone()))
            });
            for (path, file) in Vec::from_iter(files) {
                let moved = rebase(&path, &link, &end);
                self.view.remove(&path);
                if self.is_vacant(&moved) {
                    self.view.insert(moved, file, Rule::Home);
                }
            }
        }
    }
}
