//! Keeps a running sandbox's guards up while the host changes the files under them.
//!
//! A guard is a mount, and the kernel drops it when the host removes or replaces its file.
//!
//! | On the host | Here |
//! |---|---|
//! | A hidden path is replaced | The sandbox is stopped |
//! | A hidden path is created | It is masked. If it was read before that, the sandbox is stopped |
//! | A protected path is replaced | It is protected again, and no longer counts as held |
//! | A masked system file or socket is replaced | It is masked again |

mod arrivals;
mod mounts;

pub(super) use mounts::Mounts;

use crate::{
    Error, Result,
    view::{ResolvedView, Rule},
};
use arrivals::{Arrivals, News};
use mounts::Seen;
use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

/// Links that bubblewrap cannot mount on, since it would follow them.
#[derive(Default)]
pub(super) struct LateLinks {
    pub(super) pinned: Vec<PathBuf>,
    pub(super) masked: Vec<PathBuf>,
}

struct Guard {
    hides: bool,
    /// The mount that it had at the start, until that is found gone.
    mount: Option<u64>,
}

pub(super) struct Upkeep {
    /// `None` once the sandbox's processes are gone.
    live: Option<(Mounts, Option<Arrivals>)>,
    /// The guards on the host's own paths.
    guards: BTreeMap<PathBuf, Guard>,
    /// Where commands could write all along, whatever guard is on or above it.
    open: Vec<PathBuf>,
    /// The paths that are hidden by now, with the links that lead to them.
    hidden: BTreeSet<PathBuf>,
    /// The system's secrets and the host's sockets, which no policy names.
    masks: Vec<PathBuf>,
}

impl Upkeep {
    /// Confirms that the kernel has a mount for each of the plan's guards.
    pub(super) fn start(
        plan: &mut ResolvedView,
        links: &LateLinks,
        mounts: Mounts,
    ) -> Result<Self> {
        for (paths, placed) in [
            (&links.pinned, mounts.protect(&links.pinned)),
            (&links.masked, mounts.mask(&links.masked)),
        ] {
            placed.map_err(|cause| {
                Error::unenforceable(format!(
                    "the bwrap backend cannot guard the link {:?} on this host: {cause}; work on a staged copy, or take the link's protection off",
                    paths[0]
                ))
            })?;
        }
        let (mut guards, mut open) = (BTreeMap::new(), Vec::new());
        for (path, entry) in plan.view.guards() {
            let Seen::Mount(mount) = mounts.look(path) else {
                return Err(Error::unenforceable(format!(
                    "{path:?} was replaced while the sandbox started, so nothing guards it; nothing was run, so try again"
                )));
            };
            if !plan.view.is_live(path) {
                continue;
            }
            let guard = Guard {
                hides: !matches!(entry.rule, Rule::Protected(_)),
                mount: Some(mount),
            };
            guards.insert(path.to_owned(), guard);
            let writable = plan.view.beneath(path).map(|(inner, _)| inner);
            let writable = writable.filter(|inner| plan.view.writes_through(inner));
            // Its other name may be in a grant.
            let is_linked = |found: std::fs::Metadata| found.is_file() && found.nlink() > 1;
            let linked = path.symlink_metadata().is_ok_and(is_linked).then_some(path);
            open.extend(writable.chain(linked).map(Path::to_owned));
        }
        let masks = plan.view.iter().filter(|(path, entry)| {
            matches!(
                entry.rule,
                Rule::RootOnly | Rule::Credential | Rule::HostSocket
            ) && plan.view.is_live(path)
        });
        let masks = masks.map(|(path, _)| path.to_owned()).collect();
        let hiding = plan.hiding.take();
        let hidden = hiding.as_ref().map(|hiding| hiding.paths().clone());
        let listening = hiding.map(Arrivals::listen).transpose();
        let (arrivals, news) = listening
            .map_err(|cause| Error::unenforceable(cannot_watch(&cause)))?
            .unzip();
        let mut upkeep = Self {
            live: Some((mounts, arrivals)),
            guards,
            open,
            masks,
            hidden: hidden.unwrap_or_default(),
        };
        // What came since the plan was made. No command has run yet.
        let mut news = news.unwrap_or_default();
        news.arrived.retain(|path| !upkeep.hidden.contains(path));
        upkeep.mask(news).map_err(Error::unenforceable)?;
        Ok(upkeep)
    }

    /// Whether the host can do nothing to these guards.
    pub(super) fn is_idle(&self) -> bool {
        self.guards.is_empty() && self.masks.is_empty() && self.events().is_none()
    }

    /// Readable when [`Self::hear`] has work.
    pub(super) fn events(&self) -> Option<Arc<OwnedFd>> {
        Some(Arc::clone(&self.live.as_ref()?.1.as_ref()?.events))
    }

    /// Deals with hidden paths that have come to be. An error says why the sandbox must stop.
    pub(super) fn hear(&mut self) -> Result<(), String> {
        self.mask(News::default())
    }

    fn mask(&mut self, mut news: News) -> Result<(), String> {
        /// A file that is removed and made again can slip from under a mount's call.
        const TRIES: usize = 5;
        let Some((mounts, Some(arrivals))) = &mut self.live else {
            return Ok(());
        };
        let (mut masked, mut failures) = (BTreeSet::new(), BTreeMap::<PathBuf, usize>::new());
        loop {
            arrivals
                .collect(&mut news)
                .map_err(|cause| cannot_watch(&cause))?;
            let is_bare = |path: &&PathBuf| matches!(mounts.look(path), Seen::Bare { .. });
            let bare: Vec<_> = news.arrived.iter().filter(is_bare).cloned().collect();
            if let Some(path) = bare.iter().find(|path| self.hidden.contains(*path)) {
                return Err(replaced(path));
            }
            if let Some(path) = masked.iter().chain(&bare).find(|path| news.was_read(path)) {
                return Err(format!(
                    "{path:?} is hidden, and was created and read before it could be masked; create it before the run, or work on a staged copy"
                ));
            }
            if bare.is_empty() {
                return Ok(());
            }
            let outcome = mounts.mask(&bare);
            for path in bare {
                if matches!(mounts.look(&path), Seen::Mount(_)) {
                    self.hidden.insert(path.clone());
                    masked.insert(path);
                    continue;
                }
                let count = failures.entry(path.clone()).or_default();
                *count += 1;
                if *count == TRIES {
                    let cause = outcome.err().unwrap_or(io::ErrorKind::NotFound.into());
                    return Err(format!(
                        "{path:?} is hidden, and was created during the run, but cannot be masked: {cause}; create it before the run, or work on a staged copy"
                    ));
                }
            }
        }
    }

    /// Looks at every guard, and protects again what has lost its mount. An error says why the
    /// sandbox must stop.
    pub(super) fn inspect(&mut self) -> Result<(), String> {
        let Some((mounts, _)) = &self.live else {
            return Ok(());
        };
        let (mut unprotected, mut outcome) = (Vec::new(), Ok(()));
        for (path, guard) in &mut self.guards {
            let seen = mounts.look(path);
            guard.mount.take_if(|mount| seen != Seen::Mount(*mount));
            match seen {
                Seen::Bare { .. } if guard.hides => outcome = Err(replaced(path)),
                Seen::Bare { .. } => unprotected.push(path.clone()),
                _ => {}
            }
        }
        outcome?;
        let is_bare = |path: &&PathBuf| matches!(mounts.look(path), Seen::Bare { .. });
        let unmasked: Vec<_> = self.masks.iter().filter(is_bare).cloned().collect();
        // A failure is tried again at the next look. A protected path no longer counts as held in any case.
        let _ = (mounts.protect(&unprotected), mounts.mask(&unmasked));
        Ok(())
    }

    /// Takes a last look, once no process is left, and lets go of the mounts. Says which guards held.
    pub(super) fn finish(&mut self) -> BTreeMap<PathBuf, bool> {
        let mounts = self.live.take().map(|(mounts, _)| mounts);
        let held = |path: &Path, guard: &Guard| {
            guard
                .mount
                .zip(mounts.as_ref())
                .is_some_and(|(mount, mounts)| mounts.look(path) == Seen::Mount(mount))
        };
        let guards = self
            .guards
            .iter()
            .map(|(path, guard)| (path.clone(), held(path, guard)));
        guards
            .chain(self.open.iter().map(|path| (path.clone(), false)))
            .collect()
    }
}

fn replaced(path: &Path) -> String {
    format!(
        "{path:?} is hidden, and was replaced during the run, which uncovers it; a command may have read it just then. Start again, or work on a staged copy, which no save disturbs"
    )
}

fn cannot_watch(cause: &io::Error) -> String {
    format!(
        "cannot watch the workspace for hidden paths: {cause}; raise the sysctls fs.inotify.max_user_watches and fs.inotify.max_user_instances, or work on a staged copy"
    )
}
