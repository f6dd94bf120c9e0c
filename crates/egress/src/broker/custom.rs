use hyper::Method;
use serde::{Deserialize, Serialize};
use stockade_envguard::{CredentialRef, Endpoint, ParentEnv, VarName};

use super::api::Api;
use super::token::{Passage, Token};
use super::upstream::Upstream;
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
///
/// [`token`](Self::token) makes one that needs only a variable and a URL, and that only reads.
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    token: bool,
}

/// The route that stands for every request that changes nothing.
const READ: &str = "read";

fn checked_upstream<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse::<CredentialRef>()
        .map_err(serde::de::Error::custom)?;
    Ok(text)
}

impl CustomApi {
    /// Lets a child read what is beneath `url` with the token in `variable`: by `GET` and `HEAD`, and by git's fetch.
    ///
    /// The child finds a placeholder in `variable`, and the broker's URL in that name with `_URL` after it. It may send the
    /// placeholder as a bearer token or as a password, and the token goes on in the same form. Its git uses the broker for `url`
    /// by itself. The URL is not taken for a secret.
    ///
    /// # Errors
    /// When the URL is malformed, or holds a credential.
    pub fn token(variable: VarName, url: &str) -> Result<Self, Error> {
        url.parse::<Endpoint>()?;
        Ok(Self {
            upstream: url.trim().into(),
            base_url_variable: format!("{variable}_URL").parse()?,
            variable,
            header: String::new(),
            prefix: String::new(),
            routes: None,
            token: true,
        })
    }

    /// Passes only these routes, each `METHOD /path` beneath the URL, with an optional final `*`. For a
    /// [`token`](Self::token), the word `read` is what it would pass otherwise.
    #[must_use]
    pub fn routes(mut self, routes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.routes = Some(routes.into_iter().map(Into::into).collect());
        self
    }

    /// Sends the key in this header, after `prefix`.
    #[must_use]
    pub fn header(mut self, name: &str, prefix: &str) -> Self {
        (self.header, self.prefix) = (name.into(), prefix.into());
        self
    }

    /// Gives the child the broker's URL in this variable.
    #[must_use]
    pub fn base_url_in(mut self, variable: VarName) -> Self {
        self.base_url_variable = variable;
        self
    }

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
        let upstream = self.upstream.parse::<CredentialRef>()?.resolve(parent)?;
        let upstream: Endpoint = upstream.expose().parse()?;
        let follows_child = self.token && self.header.is_empty();
        let (header, prefix) = match follows_child {
            true => ("authorization", "Bearer"),
            false => (self.header.trim(), &*self.prefix),
        };
        let header = header
            .parse()
            .map_err(|_| Error::Policy("a broker's header is a bare name, such as x-api-key"))?;
        // `prefix = "Bearer"` can only mean a scheme.
        let is_scheme = prefix.ends_with(|c: char| c.is_ascii_alphabetic());
        let prefix = format!("{prefix}{}", if is_scheme { " " } else { "" });
        let routes = self.routes.as_ref().filter(|_| !self.token);
        let routes = routes.map(|routes| routes.iter().map(|text| route(text)).collect());
        let mut broker = Broker::new(
            Api::Custom(routes.transpose()?),
            &key,
            self.variable.as_str(),
            self.base_url_variable.as_str(),
            header,
            &prefix,
            upstream.clone(),
        )?;
        if self.token {
            let token = Token {
                url: upstream,
                passages: self.passages()?,
                follows_child,
            };
            broker.upstream = Upstream::public(&token.origin())?;
            broker.token = Some(token);
        }
        Ok(broker)
    }

    fn passages(&self) -> Result<Vec<Passage>, Error> {
        let passage = |text: &String| match text.trim().eq_ignore_ascii_case(READ) {
            true => Ok(Passage::Read),
            false => route(text).map(|(method, path)| Passage::Listed(method, path)),
        };
        match &self.routes {
            Some(routes) => routes.iter().map(passage).collect(),
            None => Ok(vec![Passage::Read]),
        }
    }
}

fn route(text: &str) -> Result<(Method, String), Error> {
    let parsed = text.trim().split_once(' ').and_then(|(method, path)| {
        let path = Some(path.trim()).filter(|path| {
            path.starts_with('/') && !path.trim_end_matches('*').contains(['*', '?', ' '])
        })?;
        Some((method.to_ascii_uppercase().parse().ok()?, path.to_owned()))
    });
    parsed.ok_or(Error::Policy(
        "a broker's route is `METHOD /path`, with an optional final *",
    ))
}
