//! Where a mission stands.

use std::path::PathBuf;

use serde::Serialize;
use stockade_changes::Status as Staged;
use stockade_mission::{Attention, Mission, Status, TaskState};
use stockade_verdict::{Case, Code, Digest, Outcome, Reason, Role};

use super::stored::StoredMission;
use crate::error::Result;
use crate::scope::Scope;

/// A mission at one moment. Its reports and details are agents' words.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct MissionState {
    /// Its id, which its staged work has too.
    pub id: String,
    /// `running`, `closed` or `aborted`; for a single task, `open` or `ended`.
    pub status: String,
    /// How it ended, if it has.
    pub outcome: Option<Outcome>,
    /// What moves it on.
    pub next: Option<NextStep>,
    /// The digest of its tree.
    pub tree: Digest,
    /// Each task.
    pub tasks: Vec<TaskSummary>,
    /// Each assertion.
    pub assertions: Vec<AssertionState>,
    /// What awaits a decision.
    pub attention: Vec<Attention>,
    /// Why it did not pass, or what still blocks closing it.
    pub reasons: Vec<Reason>,
    /// Its latest receipt, if it has one.
    pub receipt: Option<String>,
    /// The folder of its logs.
    pub logs: String,
    /// The outcome that it would have if it ended now.
    #[serde(skip)]
    pub outcome_now: Outcome,
    /// Whether every task is done, so that only closing is left.
    #[serde(skip)]
    pub awaits_closing: bool,
    /// Whether it is one [task](crate::Work), with no written plan.
    #[serde(skip)]
    pub is_single: bool,
    /// That of its staged work, unless that was discarded or the run was direct.
    #[serde(skip)]
    pub staged: Option<Staged>,
}

/// The step that moves a written plan on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NextStep {
    /// [`Mission::advance`](crate::Mission::advance).
    Advance,
    /// [`Mission::retry`](crate::Mission::retry), [`patch`](crate::Mission::patch) or [`abort`](crate::Mission::abort).
    Decide,
    /// [`Mission::close`](crate::Mission::close).
    Close,
}

/// One task of a mission.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct TaskSummary {
    /// Its id in the plan.
    pub id: String,
    /// What it is for.
    pub kind: Role,
    /// Where it stands.
    pub state: TaskState,
    /// Who takes it.
    pub agent: Option<String>,
    /// The assertions that it is about.
    pub targets: Vec<String>,
    /// The tasks that it waits for.
    pub depends: Vec<String>,
    /// How many turns it has had.
    pub turns: usize,
    /// What its agent last reported.
    pub report: Option<String>,
}

/// One assertion of a mission.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct AssertionState {
    /// Its id in the plan.
    pub id: String,
    /// What must hold.
    pub text: String,
    /// `passed`, `failed` or `unproven`.
    pub state: &'static str,
}

impl MissionState {
    pub(super) fn of(stored: &StoredMission) -> Result<Self> {
        let mission = stored.store.read()?;
        let (case, staged) = (mission.case(), stored.stage_status()?);
        let receipt = Some(stored.receipt(&mission)?).filter(|path| path.exists());
        let (weighed, reasons) = match mission.outcome() {
            Ok(_sealed) => (Outcome::Passed, Vec::new()),
            Err(unsealed) => (unsealed.outcome(), unsealed.reasons().to_vec()),
        };
        // A single task can always go on, and has an outcome only once that is signed.
        let outcome = match staged {
            _ if !stored.is_single() => (mission.status() != Status::Running).then_some(weighed),
            Some(Staged::Passed) => Some(Outcome::Passed),
            Some(Staged::Failed) => Some(Outcome::Failed),
            Some(Staged::Inconclusive) => Some(Outcome::Inconclusive),
            Some(Staged::Applied) => receipt.is_some().then_some(weighed),
            _ => None,
        };
        let status = match outcome {
            _ if !stored.is_single() => mission.status().to_string(),
            Some(_) => "ended".into(),
            None => "open".into(),
        };
        let tasks = mission
            .tasks()
            .into_iter()
            .map(|(task, state)| TaskSummary {
                id: task.id.clone(),
                kind: task.kind,
                state,
                agent: task.agent.clone(),
                targets: task.targets.clone(),
                depends: task.depends.clone(),
                turns: case
                    .turns
                    .iter()
                    .filter(|turn| turn.step == task.id)
                    .count(),
                report: case
                    .latest(&task.id)
                    .and_then(|turn| Some(turn.node.verdict.as_ref()?.report.clone())),
            });
        let assertions = mission
            .plan()
            .assertions()
            .iter()
            .map(|assertion| AssertionState {
                id: assertion.id.clone(),
                text: assertion.text.clone(),
                state: assertion_state(&case, &assertion.id),
            });
        let shown = |path: PathBuf| path.display().to_string();
        Ok(Self {
            id: stored.id.clone(),
            status,
            outcome,
            next: next_step(&mission),
            tree: mission.tree(),
            tasks: tasks.collect(),
            assertions: assertions.collect(),
            attention: mission.open_attention().cloned().collect(),
            reasons,
            receipt: receipt.map(shown),
            logs: shown(stored.logs()),
            outcome_now: case
                .close()
                .err()
                .map_or(Outcome::Passed, |unsealed| unsealed.outcome()),
            awaits_closing: mission.awaits_closing(),
            is_single: stored.is_single(),
            staged,
        })
    }
}

fn assertion_state(case: &Case, id: &str) -> &'static str {
    let blockers = case.assertion_blockers(id);
    if blockers.is_empty() {
        "passed"
    } else if blockers
        .iter()
        .any(|reason| reason.code == Code::AssertionFailed)
    {
        "failed"
    } else {
        "unproven"
    }
}

fn next_step(mission: &Mission) -> Option<NextStep> {
    (mission.status() == Status::Running && !mission.plan().is_single()).then(|| {
        match mission.open_attention().next() {
            Some(_) => NextStep::Decide,
            None if mission.awaits_closing() => NextStep::Close,
            None => NextStep::Advance,
        }
    })
}

/// The command that moves on the written plan with this id, if there is one and it is running.
pub(crate) fn next_command(scope: &Scope, id: &str) -> Option<String> {
    let step = match next_step(&StoredMission::of(scope, id).ok()??.store.read().ok()?)? {
        NextStep::Advance => "advance",
        NextStep::Decide => "inspect",
        NextStep::Close => "close",
    };
    Some(format!("stockade mission {step} {id}"))
}
