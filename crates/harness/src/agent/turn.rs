//! One agent's turn on one tree: its sandbox, its ways out, its verdict endpoint and the conversation.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{SandboxTerminals, StderrTail, WorkspaceFiles};
use serde_json::{Value, json};
use stockade_acp::schema::{SessionId, StopReason};
use stockade_acp::{Client, Limits, SessionConfig};
use stockade_acp_proxy::Ending;
use stockade_confine::Root;
use stockade_envguard::{Grants, Recheck, Redactor, Secret};
use stockade_sandbox::{Policy, Report, Stdio};
use stockade_verdict::mcp::{self, Endpoint, SERVER_NAME};
use stockade_verdict::{Code, Fault, NodeRecord, Reason, Task};

use super::adapter::Agent;
use super::ending::{PATIENCE, end, first_fault};
use super::evidence_access::{EvidenceAccess, OnVerdict, Witnessed};
use super::permissions::{self, Permits};
use super::trace::Trace;
use super::transcript::{self, Transcript};
use crate::error::{Context, Result};
use crate::redaction::{Shape, scrubbed};
use crate::scope::Scope;
use crate::settings::Settings;

/// Who is to do what, and where.
pub(crate) struct Assignment<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) agent: &'a Agent,
    pub(crate) permits: &'a Permits,
    /// Shows the tree to work on: the operator's policy, or a [`View`](crate::staging::View) of it.
    pub(crate) policy: &'a Policy,
    pub(crate) task: &'a Task,
    pub(crate) evidence_access: EvidenceAccess,
    pub(crate) on_verdict: OnVerdict,
    /// What a new conversation is told. The project's instructions and the task's checks are added.
    pub(crate) prompt: &'a str,
    /// An earlier conversation, and what to tell it instead if the agent can reload it.
    pub(crate) resume: Option<(&'a str, &'a str)>,
    /// The rest of the run's secrets, which apply to this turn's records too.
    pub(crate) grants: &'a Grants,
}

/// What a turn came to. It is redacted, and fit to store.
#[derive(Debug, Default)]
pub(crate) struct TurnResult {
    pub(crate) node: NodeRecord,
    pub(crate) faults: Vec<Fault>,
    pub(crate) objections: Vec<Reason>,
    pub(crate) session: Option<String>,
    /// The name and version that the agent gave.
    pub(crate) agent: Option<(String, String)>,
    /// The model that the agent says it used.
    pub(crate) model: Option<String>,
    pub(crate) sandbox: Option<Report>,
}

/// A turn whose token is dead and whose processes are gone.
pub(crate) struct Turn {
    pub(crate) result: TurnResult,
    /// What was said and done, then each permission decision. Redacted.
    pub(crate) trace: Vec<Value>,
    /// What the proxy and the brokers did, what became of a login, and the decisions. Redacted.
    pub(crate) report: Value,
    /// What became of a lent login. After `Changed` only `redactor` knows its values, and after `Unreadable` nothing does.
    pub(crate) login: Option<Recheck>,
    /// Knows every secret so far, and the turn's token.
    pub(crate) redactor: Redactor,
    /// Dead by now, and still never to be stored.
    pub(crate) token: Secret,
}

/// What becomes of the agent's updates. Until the prompt is sent they only repeat its history.
struct Listener {
    prompted: bool,
    trace: Trace,
    live: Option<Transcript>,
}

/// An error means that the agent never started, unless it is `in_turn`. What the agent does wrong is
/// the turn's fault.
pub(crate) fn run(work: &Assignment<'_>) -> Result<Turn> {
    let mut started = false;
    take(work, &mut started).map_err(|error| if started { error.cut_short() } else { error })
}

fn take(work: &Assignment<'_>, started: &mut bool) -> Result<Turn> {
    let (evidence_access, scope) = (work.evidence_access, &work.settings.scope);
    let (settings, ready) = (work.settings, work.agent.ready(work.settings)?);
    let (mut policy, mut limits) = (work.policy.clone(), Limits::default());
    limits.turn = *policy.limits.timeout.get_or_insert(limits.turn);
    let (sandbox, _) = ready.start(settings, &policy)?;
    let (sandbox, launch, inside) = (
        Arc::new(sandbox),
        ready.launch,
        ready.network_plan.egress.inside_host(),
    );
    let mut connection = ready.network_plan.connect(&sandbox, scope)?;
    if !launch.home_files().is_empty() {
        let home = sandbox.home().context(
            "this agent needs a home folder for its settings; give setting `home = DIR`",
        )?;
        launch.write_home(&Root::from_fd(sandbox.home_fd()?, home)?)?;
    }
    let files = crate::workspace_root(&sandbox)?;
    let folder: PathBuf = files.path().join(&settings.folder).components().collect();
    let instructions = launch.instructions(&WorkspaceFiles(files.clone()), files.path())?;

    evidence_access.restrict(&mut connection.environment, settings)?;
    let on_verdict = Arc::clone(&work.on_verdict);
    let node = evidence_access.node(work.task, &files, &folder);
    let node = node
        .on_verdict(move |record, token| on_verdict(record, token))
        .start()?;
    let token = Secret::new(node.token().expose());
    let endpoint = Endpoint::new(sandbox.listen(0)?, node.inbox())?;
    let (url, bearer) = (
        endpoint.url().replacen("127.0.0.1", inside, 1),
        format!("Bearer {}", token.expose()),
    );
    let config =
        launch
            .session_config(&folder)
            .mcp_http(SERVER_NAME, url, [("Authorization", bearer)]);
    let _serving = endpoint.spawn()?;
    connection
        .grants
        .extend(work.grants.iter().cloned().chain([token.clone()]));
    connection.redactor = connection.grants.redactor()?;
    let secrets = connection.redactor.clone();
    scope.redact_with(&secrets);

    let permissions = work.permits.policy(
        &files,
        sandbox.report(),
        launch.asks_before_commands(),
        &secrets,
    )?;
    let permissions = evidence_access.trust_tools(permissions);
    let decisions = permissions.log();
    // Events may be kept, and a lent login may yet gain new secrets.
    let held = settings.options.login == Some(true) && !scope.observer.keeps_nothing();
    let listener = Arc::new(Mutex::new(Listener {
        prompted: false,
        trace: Trace::default(),
        live: (!held).then(|| Transcript::new(scope, &secrets)),
    }));
    let heard = Arc::clone(&listener);
    let mut client = Client::builder()
        .limits(limits)
        .permissions(permissions)
        .on_update(move |note| {
            let mut listener = lock(&heard);
            if listener.prompted {
                listener.trace.add(&note.update);
                if let Some(live) = &mut listener.live {
                    live.update(note.update);
                }
            }
        });
    if launch.takes_files() && evidence_access != EvidenceAccess::Blind {
        client = client.files(Witnessed(WorkspaceFiles(files), node.inbox()));
    }
    if work.permits.allow_terminal() {
        let terminals = SandboxTerminals::new(&sandbox, &connection.environment)?;
        client = client.terminals(terminals.redactor(secrets.clone()));
    }

    let mut command = sandbox.command(&launch.command()[0]);
    command
        .args(&launch.command()[1..])
        .envs(connection.environment.iter())
        .current_dir(&folder);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    *started = true;
    scope.cancel.stops(&sandbox);
    let stderr = StderrTail::default();
    stderr.drain_through(
        child.stderr.take().context("the agent has no stderr")?,
        secrets.writer(stderr.clone()),
    )?;
    let (from_agent, to_agent) = child
        .stdout
        .take()
        .zip(child.stdin.take())
        .context("the agent has no pipes")?;
    let mut result = TurnResult {
        sandbox: Some(sandbox.report().clone()),
        ..TurnResult::default()
    };
    let ended = client.connect(from_agent, to_agent).and_then(|client| {
        converse(
            &client,
            work,
            &config,
            &instructions,
            &listener,
            &mut result,
        )
    });

    result.node = node.end();
    let exit = end(
        &mut child,
        matches!(
            ended,
            Err(stockade_acp::Error::Closed | stockade_acp::Error::Io(_))
        ),
    )?;
    sandbox.stop();
    let traffic = connection.finish()?;
    let secrets = traffic.redactor.clone();
    scope.redact_with(&secrets);
    result
        .faults
        .extend(first_fault(ended, &exit, &traffic, &scope.cancel));
    result.objections.extend(permissions::denials(&decisions));
    if traffic
        .login
        .is_some_and(|login| login != Recheck::Unchanged)
    {
        result.objections.push(Reason::new(
            Code::LoginChanged,
            "the lent login was changed or removed inside the sandbox",
        ));
    }

    let mut listener = lock(&listener);
    let ending = match result.faults.is_empty() {
        true => Ending::Whole,
        false => Ending::Cut,
    };
    if let Some(live) = &mut listener.live {
        live.finish(ending);
    }
    let (mut trace, mut decided) = (Vec::new(), Vec::new());
    if traffic.login == Some(Recheck::Unreadable) {
        result.rewrite(|_| "(not kept)".into());
    } else {
        result.rewrite(|text| secrets.redact_str(text));
        if held {
            Transcript::new(scope, &secrets).replay(&listener.trace, ending);
        }
        show_ending(scope, &result, &stderr, &secrets);
        decided = decisions
            .records()
            .iter()
            .map(|record| scrubbed(json!(record), &secrets, Shape::Theirs))
            .collect();
        trace = listener.trace.redacted(&secrets, ending);
        trace.extend(
            decided
                .iter()
                .map(|record| json!({"type": "permission", "data": record})),
        );
    }
    traffic.show(scope);
    let report = json!({"egress": traffic.redacted(&traffic.egress)?, "login": traffic.login, "permissions": decided});
    Ok(Turn {
        result,
        trace,
        report,
        login: traffic.login,
        redactor: secrets,
        token,
    })
}

fn lock(listener: &Mutex<Listener>) -> MutexGuard<'_, Listener> {
    listener.lock().unwrap_or_else(PoisonError::into_inner)
}

fn converse(
    client: &Client,
    work: &Assignment<'_>,
    config: &SessionConfig,
    instructions: &str,
    listener: &Mutex<Listener>,
    result: &mut TurnResult,
) -> Result<StopReason, stockade_acp::Error> {
    result.agent = client
        .agent()
        .agent_info
        .as_ref()
        .map(|info| (info.name.clone(), info.version.clone()));
    let earlier = work.resume.filter(|_| client.can_load_session());
    let reloaded = earlier.map(|(id, prompt)| {
        Ok((
            client.resume_session(&SessionId::new(id), config)?,
            prompt.to_owned(),
        ))
    });
    let (session, prompt) = match reloaded {
        Some(Ok(reloaded)) => reloaded,
        Some(Err(error @ stockade_acp::Error::Mode { .. })) => return Err(error),
        _ => {
            if work.resume.is_some() {
                work.settings.scope.note(
                    "the agent cannot reload its conversation, so it is told the whole task again",
                );
            }
            (
                client.open_session(config)?,
                format!("{}{instructions}", work.prompt),
            )
        }
    };
    result.session = Some(session.id().to_string());
    let options = json!(session.config_options());
    let model = options
        .as_array()
        .and_then(|options| options.iter().find(|option| option["category"] == "model"));
    result.model = model
        .and_then(|option| option["currentValue"].as_str())
        .map(str::to_owned);
    lock(listener).prompted = true;
    client.prompt(&session, prompt + &mcp::instructions(work.task))
}

impl TurnResult {
    /// Passes each text that the agent may have chosen through `clean`.
    pub(crate) fn rewrite(&mut self, clean: impl Fn(&str) -> String) {
        self.node.redact(&clean);
        let details = self.faults.iter_mut().map(|fault| &mut fault.detail);
        let names = self
            .agent
            .iter_mut()
            .flat_map(|(name, version)| [name, version]);
        details
            .chain(names)
            .chain(&mut self.model)
            .for_each(|text| *text = clean(text));
        self.session.take_if(|id| clean(id) != *id);
    }
}

fn show_ending(scope: &Scope, result: &TurnResult, stderr: &StderrTail, secrets: &Redactor) {
    if let Some(verdict) = &result.node.verdict {
        transcript::tail(
            scope,
            if verdict.done {
                "the agent says that it is done"
            } else {
                "the agent says that it is not done"
            },
            &verdict.report,
        );
    }
    if !result.faults.is_empty() && !scope.cancel.is_cancelled() {
        transcript::tail(
            scope,
            "the agent's stderr",
            &secrets.redact_str(&stderr.finish(PATIENCE)),
        );
    }
}
