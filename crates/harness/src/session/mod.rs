//! One live sandbox, for a framework's own tools.

mod job;
mod launch;
mod patch;
mod path;
mod process;
mod search;
mod standalone;
mod tools;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use stockade_acp::permission;
use stockade_confine::Root;
use stockade_envguard::{Grants, Secret};
use stockade_sandbox::{Command, Policy, Sandbox};
use stockade_verdict::{Fault, FaultKind, Node, Task, Verdict};

pub use self::job::{Job, JobOutput};
pub use self::launch::Launch;
pub use self::path::{PathStatus, SessionPath};
pub use self::process::{Process, Stream};
pub use self::search::Match;
pub(crate) use self::standalone::Inputs;
pub use self::standalone::{Ended, Standalone};
use crate::agent::permissions::Permits;
use crate::agent::turn::{Turn, TurnResult};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::network::{ActiveNetwork, NetworkPlan, NetworkReport};
use crate::redaction;
use crate::scope::Scope;
use crate::settings::Settings;

/// A framework's turn. It gets the session and the prompt, and gives its report.
pub(crate) type ModelLoop<'a> = dyn Fn(&Session, &str) -> Result<String> + 'a;

/// A live sandbox with its network, secrets, files and permission questions. Each of a framework's tools is one call on it.
///
/// Any number of threads may use it at once. The text that it returns has none of the run's secrets. Each tool asks permission
/// by itself, if the config has a mode, a rule or an authorizer, or the observer can ask.
#[derive(derive_more::Debug)]
#[debug("Session {{ sandbox: {sandbox:?}, .. }}")]
pub struct Session {
    scope: Scope,
    sandbox: Arc<Sandbox>,
    connection: ActiveNetwork,
    /// Where commands start, relative to the workspace.
    folder: PathBuf,
    permits: Permits,
    permissions: OnceLock<permission::Policy>,
    /// Ends what `run` and `spawn` started, and leaves the sandbox.
    commands: Cancel,
}

impl Session {
    fn start(
        settings: &Settings,
        permits: &Permits,
        sandbox: Sandbox,
        network_plan: NetworkPlan,
    ) -> Result<Self> {
        let (scope, sandbox) = (&settings.scope, Arc::new(sandbox));
        scope.cancel.stops(&sandbox);
        settings.warn_of(&sandbox)?;
        let mut connection = network_plan.connect(&sandbox, scope)?;
        // A kept home is the operator's to set up.
        if let (Some(provider), Some(path)) = (settings.options.provider, sandbox.home())
            && settings.sandbox.home.is_none()
        {
            let home = Root::from_fd(sandbox.home_fd()?, path)?;
            let lends_login = settings.options.login == Some(true);
            provider.prepare_home(&home, &mut connection.environment, lends_login)?;
        }
        Ok(Self {
            scope: scope.clone(),
            sandbox,
            connection,
            folder: settings.folder.clone(),
            permits: permits.clone(),
            permissions: OnceLock::new(),
            commands: Cancel::new(),
        })
    }

    /// Ends every process and every way out. The sandbox comes back only to be asked how it went.
    fn stop(self) -> Result<(Arc<Sandbox>, NetworkReport)> {
        self.sandbox.stop();
        let traffic = self.connection.finish()?;
        self.scope.redact_with(&traffic.redactor);
        traffic.show(&self.scope);
        Ok((self.sandbox, traffic))
    }

    /// A command with the session's environment and folder. It asks no permission. Its `output` and `stream` are redacted; pipes
    /// of your own are not.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.bare_command(program);
        if self.connection.has_secrets() {
            redaction::output(&mut command, &self.connection.redactor);
        }
        command
    }

    fn bare_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.sandbox.command(program);
        command
            .envs(self.connection.environment.iter())
            .current_dir(&self.folder);
        command
    }

    /// Text without the run's secrets, for whatever else you show a model or a log.
    pub fn redact(&self, text: &str) -> String {
        self.connection.redactor.redact_str(text)
    }

    /// Whether the run has been cancelled. Its sandbox is then gone, so a model loop should return.
    pub fn is_cancelled(&self) -> bool {
        self.scope.cancel.is_cancelled()
    }

    /// The sandbox itself, for its report and its ports.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// The ways out for a sandbox that runs no ACP agent. It redacts `more` secrets too.
fn network_plan(
    settings: &Settings,
    more: impl IntoIterator<Item = Secret>,
) -> Result<NetworkPlan> {
    let mut network_plan = NetworkPlan::new(settings, None)?;
    let more = Vec::from_iter(more);
    if !more.is_empty() {
        network_plan.grants.extend(more);
        network_plan.redactor = network_plan.grants.redactor()?;
    }
    settings.scope.redact_with(&network_plan.redactor);
    Ok(network_plan)
}

/// A turn in which `model_loop` takes the place of an agent. Its report is its verdict, and its error the turn's fault.
pub(crate) fn take_turn(
    settings: &Settings,
    permits: &Permits,
    policy: &Policy,
    task: &Task,
    grants: &Grants,
    model_loop: impl FnOnce(&Session) -> Result<String>,
) -> Result<Turn> {
    let mut policy = policy.clone();
    policy
        .limits
        .timeout
        .get_or_insert(stockade_acp::Limits::default().turn);
    let node = Node::builder(task).start()?;
    let network_plan = network_plan(settings, grants.iter().cloned())?;
    policy.gateway = network_plan.has_gateway();
    let session = Session::start(settings, permits, settings.start(&policy)?, network_plan)?;
    let reported = model_loop(&session);

    // Only a sandbox that still runs commands has lasted the whole turn.
    let lasted = session.bare_command("true").status();
    let decisions = session.permissions.get().map(permission::Policy::log);
    let (sandbox, traffic) = session.stop().map_err(Error::cut_short)?;
    let token = Secret::new(node.token().expose());
    let submitted = reported.and_then(|report| {
        let verdict = Verdict::done(report);
        node.inbox()
            .authorize(token.expose())
            .and_then(|inbox| inbox.submit(verdict))
            .map_err(Error::other)
    });
    let ended = lasted
        .err()
        .filter(|error| error.kind() != stockade_sandbox::ErrorKind::NotFound);
    let crash = submitted
        .err()
        .map(|error| error.to_string())
        .or(ended.map(|error| error.to_string()));
    let fault = match sandbox.timed_out() {
        true => Some(Fault::new(
            FaultKind::Timeout,
            "raise setting `timeout` to give it more",
        )),
        false => crash.map(|why| Fault::new(FaultKind::Crash, why)),
    };
    let result = TurnResult {
        node: node.end(),
        faults: Vec::from_iter(settings.scope.cancel.fault().or(fault)),
        sandbox: Some(sandbox.report().clone()),
        ..TurnResult::default()
    };
    Turn::new(result, &traffic, decisions.as_ref(), token)
}
