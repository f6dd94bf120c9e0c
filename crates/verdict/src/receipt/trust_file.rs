//! A verifier's keys, in TOML.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Error, ErrorKind, Level, PublicKey, Trust, read_text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrustFile {
    #[serde(default, rename = "version")]
    _version: Version,
    reviews: Option<PathBuf>,
    #[serde(default, alias = "keys")]
    key: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Option<String>,
    level: Level,
    file: Option<PathBuf>,
    pem: Option<String>,
}

/// The one version that there is. A file that names none has it.
#[derive(Default, Deserialize)]
#[serde(try_from = "u64")]
pub(super) struct Version;

impl TryFrom<u64> for Version {
    type Error = &'static str;

    fn try_from(version: u64) -> Result<Self, Self::Error> {
        (version == 1)
            .then_some(Self)
            .ok_or("only version 1 of this format can be read")
    }
}

pub(super) fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = read_text(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let pasted = text
            .lines()
            .nth(line - 1)
            .is_some_and(|line| line.contains(['\u{a0}', '“', '”']));
        let hint = if pasted {
            "; retype its spaces and quotes, which are not plain ones"
        } else {
            ""
        };
        ErrorKind::Malformed.error(format!("{path:?}, line {line}: {}{hint}", error.message()))
    })
}

impl Trust {
    /// Reads a trust file. A relative path in it starts at the file's folder.
    ///
    /// ```toml
    /// version = 1
    /// reviews = "reviews"   # optional: see `Trust::authorize`
    ///
    /// [[key]]
    /// name = "nightly"
    /// level = "ci"          # same-user, separate-user or ci
    /// file = "nightly.pub"  # or the key itself, as `pem`
    /// ```
    ///
    /// # Errors
    /// When it or a key cannot be read, or it has an unknown setting, no key, or one key twice.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let folder = path.parent().unwrap_or(path);
        let file: TrustFile = read_toml(path)?;
        if file.key.is_empty() {
            return Err(ErrorKind::Malformed.error(format!(
                "{path:?} lists no key; add a [[key]] with a `level` and a `file`"
            )));
        }
        let mut trust = Self::new();
        trust.reviews = file.reviews.map(|reviews| folder.join(reviews));
        let keys = file.key.iter().filter_map(|entry| entry.file.as_ref());
        trust.files = keys.map(|key| folder.join(key)).collect();
        trust.files.push(path.to_owned());
        for (index, entry) in file.key.into_iter().enumerate() {
            let key = match (&entry.file, &entry.pem) {
                (Some(file), None) => PublicKey::read(folder.join(file)),
                (None, Some(pem)) => PublicKey::from_pem(pem),
                _ => Err(ErrorKind::Malformed.error("give it either `file` or `pem`")),
            };
            trust = key
                .and_then(|key| {
                    trust.key(
                        entry
                            .name
                            .filter(|name| !name.is_empty())
                            .unwrap_or_else(|| format!("{:.16}", key.id())),
                        key,
                        entry.level,
                    )
                })
                .map_err(|error| error.within(format_args!("{path:?}, key {}", index + 1)))?;
        }
        Ok(trust)
    }

    /// The files that [`read`](Self::read) took the keys from. Whoever can write one chooses what is trusted.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }
}
