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
pub struct UpstreamProxy(Arc<Matcher>);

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
            .http(checked("HTTP_PROXY")?)
            .no(except);
        Ok(Self(Arc::new(matcher.build())))
    }

    pub(super) fn hop(&self, target: &Target, scheme: &str) -> Option<Hop> {
        if target.host.is_localhost()
            || matches!(target.host, Host::Address(address) if address.is_loopback())
        {
            return None;
        }
        hop(self
            .0
            .intercept(&format!("{scheme}://{target}").parse().ok()?)?)
    }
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
