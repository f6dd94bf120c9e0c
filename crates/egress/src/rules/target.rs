use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use hyper::Uri;

use crate::Error;

/// A host in its one spelling. The same value is matched and then dialled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    /// In lower case, without a final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let refuse = |problem| Err(Error::InvalidHost(problem));
        if let Some(inner) = text
            .strip_prefix('[')
            .and_then(|text| text.strip_suffix(']'))
        {
            return match inner.parse::<Ipv6Addr>() {
                Ok(address) if address.to_ipv4_mapped().is_none() => {
                    Ok(Self::Address(address.into()))
                }
                Ok(_) => refuse("write an IPv4 address as four decimal numbers"),
                Err(_) => refuse("the brackets do not hold an IPv6 address"),
            };
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        if text.contains(['/', '@']) {
            return refuse("give HOST or HOST:PORT, with no scheme, user, path or range");
        }
        if !text.is_ascii() {
            return refuse("write an international name in its xn-- form");
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return refuse("a name is letters, digits and `-`, joined by dots");
        }
        // The C library reads `127.1`, `0x7f000001` and `0177.0.0.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let (digits, radix) = last
            .strip_prefix("0x")
            .map_or((last, 10), |digits| (digits, 16));
        if digits.chars().all(|c| c.is_digit(radix)) {
            return refuse("write an IPv4 address as four decimal numbers");
        }
        Ok(Self::Name(name))
    }

    pub(crate) fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name == "localhost")
    }

    /// The host without brackets.
    pub(crate) fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            _ => f.write_str(&self.bare()),
        }
    }
}

pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), Error> {
    match text.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') && !text.contains(['/', '@']) => {
            let number = port.parse().ok().filter(|_| !port.starts_with(['+', '0']));
            Ok((
                host,
                Some(number.ok_or(Error::InvalidHost("a port is a number from 1 to 65535"))?),
            ))
        }
        _ => Ok((text, None)),
    }
}

/// Trims what a person typed, and brackets a bare IPv6 address.
pub(super) fn trim_and_bracket(text: &str) -> String {
    match text.trim().parse::<Ipv6Addr>() {
        Ok(address) => format!("[{address}]"),
        Err(_) => text.trim().into(),
    }
}

/// A host and port that a child asks for. It parses from `HOST[:PORT]` or from a URL; the port is
/// 443 unless given, or 80 after `http://`.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{host}:{port}")]
pub struct Target {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Target {
    /// Reads `HOST[:PORT]` as it came off the wire.
    pub(crate) fn from_authority(text: &str, default_port: Option<u16>) -> Result<Self, Error> {
        let (host, port) = split_port(text)?;
        let host = Host::parse(host)?;
        Ok(Self {
            host,
            port: port
                .or(default_port)
                .ok_or(Error::InvalidHost("the port is missing"))?,
        })
    }

    /// The value of a `Host` header.
    pub(crate) fn authority(&self, tls: bool) -> String {
        match (tls, self.port) {
            (true, 443) | (false, 80) => self.host.to_string(),
            _ => self.to_string(),
        }
    }

    /// The host, in lower case and without brackets.
    pub fn host(&self) -> String {
        self.host.bare()
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the host is `localhost`, or an address that is not on the public internet.
    pub fn is_private(&self) -> bool {
        match self.host {
            Host::Address(address) => !super::address::is_public(address),
            Host::Name(_) => self.host.is_localhost(),
        }
    }

    /// The rule that a person would write to allow this target. For port 443 or 80, it allows both.
    pub fn rule(&self) -> super::HostRule {
        super::HostRule {
            pattern: super::Pattern::Exact(self.host.clone()),
            port: Some(self.port).filter(|port| !matches!(port, 80 | 443)),
        }
    }

    /// The setting that allows this target, such as ``setting `allow-host = example.com:8443` ``.
    pub fn fix(&self) -> String {
        let rule = self.rule().to_string();
        // A shell would expand the brackets.
        let quote = if rule.starts_with('[') { "'" } else { "" };
        format!("setting `allow-host = {quote}{rule}{quote}`")
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Address(address.ip().to_canonical()),
            port: address.port(),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = trim_and_bracket(text).to_ascii_lowercase();
        let url = text.parse::<Uri>().unwrap_or_default();
        match (url.scheme_str(), url.authority()) {
            (Some("https"), Some(authority)) => Self::from_authority(authority.as_str(), Some(443)),
            (Some("http"), Some(authority)) => Self::from_authority(authority.as_str(), Some(80)),
            _ => Self::from_authority(&text, Some(443)),
        }
    }
}
