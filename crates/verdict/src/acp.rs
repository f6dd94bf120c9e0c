//! How a turn ended, in the terms of `stockade-acp`.

use stockade_acp::Error;
use stockade_acp::schema::StopReason;

use crate::{Fault, FaultKind};

impl Fault {
    /// The fault in what `Client::prompt` returned. Only `end_turn` is none: that call also succeeds
    /// for a turn that was cancelled, refused or cut short.
    #[must_use]
    pub fn of_turn(ended: &Result<StopReason, Error>) -> Option<Self> {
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
        Some(Self::new(kind, why))
    }
}
