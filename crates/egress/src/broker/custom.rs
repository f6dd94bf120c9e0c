use serde::{Deserialize, Serialize};
use stockade_envguard::{CredentialRef, ParentEnv, VarName};

use super::api::Api;
use crate::{Broker, Error};

/// Any API that takes its key in a header, as plain data for a policy file.
///
/// The key is in the parent's `variable`, and goes into `header`. The child finds a placeholder in `variable`, and the
/// broker in `base-url-variable`.
///
/// ```toml
/// upstream = "https://api.example.com/v2"  # or "$SEARCH_UPSTREAM", to keep it out of the file
/// variable = "SEARCH_KEY"
/// base-url-variable = "SEARCH_URL"
/// header = "authorization"
/// prefix = "Bearer "                       # optional
/// routes = ["GET /search", "POST /docs/*"] # optional; every route if left out
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[debug("CustomApi {{ variable: {variable:?}, .. }}")]
pub struct CustomApi {
    #[serde(deserialize_with = "checked_upstream")]
    upstream: String,
    variable: VarName,
    base_url_variable: VarName,
    header: String,
    #[serde(default)]
    prefix: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    routes: Option<Vec<String>>,
}

fn checked_upstream<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse::<CredentialRef>()
        .map_err(serde::de::Error::custom)?;
    Ok(text)
}

impl CustomApi {
    /// The variable in which the sandbox finds the broker's address.
    pub fn base_url_variable(&self) -> &VarName {
        &self.base_url_variable
    }

    /// Reads the key and makes the broker.
    ///
    /// # Errors
    /// When a variable is unset, or the upstream, the header or a route is malformed.
    pub fn broker(&self, parent: &ParentEnv) -> Result<Broker, Error> {
        let key = CredentialRef::Variable(self.variable.clone()).resolve(parent)?;
        let upstream = self
            .upstream
            .parse::<CredentialRef>()?
            .resolve(parent)?
            .expose()
            .parse()?;
        let header =
            self.header.trim().parse().map_err(|_| {
                Error::Policy("a broker's header is a bare name, such as x-api-key")
            })?;
        let parse = |route: &String| {
            let (method, path) = route.trim().split_once(' ')?;
            let path = Some(path.trim()).filter(|path| {
                path.starts_with('/') && !path.trim_end_matches('*').contains(['*', '?', ' '])
            })?;
            Some((method.to_ascii_uppercase().parse().ok()?, path.to_owned()))
        };
        let routes = self
            .routes
            .as_ref()
            .map(|routes| {
                routes
                    .iter()
                    .map(parse)
                    .collect::<Option<_>>()
                    .ok_or(Error::Policy(
                        "a broker's route is `METHOD /path`, with an optional final *",
                    ))
            })
            .transpose()?;
        // `prefix = "Bearer"` can only mean a scheme.
        let space = if self.prefix.ends_with(|c: char| c.is_ascii_alphabetic()) {
            " "
        } else {
            ""
        };
        let prefix = format!("{}{space}", self.prefix);
        Broker::new(
            Api::Custom(routes),
            &key,
            self.variable.as_str(),
            self.base_url_variable.as_str(),
            header,
            &prefix,
            upstream,
        )
    }
}
