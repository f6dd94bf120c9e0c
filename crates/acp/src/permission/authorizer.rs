use super::{Decision, Ground, Request};
use crate::safe_line;
use crate::schema::ToolKind;
use crate::text::whole_or_size;

/// An outside authority over permission requests. `stockade_harness::HttpAuthorizer` is one.
///
/// Both methods must return within a bounded time.
pub trait Authorizer: Send + Sync {
    /// Whether it can rule on requests now.
    fn check_health(&self) -> Result<(), AuthorizerError>;
    /// Rules on one request. An error denies it.
    fn authorize(&self, request: &Request) -> Result<Ruling, AuthorizerError>;
}

/// An authorizer's answer.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub struct Ruling {
    /// Whether the call may go ahead.
    pub decision: Decision,
    /// Why, for the record.
    #[serde(default)]
    pub reason: String,
}

impl Ruling {
    /// A ruling. The reason may be empty.
    pub fn new(decision: Decision, reason: impl Into<String>) -> Self {
        Self {
            decision,
            reason: reason.into(),
        }
    }
}

/// Why an authorizer cannot be used, or gave no ruling.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AuthorizerError {
    /// Its settings are wrong.
    #[error("invalid authorizer: {0}")]
    Invalid(String),
    /// It could not be reached, was too slow, or gave something other than a ruling.
    #[error("the authorizer failed: {}", safe_line(.0))]
    Failed(String),
    /// The agent could run commands that the authorizer never sees, in a run that is not contained.
    #[error(
        "this agent runs commands without asking, so a run under an authorizer needs resource limits and restricted egress"
    )]
    Uncontained,
}

/// The facts about a run's sandbox that a governed run depends on. The default is the weakest: no limits, any
/// host, and an agent that runs commands without asking.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct Containment {
    /// Whether limits on memory and processes are enforced.
    pub limited: bool,
    /// Whether the agent reaches only listed hosts.
    pub restricted_egress: bool,
    /// Whether the agent asks permission for its commands: its mode does, and `terminal/*` is off.
    pub asks_before_commands: bool,
}

impl Containment {
    fn fit_for_a_shell(self) -> bool {
        self.limited && self.restricted_egress
    }
}

/// An authorizer that was healthy when the run began.
pub(super) struct Governor {
    authorizer: Box<dyn Authorizer>,
    containment: Containment,
}

impl Governor {
    pub(super) fn new(
        authorizer: Box<dyn Authorizer>,
        containment: Containment,
    ) -> Result<Self, AuthorizerError> {
        if !containment.asks_before_commands && !containment.fit_for_a_shell() {
            return Err(AuthorizerError::Uncontained);
        }
        authorizer.check_health()?;
        Ok(Self {
            authorizer,
            containment,
        })
    }

    pub(super) fn judge(&self, request: &Request) -> (Decision, Ground) {
        let may_be_a_shell = matches!(
            request.kind(),
            None | Some(ToolKind::Execute | ToolKind::Other)
        );
        if may_be_a_shell && !self.containment.fit_for_a_shell() {
            return (Decision::Deny, Ground::Uncontained);
        }
        let kept = |text: &str| safe_line(&whole_or_size(text)).into_owned();
        match self.authorizer.authorize(request) {
            Ok(ruling) => (ruling.decision, Ground::Authorizer(kept(&ruling.reason))),
            Err(error) => (
                Decision::Deny,
                Ground::AuthorizerFailed(kept(&error.to_string())),
            ),
        }
    }
}
