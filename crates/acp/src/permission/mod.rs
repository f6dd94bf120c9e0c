//! Answers to `session/request_permission`.
//!
//! The agent describes its own tool calls, and need not ask at all. Permissions therefore restrain a model inside
//! an honest agent program; the sandbox is what restrains the program.

mod policy;
mod record;
mod request;

pub use self::policy::{Mode, Policy};
pub use self::record::{Ground, Log, Record};
pub use self::request::Request;

/// Decides whether a tool call may go ahead. Without an implementation of its method, it denies.
///
/// [`Policy`] is the ready-made one. A decision may block: it runs on a thread of its own, and cancellation and
/// deadlines do not wait for it.
pub trait Permissions: Send + Sync {
    /// Decides one request.
    fn decide(&self, request: &Request) -> Decision {
        let _ = request;
        Decision::Deny
    }
}

/// The answer to a permission request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Decision {
    /// Go ahead, this once.
    Allow,
    /// Do not.
    Deny,
}
