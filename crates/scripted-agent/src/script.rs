use std::path::PathBuf;

use agent_client_protocol_schema::v1::StopReason;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a scripted agent offers and does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Script {
    /// The steps. A turn runs up to the next [`Step::Stop`] or the end, and the next turn goes on from there.
    pub steps: Vec<Step>,
    /// The steps to run in their place once a conversation has been loaded or resumed.
    pub after_load: Option<Vec<Step>>,
    /// The modes on offer; it starts in the first. By default, `default` alone.
    pub modes: Vec<String>,
    /// Members to put over those of the usual result, by the request's method. With the member `error`, that is the
    /// error to answer with.
    pub answers: serde_json::Map<String, Value>,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            steps: Vec::new(),
            after_load: None,
            modes: vec!["default".into()],
            answers: serde_json::Map::new(),
        }
    }
}

impl Script {
    /// A script of these steps.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            ..Self::default()
        }
    }
}

/// One thing that a scripted agent does. Relative paths start at the conversation's `cwd`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Step {
    /// Sends a piece of its message.
    Say(String),
    /// Sends this as a `session/update`.
    Update(Value),
    /// Writes a file itself, with its folders.
    Write {
        /// The file.
        path: PathBuf,
        /// Its new text.
        content: String,
    },
    /// Reads a file itself. The result is the text.
    Read(PathBuf),
    /// Runs a program itself. The result has `status`, `stdout` and `stderr`; it fails unless the status is 0.
    Run(Vec<String>),
    /// Asks the client to write a file.
    FsWrite {
        /// The file.
        path: PathBuf,
        /// Its new text.
        content: String,
    },
    /// Asks the client for a file. The result is the client's.
    FsRead(PathBuf),
    /// Runs a program through the client's `terminal/*`, to its end. The result is that of `terminal/output`.
    Terminal(Vec<String>),
    /// Asks permission for a tool call with these fields (`title`, `kind`, `locations` and so on). It fails unless
    /// the client allows it.
    Permission(Value),
    /// Asks permission for a tool of an MCP server, then calls it over HTTP with the headers that it was given.
    /// The result is the tool's.
    Mcp {
        /// The server's name. By default, the first one over HTTP.
        #[serde(default)]
        server: Option<String>,
        /// The tool's name.
        tool: String,
        /// Its arguments.
        arguments: Value,
    },
    /// Sends any request, with `sessionId` added if it has none. The result is the client's.
    Request {
        /// The method.
        method: String,
        /// Its parameters.
        params: Value,
    },
    /// The result is the parameters of the client's last request with this method.
    Received(String),
    /// Writes this text to the connection as it is.
    Raw(String),
    /// Writes these bytes to the connection as they are.
    Bytes(Vec<u8>),
    /// Writes this text to the connection again and again, until that fails.
    Flood(String),
    /// Waits this many milliseconds.
    Sleep(u64),
    /// Waits until the turn is cancelled, and ends it.
    Hang,
    /// Never reads or answers again.
    Freeze,
    /// Ends the turn for this reason.
    Stop(StopReason),
    /// Ends the turn with this JSON-RPC error.
    Fail(Value),
    /// Stops serving, with this exit status.
    Exit(u8),
}

impl Step {
    /// [`Step::Say`].
    pub fn say(text: impl Into<String>) -> Self {
        Self::Say(text.into())
    }

    /// [`Step::Write`].
    pub fn write(path: impl Into<PathBuf>, content: impl Into<String>) -> Self {
        Self::Write {
            path: path.into(),
            content: content.into(),
        }
    }

    /// [`Step::Run`].
    pub fn run(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Run(argv.into_iter().map(Into::into).collect())
    }

    /// [`Step::Permission`], for a call of this `kind` (`edit`, `execute` and so on).
    pub fn permission(kind: &str, title: &str) -> Self {
        Self::Permission(json!({ "kind": kind, "title": title }))
    }

    /// [`Step::Mcp`], on the first server over HTTP.
    pub fn mcp(tool: impl Into<String>, arguments: Value) -> Self {
        Self::Mcp {
            server: None,
            tool: tool.into(),
            arguments,
        }
    }
}
