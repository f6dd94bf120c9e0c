//! One agent's variables, keys, clouds and login, as data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, ParentEnv, Secret, classify};

/// An agent whose variables may pass. `stockade_agents::Provider` has one for each well-known agent.
///
/// Only the first key that is set passes, with its base URL. Any other credential among the
/// variables, such as an admin key or a refresh token, must be named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSpec {
    /// Its name, for messages and reports.
    pub name: String,
    /// The names and patterns of its own variables, such as `ANTHROPIC_*`.
    pub variables: Vec<String>,
    /// The keys that it can use, in order of preference.
    pub keys: Vec<KeySpec>,
    /// How to get the last of those keys, for the message when none is set.
    pub key_hint: Option<String>,
    /// Its subscription login, if that can be lent.
    pub login: Option<LoginSpec>,
    /// The clouds that it can use in place of those keys, in order of preference.
    pub clouds: Vec<CloudSpec>,
}

/// A variable that holds an API key, and where a broker sends that key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeySpec {
    /// The variable that holds the key.
    pub variable: String,
    /// The variable that points the key's vendor at another endpoint.
    pub base_url_variable: String,
    /// The vendor's name, for reports.
    pub vendor: String,
    /// The API that the vendor serves: `anthropic`, `openai` or `gemini`.
    pub api: String,
    /// The vendor's own base URL.
    pub upstream: String,
    /// The header that carries the key. By default it goes as `Authorization: Bearer KEY`.
    pub header: Option<String>,
    /// A second variable in which the child finds a broker's placeholder.
    pub alias: Option<String>,
    /// A variable with more headers for a gateway, as lines of `Name: value`. A broker adds them.
    pub headers_variable: Option<String>,
}

/// A cloud that takes the place of an agent's own vendor. In each list of variables, the first that is set counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudSpec {
    /// `bedrock`, `vertex`, `foundry` or `azure`. A broker refuses any other.
    pub name: String,
    /// It is chosen when all of these variables are on: set, and not to `0`, `false`, `no` or `off`.
    pub when: Vec<String>,
    /// Whether a key of the agent's own vendor comes first.
    pub fallback: bool,
    /// The start of a model's name that chooses it, whatever the variables say.
    pub model_prefix: Option<String>,
    /// Its keys. Only their variables and headers count.
    pub keys: Vec<KeySpec>,
    /// Whether the upstream is a gateway that signs in to the cloud itself, and so may need no key.
    pub gateway: bool,
    /// The variables that name another upstream.
    pub upstream_variables: Vec<String>,
    /// The variables that name the region.
    pub region_variables: Vec<String>,
    /// The region when none is named.
    pub region: Option<String>,
    /// The variables that name Google's project, or Azure's resource.
    pub account_variables: Vec<String>,
    /// The variable in which the child finds the placeholder.
    pub key_variable: String,
    /// The variable in which the child finds the broker.
    pub base_url_variable: String,
    /// More variables for the child. `{{region}}` and `{{account}}` stand for those values, and an empty one is unset.
    pub env: BTreeMap<String, String>,
}

impl CloudSpec {
    fn is_on(&self, parent: &ParentEnv) -> bool {
        self.when.iter().all(|name| {
            let value = parent.get(name).unwrap_or_default().to_string_lossy();
            !["", "0", "false", "no", "off"].contains(&&*value.trim().to_ascii_lowercase())
        })
    }
}

/// Where an agent keeps its login as JSON, and the least of it that the agent needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoginSpec {
    /// The name of its folder in the home folder.
    pub folder: String,
    /// A variable that names another folder in its place.
    pub folder_variable: Option<String>,
    /// The name of its file in that folder.
    pub file: String,
    /// The inference hosts, as `HOST:PORT`.
    pub hosts: Vec<String>,
    /// How the operator signs in again.
    pub fix: String,
    /// The JSON pointer of the access token.
    pub token: String,
    /// The JSON pointer of its expiry, in milliseconds since the Unix epoch. Without one, the token is a JWT.
    pub expires: Option<String>,
    /// The copy to lend. A string that starts with `/` is the JSON pointer of a value to put in its place. Nothing
    /// else of the login is lent, so neither is a field that a later version of the agent adds.
    pub copy: serde_json::Value,
    /// A variable in which the agent gets the access token too.
    pub token_variable: Option<String>,
    /// Variables to set for the agent.
    pub env: BTreeMap<String, String>,
    /// Variables of the parent's that the agent needs with this login.
    pub variables: Vec<String>,
}

impl ProviderSpec {
    /// Finds the provider's key.
    ///
    /// # Errors
    /// [`Error::MissingKey`], whose message names the fix, when no key variable is set or a
    /// [cloud](Self::cloud) is chosen.
    pub fn key(&self, parent: &ParentEnv) -> Result<ProviderKey<'_>, Error> {
        if let Some(cloud) = self.cloud(parent) {
            return Err(Error::MissingKey {
                provider: self.name.clone(),
                fix: format!("{} is chosen, whose key only a broker holds", cloud.name),
            });
        }
        for spec in &self.keys {
            if let Some(secret) = parent.secret(&spec.variable)? {
                return Ok(ProviderKey { spec, secret });
            }
        }
        let mut fix = format!("export {}", self.key_variables().join(" or "));
        if let Some(hint) = &self.key_hint {
            fix += &format!(" ({hint})");
        }
        if self.login.is_some() {
            fix += ", or pass setting `login` to lend the access token of your login";
        }
        let provider = self.name.clone();
        Err(Error::MissingKey { provider, fix })
    }

    /// The cloud that the parent's variables choose, if any.
    pub fn cloud(&self, parent: &ParentEnv) -> Option<&CloudSpec> {
        let is_set = |key: &KeySpec| !matches!(parent.secret(&key.variable), Ok(None));
        let has_key = self.keys.iter().any(is_set);
        let mut clouds = self.clouds.iter();
        clouds.find(|cloud| cloud.is_on(parent) && !(cloud.fallback && has_key))
    }

    /// The variables that can hold its key, in order of preference.
    pub fn key_variables(&self) -> Vec<&str> {
        self.keys.iter().map(|key| &*key.variable).collect()
    }

    pub(crate) fn owns(&self, name: &str) -> bool {
        let mut patterns = self.variables.iter();
        patterns.any(|pattern| classify::glob(pattern, name))
    }
}

impl AsRef<Self> for ProviderSpec {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// A provider's key, and where it was found.
#[derive(Clone, Debug)]
pub struct ProviderKey<'a> {
    spec: &'a KeySpec,
    secret: Secret,
}

impl<'a> ProviderKey<'a> {
    /// Which of the provider's keys it is.
    pub fn spec(&self) -> &'a KeySpec {
        self.spec
    }

    /// The variable that held the key.
    pub fn variable(&self) -> &'a str {
        &self.spec.variable
    }

    /// The key.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// The variable that points the key's vendor at another endpoint.
    pub fn base_url_variable(&self) -> &'a str {
        &self.spec.base_url_variable
    }
}
