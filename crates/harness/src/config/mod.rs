//! Settings as they are given, and as they are read.

pub(crate) mod file;
mod saved;
mod setting;
mod table;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub(crate) use self::saved::{SavedConfig, refuse_settled};
pub use self::setting::{Form, Setting, Topic, Value};
pub(crate) use self::table::Options;
pub use self::table::SETTINGS;
pub use self::values::path as expand_home;
pub(crate) use self::values::{Bound, History, Profile, duration, size};
use crate::error::{Error, Result, misuse};

/// What runs may do, and how they are staged and signed. The default is safe: no network, no credential and no host file.
///
/// Each method has the name of a key of policy files, and takes the same text. Lists add up, and otherwise the last value wins.
/// A bad value is an error from [`Harness::new`](crate::Harness::new).
///
/// ```
/// let config = stockade_harness::Config::new("project").hide(".env").allow_host("@npm").memory("4G");
/// let same = serde_json::json!({"workspace": "project", "hide": [".env"], "allow-host": ["@npm"], "memory": "4G"});
/// assert_eq!(serde_json::to_value(&config)?, same);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Json>", into = "BTreeMap<String, Json>")]
#[must_use]
pub struct Config {
    pub(crate) given: Vec<Given>,
    /// `None` until the files have been read for a run.
    pub(crate) from_files: Option<FromFiles>,
    /// Whether an agent that a file names is wanted.
    pub(crate) takes_agent: bool,
}

/// A setting's name, and one value of it.
pub(crate) type Given = (String, OsString);

/// What files said of a task when it began. Staged work keeps that, since its copy was made to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct FromFiles {
    pub(crate) given: Vec<Given>,
    /// How many of the config's policy files this covers.
    pub(crate) policies: usize,
    /// Whether the project's own file was among them.
    pub(crate) had_project: bool,
    /// Whether that has commands, which are meant from the workspace's top.
    pub(crate) starts_at_top: bool,
}

/// Ways of saying one thing. A later source that uses one drops the others.
const ALTERNATIVES: [&[&str]; 3] = [
    &["signing-key", "signing-command", "signing-public-key"],
    &["setup-host", "setup-network"],
    &["agent", "adapter"],
];

/// Whether `later` says in another way what the setting `name` says.
pub(crate) fn is_overruled(name: &str, later: &[Given]) -> bool {
    let ways = ALTERNATIVES.iter().filter(|names| names.contains(&name));
    ways.flat_map(|names| *names)
        .any(|rival| *rival != name && later.iter().any(|(given, _)| given == rival))
}

impl Config {
    /// The defaults, for work in this folder. [`Config::default`] takes the git work tree around the current folder.
    pub fn new(workspace: impl AsRef<Path>) -> Self {
        Self::default().workspace(workspace.as_ref())
    }

    /// Gives a [setting](SETTINGS) by its name.
    pub fn set(mut self, name: &str, value: impl Value) -> Self {
        self.given.push((name.to_owned(), value.spelled()));
        self
    }

    pub(crate) fn followed_by(&self, later: &Self) -> Self {
        Self {
            given: [&self.given[..], &later.given].concat(),
            from_files: self.from_files.clone(),
            takes_agent: self.takes_agent || later.takes_agent,
        }
    }

    /// The same, for a run that needs an agent.
    pub(crate) fn with_an_agent(&self) -> Self {
        Self {
            takes_agent: true,
            ..self.clone()
        }
    }

    pub(crate) fn options(&self) -> Result<Options> {
        Options::of(&self.given)
    }
}

impl Options {
    pub(crate) fn of(given: &[Given]) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            options
                .set(name, value)
                .map_err(|why| Error::usage(format_args!("setting `{name}`: {why}")))?;
        }
        Ok(options)
    }
}

pub(crate) fn setting(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}

impl TryFrom<BTreeMap<String, Json>> for Config {
    type Error = Error;

    /// `null` leaves a setting out.
    fn try_from(map: BTreeMap<String, Json>) -> Result<Self> {
        let mut config = Self::default();
        for (name, given) in map.iter().filter(|(_, given)| !given.is_null()) {
            // Read as "none", this would lift the cap that it was meant to be.
            if name == "allow-model" && given.as_array().is_some_and(Vec::is_empty) {
                misuse!(
                    "setting `allow-model` is empty; list a model, or leave it out to allow any"
                );
            }
            for value in given
                .as_array()
                .map_or(std::slice::from_ref(given), Vec::as_slice)
            {
                config = match value {
                    Json::String(text) => config.set(name, text),
                    Json::Bool(_) | Json::Number(_) => config.set(name, value.to_string()),
                    _ => misuse!(
                        "setting `{name}` takes text, a number, true or false, or a list of those"
                    ),
                };
            }
        }
        Ok(config)
    }
}

impl From<Config> for BTreeMap<String, Json> {
    fn from(config: Config) -> Self {
        let mut map = Self::new();
        for (name, value) in config.given {
            let is_list = setting(&name).is_some_and(|setting| setting.is_list);
            let value = Json::from(value.to_string_lossy());
            match map.entry(name).or_insert_with(|| {
                if is_list {
                    Json::Array(Vec::new())
                } else {
                    Json::Null
                }
            }) {
                Json::Array(values) => values.push(value),
                single => *single = value,
            }
        }
        map
    }
}

impl fmt::Debug for Config {
    /// Leaves the values out, since a variable's can be a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.given.iter().map(|(name, _)| name))
            .finish()
    }
}

/// What an agent is to do, and the checks that decide whether it did. Its methods work as those of [`Config`] do.
///
/// A task with neither [`agent`](Self::agent) nor [`adapter`](Self::adapter) is for [your own model loop](crate::Work::turn_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Task {
    pub(crate) prompt: Option<String>,
    pub(crate) settings: Config,
}

impl Task {
    /// A task in these words.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self {
            prompt: Some(prompt.into()),
            ..Self::default()
        }
    }

    /// Takes the agent that a settings file names, unless the task names one itself.
    pub fn with_an_agent(mut self) -> Self {
        self.settings.takes_agent = true;
        self
    }

    /// Gives a [setting](SETTINGS) by its name. One of a [`Config`] holds for this task alone.
    pub fn set(mut self, name: &str, value: impl Value) -> Self {
        self.settings = self.settings.set(name, value);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alternative_is_a_setting() {
        for name in ALTERNATIVES.into_iter().flatten() {
            assert!(setting(name).is_some(), "{name}");
        }
    }
}
