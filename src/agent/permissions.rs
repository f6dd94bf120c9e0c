//! How an agent's permission requests are answered.

use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use stockade_acp::permission::{
    Answer, Authorizer, Containment, Decision, Effect, Ground, Log, Mode, Policy, Prompt, Request,
    Rule,
};
use stockade_confine::Root;
use stockade_envguard::{Redactor, Secret, VarName};
use stockade_harness::{HttpAuthorizer, WorkspaceFiles};
use stockade_sandbox::{Network, Report};
use stockade_verdict::mcp::{SERVER_NAME, SUBMIT_VERDICT};
use stockade_verdict::{Code, Reason};

use crate::exit::Usage;
use crate::policy::Settings;
use crate::text_prompt::TextPrompt;
use crate::{print, staging};

/// Reads the value of `--permission-rule`.
pub(crate) fn rule(text: &str) -> Result<Rule, String> {
    let mut parts = text.splitn(3, ':');
    let rule = Rule::new(match parts.next().map(str::trim) {
        Some("allow") => Effect::Allow,
        Some("ask") => Effect::Ask,
        Some("deny") => Effect::Deny,
        _ => return Err("start with allow, ask or deny, as in allow:edit:/src".into()),
    });
    let rule = match parts.next().map(str::trim) {
        None | Some("") => {
            return Err("name the kinds after a colon, such as edit,read, or * for any".into());
        }
        Some("*") => rule,
        Some(kinds) => rule.kinds(kinds.split(',').map(str::trim)),
    };
    Ok(parts.fold(rule, |rule, pattern| rule.paths([pattern.trim()])))
}

/// What an agent may do when it asks.
#[derive(Clone, Debug)]
pub(crate) struct Permits {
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
        let (keys, mut token) = (&settings.keys, None);
        if keys.authorizer.is_some() && keys.permissions.is_some() {
            bail!(Usage("--authorizer takes the place of --permissions; drop one, and narrow it with --permission-rule".into()));
        }
        if let Some(name) = &keys.authorizer_token {
            if keys.authorizer.is_none() {
                bail!(Usage("--authorizer-token does nothing without --authorizer; add the URL, or drop the token".into()));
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
            || settings.keys.unrestricted_agent == Some(true);
        if !is_chosen && !at_terminal() {
            bail!(
                "there is no terminal to ask at, so the agent could edit nothing; run this at a terminal, or start it with --permissions allow-all (inside the sandbox), allow-read or deny"
            );
        }
        Ok(())
    }

    /// Refuses bad rules and an unhealthy authorizer, and warns if nobody is there to allow anything.
    pub(crate) fn verify(&self, settings: &Settings) -> Result<()> {
        let workspace = Root::open_ambient(staging::workspace(settings)?)?;
        Policy::default()
            .rules(&self.rules, WorkspaceFiles(workspace))
            .map_err(|error| Usage(format!("--permission-rule: {error}")))?;
        let asks = self.rules.iter().any(|rule| rule.effect() == Effect::Ask);
        if asks && !self.for_editor && !at_terminal() {
            print::warning(
                "there is no terminal to ask at, so whatever an ask rule matches is denied; change that --permission-rule",
            );
        }
        match self.authorizer()? {
            Some(_) => self.require_authorizer()?,
            None if !self.for_editor
                && !at_terminal()
                && matches!(self.mode, None | Some(Mode::Ask)) =>
            {
                print::warning(
                    "there is no terminal to ask at, so the agent is denied whatever no rule allows; choose with --permissions",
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
                .context("--authorizer is not healthy, so nothing was started"),
            None => Ok(()),
        }
    }

    fn authorizer(&self) -> Result<Option<HttpAuthorizer>> {
        self.authorizer
            .as_deref()
            .map(|url| authorizer(url, self.token.as_ref()))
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
        let mode = self
            .mode
            .unwrap_or(if at_terminal() { Mode::Ask } else { Mode::Deny });
        let mut policy = Policy::new(mode).rules(&self.rules, WorkspaceFiles(workspace.clone()))?;
        if !self.for_editor {
            policy = policy.trust_tool(SERVER_NAME, SUBMIT_VERDICT);
        }
        if at_terminal() {
            policy = policy.prompt(Terminal(secrets.clone()));
        }
        let Some(authorizer) = self.authorizer()? else {
            return Ok(policy);
        };
        let containment = Containment::default()
            .limited(report.limits.memory.is_some() && report.limits.pids.is_some())
            .restricted_egress(report.network == Network::None)
            .asks_before_commands(asks_before_commands && !self.allow_terminal);
        policy.governed(authorizer, containment).context("cannot run under --authorizer, where a shell needs --memory, --pids and no --network host")
    }
}

/// The authorizer at `url`, with the variable that should hold its token and that variable's value.
pub(crate) fn authorizer(
    url: &str,
    token: Option<&(VarName, Option<Secret>)>,
) -> Result<HttpAuthorizer> {
    let authorizer = HttpAuthorizer::new(url)?;
    Ok(match token {
        Some((_, Some(token))) => authorizer.bearer(token.expose())?,
        Some((name, None)) => bail!("--authorizer-token names {name}, which is not set; export it"),
        None => authorizer,
    })
}

fn at_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks on stderr without these secrets, and takes for an answer only what is typed while the question stands.
struct Terminal(Redactor);

impl Prompt for Terminal {
    fn ask(&mut self, request: &Request) -> Answer {
        /// Every turn's policy shares the one keyboard.
        static KEYBOARD: Mutex<()> = Mutex::new(());
        let _keyboard = KEYBOARD.lock().unwrap_or_else(PoisonError::into_inner);
        if request.is_withdrawn() || tcflush(io::stdin(), QueueSelector::IFlush).is_err() {
            return Answer::Deny;
        }
        let secrets = self.0.clone();
        let answer = TextPrompt::new(BufReader::new(Typed(request)), io::stderr())
            .redact(move |text| secrets.redact_str(text))
            .ask(request);
        if request.is_withdrawn() {
            let _ = writeln!(io::stderr(), "withdrawn");
        }
        answer
    }
}

/// The terminal's input, unbuffered, which ends when the request is withdrawn.
struct Typed<'a>(&'a Request);

impl Read for Typed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const GLANCE: Timespec = Timespec {
            tv_sec: 0,
            tv_nsec: 50_000_000,
        };
        let stdin = io::stdin();
        loop {
            let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&GLANCE))?;
            if self.0.is_withdrawn() {
                return Ok(0);
            }
            if ready > 0 {
                return Ok(rustix::io::read(&stdin, buffer)?);
            }
        }
    }
}

/// What to say, beside the reasons for not passing, if requests were denied.
pub(super) fn denials(decisions: &Log) -> Option<Reason> {
    let denied = Some(decisions.denied()).filter(|denied| *denied > 0)?;
    let mut fixes = Vec::new();
    for record in decisions
        .records()
        .iter()
        .filter(|record| record.decision == Decision::Deny)
    {
        let fix = match record.ground {
            Ground::Mode | Ground::Unasked => {
                "--permissions allow-all allows them, inside the sandbox"
            }
            Ground::UnaskedRule(_) => {
                "an ask rule needs an answer at a terminal; see your --permission-rule flags"
            }
            Ground::Rule(_) => "see your --permission-rule flags",
            Ground::Authorizer(_) => "--authorizer said no",
            Ground::AuthorizerFailed(_) => "--authorizer gave no ruling",
            Ground::Uncontained => {
                "under --authorizer a shell needs --memory, --pids and no --network host"
            }
            _ => continue,
        };
        fixes.extend((!fixes.contains(&fix)).then_some(fix));
    }
    let count = format!(
        "the agent was denied {}",
        print::count(denied as usize, "permission request")
    );
    Some(Reason::new(
        Code::PermissionDenied,
        fixes
            .iter()
            .fold(count, |text, fix| format!("{text}; {fix}")),
    ))
}
