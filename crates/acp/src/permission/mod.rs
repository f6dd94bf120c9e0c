//! Answers to `session/request_permission`, and to the questions of a tool layer of your own ([`Request::new`]).
//!
//! The agent describes its own tool calls, and need not ask at all. Permissions therefore restrain a model inside
//! an honest agent program; the sandbox is what restrains the program.

mod authorizer;
mod policy;
mod record;
mod request;
mod rules;

pub use self::authorizer::{Authorizer, AuthorizerError, Containment, Ruling};
pub use self::policy::{Answer, Mode, Policy, Prompt};
pub use self::record::{Ground, Log, Record};
pub use self::request::Request;
pub use self::rules::{Effect, PathMatcher, Rule, Workspace};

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
