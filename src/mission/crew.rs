//! The operator's flags and terms, made ready to run: policy, agents, checks and secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use stockade_envguard::{Fingerprint, Grants};
use stockade_mission::Terms;
use stockade_sandbox::Pipeline;

use crate::agent::adapter::Agent;
use crate::agent::checks::Checker;
use crate::agent::permissions::Permits;
use crate::agent::record::fingerprint_of;
use crate::agent::setup::Setup;
use crate::agent::words::Spelled;
use crate::exit::Usage;
use crate::policy::{Flags, Settings, Wiring};
use crate::receipt::{self, Signing};
use crate::{print, staging};

pub(crate) type Spelling = Spelled<Options>;

/// The flags that hold for a whole mission.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(super) staging: staging::Args,
    #[command(flatten)]
    receipt: receipt::Flags,
    #[command(flatten)]
    pub(super) policy: Flags,
}

pub(crate) struct Crew {
    pub(crate) settings: Settings,
    pub(super) permits: Permits,
    pub(super) agents: BTreeMap<String, Agent>,
    pub(super) checks: Vec<Pipeline>,
    pub(super) setup: Setup,
    /// Every agent's secrets, which apply to every record.
    pub(super) grants: Grants,
    receipt: receipt::Flags,
}

impl Crew {
    /// It needs no agent's program or key, so that a mission can be given up without them.
    pub(crate) fn new(options: &Options, terms: &Terms) -> Result<Self> {
        let mut settings = Settings::new(&options.policy)?;
        if !options.staging.is_staged(&settings, true) || options.policy.report.is_some() {
            bail!(Usage("a mission is always staged, and its receipt is its report; leave out --direct and --report".into()));
        }
        settings.folder = PathBuf::new();
        let permits = Permits::new(&mut settings)?;
        let mut grants = Grants::from_iter(settings.env.build(&settings.parent)?.secrets());
        grants.extend(permits.secret());
        let mut agents = BTreeMap::new();
        for name in &terms.agents {
            let agent = match terms.adapters.get(name) {
                Some(line) => Agent::command(line, &settings),
                None => Agent::named(name, &settings),
            };
            let agent = agent.with_context(|| {
                format!("the plan's agent {name:?} (a command line goes under [adapters])")
            })?;
            let wiring = Wiring::new(&settings, agent.provider()?).ok();
            grants.extend(
                wiring
                    .iter()
                    .flat_map(|wiring| wiring.grants.iter().cloned()),
            );
            agents.insert(name.clone(), agent);
        }
        print::redact_with(&grants.redactor()?);
        let setup = Setup {
            commands: parsed("setup", &terms.setup)?,
            hosts: parsed("setup-hosts", &terms.setup_hosts)?,
            ..Setup::default()
        };
        Ok(Self {
            settings,
            permits,
            agents,
            checks: parsed("checks", &terms.checks)?,
            setup,
            grants,
            receipt: options.receipt.clone(),
        })
    }

    /// Refuses unless every program and key is there.
    pub(super) fn require_all(&self) -> Result<()> {
        let checker = Checker::new(&self.settings, &self.grants)?;
        checker.find_programs("a check", &self.checks)?;
        checker.find_programs("the set-up", &self.setup.commands)?;
        self.agents
            .values()
            .try_for_each(|agent| agent.ready(&self.settings).map(drop))?;
        self.permits.verify(&self.settings)
    }

    /// What a mission keeps is not redacted, so it may hold no secret.
    pub(super) fn refuse_secret(&self, what: &str, text: &str) -> Result<()> {
        if self.grants.redactor()?.finds(text.as_bytes()) {
            bail!(
                "{what} holds the value of a secret, and would be stored; name its variable instead"
            );
        }
        Ok(())
    }

    pub(super) fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        fingerprint_of(&self.settings, &self.grants)
    }

    pub(super) fn signing(&self) -> Result<Signing> {
        let ready = self
            .agents
            .values()
            .filter_map(|agent| agent.ready(&self.settings).ok());
        let widest = ready.fold(self.settings.sandbox.clone(), |policy, ready| {
            ready.widened(&policy)
        });
        Signing::prepare(&self.receipt, &self.settings, &widest)
    }
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    key: &str,
    lines: &[String],
) -> Result<Vec<T>> {
    let parse = |line: &String| {
        line.parse()
            .map_err(|error| Usage(format!("the plan's `{key}`: {error}")).into())
    };
    lines.iter().map(parse).collect()
}
