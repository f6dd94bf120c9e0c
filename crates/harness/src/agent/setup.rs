//! Installing dependencies: on the starting tree, and again on a candidate that changes what that read.

use crate::Pipeline;
use stockade_changes::{Candidate, SetupCopy, Stage};
use stockade_egress::{Decision, Egress, HostRule, HostRules, Outcome, UpstreamProxy};
use stockade_envguard::Grants;
use stockade_sandbox::{Backend, Network};
use stockade_verdict::{CheckStatus, Code, Reason};

use super::check_grants::CheckGrants;
use super::checks::{Checked, Checker};
use super::progress::{Echo, with_heartbeat};
use crate::config::Options;
use crate::error::{Error, Result, misuse, refuse};
use crate::scope::Scope;
use crate::settings::{Settings, shares_network};
use crate::staging::View;

/// Files that say what a project depends on, or where that comes from. `*` stands for any text.
const MANIFESTS: &str = "package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml \
    .pnpmfile.cjs yarn.lock .npmrc .yarnrc .yarnrc.yml bun.lock bun.lockb pyproject.toml setup.py setup.cfg \
    requirements*.txt constraints*.txt uv.lock uv.toml poetry.lock pdm.lock Pipfile Pipfile.lock .python-version \
    Cargo.toml Cargo.lock go.mod go.sum go.work pom.xml *.gradle *.gradle.kts libs.versions.toml Gemfile \
    Gemfile.lock composer.json composer.lock";

/// The runs of a set-up, and why it did not succeed.
pub(crate) type Ran = (Vec<Checked>, Option<Reason>);

/// The commands that install dependencies, and what they may reach. They get no credential.
#[derive(Debug, Default)]
pub(crate) struct Setup {
    pub(crate) commands: Vec<Pipeline>,
    pub(crate) hosts: Vec<HostRule>,
    pub(crate) network: Network,
}

impl Setup {
    /// The one that a task's settings ask for.
    pub(crate) fn new(given: &Options) -> Result<Self> {
        if given.setup.is_empty() && (!given.setup_host.is_empty() || given.setup_network.is_some())
        {
            misuse!(
                "setting `setup-host` and setting `setup-network` are about setting `setup`; add that, or use setting `allow-host` for the agent"
            );
        }
        if !given.setup_host.is_empty() && given.setup_network.is_some() {
            misuse!(
                "setting `setup-network` takes the place of setting `setup-host`; give one of them"
            );
        }
        let commands = given.setup.iter().map(|line| {
            line.parse()
                .map_err(|error| Error::usage(format_args!("setting `setup`: {error}")))
        });
        Ok(Self {
            commands: commands.collect::<Result<_>>()?,
            hosts: given.setup_host.clone(),
            network: given.setup_network.unwrap_or_default(),
        })
    }

    /// Runs the commands on one copy of the starting tree until one fails. If none does, the stage keeps
    /// the ignored paths that they made; otherwise there is a reason, and it can be tried again.
    pub(crate) fn run(
        &self,
        settings: &Settings,
        grants: &Grants,
        stage: &mut Stage,
    ) -> Result<Ran> {
        if self.commands.is_empty() {
            return Ok(Ran::default());
        }
        let copy = stage.setup_copy()?;
        let ran = self.run_on(settings, grants, stage, (&copy, false), self.network)?;
        if ran.1.is_none() {
            list_dropped(&settings.scope, &stage.keep_setup(copy)?);
        }
        Ok(ran)
    }

    /// Runs them on the candidate, if that changes what they read. Its checks then get what they made there.
    pub(crate) fn run_again(
        &self,
        settings: &Settings,
        grants: &Grants,
        stage: &mut Stage,
    ) -> Result<Ran> {
        if self.commands.is_empty() || stage.is_candidate_set_up()? {
            return Ok(Ran::default());
        }
        // A tool may look for a file that was not there, or clone one, and neither counts as reading it.
        let mut inputs = stage.changed_setup_inputs()?;
        let changes = stage
            .candidate()?
            .changes
            .into_iter()
            .map(|change| change.path);
        inputs.extend(changes.filter(|path| {
            let name = path
                .as_path()
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            is_manifest(&name) || self.names(&name)
        }));
        inputs.sort_unstable();
        inputs.dedup();
        if inputs.is_empty() {
            return Ok(Ran::default());
        }
        settings.scope.list(
            "the set-up runs again, since it reads these changes",
            &inputs,
        );
        // It may now run the agent's code, which must not get the host's network by way of an install hook.
        let network = match shares_network(&settings.sandbox) {
            true => self.network,
            false => Network::None,
        };
        let copy = stage.candidate_setup_copy()?;
        let (ran, mut failure) = self.run_on(settings, grants, stage, (&copy, true), network)?;
        match &mut failure {
            Some(reason) => reason.message.insert_str(0, "on the changed tree, "),
            None => list_dropped(&settings.scope, &stage.keep_candidate_setup(copy)?),
        }
        Ok((ran, failure))
    }

    /// Whether a command has this file's name among its words, also within a script.
    fn names(&self, file: &str) -> bool {
        let words = self.commands.iter().flat_map(Pipeline::stages).flatten();
        let mut names = words.flat_map(|word| word.split([' ', '/', '=', ';', '<', '\'', '"']));
        names.any(|name| name == file)
    }

    fn run_on(
        &self,
        settings: &Settings,
        grants: &Grants,
        stage: &Stage,
        (copy, on_candidate): (&SetupCopy, bool),
        network: Network,
    ) -> Result<Ran> {
        if network == Network::Host && !settings.options.deny_host.is_empty() {
            refuse!(
                "setting `deny-host` cannot be enforced with setting `setup-network = host`; use setting `setup-host = @public`"
            );
        }
        let mut policy = settings.check_policy();
        (policy.network, policy.read_only) = (network, false);
        policy.proxied = !self.hosts.is_empty();
        policy.gateway = policy.proxied;
        let (view, mut ran) = (
            View::for_setup(stage, copy.mounts(), &policy, on_candidate)?,
            Vec::new(),
        );
        for command in &self.commands {
            settings
                .scope
                .note(format_args!("setting up with `{command}`"));
            let result = self.run_one(settings, grants, &view, command)?;
            let problem = match &result.status {
                CheckStatus::Passed => None,
                CheckStatus::Failed { code } => Some(format!("exited with code {code}")),
                CheckStatus::Faulted(fault) => Some(fault.to_string()),
                _ => Some("did not succeed".into()),
            };
            ran.push(result);
            if let Some(problem) = problem {
                let hint = if network != self.network {
                    "; it may run the agent's code there, so it is not on the host's network unless the agent is. Name its hosts with setting `setup-host`"
                } else if self.hosts.is_empty() && network == Network::None {
                    "; it has no network unless you add setting `setup-host`"
                } else {
                    ""
                };
                let what = format!("the set-up `{command}` {problem}{hint}");
                let reason = Reason::new(Code::SetupFailed, what).about(&command.to_string());
                return Ok((ran, Some(reason)));
            }
        }
        Ok((ran, None))
    }

    fn run_one(
        &self,
        settings: &Settings,
        grants: &Grants,
        view: &View,
        command: &Pipeline,
    ) -> Result<Checked> {
        let (sandbox, scope) = (settings.start(view.policy())?, &settings.scope);
        let nothing = CheckGrants::default();
        let mut checker = Checker::new(settings, grants, &nothing)?;
        let observer = scope.clone();
        let rules = HostRules::from_iter(self.hosts.iter().cloned());
        let mut egress = Egress::new(rules.deny(settings.options.deny_host.iter().cloned()))
            .on_denial(move |denial| note_decision(&observer, denial));
        if !self.hosts.is_empty() {
            if sandbox.report().backend == Backend::DangerouslyUnconfined {
                refuse!(
                    "the {} backend cannot enforce setting `setup-host`; setting `setup-network = host` allows every host",
                    sandbox.report().backend
                );
            }
            egress = egress.upstream_proxy(UpstreamProxy::from_vars(settings.parent.iter())?);
            egress = egress.authorities(settings.scope.authorities());
        }
        if view.policy().network == Network::Host {
            checker.environment = settings
                .env
                .clone()
                .host_network(true)
                .build(&settings.parent)?
                .without_credentials();
            grants
                .iter()
                .for_each(|secret| _ = checker.environment.withhold(secret));
            crate::image::add_variables(&mut checker.environment, view.policy(), &settings.options);
        }
        egress
            .variables()
            .into_iter()
            .for_each(|(name, value)| _ = checker.environment.set(name, value));
        let running = crate::network::serve_in(&sandbox, egress)?;
        let mut echo = Echo::new(scope);
        let result = with_heartbeat(scope, "setting up", || {
            checker.run_echoing(command, &[], &mut echo, || Ok(sandbox))
        });
        let result = match echo.finish() {
            true => result.hinted(scope),
            false => result.shown(scope),
        };
        for decision in &running.finish().decisions {
            if decision.outcome != Outcome::Allowed && !decision.is_denial() {
                note_decision(scope, decision);
            }
        }
        Ok(result)
    }
}

fn note_decision(scope: &Scope, decision: &Decision) {
    let text = decision.to_string();
    scope.note(text.replace("setting `allow-host", "setting `setup-host"));
}

fn list_dropped(scope: &Scope, paths: &[stockade_changes::TreePath]) {
    scope.list(
        "changes that the set-up made to the source, which are dropped",
        paths,
    );
}

fn is_manifest(name: &str) -> bool {
    MANIFESTS
        .split_whitespace()
        .any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == pattern,
        })
}

/// After a check has failed with no set-up, says how one would help if the dependencies may have changed.
pub(crate) fn suggest(scope: &Scope, candidate: &Candidate) {
    let mut paths = candidate.changes.iter().map(|change| &change.path);
    let declares = |path: &std::path::Path| {
        path.file_name()
            .is_some_and(|name| is_manifest(&name.to_string_lossy()))
    };
    if let Some(path) = paths.find(|path| declares(path.as_path())) {
        scope.note(format_args!(
            "{path} changed, but the checks have your dependencies and never those that the agent installed; to install them from the changed tree, start a run with setting `setup = CMD` and setting `setup-host = HOST`"
        ));
    }
}
