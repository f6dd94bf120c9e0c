use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::secret::DISTINCTIVE_LEN;
use crate::{Secret, classify};

/// Why a variable did not reach the child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DropReason {
    /// No rule passes it.
    #[display("it is not listed")]
    NotListed,
    /// It is on the `never` list.
    #[display("a variable of that name is never passed")]
    Never,
    /// It can make a program run code, and was not named exactly.
    #[display("it can run code, so it passes only by its exact name")]
    RunsCode,
    /// It describes the host's folders or session, and was not named exactly.
    #[display("it describes the host, so it passes only by its exact name")]
    HostState,
    /// It is a proxy setting, and the child is not on the host's network.
    #[display("proxy settings pass only with the host's network")]
    NoHostNetwork,
    /// It is a credential, holds one, or configures the provider that one is for.
    #[display("it belongs to a credential")]
    Credential,
}

/// The rule that let a variable in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Base,
    Provider,
    Named,
    Secret,
}

#[derive(Clone)]
struct Variable {
    value: OsString,
    origin: Origin,
}

/// A child's whole environment, from [`EnvPolicy::build`](crate::EnvPolicy::build). `Debug` shows
/// names only.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("{:?}", vars.keys())]
pub struct Environment {
    vars: BTreeMap<OsString, Variable>,
    dropped: BTreeMap<OsString, DropReason>,
}

impl Environment {
    pub(crate) fn insert(&mut self, name: &OsStr, value: OsString, origin: Origin) {
        self.dropped.remove(name);
        self.vars.insert(name.into(), Variable { value, origin });
    }

    pub(crate) fn drop_variable(&mut self, name: &OsStr, reason: DropReason) {
        self.vars.remove(name);
        self.dropped.insert(name.into(), reason);
    }

    /// A variable's value.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.vars.get(name.as_ref()).map(|var| &*var.value)
    }

    /// Every name and value, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.vars.iter().map(|(name, var)| (&**name, &*var.value))
    }

    /// The variables that were left out, and why, sorted by name.
    pub fn dropped(&self) -> impl Iterator<Item = (&OsStr, DropReason)> {
        self.dropped.iter().map(|(name, reason)| (&**name, *reason))
    }

    /// Sets a variable of the caller's own making, such as `HOME`. The policy is not consulted.
    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) -> &mut Self {
        self.insert(name.as_ref(), value.into(), Origin::Named);
        self
    }

    /// Sets a credential of the caller's own making, such as a token for this run.
    pub fn set_secret(&mut self, name: impl AsRef<OsStr>, value: &Secret) -> &mut Self {
        self.insert(name.as_ref(), value.expose().into(), Origin::Secret);
        self
    }

    /// Takes out a provider's variable that would lead the child around its broker.
    pub fn unset(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        if self.get(&name).is_some() {
            self.drop_variable(name.as_ref(), DropReason::Credential);
        }
        self
    }

    /// Replaces the command's whole environment with this one. For another command type, clear its
    /// environment and pass it [`iter`](Self::iter).
    pub fn apply<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env_clear().envs(self.iter())
    }

    /// The values to redact: the provider's key, each secret however short, and other values of
    /// eight bytes or more that look like credentials.
    pub fn secrets(&self) -> Vec<Secret> {
        let mut secrets = Vec::new();
        for (name, var) in &self.vars {
            let name = name.to_string_lossy();
            let value = var.value.to_string_lossy();
            let granted = var.origin == Origin::Secret || classify::is_model_key(&name);
            if granted || classify::is_credential(&name, value.as_bytes()) {
                let password =
                    classify::url_userinfo(&value).and_then(|user| user.rsplit(':').next());
                secrets.extend(
                    password
                        .filter(|part| part.len() >= DISTINCTIVE_LEN)
                        .map(Secret::new),
                );
                if granted || value.len() >= DISTINCTIVE_LEN {
                    secrets.push(Secret::new(value));
                }
            }
        }
        secrets
    }

    /// Removes every variable that holds `secret`, under whatever name. A secret shorter than eight
    /// bytes must be the whole value.
    pub fn withhold(&mut self, secret: &Secret) -> &mut Self {
        self.withhold_where(|_, var| secret.is_in(var.value.as_encoded_bytes()));
        self
    }

    /// The environment for checks and terminals: this one without any credential.
    ///
    /// That removes every provider's variables, each secret, whatever looks like a credential by its
    /// name (`*_TOKEN`, `*_KEY`, `*PASSWORD`, ...) or value (a URL with a password, a private key, a
    /// well-known token prefix), and every copy of those values. A credential with a plain name and
    /// shape is recognised only if it was passed as a [`secret`](crate::EnvPolicy::secret).
    #[must_use]
    pub fn without_credentials(&self) -> Self {
        let secrets = self.secrets();
        let mut clean = self.clone();
        clean.withhold_where(|name, var| {
            let value = var.value.as_encoded_bytes();
            matches!(var.origin, Origin::Secret | Origin::Provider)
                || classify::is_agent_setting(name)
                || classify::is_credential(name, value)
                || secrets.iter().any(|secret| secret.is_in(value))
        });
        clean
    }

    /// This environment without proxy settings, for a check that has no network.
    #[must_use]
    pub fn without_proxy(&self) -> Self {
        let mut offline = self.clone();
        for name in self
            .vars
            .keys()
            .filter(|name| name.to_str().is_some_and(classify::is_proxy))
        {
            offline.drop_variable(name, DropReason::NoHostNetwork);
        }
        offline
    }

    fn withhold_where(&mut self, unwanted: impl Fn(&str, &Variable) -> bool) {
        let removed = self
            .vars
            .extract_if(.., |name, var| unwanted(&name.to_string_lossy(), var));
        self.dropped
            .extend(removed.map(|(name, _)| (name, DropReason::Credential)));
    }
}
