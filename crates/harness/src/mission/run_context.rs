//! The operator's settings and terms, made ready to run: policy, agents, checks and secrets.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use crate::Pipeline;
use stockade_confine::Root;
use stockade_envguard::{Fingerprint, FingerprintKey, Grants, Redactor};
use stockade_mission::{PlanTask, Source, Terms};

use crate::agent::adapter::Agent;
use crate::agent::check_grants::CheckGrants;
use crate::agent::checks::Checker;
use crate::agent::permissions::Permits;
use crate::agent::setup::Setup;
use crate::error::{Context, Error, ErrorKind, Result, misuse, refuse};
use crate::network::NetworkPlan;
use crate::settings::Settings;
use crate::signing::Signing;

const KEY_FILE: &str = "fingerprint.key";

/// It needs no agent's program or key, so that work can be checked or given up without them.
pub(crate) struct RunContext {
    pub(crate) settings: Settings,
    pub(crate) permits: Permits,
    pub(crate) agents: BTreeMap<String, Agent>,
    pub(crate) terms: Terms,
    pub(crate) checks: Vec<Pipeline>,
    /// Those that must show a fix, then those that must show a regression.
    pub(crate) differentials: Vec<Pipeline>,
    pub(crate) setup: Setup,
    pub(crate) check_grants: CheckGrants,
    /// Every agent's secrets, which apply to every record.
    pub(crate) grants: Grants,
    /// Those that no change may hold. The words of an upstream's URL are not among them: no sandbox is
    /// told that URL, so a file has one only by chance.
    pub(crate) forbidden: Grants,
    /// Those that are handed to a sandbox.
    pub(crate) readable: Grants,
}

impl RunContext {
    pub(crate) fn new(
        mut settings: Settings,
        agents: BTreeMap<String, Agent>,
        terms: Terms,
        setup: Setup,
    ) -> Result<Self> {
        let permits = Permits::new(&mut settings)?;
        let check_grants = CheckGrants::new(&mut settings, &terms)?;
        let mut readable = Grants::from_iter(settings.env.build(&settings.parent)?.secrets());
        let (mut grants, mut upstream) = (Grants::from_iter(permits.secret()), Vec::new());
        let mut own_providers = agents
            .values()
            .map(Agent::provider)
            .collect::<Result<Vec<_>>>()?;
        own_providers.extend(agents.is_empty().then_some(None));
        for own in own_providers {
            // A missing key is left for `require_agents` to report.
            let provider = own.or(settings.options.provider);
            let login = settings.login(provider).ok().flatten();
            readable.extend(login.map(|login| login.token().clone()));
            if let Ok(network_plan) = NetworkPlan::new(&settings, own) {
                grants.extend(network_plan.grants.iter().cloned());
                upstream.extend(network_plan.upstream);
            }
        }
        let forbidden =
            Vec::from_iter(grants.iter().filter(|secret| !upstream.contains(secret))).into_iter();
        let outside = forbidden
            .clone()
            .filter(|secret| !readable.iter().any(|it| it == *secret));
        check_grants.refuse_keys(&Redactor::new(outside)?)?;
        let forbidden = forbidden.chain(readable.iter()).cloned().collect();
        grants.extend(readable.iter().chain(check_grants.secrets.iter()).cloned());
        settings.scope.redact_with(&grants.redactor()?);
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
            check_grants,
            grants,
            forbidden,
            readable,
        })
    }

    /// The crew of a written plan. With the `source` of its terms, a mistake in them gets its line.
    pub(crate) fn planned(
        mut settings: Settings,
        terms: &Terms,
        source: Option<&Source>,
    ) -> Result<Self> {
        if !settings.is_staged(true) || settings.options.report.is_some() {
            misuse!(
                "a mission is always staged, and its receipt is its report; leave out setting `direct` and setting `report`"
            );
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
                match source {
                    Some(source) if error.kind() == ErrorKind::Usage => {
                        Error::in_plan(source.mistake_in_agent(name, format!("{what}: {error}")))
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
            for (index, check) in parsed::<Pipeline>(key, lines, source)?
                .into_iter()
                .enumerate()
            {
                if !terms.check_programs.is_empty() {
                    check
                        .only(&terms.check_programs)
                        .map_err(|error| mistake(key, index, error, source))?;
                }
            }
        }
        let setup = Setup {
            commands: parsed("setup", &terms.setup, source)?,
            hosts: parsed("setup-hosts", &terms.setup_hosts, source)?,
            network: (settings.options.setup_network)
                .filter(|_| terms.setup_hosts.is_empty())
                .unwrap_or_default(),
        };
        Self::new(settings, agents, terms.clone(), setup)
    }

    pub(crate) fn checker(&self) -> Result<Checker<'_>> {
        Checker::new(&self.settings, &self.grants, &self.check_grants)
    }

    /// Refuses a check that cannot work, and names what the checks lack. Call it before a first turn.
    pub(crate) fn preflight(&self) -> Result<()> {
        let checks = Vec::from_iter(self.checks.iter().chain(&self.differentials));
        let checker = self.checker()?;
        checker.require_reachable(&checks, !self.setup.commands.is_empty())?;
        checker.review_grants()
    }

    /// The paths outside the workspace that an agent can write, and that the checks then read.
    pub(crate) fn write_grants(&self) -> Vec<String> {
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let paths = self.settings.sandbox.write.iter().map(real);
        paths.map(|path| path.display().to_string()).collect()
    }

    /// Refuses unless the program of every check and of the set-up is there.
    pub(crate) fn require_programs(&self) -> Result<()> {
        let checker = self.checker()?;
        checker.find_programs("a check", &self.checks)?;
        checker.find_programs("a check", &self.differentials)?;
        checker.find_programs("the set-up", &self.setup.commands)
    }

    /// Refuses unless every agent's program and key are there, and its requests can be answered.
    pub(crate) fn require_agents(&self) -> Result<()> {
        self.agents
            .values()
            .try_for_each(|agent| agent.ready(&self.settings).map(drop))?;
        if self.agents.is_empty() {
            NetworkPlan::new(&self.settings, None)?;
            // A model loop's calls then just go ahead, so there is nothing to warn of.
            if !self.permits.has_a_say() {
                return Ok(());
            }
        } else {
            self.permits.require_choice(&self.settings)?;
        }
        self.permits.verify(&self.settings)
    }

    /// What the agent of a task can reach, for the receipt.
    pub(crate) fn reachable(&self, task: &PlanTask) -> Vec<String> {
        let agent = task.agent.as_ref().and_then(|name| self.agents.get(name));
        crate::network::reachable(
            &self.settings,
            agent.and_then(|agent| agent.provider().ok()?),
        )
    }

    /// What a mission keeps is not redacted, so it may hold no secret.
    pub(crate) fn refuse_secret(&self, what: &str, text: &str) -> Result<()> {
        if self.grants.redactor()?.finds(text.as_bytes()) {
            refuse!(
                "{what} holds the value of a secret, and would be stored; name its variable instead"
            );
        }
        Ok(())
    }

    /// A keyed digest of some secrets, if there are any.
    pub(crate) fn fingerprint(&self, secrets: &Grants) -> Result<Option<Fingerprint>> {
        if secrets.is_empty() {
            return Ok(None);
        }
        let folder = self.settings.scope.state_folder()?;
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
        Signing::prepare(&self.settings, &widest)
    }
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    key: &str,
    lines: &[String],
    source: Option<&Source>,
) -> Result<Vec<T>> {
    let parse = |(index, line): (usize, &String)| {
        line.parse()
            .map_err(|error| mistake(key, index, error, source))
    };
    lines.iter().enumerate().map(parse).collect()
}

fn mistake(
    key: &str,
    index: usize,
    error: impl std::fmt::Display,
    source: Option<&Source>,
) -> Error {
    let message = format!("the plan's `{key}`: {error}");
    match source {
        Some(source) => Error::in_plan(source.mistake(format!("{key}/{index}"), message)),
        None => Error::usage(message),
    }
}
