use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::schema::{
    HttpHeader, McpServer, McpServerHttp, SessionConfigOption, SessionConfigOptionValue, SessionId,
    SessionModeState,
};

/// How to open a conversation. Its `Debug` form leaves out the MCP servers and `_meta`, which hold tokens.
#[derive(Clone, Default, derive_more::Debug)]
#[must_use]
#[debug("SessionConfig {{ cwd: {cwd:?}, mode: {mode:?}, .. }}")]
pub struct SessionConfig {
    pub(super) cwd: PathBuf,
    pub(super) servers: Vec<McpServer>,
    /// The request's `_meta`.
    pub meta: Map<String, Value>,
    /// The mode to set before the first turn.
    pub mode: Option<String>,
    /// The modes in which no turn may start or go on, by the agent's own report, in any conversation.
    pub forbidden_modes: Vec<String>,
    /// The model to choose through the agent's config options. It is an error if the agent does not confirm it.
    pub model: Option<String>,
    /// The config options to set before the first turn, by id. It is an error if the agent does not confirm one.
    pub options: Vec<(String, SessionConfigOptionValue)>,
}

impl SessionConfig {
    /// A conversation about `cwd`, an absolute path as the agent sees it.
    pub fn new(cwd: impl Into<PathBuf>) -> Self {
        Self {
            cwd: cwd.into(),
            ..Self::default()
        }
    }

    /// Offers an MCP server. It is an error if the agent lacks its transport.
    pub fn mcp_server(mut self, server: McpServer) -> Self {
        self.servers.push(server);
        self
    }

    /// Offers an MCP server over HTTP, with headers such as `("Authorization", "Bearer ...")`.
    pub fn mcp_http(
        self,
        name: impl Into<String>,
        url: impl Into<String>,
        headers: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let headers = headers
            .into_iter()
            .map(|(name, value)| HttpHeader::new(name, value))
            .collect();
        self.mcp_server(McpServer::Http(
            McpServerHttp::new(name, url).headers(headers),
        ))
    }

    /// Sets the agent's mode before the first turn. If that fails, the connection ends with
    /// [`Error::Mode`](crate::Error::Mode).
    pub fn mode(mut self, mode: impl Into<String>) -> Self {
        self.mode = Some(mode.into());
        self
    }
}

/// An open conversation. Only a client makes one, and only once its mode is set.
#[derive(Debug, Clone)]
pub struct Session {
    pub(super) id: SessionId,
    pub(super) modes: Option<SessionModeState>,
    pub(super) options: Vec<SessionConfigOption>,
}

impl Session {
    /// The agent's id for it. Keep it to load the conversation later.
    pub fn id(&self) -> &SessionId {
        &self.id
    }

    /// The agent's config options, as of the last change that this client made.
    pub fn config_options(&self) -> &[SessionConfigOption] {
        &self.options
    }
}
