use std::sync::Mutex;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::authorizer::Governor;
use super::{
    Authorizer, AuthorizerError, Containment, Decision, Effect, Ground, Log, Permissions, Record,
    Request,
};
use crate::lock;
use crate::schema::ToolKind;

/// What a [`Policy`] does with a request that nothing else decides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// Deny it.
    #[default]
    Deny,
    /// Ask a person, through the policy's [`Prompt`]. Without one, deny it.
    Ask,
    /// Allow it if its kind is `read`, `search` or `think`.
    AllowRead,
    /// Allow it.
    AllowAll,
}

impl std::str::FromStr for Mode {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        Self::deserialize(name.into_deserializer()).map_err(|_: serde::de::value::Error| {
            crate::Error::Usage(format!(
                "`{name}` is not a permission mode; use one of deny, ask, allow-read, allow-all"
            ))
        })
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Puts a request to a person, one at a time.
pub trait Prompt: Send {
    /// Shows the request and waits for the answer. Pass the agent's text through [`safe_text`](crate::safe_text).
    fn ask(&mut self, request: &Request) -> Answer;
}

/// A person's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Allow this call.
    Allow,
    /// Allow this call, and those of its kind from now on. Rules still apply.
    AllowKind,
    /// Deny this call.
    Deny,
}

/// The ready-made [`Permissions`]. It records each decision. The first of these that applies decides:
///
/// 1. A trusted tool is allowed.
/// 2. A rule that denies.
/// 3. The authorizer, if there is one. What it allows still goes to a person if a rule asks.
/// 4. A rule that asks or allows.
/// 5. The [`Mode`].
#[derive(Default, derive_more::Debug)]
#[debug("Policy {{ mode: {mode:?}, trusted: {trusted:?}, .. }}")]
pub struct Policy {
    mode: Mode,
    trusted: Vec<(String, String)>,
    rules: Option<super::rules::Rules>,
    governor: Option<Governor>,
    person: Mutex<Person>,
    log: Log,
}

#[derive(Default)]
struct Person {
    prompt: Option<Box<dyn Prompt>>,
    allowed_kinds: Vec<ToolKind>,
}

impl Policy {
    /// A policy that answers by `mode`.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            ..Self::default()
        }
    }

    /// Always approves `tool` of the MCP server `server`. Use it for the harness's own tools.
    ///
    /// The tool is known by what the agent program fills in, and never by a title, which a model can choose.
    #[must_use]
    pub fn trust_tool(mut self, server: impl Into<String>, tool: impl Into<String>) -> Self {
        self.trusted.push((server.into(), tool.into()));
        self
    }

    /// Where to ask a person.
    #[must_use]
    pub fn prompt(self, prompt: impl Prompt + 'static) -> Self {
        lock(&self.person).prompt = Some(Box::new(prompt));
        self
    }

    /// Sets the rules, whose paths are relative to `workspace`. An unknown kind or a bad pattern is an error, and so
    /// is a pattern that starts with the workspace's own path or with `~/`, and a second call.
    pub fn rules(
        mut self,
        rules: &[super::Rule],
        workspace: impl super::Workspace + 'static,
    ) -> crate::Result<Self> {
        if self.rules.is_some() {
            let why = "the permission rules are already set; give them all in one call";
            return Err(crate::Error::Usage(why.into()));
        }
        self.rules = Some(super::rules::Rules::new(rules, Box::new(workspace))?);
        Ok(self)
    }

    /// Makes this a governed run: `authorizer` takes the place of the mode, and a failure of it denies.
    ///
    /// Unless `containment` has both limits and restricted egress, whatever may be a shell is denied: the kinds
    /// `execute` and `other`, and requests that could not be read.
    ///
    /// # Errors
    /// The authorizer's health check fails, the run is not contained and the agent need not ask, or the policy
    /// has an authorizer already.
    pub fn governed(
        mut self,
        authorizer: impl Authorizer + 'static,
        containment: Containment,
    ) -> Result<Self, AuthorizerError> {
        if self.governor.is_some() {
            let why = "the policy has one already, and takes no second";
            return Err(AuthorizerError::Invalid(why.into()));
        }
        self.governor = Some(Governor::new(Box::new(authorizer), containment)?);
        Ok(self)
    }

    /// A handle to the decisions. Take it before you give the policy to a client.
    pub fn log(&self) -> Log {
        self.log.clone()
    }

    /// Whether an agent that stopped asking would escape a rule, the authorizer or the mode.
    pub fn restricts(&self) -> bool {
        if self.rules.as_ref().is_some_and(|rules| rules.restrict()) {
            return true;
        }
        self.governor.is_some() || !matches!(self.mode, Mode::Ask | Mode::AllowAll)
    }

    /// Decides and records a request, unless it is one for a person.
    pub fn screen(&self, request: &Request) -> Option<Decision> {
        self.judge(request)
            .ok()
            .map(|(decision, ground)| self.record(request, decision, ground))
    }

    /// Records the decision on a request that [`screen`](Self::screen) left to a person, and returns it.
    pub fn record(&self, request: &Request, decision: Decision, ground: Ground) -> Decision {
        self.log.push(Record::new(request, decision, ground));
        decision
    }

    /// The error is the ground for asking a person.
    fn judge(&self, request: &Request) -> Result<(Decision, Ground), Ground> {
        if !request.can_be_allowed() {
            return Ok((Decision::Deny, Ground::NoOption));
        }
        if self
            .trusted
            .iter()
            .any(|(server, tool)| request.is_mcp_tool(server, tool))
        {
            return Ok((Decision::Allow, Ground::TrustedTool));
        }
        let (effect, ground) = self.effect(request);
        let by_rule = |wanted| effect == wanted && ground != Ground::Mode;
        if let Some(governor) = self.governor.as_ref().filter(|_| !by_rule(Effect::Deny)) {
            let ruling = governor.judge(request);
            if request.is_withdrawn() {
                return Ok((Decision::Deny, Ground::Unasked));
            }
            if ruling.0 == Decision::Deny || !by_rule(Effect::Ask) {
                return Ok(ruling);
            }
        }
        match effect {
            Effect::Deny => Ok((Decision::Deny, ground)),
            Effect::Allow => Ok((Decision::Allow, ground)),
            Effect::Ask => Err(ground),
        }
    }

    fn effect(&self, request: &Request) -> (Effect, Ground) {
        if let Some((effect, index)) = self.rules.as_ref().and_then(|rules| rules.find(request)) {
            return (effect, Ground::Rule(index));
        }
        let reads = matches!(
            request.kind(),
            Some(ToolKind::Read | ToolKind::Search | ToolKind::Think)
        );
        let effect = match self.mode {
            Mode::Ask => Effect::Ask,
            Mode::AllowAll => Effect::Allow,
            Mode::AllowRead if reads => Effect::Allow,
            Mode::AllowRead | Mode::Deny => Effect::Deny,
        };
        (effect, Ground::Mode)
    }

    fn ask(&self, request: &Request, why: &Ground) -> (Decision, Ground) {
        let mut person = lock(&self.person);
        if *why == Ground::Mode
            && request
                .kind()
                .is_some_and(|kind| person.allowed_kinds.contains(&kind))
        {
            return (Decision::Allow, Ground::Remembered);
        }
        let answer = person
            .prompt
            .as_mut()
            .filter(|_| !request.is_withdrawn())
            .map(|prompt| prompt.ask(request));
        // What is typed after a withdrawal may have been meant for something else.
        match answer.filter(|_| !request.is_withdrawn()) {
            None => match *why {
                Ground::Rule(index) => (Decision::Deny, Ground::UnaskedRule(index)),
                _ => (Decision::Deny, Ground::Unasked),
            },
            Some(Answer::Deny) => (Decision::Deny, Ground::Person),
            Some(Answer::Allow) => (Decision::Allow, Ground::Person),
            Some(Answer::AllowKind) => {
                person.allowed_kinds.extend(request.kind());
                (Decision::Allow, Ground::Person)
            }
        }
    }
}

impl Permissions for Policy {
    fn decide(&self, request: &Request) -> Decision {
        let (decision, ground) = self
            .judge(request)
            .unwrap_or_else(|why| self.ask(request, &why));
        self.record(request, decision, ground)
    }
}
