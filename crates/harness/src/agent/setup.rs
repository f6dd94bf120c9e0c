//! Installing dependencies on the starting tree, before any agent has touched it.

use crate::Pipeline;
use stockade_changes::Stage;
use stockade_egress::{Egress, HostRule, HostRules, UpstreamProxy};
use stockade_envguard::Grants;
use stockade_sandbox::{Backend, Network};
use stockade_verdict::{CheckStatus, Code, Reason};

use super::checks::{Checked, Checker};
use crate::config::Options;
use crate::error::{Error, Result, misuse, refuse};
use crate::settings::Settings;
use crate::staging::View;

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
    ) -> Result<(Vec<Checked>, Option<Reason>)> {
        if self.commands.is_empty() {
            return Ok((Vec::new(), None));
        }
        let (copy, mut ran) = (stage.setup_copy()?, Vec::new());
        let mut policy = settings.sandbox.for_check();
        (policy.network, policy.read_only) = (self.network, false);
        let view = View::throwaway(stage, copy.mounts(), &policy)?;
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
                let hint = if self.hosts.is_empty() && self.network == Network::None {
                    "; it has no network unless you add setting `setup-host`"
                } else {
                    ""
                };
                return Ok((
                    ran,
                    Some(
                        Reason::new(
                            Code::SetupFailed,
                            format!("the set-up `{command}` {problem}{hint}"),
                        )
                        .about(&command.to_string()),
                    ),
                ));
            }
        }
        let dropped = stage.keep_setup(copy)?;
        settings.scope.list(
            "changes that the set-up made to the source, which are dropped",
            &dropped,
        );
        Ok((ran, None))
    }

    fn run_one(
        &self,
        settings: &Settings,
        grants: &Grants,
        view: &View,
        command: &Pipeline,
    ) -> Result<Checked> {
        let sandbox = settings.start(view.policy())?;
        let mut checker = Checker::new(settings, grants)?;
        let mut egress = Egress::new(HostRules::from_iter(self.hosts.iter().cloned()));
        if !self.hosts.is_empty() {
            if matches!(
                sandbox.report().backend,
                Backend::Landlock | Backend::DangerouslyUnconfined
            ) {
                refuse!(
                    "the {} backend cannot enforce setting `setup-host`; setting `setup-network = host` allows every host",
                    sandbox.report().backend
                );
            }
            egress = egress.upstream_proxy(UpstreamProxy::from_vars(settings.parent.iter())?);
        }
        if self.network == Network::Host {
            checker.environment = settings
                .env
                .clone()
                .host_network(true)
                .build(&settings.parent)?
                .without_credentials();
            grants
                .iter()
                .for_each(|secret| _ = checker.environment.withhold(secret));
        }
        egress
            .variables()
            .into_iter()
            .for_each(|(name, value)| _ = checker.environment.set(name, value));
        let listeners = egress
            .ports()
            .into_iter()
            .map(|port| sandbox.listen(port))
            .collect::<Result<Vec<_>, _>>()?;
        let running = egress.start(listeners)?;
        let result = checker
            .run(command, &[], || Ok(sandbox))
            .shown(&settings.scope);
        for denial in running.finish().denials() {
            settings.scope.note(
                denial
                    .to_string()
                    .replace("setting `allow-host`", "setting `setup-host`"),
            );
        }
        Ok(result)
    }
}
