use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stockade_acp::permission::{Authorizer, AuthorizerError, Request, Ruling};
use ureq::http::uri::PathAndQuery;
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Body, RequestBuilder};

const MAX_ANSWER: u64 = 64 << 10;

/// An [`Authorizer`] behind HTTP. It follows no redirect and uses no proxy. Its `Debug` form and its errors hold
/// neither the URL nor the token.
///
/// Each request is a `POST` of `{"version": 1, "sessionId", "kind", "paths", "toolCall"}`, where `kind` is
/// [`Request::kind`] and `toolCall` is ACP's. The answer is status 200 with
/// `{"decision": "allow" | "deny", "reason"?}`. The health check is a `GET` that must give a 2xx status.
#[derive(derive_more::Debug)]
#[debug("HttpAuthorizer {{ timeout: {timeout:?}, .. }}")]
pub struct HttpAuthorizer {
    http: ureq::Agent,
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
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but needs no CMake"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        if url.scheme_str() == Some("https") {
            let roots = rustls_native_certs::load_native_certs().certs;
            let roots = roots
                .iter()
                .map(|root| Certificate::from_der(root).to_owned());
            tls = tls.root_certs(RootCerts::from(roots));
        }
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .tls_config(tls.build());
        let http = config.max_idle_connections(0).build().new_agent();
        let mut health = url.clone().into_parts();
        health.path_and_query = Some(PathAndQuery::from_static("/health"));
        Ok(Self {
            http,
            health_url: Uri::from_parts(health)
                .map_err(|error| AuthorizerError::Invalid(error.to_string()))?,
            url,
            authorization: None,
            timeout: Duration::from_secs(10),
        })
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
            .map_err(failed)?;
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
        let mut response = post.send(question.to_string()).map_err(failed)?;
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
        ureq::Error::Io(error)
            if error
                .get_ref()
                .is_some_and(|inner| inner.is::<rustls::Error>()) =>
        {
            "TLS failed; check that the system trusts its certificate".into()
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
