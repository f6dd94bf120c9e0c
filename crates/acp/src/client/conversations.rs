//! Opening conversations.

use serde_json::{Value, json};

use super::ops::{Mailbox, Ops, require};
use super::{Session, SessionConfig};
use crate::schema::{self, McpServer, SessionId};
use crate::{Error, Result};

impl<M: Mailbox> Ops<M> {
    pub(super) fn can_load(&self) -> bool {
        let offers = &self.agent.agent_capabilities;
        offers.load_session || offers.session_capabilities.resume.is_some()
    }

    /// Opens a new conversation, or the `earlier` one, with its history replayed if that is wanted and possible.
    pub(super) async fn open(
        &self,
        config: &SessionConfig,
        earlier: Option<(&SessionId, bool)>,
    ) -> Result<Session> {
        let offers = &self.agent.agent_capabilities;
        let mut params = self.session_params(config)?;
        for mode in &config.forbidden_modes {
            self.link().forbid_mode(mode);
        }
        let (id, modes, options) = if let Some((id, replay)) = earlier {
            require(self.can_load(), "loading an earlier conversation")?;
            let can_resume = offers.session_capabilities.resume.is_some();
            params["sessionId"] = json!(id);
            let method = if offers.load_session && (replay || !can_resume) {
                "session/load"
            } else {
                "session/resume"
            };
            let answer: schema::LoadSessionResponse = self.call(method, &params).await?;
            (id.clone(), answer.modes, answer.config_options)
        } else {
            let answer: schema::NewSessionResponse = self.call("session/new", &params).await?;
            (answer.session_id, answer.modes, answer.config_options)
        };
        let options = options.unwrap_or_default();
        let mut session = Session { id, modes, options };
        // A change of model can reset the mode, so the mode comes last.
        if let Some(model) = &config.model {
            self.set_model(&mut session, model).await?;
        }
        for (id, value) in &config.options {
            self.set_option(&mut session, id, value.clone()).await?;
        }
        if let Some(mode) = &config.mode {
            self.set_mode(&mut session, mode).await?;
        }
        self.check_mode(&session)?;
        Ok(session)
    }

    fn session_params(&self, config: &SessionConfig) -> Result<Value> {
        let offers = &self.agent.agent_capabilities;
        if !config.cwd.is_absolute() || config.cwd.to_str().is_none() {
            return Err(Error::Usage(format!(
                "ACP needs an absolute UTF-8 path, and {} is not one",
                config.cwd.display()
            )));
        }
        config.servers.iter().try_for_each(|server| match server {
            McpServer::Http(_) => require(offers.mcp_capabilities.http, "MCP servers over HTTP"),
            McpServer::Sse(_) => require(offers.mcp_capabilities.sse, "MCP servers over SSE"),
            _ => Ok(()),
        })?;
        let request = schema::NewSessionRequest::new(config.cwd.clone())
            .mcp_servers(config.servers.clone())
            .meta(Some(config.meta.clone()).filter(|meta| !meta.is_empty()));
        serde_json::to_value(request)
            .map_err(|error| Error::Usage(format!("cannot encode the conversation: {error}")))
    }
}
