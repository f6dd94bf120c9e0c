use std::ffi::OsStr;
use std::sync::Arc;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::rules::Host;
use crate::{Error, Target};

/// The operator's own proxy, to chain through. `Debug` hides it.
///
/// Loopback is always dialled directly. A name is given to the proxy as a name. If it also resolves
/// here, all of its addresses must be public or listed; where it leads from there is that proxy's
/// decision.
#[derive(Clone, derive_more::Debug)]
#[debug("UpstreamProxy {{ .. }}")]
pub struct UpstreamProxy {
    proxies: Arc<Matcher>,
    /// The entries of `NO_PROXY`, each with its port if it has one.
    except: Arc<[(String, Option<u16>)]>,
}

/// One proxy on the way.
pub(super) struct Hop {
    pub(super) target: Target,
    pub(super) tls: bool,
    pub(super) authorization: Option<HeaderValue>,
}

impl UpstreamProxy {
    /// Reads `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` from the given variables. The
    /// lower-case names win. With none set, everything is dialled directly.
    ///
    /// # Errors
    /// When a proxy that would be used is not an `http` or `https` URL.
    pub fn from_vars<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, Error> {
        let vars: Vec<_> = vars
            .into_iter()
            .filter(|(_, value)| !value.as_ref().is_empty())
            .collect();
        let get = |name: &'static str| {
            let exact = |name: &str| vars.iter().find(|(key, _)| key.as_ref() == name);
            let (_, value) = exact(&name.to_ascii_lowercase()).or_else(|| exact(name))?;
            Some((name, value.as_ref().to_string_lossy().trim().to_owned()))
        };
        let checked = |name| {
            let Some((name, url)) = get(name).or_else(|| get("ALL_PROXY")) else {
                return Ok(String::new());
            };
            // The matcher ignores what it cannot read, which would bypass the proxy in silence.
            let probe = Matcher::builder()
                .all(url.as_str())
                .build()
                .intercept(&Uri::from_static("http://probe"));
            probe
                .and_then(hop)
                .map(|_| url)
                .ok_or(Error::InvalidProxy(name))
        };
        let except = get("NO_PROXY").unwrap_or_default().1;
        let matcher = Matcher::builder()
            .https(checked("HTTPS_PROXY")?)
            .http(checked("HTTP_PROXY")?);
        let entries = except.split([',', ' ', '\t', '\n', '\r']);
        Ok(Self {
            proxies: Arc::new(matcher.build()),
            except: entries.filter_map(exception).collect(),
        })
    }

    pub(super) fn hop(&self, target: &Target, scheme: &str) -> Option<Hop> {
        if target.host.is_localhost()
            || matches!(target.host, Host::Address(address) if address.is_loopback())
        {
            return None;
        }
        let uri = format!("{scheme}://{target}").parse().ok()?;
        let on_port = self
            .except
            .iter()
            .filter(|(_, port)| port.is_none_or(|it| it == target.port));
        let hosts = Vec::from_iter(on_port.map(|(host, _)| host.as_str()));
        // The matcher takes `*` for every name, but for no address.
        if hosts.contains(&"*") {
            return None;
        }
        let unless_excepted = Matcher::builder()
            .all("http://any")
            .no(hosts.join(","))
            .build();
        unless_excepted.intercept(&uri)?;
        hop(self.proxies.intercept(&uri)?)
    }
}

/// An entry of `NO_PROXY` as the matcher reads it, and its port. The agents' own clients also take `*.corp` and `host:port`.
fn exception(entry: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match entry.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host, Some(port.parse().ok()?))
        }
        _ => (entry, None),
    };
    let host = host
        .strip_prefix("*.")
        .unwrap_or(host)
        .trim_matches(['[', ']', '.']);
    (!host.is_empty()).then(|| (host.to_ascii_lowercase(), port))
}

fn hop(proxy: Intercept) -> Option<Hop> {
    let (tls, port) = match proxy.uri().scheme_str()? {
        "http" => (false, 80),
        "https" => (true, 443),
        _ => return None,
    };
    let target = Target::from_authority(proxy.uri().authority()?.as_str(), Some(port)).ok()?;
    Some(Hop {
        target,
        tls,
        authorization: proxy.basic_auth().cloned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_people_write_it() {
        for (except, direct, proxied) in [
            ("*.corp", "llm.corp:443", "corp.example:443"),
            ("a.test LLM.corp.\tb.test", "llm.corp:443", "x.corp:443"),
            ("a.test, llm.corp:8443", "llm.corp:8443", "llm.corp:443"),
            ("10.0.0.0/8,", "10.1.2.3:443", "11.1.2.3:443"),
            ("[fd00::1]:8443", "[fd00::1]:8443", "[fd00::1]:443"),
            ("fd00::1", "[fd00::1]:443", "[fd00::2]:443"),
            ("*:81", "10.1.2.3:81", "10.1.2.3:443"),
        ] {
            let variables = [("HTTPS_PROXY", "http://proxy.test"), ("NO_PROXY", except)];
            let proxy = UpstreamProxy::from_vars(variables).unwrap();
            let is_proxied = |target: &str| proxy.hop(&target.parse().unwrap(), "https").is_some();
            assert!(!is_proxied(direct) && is_proxied(proxied), "{except}");
        }
    }
}
