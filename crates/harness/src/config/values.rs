//! How values are spelled, wherever they are given.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use stockade_acp::permission::{Effect, Rule};
use stockade_confine::Patterns;
use stockade_egress::CustomApi;
use stockade_sandbox::Rootfs;

type Result<T> = std::result::Result<T, String>;

pub(super) const BROKER_KEYS: [&str; 6] = [
    "upstream",
    "variable",
    "base-url-variable",
    "header",
    "prefix",
    "routes",
];

const LONGEST_TIME: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// How much of git's history a private copy has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum History {
    All,
    Head,
}

impl FromStr for History {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text {
            "all" => Ok(Self::All),
            "head" => Ok(Self::Head),
            _ => Err("use all or head"),
        }
    }
}

/// A set of defaults for one purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Profile {
    GeneratedTests,
}

impl FromStr for Profile {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        (text == "generated-tests")
            .then_some(Self::GeneratedTests)
            .ok_or("the only profile is generated-tests")
    }
}

/// A parser of text, for any value.
pub(super) fn text<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&OsStr) -> Result<T> {
    move |value| parse(value.to_str().ok_or("it is not UTF-8")?)
}

pub(super) fn not_empty(text: &str) -> Result<String> {
    if text.is_empty() {
        Err("it is empty; give a value".into())
    } else {
        Ok(text.into())
    }
}

pub(super) fn attempts(text: &str) -> Result<u32> {
    text.trim()
        .parse()
        .ok()
        .filter(|number| *number > 0)
        .ok_or_else(|| "give a whole number, from 1 up".into())
}

/// Each has a copy of the workspace, a sandbox and a bill of its own.
pub(super) fn rivals(text: &str) -> Result<u32> {
    let number = attempts(text).ok().filter(|number| *number <= 16);
    number.ok_or_else(|| "give a whole number, from 1 to 16".into())
}

pub(super) fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

/// The candidate that `typed` is most like.
pub(super) fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> &'a str {
    let typed: String = typed
        .to_lowercase()
        .replace('_', "-")
        .chars()
        .take(64)
        .collect();
    let likeness = |word: &&str| {
        strsim::jaro_winkler(&typed, word) + strsim::normalized_damerau_levenshtein(&typed, word)
    };
    candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default()
}

/// Reads a path as every setting does: `~` stands for the home folder, since no shell may have seen it.
pub fn path(value: &OsStr) -> Result<PathBuf> {
    if value.is_empty() {
        Err("it is empty; give a path".into())
    } else {
        in_home(value.as_ref())
    }
}

fn in_home(path: &Path) -> Result<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => match std::env::home_dir().filter(|home| home.is_absolute()) {
            Some(home) => Ok(home.components().chain(rest.components()).collect()),
            None => Err("`~` needs HOME to be an absolute path".into()),
        },
        Err(_) if path.as_os_str().as_encoded_bytes().starts_with(b"~") => {
            Err("only `~/` is expanded; write the full path, or start it with `./`".into())
        }
        Err(_) => Ok(path.to_owned()),
    }
}

pub(super) fn rootfs(text: &str) -> Result<Rootfs> {
    let mut image: Rootfs = parsed(text)?;
    image.path = in_home(&image.path)?;
    Ok(image)
}

pub(super) fn pattern(text: &str) -> Result<String> {
    if text.starts_with("~/") {
        return Err(
            "a pattern is matched inside the workspace; to mask a folder elsewhere, use setting `private`"
                .into(),
        );
    }
    Patterns::builder()
        .hide([text])
        .build()
        .map(|_| text.to_owned())
        .map_err(|error| error.to_string())
}

pub(super) fn port(text: &str) -> Result<u16> {
    text.trim()
        .parse()
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(|| "give one port, from 1 to 65535".into())
}

pub(super) fn count(text: &str) -> Result<u64> {
    text.trim()
        .parse()
        .map_err(|_| "give a whole number, such as 256".into())
}

/// The value of a limit that may have a default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound<T = u64> {
    At(T),
    Unlimited,
}

impl<T> Bound<T> {
    fn parse(text: &str, number: fn(&str) -> Result<T>) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        number(text)
            .map(Self::At)
            .map_err(|advice| advice + ", or `unlimited`")
    }

    /// `None` if there is to be no limit.
    pub(crate) fn value(self) -> Option<T> {
        match self {
            Self::At(value) => Some(value),
            Self::Unlimited => None,
        }
    }
}

impl Bound<f64> {
    pub(super) fn cpus(text: &str) -> Result<Self> {
        Self::parse(text, cpus)
    }
}

impl Bound {
    pub(super) fn size(text: &str) -> Result<Self> {
        Self::parse(text, size)
    }

    pub(super) fn count(text: &str) -> Result<Self> {
        Self::parse(text, count)
    }
}

fn cpus(text: &str) -> Result<f64> {
    let cpus = text
        .trim()
        .parse()
        .ok()
        .filter(|cpus: &f64| cpus.is_finite() && *cpus > 0.0);
    cpus.ok_or_else(|| "give a number of CPUs, such as 2 or 0.5".into())
}

/// Bytes. `4G` and `4GiB` count in 1,024s, and `4GB` in 1,000s.
pub(crate) fn size(text: &str) -> Result<u64> {
    let advice = || "give a size such as 512M, 4G or 4GiB".to_owned();
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let scale = match unit.trim_start().as_bytes() {
        b"" | b"b" => 1,
        [prefix, rest @ ..] => {
            let power = b"kmgt"
                .iter()
                .position(|known| known == prefix)
                .ok_or_else(advice)? as u32
                + 1;
            match rest {
                b"" | b"i" | b"ib" => 1024_u64.pow(power),
                b"b" => 1000_u64.pow(power),
                _ => return Err(advice()),
            }
        }
    };
    let bytes = number.parse::<f64>().map_err(|_| advice())? * scale as f64;
    if scale == 1 && number.contains('.') || bytes >= (1_u64 << 53) as f64 {
        return Err(advice());
    }
    Ok(bytes as u64)
}

/// A time above zero. A bare number is seconds, and `10M` is minutes rather than months.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    time.filter(|time| !time.is_zero() && *time <= LONGEST_TIME)
        .ok_or_else(|| {
            "give a time above zero and up to ten years, such as 90s, 10m or 1h30m".into()
        })
}

/// `EFFECT:KINDS[:GLOB]`.
pub(super) fn rule(text: &str) -> Result<Rule> {
    let mut parts = text.splitn(3, ':');
    let rule = Rule::new(match parts.next().map(str::trim) {
        Some("allow") => Effect::Allow,
        Some("ask") => Effect::Ask,
        Some("deny") => Effect::Deny,
        _ => return Err("start with allow, ask or deny, as in allow:edit:/src".into()),
    });
    let rule = match parts.next().map(str::trim) {
        None | Some("") => {
            return Err("name the kinds after a colon, such as edit,read, or * for any".into());
        }
        Some("*") => rule,
        Some(kinds) => rule.kinds(kinds.split(',').map(str::trim)),
    };
    Ok(parts.fold(rule, |rule, pattern| rule.paths([pattern.trim()])))
}

/// `KEY=VALUE,...`, with `route` once for each route. A token's starts with `NAME=URL`.
pub(super) fn broker(text: &str) -> Result<CustomApi> {
    let settings = text.split(',').map(|setting| {
        let (key, value) = setting.split_once('=')?;
        Some((key.trim(), value))
    });
    let settings: Vec<_> = (settings.collect::<Option<_>>())
        .ok_or("write NAME=URL, and each further setting as KEY=VALUE after a comma")?;
    let is_known = |key| key == "route" || BROKER_KEYS.contains(&key);
    let names_variable = settings.iter().any(|(key, _)| *key == "variable");
    let (token, settings) = match settings.split_first() {
        Some((first, rest)) if !is_known(first.0) && !names_variable => (Some(first), rest),
        _ => (None, &*settings),
    };
    let (mut table, mut routes) = (toml::Table::new(), Vec::new());
    for &(key, value) in settings {
        match key {
            "route" | "routes" => routes.push(value),
            key if !BROKER_KEYS.contains(&key) => {
                return Err(format!(
                    "a setting is unknown; the nearest is `{}`",
                    nearest(key, BROKER_KEYS)
                ));
            }
            key if table.contains_key(key) => return Err(format!("`{key}` is given twice")),
            key => drop(table.insert(key.into(), value.into())),
        }
    }
    if let Some((name, url)) = token {
        return token_broker(name, url, &table, routes);
    }
    if !routes.is_empty() {
        table.insert("routes".into(), routes.into());
    }
    table
        .try_into()
        .map_err(|error: toml::de::Error| error.message().to_owned())
}

fn token_broker(name: &str, url: &str, more: &toml::Table, routes: Vec<&str>) -> Result<CustomApi> {
    let given = |key| more.get(key).and_then(toml::Value::as_str);
    if given("upstream").is_some() {
        return Err("NAME=URL has its upstream already; leave `upstream` out".into());
    }
    let mut api = CustomApi::token(parsed(name)?, url).map_err(|error| error.to_string())?;
    if let Some(variable) = given("base-url-variable") {
        api = api.base_url_in(parsed(variable)?);
    }
    match (given("header"), given("prefix")) {
        (Some(""), _) | (None, Some(_)) => {
            return Err("give `header` a name, such as x-api-key".into());
        }
        (Some(header), prefix) => api = api.header(header, prefix.unwrap_or_default()),
        (None, None) => {}
    }
    Ok(if routes.is_empty() {
        api
    } else {
        api.routes(routes)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["4G", "4g", "4GiB", "4Gi", " 4 GiB ", "4096M", "4294967296"] {
            assert_eq!(size(text), Ok(4 << 30), "{text}");
        }
        assert_eq!(
            (size("1.5K"), size("4GB"), size("0")),
            (Ok(1536), Ok(4_000_000_000), Ok(0))
        );
        for text in [
            "",
            "G",
            "-1G",
            "4X",
            "1,5G",
            "1.5",
            "4GiBs",
            "99999999T",
            "1e3",
            "4é",
        ] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for text in [
            "90s",
            "90",
            "1m30s",
            "1m 30s",
            "1.5m",
            "1M30S",
            "90 seconds",
        ] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in [
            "", "0", "0s", "-1", "inf", "nan", "1e19", "soon", "1:30", "500y",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
