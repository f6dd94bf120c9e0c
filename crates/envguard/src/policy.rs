use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize, Serializer};

use crate::environment::Origin;
use crate::{
    DropReason, EnvSpec, Environment, Error, ParentEnv, ProviderKey, ProviderSpec, VarName,
    classify,
};

/// These open a cloud's models, whichever credential its broker uses.
const CLOUD_KEYS: [&str; 3] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
];

/// Which of the parent's variables a child gets.
///
/// With no further calls, that is the base: locale, terminal type and colour, `TZ`, CA settings,
/// and the absolute entries of `PATH`. `HOME`, `TMPDIR`, `USER` and toolchain locations are for the
/// caller or its sandbox to set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct EnvPolicy {
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<ProviderSpec>,
    env: Vec<EnvSpec>,
    secret: Vec<VarName>,
    #[serde(serialize_with = "names_only")]
    never: Vec<EnvSpec>,
    host_network: bool,
}

fn names_only<S: Serializer>(specs: &[EnvSpec], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(specs.iter().map(EnvSpec::name))
}

impl EnvPolicy {
    /// A policy that passes the base alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes one provider's namespace, and its key if there is one. Use [`ProviderSpec::key`] to insist
    /// on a key.
    #[must_use]
    pub fn provider(mut self, provider: impl AsRef<ProviderSpec>) -> Self {
        self.provider = Some(provider.as_ref().clone());
        self
    }

    /// Passes or sets a variable. A name that the parent lacks is skipped, and the last value given
    /// for a name wins. A pattern never passes a variable that runs code, a provider's key, or one
    /// that describes the host, such as `HOME`.
    #[must_use]
    pub fn pass(mut self, spec: EnvSpec) -> Self {
        self.env.push(spec);
        self
    }

    /// Passes a variable as a credential, whatever it looks like. The parent must have it.
    #[must_use]
    pub fn secret(mut self, name: VarName) -> Self {
        self.secret.push(name);
        self
    }

    /// Keeps out a name or pattern, in any letter case, whatever else allows it. Credentials under
    /// `STOCKADE_` are always kept out.
    #[must_use]
    pub fn never(mut self, pattern: EnvSpec) -> Self {
        self.never.push(pattern.without_value());
        self
    }

    /// Says that the child shares the host's network, so the parent's proxy settings pass.
    #[must_use]
    pub fn host_network(mut self, shared: bool) -> Self {
        self.host_network = shared;
        self
    }

    /// Builds the child's environment.
    ///
    /// # Errors
    /// When a [`secret`](Self::secret) is unset or empty, is not UTF-8, or is also given a literal
    /// value, which would put it in arguments and stored policies.
    pub fn build(&self, parent: &ParentEnv) -> Result<Environment, Error> {
        for name in &self.secret {
            if self
                .env
                .iter()
                .any(|spec| spec.name() == name.as_str() && spec.value().is_some())
            {
                return Err(Error::InvalidVariable(
                    "a secret cannot be given as NAME=VALUE: export it",
                ));
            }
            if parent.secret(name.as_str())?.is_none() {
                // One `$` too many, and the name is the secret itself.
                return Err(
                    match parent.iter().any(|(_, value)| value == name.as_str()) {
                        true => Error::InvalidVariable(
                            "give a secret's name, not its value: leave out the `$`",
                        ),
                        false => Error::MissingVariable(name.to_string()),
                    },
                );
            }
        }
        let key = match self.provider.as_ref().map(|provider| provider.key(parent)) {
            None | Some(Err(Error::MissingKey { .. })) => None,
            Some(key) => Some(key?),
        };
        let is_on_cloud = self
            .provider
            .as_ref()
            .is_some_and(|it| it.cloud(parent).is_some());
        let mut child = Environment::default();
        for (name, value) in parent.iter() {
            let verdict = match name.to_str() {
                Some(name) if is_on_cloud && CLOUD_KEYS.contains(&name) && !self.names(name) => {
                    self.judge(name, b"", None).and(Err(DropReason::Credential))
                }
                Some(name) => self.judge(name, value.as_encoded_bytes(), key.as_ref()),
                None => Err(DropReason::NotListed),
            };
            self.admit(&mut child, name, value, verdict);
        }
        for spec in &self.env {
            if let Some(value) = spec.value() {
                self.admit(
                    &mut child,
                    spec.name().as_ref(),
                    value.as_ref(),
                    Ok(Origin::Named),
                );
            }
        }
        Ok(child)
    }

    fn admit(
        &self,
        child: &mut Environment,
        name: &OsStr,
        value: &OsStr,
        verdict: Result<Origin, DropReason>,
    ) {
        match verdict {
            Err(reason) => child.drop_variable(name, reason),
            Ok(_) if self.forbids(&name.to_string_lossy()) => {
                child.drop_variable(name, DropReason::Never)
            }
            // An empty `PATH` means the current folder, so it goes altogether.
            Ok(origin) if name == "PATH" => match absolute_entries(value) {
                Some(path) => child.insert(name, path, origin),
                None => child.drop_variable(name, DropReason::RunsCode),
            },
            Ok(origin) => child.insert(name, value.into(), origin),
        }
    }

    /// Whether a variable was asked for by its whole name.
    fn names(&self, name: &str) -> bool {
        self.secret.iter().any(|secret| secret.as_str() == name)
            || self
                .env
                .iter()
                .any(|spec| !spec.is_pattern() && spec.name() == name)
    }

    fn forbids(&self, name: &str) -> bool {
        let name = name.to_ascii_uppercase();
        (name.starts_with("STOCKADE_") && classify::is_credential_name(&name))
            || self
                .never
                .iter()
                .any(|spec| classify::glob(&spec.name().to_ascii_uppercase(), &name))
    }

    fn judge(
        &self,
        name: &str,
        value: &[u8],
        key: Option<&ProviderKey>,
    ) -> Result<Origin, DropReason> {
        if classify::is_proxy(name) && !self.host_network {
            return Err(DropReason::NoHostNetwork);
        }
        if self.secret.iter().any(|secret| secret.as_str() == name)
            || key.is_some_and(|key| key.variable() == name)
        {
            return Ok(Origin::Secret);
        }
        if self.names(name) {
            return Ok(Origin::Named);
        }
        let origin = if classify::is_base(name) || classify::is_proxy(name) {
            Origin::Base
        } else if self
            .env
            .iter()
            .any(|spec| classify::glob(spec.name(), name))
        {
            Origin::Named
        } else if key.is_some_and(|key| key.base_url_variable() == name)
            || self
                .provider
                .as_ref()
                .is_some_and(|provider| provider.owns(name))
        {
            Origin::Provider
        } else {
            return Err(DropReason::NotListed);
        };
        if classify::runs_code(name, value) {
            Err(DropReason::RunsCode)
        } else if classify::is_host_state(name) {
            Err(DropReason::HostState)
        } else if classify::is_model_key(name)
            || self
                .provider
                .as_ref()
                .is_some_and(|provider| provider.key_variables().contains(&name))
            || (origin == Origin::Provider && classify::is_credential_name(name))
        {
            Err(DropReason::Credential)
        } else {
            Ok(origin)
        }
    }
}

fn absolute_entries(path: &OsStr) -> Option<OsString> {
    let entries = std::env::split_paths(path).filter(|entry| entry.is_absolute());
    std::env::join_paths(entries)
        .ok()
        .filter(|path| !path.is_empty())
}
