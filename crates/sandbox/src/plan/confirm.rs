//! Closes the other ways to a guarded file, and confirms that the finished view holds every guard.

use super::{
    Plan,
    protect::{Guards, is_generated_name},
    view::{Kind, Rule, rebase},
};
use crate::{Error, Result, files::entries};
use std::{
    collections::BTreeMap,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

impl Guards<'_> {
    /// A mount covers one name, so each other name of a guarded file in the workspace gets its own.
    pub(super) fn guard_hard_links(&mut self) {
        let mut linked: BTreeMap<u64, (u64, Rule)> = BTreeMap::new();
        let guards = self.plan.view.guards();
        for (path, entry) in
            guards.filter(|(_, it)| matches!(it.rule, Rule::Hidden(_) | Rule::Protected(_)))
        {
            let Some(source) = self.plan.view.covered(path) else {
                continue;
            };
            let mut pending = vec![source];
            while let Some(source) = pending.pop() {
                match source.symlink_metadata() {
                    Ok(found) if found.is_dir() => {
                        // Package managers link what they install to one store.
                        let own =
                            entries(source).filter(|entry| !is_generated_name(&entry.file_name()));
                        pending.extend(own.map(|entry| entry.path()))
                    }
                    Ok(found) if found.is_file() && found.nlink() > 1 => {
                        let known = (found.dev(), entry.rule.clone());
                        let slot = linked.entry(found.ino()).or_insert(known.clone());
                        if matches!(entry.rule, Rule::Hidden(_)) {
                            *slot = known;
                        }
                    }
                    _ => {}
                }
            }
        }
        let mut pending = Vec::from_iter((!linked.is_empty()).then(|| self.workspace.clone()));
        while let Some(folder) = pending.pop() {
            for entry in self.plan.view.source(&folder).into_iter().flat_map(entries) {
                let path = folder.join(entry.file_name());
                let is_on = |device| entry.metadata().is_ok_and(|found| found.dev() == device);
                match linked.get(&entry.ino()) {
                    _ if entry.file_type().is_ok_and(|kind| kind.is_dir()) => pending.push(path),
                    Some((device, Rule::Hidden(by))) if is_on(*device) => {
                        self.hide(&path, by.clone())
                    }
                    Some((device, Rule::Protected(by))) if is_on(*device) => {
                        self.protect(&path, by.clone())
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Plan {
    /// The kept home's folder on the host.
    pub(super) fn kept_home(&self) -> Option<PathBuf> {
        let (_, entry) = self.view.governing(&self.home)?;
        (entry.rule == Rule::KeptHome).then(|| self.view.source(&self.home))?
    }

    /// A kept home in the workspace is seen at two paths, so its guards must be at both.
    pub(super) fn guard_kept_home(&mut self) -> Result<()> {
        let Some(kept) = self.kept_home() else {
            return Ok(());
        };
        if let Some((guard, _)) = self.view.guards().find(|(path, entry)| {
            entry.rule != Rule::Private && kept.starts_with(path) && self.view.is_live(path)
        }) {
            return Err(Error::refused(format!(
                "the kept home {kept:?} is in {guard:?}, which is hidden or protected; keep the home somewhere else"
            )));
        }
        let in_home = |path: &Path| {
            let inside = rebase(path, &kept, &self.home);
            let (_, ground) = self.view.ground(&inside)?;
            (path.starts_with(&kept) && ground.rule == Rule::KeptHome).then_some(inside)
        };
        let guards: Vec<_> = self
            .view
            .beneath(&kept)
            .filter(|(_, entry)| matches!(entry.rule, Rule::Hidden(_) | Rule::Protected(_)))
            .filter_map(|(path, entry)| Some((in_home(path)?, entry.clone())))
            .collect();
        for (path, entry) in guards {
            self.view.insert(path, entry.kind, entry.rule);
        }
        Ok(())
    }

    /// Fails unless every path that was to be guarded is out of reach in the finished view.
    pub(super) fn confirm_guards(&self) -> Result<()> {
        for (path, rule) in &self.wanted {
            let target = self.resolve(path);
            let hides = matches!(rule, Rule::Hidden(_));
            let is_open = |path: &Path| match self.view.governing(path) {
                Some((_, entry)) if entry.rule == Rule::KeptHome => false,
                Some((_, entry)) if hides => entry.kind.source().is_some(),
                Some((_, entry)) if entry.rule == Rule::Unprotected => false,
                Some((_, entry)) => entry.kind.writes_through(),
                None => false,
            };
            let is_plain = || {
                let source = self.view.source(path);
                source.is_some_and(|it| it.symlink_metadata().is_ok_and(|it| !it.is_symlink()))
            };
            let why = match &target.obstacle {
                _ if !is_open(path) && (hides || !is_open(&target.path)) => continue,
                Some(cause) if is_open(&target.path) => cause.to_string(),
                None if target.found.is_some() && is_open(&target.path) => {
                    "nothing in the sandbox's view covers it".to_owned()
                }
                None if target.found.is_none() && is_plain() => "it cannot be found".to_owned(),
                _ => continue,
            };
            return Err(Error::unenforceable(format!(
                "cannot {} {path:?}: {why}; nothing was run. Make it reachable, or guard a folder above it",
                if hides { "hide" } else { "protect" }
            )));
        }
        Ok(())
    }

    /// An earlier run can leave a link or a file in a kept home, where the way to a mount must go.
    pub(crate) fn refuse_planted_links(&self) -> Result<()> {
        if self.kept_home().is_none() {
            return Ok(());
        }
        for (path, entry) in self.view.beneath(&self.home) {
            let is_folder = matches!(
                entry.kind,
                Kind::Host { dir: true, .. } | Kind::Overlay { .. }
            );
            let on_the_way = path.ancestors().skip((!is_folder).into());
            for place in on_the_way.filter_map(|part| self.place_in_kept_home(part)) {
                let is_in_way = place.symlink_metadata().is_ok_and(|found| !found.is_dir());
                if is_in_way && !self.is_stale(&place) {
                    return Err(Error::refused(format!(
                        "cannot mount {path:?}: the kept home has a link or a file in its way, which a sandbox may have planted; remove {place:?}"
                    )));
                }
            }
        }
        self.refuse_blocked_links()
    }
}
