//! Which paths of the host are to be hidden, whenever they come to exist.

use super::{
    Plan,
    pattern::Patterns,
    protect::is_generated_name,
    view::{Hiding, Kind, Rule},
};
use crate::{Policy, Result};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

pub(super) struct HiddenPaths {
    /// The workspace, if commands see the host's own, and the patterns for it.
    patterns: Option<(PathBuf, Patterns)>,
    /// What is hidden at the start, the links that lead there, and the ends of those that dangle.
    paths: BTreeSet<PathBuf>,
}

impl Plan {
    /// `None` if the host can uncover nothing.
    pub(super) fn find_hiding(&self, policy: &Policy) -> Result<Option<HiddenPaths>> {
        let workspace = self.workspace.clone();
        let patterns = match workspace.filter(|top| !policy.hide.is_empty() && self.view.shows(top))
        {
            Some(workspace) => Some((workspace, Patterns::new("hide", &policy.hide)?)),
            None => None,
        };
        let masks = self
            .view
            .guards()
            .filter(|(_, entry)| !matches!(entry.rule, Rule::Protected(_)))
            .map(|(path, _)| path.to_owned());
        let named = self
            .wanted
            .iter()
            .filter(|(_, rule)| matches!(rule, Rule::Hidden(_)))
            .flat_map(|(path, _)| {
                let target = self.resolve(path);
                let awaited = target.found.is_none().then_some(target.path);
                [path.clone()].into_iter().chain(awaited)
            });
        let paths: BTreeSet<_> = masks
            .chain(named)
            .filter(|path| self.view.is_live(path))
            .filter(|path| {
                self.view
                    .ground(path)
                    .is_some_and(|(_, ground)| matches!(ground.kind, Kind::Host { .. }))
            })
            .collect();
        Ok((patterns.is_some() || !paths.is_empty()).then_some(HiddenPaths { patterns, paths }))
    }

    /// A path that the host makes later is masked by its name. So the folders above its mount must keep theirs, even in a throwaway home.
    pub(super) fn pin_way_to_hidden(&mut self) {
        let (view, tops) = (&self.view, self.hiding.iter().flat_map(Hiding::tops));
        let mounts = tops.filter_map(|top| Some(view.governing(&top)?.0));
        let can_move = |folder: &&Path| {
            view.governing(folder).is_some_and(|(top, entry)| {
                top != *folder
                    && (matches!(entry.kind, Kind::Scratch) || entry.kind.writes_through())
            })
        };
        let folders = mounts.flat_map(Path::ancestors).filter(can_move);
        self.pins
            .extend(folders.map(|folder| (folder.to_owned(), true)));
    }
}

impl HiddenPaths {
    fn relative<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Patterns)> {
        let (workspace, patterns) = self.patterns.as_ref()?;
        Some((path.strip_prefix(workspace).ok()?, patterns))
    }
}

impl Hiding for HiddenPaths {
    fn paths(&self) -> &BTreeSet<PathBuf> {
        &self.paths
    }

    fn tops(&self) -> BTreeSet<PathBuf> {
        let workspace = self.patterns.as_ref().map(|(top, _)| top.as_path());
        let outside = self
            .paths
            .iter()
            .filter(|path| workspace.is_none_or(|top| !path.starts_with(top)))
            .filter_map(|path| path.parent());
        outside.chain(workspace).map(Path::to_owned).collect()
    }

    fn hides(&self, path: &Path) -> bool {
        self.paths.contains(path)
            || self.relative(path).is_some_and(|(relative, patterns)| {
                is_minded(relative.parent().unwrap_or(relative), patterns)
                    && !patterns.matching(relative).is_empty()
            })
    }

    fn reaches_into(&self, folder: &Path) -> bool {
        let next = self.paths.range(folder.to_owned()..).next();
        next.is_some_and(|path| path.starts_with(folder))
            || self.relative(folder).is_some_and(|(relative, patterns)| {
                is_minded(relative, patterns) && patterns.reach_into(relative)
            })
    }
}

/// What appears in git's folder, or in one that tools empty and refill, is a tool's own, and a mask
/// on it would break the tool. Such a folder is minded only if a pattern spells it out.
fn is_minded(folder: &Path, patterns: &Patterns) -> bool {
    let made_by_tools = folder.ancestors().find(|above| {
        above
            .file_name()
            .is_some_and(|name| name == ".git" || is_generated_name(name))
    });
    made_by_tools.is_none_or(|above| patterns.spell_out(above))
}
