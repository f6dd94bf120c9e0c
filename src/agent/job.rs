//! Everything that can be found wrong before a process starts.

use anyhow::Result;
use stockade_envguard::{Endpoint, Grants, Provider, Secret};
use stockade_sandbox::{Pipeline, Policy};
use stockade_verdict::Task;

use super::adapter::Agent;
use super::args::Options;
use super::checks::Checker;
use super::permissions::Permits;
use super::setup::Setup;
use crate::policy::{Settings, Wiring};
use crate::print;

/// A task whose policy and checks make sense.
pub(super) struct Job {
    pub(super) settings: Settings,
    pub(super) agent: Agent,
    pub(super) permits: Permits,
    pub(super) task: Task,
    pub(super) checks: Vec<Pipeline>,
    pub(super) differentials: Vec<Pipeline>,
    pub(super) frozen: Vec<String>,
    pub(super) setup: Setup,
    /// Every secret that is known so far.
    pub(super) grants: Grants,
    /// Those that no change may hold. The words of an upstream's URL are not among them: no sandbox is
    /// told that URL, so a file has one only by chance.
    pub(super) forbidden: Grants,
    /// Those that were handed to the sandbox.
    pub(super) readable: Grants,
    pub(super) has_hidden_files: bool,
}

impl Job {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let ((task, checks, differentials), setup) =
            (options.checks.task()?, options.setup.setup()?);
        let mut settings = Settings::new(&options.policy)?;
        let permits = Permits::new(&mut settings)?;
        let agent = options.adapter.agent(&settings)?;

        // Checks need no key, so a missing one is left for `require_agent` to report.
        let provider = agent.provider()?.or(settings.keys.provider);
        let mut readable = Grants::from_iter(settings.env.build(&settings.parent)?.secrets());
        readable.extend(
            settings
                .login(provider)
                .ok()
                .flatten()
                .map(|login| login.token().clone()),
        );
        let mut grants = Wiring::new(&settings, agent.provider()?)
            .map(|wiring| wiring.grants)
            .unwrap_or_default();
        grants.extend(readable.iter().cloned().chain(permits.secret()));
        let upstream = provider
            .and_then(|provider| upstream_words(provider, &settings))
            .unwrap_or_default();
        let forbidden = grants
            .iter()
            .filter(|secret| !upstream.contains(secret))
            .chain(readable.iter())
            .cloned()
            .collect();
        print::redact_with(&grants.redactor()?);

        let checker = Checker::new(&settings, &grants)?;
        checker.find_programs("a check", &checks)?;
        checker.find_programs("a check", &differentials)?;
        checker.find_programs("--setup", &setup.commands)?;
        Ok(Self {
            settings,
            agent,
            permits,
            task,
            checks,
            differentials,
            frozen: options.checks.frozen.clone(),
            setup,
            grants,
            forbidden,
            readable,
            has_hidden_files: options.checks.has_hidden_files(),
        })
    }

    /// All that any sandbox of this run is granted.
    pub(super) fn widest_policy(&self) -> Policy {
        let policy = &self.settings.sandbox;
        self.agent
            .ready(&self.settings)
            .map_or_else(|_| policy.clone(), |ready| ready.widened(policy))
    }

    /// Refuses unless the agent's program, its key and its authorizer are all there.
    pub(super) fn require_agent(&self) -> Result<()> {
        self.agent.ready(&self.settings)?;
        self.permits.verify(&self.settings)
    }
}

fn upstream_words(provider: Provider, settings: &Settings) -> Option<Vec<Secret>> {
    let url = settings
        .parent
        .get(provider.key(&settings.parent).ok()?.base_url_variable())?;
    Some(url.to_str()?.parse::<Endpoint>().ok()?.inventory())
}
