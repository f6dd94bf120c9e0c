//! Starts each agent that the proxy asks for, in a sandbox of its own.

use std::io::{self, PipeReader, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::{SandboxTerminals, WorkspaceFiles, proxy_profile};
use serde_json::json;
use stockade_acp::permission::Log;
use stockade_acp_proxy::{Agent, LaunchError, Launcher, Notifier, Site};
use stockade_envguard::{Grants, Recheck};
use stockade_sandbox::{Backend, Child, Host, Layer, Policy, Sandbox};

use super::choice::EditorAgent;
use super::project::{Projects, Visit};
use super::record::Record;
use crate::agent::adapter::is_program;
use crate::agent::permissions::Permits;
use crate::agent::process;
use crate::config::Config;
use crate::error::{Context, Result};
use crate::lock::lock;
use crate::network::{ActiveNetwork, NetworkPlan, as_host_names};
use crate::scope::Scope;
use crate::settings::{Named, Settings, shares_network};

/// How long an agent that has closed its output gets to exit.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Sandboxes {
    agent: EditorAgent,
    named: Named,
    scope: Scope,
    fixed: Option<PathBuf>,
    projects: Arc<Projects>,
    record: Arc<Mutex<Record>>,
    pub(super) starts: Arc<Starts>,
}

impl Launcher for Sandboxes {
    fn workspace(&self, cwd: &Path) -> Result<PathBuf, LaunchError> {
        Ok(Host::new(cwd, self.scope.environment.iter()).default_workspace()?)
    }

    fn fixed_workspace(&self) -> Option<PathBuf> {
        self.fixed.clone()
    }

    fn launch(&self, site: &Site, notifier: Notifier) -> Result<Agent, LaunchError> {
        let scope = self.scope.for_run();
        self.start(site, &notifier, &scope).map_err(|error| {
            self.starts.refused.store(true, Relaxed);
            scope.error(&error);
            scope.worded(error).into()
        })
    }

    fn greeted(&self, site: &Site, outcome: Result<(), &str>) {
        match outcome {
            Ok(()) if site.workspace().is_some() => self.starts.worked.store(true, Relaxed),
            Ok(()) => {}
            Err(why) => {
                self.starts.refused.store(true, Relaxed);
                self.scope
                    .error(format_args!("the agent did not start: {why}"));
            }
        }
    }
}

/// How the starts of agents went.
#[derive(Default)]
pub(super) struct Starts {
    refused: AtomicBool,
    worked: AtomicBool,
}

impl Starts {
    /// Whether one failed, and none came up in a workspace.
    pub(super) fn failed(&self) -> bool {
        self.refused.load(Relaxed) && !self.worked.load(Relaxed)
    }
}

impl Sandboxes {
    /// Refuses a bad policy or name. What is only missing is left for the first start, whose error the editor shows.
    pub(super) fn new(
        agent: EditorAgent,
        config: &Config,
        scope: &Scope,
        record: Arc<Mutex<Record>>,
    ) -> Result<Self> {
        let named = Named::read(config)?;
        let real = |folder: PathBuf| {
            folder
                .canonicalize()
                .with_context(|| format!("cannot open the workspace {}", folder.display()))
        };
        let fixed = named.workspace(&scope.host).map(real).transpose()?;
        let empty = tempfile::tempdir()?;
        let workspace = fixed.clone().unwrap_or_else(|| empty.path().into());
        agent.resolve(&Settings::in_workspace(&named, workspace, scope)?)?;
        Ok(Self {
            agent,
            named,
            scope: scope.clone(),
            fixed,
            projects: Projects::new(record.clone()),
            record,
            starts: Arc::default(),
        })
    }

    /// The operator's settings, with the programs of the editor's MCP servers.
    fn settings(&self, site: &Site, workspace: &Path, scope: &Scope) -> Result<Settings> {
        let mut settings = Settings::in_workspace(&self.named, workspace.into(), scope)?;
        settings.always_proxy = true;
        let policy = &mut settings.sandbox;
        policy.tools.extend(
            site.programs()
                .filter(|program| program.is_absolute() && is_program(program))
                .map(Path::to_owned),
        );
        if site.workspace().is_none() {
            // There is nothing to match, and the next agent needs the host's ports while this one still runs.
            (policy.hide, policy.protect, policy.publish) = Default::default();
        }
        Ok(settings)
    }

    fn start(&self, site: &Site, notifier: &Notifier, scope: &Scope) -> Result<Agent> {
        let mut empty = None;
        let workspace = match site.workspace() {
            Some(workspace) => workspace.to_owned(),
            None => empty.insert(tempfile::tempdir()?).path().canonicalize()?,
        };
        let mut settings = self.settings(site, &workspace, scope)?;
        let permits = Permits::new(&mut settings)?.for_editor();
        let agent = self.agent.resolve(&settings)?;
        let mut ready = agent.ready(&settings)?;
        scope.redact_with(&secrets(&ready.network_plan, &permits).redactor()?);
        permits.verify(&settings)?;

        let visit = site.workspace().map(|_| {
            self.projects
                .visit(&mut settings, agent.preset.name(), notifier)
        });
        let mut visit = visit.transpose()?;
        let (sandbox, policy) = ready.start(&settings, &settings.sandbox)?;
        let sandbox = Arc::new(sandbox);
        if sandbox.report().backend == Backend::Landlock
            && !sandbox.report().has(Layer::MediatedSockets)
        {
            // It has no network of its own to serve a proxy on.
            settings.always_proxy = false;
            ready = agent.ready(&settings)?;
        }
        for warning in ready.warnings(&settings, &sandbox, &policy) {
            notifier.notify(&scope.worded(warning));
        }
        let (launch, grants) = (ready.launch, secrets(&ready.network_plan, &permits));
        let connection = connect(ready.network_plan, &sandbox, grants, notifier, scope)?;
        let redactor = connection.redactor.clone();
        if let Some(visit) = &mut visit {
            visit.keep_out(&redactor);
        }
        process::write_home(&launch, &sandbox)?;

        let files = crate::workspace_root(&sandbox)?;
        let permissions = permits.policy(
            &files,
            sandbox.report(),
            launch.asks_before_commands(),
            &redactor,
        )?;
        let decisions = permissions.log();
        let mut profile = proxy_profile(&launch, WorkspaceFiles(files), &workspace)?
            .closed_ports(closed_ports(site, &policy, notifier, scope))
            .permissions(permissions)
            .redactor(redactor.clone());
        if permits.allow_terminal() {
            let terminals = SandboxTerminals::new(&sandbox, &connection.environment)?;
            profile = profile.terminals(terminals.redactor(redactor.clone()));
        }

        let agent = process::spawn(&launch, &sandbox, &connection, Path::new(""))?;

        let child = Arc::new(Mutex::new(agent.child));
        let record = self.record.clone();
        let scope = scope.clone();
        let output = Output {
            scope: scope.clone(),
            stdout: agent.stdout,
            child: child.clone(),
        };
        let running = Running {
            workspace: site.workspace().map(Path::to_owned),
            sandbox,
            connection,
            decisions,
            visit,
        };
        Ok(Agent::new(output, agent.stdin, profile)
            .stderr(move |patience| agent.stderr.finish(patience))
            .on_end(move || {
                let ended = running.end(&scope);
                drop((child, empty));
                match ended {
                    Ok(report) => lock(&record).agents.push(report),
                    Err(error) => lock(&record).broke(&scope, &error),
                }
            }))
    }
}

/// The ports of the editor's MCP servers that the operator has not forwarded. The conversation is told of each.
fn closed_ports(site: &Site, policy: &Policy, notifier: &Notifier, scope: &Scope) -> Vec<u16> {
    let is_closed = |port: &u16| !shares_network(policy) && !policy.forward.contains(port);
    let closed = Vec::from_iter(site.ports().filter(is_closed));
    for port in &closed {
        notifier.notify(&scope.worded(format_args!(
            "the editor's MCP server on port {port} is left out, since it runs outside the sandbox; setting `forward` {port} lets the agent use it"
        )));
    }
    closed
}

/// The secrets of a sandbox, and the harness's own.
fn secrets(network_plan: &NetworkPlan, permits: &Permits) -> Grants {
    let mut grants = network_plan.grants.clone();
    grants.extend(permits.secret());
    grants
}

/// Serves the sandbox's ways out, and has each denial shown in the conversation.
fn connect(
    mut network_plan: NetworkPlan,
    sandbox: &Sandbox,
    grants: Grants,
    notifier: &Notifier,
    scope: &Scope,
) -> Result<ActiveNetwork> {
    let in_hosts = as_host_names(&grants).redactor()?;
    let notifier = notifier.clone();
    let observer = scope.observer.clone();
    network_plan.egress = network_plan.egress.on_denial(move |denial| {
        notifier.notify(&observer.word(&in_hosts.redact_str(&denial.to_string())))
    });
    (network_plan.redactor, network_plan.grants) = (grants.redactor()?, grants);
    network_plan.connect(sandbox, scope)
}

/// What lives as long as an agent does.
struct Running {
    workspace: Option<PathBuf>,
    sandbox: Arc<Sandbox>,
    connection: ActiveNetwork,
    decisions: Log,
    visit: Option<Visit>,
}

impl Running {
    /// Ends the agent, and gives its part of the report. The last to leave a workspace sweeps it.
    fn end(mut self, scope: &Scope) -> Result<serde_json::Value> {
        self.sandbox.stop();
        let traffic = self.connection.finish()?;
        self.visit
            .iter_mut()
            .for_each(|visit| visit.keep_out(&traffic.redactor));
        traffic.show(scope);
        let mut report = json!(self.sandbox.report());
        report["workspace"] = json!(self.workspace.as_deref().map(Path::to_string_lossy));
        (report["egress"], report["login"]) = (json!(traffic.egress), json!(traffic.login));
        if traffic.login != Some(Recheck::Unreadable) {
            report["permissions"] = json!(self.decisions.records());
        }
        traffic.redacted(report)
    }
}

/// An agent's stdout, whose end is an error that says how the agent ended, unless it ended well.
struct Output {
    scope: Scope,
    stdout: PipeReader,
    child: Arc<Mutex<Child>>,
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (read, since) = (self.stdout.read(buffer)?, Instant::now());
        while read == 0 && since.elapsed() < PATIENCE {
            match lock(&self.child).try_wait() {
                Ok(None) => std::thread::sleep(Duration::from_millis(5)),
                Ok(Some(exit)) if !exit.success() => {
                    let fix = exit
                        .limit
                        .map(|limit| format!("; raise setting `{limit}` to give it more"));
                    return Err(io::Error::other(self.scope.worded(format_args!(
                        "the agent {exit}{}",
                        fix.unwrap_or_default()
                    ))));
                }
                Err(stopped) => return Err(io::Error::other(self.scope.worded(stopped))),
                Ok(_) => break,
            }
        }
        Ok(read)
    }
}
