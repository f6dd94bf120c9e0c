use std::ffi::OsStr;
use std::sync::Arc;

use hyper::Uri;
use hyper::header::HeaderValue;
use stockade_outbound::{Proxies, Proxy};

use crate::{Error, Target};

/// The operator's own proxy, to chain through. `Debug` hides it.
///
/// Loopback is always dialled directly. A name is given to the proxy as a name. If it also resolves
/// here, all of its addresses must be public or listed; where it leads from there is that proxy's
/// decision.
#[derive(Clone, derive_more::Debug)]
#[debug("UpstreamProxy {{ .. }}")]
pub struct UpstreamProxy(Arc<Proxies>);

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
        let proxies = Proxies::from_vars(vars);
        for proxy in proxies.all().map_err(|it| Error::InvalidProxy(it.0))? {
            hop(proxy).ok_or(Error::InvalidProxy(proxy.variable()))?;
        }
        Ok(Self(Arc::new(proxies)))
    }

    pub(super) fn hop(&self, target: &Target, scheme: &str) -> Option<Hop> {
        let url: Uri = format!("{scheme}://{target}").parse().ok()?;
        // `from_vars` has refused each proxy that would fail here.
        hop(self.0.route(&url).ok()??)
    }
}

fn hop(proxy: &Proxy) -> Option<Hop> {
    Some(Hop {
        target: Target::from_authority(&proxy.authority(), None).ok()?,
        tls: proxy.uses_tls(),
        authorization: proxy.authorization(),
    })
}
