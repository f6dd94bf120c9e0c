//! What an agent's turn, a sandbox and a stage report, as the facts of a case and of a receipt.

use stockade_acp::Error;
use stockade_acp::schema::StopReason;
use stockade_changes::{Candidate, Objection, TreePath};
use stockade_sandbox::{Exit, Limit, Report};
use stockade_verdict::receipt::{ChangedPath, Confinement, Run};
use stockade_verdict::{CheckStatus, Code, Fault, FaultKind, Reason};

/// How the reason for an edit to a runner ends.
pub(crate) const ALLOW_RUNNER_EDITS: &str =
    "; review that, and allow it with setting `allow-runner-edits`";

/// The fault in what `Client::prompt` returned. Only `end_turn` is none: that call also succeeds
/// for a turn that was cancelled, refused or cut short.
#[must_use]
pub fn turn_fault(ended: &Result<StopReason, Error>) -> Option<Fault> {
    let (kind, why) = match ended {
        Ok(StopReason::EndTurn) => return None,
        Ok(StopReason::MaxTokens) => (FaultKind::Limit, "the model ran out of tokens".into()),
        Ok(StopReason::MaxTurnRequests) => (
            FaultKind::Limit,
            "the agent made too many requests to its model".into(),
        ),
        Ok(StopReason::Refusal) => (FaultKind::Provider, "the model refused to go on".into()),
        Ok(StopReason::Cancelled) | Err(Error::Cancelled) => (
            FaultKind::Cancelled,
            "the agent stopped before its end".into(),
        ),
        Ok(other) => (
            FaultKind::Protocol,
            format!("the agent stopped for the reason {other:?}"),
        ),
        Err(Error::Closed | Error::Io(_)) => (FaultKind::Crash, "the agent hung up".into()),
        Err(error @ Error::Timeout { .. }) => (FaultKind::Timeout, error.to_string()),
        Err(error @ Error::Limit { .. }) => (FaultKind::Limit, error.to_string()),
        Err(error) => (FaultKind::Protocol, error.to_string()),
    };
    Some(Fault::new(kind, why))
}

/// The fault of a sandboxed command that hit a limit. Its own word for that does not count.
pub fn limit_fault(exit: &Exit) -> Option<Fault> {
    let limit = exit.measured_limit?;
    let kind = match limit {
        Limit::Timeout => FaultKind::Timeout,
        _ => FaultKind::Limit,
    };
    let elapsed = exit.elapsed;
    let detail = format!("it ran for {elapsed:.1?}; raise setting `{limit}` to give it more");
    Some(Fault::new(kind, detail))
}

/// How a sandboxed check ended. One that hit a limit gave no answer, whatever its exit code.
pub fn check_status(exit: &Exit) -> CheckStatus {
    match (limit_fault(exit), exit.code) {
        (Some(fault), _) => CheckStatus::Faulted(fault),
        (None, Some(0)) => CheckStatus::Passed,
        (None, Some(code)) => CheckStatus::Failed { code },
        (None, None) => CheckStatus::Faulted(Fault::new(FaultKind::Crash, format!("it {exit}"))),
    }
}

/// What the sandbox in which `ran` ran says that it enforced.
pub fn confinement(ran: impl Into<String>, report: &Report) -> Confinement {
    let mut confinement = Confinement::new(ran, report.backend, &report.layers);
    confinement.network = Some(report.network.to_string());
    confinement.image.clone_from(&report.rootfs_digest);
    confinement.warnings = report.warnings.iter().map(|it| it.code.clone()).collect();
    confinement
}

/// An objection to a candidate, as a reason against a pass. One whose code is unknown still stops it.
pub fn objection_reason(objection: &Objection) -> Reason {
    let known = Code::ALL.iter().find(|it| it.as_str() == objection.code);
    let mut reason = Reason::new(*known.unwrap_or(&Code::TreeUnverified), &objection.message);
    reason.subject = objection.paths.first().map(ToString::to_string);
    reason
}

/// Records what sealing a stage found: its starting tree, and what was borrowed, withheld or edited.
pub fn record_candidate(run: &mut Run, candidate: &Candidate) {
    let names = |paths: &[TreePath]| paths.iter().map(ToString::to_string).collect();
    run.start_tree = Some(candidate.start_digest);
    run.unverified = names(&candidate.borrowed);
    run.test_edits = names(&candidate.test_edits);
    run.runner_edits = names(&candidate.runner_edits);
    // They only help to explain a mismatch, so a long list or name is left out.
    let changes = candidate.changes.iter().take(200);
    run.changed = changes
        .map(|it| ChangedPath::new(it.path.to_string(), it.new.map(|new| new.digest)))
        .filter(|it| it.path.len() <= 256)
        .collect();
    run.withheld = candidate.withheld.iter().map(ToString::to_string).collect();
}
