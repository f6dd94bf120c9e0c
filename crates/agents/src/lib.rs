//! What each vendor's coding agent needs, as one table of data.
//!
//! A [`Provider`] has an agent's variables, keys and login. A [`Preset`] starts its ACP adapter so that the workspace
//! cannot reconfigure it.
//!
//! ```
//! use stockade_agents::{Presets, Route};
//!
//! let presets = Presets::builtin().with_toml("version = 1\nagents.codex.command = ['/opt/codex-acp']")?;
//! let route = Route::new("OPENAI_API_KEY").base_url("http://127.0.0.1:8080").mcp_server("stockade");
//! let launch = presets.get("codex")?.launch(&route)?;
//! assert_eq!(launch.command(), ["/opt/codex-acp"]);
//! assert!(launch.needs_nesting());
//! let config = launch.session_config("/project");
//! # Ok::<(), stockade_agents::PresetError>(())
//! ```
//!
//! An operator's file of presets has `version = 1` and a table `[agents.NAME]` for each agent. One that names an existing agent changes
//! only the keys that it sets; tables are merged, and lists are replaced.
//!
//! | Key | Meaning |
//! |---|---|
//! | `command` | The program and its arguments. The only key that a new agent needs |
//! | `extends` | A preset to start from: a built-in one, or one from an earlier file |
//! | `install` | How to get the program, for the message when it is missing |
//! | `provider` | Whose key and environment it needs, by the names of [`Provider`] |
//! | `model` | The model when the operator names none |
//! | `mode`, `unrestricted_mode` | The mode to set; the agent's bypass mode, which is forbidden unless chosen |
//! | `forbidden_modes` | More modes that are forbidden unless the agent is unrestricted |
//! | `nested` | The agent builds its own sandbox, and runs commands in it without asking |
//! | `files` | Whether to offer it `fs/*`; true by default |
//! | `hide` | Workspace patterns that would reconfigure it |
//! | `instructions` | Workspace files to pass as text |
//! | `env`, `unrestricted_env` | Variables; those to put over them when unrestricted |
//! | `home` | Files for its home folder, by relative path |
//! | `meta` | The `_meta` of each conversation |
//! | `keys.VARIABLE` | A key that it can use, with the `vendor`, the default `base_url`, and an `api_path` that is added to a base URL that lacks it |
//!
//! `command`, `env` and `home` may hold `{{base_url}}`, `{{key_variable}}`, `{{model}}`, `{{mode}}`,
//! `{{mcp_server}}` and `{{vendor}}`. A line that needs a value which is not there is left out, and so is a variable
//! with no lines left. A preset never sees a key, only its variable's name.

#![forbid(unsafe_code)]

mod preset;
mod provider;
mod table;

pub use preset::{Launch, Preset, PresetError, Presets, Route};
pub use provider::Provider;
pub use table::HostFiles;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
