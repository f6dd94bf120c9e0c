//! The folder that keeps stages, journals and quarantined files.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use stockade_confine::{ErrorKind, Lock, Recovery, Root, Transaction};

use crate::error::{At, Error, Result, present};
use crate::progress::Reporter;
use crate::{Digest, Limits, Outcome, Progress, Status, TreePath, stored, walk};

/// The file that holds a stage's [`StageInfo`]. It is written last, so a folder without one is no stage.
pub(crate) const INFO: &str = "stage.json";

/// Where staged work is kept between commands. No sandbox may see this folder, apart from the
/// [`Mounts`](crate::Mounts) that it hands out.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) root: Root,
    pub(crate) wait: Duration,
    pub(crate) reporter: Reporter,
}

/// One line of [`Store::list`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageInfo {
    /// Twelve hex digits.
    pub id: String,
    /// The canonical path of the operator's checkout.
    #[serde(with = "crate::path::any_bytes")]
    pub workspace: PathBuf,
    /// When it was staged.
    pub created: SystemTime,
    /// Where it is in its life.
    pub status: Status,
    /// How many changes its candidate has; 0 while it is open.
    pub changes: usize,
    /// How the run on its candidate ended. It stays once that has been applied, unless an older version applied it.
    #[serde(default)]
    pub outcome: Option<Outcome>,
    /// The branch that was last made of its candidate.
    #[serde(default)]
    pub branch: Option<String>,
    /// The withheld edits that have been taken by name.
    #[serde(default)]
    pub taken: Vec<crate::TreePath>,
    /// Whether it has landed without some edit that could still be taken: a withheld one, or one that a branch could not hold.
    #[serde(default)]
    pub has_rest: bool,
}

impl StageInfo {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut info: Self = stored::from_json(bytes)?;
        info.outcome = info.status.outcome().or(info.outcome);
        Some(info)
    }
}

impl Store {
    /// Opens the store at `folder`, and creates it with mode 0700 if needed. It uses the names
    /// `stages`, `journals`, `sweeps`, `quarantine`, `rescued`, `queues`, `trash` and `fold.lock` there.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let paths =
            ["stages", "journals", "sweeps", "quarantine"].map(|it| folder.as_ref().join(it));
        for path in paths.into_iter().filter(|path| !path.is_dir()) {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&path)
                .at(&path)?;
        }
        let root = Root::open_ambient(folder)?
            .no_follow()
            .with_max_file_size(u64::MAX);
        Ok(Self {
            root,
            wait: Duration::from_secs(60),
            reporter: Reporter::default(),
        })
    }

    /// Calls `callback` during every long operation on this store and its stages, from any thread.
    #[must_use]
    pub fn with_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.reporter.callback = Some(Arc::new(callback));
        self
    }

    /// Once `flag` is set, as by a signal handler, staging, applying and waiting for a lock end with
    /// [`Error::Stopped`] and leave nothing behind. An `apply` that is past its last step finishes.
    #[must_use]
    pub fn with_stop(mut self, flag: Arc<AtomicBool>) -> Self {
        self.reporter.stop = Some(flag);
        self
    }

    /// Refuses a store in which no work can be kept, and names the folder at fault.
    pub fn check_writable(&self) -> Result<()> {
        [".", "stages", "journals", "sweeps", "quarantine"]
            .iter()
            .try_for_each(|folder| Ok(self.root.check_dir_writable(folder)?))
    }

    /// Sets how long to wait for a stage that another process holds. The default is 60 s.
    #[must_use]
    pub fn with_lock_wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// The id of the newest stage of `workspace`. A later stage that is [damaged](Self::damaged) could be
    /// that one, so it is an error.
    pub fn latest(&self, workspace: impl AsRef<Path>) -> Result<String> {
        let workspace = workspace.as_ref().canonicalize().at(&workspace)?;
        let (all, damaged) = self.read_all_info()?;
        let newest = all
            .into_iter()
            .find(|info| info.workspace == workspace)
            .ok_or_else(|| Error::NoSuchStage(format!("for {workspace:?}")))?;
        // The lock file is made when a stage is, and never written.
        let made = |id: &str| {
            present(self.root.metadata(format!("stages/{id}/lock")))
                .map(|found| found.map(|found| found.modified))
        };
        for id in damaged {
            if made(&id)?.is_some_and(|damaged| made(&newest.id).ok().flatten() <= Some(damaged)) {
                return Err(Error::Damaged(
                    self.root.path().join(format!("stages/{id}/{INFO}")),
                ));
            }
        }
        Ok(newest.id)
    }

    /// Every kept stage that is not [damaged](Self::damaged), newest first. It waits for no lock.
    pub fn list(&self) -> Result<Vec<StageInfo>> {
        Ok(self.read_all_info()?.0)
    }

    /// The ids of the stages that are damaged or of another format version, so that not even their
    /// workspace is known. [`discard`](Self::discard) still removes them.
    pub fn damaged(&self) -> Result<Vec<String>> {
        Ok(self.read_all_info()?.1)
    }

    fn read_all_info(&self) -> Result<(Vec<StageInfo>, Vec<String>)> {
        let mut all = Vec::new();
        let mut damaged = Vec::new();
        for id in self.ids("stages")? {
            if let Some(bytes) = present(self.root.read(format!("stages/{id}/{INFO}")))? {
                match StageInfo::parse(&bytes) {
                    // A merge has the id of the stage that it was made from.
                    Some(info) => all.extend((info.id == id).then_some(info)),
                    None => damaged.push(id),
                }
            }
        }
        all.sort_by_key(|info| std::cmp::Reverse(info.created));
        Ok((all, damaged))
    }

    /// Whether the folder `stages/name` holds a stage, even a damaged one.
    pub(crate) fn holds_stage(&self, name: &str) -> Result<bool> {
        let bytes = present(self.root.read(format!("stages/{name}/{INFO}")))?;
        Ok(bytes.is_some_and(|bytes| StageInfo::parse(&bytes).is_none_or(|info| info.id == name)))
    }

    /// Whether a process holds the stage with this whole id.
    pub fn is_in_use(&self, id: &str) -> bool {
        let lock = self
            .root
            .lock_existing(format!("stages/{id}/lock"), Duration::ZERO);
        lock.is_err_and(|error| error.kind() == ErrorKind::Busy)
    }

    /// Waits, for as long as it takes, until no other holder of this lock is landing work in `workspace`. If it has to wait, it
    /// calls `waiting` first. Hold it from before a [merge](crate::Stage::merged) until that has been applied.
    pub fn queue_to_land(
        &self,
        workspace: impl AsRef<Path>,
        waiting: impl FnOnce(),
    ) -> Result<Lock> {
        let path = place_for(&walk::open_root(workspace, Limits::default())?, "queues/");
        self.root.create_dir_all("queues")?;
        let take = |wait| self.root.lock(&path, wait);
        take(Duration::from_secs(1)).or_else(|error| {
            if error.kind() == ErrorKind::Busy {
                waiting();
            }
            self.lock_unless_stopped(Duration::MAX, take)
        })
    }

    /// Rolls back an `apply` to `workspace` that was cut short. Staging and applying do this first;
    /// call it yourself to tell the operator.
    pub fn recover(&self, workspace: impl AsRef<Path>) -> Result<Option<Recovery>> {
        let root = walk::open_root(workspace, Limits::default())?;
        match present(self.root.open_dir(journal_path(&root)))? {
            Some(journal) if Transaction::is_unsettled(&journal)? => {
                Ok(self.transaction(&root)?.recovery().cloned())
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn transaction(&self, workspace: &Root) -> Result<Transaction> {
        let path = journal_path(workspace);
        self.root.check_dir_writable("journals")?;
        self.root.create_dir_all(&path)?;
        self.root.check_dir_writable(&path)?;
        let journal = self.root.open_dir(path)?;
        let begun = self.lock_unless_stopped(self.wait, |wait| {
            Transaction::begin(workspace, &journal, wait)
        });
        begun.map_err(|error| match error {
            Error::Busy(_) => Error::Busy(workspace.path().to_owned()),
            error => error,
        })
    }

    /// Takes a lock in short waits, so that the caller can stop in between.
    pub(crate) fn lock_unless_stopped<T>(
        &self,
        wait: Duration,
        take: impl Fn(Duration) -> stockade_confine::Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            match take(wait.min(Duration::from_millis(100))) {
                Err(error) if error.kind() == ErrorKind::Busy && start.elapsed() < wait => {
                    self.reporter.check_stop()?;
                }
                taken => return Ok(taken?),
            }
        }
    }

    pub(crate) fn workspace(&self, path: &Path, limits: Limits) -> Result<Root> {
        let root = walk::open_root(path, limits)?;
        let store = self.root.path();
        let workspace = root.path();
        if store.starts_with(workspace) || workspace.starts_with(store) {
            let why = format!(
                "the state folder {store:?} and the workspace {workspace:?} overlap; keep the state elsewhere (the command line takes its folder from STOCKADE_HOME)"
            );
            return Err(Error::Invalid(why));
        }
        Ok(root)
    }

    pub(crate) fn ids(&self, area: &str) -> Result<Vec<String>> {
        let folders = self
            .root
            .list(area)?
            .into_iter()
            .filter(|entry| entry.metadata().is_dir());
        let names = folders.filter_map(|entry| entry.name().to_str().map(str::to_owned));
        Ok(names
            .filter(|name| name.len() == 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .collect())
    }

    /// Makes a folder in `area` and locks it, before anyone can take it for abandoned.
    pub(crate) fn claim(&self, area: &str) -> Result<(String, Root, Lock)> {
        let _area = self.root.lock(format!("{area}/lock"), self.wait)?;
        let id = stored::new_id()?;
        self.root.create_dir(format!("{area}/{id}"))?;
        let folder = self.root.open_dir(format!("{area}/{id}"))?;
        let lock = folder.lock("lock", Duration::ZERO)?;
        Ok((id, folder, lock))
    }

    /// The folder `area/id`, locked, if no process holds it.
    pub(crate) fn lock_if_abandoned(&self, area: &str, id: &str) -> Result<Option<(Root, Lock)>> {
        let _area = self.root.lock(format!("{area}/lock"), self.wait)?;
        let Some(folder) = present(self.root.open_dir(format!("{area}/{id}")))? else {
            return Ok(None);
        };
        Ok(folder
            .lock("lock", Duration::ZERO)
            .ok()
            .map(|lock| (folder, lock)))
    }

    pub(crate) fn lock_stage(&self, start: &str) -> Result<(String, Root, Lock)> {
        let mut ids = self.ids("stages")?;
        ids.retain(|id| !start.is_empty() && id.starts_with(start));
        let missing = || Error::NoSuchStage(format!("with the id {start:?}"));
        if ids.len() > 1 {
            return Err(Error::Invalid(format!(
                "{start:?} could be any of {}; give more of it",
                ids.join(", ")
            )));
        }
        let id = ids.pop().ok_or_else(missing)?;
        let path = format!("stages/{id}/lock");
        let lock = self.lock_unless_stopped(self.wait, |wait| {
            let is_absent = |error: &stockade_confine::Error| error.kind() == ErrorKind::NotFound;
            let lock = match self.root.lock_existing(&path, wait) {
                Err(error) if is_absent(&error) => self.root.lock(&path, wait),
                lock => lock,
            };
            match lock {
                Err(error) if is_absent(&error) => Ok(None),
                lock => lock.map(Some),
            }
        });
        let lock = lock?.ok_or_else(missing)?;
        let folder = present(self.root.open_dir(format!("stages/{id}")))?.ok_or_else(missing)?;
        Ok((id, folder, lock))
    }
}

fn journal_path(workspace: &Root) -> String {
    place_for(workspace, "journals/")
}

fn place_for(workspace: &Root, start: &str) -> String {
    format!(
        "{start}{:.32}",
        Digest::of(TreePath::new(workspace.path()).bytes())
    )
}
