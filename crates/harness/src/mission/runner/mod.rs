//! The one process that runs a mission's agents and checks, whether it has one task or a written plan.

mod after_task;
mod checks;
mod new_base;
mod retries;
mod turns;
mod visit;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stockade_changes::{Candidate, Outcome, SweepReport};
use stockade_envguard::{Recheck, Redactor};
use stockade_mission::{Mission, RunnerLock, Status};
use stockade_sandbox::Report;
use stockade_verdict::{Assessment, Code, Reason};

use super::node::FollowUpPrompt;
use super::record::Record;
use super::run_context::RunContext;
use super::stored::StoredMission;
use super::work_tree::WorkTree;
use crate::agent::checks::Checked;
use crate::agent::differential::Compared;
use crate::agent::evidence::Out;
use crate::agent::started;
use crate::by_test::{Baseline, Suites};
use crate::error::{Result, refuse};
use crate::event::{Event, Step};
use crate::journal::Until;
use crate::staging::{self, find};

/// Why a mission whose staged work is gone cannot go on.
pub(super) const GONE: &str =
    "this mission's changes were applied or discarded, so only `stockade mission abort` is left";

pub(crate) struct Runner {
    /// The checks' run on the starting tree. It ends before the stage does.
    pub(crate) baseline: Option<Baseline>,
    suites: Suites,
    pub(crate) stored: StoredMission,
    pub(crate) run_context: RunContext,
    pub(crate) work_tree: WorkTree,
    pub(crate) seen: Seen,
    _runner_lock: RunnerLock,
    _journal: Until,
    /// Dropping it ends the watch for an abort.
    _watch: Option<mpsc::Sender<()>>,
}

/// What this process has observed.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) took_turn: bool,
    /// What a single task's next turn must be told of its new base.
    pub(crate) news: String,
    /// What the last worker's sandbox enforced, and what it reached and was allowed.
    pub(crate) report: Map<String, Value>,
    pub(crate) setup: Vec<Checked>,
    pub(crate) checks: Vec<Checked>,
    pub(crate) compared: Vec<Compared>,
    pub(crate) tests: Vec<Assessment>,
    pub(crate) candidate: Option<Candidate>,
    pub(crate) sweeps: Vec<SweepReport>,
    /// What stands against the tree, once that has been read.
    pub(crate) objections: Option<Vec<Reason>>,
    /// The last worker's turn did not end normally, so what it left behind proves nothing either way.
    faulted: bool,
    /// What became of a login that did not come back as it was lent, and what is known of its values.
    changed_login: Option<(Recheck, Redactor)>,
}

impl Seen {
    /// The runs of the set-up, then of each kind of check, under the name that their logs get.
    pub(crate) fn logs(&self) -> [(&'static str, Vec<&Checked>); 4] {
        let compared = || self.compared.iter();
        [
            ("setup", self.setup.iter().collect()),
            ("check", self.checks.iter().collect()),
            ("before", compared().flat_map(|runs| &runs.before).collect()),
            ("after", compared().flat_map(|runs| &runs.after).collect()),
        ]
    }
}

/// The fields of a report that come from a worker's turn.
fn turn_report(sandbox: Option<&Report>, decisions: &Value) -> Map<String, Value> {
    [&json!(sandbox), decisions]
        .into_iter()
        .filter_map(|part| part.as_object().cloned())
        .flatten()
        .collect()
}

impl Runner {
    pub(crate) fn new(
        runner_lock: RunnerLock,
        stored: StoredMission,
        run_context: RunContext,
        mut work_tree: WorkTree,
    ) -> Result<Self> {
        let suites = match &mut work_tree {
            WorkTree::Staged(stage) => {
                let checks = (&run_context.checks[..], &run_context.differentials[..]);
                let folder = &run_context.settings.folder;
                let names = |name: &String| run_context.settings.scope.redacted(name);
                Suites::new(stage, folder, &run_context.terms, checks, &names)?
            }
            WorkTree::Direct(_) => Suites::default(),
        };
        stored.scope.emit(Event::Step(Step::Running));
        let report = turn_report(stored.record()?.sandbox.as_ref(), &stored.decisions()?);
        Ok(Self {
            baseline: None,
            suites,
            _runner_lock: runner_lock,
            _journal: stored.open_journal(),
            _watch: (!stored.is_single()).then(|| watch(&stored)).transpose()?,
            seen: Seen {
                report,
                ..Seen::default()
            },
            stored,
            run_context,
            work_tree,
        })
    }

    /// Takes up a written plan. `allow_runner_edits` holds for this command alone.
    pub(crate) fn open(stored: &StoredMission, allow_runner_edits: bool) -> Result<Self> {
        let (runner_lock, mission) = (stored.lock_runner()?, stored.store.read()?);
        if mission.status() != Status::Running {
            refuse!("{} is {}", stored.id, mission.status());
        }
        if !stored.is_staged()? {
            refuse!("{GONE}");
        }
        let run_context = stored.run_context(&mission)?;
        run_context.require_programs()?;
        run_context.require_agents()?;
        let mut stage = find::open(&run_context.settings.scope, Some(&stored.id))?;
        stage.allow_runner_edits(allow_runner_edits || run_context.terms.allow_runner_edits);
        // A check may have come later than the stage.
        stage.add_runners(started::scripts(
            &run_context.settings,
            &run_context.checks,
        )?)?;
        let runner = Self::new(
            runner_lock,
            stored.clone(),
            run_context,
            WorkTree::Staged(Box::new(stage)),
        )?;
        runner.require_same_credentials(&mission)?;
        Ok(runner)
    }

    /// A login is a file, which can change while this process runs.
    fn require_same_credentials(&self, mission: &Mission) -> Result<()> {
        let (id, record) = (&self.stored.id, Record::of(mission)?);
        if self.stored.is_single() || mission.status() != Status::Running {
            return Ok(());
        }
        if record.login_in_doubt {
            refuse!(
                "{}: the login that was lent to {id} was never read again, so its tree cannot be searched for secrets; abort the mission",
                Code::LoginChanged
            );
        }
        if !record.has_same_credentials(&self.stored.run_context(mission)?)? {
            refuse!(
                "{}: a credential has changed since {id} started, so its records can no longer be searched for the earlier one; restore it, or abort the mission",
                Code::CredentialRotated
            );
        }
        Ok(())
    }

    /// Runs the set-up if it is still due, then every task that is ready.
    pub(crate) fn advance(&mut self, follow_up: Option<&FollowUpPrompt>) -> Result<()> {
        // A single task's set-up is part of its turn, so that a failed one has an outcome.
        if !self.stored.is_single() {
            if let Some(reason) = self.set_up()? {
                let reason = reason
                    .to_string()
                    .replace("setting `setup-host`", "`setup-hosts` to the plan");
                refuse!("{reason}; `stockade mission advance` tries again");
            }
            self.observe(None)?;
        }
        self.run_ready(false, follow_up)
    }

    /// Runs the checks, the judges and the reviewer, and closes the mission if all is proved.
    pub(crate) fn close(&mut self) -> Result<()> {
        let objections = self.objections()?;
        // A single task is signed whatever it comes to, with every reason. A plan goes on running.
        if !self.stored.is_single() {
            if !self.stored.store.read()?.awaits_closing() || !objections.is_empty() {
                return Ok(());
            }
            self.run_context.signing()?.probe()?;
            Out::named(&self.run_context.settings, false)?;
        }
        self.check(objections)?;
        self.run_ready(true, None)?;
        if !self.stored.scope.cancel.is_cancelled() {
            self.stored
                .store
                .update(|mission| Ok(mission.close().is_ok()))?;
        }
        Ok(())
    }

    /// Undoes a command that was refused before its turn. The outcome returns only for the same candidate.
    pub(crate) fn restore(
        &mut self,
        mut earlier: Mission,
        concluded: Option<(Candidate, Outcome)>,
    ) -> Result<()> {
        let allowed = earlier.plan().terms().allow_runner_edits;
        self.stored.store.update(|mission| {
            // A set-up stays done.
            let now = Record::of(mission)?;
            Record::change(&mut earlier, |record| {
                (record.is_set_up, record.run.sandboxes) = (now.is_set_up, now.run.sandboxes);
                record.run.setups = now.run.setups;
            })?;
            *mission = earlier;
            Ok(())
        })?;
        if let (WorkTree::Staged(stage), Some((candidate, outcome))) =
            (&mut self.work_tree, concluded)
        {
            stage.allow_runner_edits(allowed);
            staging::seal(
                &self.stored.scope,
                stage,
                Some(&self.run_context.forbidden.redactor()?),
            )?;
            stage.conclude(&candidate, outcome)?;
        }
        Ok(())
    }

    /// Every secret that is known so far.
    pub(crate) fn secrets(&self) -> Result<Redactor> {
        match &self.seen.changed_login {
            Some((_, secrets)) => Ok(secrets.clone()),
            None => Ok(self.run_context.grants.redactor()?),
        }
    }
}

/// Cancels the run once another process has aborted the mission.
fn watch(stored: &StoredMission) -> Result<mpsc::Sender<()>> {
    let cancel = stored.scope.cancel.clone();
    let (store, (keep, ended)) = (stored.store.clone(), mpsc::channel());
    std::thread::Builder::new()
        .name("abort".into())
        .spawn(move || {
            while ended.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout)
                && !cancel.is_cancelled()
            {
                if store
                    .read()
                    .is_ok_and(|mission| mission.status() == Status::Aborted)
                {
                    return cancel.cancel();
                }
            }
        })?;
    Ok(keep)
}
