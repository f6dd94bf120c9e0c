use std::sync::Arc;
use std::time::Duration;

use crate::{safe_line, schema};

/// The result of talking to an agent.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request or a whole connection failed.
///
/// The `Display` form is safe for a terminal, and never cuts the agent's text short, so a redactor can follow it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Reading from or writing to the peer failed.
    #[error("the ACP connection broke: {0}")]
    Io(Arc<std::io::Error>),
    /// The agent closed its output, or the client was closed.
    #[error("the agent closed the connection before it answered; its stderr may say why")]
    Closed,
    /// The peer went past one of the [`Limits`](crate::Limits).
    #[error("ACP limit exceeded: more than {limit} {what}")]
    Limit {
        /// What was counted.
        what: &'static str,
        /// The most that is allowed.
        limit: usize,
    },
    /// The peer sent something that is not ACP.
    #[error("invalid ACP: {}", safe_line(.0))]
    Protocol(String),
    /// The agent speaks another version of the protocol.
    #[error("the agent speaks ACP version {} and this client speaks version 1; use a release of the agent that supports version 1", safe_line(.0))]
    Version(String),
    /// The agent answered a request with an error.
    #[error("the agent answered {method} with error {}", describe(error))]
    #[non_exhaustive]
    Agent {
        /// The request's method.
        method: String,
        /// The error, as the agent sent it.
        error: Box<schema::Error>,
    },
    /// The agent did not answer in time.
    #[error("the agent did not answer {method} within {after:?}")]
    #[non_exhaustive]
    Timeout {
        /// The request's method.
        method: String,
        /// The time it was given.
        after: Duration,
    },
    /// The request was cancelled, and the agent did not confirm it.
    #[error("cancelled before the agent answered")]
    Cancelled,
    /// A mode could not be set, or the agent entered a forbidden one. The connection is closed.
    #[error("agent mode `{}`: {}", safe_line(mode), safe_line(reason))]
    Mode {
        /// The mode's id.
        mode: String,
        /// What went wrong.
        reason: String,
    },
    /// The agent does not offer what the request needs.
    #[error("the agent does not support {}", safe_line(.0))]
    Unsupported(String),
    /// The caller's request is not valid, or one of the caller's callbacks panicked.
    #[error("{}", safe_line(.0))]
    Usage(String),
}

impl Error {
    /// An [`Error::Limit`].
    pub fn limit(what: &'static str, limit: usize) -> Self {
        Self::Limit { what, limit }
    }

    /// Whether a limit or a mode refused the agent, as opposed to the agent or the connection failing.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Limit { .. } | Self::Mode { .. })
    }

    /// Whether the agent wants `authenticate` first.
    pub fn is_auth_required(&self) -> bool {
        matches!(self, Self::Agent { error, .. } if error.code == schema::ErrorCode::AuthRequired)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

fn describe(error: &schema::Error) -> String {
    let mut text = format!("{}: {}", i32::from(error.code), error.message);
    text.extend(error.data.iter().map(|data| format!(" {data}")));
    safe_line(&text).into_owned()
}
