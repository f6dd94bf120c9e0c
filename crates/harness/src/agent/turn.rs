//! One agent's turn on one tree: its sandbox, its ways out, its verdict endpoint and the conversation.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::{SandboxTerminals, StderrTail, WorkspaceFiles};
use serde_json::{Value, json};
use stockade_acp::permission::Log;
use stockade_acp::schema::{SessionId, StopReason};
use stockade_acp::{Client, Error, Limits, SessionConfig};
use stockade_acp_proxy::Ending;
use stockade_envguard::{Environment, Grants, Recheck, Redactor, Secret};
use stockade_sandbox::{Policy, Report, Sandbox};
use stockade_verdict::mcp::{self, Endpoint, SERVER_NAME};
use stockade_verdict::receipt::Usage;
use stockade_verdict::{Code, Fault, NodeRecord, Reason, Task};

use super::adapter::Agent;
use super::ending::{PATIENCE, end, first_fault};
use super::evidence_access::{EvidenceAccess, OnVerdict, Witnessed};
use super::permissions::{self, Permits};
use super::process;
use super::trace::Trace;
use super::transcript::{self, Transcript};
use crate::error::Result;
use crate::lock::lock;
use crate::network::NetworkReport;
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
    pub(crate) prepare: &'a Prepare<'a>,
}

/// Readies a sandbox before its agent starts, and gives what to add to the prompt.
pub(crate) type Prepare<'a> = dyn Fn(&Sandbox, &Environment) -> Result<String> + 'a;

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
    /// The model that the broker saw answer it.
    pub(crate) answered_by: Option<String>,
    pub(crate) usage: Vec<Usage>,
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
    let sandbox = Arc::new(sandbox);
    let launch = ready.launch;
    let inside = ready.network_plan.egress.inside_host();
    let mut connection = ready.network_plan.connect(&sandbox, scope)?;
    process::write_home(&launch, &sandbox)?;
    let files = crate::workspace_root(&sandbox)?;
    let folder: PathBuf = files.path().join(&settings.folder).components().collect();
    let instructions = launch.instructions(&WorkspaceFiles(files.clone()), files.path())?;

    evidence_access.restrict(&mut connection.environment, settings)?;
    let instructions = (work.prepare)(&sandbox, &connection.environment)? + &instructions;
    let on_verdict = Arc::clone(&work.on_verdict);
    let node = evidence_access.node(work.task, &files, &folder);
    let node = node
        .on_verdict(move |record, token| on_verdict(record, token))
        .start()?;
    let token = Secret::new(node.token().expose());
    let endpoint = Endpoint::new(sandbox.listen(0)?, node.inbox())?;
    let url = endpoint.url().replacen("127.0.0.1", inside, 1);
    let bearer = [("Authorization", format!("Bearer {}", token.expose()))];
    let config = launch.session_config(&folder);
    let config = config.mcp_http(SERVER_NAME, url, bearer);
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

    let mut agent = process::spawn(&launch, &sandbox, &connection, &folder)?;
    *started = true;
    scope.cancel.stops(&sandbox);
    let mut result = TurnResult {
        sandbox: Some(sandbox.report().clone()),
        ..TurnResult::default()
    };
    let client = client.connect(agent.stdout, agent.stdin);
    let ended = client.and_then(|client| {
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
    let hung_up = matches!(ended, Err(Error::Closed | Error::Io(_)));
    let exit = end(&mut agent.child, hung_up)?;
    sandbox.stop();
    let traffic = connection.finish()?;
    let secrets = traffic.redactor.clone();
    scope.redact_with(&secrets);
    result
        .faults
        .extend(first_fault(ended, &exit, &traffic, &scope.cancel));

    let mut listener = lock(&listener);
    let ending = match result.faults.is_empty() {
        true => Ending::Whole,
        false => Ending::Cut,
    };
    if let Some(live) = &mut listener.live {
        live.finish(ending);
    }
    let mut turn = Turn::new(result, &traffic, Some(&decisions), token)?;
    if traffic.login != Some(Recheck::Unreadable) {
        if held {
            Transcript::new(scope, &secrets).replay(&listener.trace, ending);
        }
        show_ending(scope, &turn.result, &agent.stderr, &secrets);
        let said = listener.trace.redacted(&secrets, ending);
        turn.trace.splice(..0, said);
    }
    traffic.show(scope);
    for usage in &turn.result.usage {
        scope.note(format_args!("tokens of {usage}"));
    }
    Ok(turn)
}

impl Turn {
    /// Adds what the permissions and the login object to, and redacts it all. The trace has only the decisions so far.
    pub(crate) fn new(
        mut result: TurnResult,
        traffic: &NetworkReport,
        decisions: Option<&Log>,
        token: Secret,
    ) -> Result<Self> {
        let login = traffic.login;
        let redactor = traffic.redactor.clone();
        let mut brokers = traffic.egress.brokers.iter();
        result.answered_by = brokers.find_map(|broker| broker.model.clone());
        result.usage = crate::provider::usage(&traffic.egress);
        let denials = decisions.and_then(permissions::denials);
        result.objections.extend(denials);
        if login.is_some_and(|login| login != Recheck::Unchanged) {
            let why = "the lent login was changed or removed inside the sandbox";
            result.objections.push(Reason::new(Code::LoginChanged, why));
        }
        let mut decided = Vec::new();
        if login == Some(Recheck::Unreadable) {
            result.rewrite(|_| "(not kept)".into());
        } else {
            result.rewrite(|text| redactor.redact_str(text));
            let records = decisions.into_iter().flat_map(Log::records);
            decided.extend(records.map(|record| scrubbed(json!(record), &redactor, Shape::Theirs)));
        }
        let entry = |record: &Value| json!({"type": "permission", "data": record});
        Ok(Self {
            result,
            trace: decided.iter().map(entry).collect(),
            report: json!({"egress": traffic.redacted(&traffic.egress)?, "login": login, "permissions": decided}),
            login,
            redactor,
            token,
        })
    }
}

fn converse(
    client: &Client,
    work: &Assignment<'_>,
    config: &SessionConfig,
    instructions: &str,
    listener: &Mutex<Listener>,
    result: &mut TurnResult,
) -> Result<StopReason, Error> {
    let info = client.agent().agent_info.clone();
    result.agent = info.map(|info| (info.name, info.version));
    let earlier = work.resume.filter(|_| client.can_load_session());
    let reloaded = earlier.map(|(id, prompt)| {
        let session = client.resume_session(&SessionId::new(id), config)?;
        Ok((session, prompt.to_owned()))
    });
    let (session, prompt) = match reloaded {
        Some(Ok(reloaded)) => reloaded,
        Some(Err(error @ Error::Mode { .. })) => return Err(error),
        _ => {
            if work.resume.is_some() {
                work.settings.scope.note(
                    "the agent cannot reload its conversation, so it is told the whole task again",
                );
            }
            let prompt = format!("{}{instructions}", work.prompt);
            (client.open_session(config)?, prompt)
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
    /// The model for the receipt. What the broker saw comes before what was asked for, and the agent's word is last.
    pub(crate) fn model_for(&self, agent: Option<&Agent>) -> Option<String> {
        let asked = agent.and_then(|agent| agent.model.as_ref());
        let seen = self.answered_by.as_ref();
        seen.or(asked).or(self.model.as_ref()).cloned()
    }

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
            .chain(&mut self.answered_by)
            .chain(self.usage.iter_mut().map(|usage| &mut usage.model))
            .for_each(|text| *text = clean(text));
        self.session.take_if(|id| clean(id) != *id);
    }
}

fn show_ending(scope: &Scope, result: &TurnResult, stderr: &StderrTail, secrets: &Redactor) {
    if let Some(verdict) = &result.node.verdict {
        let done = if verdict.done { "done" } else { "not done" };
        let title = format!("the agent says that it is {done}");
        transcript::tail(scope, &title, &verdict.report);
    }
    if !result.faults.is_empty() && !scope.cancel.is_cancelled() {
        let words = secrets.redact_str(&stderr.finish(PATIENCE));
        transcript::tail(scope, "the agent's stderr", &words);
    }
}
