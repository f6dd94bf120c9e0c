//! Each operation of the protocol, as a future that waits in its driver's own way.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::link::{Link, Owner, Signal, Waiter};
use super::{Session, SessionConfig};
use crate::connection::Ticket;
use crate::connection::modes::{choices, mode_selectors, selectors};
use crate::message::parse;
use crate::schema::{
    self, ContentBlock, InitializeResponse, McpServer, SessionConfigKind,
    SessionConfigOptionCategory, SessionConfigOptionValue, SessionId, StopReason,
};
use crate::{Error, Result};

/// Where a driver waits for the news of one request.
pub(super) trait Mailbox: Sized {
    fn new() -> (Waiter, Self);
    /// `None` when `patience` runs out.
    fn wait(&mut self, patience: Duration) -> impl Future<Output = Option<Signal>> + Send;
}

pub(super) struct Ops<M> {
    owner: Owner,
    pub(super) agent: InitializeResponse,
    mailbox: PhantomData<fn() -> M>,
}

/// Cancels a request that is given up, whether by a deadline or by a dropped future.
struct Open<'a>(&'a Link, Ticket);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.forget(self.1);
    }
}

fn decode<T: DeserializeOwned>(method: &str, result: &schema::RawValue) -> Result<T> {
    // Agents answer `null` where the schema has an empty object.
    parse(result.get())
        .or_else(|error| {
            if result.get() == "null" {
                parse("{}").map_err(|_| error)
            } else {
                Err(error)
            }
        })
        .map_err(|error| Error::Protocol(format!("the answer to {method} is malformed: {error}")))
}

fn require(offered: bool, what: &str) -> Result<()> {
    offered
        .then_some(())
        .ok_or_else(|| Error::Unsupported(what.to_owned()))
}

impl<M: Mailbox> Ops<M> {
    pub(super) async fn initialize(
        owner: Owner,
        info: schema::Implementation,
    ) -> Result<Arc<Self>> {
        let mut ops = Self {
            owner,
            agent: InitializeResponse::new(ProtocolVersion::V1),
            mailbox: PhantomData,
        };
        let booleans = schema::SessionConfigOptionsCapabilities::new()
            .boolean(schema::BooleanConfigOptionCapabilities::new());
        let capabilities = ops
            .link()
            .services
            .capabilities()
            .session(schema::ClientSessionCapabilities::new().config_options(booleans));
        let request = schema::InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(capabilities)
            .client_info(info);
        // The version decides the shape of everything else, so it is read first.
        let answer: Value = ops.call("initialize", &request).await?;
        if answer["protocolVersion"] != 1 {
            return Err(Error::Version(answer["protocolVersion"].to_string()));
        }
        ops.agent = InitializeResponse::deserialize(answer).map_err(|error| {
            Error::Protocol(format!("the answer to initialize is malformed: {error}"))
        })?;
        Ok(Arc::new(ops))
    }

    pub(super) fn link(&self) -> &Link {
        &self.owner.0
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T> {
        let (waiter, mut mailbox) = M::new();
        let _open = Open(self.link(), self.link().request(method, params, waiter)?);
        let after = self.link().limits.control;
        match mailbox.wait(after).await {
            Some(Signal::Reply(result)) => decode(method, &result?),
            Some(Signal::Cancelled) => Err(Error::Cancelled),
            None => Err(Error::Timeout {
                method: method.to_owned(),
                after,
            }),
        }
    }

    async fn command(&self, method: &str, params: &impl Serialize) -> Result<()> {
        self.call::<serde::de::IgnoredAny>(method, params)
            .await
            .map(drop)
    }

    pub(super) async fn prompt(
        &self,
        session: &Session,
        blocks: Vec<ContentBlock>,
    ) -> Result<schema::PromptResponse> {
        const METHOD: &str = "session/prompt";
        let takes = &self.agent.agent_capabilities.prompt_capabilities;
        blocks.iter().try_for_each(|block| match block {
            ContentBlock::Image(_) => require(takes.image, "images in a prompt"),
            ContentBlock::Audio(_) => require(takes.audio, "audio in a prompt"),
            ContentBlock::Resource(_) => {
                require(takes.embedded_context, "embedded resources in a prompt")
            }
            _ => Ok(()),
        })?;
        let (link, (waiter, mut mailbox)) = (self.link(), M::new());
        let ticket = link.request(
            METHOD,
            &schema::PromptRequest::new(session.id.clone(), blocks),
            waiter,
        )?;
        let _open = Open(link, ticket);
        let timed_out = match mailbox.wait(link.limits.turn).await {
            Some(Signal::Reply(result)) => return decode(METHOD, &result?),
            Some(Signal::Cancelled) => false,
            None => true,
        };
        link.cancel(ticket);
        let since = std::time::Instant::now();
        let ended = loop {
            match mailbox
                .wait(link.limits.grace.saturating_sub(since.elapsed()))
                .await
            {
                Some(Signal::Cancelled) => {}
                Some(Signal::Reply(result)) => {
                    break matches!(result, Ok(_) | Err(Error::Agent { .. }));
                }
                None => break false,
            }
        };
        if !ended {
            // The agent may still be working, so it gets no more files, terminals or permissions.
            link.fail(Error::Cancelled);
        }
        match (timed_out, ended) {
            (true, _) => Err(Error::Timeout {
                method: METHOD.to_owned(),
                after: link.limits.turn,
            }),
            (false, true) => Ok(schema::PromptResponse::new(StopReason::Cancelled)),
            (false, false) => Err(Error::Cancelled),
        }
    }

    pub(super) async fn authenticate(&self, method: &str) -> Result<()> {
        let usable: Vec<&str> = (self.agent.auth_methods.iter())
            .filter(|method| matches!(method, schema::AuthMethod::Agent(_)))
            .map(|method| &*method.id().0)
            .collect();
        require(
            usable.contains(&method),
            &format!(
                "the login method `{method}`; it offers [{}]",
                usable.join(", ")
            ),
        )?;
        self.command(
            "authenticate",
            &schema::AuthenticateRequest::new(method.to_owned()),
        )
        .await
    }

    pub(super) async fn logout(&self) -> Result<()> {
        require(
            self.agent.agent_capabilities.auth.logout.is_some(),
            "logging out",
        )?;
        self.command("logout", &json!({})).await
    }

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

    fn end_over_mode(&self, mode: &str, reason: String) -> Error {
        let error = Error::Mode {
            mode: mode.to_owned(),
            reason,
        };
        self.link().fail(error.clone());
        error
    }

    fn check_mode(&self, session: &Session) -> Result<()> {
        let selected = mode_selectors(&session.options).map(|(_, select)| &*select.current_value.0);
        let mut current =
            selected.chain(session.modes.iter().map(|modes| &*modes.current_mode_id.0));
        match current.find(|mode| self.link().forbids(mode)) {
            Some(mode) => {
                Err(self.end_over_mode(mode, "the agent is in it, and it is forbidden".into()))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn set_mode(&self, session: &mut Session, mode: &str) -> Result<()> {
        if self.link().forbids(mode) {
            return Err(self.end_over_mode(mode, "it is forbidden".into()));
        }
        let selector =
            mode_selectors(&session.options).find(|(_, select)| choices(select).contains(&mode));
        let listed = session
            .modes
            .iter()
            .flat_map(|modes| &modes.available_modes)
            .map(|mode| &*mode.id.0);
        let mut offered: Vec<&str> = listed.collect();
        let result = if let Some(id) = selector.map(|(id, _)| id.to_owned()) {
            self.change_option(session, &id, mode.into()).await
        } else if offered.contains(&mode) {
            let request = schema::SetSessionModeRequest::new(session.id.clone(), mode.to_owned());
            self.command("session/set_mode", &request).await
        } else {
            if offered.is_empty() {
                offered.extend(
                    mode_selectors(&session.options).flat_map(|(_, select)| choices(select)),
                );
            }
            Err(Error::Unsupported(format!(
                "it; it offers [{}]",
                offered.join(", ")
            )))
        };
        match result {
            Ok(()) => {
                session
                    .modes
                    .iter_mut()
                    .for_each(|modes| modes.current_mode_id = mode.to_owned().into());
                Ok(())
            }
            Err(error @ (Error::Cancelled | Error::Closed)) => {
                self.link().fail(error.clone());
                Err(error)
            }
            Err(error) => Err(self.end_over_mode(mode, format!("it could not be set: {error}"))),
        }
    }

    pub(super) async fn set_model(&self, session: &mut Session, model: &str) -> Result<()> {
        let selector = selectors(
            &session.options,
            SessionConfigOptionCategory::Model,
            "model",
        )
        .next();
        let id = selector
            .ok_or_else(|| Error::Unsupported("choosing a model through ACP".into()))?
            .0
            .to_owned();
        self.set_option(session, &id, model.into()).await
    }

    pub(super) async fn set_option(
        &self,
        session: &mut Session,
        id: &str,
        value: SessionConfigOptionValue,
    ) -> Result<()> {
        if let Some(mode) = value.as_value_id()
            && mode_selectors(&session.options).any(|(selector, _)| selector == id)
        {
            return self.set_mode(session, &mode.0).await;
        }
        self.change_option(session, id, value).await
    }

    async fn change_option(
        &self,
        session: &mut Session,
        id: &str,
        value: SessionConfigOptionValue,
    ) -> Result<()> {
        require(
            session.options.iter().any(|option| &*option.id.0 == id),
            &format!("the config option `{id}`"),
        )?;
        let request = schema::SetSessionConfigOptionRequest::new(
            session.id.clone(),
            id.to_owned(),
            value.clone(),
        );
        let answer: schema::SetSessionConfigOptionResponse =
            self.call("session/set_config_option", &request).await?;
        session.options = answer.config_options;
        let confirmed = session
            .options
            .iter()
            .filter(|option| &*option.id.0 == id)
            .any(|option| match &option.kind {
                SessionConfigKind::Select(select) => {
                    value.as_value_id() == Some(&select.current_value)
                }
                SessionConfigKind::Boolean(flag) => value.as_bool() == Some(flag.current_value),
                _ => false,
            });
        require(
            confirmed,
            &format!(
                "the value {} for `{id}`: it kept another",
                json!(value)["value"]
            ),
        )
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
            .open
            .release(|owner, _| *owner == session.id);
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

/// The standard methods have checks of their own, which a raw request would pass by.
pub(super) fn extension(method: &str) -> Result<&str> {
    if !method.starts_with('_') {
        return Err(Error::Usage(format!(
            "an extension's method starts with `_`, and `{method}` does not"
        )));
    }
    Ok(method)
}

/// Writes the methods that both clients have. `$run` turns an operation's future into its output.
macro_rules! client_methods {
    ($run:ident $(, $async:tt)?) => {
        /// What the agent said about itself: name, version, capabilities and login methods.
        pub fn agent(&self) -> &$crate::schema::InitializeResponse {
            &self.0.agent
        }

        /// Logs in by one of the agent's own methods. A method that would have the client run a command is refused.
        pub $($async)? fn authenticate(&self, method: &str) -> Result<()> {
            $run!(self.0.authenticate(method))
        }

        /// Ends the agent's login.
        pub $($async)? fn logout(&self) -> Result<()> {
            $run!(self.0.logout())
        }

        /// Opens a new conversation, and sets its model, options and mode.
        pub $($async)? fn open_session(&self, config: &SessionConfig) -> Result<Session> {
            $run!(self.0.open(config, None))
        }

        /// Whether the agent can reopen an earlier conversation.
        pub fn can_load_session(&self) -> bool {
            self.0.can_load()
        }

        /// Reopens a conversation and sets it up like a new one. Its history comes as updates, if the agent can
        /// replay it.
        pub $($async)? fn load_session(&self, id: &schema::SessionId, config: &SessionConfig) -> Result<Session> {
            $run!(self.0.open(config, Some((id, true))))
        }

        /// Like [`load_session`](Self::load_session), but without the replay if the agent can leave it out.
        pub $($async)? fn resume_session(&self, id: &schema::SessionId, config: &SessionConfig) -> Result<Session> {
            $run!(self.0.open(config, Some((id, false))))
        }

        /// One page of the agent's conversations.
        pub $($async)? fn list_sessions(&self, page: &schema::ListSessionsRequest) -> Result<schema::ListSessionsResponse> {
            $run!(self.0.list(page))
        }

        /// Cancels a conversation's turn, kills its terminals, and has the agent free it.
        pub $($async)? fn close_session(&self, session: Session) -> Result<()> {
            $run!(self.0.close(session))
        }

        /// Removes a conversation from the agent's history.
        pub $($async)? fn delete_session(&self, id: &schema::SessionId) -> Result<()> {
            $run!(self.0.delete(id))
        }

        /// Changes the agent's mode. If that fails, the connection ends with [`Error::Mode`].
        pub $($async)? fn set_mode(&self, session: &mut Session, mode: &str) -> Result<()> {
            $run!(self.0.set_mode(session, mode))
        }

        /// Changes the model, and checks that the agent confirms it.
        pub $($async)? fn set_model(&self, session: &mut Session, model: &str) -> Result<()> {
            $run!(self.0.set_model(session, model))
        }

        /// Changes a config option, and checks that the agent confirms it.
        pub $($async)? fn set_option(
            &self,
            session: &mut Session,
            id: &str,
            value: impl Into<schema::SessionConfigOptionValue>,
        ) -> Result<()> {
            $run!(self.0.set_option(session, id, value.into()))
        }

        /// Runs one turn. A turn that was cancelled gives `StopReason::Cancelled`, whatever the agent claims.
        ///
        /// # Errors
        /// Past [`Limits::turn`](crate::Limits::turn) the turn is cancelled and this gives [`Error::Timeout`]. If a
        /// cancelled turn outlasts [`Limits::grace`](crate::Limits::grace), the connection ends. Ending the agent's
        /// process is up to you.
        pub $($async)? fn prompt(&self, session: &Session, text: impl Into<String>) -> Result<schema::StopReason> {
            let block = schema::ContentBlock::Text(schema::TextContent::new(text));
            Ok($run!(self.0.prompt(session, vec![block]))?.stop_reason)
        }

        /// Like [`prompt`](Self::prompt), with any content that the agent takes, and the whole answer.
        pub $($async)? fn prompt_blocks(
            &self,
            session: &Session,
            blocks: Vec<schema::ContentBlock>,
        ) -> Result<schema::PromptResponse> {
            $run!(self.0.prompt(session, blocks))
        }

        /// Cancels the turn that is running in `session`, if there is one, and returns at once.
        pub fn cancel(&self, session: &Session) {
            self.0.link().cancel_turn(session.id());
        }

        /// Calls an extension's method, whose name starts with `_`.
        pub $($async)? fn request(&self, method: &str, params: &serde_json::Value) -> Result<serde_json::Value> {
            $run!(self.0.call(super::ops::extension(method)?, params))
        }

        /// Sends an extension's notification, whose name starts with `_`.
        pub fn notify(&self, method: &str, params: &serde_json::Value) -> Result<()> {
            self.0.link().notify(super::ops::extension(method)?, params)
        }

        /// Closes the agent's input, kills its terminals and fails open requests. Dropping the last clone does too.
        pub fn close(&self) {
            self.0.link().fail(Error::Closed);
        }
    };
}
pub(super) use client_methods;
