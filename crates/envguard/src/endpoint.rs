use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::{Error, Secret};

/// How many layers of percent escapes a path may have.
const MAX_NESTING: usize = 3;

/// Path segments that say nothing about whose endpoint it is, and are everyday words in output.
const COMMON_SEGMENTS: &str = "anthropic beta chat claude codex compat completions deployments \
    gateway gemini google inference messages models openai proxy responses v1alpha v1beta";

/// An API's base URL, checked, whose host and path may be private. `Debug` shows neither.
///
/// It is `http` or `https`, with no user, password, query or fragment. Percent escapes must be well
/// formed, at most three layers deep, and hide no control byte or `..` segment.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("Endpoint([REDACTED])")]
pub struct Endpoint {
    tls: bool,
    host: String,
    port: u16,
    /// The path as written, then after each round of decoding.
    paths: Vec<String>,
}

impl Endpoint {
    /// Whether the scheme is `https`.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// The host as written, with brackets around an IPv6 address.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port, given or implied.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path as written, without a final `/`.
    pub fn path(&self) -> &str {
        &self.paths[0]
    }

    /// The parts to redact: the host unless it is loopback, and the path and each of its segments
    /// at every layer of escaping.
    ///
    /// Segments such as `v1` and `openai` are left out. A short plain word, such as `main` or `llm`,
    /// is listed only with what is around it in the URL: alone, it would mask ordinary text.
    pub fn inventory(&self) -> Vec<Secret> {
        let mut parts = Vec::new();
        let address = self.host.trim_matches(['[', ']']);
        if !address.eq_ignore_ascii_case("localhost")
            && !address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        {
            let host = if is_plain_word(address) {
                format!("//{address}")
            } else {
                address.to_owned()
            };
            parts.extend([host.to_ascii_lowercase(), host]);
        }
        for path in &self.paths {
            let mut private = path
                .split('/')
                .filter(|segment| !is_common(segment))
                .peekable();
            if private.peek().is_some() && !is_plain_word(path.trim_start_matches('/')) {
                parts.push(path.clone());
            }
            parts.extend(
                private
                    .filter(|segment| segment.len() >= 4 && !is_plain_word(segment))
                    .map(String::from),
            );
        }
        parts.sort();
        parts.dedup();
        parts.into_iter().map(Secret::new).collect()
    }
}

fn is_common(segment: &str) -> bool {
    matches!(segment.as_bytes(), [] | b"api" | [b'v', b'0'..=b'9'])
        || COMMON_SEGMENTS.split(' ').any(|common| common == segment)
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        parse(url.trim()).map_err(Error::InvalidEndpoint)
    }
}

fn parse(url: &str) -> Result<Endpoint, &'static str> {
    let (tls, rest) = match url.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
        _ => return Err("start it with https:// or http://"),
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if authority.contains('@') {
        return Err("it holds a user or password; put the key in its own variable");
    }
    if rest.contains(['?', '#']) {
        return Err("it has a query or fragment; put a key in its own variable");
    }
    if !rest
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-._~/:@%[]+,=".contains(&b))
    {
        return Err("it has a character that must be percent-escaped; nothing in it is expanded");
    }
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => {
            let number = port
                .parse()
                .ok()
                .filter(|number| *number != 0 && !port.starts_with('+'));
            (host, number.ok_or("its port is not between 1 and 65535")?)
        }
        _ => (authority, if tls { 443 } else { 80 }),
    };
    let valid = match host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
    {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        }
    };
    if !valid {
        return Err("its host is not a name or an address");
    }
    Ok(Endpoint {
        tls,
        host: host.into(),
        port,
        paths: layers(path.trim_end_matches('/'))?,
    })
}

fn layers(path: &str) -> Result<Vec<String>, &'static str> {
    let mut layers = Vec::new();
    let mut layer = path.to_owned();
    loop {
        if layer.contains(char::is_control)
            || layer.split(['/', '\\']).any(|segment| segment == "..")
        {
            return Err("its path hides a control character or `..`");
        }
        layers.push(layer.clone());
        if !layer.contains('%') {
            return Ok(layers);
        }
        if layers.len() > MAX_NESTING {
            return Err("its percent escapes are nested too deeply");
        }
        layer = decode(&layer).ok_or("it has a malformed percent escape")?;
    }
}

/// Unlike a URL library's decoder, this refuses a stray `%`, which servers read in different ways.
fn decode(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece
            .split_at_checked(2)
            .filter(|_| !piece.starts_with('+'))?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

fn is_plain_word(text: &str) -> bool {
    text.len() <= 7 && text.bytes().all(|byte| byte.is_ascii_lowercase())
}
