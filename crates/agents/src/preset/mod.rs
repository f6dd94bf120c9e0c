//! How to start each agent so that the workspace cannot reconfigure it.

mod launch;
mod template;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

pub use self::launch::{Launch, Route};
use crate::table::TABLE;
use stockade_text::safe_text;

const MAX_FILE: usize = 1 << 20;

/// Why a preset cannot be read or used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PresetError {
    /// The file is not a valid list of presets.
    #[error("invalid agent presets: {}", safe_text(.0))]
    Invalid(String),
    /// There is no preset of that name.
    #[error("there is no agent named {name:?}; the presets are {}", known.join(", "))]
    #[non_exhaustive]
    Unknown {
        /// The name that was asked for.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// The preset cannot do what the [`Route`] asks.
    #[error("{}", safe_text(.0))]
    Route(String),
    /// The name is not a provider's.
    #[error("unknown provider {0:?}: use claude, codex, gemini, opencode or hermes")]
    UnknownProvider(String),
    /// A file could not be written to the agent's home folder.
    #[error("{0}")]
    Home(String),
}

impl PresetError {
    /// Whether the request was refused, as opposed to the system failing it.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Home(_))
    }
}

/// A set of presets, by name.
#[derive(Debug, Clone)]
pub struct Presets(BTreeMap<String, (toml::Table, Preset)>);

/// How to start one agent. [`launch`](Self::launch) fills it in.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    name: String,
    #[serde(rename = "extends")]
    _extends: Option<String>,
    command: Vec<String>,
    install: Option<String>,
    provider: Option<String>,
    model: Option<String>,
    mode: Option<String>,
    unrestricted_mode: Option<String>,
    forbidden_modes: Vec<String>,
    nested: bool,
    files: Option<bool>,
    hide: Vec<String>,
    instructions: Vec<PathBuf>,
    env: BTreeMap<String, String>,
    unrestricted_env: BTreeMap<String, String>,
    home: BTreeMap<PathBuf, String>,
    meta: serde_json::Map<String, serde_json::Value>,
    keys: BTreeMap<String, Key>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Key {
    vendor: Option<String>,
    base_url: Option<String>,
    api_path: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<T> {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default = "BTreeMap::new")]
    agents: BTreeMap<String, T>,
}

impl Presets {
    /// `claude`, `codex`, `gemini`, `opencode` and `hermes`. The last is untried.
    pub fn builtin() -> Self {
        Self(BTreeMap::new())
            .with_tables(TABLE.agents.clone())
            .expect("the built-in presets are valid")
    }

    /// The built-in presets for a run that lends a login: each agent signs in with that token, and takes no key.
    pub fn builtin_with_login() -> Self {
        Self::builtin()
            .with_tables(TABLE.agents_with_login.clone())
            .expect("the built-in presets are valid")
    }

    /// Adds to the presets, or changes them, from the text of a file. That file chooses programs to run, so it must
    /// be the operator's own and never one from a workspace.
    pub fn with_toml(self, text: &str) -> Result<Self, PresetError> {
        if text.len() > MAX_FILE {
            return Err(PresetError::Invalid("the file is over 1 MiB".into()));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if text.parse::<toml::Table>().map_err(invalid)?.get("version") != Some(&1.into()) {
            return Err(PresetError::Invalid(
                "the file must start with `version = 1`, the only format there is".into(),
            ));
        }
        // Read once as presets, for errors with their line, and once as tables, to merge.
        toml::from_str::<File<Preset>>(&text).map_err(invalid)?;
        self.with_tables(toml::from_str::<File<_>>(&text).map_err(invalid)?.agents)
    }

    fn with_tables(mut self, tables: BTreeMap<String, toml::Table>) -> Result<Self, PresetError> {
        let mut tables: Vec<_> = tables.into_iter().collect();
        tables.sort_by_key(|(_, table)| table.contains_key("extends"));
        for (name, table) in tables {
            let base = table.get("extends").and_then(toml::Value::as_str);
            base.map(|base| self.get(base)).transpose()?;
            let mut merged = self
                .0
                .get(base.unwrap_or(&name))
                .map(|entry| entry.0.clone())
                .unwrap_or_default();
            merge(&mut merged, table);
            let preset = Preset {
                name: name.clone(),
                ..merged.clone().try_into().map_err(invalid)?
            };
            preset
                .check()
                .map_err(|why| PresetError::Invalid(format!("agents.{name}: {why}")))?;
            self.0.insert(name, (merged, preset));
        }
        Ok(self)
    }

    /// The preset of this name.
    pub fn get(&self, name: &str) -> Result<&Preset, PresetError> {
        let unknown = || PresetError::Unknown {
            name: name.to_owned(),
            known: self.0.keys().cloned().collect(),
        };
        self.0.get(name).map(|entry| &entry.1).ok_or_else(unknown)
    }

    /// Every preset, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Preset> {
        self.0.values().map(|entry| &entry.1)
    }
}

impl Preset {
    /// A preset for a command of the operator's own. It pins and hides nothing, and its arguments are not templates.
    pub fn adapter(command: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let command = command
            .into_iter()
            .map(|argument| template::literal(argument.as_ref()))
            .collect();
        Self {
            name: "adapter".into(),
            command,
            ..Self::default()
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The program that it starts.
    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    /// How to get that program.
    pub fn install_hint(&self) -> Option<&str> {
        self.install.as_deref()
    }

    /// The name of the provider whose key it needs.
    pub fn provider(&self) -> Option<&str> {
        self.provider.as_deref()
    }

    /// The workspace patterns to hide from it, in the sandbox and in `fs/*`.
    pub fn hidden(&self) -> &[String] {
        &self.hide
    }

    /// [`Launch::needs_nesting`], for a sandbox that has to start before the route is known.
    pub fn needs_nesting(&self, unrestricted: bool) -> bool {
        self.nested && !unrestricted
    }

    fn templates(&self) -> impl Iterator<Item = &String> {
        self.command
            .iter()
            .chain(self.env.values())
            .chain(self.unrestricted_env.values())
            .chain(self.home.values())
    }

    fn check(&self) -> Result<(), String> {
        if self.program().is_empty() {
            return Err("`command` must name a program".into());
        }
        let beneath = |path: &Path| {
            path.file_name().is_some()
                && path
                    .components()
                    .all(|part| matches!(part, Component::Normal(_)))
        };
        if let Some(path) = self
            .home
            .keys()
            .chain(&self.instructions)
            .find(|path| !beneath(path))
        {
            return Err(format!(
                "{path:?} must be a relative path without `.` or `..`"
            ));
        }
        let mut variables = self.env.keys().chain(self.unrestricted_env.keys());
        if let Some(name) = variables.find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(format!("{name:?} is not a variable's name"));
        }
        if let Some(mode) = self
            .mode
            .as_ref()
            .filter(|mode| self.forbidden_modes.contains(mode))
        {
            return Err(format!(
                "`mode` is {mode:?}, which is in `forbidden_modes`; take it out of that list"
            ));
        }
        self.templates().try_for_each(|text| template::check(text))
    }
}

fn invalid(error: toml::de::Error) -> PresetError {
    PresetError::Invalid(error.to_string())
}

fn merge(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
