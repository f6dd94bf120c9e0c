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
        .or_else(|| stockade_harness::facts::limit_fault(exit))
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
    stockade_harness::facts::turn_fault(&ended).map(|fault| match fault.kind {
        FaultKind::Crash => Fault::new(fault.kind, format!("{}, and {exit}", fault.detail)),
        _ => fault,
    })
}
