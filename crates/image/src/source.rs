//! Where an image comes from, as people write it.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::digest::Digest;
use crate::error::{Error, Result, fail};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const ARCHIVES: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];

/// A registry reference, or the path of an OCI layout or of an archive. Either can end in `@sha256:HEX`, which **pins** it.
///
/// The text alone decides which it is, so that a file can never stand in for a registry's image. A path starts with `/`, `.` or `~`,
/// has `.` or `..` as a part, or ends in `.tar`, `.tar.gz`, `.tgz` or `.tar.zst`.
///
/// ```
/// use stockade_image::Source;
///
/// assert_eq!("python".parse::<Source>()?.to_string(), "docker.io/library/python:latest");
/// assert!("task.tar".parse::<Source>()?.path().is_some());
/// # Ok::<(), stockade_image::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub(crate) place: Place,
    pub(crate) pin: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Path(PathBuf),
    Registry(Reference),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reference {
    /// With its port, if it has one.
    pub(crate) host: String,
    pub(crate) repository: String,
    pub(crate) tag: String,
    /// What was written, if it has neither tag nor digest, and so looks like a path as well.
    bare: Option<String>,
}

impl Source {
    /// The layout or the archive at a path, however that is spelled.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self {
            place: Place::Path(path.into()),
            pin: None,
        }
    }

    /// Its path, unless it is in a registry.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::Path(path) => Some(path),
            Place::Registry(_) => None,
        }
    }

    /// The reference as it was written, if it has neither tag nor digest. Its writer may have meant a path.
    pub fn bare_name(&self) -> Option<&str> {
        match &self.place {
            Place::Registry(reference) if self.pin.is_none() => reference.bare.as_deref(),
            _ => None,
        }
    }

    /// The digest that the image must have.
    pub fn pin(&self) -> Option<Digest> {
        self.pin
    }

    /// The same source with another pin, or with none.
    #[must_use]
    pub fn pinned(self, pin: impl Into<Option<Digest>>) -> Self {
        Self {
            pin: pin.into(),
            ..self
        }
    }
}

fn is_path(text: &str) -> bool {
    text.starts_with(['/', '.', '~'])
        || text.split('/').any(|part| part == "." || part == "..")
        || ARCHIVES.iter().any(|ending| text.ends_with(ending))
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, pin) = match text.rsplit_once('@') {
            Some((name, digest)) if !digest.contains('/') && digest.contains(':') => {
                (name, Some(digest.parse()?))
            }
            _ => (text, None),
        };
        let place = match Reference::parse(name) {
            _ if is_path(name) => Place::Path(name.into()),
            Some(reference) => Place::Registry(reference),
            None => fail!(
                BadName,
                "write an image as [HOST/]NAME[:TAG][@sha256:HEX], with its name in lower case; start the path of a layout or an archive with `./`"
            ),
        };
        Ok(Self { place, pin })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Path(path) if is_path(&path.to_string_lossy()) => path.display().fmt(f),
            Place::Path(path) => write!(f, "./{}", path.display()),
            Place::Registry(it) => write!(f, "{}/{}:{}", it.host, it.repository, it.tag),
        }?;
        self.pin.map_or(Ok(()), |pin| write!(f, "@{pin}"))
    }
}

impl Reference {
    /// Each part goes into a URL as it is, so none can hold a character that means something there.
    fn parse(text: &str) -> Option<Self> {
        let (name, tag) = match text.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (text, None),
        };
        let (host, repository) = match name.split_once('/') {
            Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => {
                (first, rest)
            }
            _ => (DOCKER_HUB, name),
        };
        let is_official = host == DOCKER_HUB && !repository.contains('/');
        let repository = format!("{}{repository}", if is_official { "library/" } else { "" });
        let is_valid = is_host(host)
            && repository.len() <= 255
            && repository.split('/').all(is_name)
            && tag.is_none_or(is_tag);
        is_valid.then(|| Self {
            host: host.into(),
            repository,
            tag: tag.unwrap_or("latest").into(),
            bare: tag.is_none().then(|| text.into()),
        })
    }
}

fn is_host(text: &str) -> bool {
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let host = match text.rsplit_once(':') {
        Some((host, port)) if is_port(port) => host,
        _ => text,
    };
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.len() <= 253 && host.split('.').all(is_label),
    }
}

fn is_name(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_tag(tag: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= 128
        && tag.starts_with(is_word)
        && tag.chars().all(|c| is_word(c) || ".-".contains(c))
}
