//! Comparing the workspace with its baseline, and quarantining.

use std::collections::BTreeMap;
use std::path::Path;

use super::nested::Nested;
use super::watch::{self, Watch};
use super::{Baseline, Finding, Guard, Sweep, SweepReport};
use crate::TreePath;
use crate::Unreadable;
use crate::digests;
use crate::error::{At, Error, Result};
use crate::tree::{self, Entry};
use crate::walk::Ignore;

const MAX_ROUNDS: usize = 16;

impl Sweep {
    /// Looks again. With `act`, it opens what the run closed to us: git can run a hook in a folder
    /// that nobody may list.
    fn look(&self, act: bool) -> Result<(Watch, Nested)> {
        let Baseline {
            options,
            rules,
            unreadable: known,
            ..
        } = &self.baseline;
        let ignore = Ignore::Fixed(rules);
        let reopen = |path: &TreePath| {
            let (area, inside) = self.locate(path);
            let Ok(found) = area.symlink_metadata(inside.or_dot()) else {
                return false;
            };
            let mode = found.mode | if found.is_dir() { 0o700 } else { 0o400 };
            act && mode != found.mode && area.set_mode(inside.or_dot(), mode).is_ok()
        };
        for _ in 0..options.limits.depth {
            // A tree that is too large to walk must not shield the git folders.
            let walked = watch::walk(
                &self.areas[0],
                ignore,
                &self.patterns,
                options.limits,
                &self.store.reporter,
            );
            let walked = walked.unwrap_or_else(|error| watch::top_only(&self.areas[0], &error));
            let nested = Nested::search(&self.areas[0], &walked, Some(&self.baseline.nested));
            let mut seen = Watch::collect(&self.areas, &walked, &nested, &self.patterns);
            let hashed = seen.entries.into_iter().filter_map(|(path, mut entry)| {
                let (area, inside) = self.locate(&path);
                digests::hash_one(area, &inside, &mut entry, &mut Vec::new())
                    .map_err(|error| seen.unreadable.push(Unreadable::new(&path, error)))
                    .ok()?;
                Some((path, entry))
            });
            seen.entries = hashed.collect();
            seen.unreadable.retain(|lost| !known.contains(&lost.path));
            if seen
                .unreadable
                .iter()
                .filter(|lost| reopen(&lost.path))
                .count()
                == 0
            {
                return Ok((seen, nested));
            }
        }
        Err(Error::TooLarge(format!(
            "{} nested unreadable folders",
            options.limits.depth
        )))
    }

    pub(super) fn end(self, act: bool, guard: &dyn Fn(&Path) -> Guard) -> Result<SweepReport> {
        let (mut findings, mut unswept) = (BTreeMap::new(), Vec::new());
        // One planted file can hide another: a false `commondir` keeps the index, and so a gitlink,
        // from being read. So after moving anything, look again.
        let mut rounds = 1..=MAX_ROUNDS;
        let (seen, nested) = loop {
            let (seen, nested) = self.look(act)?;
            if !self.judge(&seen, act, guard, &mut findings, &mut unswept) {
                break (seen, nested);
            }
            if rounds.next().is_none() {
                unswept.push(Unreadable::new(
                    &self.baseline.areas[0],
                    "each look finds more",
                ));
                break (seen, nested);
            }
        };
        let gitlinks = seen
            .gitlinks
            .iter()
            .filter(|path| self.baseline.gitlinks.binary_search(path).is_err());
        let findings = findings
            .into_values()
            .chain(gitlinks.map(Finding::gitlink))
            .collect();
        unswept.extend(seen.unreadable);
        // The report says where files went, so it must not be lost. What stays is reported again.
        let _ = self.store.clear_baseline_folder(&self.baseline_folder);
        let unexamined = Vec::from_iter(
            nested
                .cut_short
                .keys()
                .map(|folder| self.baseline.areas[0].join(folder)),
        );
        Ok(SweepReport {
            interrupted: !act,
            findings,
            unswept,
            newly_unexamined: unexamined
                .iter()
                .filter(|folder| self.store.is_first_mention(folder))
                .cloned()
                .collect(),
            unexamined,
            unsigned: self
                .signing
                .as_ref()
                .is_some_and(|signing| signing.may_have_committed()),
        })
    }

    /// Adds a finding for each difference that has none yet, and says whether it moved anything.
    fn judge(
        &self,
        seen: &Watch,
        act: bool,
        guard: &dyn Fn(&Path) -> Guard,
        findings: &mut BTreeMap<TreePath, Finding>,
        unswept: &mut Vec<Unreadable>,
    ) -> bool {
        let mut moved = false;
        for path in tree::differences(&self.before, &seen.entries) {
            let (old, new) = (self.before.get(&path), seen.entries.get(&path));
            let unknown = match new {
                None => seen
                    .unreadable
                    .iter()
                    .any(|lost| path.is_within(&lost.path)),
                Some(_) => self
                    .baseline
                    .unreadable
                    .iter()
                    .any(|lost| path.is_within(lost)),
            };
            let guard = guard(path.as_path());
            if unknown || guard == Guard::Held || findings.contains_key(&path) {
                continue;
            }
            let mut finding = Finding::new(&path, old.is_some(), new.is_some());
            finding.runs_code = new.is_some_and(|new| !self.is_harmless(&path, old, new));
            let owed =
                old.filter(|_| act && guard == Guard::Absent && self.is_owed(&path, new.is_some()));
            if let (Some(old), None) = (owed, new) {
                match self.put_back(&path, Some(*old)) {
                    Ok(()) => finding.put_back = true,
                    Err(error) => unswept.push(Unreadable::new(&path, error)),
                }
            } else if let Some(new) = new.filter(|_| finding.runs_code && act || owed.is_some()) {
                match self.quarantine(&path, old, new, findings.len()) {
                    Ok(kept) => (finding.quarantined, moved) = (Some(kept), true),
                    Err(error) => unswept.push(Unreadable::new(&path, error)),
                }
            }
            findings.insert(path, finding);
        }
        moved
    }

    /// Moves a file to quarantine and puts back what it replaced. Returns where it went.
    fn quarantine(
        &self,
        path: &TreePath,
        old: Option<&Entry>,
        new: &Entry,
        number: usize,
    ) -> Result<TreePath> {
        let ((area, inside), store) = (self.locate(path), &self.store.root);
        let folder = TreePath::new(format!("quarantine/{}/{number}", self.id));
        let kept = folder.join(TreePath::from_bytes(path.name()));
        store.create_dir_all(&folder)?;
        if new.kind == tree::Kind::Symlink {
            store.symlink_unchecked(area.read_link(&inside)?, &kept)?;
        } else {
            let mut file = store.create_new(&kept, new.mode)?;
            let copied =
                std::io::copy(&mut area.open(&inside)?, &mut file).and_then(|_| file.sync_all());
            copied.at(store.path())?;
        }
        let mut original = old
            .map(|old| self.pack.read(old).map(|_| *old))
            .transpose()?;
        if let Some(kept) = self.harmless_part(path).filter(|_| old.is_none()) {
            self.pack.add(&kept, original.insert(*new))?;
        }
        self.put_back(path, original)?;
        Ok(TreePath::new(store.path().join(kept)))
    }

    /// Makes a path hold `original`, or removes it.
    fn put_back(&self, path: &TreePath, original: Option<Entry>) -> Result<()> {
        let (area, inside) = self.locate(path);
        area.create_dir_all(inside.parent().or_dot())?;
        // The run may have taken the write permission off the folder.
        let (parent, temporary) = (
            inside.parent(),
            inside.parent().join(format!(".stockade-{}.tmp", self.id)),
        );
        let mode = area.metadata(parent.or_dot())?.mode;
        if mode & 0o200 == 0 {
            area.set_mode(parent.or_dot(), mode | 0o200)?;
        }
        match original {
            None => area.remove_file(&inside)?,
            Some(mut old) => {
                let restored =
                    self.pack
                        .unpack_one(area, temporary.as_path().as_os_str(), &mut old, true);
                restored
                    .and_then(|()| Ok(area.rename(&temporary, &inside)?))
                    .inspect_err(|_| {
                        let _ = area.remove_file(&temporary);
                    })?;
            }
        }
        Ok(())
    }
}
