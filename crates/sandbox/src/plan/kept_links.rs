//! A kept home, where the operator's has links.
//!
//! A link that is made in a kept home outlasts the run that it served, and what is written through it is not kept. So a kept
//! home gets such a link only to something that is shown whole, or that holds the workspace.

use super::{
    Plan,
    view::{Entry, Hiding, Kind, Rule, rebase},
};
use crate::{
    Error, Result,
    files::{entries, resolve},
};
use std::path::{Path, PathBuf};

/// The folders of a home in which tools and Stockade write.
const TOOLS_FOLDERS: [&str; 3] = [".cache", ".config", ".local"];

impl Plan {
    /// Where on the host an entry would be made, if that is in a kept home.
    pub(super) fn place_in_kept_home(&self, path: &Path) -> Option<PathBuf> {
        let (_, ground) = self.view.ground(path)?;
        (ground.rule == Rule::KeptHome).then(|| self.view.covered(path))?
    }

    /// Finds the copies of the operator's links that earlier runs left, that are in the way, and that lead to nothing shown or kept.
    /// Only those at the top count: the way to a deeper one may hold a link that a sandbox planted.
    fn find_stale_links(&mut self) {
        let Some(kept) = self.kept_home() else {
            return;
        };
        let links = entries(&kept).filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
        let stale = links.map(|it| it.path()).filter(|place| {
            let link = rebase(place, &kept, &self.home);
            let is_copy = |target| place.read_link().is_ok_and(|it| it == target);
            let is_in_way =
                self.view.has_entry(&link) || TOOLS_FOLDERS.iter().any(|name| link.ends_with(name));
            is_in_way && link.read_link().is_ok_and(is_copy) && {
                let end = resolve(&link).path;
                let is_kept =
                    end.starts_with(&self.home) && holds_data(rebase(&end, &self.home, &kept));
                self.is_free(&end) && !is_kept && !self.holds_workspace(&end)
            }
        });
        self.stale_links = stale.collect();
    }

    /// Whether the kept home has a link at that place, and goes on having it.
    fn keeps_link(&self, place: &Path) -> bool {
        place.is_symlink() && !self.is_stale(place)
    }

    /// Whether a place of the kept home is, or lies beneath, a link that is removed before the start.
    pub(super) fn is_stale(&self, place: &Path) -> bool {
        self.stale_links.iter().any(|link| place.starts_with(link))
    }

    /// Removes those links.
    pub(crate) fn remove_stale_links(&self) -> Result<()> {
        for link in &self.stale_links {
            // Another run with this home may have been quicker.
            if let Err(cause) = std::fs::remove_file(link)
                && link.is_symlink()
            {
                return Err(Error::refused(format!(
                    "the kept home needs a folder in place of the link {link:?}, which cannot be removed: {cause}"
                )));
            }
        }
        Ok(())
    }

    /// Gives a kept home a folder in place of a link to a folder of which only parts are shown. Each part gets a link in it.
    pub(super) fn keep_linked_folders(&mut self) {
        self.find_stale_links();
        for (link, end) in self.home_links() {
            let Some(place) = self.place_in_kept_home(&link) else {
                continue;
            };
            // A later run may need any project beside this one, and only a link can lead to a workspace.
            let leads_to_projects = self.holds_workspace(&end) && !place.is_dir();
            if !self.is_free(&end) || self.keeps_link(&place) || leads_to_projects {
                continue;
            }
            self.view.remove(&link);
            let shown = self.view.beneath(&end).map(|(path, _)| path);
            let outermost = shown.filter(|path| {
                (self.view.ground(path)).is_none_or(|(top, _)| !top.starts_with(&end))
            });
            for path in Vec::from_iter(outermost.map(Path::to_owned)) {
                let way = rebase(&path, &end, &link);
                // What was granted wins over a generated file.
                self.view.remove_beneath(&way, |it| it.rule == Rule::Home);
                self.view.insert(way, Kind::Link(path), Rule::Home);
            }
        }
    }

    /// Each link that is to be made in the kept home, and its place on the host.
    fn links_to_keep(&self) -> Vec<(PathBuf, PathBuf)> {
        let links = self
            .view
            .beneath(&self.home)
            .filter(|(_, entry)| matches!(entry.kind, Kind::Link(_)));
        let placed = |link: &Path| Some((link.to_owned(), self.place_in_kept_home(link)?));
        links.filter_map(|(link, _)| placed(link)).collect()
    }

    /// Mounts what a link leads to in its place, if the operator has no link there or the kept home has no room.
    /// This comes last, when every guard is known.
    pub(super) fn mount_in_place_of_links(&mut self) {
        if !self.given.mounts {
            return;
        }
        for (link, place) in self.links_to_keep() {
            // Tools and relative links find other files from where they really are, so the operator's own link is best.
            let has_room = link.is_symlink() && !place.exists();
            if !has_room
                && !self.keeps_link(&place)
                && let Some(shown) = self.second_showing(&link)
            {
                for (path, entry) in shown {
                    self.view.insert(path, entry.kind, entry.rule);
                }
            }
        }
    }

    /// The entries that show a link's end at the link's own path. `None` if a second path would get round a guard, or split a tree
    /// whose writes count.
    fn second_showing(&self, link: &Path) -> Option<Vec<(PathBuf, Entry)>> {
        let found = resolve(link);
        let (end, (top, governing)) = (&found.path, self.view.governing(&found.path)?);
        let kind = match &governing.kind {
            _ if found.found.is_none() => return None,
            Kind::Host { source, grant, .. } => {
                Kind::host(rebase(end, top, source), *grant, found.is_dir())
            }
            overlay @ Kind::Overlay { .. } if top == end => overlay.clone(),
            _ => return None,
        };
        let rule = governing.rule.clone();
        let beneath = self.view.beneath(end);
        let beneath = beneath.map(|(path, entry)| (rebase(path, end, link), entry.clone()));
        let shown = Vec::from_iter(beneath.chain([(link.to_owned(), Entry { kind, rule })]));

        let is_plain = |(_, entry): &(PathBuf, Entry)| {
            !matches!(entry.kind, Kind::Overlay { store: Some(_), .. })
                && !entry.rule.is_guard()
                && !matches!(
                    entry.rule,
                    Rule::Workspace | Rule::GitFolder | Rule::KeptHome | Rule::Ownerless
                )
        };
        let is_minded = self.hiding.iter().any(|it| it.reaches_into(end))
            || (self.pins.keys().chain(&self.private)).any(|path| path.starts_with(end));
        (shown.iter().all(is_plain) && !is_minded && !self.is_in_workspace(end)).then_some(shown)
    }

    /// A link that is left cannot be made where the kept home has something else, and its path would lead astray.
    pub(super) fn refuse_blocked_links(&self) -> Result<()> {
        for (link, place) in self.links_to_keep() {
            let end = resolve(&link).path;
            let is_blocked = match (place.read_link(), self.view.governing(&link)) {
                (Ok(target), Some((_, entry))) => {
                    matches!(entry.rule, Rule::Granted(_)) && entry.kind != Kind::Link(target)
                }
                _ => place.exists() && !self.is_free(&end),
            };
            if is_blocked && !self.is_stale(&place) {
                return Err(Error::refused(format!(
                    "{link:?} must lead to {end:?}, but the kept home has something else there; move {place:?} away"
                )));
            }
        }
        Ok(())
    }
}

/// Whether a path is or holds more than the empty folders and files on which earlier runs mounted.
fn holds_data(top: PathBuf) -> bool {
    let mut pending = vec![top];
    while let Some(path) = pending.pop() {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => pending.extend(entries(path).map(|it| it.path())),
            Ok(found) if found.len() > 0 => return true,
            _ => {}
        }
    }
    false
}
