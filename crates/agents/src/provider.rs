use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use stockade_confine::Root;
use stockade_envguard::{CloudSpec, Environment, ParentEnv, ProviderKey, ProviderSpec};

use crate::preset::{PresetError, Presets, Route};
use crate::table::{HostFiles, ProviderRow, TABLE};

/// How much of a key's end an agent remembers it by.
const KEY_ENDING: usize = 20;

/// A well-known agent, whose variables may pass and whose key can be brokered.
///
/// Give it to `EnvPolicy::provider`, `Broker::for_provider` or `Login::read`. Each takes its [`ProviderSpec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Provider {
    /// Claude Code.
    Claude,
    /// Codex.
    Codex,
    /// Gemini CLI.
    Gemini,
    /// OpenCode.
    OpenCode,
    /// Hermes.
    Hermes,
}

impl Provider {
    /// Every provider.
    pub const ALL: &[Self] = &[
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::OpenCode,
        Self::Hermes,
    ];

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::OpenCode => "opencode",
            Self::Hermes => "hermes",
        }
    }

    /// The variables that can hold its key, in order of preference.
    pub fn key_variables(self) -> Vec<&'static str> {
        self.row().spec.key_variables()
    }

    /// Finds its key. When none is set, the error names the fix.
    pub fn key(self, parent: &ParentEnv) -> Result<ProviderKey<'static>, stockade_envguard::Error> {
        self.row().spec.key(parent)
    }

    /// Its spec for a run with this model. OpenCode's names start with the vendor or the cloud, as `openai/gpt-5` does,
    /// and that one then comes first.
    pub fn for_model(self, model: Option<&str>) -> ProviderSpec {
        let (row, model) = (self.row(), model.unwrap_or_default());
        let mut spec = row.spec.clone();
        let mut preferences = row.model_keys.iter();
        if let Some((_, variable)) = preferences.find(|(start, _)| model.starts_with(*start)) {
            spec.keys.sort_by_key(|key| key.variable != *variable);
        }
        let named = spec.clouds.iter().find(|cloud| {
            let start = cloud.model_prefix.as_ref();
            start.is_some_and(|start| model.starts_with(start))
        });
        if let Some(cloud) = named {
            spec.clouds = vec![CloudSpec {
                when: Vec::new(),
                fallback: false,
                ..cloud.clone()
            }];
        }
        spec
    }

    /// Where it looks for MCP servers and skills in a project, if that is known.
    pub fn host_files(self) -> Option<&'static HostFiles> {
        self.row().host.as_ref()
    }

    /// The route to the key and the base URL in a child's environment: a broker's, once that has been prepared.
    /// With no key there, as under a lent login, it names the first key variable.
    pub fn route(self, environment: &Environment) -> Route {
        let child = environment.iter().collect();
        let (key, base_url) = match (self.row().spec.cloud(&child), self.key(&child)) {
            (Some(cloud), _) => (&*cloud.key_variable, &*cloud.base_url_variable),
            (None, Ok(key)) => (key.variable(), key.base_url_variable()),
            (None, Err(_)) => return Route::new(self.key_variables()[0]),
        };
        let route = Route::new(key);
        match environment.get(base_url) {
            Some(url) => route.base_url(url.to_string_lossy()),
            None => route,
        }
    }

    /// Sets up a throwaway home and `environment` so that the vendor's own program, started without a preset, uses
    /// the broker and asks nothing first. `lends_login` says that a login takes the broker's place.
    pub fn prepare_home(
        self,
        home: &Root,
        environment: &mut Environment,
        lends_login: bool,
    ) -> Result<(), PresetError> {
        let first_run = &self.row().first_run;
        let unwritten = |error: stockade_confine::Error| PresetError::Home(error.to_string());
        let key = first_run
            .approves_key
            .as_ref()
            .and_then(|name| environment.get(name)?.to_str());
        let ending = key.and_then(|key| key.get(key.len().saturating_sub(KEY_ENDING)..));
        let endings = serde_json::json!(ending.as_slice()).to_string();
        for (path, text) in &first_run.home {
            home.write_with_parents(path, text.replace("{{key_endings}}", &endings))
                .map_err(unwritten)?;
        }
        for (name, value) in &first_run.env {
            environment.set(name, value);
        }
        if first_run.preset_home && !lends_login {
            let launch = Presets::builtin()
                .get(self.name())?
                .launch(&self.route(environment))?;
            launch.write_home(home).map_err(unwritten)?;
        }
        Ok(())
    }

    fn row(self) -> &'static ProviderRow {
        &TABLE.providers[self.name()]
    }
}

impl AsRef<ProviderSpec> for Provider {
    fn as_ref(&self) -> &ProviderSpec {
        &self.row().spec
    }
}

impl FromStr for Provider {
    type Err = PresetError;

    fn from_str(name: &str) -> Result<Self, PresetError> {
        let mut all = Self::ALL.iter().copied();
        all.find(|provider| provider.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| PresetError::UnknownProvider(name.into()))
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
