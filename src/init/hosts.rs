//! Each host agent's own file of MCP servers.

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub(super) const SERVER: &str = "stockade-missions";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum HostAgent {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl HostAgent {
    pub(super) fn config(self) -> &'static str {
        match self {
            Self::Claude => ".mcp.json",
            Self::Codex => ".codex/config.toml",
            Self::Gemini => ".gemini/settings.json",
            Self::Opencode => "opencode.json",
        }
    }

    pub(super) fn skills(self) -> &'static str {
        match self {
            Self::Claude => ".claude/skills",
            Self::Codex => ".agents/skills",
            Self::Gemini => ".gemini/skills",
            Self::Opencode => ".opencode/skills",
        }
    }

    /// The file with our server added and all else as it was; `None` if it has the server already.
    pub(super) fn with_server(self, text: &str, command: &[String]) -> Result<Option<String>> {
        let (program, args) = (&command[0], &command[1..]);
        let (key, server) = match self {
            Self::Codex => {
                let table: toml::Table = text.parse().ok().context("it is not TOML")?;
                if table
                    .get("mcp_servers")
                    .is_some_and(|servers| servers.get(SERVER).is_some())
                {
                    return Ok(None);
                }
                let gap = if text.is_empty() { "" } else { "\n" };
                // Codex ends a call after a minute, and passes a server only the variables that are named.
                let text = format!(
                    "{text}{gap}[mcp_servers.{SERVER}]\ncommand = {}\nargs = {}\ntool_timeout_sec = 86400\nenv_vars = [\"ANTHROPIC_API_KEY\", \"OPENAI_API_KEY\", \"GEMINI_API_KEY\"]\n",
                    toml::Value::from(program.as_str()),
                    toml::Value::from(args.to_vec()),
                );
                text.parse::<toml::Table>()
                    .ok()
                    .context("its `mcp_servers` cannot be added to")?;
                return Ok(Some(text));
            }
            Self::Opencode => ("mcp", json!({"type": "local", "command": command})),
            Self::Claude | Self::Gemini => {
                ("mcpServers", json!({"command": program, "args": args}))
            }
        };
        let text = text.trim_start_matches('\u{feff}');
        let mut config: Value = if text.trim().is_empty() {
            json!({})
        } else {
            serde_json::from_str(text).context("it is not plain JSON")?
        };
        let servers = config
            .as_object_mut()
            .and_then(|config| config.entry(key).or_insert(json!({})).as_object_mut());
        let servers = servers.with_context(|| format!("its `{key}` is not an object"))?;
        if servers.contains_key(SERVER) {
            return Ok(None);
        }
        servers.insert(SERVER.to_owned(), server);
        Ok(Some(serde_json::to_string_pretty(&config)? + "\n"))
    }
}
