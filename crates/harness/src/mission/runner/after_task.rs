//! Running a plan's checks after each worker, so that no validator is paid to look at a tree that cannot pass.

use stockade_changes::Stage;
use stockade_mission::{CheckRun, Mission, PlanTask, Status, TaskState};
use stockade_verdict::Role;

use super::Runner;
use super::checks::{failing, failures};
use crate::agent::job::{Extras, Job};
use crate::error::{Context, Result};
use crate::mission::record::Record;

impl Runner {
    /// Runs the checks if a worker has cleared since they last ran. After the last worker, every one must pass.
    pub(super) fn check_after_task(&mut self) -> Result<()> {
        let mission = self.stored.store.read()?;
        let Some(id) = Record::of(&mission)?.checks_due else {
            return Ok(());
        };
        if mission.status() != Status::Running || mission.open_attention().next().is_some() {
            return Ok(());
        }
        let tasks = mission.tasks();
        let is_due = |(task, state): &(&PlanTask, TaskState)| {
            task.id == id && *state == TaskState::Cleared && task.check_after != Some(false)
        };
        let is_to_come = |(task, state): &(&PlanTask, TaskState)| {
            task.kind == Role::Work && matches!(state, TaskState::Waiting | TaskState::Ready)
        };
        if tasks.iter().any(is_due) {
            if tasks.iter().any(is_to_come) {
                self.check_midway(&mission)?;
            } else {
                let objections = self.objections()?;
                self.check(objections)?;
            }
        }
        if self.stored.scope.cancel.is_cancelled() {
            return Ok(());
        }
        self.stored.note(|record| record.checks_due = None)
    }

    /// A worker is held only to the plain checks that passed before it, since a later one may be the one to mend the rest.
    fn check_midway(&mut self, mission: &Mission) -> Result<()> {
        // A set-up that fails counts after the last worker.
        if self.run_context.checks.is_empty() || self.set_up_again()?.is_some() {
            return Ok(());
        }
        let (scope, record) = (&self.stored.scope, self.stored.record()?);
        let (checks, names) = (&self.run_context.checks, &mission.plan().terms().checks);
        let stage = self
            .work_tree
            .stage()
            .context("a mission is always staged")?;
        let checker = self.run_context.checker()?;
        let ran =
            Job::new(&checker, stage, &Stage::check_copy).run(checks, &mut |_| Extras::default());
        let now = failing(names, &ran);
        let before = match &record.failing {
            Some(before) => before.clone(),
            None if now.is_empty() => Vec::new(),
            None => {
                scope.note("checking the starting tree, to see what failed there already");
                let mut job = Job::new(&checker, stage, &Stage::start_copy);
                let step = |check| job.step(check, &Extras::default());
                failing(names, &Vec::from_iter(checks.iter().map(step)))
            }
        };
        if scope.cancel.is_cancelled() {
            return Ok(());
        }
        let broke = now.iter().any(|check| !before.contains(check));
        if !broke && !now.is_empty() {
            scope.note(
                "what fails now failed before this task too, so it is left to the later ones",
            );
        }
        let output = scope.redacted(failures(ran.iter()));
        let run =
            CheckRun::on(mission.tree()).output(self.run_context.check_grants.for_agent(&output)?);
        let add = |run: CheckRun, (name, checked): (&String, &crate::agent::checks::Checked)| {
            run.check(name, checked.status.clone())
        };
        let run = names.iter().zip(&ran).fold(run, add);
        let (logs, sandboxes) = self.keep(&record, &[("check", ran.iter().collect())])?;
        Ok(self.stored.store.update(|mission| {
            if broke {
                mission.record_checks(run);
            }
            Record::change(mission, |record| {
                record.logs.extend(logs);
                (record.failing, record.checked, record.checks_due) = (Some(now), sandboxes, None);
            })
        })?)
    }
}
