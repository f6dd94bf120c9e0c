//! Each host agent's own file of MCP servers.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stockade_agents::{HostFiles, Provider};

pub(super) const SERVER: &str = "stockade-missions";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum HostAgent {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl HostAgent {
    /// Where it looks for servers and skills.
    pub(super) fn files(self) -> Result<&'static HostFiles> {
        let provider: Provider = format!("{self:?}").to_lowercase().parse()?;
        provider
            .host_files()
            .context("this agent has no known file of MCP servers")
    }

    /// The file with our server added and all else as it was; `None` if it has the server
    /// already. A `mode` of permissions is given to the server in either case.
    pub(super) fn with_server(
        self,
        text: &str,
        command: &[String],
        mode: Option<&str>,
    ) -> Result<Option<String>> {
        let command = with_mode(command, mode);
        let (program, args) = (&command[0], &command[1..]);
        let (key, server) = match self {
            Self::Codex => {
                let table: toml::Table = text.parse().ok().context("it is not TOML")?;
                if let Some(server) = table
                    .get("mcp_servers")
                    .and_then(|servers| servers.get(SERVER))
                {
                    return codex_with_mode(text, server, mode);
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
        if let Some(server) = servers.get_mut(SERVER) {
            let key = if self == Self::Opencode {
                "command"
            } else {
                "args"
            };
            let Some(words) = server.get_mut(key).filter(|_| mode.is_some()) else {
                return Ok(None);
            };
            let old: Vec<String> = serde_json::from_value(words.clone())?;
            *words = json!(with_mode(&old, mode));
            if *words == json!(old) {
                return Ok(None);
            }
        } else {
            servers.insert(SERVER.to_owned(), server);
        }
        Ok(Some(serde_json::to_string_pretty(&config)? + "\n"))
    }
}

/// A command line with `mode`, if there is one, in place of any that it has.
pub(super) fn with_mode(words: &[String], mode: Option<&str>) -> Vec<String> {
    const FLAG: &str = "--permissions";
    let mut words = words.to_vec();
    let Some(mode) = mode else { return words };
    words.retain(|word| !word.starts_with("--permissions="));
    match words.iter().position(|word| word == FLAG) {
        Some(at) if at + 1 < words.len() => words[at + 1] = mode.to_owned(),
        _ => words.extend([FLAG, mode].map(str::to_owned)),
    }
    words
}

/// Changes the one line, so that the operator's comments and layout stay.
fn codex_with_mode(text: &str, server: &toml::Value, mode: Option<&str>) -> Result<Option<String>> {
    let Some(args) = server.get("args").filter(|_| mode.is_some()) else {
        return Ok(None);
    };
    let old: Vec<String> = args.clone().try_into()?;
    let new = with_mode(&old, mode);
    if new == old {
        return Ok(None);
    }
    let [old, new] = [old, new].map(|words| format!("args = {}", toml::Value::from(words)));
    ensure!(
        text.matches(&old).count() == 1,
        "its server was edited by hand"
    );
    Ok(Some(text.replace(&old, &new)))
}
