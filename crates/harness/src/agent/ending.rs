//! Ending an agent, and naming what kept its turn from ending normally.

use std::time::{Duration, Instant};

use stockade_acp::schema::StopReason;
use stockade_sandbox::{Child, Exit};
use stockade_text::safe_line;
use stockade_verdict::{Fault, FaultKind};

use crate::cancel::Cancel;
use crate::error::Result;
use crate::network::NetworkReport;

/// How long an agent that hung up gets to exit and to finish its last words.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// The cause rather than its symptoms: an agent whose provider fails may crash, wait or claim success.
pub(super) fn first_fault(
    ended: Result<StopReason, stockade_acp::Error>,
    exit: &Exit,
    traffic: &NetworkReport,
    cancel: &Cancel,
) -> Option<Fault> {
    let own = crate::facts::limit_fault(exit).or_else(|| fault(ended, exit));
    // An errand that failed, such as a summary, matters only if the agent then gave up.
    let gave_up = own
        .as_ref()
        .is_some_and(|own| matches!(own.kind, FaultKind::Crash | FaultKind::Protocol));
    let provider = traffic.egress.brokers.iter().find_map(|broker| {
        let errand = broker.errand_fault.as_ref().filter(|_| gave_up);
        let said = broker.fault.as_ref().or(errand)?.to_string();
        let said = traffic.redactor.redact_str(&said).replace('\n', " ");
        Some(Fault::new(FaultKind::Provider, safe_line(&said)))
    });
    cancel.fault().or(provider).or(own)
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

fn fault(ended: Result<StopReason, stockade_acp::Error>, exit: &Exit) -> Option<Fault> {
    crate::facts::turn_fault(&ended).map(|fault| match fault.kind {
        FaultKind::Crash => Fault::new(fault.kind, format!("{}, and {exit}", fault.detail)),
        _ => fault,
    })
}
