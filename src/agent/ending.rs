//! Ending an agent, and naming what kept its turn from ending normally.

use std::time::{Duration, Instant};

use anyhow::Result;
use stockade_acp::Error;
use stockade_acp::schema::StopReason;
use stockade_sandbox::{Child, Exit};
use stockade_verdict::{Fault, FaultKind};

use super::interrupt;
use crate::policy::Traffic;

/// How long an agent that hung up gets to exit and to finish its last words.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// The cause rather than its symptoms: an agent whose provider fails may crash, wait or claim success.
pub(super) fn first_fault(
    ended: Result<StopReason, Error>,
    exit: &Exit,
    traffic: &Traffic,
) -> Option<Fault> {
    let provider = || {
        Some(Fault::new(
            FaultKind::Provider,
            traffic.egress.provider_fault()?.to_string(),
        ))
    };
    interrupt::fault()
        .or_else(provider)
        .or_else(|| Fault::of_limit(exit))
        .or_else(|| fault(ended, exit))
}

/// Ends the agent. One that `hung_up` is probably exiting, and its own status says more than our signal.
pub(super) fn end(child: &mut Child, hung_up: bool) -> Result<Exit> {
    let since = Instant::now();
    while hung_up && since.elapsed() < PATIENCE && child.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill();
    Ok(child.wait()?)
}

fn fault(ended: Result<StopReason, Error>, exit: &Exit) -> Option<Fault> {
    Some(match ended {
        Ok(StopReason::EndTurn) => return None,
        Ok(StopReason::MaxTokens) => Fault::new(FaultKind::Limit, "the model ran out of tokens"),
        Ok(StopReason::MaxTurnRequests) => Fault::new(
            FaultKind::Limit,
            "the agent made too many requests to its model",
        ),
        Ok(StopReason::Refusal) => Fault::new(FaultKind::Provider, "the model refused to go on"),
        Ok(StopReason::Cancelled) | Err(Error::Cancelled) => {
            Fault::new(FaultKind::Cancelled, "the agent stopped before its end")
        }
        Ok(other) => Fault::new(
            FaultKind::Protocol,
            format!("the agent stopped for the reason {other:?}"),
        ),
        Err(Error::Closed | Error::Io(_)) => {
            Fault::new(FaultKind::Crash, format!("the agent hung up, and {exit}"))
        }
        Err(error @ Error::Timeout { .. }) => Fault::new(FaultKind::Timeout, error.to_string()),
        Err(error @ Error::Limit { .. }) => Fault::new(FaultKind::Limit, error.to_string()),
        Err(error) => Fault::new(FaultKind::Protocol, error.to_string()),
    })
}
