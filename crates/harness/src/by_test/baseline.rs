//! The checks' run on the starting tree. It goes on beside the agent's turn, and is kept with the stage.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use stockade_changes::Stage;
use stockade_confine::Root;
use stockade_envguard::Grants;
use stockade_verdict::{CheckStatus, Digest, TestRun};

use super::suite::Suite;
use crate::agent::check_grants::CheckGrants;
use crate::agent::checks::Checker;
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::event::Event;
use crate::settings::Settings;

/// The results of each check that was run, where they could be read.
pub(super) type Runs = Vec<Option<TestRun>>;

/// Dropping it ends the run.
pub(crate) struct Baseline {
    cancel: Cancel,
    thread: Option<JoinHandle<()>>,
    result: Mutex<Receiver<Runs>>,
}

impl Baseline {
    /// Starts the run, unless the stage has kept one of the same checks in the same surroundings.
    pub(crate) fn start(
        settings: &Settings,
        (grants, granted): (&Grants, &CheckGrants),
        stage: &Stage,
        suite: &Suite,
    ) -> Result<Self> {
        let file = format!(
            "baseline-{}.json",
            Checker::new(settings, grants, granted)?.surroundings(suite)
        );
        let records = Root::open_ambient(stage.records_folder()?)?.with_max_file_size(u64::MAX);
        let (sender, result) = mpsc::channel();
        let mut baseline = Self {
            cancel: settings.scope.cancel.child(),
            thread: None,
            result: Mutex::new(result),
        };
        if let Some(kept) = records
            .read(&file)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
        {
            let _ = sender.send(kept);
            return Ok(baseline);
        }
        for check in &suite.checks[..suite.reach()] {
            settings.scope.note(format_args!(
                "running `{check}` on a copy of the starting tree, to know its tests"
            ));
        }
        let (mut settings, grants, stage, suite) = (
            settings.clone(),
            grants.clone(),
            stage.reader()?,
            suite.clone(),
        );
        let granted = granted.clone();
        settings.scope.cancel = baseline.cancel.clone();
        settings.scope.observer = Arc::new(|_: Event<'_>| {});
        let run = move || {
            let Ok(checker) = Checker::new(&settings, &grants, &granted) else {
                return;
            };
            let mut job = Job::new(&checker, &stage, &Stage::start_copy);
            let step = |index: usize| {
                let mut run =
                    |tests| job.step(&suite.checks[index], &suite.extras(index, tests, None));
                let all = run(Tests::All);
                let is_lost = all.tests.as_ref().is_none_or(TestRun::is_empty)
                    && suite.runners[index].may_stop_pytest();
                if is_lost && !settings.scope.cancel.is_cancelled() {
                    run(Tests::Check)
                } else {
                    all
                }
            };
            let ran = Vec::from_iter((0..suite.reach()).map(step));
            let is_whole = ran
                .iter()
                .all(|run| !matches!(run.status, CheckStatus::Faulted(_)));
            let runs = Runs::from_iter(ran.into_iter().map(|run| run.tests));
            if let (true, Ok(json)) = (is_whole, serde_json::to_vec(&runs)) {
                // Without it, the next command runs the checks again.
                let _ = records.write(&file, json);
            }
            let _ = sender.send(runs);
        };
        baseline.thread = Some(
            std::thread::Builder::new()
                .name("baseline".into())
                .spawn(run)?,
        );
        Ok(baseline)
    }

    /// Waits for its end.
    pub(super) fn wait(&mut self) {
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !std::thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }

    /// Its results. The bug may be a hang, so after `patience` it is cut short.
    pub(super) fn finish(self, patience: Duration) -> Runs {
        let result = self.result.lock().unwrap_or_else(PoisonError::into_inner);
        result.recv_timeout(patience).unwrap_or_else(|_| {
            self.cancel.cancel();
            result.recv().unwrap_or_default()
        })
    }
}

impl Drop for Baseline {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.wait();
    }
}

/// Raise it when a runner's output is read into other names or statuses, so that results which were kept are not compared with new ones.
const READING: u32 = 1;

impl Checker<'_> {
    /// Stands for all but the tree that could change what a suite's tests come to.
    fn surroundings(&self, suite: &Suite) -> Digest {
        let (policy, variables) = (self.policy(), Vec::from_iter(self.environment.iter()));
        let paths = (
            &self.settings.folder,
            &policy.read,
            &policy.write,
            &policy.forward,
            &policy.rootfs,
        );
        Digest::of(format!(
            "{:?}",
            (READING, suite.reached(), variables, paths, policy.backend)
        ))
    }

    /// Whether two runs at once could meet in a folder or a service of the host.
    pub(crate) fn shares_state(&self) -> bool {
        let policy = self.policy();
        !policy.write.is_empty()
            || !policy.forward.is_empty()
            || policy.backend == stockade_sandbox::Backend::DangerouslyUnconfined
    }
}
