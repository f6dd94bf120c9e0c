use std::ffi::OsStr;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::json;
use stockade_acp::permission::{Authorizer, AuthorizerError, Request, Ruling};
use stockade_outbound::{Authorities, Proxies};
use ureq::http::uri::PathAndQuery;
use ureq::http::{HeaderValue, Response, Uri};
use ureq::{Body, RequestBuilder};

const MAX_ANSWER: u64 = 64 << 10;

/// An [`Authorizer`] behind HTTP. It follows no redirect. Its `Debug` form and its errors hold
/// neither the URL nor the token.
///
/// Each request is a `POST` of `{"version": 1, "sessionId", "kind", "paths", "toolCall"}`, where `kind` is
/// [`Request::kind`] and `toolCall` is ACP's. The answer is status 200 with
/// `{"decision": "allow" | "deny", "reason"?}`. The health check is a `GET` that must give a 2xx status.
#[derive(derive_more::Debug)]
#[debug("HttpAuthorizer {{ timeout: {timeout:?}, .. }}")]
pub struct HttpAuthorizer {
    http: ureq::Agent,
    authorities: Authorities,
    url: Uri,
    health_url: Uri,
    authorization: Option<HeaderValue>,
    timeout: Duration,
}

impl HttpAuthorizer {
    /// An authorizer at `url`, with its health check at `/health` on the same server and a timeout of 10 s.
    ///
    /// The URL is `https`, checked against the system's CA store, or `http` on loopback, and holds no credentials.
    pub fn new(url: &str) -> Result<Self, AuthorizerError> {
        let url = parse(url)?;
        let authorities = Authorities::default();
        let mut health = url.clone().into_parts();
        health.path_and_query = Some(PathAndQuery::from_static("/health"));
        Ok(Self {
            http: agent(&authorities, None),
            authorities,
            health_url: Uri::from_parts(health)
                .map_err(|error| AuthorizerError::Invalid(error.to_string()))?,
            url,
            authorization: None,
            timeout: Duration::from_secs(10),
        })
    }

    /// Takes the proxy and more CAs from these variables, as [`stockade_outbound`] reads them. Without this, it uses no proxy.
    ///
    /// # Errors
    /// When the proxy for its URL is not an HTTP proxy.
    pub fn variables<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, AuthorizerError> {
        let variables = Vec::from_iter(variables);
        let pairs = || variables.iter().map(|(name, value)| (name, value));
        let proxy = Proxies::from_vars(pairs())
            .route(&self.url)
            .and_then(|proxy| proxy.map(|it| it.for_ureq()).transpose())
            .map_err(|invalid| AuthorizerError::Invalid(invalid.to_string()))?;
        self.authorities = Authorities::from_vars(pairs());
        self.http = agent(&self.authorities, proxy);
        Ok(self)
    }

    /// Sends `Authorization: Bearer TOKEN` with every request.
    pub fn bearer(mut self, token: &str) -> Result<Self, AuthorizerError> {
        let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
            .map_err(|_| AuthorizerError::Invalid("the token holds a control character".into()))?;
        value.set_sensitive(true);
        self.authorization = Some(value);
        Ok(self)
    }

    /// The time for one whole request.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn unreached(&self, error: ureq::Error) -> AuthorizerError {
        match self.authorities.tls_fault(&error) {
            Some(advice) => AuthorizerError::Failed(advice.unwrap_or("TLS failed".into())),
            None => failed(error),
        }
    }

    fn prepare<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        if let Some(value) = &self.authorization {
            request = request.header("Authorization", value);
        }
        request.config().timeout_global(Some(self.timeout)).build()
    }
}

impl Authorizer for HttpAuthorizer {
    fn check_health(&self) -> Result<(), AuthorizerError> {
        let response = self
            .prepare(self.http.get(&self.health_url))
            .call()
            .map_err(|error| self.unreached(error))?;
        expect(&response, response.status().is_success())
    }

    fn authorize(&self, request: &Request) -> Result<Ruling, AuthorizerError> {
        let question = json!({
            "version": 1,
            "sessionId": request.session(),
            "kind": request.kind(),
            "paths": request.paths(),
            "toolCall": request.tool_call(),
        });
        let post = self
            .prepare(self.http.post(&self.url))
            .content_type("application/json");
        let mut response = post
            .send(question.to_string())
            .map_err(|error| self.unreached(error))?;
        expect(&response, response.status() == 200)?;
        let answer = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER)
            .read_to_vec()
            .map_err(failed)?;
        // serde would also read a struct from an array.
        let is_object = answer.trim_ascii_start().starts_with(b"{");
        let ruling = serde_json::from_slice(&answer).ok().filter(|_| is_object);
        let why = r#"its answer is not {"decision": "allow" or "deny"}"#;
        ruling.ok_or_else(|| AuthorizerError::Failed(why.into()))
    }
}

fn agent(authorities: &Authorities, proxy: Option<ureq::Proxy>) -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(proxy).max_redirects(0);
    authorities.agent(config.max_idle_connections(0).build())
}

fn expect(response: &Response<Body>, good: bool) -> Result<(), AuthorizerError> {
    good.then_some(())
        .ok_or_else(|| failed(ureq::Error::StatusCode(response.status().as_u16())))
}

/// The HTTP library's own messages can name the host, which may be private.
fn failed(error: ureq::Error) -> AuthorizerError {
    AuthorizerError::Failed(match error {
        ureq::Error::StatusCode(status) => format!("it answered with status {status}"),
        ureq::Error::Timeout(_) => "it did not answer in time".into(),
        ureq::Error::BodyExceedsLimit(limit) => format!("its answer is over {limit} bytes"),
        ureq::Error::ConnectProxyFailed(_) => {
            "the proxy refused; if the authorizer needs none, add its host to NO_PROXY".into()
        }
        ureq::Error::Io(error) => format!("it could not be reached ({})", error.kind()),
        ureq::Error::HostNotFound => "its host was not found".into(),
        _ => "it could not be reached, or did not speak HTTP".into(),
    })
}

fn parse(url: &str) -> Result<Uri, AuthorizerError> {
    let invalid = |why: &str| Err(AuthorizerError::Invalid(why.into()));
    let has_host = |url: &Uri| url.host().is_some_and(|host| !host.is_empty());
    let Some(url) = url.parse().ok().filter(has_host) else {
        return invalid("its URL is malformed");
    };
    if url
        .authority()
        .is_some_and(|authority| authority.as_str().contains('@'))
    {
        return invalid("its URL holds credentials; give a bearer token instead");
    }
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match url.scheme_str() {
        Some("https") => Ok(url),
        Some("http") if loopback => Ok(url),
        _ => invalid("its URL must be https, or http on loopback"),
    }
}
