//! One agent's variables, keys and login, as data.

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
}

impl ProviderSpec {
    /// Finds the provider's key.
    ///
    /// # Errors
    /// [`Error::MissingKey`], whose message names the fix, when no key variable is set.
    pub fn key(&self, parent: &ParentEnv) -> Result<ProviderKey<'_>, Error> {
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
