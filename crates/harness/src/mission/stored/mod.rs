//! A mission in the state folder. It has the id of its staged work.

mod logs;
mod lookup;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stockade_confine::{Lock, Root};
use stockade_mission::{Mission, Plan, RunnerLock, Source, Store, TaskState};
use stockade_verdict::Digest;

use self::lookup::ids;
use super::record::Record;
use super::run_context::RunContext;
use super::work_tree::WorkTree;
use crate::agent::evidence::Out;
use crate::config::{Config, SavedConfig};
use crate::error::{Context, Result, refuse};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::staging::{self, find};

const MISSIONS: &str = "missions";
pub(super) const ORIGIN: &str = "origin.json";
const RECEIPT: &str = "receipt.json";

/// What was settled at the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    version: u32,
    pub(crate) workspace: PathBuf,
    pub(crate) author: Author,
    pub(crate) started: SystemTime,
    /// When it was found the best of several, from which time it counts as the latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chosen: Option<SystemTime>,
}

/// Where a mission's plan came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Author {
    Operator,
    /// A host agent, through `stockade mcp`.
    Host,
    /// A task, which makes a plan of one.
    #[serde(rename = "flags")]
    Task,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredMission {
    pub(crate) scope: Scope,
    pub(crate) id: String,
    pub(crate) store: Store,
    pub(crate) origin: Origin,
    /// Settings for the steps that are taken through this value alone.
    pub(super) later: Config,
    pub(super) folder: Root,
    pub(super) state: Root,
}

impl StoredMission {
    /// Finds what is wrong with a written plan, then stages the workspace. `file` is the operator's own.
    pub(crate) fn start(
        settings: Settings,
        plan: Plan,
        source: &Source,
        file: &Path,
        author: Author,
    ) -> Result<Self> {
        let mut run_context = RunContext::planned(
            settings,
            plan.terms(),
            (author == Author::Operator).then_some(source),
        )?;
        for task in plan.tasks() {
            let place = (source, &*plan.place_of(task));
            run_context.require_sound(task, Some(place))?;
        }
        run_context.allow_for(&plan)?;
        run_context.refuse_secret(
            "the plan",
            &format!("{}{}", source.text(), serde_json::to_string(&plan)?),
        )?;
        run_context.require_programs()?;
        run_context.require_agents()?;
        run_context.preflight()?;
        run_context.signing()?.probe()?;
        let out = Out::named(&run_context.settings, false)?;
        let saved = SavedConfig::of(
            &run_context.settings.config,
            &run_context.grants.redactor()?,
        );
        // Each later step reads them back.
        saved
            .resume(run_context.settings.workspace()?, &Config::default())
            .map(drop)?;
        let mut record = Record::new(&run_context, saved);
        record.run.prompt = Some(Digest::of(plan.brief()));
        record.run.plan = Some(Digest::of(source.text()));
        // A worker must not rewrite the checks of the next mission.
        let workspace = run_context.settings.workspace()?.canonicalize()?;
        run_context.settings.guard_file(file)?;
        let work_tree = WorkTree::staged(&run_context, &workspace)?;
        // An earlier run's receipt must not pass for this one's.
        if let Some(Err(error)) = out.as_ref().map(Out::clear) {
            return work_tree
                .discard(&run_context.settings.scope)
                .and(Err(error));
        }
        Ok(Self::create(&run_context, work_tree, author, record, plan, source)?.0)
    }

    /// Stores a new mission. If that fails, its stage is discarded.
    pub(crate) fn create(
        run_context: &RunContext,
        work_tree: WorkTree,
        author: Author,
        record: Record,
        plan: Plan,
        source: &Source,
    ) -> Result<(Self, WorkTree)> {
        match Self::store(run_context, &work_tree, author, record, plan, source) {
            Ok(stored) => Ok((stored, work_tree)),
            Err(error) => work_tree
                .discard(&run_context.settings.scope)
                .and(Err(error)),
        }
    }

    /// Stores a new mission, and leaves its stage alone.
    pub(crate) fn store(
        run_context: &RunContext,
        work_tree: &WorkTree,
        author: Author,
        mut record: Record,
        plan: Plan,
        source: &Source,
    ) -> Result<Self> {
        let scope = &run_context.settings.scope;
        if author != Author::Task {
            record.credentials = run_context.fingerprint(&run_context.grants)?;
        }
        let mut mission = Mission::new(plan, work_tree.introduce(&mut record.run)?);
        let origin = Origin {
            version: 1,
            workspace: run_context.settings.workspace()?.canonicalize()?,
            author,
            started: SystemTime::now(),
            chosen: None,
        };
        let (state, path) = (
            scope.state_folder()?,
            Path::new(MISSIONS).join(&record.run.id),
        );
        let _missions = lock_missions(scope)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(state.join(&path))?;
        let folder = Root::open_ambient(state)?.no_follow().open_dir(path)?;
        mission.record = serde_json::to_value(&record)?;
        Store::open(folder.clone())?.create(&mission, source)?;
        // It is written last, since a mission is found by it.
        folder.write(ORIGIN, serde_json::to_vec(&origin)?)?;
        Self::of(scope, &record.run.id)?.context("the mission's folder is gone")
    }

    /// The mission that has exactly this id.
    pub(crate) fn of(scope: &Scope, id: &str) -> Result<Option<Self>> {
        let (state, path) = (scope.state_folder()?, Path::new(MISSIONS).join(id));
        if !state.join(&path).join(ORIGIN).exists() {
            return Ok(None);
        }
        let state = Root::open_ambient(state)?.no_follow();
        let folder = state.open_dir(path)?.with_max_file_size(u64::MAX);
        let origin = serde_json::from_slice::<Origin>(&folder.read(ORIGIN)?).ok();
        let origin = origin
            .filter(|origin| origin.version == 1)
            .with_context(|| {
                format!(
                    "{} is damaged, or of a later version; upgrade stockade, or remove it with `stockade discard {id}`",
                    folder.path().display()
                )
            })?;
        Ok(Some(Self {
            scope: scope.clone(),
            id: id.to_owned(),
            store: Store::open(folder.clone())?,
            origin,
            later: Config::default(),
            folder,
            state,
        }))
    }

    pub(super) fn make_latest(&mut self) -> Result<()> {
        self.origin.chosen = Some(SystemTime::now());
        Ok(self
            .folder
            .write(ORIGIN, serde_json::to_vec(&self.origin)?)?)
    }

    /// Removes the folders of missions that were killed while they were being stored or removed.
    pub(crate) fn remove_unfinished(scope: &Scope) -> Result<()> {
        let (_missions, store) = (lock_missions(scope)?, staging::store(scope)?);
        for id in ids(scope, "")? {
            let folder = Path::new(MISSIONS).join(&id);
            let full = scope.state_folder()?.join(&folder);
            let holds = |name| full.join(name).try_exists();
            if find::is_whole_id(&id) && !holds(ORIGIN)? && !holds(RECEIPT)? {
                store.remove_folder(folder)?;
            }
        }
        Ok(())
    }

    /// Removes the run of `stockade agent`, or the damaged mission, that has this id, and says whether
    /// there was one. A written plan's folder holds its receipt, and stays.
    pub(crate) fn discard(scope: &Scope, id: &str) -> Result<bool> {
        let _missions = lock_missions(scope)?;
        match Self::of(scope, id) {
            Ok(Some(stored)) if stored.is_single() => {
                if stored.is_running() {
                    refuse!("{id} is still running; stop it first");
                }
                stored.forget()?;
            }
            Ok(_) => return Ok(false),
            Err(_) => {
                let state = Root::open_ambient(scope.state_folder()?)?.no_follow();
                let folder = Path::new(MISSIONS).join(id);
                let is_signed = state.exists(folder.join(RECEIPT)).unwrap_or(false);
                if is_signed {
                    state.remove_all(folder.join(ORIGIN))?;
                } else {
                    staging::store(scope)?.remove_folder(folder)?;
                }
            }
        }
        Ok(true)
    }

    fn is_running(&self) -> bool {
        // Whoever only reads the mission holds its locks for a moment too.
        let wait = Duration::from_millis(500);
        let runner_lock = self.store.clone().with_lock_wait(wait).lock_runner();
        matches!(runner_lock, Err(stockade_mission::Error::Busy(_)))
    }

    /// Whether it is a run of `stockade agent`.
    pub(crate) fn is_single(&self) -> bool {
        self.origin.author == Author::Task
    }

    /// A written plan's settings, taken up in this process's surroundings.
    pub(crate) fn run_context(&self, mission: &Mission) -> Result<RunContext> {
        let config = Record::of(mission)?
            .config
            .resume(&self.origin.workspace, &self.later)?;
        let settings = Settings::with_checks(&config, &self.scope)?;
        let mut run_context = RunContext::planned(settings, mission.plan().terms(), None)?;
        run_context.allow_for(mission.plan())?;
        Ok(run_context)
    }

    pub(crate) fn record(&self) -> Result<Record> {
        Ok(Record::of(&self.store.read()?)?)
    }

    /// Changes the record.
    pub(crate) fn note(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        Ok(self
            .store
            .update(|mission| Record::change(mission, change))?)
    }

    /// Waits for the right to run its agents.
    pub(crate) fn lock_runner(&self) -> Result<RunnerLock> {
        let at_once = self
            .store
            .clone()
            .with_lock_wait(Duration::ZERO)
            .lock_runner();
        Ok(at_once.or_else(|_| {
            self.scope.note(format_args!(
                "waiting for the process that is running {}",
                self.id
            ));
            self.store.lock_runner()
        })?)
    }

    /// Takes back the tasks of a runner that has died. One that lives keeps them.
    pub(crate) fn reclaim(self) -> Result<Self> {
        if self
            .store
            .read()?
            .tasks()
            .iter()
            .any(|(_, state)| *state == TaskState::Running)
        {
            let _ = self
                .store
                .clone()
                .with_lock_wait(Duration::ZERO)
                .lock_runner();
        }
        Ok(self)
    }

    /// Whether its changes have been neither applied nor discarded.
    pub(crate) fn is_staged(&self) -> Result<bool> {
        Ok(self
            .stage_status()?
            .is_some_and(|status| status != stockade_changes::Status::Applied))
    }

    /// That of its staged work, unless that was discarded or the run was direct.
    pub(crate) fn stage_status(&self) -> Result<Option<stockade_changes::Status>> {
        let mut stages = staging::store(&self.scope)?.list()?.into_iter();
        Ok(stages
            .find(|stage| stage.id == self.id)
            .map(|stage| stage.status))
    }

    /// Whether no agent has been dispatched yet.
    pub(crate) fn is_untouched(&self) -> Result<bool> {
        let case = self.store.read()?.case();
        Ok(case.turns.is_empty() && case.objections.is_empty())
    }

    /// Where its latest receipt is, or goes. Those of a single task outlast its folder.
    pub(crate) fn receipt(&self, mission: &Mission) -> Result<PathBuf> {
        if !self.is_single() {
            return Ok(self.folder.path().join(RECEIPT));
        }
        let name = format!(
            "receipts/{}-{}.json",
            self.id,
            Record::of(mission)?.receipts
        );
        Ok(self.state.path().join(name))
    }

    /// Removes its folder.
    pub(crate) fn forget(&self) -> Result<()> {
        let store = stockade_changes::Store::open(self.state.path())?;
        Ok(store.remove_folder(Path::new(MISSIONS).join(&self.id))?)
    }
}

/// Keeps other processes from storing or discarding missions, or taking one for abandoned. A full disk
/// has no room for the lock, and must not keep anyone from making room.
fn lock_missions(scope: &Scope) -> Result<Option<Lock>> {
    staging::store(scope)?;
    let state = Root::open_ambient(scope.state_folder()?)?.no_follow();
    match state.lock("missions.lock", Duration::from_secs(60)) {
        Err(error) if error.kind() == stockade_confine::ErrorKind::StorageFull => Ok(None),
        lock => Ok(Some(lock?)),
    }
}
