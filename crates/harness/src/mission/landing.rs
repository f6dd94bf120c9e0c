//! What landing needs of a stored mission.

use std::path::Path;

use stockade_changes::Stage;
use stockade_confine::Root;
use stockade_envguard::Redactor;
use stockade_mission::{Mission, Plan, Source, Status, Store};
use stockade_verdict::receipt::Artifact;
use stockade_verdict::{NodeRecord, Turn, Verdict};

use super::record::Record;
use super::run_context::RunContext;
use super::runner::Runner;
use super::stored::{Author, ORIGIN, StoredMission};
use crate::error::{Context, Result};
use crate::staging::{find, new_base};

impl StoredMission {
    /// A mission of one task, in the records of `merged`, that has this one's checks and is about to be closed on that tree.
    /// Only its receipt outlasts that stage. It binds this one's latest.
    pub(crate) fn for_merged(&self, merged: &Stage) -> Result<Self> {
        let own = self.store.read()?;
        let mut mission = match self.is_single() {
            true => own.clone(),
            false => as_one_task(&own)?,
        };
        mission.amend(mission.plan().clone())?;
        mission.record = own.record.clone();
        let folder = Root::open_ambient(merged.records_folder()?)?.no_follow();
        let mut trial = Self {
            id: format!("{}-merged", self.id),
            store: Store::open(folder.clone())?,
            folder,
            ..self.clone()
        };
        trial.origin.author = Author::Task;
        let earlier = std::fs::read(self.receipt(&own)?).ok();
        Record::change(&mut mission, |record| {
            record.receipts = 1;
            record
                .run
                .artifacts
                .extend(earlier.map(|bytes| Artifact::new("merged-from", bytes)));
        })?;
        while trial.receipt(&mission)?.exists() {
            Record::change(&mut mission, |record| record.receipts += 1)?;
        }
        trial
            .store
            .create(&mission, &Source::new("the task", own.plan().brief()))?;
        Ok(trial)
    }

    /// The secrets of its workers, if `run_context` still knows them all.
    pub(crate) fn known_secrets(&self, run_context: &RunContext) -> Result<Option<Redactor>> {
        let is_known = self.record()?.can_search(run_context)?;
        Ok(is_known.then_some(run_context.forbidden.redactor()?))
    }

    /// Its label if it has one, its task or brief, and whether it is a written plan that has not ended.
    pub(crate) fn about(&self) -> Result<(Option<String>, String, bool)> {
        let mission = self.store.read()?;
        let label = Record::of(&mission)?.config.last("label");
        let is_running = !self.is_single() && mission.status() == Status::Running;
        Ok((label, mission.plan().brief().to_owned(), is_running))
    }

    pub(crate) fn relocate(mut self, workspace: &Path) -> Result<()> {
        workspace.clone_into(&mut self.origin.workspace);
        Ok(self
            .folder
            .write(ORIGIN, serde_json::to_vec(&self.origin)?)?)
    }

    /// Takes up a written plan for its agents. After a merge that did not land, that is on the checkout as it is now, even if it had closed.
    pub(super) fn open_to_advance(&self) -> Result<Runner> {
        let mission = self.store.read()?;
        if mission.status() == Status::Closed
            && self.is_staged()?
            && new_base::is_due(&find::open(&self.scope, Some(&self.id))?)
        {
            self.run_context(&mission)?.require_agents()?;
            self.store.update(|mission| {
                mission.reopen();
                Ok(())
            })?;
        }
        let mut runner = Runner::open(self, false)?;
        if let Some(news) = runner.take_new_base()? {
            self.store
                .update(|mission| mission.retry_last_worker(&news))?;
        }
        Ok(runner)
    }
}

/// A closed plan as one task that is done. No validator sees the merged tree, so its receipt must not say that one did.
fn as_one_task(plan: &Mission) -> Result<Mission> {
    let single = Plan::single(plan.plan().brief(), "mission", plan.plan().terms().clone())?;
    let mut mission = Mission::new(single, plan.tree());
    let dispatch = mission
        .dispatch(1)
        .pop()
        .context("the mission has no task")?;
    let mut node = NodeRecord::default();
    node.verdict = Some(Verdict::done(
        "The mission closed before its work was merged.",
    ));
    mission.observe(plan.tree(), Vec::new());
    mission.finish(&dispatch, Turn::new(&dispatch.task().id, plan.tree(), node))?;
    Ok(mission)
}
