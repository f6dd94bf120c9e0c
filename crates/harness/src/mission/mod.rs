//! Work that takes several agents, and ends in one receipt and one staged change.
//!
//! A [`Work`](crate::Work) is a mission of one task, and runs on the same parts.

mod best_of;
mod bounds;
pub(crate) mod by_hand;
mod decisions;
mod direct;
mod ending;
mod landing;
mod node;
mod own_settings;
mod record;
mod run_context;
mod runner;
mod shown_changes;
mod skills;
mod state;
mod stored;
pub(crate) mod terms;
mod witness;
mod work_tree;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use stockade_mission::{Decision, Patch, Plan, Source, Status, Terms};

pub(crate) use self::ending::{Signature, conclude, redacted};
pub(crate) use self::node::FollowUpPrompt;
pub(crate) use self::record::Record;
pub(crate) use self::run_context::RunContext;
pub(crate) use self::runner::Runner;
pub(crate) use self::state::next_command;
pub use self::state::{AssertionState, MissionState, NextStep, TaskSummary};
pub(crate) use self::stored::{Author, StoredMission};
pub(crate) use self::work_tree::WorkTree;
use crate::config::{FromFiles, Value};
use crate::error::{Context, Error, Result, misuse, refuse};
use crate::harness::Harness;
use crate::lock::lock;
use crate::settings::{Settings, task};
use crate::signing::Verification;

/// A stored mission. Other threads and processes may hold the same one, and take turns at it.
#[derive(Debug)]
pub struct Mission(Mutex<StoredMission>);

impl Harness {
    /// Reads a plan file and stages the workspace. The config holds for the whole mission, and the plan adds to its checks.
    pub fn start_mission(&self, file: impl AsRef<Path>) -> Result<Mission> {
        self.run(|scope| {
            let source = Source::read(file.as_ref()).map_err(Error::in_plan)?;
            let settings = Settings::with_checks(&self.config.with_an_agent(), scope)?;
            let plan =
                Plan::parse_over(&source, &terms::inherited(&settings)?).map_err(Error::in_plan)?;
            best_of::start(&settings, &plan, (&source, file.as_ref()), Author::Operator)
                .map(Mission::new)
        })
    }

    /// The mission with this id, or else the latest of the config's workspace. It has its own config.
    pub fn mission(&self, id: Option<&str>) -> Result<Mission> {
        self.run(|scope| StoredMission::find(scope, id)?.reclaim().map(Mission::new))
    }

    /// Reads the plan file whose checks, set-up, frozen paths, agents and reviewer bind the missions that another agent proposes.
    pub fn operator(&self, file: impl AsRef<Path>) -> Result<Operator> {
        self.run(|scope| {
            let source = Source::read(file.as_ref()).map_err(Error::in_plan)?;
            let settings = Settings::with_checks(&self.config.with_an_agent(), scope)?;
            let terms = Terms::parse_over(&source, &terms::inherited(&settings)?)
                .map_err(Error::in_plan)?;
            let mut settings = RunContext::planned(settings, &terms, Some(&source))?.settings;
            settings.guard_file(file.as_ref())?;
            Ok(Operator {
                file: file.as_ref().to_owned(),
                workspace: settings.workspace()?.canonicalize()?,
                from_files: settings.config.from_files,
                terms,
            })
        })
    }
}

/// The user's terms for missions that an agent proposes. That agent can add tasks and assertions, and never a check.
#[derive(Clone, Debug)]
pub struct Operator {
    file: PathBuf,
    workspace: PathBuf,
    terms: Terms,
    /// As the terms, it is read once.
    from_files: Option<FromFiles>,
}

impl Operator {
    /// What binds every mission.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Starts the plan that an agent proposes.
    pub fn start(&self, harness: &Harness, proposed: &Source) -> Result<Mission> {
        harness.run(|scope| {
            let plan = Plan::proposed(proposed, &self.terms)?;
            let mut config = harness.config.clone();
            config.from_files.clone_from(&self.from_files);
            let settings = Settings::with_checks(&config, scope)?;
            best_of::start(&settings, &plan, (proposed, &self.file), Author::Host).map(Mission::new)
        })
    }

    /// One that an agent proposed in this workspace, by its whole id or else the latest. No other is within its reach.
    pub fn find(&self, harness: &Harness, id: Option<&str>) -> Result<Mission> {
        harness.run(|scope| {
            let is_meant = |stored: &StoredMission| {
                stored.origin.author == Author::Host
                    && stored.origin.workspace == self.workspace
                    && id.is_none_or(|id| id == stored.id)
            };
            let mut all = StoredMission::all(scope, id.unwrap_or_default())?.into_iter();
            let stored = all
                .rfind(is_meant)
                .context("there is no such mission; call `start`")?;
            let stored = if id.is_some() {
                stored
            } else {
                stored.require_latest(scope)?
            };
            stored.reclaim().map(Mission::new)
        })
    }
}

impl Mission {
    fn new(stored: StoredMission) -> Self {
        Self(Mutex::new(stored))
    }

    fn stored(&self) -> StoredMission {
        lock(&self.0).clone()
    }

    fn set(self, name: &str, value: impl Value) -> Self {
        let mut stored = self.stored();
        stored.later = stored.later.set(name, value);
        Self::new(stored)
    }

    /// Where it stands.
    pub fn state(&self) -> Result<MissionState> {
        MissionState::of(&self.stored())
    }

    /// Lets each task have this many attempts in a step that is taken through this handle.
    #[must_use]
    pub fn attempts(self, most: u32) -> Self {
        self.set("attempts", most)
    }

    /// Saves the receipt, the patch, the traces and the logs in this folder, if a step through this handle signs.
    #[must_use]
    pub fn out(self, folder: impl AsRef<Path>) -> Self {
        self.set("out", folder.as_ref())
    }

    /// Runs every task that is ready, until attention is needed or only closing is left.
    ///
    /// With the setting `best-of`, the first call advances several missions side by side. This is then the best of them.
    ///
    /// This, [`close`](Self::close) and [`abort`](Self::abort) sign a mission that has ended, and then say how to verify that.
    pub fn advance(&self) -> Result<Option<Verification>> {
        let advance = |stored: &StoredMission| stored.open_to_advance()?.persist(false);
        self.step(|stored| {
            match best_of::race(stored, advance)? {
                Some(best) => *lock(&self.0) = best,
                None => advance(stored)?,
            }
            ending::sign(&self.stored())
        })
    }

    /// Runs the checks, the judges and the reviewer, and closes it if all is proved.
    pub fn close(&self, allow_runner_edits: bool) -> Result<Option<Verification>> {
        self.close_accepting(allow_runner_edits, &[])
    }

    /// As [`close`](Self::close), and lets these tests be corrected, skipped or removed.
    pub fn close_accepting(
        &self,
        allow_runner_edits: bool,
        tests: &[String],
    ) -> Result<Option<Verification>> {
        self.step(|stored| {
            if stored.store.read()?.status() == Status::Running {
                let mut runner = Runner::open(stored, allow_runner_edits)?;
                runner
                    .run_context
                    .terms
                    .accept_tests
                    .extend_from_slice(tests);
                runner.persist(true)?;
            }
            ending::sign(stored)
        })
    }

    /// Stops every agent and gives it up. Its changes stay staged.
    pub fn abort(&self) -> Result<Option<Verification>> {
        self.step(|stored| {
            let status = stored.store.update(|mission| {
                mission.abort();
                Ok(mission.status())
            })?;
            if status == Status::Closed {
                refuse!(
                    "{0} has closed; `stockade discard {0}` throws its changes away",
                    stored.id
                );
            }
            ending::sign(stored)
        })
    }

    /// Answers one attention item, or all that are open, by running `tasks` again with a `note`. With no tasks, it is those
    /// that each item lists.
    pub fn retry(&self, item: Option<usize>, tasks: &[String], note: &str) -> Result<()> {
        self.decide(item, &Decision::retry(tasks.to_vec(), note), note)
    }

    /// Answers as [`retry`](Self::retry) does, by adding, superseding or cancelling tasks.
    pub fn patch(&self, item: Option<usize>, patch: &Source) -> Result<()> {
        self.decide(
            item,
            &Decision::Patch(Patch::parse(patch.clone()).map_err(Error::in_plan)?),
            patch.text(),
        )
    }

    /// Takes back checks of any kind, which the receipt then lists, and adds plain ones. That answers an item about the checks.
    pub fn change_checks(&self, drop: &[String], add: &[String]) -> Result<()> {
        self.step(|stored| {
            let (_runner_lock, mut trial) = (stored.lock_runner()?, stored.store.read()?);
            let terms = trial.plan().terms();
            let all = [&terms.checks[..], &terms.check_fix, &terms.check_regression].concat();
            let mut dropped = Vec::new();
            for check in drop {
                let before = dropped.len();
                dropped.extend(all.iter().filter(|it| task::is_same(it, check)).cloned());
                if dropped.len() == before {
                    return task::no_such_check(check, all.into_iter());
                }
            }
            trial.change_checks(&dropped, add)?;
            let run_context = stored.run_context(&trial)?;
            run_context.refuse_secret("the check", &add.join("\n"))?;
            run_context.require_programs()?;
            Ok(stored.store.update(|mission| {
                mission.change_checks(&dropped, add)?;
                Record::change(mission, |record| {
                    record::add_new(&mut record.run.dropped_checks, dropped);
                })
            })?)
        })
    }

    fn decide(&self, item: Option<usize>, decision: &Decision, text: &str) -> Result<()> {
        self.step(|stored| {
            let before = stored.store.read()?;
            let (run_context, mut after) = (stored.run_context(&before)?, before.clone());
            run_context.refuse_secret("the decision", text)?;
            after.decide(item, decision).map_err(Error::in_plan)?;
            let tasks = after.plan().tasks().iter();
            for added in tasks.filter(|task| before.plan().task(&task.id).is_none()) {
                if let (Author::Host, Some((key, _))) = (stored.origin.author, added.own_settings().next()) {
                    misuse!("a host agent's mission takes `{key}` only from the operator's file; leave it out");
                }
                run_context.require_sound(added, None)?;
            }
            stored
                .store
                .update(|mission| mission.decide(item, decision))
                .map_err(Error::in_plan)
        })
    }

    /// Does what only a written plan allows.
    fn step<T>(&self, step: impl FnOnce(&StoredMission) -> Result<T>) -> Result<T> {
        let stored = &self.stored();
        if stored.is_single() {
            refuse!(
                "{0} is a run of `stockade agent`; go on with setting `continue = {0}` there, or with `stockade check {0}`",
                stored.id
            );
        }
        let _journal = stored.open_journal();
        stored.scope.redacting(|| step(stored))
    }
}
