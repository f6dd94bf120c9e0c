//! The operator's flags and terms, made ready to run: policy, agents, checks and secrets.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stockade_agents::Provider;
use stockade_confine::Root;
use stockade_envguard::{Endpoint, Fingerprint, FingerprintKey, Grants, Secret};
use stockade_harness::Pipeline;
use stockade_mission::{Source, Terms};

use crate::agent::adapter::{Agent, FLAG_HINT};
use crate::agent::checks::Checker;
use crate::agent::permissions::Permits;
use crate::agent::setup::Setup;
use crate::agent::words::Spelled;
use crate::exit::Usage;
use crate::policy::{Flags, Settings, Wiring};
use crate::receipt::{self, Signing};
use crate::{print, staging};

const KEY_FILE: &str = "fingerprint.key";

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

/// It needs no agent's program or key, so that work can be checked or given up without them.
pub(crate) struct Crew {
    pub(crate) settings: Settings,
    pub(super) permits: Permits,
    pub(crate) agents: BTreeMap<String, Agent>,
    pub(crate) terms: Terms,
    pub(super) checks: Vec<Pipeline>,
    /// Those that must show a fix, then those that must show a regression.
    pub(super) differentials: Vec<Pipeline>,
    pub(crate) setup: Setup,
    /// Every agent's secrets, which apply to every record.
    pub(crate) grants: Grants,
    /// Those that no change may hold. The words of an upstream's URL are not among them: no sandbox is
    /// told that URL, so a file has one only by chance.
    pub(crate) forbidden: Grants,
    /// Those that are handed to a sandbox.
    pub(super) readable: Grants,
    receipt: receipt::Flags,
}

impl Crew {
    pub(crate) fn new(
        mut settings: Settings,
        agents: BTreeMap<String, Agent>,
        terms: Terms,
        setup: Setup,
        receipt: &receipt::Flags,
    ) -> Result<Self> {
        let permits = Permits::new(&mut settings)?;
        let mut readable = Grants::from_iter(settings.env.build(&settings.parent)?.secrets());
        let (mut grants, mut upstream) = (Grants::from_iter(permits.secret()), Vec::new());
        for agent in agents.values() {
            // A missing key is left for `require_agents` to report.
            let provider = agent.provider()?.or(settings.keys.provider);
            let login = settings.login(provider).ok().flatten();
            readable.extend(login.map(|login| login.token().clone()));
            if let Ok(wiring) = Wiring::new(&settings, agent.provider()?) {
                grants.extend(wiring.grants.iter().cloned());
            }
            upstream.extend(
                provider
                    .and_then(|provider| upstream_words(provider, &settings))
                    .unwrap_or_default(),
            );
        }
        let forbidden = grants.iter().filter(|secret| !upstream.contains(secret));
        let forbidden = forbidden.chain(readable.iter()).cloned().collect();
        grants.extend(readable.iter().cloned());
        print::redact_with(&grants.redactor()?);
        let mut differentials = parsed("check-fix", &terms.check_fix, None)?;
        differentials.append(&mut parsed(
            "check-regression",
            &terms.check_regression,
            None,
        )?);
        Ok(Self {
            settings,
            permits,
            agents,
            checks: parsed("checks", &terms.checks, None)?,
            differentials,
            terms,
            setup,
            grants,
            forbidden,
            readable,
            receipt: receipt.clone(),
        })
    }

    /// The crew of a written plan. With the `source` of its terms, a mistake in them gets its line.
    pub(crate) fn planned(
        options: &Options,
        terms: &Terms,
        source: Option<&Source>,
    ) -> Result<Self> {
        let mut settings = Settings::new(&options.policy)?;
        if !options.staging.is_staged(&settings, true) || options.policy.report.is_some() {
            bail!(Usage("a mission is always staged, and its receipt is its report; leave out --direct and --report".into()));
        }
        settings.folder = PathBuf::new();
        let mut agents = BTreeMap::new();
        for name in &terms.agents {
            let agent = match terms.adapters.get(name) {
                Some(line) => Agent::command(line, &settings),
                None => Agent::named(name, &settings),
            };
            let agent = agent.map_err(|error| {
                let what =
                    format!("the plan's agent {name:?} (a command line goes under [adapters])");
                match (source, error.downcast_ref::<Usage>()) {
                    (Some(source), Some(Usage(why))) => {
                        let why = why
                            .trim_start_matches("--adapter: ")
                            .trim_end_matches(FLAG_HINT);
                        super::usage(source.mistake_in_agent(name, format!("{what}: {why}")))
                    }
                    _ => error.context(what),
                }
            })?;
            agents.insert(name.clone(), agent);
        }
        for (key, lines) in [
            ("checks", &terms.checks),
            ("check-fix", &terms.check_fix),
            ("check-regression", &terms.check_regression),
        ] {
            parsed::<Pipeline>(key, lines, source)?;
        }
        let setup = Setup {
            commands: parsed("setup", &terms.setup, source)?,
            hosts: parsed("setup-hosts", &terms.setup_hosts, source)?,
            ..Setup::default()
        };
        Self::new(settings, agents, terms.clone(), setup, &options.receipt)
    }

    /// Refuses unless the program of every check and of the set-up is there.
    pub(crate) fn require_programs(&self) -> Result<()> {
        let checker = Checker::new(&self.settings, &self.grants)?;
        checker.find_programs("a check", &self.checks)?;
        checker.find_programs("a check", &self.differentials)?;
        checker.find_programs("the set-up", &self.setup.commands)
    }

    /// Refuses unless every agent's program and key are there, and its requests can be answered.
    pub(crate) fn require_agents(&self) -> Result<()> {
        self.agents
            .values()
            .try_for_each(|agent| agent.ready(&self.settings).map(drop))?;
        self.permits.require_choice(&self.settings)?;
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

    /// A keyed digest of some secrets, if there are any.
    pub(super) fn fingerprint(&self, secrets: &Grants) -> Result<Option<Fingerprint>> {
        if secrets.is_empty() {
            return Ok(None);
        }
        let folder: PathBuf = self
            .settings
            .host
            .state_dir()
            .context("there is no state folder")?;
        let state = Root::open_ambient(&folder)?.no_follow();
        let _lock = state.lock("fingerprint.lock", Duration::from_secs(60))?;
        if !state.exists(KEY_FILE)? {
            state
                .create_new(KEY_FILE, 0o600)?
                .write_all(FingerprintKey::generate()?.expose())?;
        }
        let key = state.read(KEY_FILE)?.try_into().ok().with_context(|| {
            format!("{} is damaged; remove it", folder.join(KEY_FILE).display())
        })?;
        Ok(Some(secrets.fingerprint(&FingerprintKey::from_bytes(key))))
    }

    pub(crate) fn signing(&self) -> Result<Signing> {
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

fn upstream_words(provider: Provider, settings: &Settings) -> Option<Vec<Secret>> {
    let variable = provider.key(&settings.parent).ok()?.base_url_variable();
    Some(
        settings
            .parent
            .get(variable)?
            .to_str()?
            .parse::<Endpoint>()
            .ok()?
            .inventory(),
    )
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    key: &str,
    lines: &[String],
    source: Option<&Source>,
) -> Result<Vec<T>> {
    let parse = |(index, line): (usize, &String)| {
        line.parse().map_err(|error| {
            let message = format!("the plan's `{key}`: {error}");
            match source {
                Some(source) => super::usage(source.mistake(format!("{key}/{index}"), message)),
                None => Usage(message).into(),
            }
        })
    };
    lines.iter().enumerate().map(parse).collect()
}
