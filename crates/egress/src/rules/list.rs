//! Rules together: what they allow, what they deny, and why.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Host, HostRule, LOCALHOST, Pattern, Target, address, sets};
use crate::Error;

/// An allowlist, collected from [`HostRule`]s, and the denials that win over it. An empty one
/// allows nothing.
///
/// It is stored as a list of rules, in which a denial starts with `!`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct HostRules {
    allowed: Vec<HostRule>,
    denied: Vec<HostRule>,
}

impl HostRules {
    /// Denies these hosts, whatever allows them. A denial without a port covers every port, and
    /// that of an address covers every name that leads to it.
    #[must_use]
    pub fn deny(mut self, rules: impl IntoIterator<Item = HostRule>) -> Self {
        self.denied.extend(rules);
        self
    }

    /// Whether no rule allows anything.
    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty()
    }

    /// What the proxy decides about a target before resolving it. This does no I/O.
    pub fn explain(&self, target: &Target) -> Explanation {
        let denial = self.denial(target).cloned();
        let rule = self.allowing(target).filter(|_| denial.is_none()).cloned();
        let left_out = self.allowed.iter().find_map(|rule| match rule.pattern {
            Pattern::Set(set, _) => sets::why_left_out(set, &target.host.bare()),
            _ => None,
        });
        Explanation {
            target: target.clone(),
            rule,
            denial,
            left_out,
        }
    }

    /// Whether an allowed name may lead to this address: it is not denied, and it is public or a
    /// rule names it.
    pub fn permits_address(&self, address: SocketAddr) -> bool {
        let named = |host| {
            let port = address.port();
            self.allowing(&Target { host, port }).is_some()
        };
        let ip = address.ip().to_canonical();
        self.denial(&address.into()).is_none()
            && (address::is_public(ip)
                || named(Host::Address(ip))
                || (LOCALHOST.contains(&ip) && named(localhost())))
    }

    /// The first rule that allows it. One that names it comes before `@public`.
    fn allowing(&self, target: &Target) -> Option<&HostRule> {
        self.allowed
            .iter()
            .filter(|rule| rule.allows(target))
            .min_by_key(|rule| rule.pattern == Pattern::Public)
    }

    /// The first denial that covers it, under any of its spellings.
    pub(crate) fn denial(&self, target: &Target) -> Option<&HostRule> {
        let mut spellings = vec![target.host.clone()];
        let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        match target.host {
            Host::Address(ip) if is_local(ip) => {
                spellings.push(localhost());
                // Connecting to the unspecified address reaches the loopback.
                let loopback = LOCALHOST.into_iter().filter(|_| ip.is_unspecified());
                spellings.extend(loopback.map(Host::Address));
            }
            Host::Address(ip) => spellings.push(Host::Address(address::destination(ip))),
            _ if target.host.is_localhost() => spellings.extend(LOCALHOST.map(Host::Address)),
            Host::Name(_) => {}
        }
        spellings.into_iter().find_map(|host| {
            let port = target.port;
            let target = Target { host, port };
            self.denied.iter().find(|rule| rule.denies(&target))
        })
    }

    pub(crate) fn has_denials(&self) -> bool {
        !self.denied.is_empty()
    }

    /// Whether this is a name that nothing but `@public` allows.
    pub(crate) fn allows_only_as_public(&self, target: &Target) -> bool {
        let rule = self.allowing(target);
        matches!(target.host, Host::Name(_))
            && rule.is_some_and(|rule| rule.pattern == Pattern::Public)
    }

    /// Whether a rule allows this very host, on any port.
    pub(crate) fn names(&self, bare_host: &str) -> bool {
        self.allowed
            .iter()
            .any(|rule| matches!(&rule.pattern, Pattern::Exact(host) if host.bare() == bare_host))
    }
}

fn localhost() -> Host {
    Host::Name("localhost".into())
}

impl FromIterator<HostRule> for HostRules {
    fn from_iter<I: IntoIterator<Item = HostRule>>(rules: I) -> Self {
        Self {
            allowed: Vec::from_iter(rules),
            denied: Vec::new(),
        }
    }
}

impl Extend<HostRule> for HostRules {
    fn extend<I: IntoIterator<Item = HostRule>>(&mut self, rules: I) {
        self.allowed.extend(rules);
    }
}

impl TryFrom<Vec<String>> for HostRules {
    type Error = Error;

    fn try_from(texts: Vec<String>) -> Result<Self, Error> {
        let mut rules = Self::default();
        for text in texts {
            match text.strip_prefix('!') {
                Some(denied) => rules.denied.push(denied.parse()?),
                None => rules.allowed.push(text.parse()?),
            }
        }
        Ok(rules)
    }
}

impl From<HostRules> for Vec<String> {
    fn from(rules: HostRules) -> Self {
        let denied = rules.denied.iter().map(|rule| format!("!{rule}"));
        let allowed = rules.allowed.iter().map(ToString::to_string);
        allowed.chain(denied).collect()
    }
}

/// The answer of [`HostRules::explain`]. It displays as one line that names the rule or the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// What was asked about.
    pub target: Target,
    /// The rule that allows it. There is none if it is denied.
    pub rule: Option<HostRule>,
    /// The denial that covers it.
    pub denial: Option<HostRule>,
    left_out: Option<&'static str>,
}

impl Explanation {
    /// Whether a rule allows the target, and none denies it.
    pub fn is_allowed(&self) -> bool {
        self.rule.is_some()
    }

    /// Why the target is refused, if it is.
    pub(crate) fn why_not(&self) -> String {
        match (&self.denial, self.left_out) {
            (Some(denial), _) => format!("setting `deny-host = {denial}` covers it"),
            (None, Some(why)) => format!("no rule lists it ({why})"),
            (None, None) => "no rule lists it".into(),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        let Some(rule) = &self.rule else {
            write!(f, "{target} is denied: {}", self.why_not())?;
            return match self.denial {
                Some(_) => Ok(()),
                None => write!(f, "; allow it with {}", target.fix()),
            };
        };
        write!(f, "{target} is allowed by {rule}")?;
        if matches!(target.host, Host::Name(_)) && !target.host.is_localhost() {
            f.write_str(", if its address is public or listed too")?;
        }
        match &*rule.upload_hosts() {
            [] => Ok(()),
            hosts => write!(f, "; {rule} takes uploads, at {}", hosts.join(" and ")),
        }
    }
}
