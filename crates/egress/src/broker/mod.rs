mod api;
mod custom;
mod request;
mod response;
mod wiring;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use stockade_envguard::{Endpoint, ParentEnv, ProviderSpec, Redactor, Secret};
use tokio::sync::Semaphore;

use crate::rules::Host;
use crate::{BrokerReport, Error, Target};
use api::Api;
pub use custom::CustomApi;
pub(crate) use request::serve;

/// How many request bodies may be in memory at once, for the check on models.
const BUFFERED_BODIES: usize = 8;

/// A reverse proxy that holds one API key. The child gets a loopback base URL and a random
/// placeholder; the broker swaps in the real key toward its one upstream.
///
/// It passes only the API's inference routes, streams answers as they come, passes errors and
/// `Retry-After` through, follows no redirect, and redacts the key from what comes back. `Debug`
/// shows neither key nor upstream. Add it with [`Egress::broker`](crate::Egress::broker).
#[derive(derive_more::Debug)]
#[debug("Broker {{ api: {:?}, .. }}", name)]
pub struct Broker {
    name: String,
    api: Api,
    key: Secret,
    key_variable: String,
    base_url_variable: String,
    header: HeaderName,
    prefix: String,
    placeholder: Secret,
    upstream: Endpoint,
    /// Whether the upstream is the operator's own, rather than the vendor's.
    private: bool,
    max_requests: Option<u64>,
    models: Option<Vec<String>>,
    requests: AtomicU64,
    buffers: Semaphore,
    redactors: OnceLock<Option<response::Redactors>>,
}

impl Broker {
    /// A broker for the key that [`ProviderSpec::key`] finds.
    ///
    /// The key's [`KeySpec`](stockade_envguard::KeySpec) gives the API and the header. The parent's
    /// value of its base URL variable replaces the vendor's own upstream.
    ///
    /// # Errors
    /// When the key is missing or the base URL is refused. The message names the fix.
    pub fn for_provider(
        provider: impl AsRef<ProviderSpec>,
        parent: &ParentEnv,
    ) -> Result<Self, Error> {
        let key = provider.as_ref().key(parent)?;
        let (spec, base_url_variable) = (key.spec(), key.base_url_variable());
        let unknown =
            || Error::Policy("no broker knows this provider's API: describe it as a custom one");
        let api = match &*spec.api {
            "anthropic" => Api::Anthropic,
            "openai" => Api::OpenAi,
            "gemini" => Api::Gemini,
            _ => return Err(unknown()),
        };
        let (header, prefix) = match &spec.header {
            Some(name) => (name.parse().map_err(|_| unknown())?, ""),
            None => (AUTHORIZATION, "Bearer "),
        };
        let vendor = spec.upstream.as_str();
        let url = parent
            .get(base_url_variable)
            .filter(|url| !url.is_empty())
            .map_or(vendor.into(), |url| url.to_string_lossy());
        let upstream: Endpoint = url.parse().map_err(|cause| Error::Credential {
            variable: Some(base_url_variable.into()),
            cause,
        })?;
        let private = upstream != vendor.parse()?;
        let broker = Self::new(
            api,
            key.secret(),
            key.variable(),
            base_url_variable,
            header,
            prefix,
            upstream,
        )?;
        Ok(Self {
            name: spec.vendor.clone(),
            private,
            ..broker
        })
    }

    fn new(
        api: Api,
        key: &Secret,
        key_variable: &str,
        base_url_variable: &str,
        header: HeaderName,
        prefix: &str,
        upstream: Endpoint,
    ) -> Result<Self, Error> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|cause| {
            Error::io("get random bytes")(std::io::Error::other(cause.to_string()))
        })?;
        let broker = Self {
            name: key_variable.into(),
            api,
            // A key read from a file often keeps its line ending.
            key: Secret::new(key.expose().trim()),
            key_variable: key_variable.into(),
            base_url_variable: base_url_variable.into(),
            header,
            prefix: prefix.into(),
            placeholder: Secret::new(format!(
                "stockade-placeholder-{:032x}",
                u128::from_le_bytes(random)
            )),
            upstream,
            private: true,
            max_requests: None,
            models: None,
            requests: AtomicU64::new(0),
            buffers: Semaphore::new(BUFFERED_BODIES),
            redactors: OnceLock::new(),
        };
        broker.credential()?;
        broker.target()?;
        Ok(broker)
    }

    /// Refuses every request after this many have been sent upstream.
    #[must_use]
    pub fn max_requests(mut self, most: u64) -> Self {
        self.max_requests = Some(most);
        self
    }

    /// Allows only these models. A final `*` matches any ending, and an empty list allows none.
    #[must_use]
    pub fn models(mut self, allowed: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.models = Some(allowed.into_iter().map(Into::into).collect());
        self
    }

    /// The variable in which the child finds the placeholder.
    pub fn key_variable(&self) -> &str {
        &self.key_variable
    }

    /// The variable in which the child finds the broker's base URL.
    pub fn base_url_variable(&self) -> &str {
        &self.base_url_variable
    }

    fn credential(&self) -> Result<HeaderValue, Error> {
        let mut value = HeaderValue::try_from(format!("{}{}", self.prefix, self.key.expose()))
            .map_err(|_| Error::Policy("the API key or its prefix has a line break or a control character: export it again"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    fn target(&self) -> Result<Target, Error> {
        Ok(Target {
            host: Host::parse(self.upstream.host())?,
            port: self.upstream.port(),
        })
    }

    /// The key, and the parts of a private upstream.
    fn secrets(&self) -> Vec<Secret> {
        let mut secrets = if self.private {
            self.upstream.inventory()
        } else {
            Vec::new()
        };
        secrets.push(self.key.clone());
        secrets
    }

    /// Built at the first request, to keep them out of the child's start-up.
    fn redactors(&self) -> Option<&response::Redactors> {
        let build = || {
            Some(response::Redactors {
                key: Redactor::new([&self.key]).ok()?,
                all: Redactor::new(&self.secrets()).ok()?,
            })
        };
        self.redactors.get_or_init(build).as_ref()
    }

    pub(crate) fn first_report(&self) -> BrokerReport {
        BrokerReport {
            api: self.name.clone(),
            ..BrokerReport::default()
        }
    }
}
