use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::template::Values;
use super::{Preset, PresetError};
use stockade_acp::{Files, ServiceError, SessionConfig};

const MAX_INSTRUCTIONS: usize = 1 << 20;

/// The choices of one run. The default has no key, for an agent that needs none.
#[derive(Clone, Default, derive_more::Debug)]
#[must_use]
#[debug("Route {{ model: {model:?}, .. }}")]
pub struct Route {
    key_variable: Option<String>,
    base_url: Option<String>,
    model: Option<String>,
    mcp_server: Option<String>,
    unrestricted: bool,
}

impl Route {
    /// A run whose key, or the broker's placeholder for it, is in this variable. Setting it is up to you.
    pub fn new(key_variable: impl Into<String>) -> Self {
        Self {
            key_variable: Some(key_variable.into()),
            ..Self::default()
        }
    }

    /// Where the agent reaches its model, with or without the API's `/v1`. By default, the vendor's own server.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self {
            base_url: Some(url.into()),
            ..self
        }
    }

    /// The model. By default, the preset's, or else the agent's.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self {
            model: Some(model.into()),
            ..self
        }
    }

    /// The name of the harness's MCP server, whose tools the model must see and may call unasked.
    pub fn mcp_server(self, name: impl Into<String>) -> Self {
        Self {
            mcp_server: Some(name.into()),
            ..self
        }
    }

    /// Turns off the agent's own sandbox and approvals.
    pub fn dangerously_unrestricted(self, unrestricted: bool) -> Self {
        Self {
            unrestricted,
            ..self
        }
    }
}

/// A preset, filled in for one run. Its `Debug` form leaves out what may hold a private URL.
#[derive(Clone, derive_more::Debug)]
#[debug("Launch {{ preset: {:?}, mode: {mode:?}, .. }}", preset.name)]
pub struct Launch {
    preset: Preset,
    unrestricted: bool,
    command: Vec<String>,
    env: BTreeMap<String, String>,
    home: BTreeMap<PathBuf, String>,
    mode: Option<String>,
    model: Option<String>,
}

impl Preset {
    /// Fills in the preset.
    ///
    /// # Errors
    /// [`PresetError::Route`] if the agent cannot use that key, has no unrestricted mode, or lacks a value for its
    /// command, or if a value could break out of its place in a config file.
    pub fn launch(&self, route: &Route) -> Result<Launch, PresetError> {
        let refuse = |why: String| PresetError::Route(format!("agent {}: {why}", self.name));
        let key = route
            .key_variable
            .as_ref()
            .and_then(|variable| self.keys.get(variable));
        if key.is_none() && !self.keys.is_empty() {
            let variables: Vec<_> = self.keys.keys().map(String::as_str).collect();
            return Err(refuse(format!(
                "it needs its key in {}",
                variables.join(" or ")
            )));
        }
        if self.program().is_empty() {
            return Err(refuse("the command is empty".into()));
        }
        if route.unrestricted
            && self.unrestricted_mode.is_none()
            && self.unrestricted_env.is_empty()
        {
            return Err(refuse(
                "no unrestricted mode is known; name it as `unrestricted_mode` in a preset".into(),
            ));
        }
        let base_url = route
            .base_url
            .as_ref()
            .or(key.and_then(|key| key.base_url.as_ref()))
            .map(|url| {
                let url = url.trim_end_matches('/');
                let path = key.map_or("", |key| &key.api_path);
                format!("{}{path}", url.strip_suffix(path).unwrap_or(url))
            });
        let vendor = key.and_then(|key| key.vendor.as_deref());
        let model = route.model.as_deref().or(self.model.as_deref());
        let uses = |placeholder| self.templates().any(|text| text.contains(placeholder));
        let bare =
            |model: &'_ str| Some(model.strip_prefix(vendor?)?.strip_prefix('/')?.to_owned());
        let bare = model
            .filter(|_| uses("{{vendor}}/{{model}}"))
            .and_then(bare);
        let mode = self
            .unrestricted_mode
            .as_deref()
            .filter(|_| route.unrestricted)
            .or(self.mode.as_deref());
        let values = Values([
            base_url.as_deref(),
            route.key_variable.as_deref(),
            bare.as_deref().or(model),
            mode,
            route.mcp_server.as_deref(),
            vendor,
        ]);
        values.check().map_err(refuse)?;

        let command = self
            .command
            .iter()
            .map(|argument| values.fill(argument))
            .collect::<Result<_, _>>();
        let mut env = self.env.clone();
        env.extend(
            self.unrestricted_env
                .clone()
                .into_iter()
                .filter(|_| route.unrestricted),
        );
        env.retain(|_, text| {
            let was_empty = text.is_empty();
            *text = values.fill_lines(text);
            was_empty || !text.is_empty()
        });
        Ok(Launch {
            preset: self.clone(),
            unrestricted: route.unrestricted,
            command: command.map_err(|name| refuse(format!("its command needs a {name}")))?,
            env,
            home: self
                .home
                .iter()
                .map(|(path, text)| (path.clone(), values.fill_lines(text)))
                .collect(),
            mode: mode.map(str::to_owned),
            // Where the preset has no place for the model, it is chosen through ACP.
            model: model.filter(|_| !uses("{{model}}")).map(str::to_owned),
        })
    }
}

impl Launch {
    /// The program and its arguments.
    pub fn command(&self) -> &[String] {
        &self.command
    }

    /// The variables to set. They pin the route, so set them last.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// The files to put in the agent's home folder before each start, by relative path.
    pub fn home_files(&self) -> &BTreeMap<PathBuf, String> {
        &self.home
    }

    /// Writes [`home_files`](Self::home_files). A link that an agent left in a kept home is refused.
    pub fn write_home(&self, home: &stockade_confine::Root) -> stockade_confine::Result<()> {
        let home = home.clone().no_follow();
        self.home
            .iter()
            .try_for_each(|(path, text)| home.write_with_parents(path, text))
    }

    /// The workspace patterns to hide, in the sandbox and in `fs/*`.
    pub fn hidden(&self) -> &[String] {
        self.preset.hidden()
    }

    /// Whether the agent builds a sandbox of its own. Where it cannot, its commands all fail while its turn seems
    /// to go well, so check before the turn starts.
    pub fn needs_nesting(&self) -> bool {
        self.preset.needs_nesting(self.unrestricted)
    }

    /// Whether the agent's mode asks permission for commands, for
    /// [`Containment`](stockade_acp::permission::Containment). An agent whose mode is not pinned is taken not to.
    pub fn asks_before_commands(&self) -> bool {
        self.mode.is_some() && !self.preset.nested && !self.unrestricted
    }

    /// Whether the agent's own sandbox and approvals are off.
    pub fn is_unrestricted(&self) -> bool {
        self.unrestricted
    }

    /// Whether to give the client [`Files`].
    pub fn takes_files(&self) -> bool {
        self.preset.files.unwrap_or(true)
    }

    /// A conversation about `cwd` with the preset's `_meta`, mode and forbidden modes. Add your MCP servers.
    pub fn session_config(&self, cwd: impl Into<PathBuf>) -> SessionConfig {
        let mut config = SessionConfig::new(cwd);
        config.meta = self.preset.meta.clone();
        config.mode = self.mode.clone();
        config.model = self.model.clone();
        if !self.unrestricted {
            let bypass = self
                .preset
                .unrestricted_mode
                .iter()
                .filter(|bypass| Some(*bypass) != self.mode.as_ref());
            config.forbidden_modes = bypass
                .chain(&self.preset.forbidden_modes)
                .cloned()
                .collect();
        }
        config
    }

    /// The project's written instructions, as text to add to the first prompt; empty if there are none.
    ///
    /// They are read through `files` from `workspace`. One that is missing or refused is left out. It is an error
    /// if one cannot be read, or if they are over 1 MiB together.
    pub fn instructions(
        &self,
        files: &dyn Files,
        workspace: &Path,
    ) -> Result<String, ServiceError> {
        let (mut seen, mut text) = (Vec::new(), String::new());
        for name in &self.preset.instructions {
            let content = match files.read_instructions(&workspace.join(name)) {
                Err(ServiceError::NotFound(_) | ServiceError::Refused(_)) => continue,
                content => content?,
            };
            if !content.trim().is_empty() && !seen.contains(&content) {
                text += &format!(
                    "\n\nThe project's instructions, from {}:\n\n{}",
                    name.display(),
                    content.trim()
                );
                seen.push(content);
            }
            if text.len() > MAX_INSTRUCTIONS {
                return Err(ServiceError::Failed(format!(
                    "{} takes the instructions over 1 MiB",
                    name.display()
                )));
            }
        }
        Ok(text)
    }
}
