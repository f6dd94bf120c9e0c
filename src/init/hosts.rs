//! Each host agent's own file of MCP servers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_agents::{HostFiles, Provider};
use toml::Spanned;

pub(super) const SERVER: &str = "stockade-missions";
/// Codex ends a call after a minute and Gemini after ten, whatever progress it reports.
const CALL_SECONDS: u64 = 24 * 60 * 60;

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

    /// The file with our server added and all else as it was; `None` if nothing is missing. A server that is there
    /// already gets the `mode` of permissions too, and the `variables` that it lacks.
    pub(super) fn with_server(
        self,
        text: &str,
        command: &[String],
        mode: Option<&str>,
        variables: &BTreeSet<String>,
    ) -> Result<Option<String>> {
        let (program, args) = (&command[0], &command[1..]);
        let (key, words, new) = match self {
            Self::Codex => {
                let edited = codex_with_server(text, command, mode, variables)?;
                return Ok(Some(edited).filter(|edited| edited != text));
            }
            Self::Opencode => (
                "mcp",
                "command",
                json!({"type": "local", "command": command}),
            ),
            Self::Claude | Self::Gemini => (
                "mcpServers",
                "args",
                json!({"command": program, "args": args}),
            ),
        };
        let text = text.trim_start_matches('\u{feff}');
        let mut config: Value = if text.trim().is_empty() {
            json!({})
        } else {
            serde_json::from_str(text).context("it is not plain JSON")?
        };
        let before = config.clone();
        let servers = config
            .as_object_mut()
            .and_then(|config| config.entry(key).or_insert(json!({})).as_object_mut());
        let servers = servers.with_context(|| format!("its `{key}` is not an object"))?;
        let server = servers.entry(SERVER).or_insert(new).as_object_mut();
        let server = server.with_context(|| format!("its `{SERVER}` is not an object"))?;
        if let Some(words) = server.get_mut(words).filter(|_| mode.is_some()) {
            let old: Vec<String> = serde_json::from_value(words.clone())?;
            *words = json!(with_mode(&old, mode));
        }
        if self == Self::Gemini {
            server
                .entry("timeout")
                .or_insert(json!(CALL_SECONDS * 1000));
            // Gemini keeps from a server whatever looks like a credential, unless its entry names that.
            let env = server.entry("env").or_insert(json!({})).as_object_mut();
            let env = env.context("its server's `env` is not an object")?;
            for name in variables {
                env.entry(name).or_insert(json!(format!("${{{name}:-}}")));
            }
        }
        let text = serde_json::to_string_pretty(&config)? + "\n";
        Ok((config != before).then_some(text))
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

#[derive(Deserialize)]
struct CodexConfig {
    #[serde(default)]
    mcp_servers: BTreeMap<String, CodexServer>,
}

#[derive(Deserialize)]
struct CodexServer {
    args: Option<Spanned<Vec<String>>>,
    env_vars: Option<Spanned<Vec<toml::Value>>>,
}

/// Changes single values, so that the operator's comments and layout stay.
fn codex_with_server(
    text: &str,
    command: &[String],
    mode: Option<&str>,
    variables: &BTreeSet<String>,
) -> Result<String> {
    let parse = |text: &str| toml::from_str::<CodexConfig>(text).ok();
    let mut text = text.to_owned();
    let servers = parse(&text).context("it is not TOML")?.mcp_servers;
    if !servers.contains_key(SERVER) {
        text += &format!(
            "{}[mcp_servers.{SERVER}]\ncommand = {}\nargs = {}\ntool_timeout_sec = {CALL_SECONDS}\nenv_vars = []\n",
            if text.is_empty() { "" } else { "\n" },
            toml::Value::from(&*command[0]),
            toml::Value::from(command[1..].to_vec()),
        );
    }
    let server = |text: &str| {
        let server = parse(text).and_then(|mut it| it.mcp_servers.remove(SERVER));
        server.context("its `mcp_servers` cannot be added to")
    };
    if let Some(args) = server(&text)?.args {
        let new = with_mode(args.get_ref(), mode);
        if new != *args.get_ref() {
            text.replace_range(args.span(), &toml::Value::from(new).to_string());
        }
    }
    // Codex passes a server only the variables that are named. An entry without that list was written by hand.
    if let Some(listed) = server(&text)?.env_vars {
        let old = listed.get_ref();
        let wanted = variables.iter().map(|name| toml::Value::from(&**name));
        let missing = String::from_iter(
            wanted
                .filter(|it| !old.contains(it))
                .map(|it| format!("\n  {it},")),
        );
        let end = if old.is_empty() { "\n" } else { "" };
        if !missing.is_empty() {
            text.insert_str(listed.span().start + 1, &(missing + end));
        }
    }
    server(&text)?;
    Ok(text)
}
