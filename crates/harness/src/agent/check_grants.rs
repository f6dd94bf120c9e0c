//! Ports and variables that the checks get, and no agent or set-up does.

use std::ffi::{OsStr, OsString};

use stockade_envguard::{DropReason, EnvPolicy, EnvSpec, Grants, Redactor, Secret, VarName};
use stockade_mission::Terms;
use stockade_verdict::receipt;

use crate::error::{Error, Result, refuse};
use crate::settings::Settings;

/// A shorter value, such as `1`, is in any output by chance.
const MIN_MASKED: usize = 3;

/// What is granted to the checks alone.
#[derive(Clone, Default)]
pub(crate) struct CheckGrants {
    pub(super) forward: Vec<u16>,
    pub(super) variables: Vec<(OsString, OsString)>,
    /// The values to redact.
    pub(crate) secrets: Grants,
    /// The variables that were granted as secrets.
    secret_names: Vec<VarName>,
    /// One of the secrets is none that the agent has.
    pub(super) has_credential: bool,
    /// The values that the agent lacks.
    unshared: Vec<Secret>,
}

impl CheckGrants {
    /// Reads the variables, and keeps the secret ones from the agent unless it was given them by name.
    pub(crate) fn new(settings: &mut Settings, terms: &Terms) -> Result<Self> {
        let specs: Vec<EnvSpec> = parsed("check-env", &terms.check_env)?;
        let secret_names: Vec<VarName> = parsed("check-secret", &terms.check_secret)?;
        if terms.check_forward.contains(&0) {
            return Err(Error::usage(
                "setting `check-forward` takes a port from 1 to 65535",
            ));
        }
        let given = &settings.options;
        for name in secret_names.iter().filter(|name| {
            !given.secret.contains(name) && !given.env.iter().any(|it| it.name() == name.as_str())
        }) {
            settings.env = settings.env.clone().never(name.as_str().parse()?);
            // Nor may it pass as a package manager's setting.
            settings.scope.host = settings.scope.host.without([name.as_str()]);
        }
        let policy = specs
            .iter()
            .cloned()
            .fold(EnvPolicy::new(), EnvPolicy::pass);
        let policy = secret_names.iter().cloned().fold(policy, EnvPolicy::secret);
        let (granted, base) = (
            policy.build(&settings.parent)?,
            EnvPolicy::new().build(&settings.parent)?,
        );
        let is_named = |name: &OsStr| specs.iter().any(|spec| name == spec.name());
        let variables = granted
            .iter()
            .filter(|(name, value)| is_named(name) || base.get(name) != Some(*value));
        let variables =
            Vec::from_iter(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));

        // What is written out in a setting is stored with it, and so is no secret.
        let mut exported = granted.clone();
        for spec in specs.iter().filter(|spec| spec.value().is_some()) {
            exported.set(spec.name(), "");
        }

        let agents = settings.env.build(&settings.parent)?;
        let (secrets, shared) = (exported.secrets(), agents.secrets());
        let has_credential = secrets.iter().any(|secret| !shared.contains(secret));
        let unshared = variables
            .iter()
            .filter(|(name, value)| {
                value.len() >= MIN_MASKED && agents.get(name) != Some(value.as_os_str())
            })
            .map(|(_, value)| Secret::new(value.to_string_lossy()))
            .collect();
        let mut forward = terms.check_forward.clone();
        forward.sort_unstable();
        forward.dedup();
        let exact = specs
            .iter()
            .map(EnvSpec::name)
            .filter(|name| !name.contains('*'));
        let exact = exact.chain(secret_names.iter().map(VarName::as_str));
        for name in exact.filter(|name| granted.get(name).is_none()) {
            settings.scope.warning_once(format_args!(
                "the checks do not get {name}, which is not set or is stockade's own; export it, or give setting `check-env = {name}=VALUE`"
            ));
        }
        Ok(Self {
            forward,
            variables,
            secrets: Grants::from_iter(secrets),
            secret_names,
            has_credential,
            unshared,
        })
    }

    /// Refuses a variable that holds a key which no sandbox may have.
    pub(crate) fn refuse_keys(&self, keys: &Redactor) -> Result<()> {
        match self
            .variables
            .iter()
            .find(|(_, value)| keys.finds(value.as_encoded_bytes()))
        {
            Some((name, _)) => refuse!(
                "{} holds a key that stays outside every sandbox, and a check runs the agent's code; give the checks a key of their own",
                name.display()
            ),
            None => Ok(()),
        }
    }

    /// What an agent may be told of the checks' output. Its code could print a credential in disguise, so
    /// with one of those it is told nothing.
    pub(crate) fn for_agent(&self, output: &str) -> Result<String> {
        Ok(match self.has_credential {
            true => String::new(),
            false => Redactor::new(&self.unshared)?.redact_str(output),
        })
    }

    /// Their names, and no value.
    pub(crate) fn for_receipt(&self) -> receipt::CheckGrants {
        let mut listed = receipt::CheckGrants::default();
        listed.forward.clone_from(&self.forward);
        let names = self
            .variables
            .iter()
            .map(|(name, _)| name.to_string_lossy().into_owned());
        (listed.secret, listed.env) =
            names.partition(|name| self.secret_names.iter().any(|it| it.as_str() == name));
        listed
    }

    /// What the agent was given and the checks lack, each with the setting that passes it on.
    pub(super) fn lacking(&self, settings: &Settings) -> Result<Vec<String>> {
        let (policy, given) = (&settings.sandbox, &settings.options);
        let ports = policy
            .forward
            .iter()
            .filter(|port| !self.forward.contains(port));
        let mut lacking = Vec::from_iter(
            ports.map(|port| format!("port {port}: add setting `check-forward = {port}`")),
        );
        let agents = settings.env.build(&settings.parent)?;
        for (name, why) in agents.without_credentials().dropped() {
            let is_granted = self.variables.iter().any(|(granted, _)| granted == name);
            if why == DropReason::Credential && agents.get(name).is_some() && !is_granted {
                let is_secret = given.secret.iter().any(|secret| name == secret.as_str());
                let setting = if is_secret {
                    "check-secret"
                } else {
                    "check-env"
                };
                lacking.push(format!(
                    "{0}: add setting `{setting} = {0}`",
                    name.display()
                ));
            }
        }
        for socket in &policy.socket {
            lacking.push(format!(
                "the socket {}: serve it on a port, for setting `check-forward`",
                socket.display()
            ));
        }
        if !given.allow_host.is_empty() || policy.network == stockade_sandbox::Network::Host {
            lacking.push("the network: fetch what they need with setting `setup`".into());
        }
        lacking.extend(
            policy
                .home
                .iter()
                .map(|home| format!("the home folder {}", home.display())),
        );
        Ok(lacking)
    }
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    name: &str,
    texts: &[String],
) -> Result<Vec<T>> {
    let wrong = |error| Error::usage(format_args!("setting `{name}`: {error}"));
    texts
        .iter()
        .map(|text| text.parse().map_err(wrong))
        .collect()
}

/// A variable as it was written, which its `Display` would shorten to the name if it looks like a credential.
pub(crate) fn in_full(spec: &EnvSpec) -> String {
    match spec.value() {
        Some(value) => format!("{}={value}", spec.name()),
        None => spec.name().to_owned(),
    }
}
