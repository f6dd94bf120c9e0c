//! `--setup`: installing dependencies on the starting tree, before any agent has touched it.

use anyhow::{Result, bail};
use stockade_changes::Stage;
use stockade_egress::{Egress, HostRule, HostRules, UpstreamProxy};
use stockade_envguard::Grants;
use stockade_harness::Pipeline;
use stockade_sandbox::{Backend, Network};
use stockade_verdict::{CheckStatus, Code, Reason};

use super::checks::{Checked, Checker};
use crate::exit::Usage;
use crate::policy::Settings;
use crate::print;
use crate::staging::View;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Checks")]
pub(super) struct Args {
    /// A command that installs dependencies first; the ignored folders that it makes replace yours
    #[arg(long, value_name = "CMD")]
    setup: Vec<String>,
    /// A host that --setup may reach, as for --allow-host; the agent and the checks may not
    #[arg(long, value_name = "HOST[:PORT]")]
    setup_host: Vec<HostRule>,
    /// The network that --setup is on [default: none]
    #[arg(long, value_name = "none|host", conflicts_with = "setup_host")]
    setup_network: Option<Network>,
}

impl Args {
    pub(super) fn setup(&self) -> Result<Setup> {
        if self.setup.is_empty() && (!self.setup_host.is_empty() || self.setup_network.is_some()) {
            bail!(Usage("--setup-host and --setup-network are about --setup; add that, or use --allow-host for the agent".into()));
        }
        let commands = self.setup.iter().map(|line| {
            line.parse()
                .map_err(|error| Usage(format!("--setup: {error}")))
        });
        Ok(Setup {
            commands: commands.collect::<Result<_, _>>()?,
            hosts: self.setup_host.clone(),
            network: self.setup_network.unwrap_or_default(),
        })
    }
}

/// The commands that install dependencies, and what they may reach. They get no credential.
#[derive(Debug, Default)]
pub(crate) struct Setup {
    pub(crate) commands: Vec<Pipeline>,
    pub(crate) hosts: Vec<HostRule>,
    pub(crate) network: Network,
}

impl Setup {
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
            print::note(format_args!("setting up with `{command}`"));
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
                    "; it has no network unless you add --setup-host"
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
        crate::staging::list(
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
                bail!(
                    "the {} backend cannot enforce --setup-host; --setup-network host allows every host",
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
        let result = checker.run(command, || Ok(sandbox)).shown();
        for denial in running.finish().denials() {
            print::note(denial.to_string().replace("--allow-host", "--setup-host"));
        }
        Ok(result)
    }
}
