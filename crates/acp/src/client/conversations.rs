//! Opening, listing and closing conversations.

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
        config
            .forbidden_modes
            .iter()
            .for_each(|mode| self.link().forbid_mode(mode));
        let mut session = if let Some((id, replay)) = earlier {
            require(self.can_load(), "loading an earlier conversation")?;
            let load =
                offers.load_session && (replay || offers.session_capabilities.resume.is_none());
            params["sessionId"] = json!(id);
            let method = if load {
                "session/load"
            } else {
                "session/resume"
            };
            let answer: schema::LoadSessionResponse = self.call(method, &params).await?;
            Session {
                id: id.clone(),
                modes: answer.modes,
                options: answer.config_options.unwrap_or_default(),
            }
        } else {
            let answer: schema::NewSessionResponse = self.call("session/new", &params).await?;
            Session {
                id: answer.session_id,
                modes: answer.modes,
                options: answer.config_options.unwrap_or_default(),
            }
        };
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
        let mut folders = std::iter::once(&config.cwd).chain(&config.directories);
        if let Some(path) = folders.find(|path| !path.is_absolute() || path.to_str().is_none()) {
            return Err(Error::Usage(format!(
                "ACP needs an absolute UTF-8 path, and {} is not one",
                path.display()
            )));
        }
        let takes_folders = offers.session_capabilities.additional_directories.is_some();
        require(
            config.directories.is_empty() || takes_folders,
            "additional directories",
        )?;
        config.servers.iter().try_for_each(|server| match server {
            McpServer::Http(_) => require(offers.mcp_capabilities.http, "MCP servers over HTTP"),
            McpServer::Sse(_) => require(offers.mcp_capabilities.sse, "MCP servers over SSE"),
            _ => Ok(()),
        })?;
        let request = schema::NewSessionRequest::new(config.cwd.clone())
            .additional_directories(config.directories.clone())
            .mcp_servers(config.servers.clone())
            .meta(Some(config.meta.clone()).filter(|meta| !meta.is_empty()));
        serde_json::to_value(request)
            .map_err(|error| Error::Usage(format!("cannot encode the conversation: {error}")))
    }

    pub(super) async fn list(
        &self,
        request: &schema::ListSessionsRequest,
    ) -> Result<schema::ListSessionsResponse> {
        require(
            self.agent
                .agent_capabilities
                .session_capabilities
                .list
                .is_some(),
            "listing conversations",
        )?;
        self.call("session/list", request).await
    }

    pub(super) async fn close(&self, session: Session) -> Result<()> {
        self.link().cancel_turn(&session.id);
        self.link()
            .services
            .release_terminals(|owner, _| *owner == session.id);
        require(
            self.agent
                .agent_capabilities
                .session_capabilities
                .close
                .is_some(),
            "closing a conversation",
        )?;
        self.command(
            "session/close",
            &schema::CloseSessionRequest::new(session.id),
        )
        .await
    }

    pub(super) async fn delete(&self, id: &SessionId) -> Result<()> {
        require(
            self.agent
                .agent_capabilities
                .session_capabilities
                .delete
                .is_some(),
            "deleting a conversation",
        )?;
        self.command(
            "session/delete",
            &schema::DeleteSessionRequest::new(id.clone()),
        )
        .await
    }
}
