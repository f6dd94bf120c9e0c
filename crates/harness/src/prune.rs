//! Removing old work.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;

use crate::config::{Value, duration, size};
use crate::error::{Error, Result};
use crate::harness::Harness;
use crate::listing::{Listed, list};
use crate::review::discard_each;
use crate::staging;

/// Which work [`Harness::prune`] removes. With neither an age nor a size, that is all that has landed.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Prune {
    older_than: Option<Duration>,
    max_size: Option<u64>,
    unapplied: bool,
    everywhere: bool,
    dry_run: bool,
}

impl Prune {
    /// All the work of the config's workspace that has been applied, or made a branch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only what was staged longer ago than this, such as `7d`.
    pub fn older_than(mut self, age: impl Value) -> Result<Self> {
        let age = duration(&age.spelled().to_string_lossy());
        self.older_than =
            Some(age.map_err(|why| Error::usage(format_args!("setting `older-than`: {why}")))?);
        Ok(self)
    }

    /// Only the oldest, until the rest takes at most this much, such as `2G`. With an age, either is a reason to remove work.
    pub fn max_size(mut self, bytes: impl Value) -> Result<Self> {
        let bytes = size(&bytes.spelled().to_string_lossy());
        self.max_size =
            Some(bytes.map_err(|why| Error::usage(format_args!("setting `max-size`: {why}")))?);
        Ok(self)
    }

    /// Also work that has not landed, which is then lost. For a size, it goes only after all that has.
    pub fn unapplied(mut self, yes: bool) -> Self {
        self.unapplied = yes;
        self
    }

    /// That of every workspace.
    pub fn everywhere(mut self, yes: bool) -> Self {
        self.everywhere = yes;
        self
    }

    /// Only says what would go.
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}

/// What came of pruning.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// The ids of what is gone, or after a dry run would be.
    pub removed: Vec<String>,
    /// Those of the work that is as old, or over the size, and stays because it has not landed.
    pub unapplied: Vec<String>,
    /// Those of such work that stays because it is running or in use.
    pub running: Vec<String>,
    /// The bytes that this frees.
    pub freed: u64,
    /// The bytes that the rest takes.
    pub size: u64,
    /// Why some of it could not be removed.
    #[serde(skip)]
    pub failures: Vec<Error>,
}

/// The bytes that some work takes together.
struct Total {
    bytes: u64,
    /// How many of that work have each linked file.
    holders: HashMap<u64, usize>,
}

impl Total {
    fn of(all: &[Listed]) -> Self {
        let mut total = Self {
            bytes: 0,
            holders: HashMap::new(),
        };
        for space in all.iter().map(|work| &work.space) {
            total.bytes += space.own;
            for (inode, (bytes, _)) in &space.linked {
                let holders = total.holders.entry(*inode).or_default();
                total.bytes += if *holders == 0 { *bytes } else { 0 };
                *holders += 1;
            }
        }
        total
    }

    fn remove(&mut self, work: &Listed) {
        self.bytes -= work.space.own;
        for (inode, (bytes, _)) in &work.space.linked {
            let holders = self
                .holders
                .entry(*inode)
                .and_modify(|holders| *holders -= 1);
            self.bytes = self.bytes.saturating_sub(if *holders.or_default() == 0 {
                *bytes
            } else {
                0
            });
        }
    }
}

impl Harness {
    /// Removes old work, as [`discard`](Self::discard) does. It never removes what is running, nor by default what has not landed.
    pub fn prune(&self, which: &Prune) -> Result<Pruned> {
        self.run(|scope| {
            let store = staging::store(scope)?.with_lock_wait(Duration::from_secs(1));
            let mut all = list(scope, which.everywhere)?;
            if !which.dry_run {
                store.check_writable()?;
                store.remove_unfinished()?;
                let workspaces = BTreeSet::from_iter(all.iter().map(|work| &work.workspace));
                workspaces
                    .iter()
                    .for_each(|workspace| staging::fold_idle(scope, workspace, true));
                all = list(scope, which.everywhere)?;
            }
            let is_old = |work: &Listed| match which.older_than {
                Some(most) => work.created.elapsed().is_ok_and(|age| age > most),
                None => which.max_size.is_none(),
            };
            all.sort_by_key(|work| (!is_old(work), !work.has_landed(), work.created));
            let (mut total, mut pruned) = (Total::of(&all), Pruned::default());
            let before = total.bytes;
            for work in &all {
                if !is_old(work) && which.max_size.is_none_or(|most| total.bytes <= most) {
                    break;
                }
                let id = work.id.clone();
                if work.is_running || store.is_in_use(&id) {
                    pruned.running.push(id);
                } else if !work.has_landed() && !which.unapplied {
                    pruned.unapplied.push(id);
                } else {
                    // Work that is a branch may have had another turn since it was listed.
                    let is_same = || Ok::<_, Error>(store.list()?.contains(work));
                    if !which.dry_run {
                        let mut discarded = discard_each(
                            scope,
                            &store,
                            &Vec::from_iter(is_same()?.then(|| id.clone())),
                            false,
                        )?;
                        pruned.failures.append(&mut discarded.failures);
                        if discarded.ids.is_empty() {
                            continue;
                        }
                    }
                    total.remove(work);
                    pruned.removed.push(id);
                }
            }
            (pruned.freed, pruned.size) = (before - total.bytes, total.bytes);
            Ok(pruned)
        })
    }
}
