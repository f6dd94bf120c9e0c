mod api;
mod asked;
mod aws_profile;
mod cloud;
mod credential;
mod custom;
mod json;
mod meter;
mod reach;
mod request;
mod response;
mod sign_in;
mod sigv4;
mod spending;
mod tab;
mod token;
mod upstream;
mod wiring;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use stockade_envguard::{Endpoint, ParentEnv, ProviderKey, ProviderSpec, Secret};
use tokio::sync::Semaphore;

use crate::rules::Host;
use crate::{BrokerReport, Error, Target};
use api::Api;
use credential::Credential;
pub use custom::CustomApi;
pub(crate) use request::serve;
use response::Redactors;
pub use sign_in::SignIn;
use sign_in::Tool;
pub use spending::Spending;
use upstream::Upstream;

/// How many KiB of request bodies may be in memory at once.
const BUFFERED_KIB: usize = 256 << 10;
const UNKNOWN_API: &str = "no broker knows this provider's API: describe it as a custom one";

/// Where a broker's credential comes from.
enum Source {
    Fixed(Credential),
    /// It changes during a run, and never enters a child's environment.
    SignedIn(SignIn, Tool),
}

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
    source: Source,
    key_variable: String,
    base_url_variable: String,
    /// A second variable for the placeholder.
    alias: Option<String>,
    /// More variables for the child. An empty one is unset.
    env: Vec<(String, String)>,
    /// Whether the child's variables are other than those that the key and the upstream came from.
    is_cloud: bool,
    header: HeaderName,
    prefix: String,
    /// A gateway's own headers, which may hold keys too.
    more_headers: Vec<(HeaderName, Secret)>,
    placeholder: Secret,
    /// It decides in the place of `api`.
    token: Option<token::Token>,
    upstream: Upstream,
    max_requests: Option<u64>,
    max_tokens: Option<(u64, Spending)>,
    models: Option<Vec<String>>,
    /// Whether the child can reach any host by itself, so that the provider may too.
    open_network: AtomicBool,
    requests: AtomicU64,
    buffers: Semaphore,
    redactors: Mutex<Option<(Credential, Arc<Redactors>)>>,
}

impl Broker {
    /// A broker for the cloud that [`ProviderSpec::cloud`] finds, or else for the key that
    /// [`ProviderSpec::key`] does. It reads only variables; see [`signing_in`](Self::signing_in).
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
        Self::choose(provider.as_ref(), parent, None)
    }

    /// As [`for_provider`](Self::for_provider), but a cloud whose credential is in no variable gets
    /// it from `sign_in`.
    ///
    /// # Errors
    /// Also when that fails. The message names the command that signs in.
    pub fn signing_in(
        provider: impl AsRef<ProviderSpec>,
        parent: &ParentEnv,
        sign_in: &SignIn,
    ) -> Result<Self, Error> {
        Self::choose(provider.as_ref(), parent, Some(sign_in))
    }

    fn choose(
        provider: &ProviderSpec,
        parent: &ParentEnv,
        sign_in: Option<&SignIn>,
    ) -> Result<Self, Error> {
        let (broker, key) = match provider.cloud(parent) {
            Some(spec) => {
                // A cloud's gateway gets the vendor's headers only if the vendor is the agent's only one.
                let own = provider.keys.first();
                let is_only = provider
                    .keys
                    .iter()
                    .all(|key| Some(&key.vendor) == own.map(|own| &own.vendor));
                (
                    cloud::broker(spec, parent, sign_in)?,
                    own.filter(|_| is_only),
                )
            }
            None => {
                let key = provider.key(parent)?;
                (Self::for_key(&key, parent)?, Some(key.spec()))
            }
        };
        let more_headers = match key.and_then(|key| key.headers_variable.as_ref()) {
            Some(variable) => headers_in(variable, parent)?,
            None => Vec::new(),
        };
        Ok(Self {
            more_headers,
            ..broker
        })
    }

    fn for_key(key: &ProviderKey<'_>, parent: &ParentEnv) -> Result<Self, Error> {
        let spec = key.spec();
        let api = match &*spec.api {
            "anthropic" => Api::Anthropic,
            "openai" => Api::OpenAi,
            "gemini" => Api::Gemini,
            _ => return Err(Error::Policy(UNKNOWN_API)),
        };
        let vendor = Upstream::public(&spec.upstream)?;
        let named = parent.secret(&spec.base_url_variable)?;
        let named = named.map(|url| Upstream::named(&spec.base_url_variable, url.expose()));
        let upstream = named.transpose()?.map_or(vendor.clone(), |named| Upstream {
            private: named.endpoint != vendor.endpoint,
            ..named
        });
        let source = Source::Fixed(Credential::key(key.secret().expose()));
        let variables = [key.variable(), key.base_url_variable()];
        let header = key_header(spec.header.as_deref())?;
        Ok(Self {
            name: spec.vendor.clone(),
            alias: spec.alias.clone(),
            ..Self::build(api, source, variables, header, upstream)?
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
        Self::build(
            api,
            Source::Fixed(Credential::key(key.expose())),
            [key_variable, base_url_variable],
            (header, prefix),
            Upstream::private(upstream),
        )
    }

    fn build(
        api: Api,
        source: Source,
        [key_variable, base_url_variable]: [&str; 2],
        (header, prefix): (HeaderName, &str),
        upstream: Upstream,
    ) -> Result<Self, Error> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|cause| {
            Error::io("get random bytes")(std::io::Error::other(cause.to_string()))
        })?;
        let broker = Self {
            name: key_variable.into(),
            api,
            source,
            key_variable: key_variable.into(),
            base_url_variable: base_url_variable.into(),
            alias: None,
            env: Vec::new(),
            is_cloud: false,
            header,
            prefix: prefix.into(),
            more_headers: Vec::new(),
            placeholder: Secret::new(format!(
                "stockade-placeholder-{:032x}",
                u128::from_le_bytes(random)
            )),
            upstream,
            token: None,
            max_requests: None,
            max_tokens: None,
            models: None,
            open_network: AtomicBool::new(false),
            requests: AtomicU64::new(0),
            buffers: Semaphore::new(BUFFERED_KIB),
            redactors: Mutex::new(None),
        };
        for key in broker.keys() {
            header_value(prefix, &key)?;
        }
        target(&broker.upstream.endpoint)?;
        Ok(broker)
    }

    /// Refuses every request for inference once `spending` has come to this many tokens, of input
    /// and output together.
    ///
    /// A request waits while those under way could spend the rest, so only the last can go past
    /// the limit. One whose answer gives no final count is charged the most that it can have cost.
    #[must_use]
    pub fn max_tokens(mut self, most: u64, spending: &Spending) -> Self {
        self.max_tokens = Some((most, spending.clone()));
        self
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

    /// The parts of a private upstream's URL. They are redacted, but unlike a key may stand in a project's files.
    pub fn upstream_secrets(&self) -> Vec<Secret> {
        self.upstream.secrets()
    }

    /// The keys that came from the parent's variables.
    fn keys(&self) -> Vec<Secret> {
        match &self.source {
            Source::Fixed(credential) => self.keys_with(credential),
            Source::SignedIn(..) => self.keys_with(&Credential::None),
        }
    }

    /// A credential's secrets, and a gateway's keys among the added headers.
    fn keys_with(&self, credential: &Credential) -> Vec<Secret> {
        let is_key = |(name, value): &&(HeaderName, Secret)| {
            ["key", "token", "auth", "secret"]
                .iter()
                .any(|word| name.as_str().contains(word))
                && response::is_real_key(value)
        };
        let headers = self
            .more_headers
            .iter()
            .filter(is_key)
            .map(|(_, value)| value.clone());
        credential.secrets().into_iter().chain(headers).collect()
    }

    /// The credential to use now. The error names the fix.
    async fn credential(&self) -> Result<Credential, String> {
        match &self.source {
            Source::Fixed(credential) => Ok(credential.clone()),
            Source::SignedIn(sign_in, tool) => {
                let (sign_in, tool) = (sign_in.clone(), *tool);
                let asking = tokio::task::spawn_blocking(move || sign_in.credential(tool));
                asking.await.map_err(|error| error.to_string())?
            }
        }
    }

    /// Built at the first request, to keep them out of the child's start-up, and again for each new credential.
    fn redactors(&self, credential: &Credential) -> Option<Arc<Redactors>> {
        let mut kept = self
            .redactors
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if kept.as_ref().is_none_or(|(known, _)| known != credential) {
            let headers = self.more_headers.iter().map(|(_, value)| value.clone());
            let mut private = self.upstream.secrets();
            private.extend(headers.filter(response::is_real_key));
            let redactors = Redactors::new(&self.keys_with(credential), &private)?;
            *kept = Some((credential.clone(), Arc::new(redactors)));
        }
        kept.as_ref().map(|(_, redactors)| redactors.clone())
    }

    pub(crate) fn first_report(&self) -> BrokerReport {
        BrokerReport {
            api: self.name.clone(),
            ..BrokerReport::default()
        }
    }
}

/// The header of this name, or else that of a bearer token, with what goes before the key.
fn key_header(name: Option<&str>) -> Result<(HeaderName, &'static str), Error> {
    match name {
        Some(name) => Ok((name.parse().map_err(|_| Error::Policy(UNKNOWN_API))?, "")),
        None => Ok((AUTHORIZATION, "Bearer ")),
    }
}

fn header_value(prefix: &str, key: &Secret) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("{prefix}{}", key.expose())).map_err(|_| {
        Error::Policy(
            "the API key or its prefix has a line break or a control character: export it again",
        )
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// The lines of `Name: value` in a variable.
fn headers_in(variable: &str, parent: &ParentEnv) -> Result<Vec<(HeaderName, Secret)>, Error> {
    let text = parent.secret(variable)?;
    let lines = text.iter().flat_map(|text| text.expose().lines());
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let value = Secret::new(value.trim());
        header_value("", &value).ok()?;
        Some((name.trim().parse().ok()?, value))
    };
    let headers = lines.filter(|line| !line.trim().is_empty()).map(header);
    headers
        .collect::<Option<_>>()
        .ok_or_else(|| Error::Cloud(format!("each line of {variable} must be `Name: value`")))
}

fn target(endpoint: &Endpoint) -> Result<Target, Error> {
    Ok(Target {
        host: Host::parse(endpoint.host())?,
        port: endpoint.port(),
    })
}
