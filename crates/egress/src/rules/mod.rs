mod address;
pub(crate) mod sets;
mod target;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;
pub(crate) use target::Host;
pub use target::Target;

/// What `localhost` means. It is never given to a resolver.
pub(crate) const LOCALHOST: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Exact(Host),
    /// Holds the suffix with its leading dot.
    Beneath(String),
    Set(&'static str, Vec<HostRule>),
}

/// One allowed destination.
///
/// | Text | Allows |
/// |---|---|
/// | `example.com` | That name, on ports 443 and 80 |
/// | `example.com:8443` | That name, on that port only |
/// | `*.example.com` | Every name beneath it, but not `example.com` |
/// | `10.0.0.5:5000`, `[::1]:80`, `localhost:3000` | That address, even though it is not public |
/// | `@npm` | One of the [`sets`](Self::sets) |
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
}

impl HostRule {
    /// The names of the sets for package registries, without their `@`.
    pub fn sets() -> impl Iterator<Item = &'static str> {
        sets::all().map(|(name, _)| name)
    }

    pub(crate) fn exact(target: Target) -> Self {
        Self {
            pattern: Pattern::Exact(target.host),
            port: Some(target.port),
        }
    }

    fn matches(&self, target: &Target) -> bool {
        let port = self
            .port
            .map_or(matches!(target.port, 80 | 443), |port| port == target.port);
        match &self.pattern {
            Pattern::Exact(host) => port && *host == target.host,
            Pattern::Beneath(suffix) => {
                port && matches!(&target.host, Host::Name(name) if name.ends_with(suffix))
            }
            Pattern::Set(_, rules) => rules.iter().any(|rule| rule.matches(target)),
        }
    }
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = target::trim_and_bracket(text);
        if let Some(wanted) = text.strip_prefix('@') {
            let (name, rules) = sets::all()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .ok_or_else(|| Error::UnknownSet(wanted.into()))?;
            let rules = rules
                .split_whitespace()
                .map(str::parse)
                .collect::<Result<_, _>>()?;
            return Ok(Self {
                pattern: Pattern::Set(name, rules),
                port: None,
            });
        }
        let (host, port) = target::split_port(&text)?;
        let (wildcard, host) = host
            .strip_prefix("*.")
            .map_or((false, host), |host| (true, host));
        if host.contains('*') || host.starts_with('.') {
            return Err(Error::InvalidHost(
                "write a wildcard as *.example.com; for every host use setting `network = host`",
            ));
        }
        let pattern = match (wildcard, Host::parse(host)?) {
            (false, host) => Pattern::Exact(host),
            (true, Host::Name(name)) => Pattern::Beneath(format!(".{name}")),
            (true, Host::Address(_)) => {
                return Err(Error::InvalidHost("an address takes no wildcard"));
            }
        };
        Ok(Self { pattern, port })
    }
}

impl TryFrom<String> for HostRule {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Exact(host) => write!(f, "{host}")?,
            Pattern::Beneath(suffix) => write!(f, "*{suffix}")?,
            Pattern::Set(name, _) => write!(f, "@{name}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// An allowlist, collected from [`HostRule`]s. An empty one allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HostRules(Vec<HostRule>);

impl HostRules {
    /// Whether there is no rule.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the proxy decides about a target before resolving it. This does no I/O.
    pub fn explain(&self, target: &Target) -> Explanation {
        Explanation {
            target: target.clone(),
            rule: self.0.iter().find(|rule| rule.matches(target)).cloned(),
        }
    }

    /// Whether an allowed name may lead to this address: it is public, or a rule names it.
    pub fn permits_address(&self, address: SocketAddr) -> bool {
        let named = |host| {
            self.explain(&Target {
                host,
                port: address.port(),
            })
            .is_allowed()
        };
        let ip = address.ip().to_canonical();
        address::is_public(ip)
            || named(Host::Address(ip))
            || (LOCALHOST.contains(&ip) && named(Host::Name("localhost".into())))
    }

    /// Whether a rule names this very host, on any port.
    pub(crate) fn names(&self, bare_host: &str) -> bool {
        self.0
            .iter()
            .any(|rule| matches!(&rule.pattern, Pattern::Exact(host) if host.bare() == bare_host))
    }
}

impl FromIterator<HostRule> for HostRules {
    fn from_iter<I: IntoIterator<Item = HostRule>>(rules: I) -> Self {
        Self(Vec::from_iter(rules))
    }
}

impl Extend<HostRule> for HostRules {
    fn extend<I: IntoIterator<Item = HostRule>>(&mut self, rules: I) {
        self.0.extend(rules);
    }
}

/// The answer of [`HostRules::explain`]. It displays as one line that names the rule or the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// What was asked about.
    pub target: Target,
    /// The first rule that allows it.
    pub rule: Option<HostRule>,
}

impl Explanation {
    /// Whether a rule allows the target.
    pub fn is_allowed(&self) -> bool {
        self.rule.is_some()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        match (&self.rule, &target.host) {
            (None, _) => write!(
                f,
                "{target} is denied: no rule lists it; allow it with {}",
                target.fix()
            ),
            (Some(rule), Host::Name(_)) if !target.host.is_localhost() => {
                write!(
                    f,
                    "{target} is allowed by {rule}, if its address is public or listed too"
                )
            }
            (Some(rule), _) => write!(f, "{target} is allowed by {rule}"),
        }
    }
}
