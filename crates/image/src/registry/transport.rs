//! HTTP for one registry: where a request may go, and where its login may.

use std::net::IpAddr;
use std::time::Duration;

use stockade_outbound::{Authorities, Proxies};
use ureq::http::{Method, Request, Response, Uri};
use ureq::{Agent, Body, Proxy};

use super::{Variables, header};
use crate::error::{Error, ErrorKind, Result, fail};

const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";
const MAX_REDIRECTS: usize = 5;
/// For a connection, and for each silence on it.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

pub(super) struct Transport {
    /// Whether the registry is on loopback.
    pub(super) is_local: bool,
    proxies: Proxies,
    authorities: Authorities,
    agent: Agent,
}

impl Transport {
    pub(super) fn new(host: &str, variables: &Variables) -> Result<Self> {
        let url = format!("https://{host}").parse().ok();
        let authorities = Authorities::from_vars(variables);
        let transport = Self {
            is_local: url.as_ref().is_some_and(is_loopback),
            proxies: Proxies::from_vars(variables),
            agent: agent(&authorities),
            authorities,
        };
        if let Some(url) = &url {
            transport.proxy_for(url)?;
        }
        Ok(transport)
    }

    /// Follows redirects. The authorization goes only to the first URL's own scheme, host and port.
    pub(super) fn send(
        &self,
        method: &Method,
        url: &str,
        authorization: Option<&str>,
    ) -> Result<Response<Body>> {
        let first = self.permitted(url)?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_home = origin(&url) == origin(&first);
            let response = self.send_once(method, &url, authorization.filter(|_| is_home))?;
            let location = header(&response, "location");
            url = match location.filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => self.permitted(&(origin(&url) + path))?,
                Some(elsewhere) => self.permitted(elsewhere)?,
                // Another server's challenge must not get this registry's login.
                None if !is_home && response.status() == 401 => {
                    fail!(
                        Denied,
                        "the registry sent the request on to a server that denies it; try again later"
                    )
                }
                None => return Ok(response),
            };
        }
        fail!(
            Invalid,
            "the registry redirected over {MAX_REDIRECTS} times; check that it is a registry"
        )
    }

    /// Plain HTTP stays on loopback, and only a registry there can lead there.
    fn permitted(&self, url: &str) -> Result<Uri> {
        let is_permitted = |url: &Uri| match (url.scheme_str(), is_loopback(url)) {
            (Some("http" | "https"), true) => self.is_local,
            (scheme, _) => scheme == Some("https"),
        };
        // A signed URL is a secret, so none is quoted.
        url.parse().ok().filter(is_permitted).ok_or_else(|| {
            ErrorKind::Invalid.error(
                "the registry leads to an address that is malformed, lacks TLS or is on this machine; use another registry",
            )
        })
    }

    fn send_once(
        &self,
        method: &Method,
        url: &Uri,
        authorization: Option<&str>,
    ) -> Result<Response<Body>> {
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .header("Accept", ACCEPT);
        if let Some(authorization) = authorization {
            request = request.header("Authorization", authorization);
        }
        let Ok(request) = request.body(()) else {
            fail!(Denied, "the login holds a control character; log in again");
        };
        let request = self.agent.configure_request(request);
        let request = request.proxy(self.proxy_for(url)?).build();
        let response = self.agent.run(request);
        response.map_err(|cause| failed(url, &cause, &self.authorities))
    }

    fn proxy_for(&self, url: &Uri) -> Result<Option<Proxy>> {
        let proxy = self.proxies.route(url);
        let proxy = proxy.and_then(|proxy| proxy.map(|it| it.for_ureq()).transpose());
        proxy.map_err(|invalid| ErrorKind::Invalid.error(invalid))
    }
}

fn agent(authorities: &Authorities) -> Agent {
    let config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("stockade/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(PATIENCE)
        .timeout_connect(PATIENCE)
        .timeout_recv_response(PATIENCE)
        .timeout_per_read(PATIENCE);
    authorities.agent(config.build())
}

fn origin(url: &Uri) -> String {
    let authority = url.authority().map(|it| it.as_str()).unwrap_or_default();
    format!("{}://{authority}", url.scheme_str().unwrap_or_default())
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

fn failed(url: &Uri, cause: &ureq::Error, authorities: &Authorities) -> Error {
    let host = url.host().unwrap_or_default();
    let tls = authorities.tls_fault(cause);
    if let Some(Some(advice)) = tls {
        return ErrorKind::Invalid.error(format_args!("cannot use {host} or its proxy: {advice}"));
    }
    let why = match cause {
        _ if tls.is_some() => "TLS failed, and only a registry on loopback can do without".into(),
        ureq::Error::Timeout(_) => "it did not answer in time".into(),
        ureq::Error::ConnectProxyFailed(_) => "the proxy refused".into(),
        ureq::Error::HostNotFound => "its name was not found".into(),
        ureq::Error::Io(cause) => format!("{cause}"),
        _ => "it did not answer in HTTP".into(),
    };
    ErrorKind::Unreachable.error(format_args!(
        "cannot reach {host}: {why}; check the name, the network and HTTPS_PROXY"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_registry_leads_to_loopback_and_nothing_else_is_plain() {
        let [local, remote] = ["127.0.0.1:5000", "registry.test"]
            .map(|host| Transport::new(host, &Variables::new()).unwrap());
        for (url, from_local, from_remote) in [
            ("https://cdn.test/a", true, true),
            ("http://cdn.test/a", false, false),
            ("http://localhost:1/a", true, false),
            ("https://[::1]/a", true, false),
            ("https://[::ffff:127.0.0.1]/a", true, false),
            ("http://localhost@cdn.test/a", false, false),
            ("file:///a", false, false),
            ("a", false, false),
        ] {
            let found = [&local, &remote].map(|it| it.permitted(url).is_ok());
            assert_eq!(found, [from_local, from_remote], "{url}");
        }
    }

    #[test]
    fn the_proxy_is_left_out_for_loopback_and_named_domains() {
        let variables = [
            ("HTTPS_PROXY", "proxy.test:1"),
            ("no_proxy", "a.test, .b.test,c.test:5,"),
        ];
        let variables = variables
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        let transport = Transport::new("registry.test", &variables).unwrap();
        let is_proxied = |host| {
            transport
                .proxy_for(&format!("https://{host}/").parse().unwrap())
                .unwrap()
                .is_some()
        };
        assert_eq!(
            ["a.test", "x.b.test", "c.test:5", "localhost"].map(is_proxied),
            [false; 4]
        );
        assert_eq!(
            ["xa.test", "c.test:6", "d.test."].map(is_proxied),
            [true; 3]
        );
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_unless_the_registry_is_local() {
        for url in ["socks5://proxy.test:1", "not a url"] {
            let variables = [("https_proxy".into(), url.into())].into();
            assert!(Transport::new("registry.test", &variables).is_err());
            assert!(Transport::new("localhost:1", &variables).is_ok());
        }
    }
}
