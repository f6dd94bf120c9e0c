use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ParentEnv, Secret, classify};

/// An agent whose variables may pass.
///
/// | Provider | Namespace | Key, in order of preference |
/// |---|---|---|
/// | `claude` | `ANTHROPIC_*`, `CLAUDE_*` | `ANTHROPIC_AUTH_TOKEN`, `ANTHROPIC_API_KEY`, `CLAUDE_CODE_OAUTH_TOKEN` |
/// | `codex` | `OPENAI_*`, `CODEX_*` | `CODEX_API_KEY`, `OPENAI_API_KEY` |
/// | `gemini` | `GEMINI_*`, `GOOGLE_GEMINI_*`, `GOOGLE_GENAI_*` | `GEMINI_API_KEY`, `GOOGLE_API_KEY` |
/// | `opencode` | `OPENCODE_*` | `ANTHROPIC_API_KEY`, `OPENAI_API_KEY`, `GEMINI_API_KEY` |
/// | `hermes` | `HERMES_*` | `OPENROUTER_API_KEY`, `ANTHROPIC_API_KEY`, `OPENAI_API_KEY` |
///
/// Only the first key that is set passes, with its vendor's base URL. Any other credential in the
/// namespace, such as an admin key or a refresh token, must be named.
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
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[
                "ANTHROPIC_AUTH_TOKEN",
                "ANTHROPIC_API_KEY",
                "CLAUDE_CODE_OAUTH_TOKEN",
            ],
            Self::Codex => &["CODEX_API_KEY", "OPENAI_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            Self::OpenCode => &["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"],
            Self::Hermes => &["OPENROUTER_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"],
        }
    }

    /// Finds the provider's key.
    ///
    /// # Errors
    /// [`Error::MissingKey`], whose message names the fix, when no key variable is set.
    pub fn key(self, parent: &ParentEnv) -> Result<ProviderKey, Error> {
        for variable in self.key_variables() {
            if let Some(secret) = parent.secret(variable)? {
                return Ok(ProviderKey { variable, secret });
            }
        }
        Err(Error::MissingKey(self))
    }

    pub(crate) fn owns(self, name: &str) -> bool {
        let namespace = match self {
            Self::Claude => {
                "ANTHROPIC_* CLAUDE_* ENABLE_TOOL_SEARCH MAX_THINKING_TOKENS API_TIMEOUT_MS \
                 DISABLE_PROMPT_CACHING DISABLE_TELEMETRY DISABLE_ERROR_REPORTING"
            }
            Self::Codex => "OPENAI_* CODEX_*",
            Self::Gemini => "GEMINI_* GOOGLE_GEMINI_* GOOGLE_GENAI_*",
            Self::OpenCode => "OPENCODE_*",
            Self::Hermes => "HERMES_*",
        };
        classify::listed(namespace, name)
    }

    pub(crate) fn is_any_key(name: &str) -> bool {
        Self::ALL
            .iter()
            .any(|provider| provider.key_variables().contains(&name))
    }

    pub(crate) fn missing_key_fix(self) -> String {
        let export = format!("export {}", self.key_variables().join(" or "));
        match self {
            Self::Claude => format!(
                "{export} (`claude setup-token` makes that one from a subscription), \
                 or pass --login to lend the access token of your login"
            ),
            Self::Codex | Self::Gemini => {
                format!("{export}, or pass --login to lend the access token of your login")
            }
            Self::OpenCode | Self::Hermes => export,
        }
    }
}

impl FromStr for Provider {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL
            .iter()
            .find(|provider| provider.name().eq_ignore_ascii_case(name));
        found
            .copied()
            .ok_or_else(|| Error::UnknownProvider(name.into()))
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A provider's key, and where it was found.
#[derive(Clone, Debug)]
pub struct ProviderKey {
    variable: &'static str,
    secret: Secret,
}

impl ProviderKey {
    /// The variable that held the key.
    pub fn variable(&self) -> &'static str {
        self.variable
    }

    /// The key.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// The variable that points the key's vendor at another endpoint.
    pub fn base_url_variable(&self) -> &'static str {
        match self.variable.split('_').next() {
            Some("ANTHROPIC" | "CLAUDE") => "ANTHROPIC_BASE_URL",
            Some("OPENAI" | "CODEX") => "OPENAI_BASE_URL",
            Some("OPENROUTER") => "OPENROUTER_BASE_URL",
            _ => "GOOGLE_GEMINI_BASE_URL",
        }
    }
}
