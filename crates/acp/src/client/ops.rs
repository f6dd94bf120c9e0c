//! Each operation of the protocol, as a future that waits in its driver's own way.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Session;
use super::link::{Link, Owner, Signal, Waiter};
use crate::connection::Ticket;
use crate::message::parse;
use crate::schema::{self, ContentBlock, InitializeResponse, StopReason};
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
        .or_else(|error| match result.get() {
            "null" => parse("{}").map_err(|_| error),
            _ => Err(error),
        })
        .map_err(|error| Error::Protocol(format!("the answer to {method} is malformed: {error}")))
}

pub(super) fn require(offered: bool, what: &str) -> Result<()> {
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

    pub(super) async fn command(&self, method: &str, params: &impl Serialize) -> Result<()> {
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
        let link = self.link();
        let (waiter, mut mailbox) = M::new();
        let request = schema::PromptRequest::new(session.id.clone(), blocks);
        let ticket = link.request(METHOD, &request, waiter)?;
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
        let offered = usable.join(", ");
        let what = format!("the login method `{method}`; it offers [{offered}]");
        require(usable.contains(&method), &what)?;
        let request = schema::AuthenticateRequest::new(method.to_owned());
        self.command("authenticate", &request).await
    }
}
