mod address;
mod list;
pub(crate) mod sets;
mod target;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;
pub use list::{Explanation, HostRules};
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
    Set(&'static str, Vec<Pattern>),
    /// Every name, and every public address.
    Public,
}

/// One destination, to allow or to [deny](HostRules::deny).
///
/// | Text | Allows |
/// |---|---|
/// | `example.com` | That name, on ports 443 and 80 |
/// | `example.com:8443` | That name, on that port only |
/// | `*.example.com` | Every name beneath it, but not `example.com` |
/// | `10.0.0.5:5000`, `[::1]:80`, `localhost:3000` | That address, even though it is not public |
/// | `@npm` | One of the [`sets`](Self::sets) |
/// | `@public`, `@public:443` | Every public address, by any name, on every port or on that one |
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

    /// The hosts of a set that take uploads from anyone with an account. For other rules there are none.
    pub fn upload_hosts(&self) -> Vec<&'static str> {
        match self.pattern {
            Pattern::Set(name, _) => sets::upload_hosts(name).collect(),
            _ => Vec::new(),
        }
    }

    /// The rule for this host and port alone.
    pub fn exact(target: Target) -> Self {
        Self {
            pattern: Pattern::Exact(target.host),
            port: Some(target.port),
        }
    }

    fn allows(&self, target: &Target) -> bool {
        let usual = self.pattern == Pattern::Public || matches!(target.port, 80 | 443);
        self.port.map_or(usual, |port| port == target.port) && self.pattern.covers(&target.host)
    }

    /// Without a port, a denial covers them all.
    fn denies(&self, target: &Target) -> bool {
        // Whether a name is public is known only from its addresses.
        let undecided = self.pattern == Pattern::Public && matches!(target.host, Host::Name(_));
        self.port.is_none_or(|port| port == target.port)
            && !undecided
            && self.pattern.covers(&target.host)
    }
}

impl Pattern {
    fn covers(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exact(exact), _) => exact == host,
            (Self::Beneath(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Self::Beneath(_), Host::Address(_)) => false,
            (Self::Set(_, patterns), _) => patterns.iter().any(|pattern| pattern.covers(host)),
            (Self::Public, Host::Name(_)) => !host.is_localhost(),
            (Self::Public, Host::Address(address)) => address::is_public(*address),
        }
    }
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = target::trim_and_bracket(text);
        if let Some(wanted) = text.strip_prefix('@') {
            if let Ok((name, port)) = target::split_port(wanted)
                && name.eq_ignore_ascii_case("public")
            {
                return Ok(Self {
                    pattern: Pattern::Public,
                    port,
                });
            }
            let (name, rules) = sets::all()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .ok_or_else(|| Error::UnknownSet(wanted.into()))?;
            let rules = rules
                .split_whitespace()
                .map(|host| Host::parse(host.trim_start_matches(sets::UPLOADS)).map(Pattern::Exact))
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
                "write a wildcard as *.example.com; for the public internet use @public, and for every host setting `network = host`",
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
            Pattern::Public => f.write_str("@public")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
