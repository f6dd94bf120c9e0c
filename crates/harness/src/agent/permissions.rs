//! How an agent's permission requests are answered.

use std::sync::Arc;

use crate::{HttpAuthorizer, WorkspaceFiles};
use stockade_acp::permission::{
    Answer, Authorizer, Containment, Decision, Effect, Ground, Log, Mode, Policy, Prompt, Request,
    Rule,
};
use stockade_confine::Root;
use stockade_envguard::{Redactor, Secret, VarName};
use stockade_sandbox::{Network, Report};
use stockade_verdict::mcp::{SERVER_NAME, SUBMIT_VERDICT};
use stockade_verdict::{Code, Reason};

use crate::error::{Context, Error, Result, misuse, refuse};
use crate::event::Observer;
use crate::scope::{Scope, count};
use crate::settings::Settings;

/// What an agent may do when it asks.
#[derive(Clone, Debug)]
pub(crate) struct Permits {
    scope: Scope,
    mode: Option<Mode>,
    rules: Vec<Rule>,
    authorizer: Option<String>,
    /// The variable that should hold the authorizer's token, and its value.
    token: Option<(VarName, Option<Secret>)>,
    allow_terminal: bool,
    for_editor: bool,
}

impl Permits {
    /// Reads the authorizer's token, and keeps it out of every environment that `settings` builds.
    pub(crate) fn new(settings: &mut Settings) -> Result<Self> {
        let (keys, mut token) = (&settings.options, None);
        if keys.authorizer.is_some() && keys.permissions.is_some() {
            misuse!(
                "setting `authorizer` takes the place of setting `permissions`; drop one, and narrow it with setting `permission-rule`"
            );
        }
        if let Some(name) = &keys.authorizer_token {
            if keys.authorizer.is_none() {
                misuse!(
                    "setting `authorizer-token` does nothing without setting `authorizer`; add the URL, or drop the token"
                );
            }
            let value = settings
                .parent
                .get(name.as_str())
                .filter(|value| !value.is_empty());
            token = Some((
                name.clone(),
                value.map(|value| Secret::new(value.to_string_lossy())),
            ));
            settings.env = settings.env.clone().never(name.as_str().parse()?);
        }
        Ok(Self {
            scope: settings.scope.clone(),
            mode: keys.permissions,
            rules: keys.permission_rule.clone(),
            authorizer: keys.authorizer.clone(),
            token,
            allow_terminal: keys.allow_terminal == Some(true),
            for_editor: false,
        })
    }

    /// Leaves the asking to an editor. Its agent has no verdict tool, so none is trusted.
    pub(crate) fn for_editor(self) -> Self {
        Self {
            mode: self.mode.or(Some(Mode::Ask)),
            for_editor: true,
            ..self
        }
    }

    /// For an agent that may use no tool of its own.
    pub(crate) fn denying(&self) -> Self {
        Self {
            mode: Some(Mode::Deny),
            rules: Vec::new(),
            authorizer: None,
            allow_terminal: false,
            ..self.clone()
        }
    }

    /// With another mode, if there is one. The rules stay.
    pub(crate) fn in_mode(&self, mode: Option<Mode>) -> Self {
        Self {
            mode: mode.or(self.mode),
            ..self.clone()
        }
    }

    /// For a session's tools. As with an agent, a read needs no answer unless a rule or an authorizer says so.
    pub(crate) fn reading_freely(&self) -> Self {
        let mut permits = self.clone();
        permits
            .rules
            .push(Rule::new(Effect::Allow).kinds(["read", "search"]));
        permits
    }

    /// Whether anyone has said what is allowed, or could be asked.
    pub(crate) fn has_a_say(&self) -> bool {
        self.mode.is_some()
            || !self.rules.is_empty()
            || self.authorizer.is_some()
            || self.scope.observer.can_ask()
    }

    /// The harness's own credential, to be redacted like any other.
    pub(crate) fn secret(&self) -> Option<Secret> {
        self.token.as_ref()?.1.clone()
    }

    pub(crate) fn allow_terminal(&self) -> bool {
        self.allow_terminal
    }

    /// Refuses a turn in which every request would be denied although the operator never chose that.
    pub(crate) fn require_choice(&self, settings: &Settings) -> Result<()> {
        let is_chosen = !matches!(self.mode, None | Some(Mode::Ask))
            || self.authorizer.is_some()
            || self.rules.iter().any(|rule| rule.effect() == Effect::Allow)
            || settings.options.unrestricted_agent == Some(true);
        if !is_chosen && !self.scope.observer.can_ask() {
            refuse!(
                "there is no terminal to ask at, so the agent could edit nothing; run this at a terminal, or start it with setting `permissions = allow-all` (inside the sandbox), allow-read or deny"
            );
        }
        Ok(())
    }

    /// Refuses bad rules and an unhealthy authorizer, and warns if nobody is there to allow anything.
    pub(crate) fn verify(&self, settings: &Settings) -> Result<()> {
        let workspace = Root::open_ambient(settings.workspace()?)?;
        Policy::default()
            .rules(&self.rules, WorkspaceFiles(workspace))
            .map_err(|error| Error::usage(format!("setting `permission-rule`: {error}")))?;
        let asks = self.rules.iter().any(|rule| rule.effect() == Effect::Ask);
        if asks && !self.for_editor && !self.scope.observer.can_ask() {
            self.scope.warning(
                "there is no terminal to ask at, so whatever an ask rule matches is denied; change that setting `permission-rule`",
            );
        }
        match self.authorizer()? {
            Some(_) => self.require_authorizer()?,
            None if !self.for_editor
                && !self.scope.observer.can_ask()
                && matches!(self.mode, None | Some(Mode::Ask)) =>
            {
                self.scope.warning(
                    "there is no terminal to ask at, so the agent is denied whatever no rule allows; choose with setting `permissions`",
                )
            }
            None => {}
        }
        Ok(())
    }

    /// Refuses an authorizer that is not healthy.
    pub(crate) fn require_authorizer(&self) -> Result<()> {
        match self.authorizer()? {
            Some(authorizer) => authorizer
                .check_health()
                .context("setting `authorizer` is not healthy, so nothing was started"),
            None => Ok(()),
        }
    }

    fn authorizer(&self) -> Result<Option<HttpAuthorizer>> {
        self.authorizer
            .as_deref()
            .map(|url| authorizer(url, self.token.as_ref(), &self.scope))
            .transpose()
    }

    /// The policy for one turn, in a sandbox that enforces `report` and shows `workspace`.
    pub(crate) fn policy(
        &self,
        workspace: &Root,
        report: &Report,
        asks_before_commands: bool,
        secrets: &Redactor,
    ) -> Result<Policy> {
        let mode = self.mode.unwrap_or(if self.scope.observer.can_ask() {
            Mode::Ask
        } else {
            Mode::Deny
        });
        let mut policy = Policy::new(mode).rules(&self.rules, WorkspaceFiles(workspace.clone()))?;
        if !self.for_editor {
            policy = policy.trust_tool(SERVER_NAME, SUBMIT_VERDICT);
        }
        if self.scope.observer.can_ask() {
            policy = policy.prompt(Asking(self.scope.observer.clone(), secrets.clone()));
        }
        let Some(authorizer) = self.authorizer()? else {
            return Ok(policy);
        };
        let containment = Containment {
            limited: report.limits.memory.is_some() && report.limits.pids.is_some(),
            restricted_egress: report.network == Network::None,
            asks_before_commands: asks_before_commands && !self.allow_terminal,
        };
        policy.governed(authorizer, containment).context("cannot run under setting `authorizer`. For an agent that runs commands without asking, give setting `memory` and setting `pids` yourself, and leave out setting `network = host`")
    }
}

/// The authorizer at `url`, with the variable that should hold its token and that variable's value.
pub(crate) fn authorizer(
    url: &str,
    token: Option<&(VarName, Option<Secret>)>,
    scope: &Scope,
) -> Result<HttpAuthorizer> {
    let authorizer = HttpAuthorizer::new(url)?.variables(scope.environment.iter())?;
    Ok(match token {
        Some((_, Some(token))) => authorizer.bearer(token.expose())?,
        Some((name, None)) => {
            refuse!("setting `authorizer-token` names {name}, which is not set; export it")
        }
        None => authorizer,
    })
}

/// Puts a question to the observer, with the secrets that it must not show.
struct Asking(Arc<dyn Observer>, Redactor);

impl Prompt for Asking {
    fn ask(&mut self, request: &Request) -> Answer {
        self.0.ask(request, &self.1)
    }
}

/// What to say, beside the reasons for not passing, if requests were denied.
pub(crate) fn denials(decisions: &Log) -> Option<Reason> {
    let denied = Some(decisions.denied()).filter(|denied| *denied > 0)?;
    let mut fixes = Vec::new();
    for record in decisions
        .records()
        .iter()
        .filter(|record| record.decision == Decision::Deny)
    {
        let fix = match record.ground {
            Ground::Mode | Ground::Unasked => {
                "setting `permissions = allow-all` allows them, inside the sandbox"
            }
            Ground::UnaskedRule(_) => {
                "an ask rule needs an answer at a terminal; see setting `permission-rule`"
            }
            Ground::Rule(_) => "see setting `permission-rule`",
            Ground::Authorizer(_) => "setting `authorizer` said no",
            Ground::AuthorizerFailed(_) => "setting `authorizer` gave no ruling",
            Ground::Uncontained => {
                "under setting `authorizer` a shell needs setting `memory`, setting `pids` and no setting `network = host`"
            }
            _ => continue,
        };
        fixes.extend((!fixes.contains(&fix)).then_some(fix));
    }
    let start = format!(
        "the agent was denied {}",
        count(denied as usize, "permission request")
    );
    Some(Reason::new(
        Code::PermissionDenied,
        fixes
            .iter()
            .fold(start, |text, fix| format!("{text}; {fix}")),
    ))
}
