//! Which proxy, if any, leads to a URL.

use std::ffi::OsStr;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use stockade_text::UrlParts;

/// The named variable is not an HTTP proxy's URL. The value, which may hold a password, is not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} is not an HTTP proxy's URL; set it to http://HOST:PORT or https://HOST:PORT, or unset it; in a password, write / as %2F"
)]
pub struct InvalidProxy(pub &'static str);

type Setting = Result<Option<Proxy>, InvalidProxy>;

/// The operator's proxies, and the hosts that are reached without one. `Debug` hides both.
#[derive(Clone, derive_more::Debug)]
#[debug("Proxies {{ .. }}")]
pub struct Proxies {
    http: Setting,
    https: Setting,
    /// The entries of `NO_PROXY`, each with its port if it has one.
    except: Vec<(String, Option<u16>)>,
}

/// One HTTP proxy. `Debug` hides it.
#[derive(Clone, derive_more::Debug)]
#[debug("Proxy {{ .. }}")]
pub struct Proxy {
    pub(crate) variable: &'static str,
    pub(crate) tls: bool,
    /// With brackets, if it is an IPv6 address.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The user and the password, decoded.
    pub(crate) login: Option<(String, String)>,
}

impl Proxies {
    /// The variables that it reads, each also in lower case.
    pub const VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];

    /// Reads `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` from the given variables. The
    /// lower-case names win, and an empty variable counts as unset.
    pub fn from_vars<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let vars = Vec::from_iter(vars);
        let exact = |name: &str| {
            let (_, value) = vars.iter().find(|(key, _)| key.as_ref() == name)?;
            Some(value.as_ref().as_encoded_bytes().trim_ascii()).filter(|it| !it.is_empty())
        };
        let get = |name: &'static str| {
            let lower = ["https_proxy", "http_proxy", "all_proxy", "no_proxy"].into_iter();
            let mut names = lower
                .filter(|it| it.eq_ignore_ascii_case(name))
                .chain([name]);
            names.find_map(|name| Some((name, exact(name)?)))
        };
        let setting = |name| {
            let found = get(name).or_else(|| get("ALL_PROXY"));
            found
                .map(|(name, url)| Proxy::parse(name, url).ok_or(InvalidProxy(name)))
                .transpose()
        };
        let except = String::from_utf8_lossy(get("NO_PROXY").unwrap_or_default().1);
        let entries = except.split(|c: char| c == ',' || c.is_whitespace());
        Self {
            http: setting("HTTP_PROXY"),
            https: setting("HTTPS_PROXY"),
            except: entries.filter_map(exception).collect(),
        }
    }

    /// Each proxy that is set, so that a mistake can be found before any connection meets it.
    ///
    /// # Errors
    /// When one of them is not an `http` or `https` URL.
    pub fn all(&self) -> Result<Vec<&Proxy>, InvalidProxy> {
        let settings = [&self.https, &self.http].into_iter();
        let settings = settings.map(|it| it.as_ref().map(Option::as_ref).map_err(|it| *it));
        settings.filter_map(Result::transpose).collect()
    }

    /// The proxy for `url`, or `None` to dial it directly, as loopback always is.
    ///
    /// # Errors
    /// When the variable that applies is not an `http` or `https` URL.
    pub fn route(&self, url: &Uri) -> Result<Option<&Proxy>, InvalidProxy> {
        let (setting, port) = match url.scheme_str() {
            Some("http") => (&self.http, 80),
            _ => (&self.https, 443),
        };
        let host = url.host().unwrap_or_default().trim_end_matches('.');
        if matches!(setting, Ok(None))
            || is_loopback(host)
            || self.is_excepted(host, url.port_u16().unwrap_or(port))
        {
            return Ok(None);
        }
        setting.as_ref().map(Option::as_ref).map_err(|it| *it)
    }

    fn is_excepted(&self, host: &str, port: u16) -> bool {
        let entries = self.except.iter();
        let on_port = entries.filter(|(_, only)| only.is_none_or(|it| it == port));
        let hosts = Vec::from_iter(on_port.map(|(host, _)| host.as_str()));
        let matcher = Matcher::builder().all("http://any").no(hosts.join(","));
        let url = format!("http://{host}").parse();
        // The matcher takes `*` for every name, but for no address.
        hosts.contains(&"*") || url.is_ok_and(|url| matcher.build().intercept(&url).is_none())
    }
}

impl Proxy {
    /// The matcher's own reader would ignore what it cannot read, which bypasses the proxy in silence. It
    /// also refuses logins that curl takes, such as `DOMAIN\user`.
    fn parse(variable: &'static str, text: &[u8]) -> Option<Self> {
        let completed = [b"http://", text].concat();
        let url = UrlParts::find(text).or_else(|| UrlParts::find(&completed))?;
        let (tls, default_port) = match &*url.start.to_ascii_lowercase() {
            b"http://" => (false, 80),
            b"https://" => (true, 443),
            _ => return None,
        };
        // A password with a slash in it would otherwise leave the user's name as the host.
        if url.rest.contains(&b'@') {
            return None;
        }
        let place = Uri::try_from([b"http://", url.rest].concat()).ok()?;
        let host = place.host().filter(|host| !host.is_empty())?;
        let port = match place.authority()?.as_str().strip_prefix(host)? {
            "" | ":" => default_port,
            rest => rest.strip_prefix(':')?.parse().ok().filter(|it| *it > 0)?,
        };
        let login = match url.login {
            Some(login) => {
                let mut parts = login.splitn(2, |byte| *byte == b':');
                let mut next = || {
                    let part = percent_encoding::percent_decode(parts.next().unwrap_or_default());
                    part.decode_utf8().ok().map(String::from)
                };
                Some((next()?, next()?))
            }
            None => None,
        };
        Some(Self {
            variable,
            tls,
            host: host.to_ascii_lowercase(),
            port,
            login,
        })
    }

    /// The variable that named it, in upper case.
    pub fn variable(&self) -> &'static str {
        self.variable
    }

    /// Whether the connection to the proxy itself uses TLS.
    pub fn uses_tls(&self) -> bool {
        self.tls
    }

    /// Its `HOST:PORT`.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// The value of `Proxy-Authorization`, if its URL has a login.
    pub fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        let encoded = STANDARD.encode(format!("{user}:{password}"));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// An entry of `NO_PROXY` as the matcher reads it, and its port. The agents' own clients also take `*.corp` and `host:port`.
fn exception(entry: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match entry.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host, Some(port.parse().ok()?))
        }
        _ => (entry, None),
    };
    if host == "*" {
        return Some((host.into(), port));
    }
    let host = host.trim_start_matches('*').replace(['[', ']'], "");
    let host = host.trim_matches('.');
    (!host.is_empty() && !host.contains('*')).then(|| (host.to_ascii_lowercase(), port))
}
