//! Messages from the editor.

use std::path::Path;

use serde_json::{Value, json};

use super::conversations::{agent_side, opens_conversation};
use super::{Action, AgentId, Asked, FromEditor, Placement, Purpose, Relay, error};
use crate::{Site, rewrite};
use stockade_acp::schema::{ErrorCode, RequestId};
use stockade_acp::wire::{self, Checked, Message, parse};

type Place<'a> = &'a dyn Fn(&Path) -> Result<Placement, String>;

impl Relay {
    /// Takes one frame from the editor. `place` is called with the `cwd` of a request that has one, and its error
    /// goes to the editor.
    pub(crate) fn editor_sent(
        &mut self,
        frame: &[u8],
        place: impl Fn(&Path) -> Result<Placement, String>,
    ) {
        let value = |raw: &stockade_acp::schema::RawValue| {
            parse::<Value>(raw.get()).map_err(|why| why.to_string())
        };
        let message = Checked::new(frame, &self.limits)
            .and_then(|frame| frame.map_or(Ok(Message::Stray), Checked::message));
        let (id, method, params) = match message {
            Ok(Message::Request { id, method, params }) => (Some(id), method, params),
            Ok(Message::Notification { method, params }) => (None, method, params),
            Ok(Message::Response { id, result }) => {
                let unreadable = |why: String| error(ErrorCode::ParseError, &why);
                let outcome = match result {
                    Ok(result) => value(result).map_err(unreadable),
                    Err(failure) => Err(value(failure).unwrap_or_else(unreadable)),
                };
                return self.editor_answered(&id, outcome);
            }
            Ok(Message::Stray) => return self.refuse_frame("not JSON-RPC"),
            Err(why) => return self.refuse_frame(&why.to_string()),
        };
        let mut message = match value(params) {
            Ok(params) => FromEditor {
                id,
                method: method.into_owned(),
                params,
            },
            Err(why) => return self.refuse(id.as_ref(), error(ErrorCode::ParseError, &why)),
        };
        if message.method == "$/cancel_request" {
            return self.editor_cancelled(message.params);
        }
        match self.route(&mut message, &place) {
            Ok(agent) => self.deliver(agent, message),
            Err(refusal) => self.refuse(message.id.as_ref(), refusal),
        }
    }

    fn refuse_frame(&mut self, why: &str) {
        self.refuse(Some(&RequestId::Null), error(ErrorCode::ParseError, why));
    }

    fn refuse(&mut self, id: Option<&RequestId>, refusal: Value) {
        if let Some(id) = id {
            self.answer_editor(id, &Err(refusal));
        }
    }

    fn route(&mut self, message: &mut FromEditor, place: Place<'_>) -> Result<AgentId, Value> {
        let FromEditor { id, method, params } = message;
        if method == "initialize" {
            self.greeting.get_or_insert_with(|| params.clone());
        } else if self.greeting.is_none() {
            return Err(error(
                ErrorCode::InvalidRequest,
                "initialize must come first",
            ));
        }
        if opens_conversation(method) || method == "session/list" && params["cwd"].is_string() {
            let site = self
                .site(params, place)
                .map_err(|why| error(ErrorCode::InvalidParams, &why))?;
            return self.agent_for(site);
        }
        if let Some(session) = params["sessionId"].as_str()
            && let Some(owner) = self.owner(session, method, id.is_some())?
        {
            return Ok(owner);
        }
        match self.latest {
            Some(agent) => Ok(agent),
            None => self.agent_for(Site {
                workspace: self.fixed_workspace.clone(),
                ..Site::default()
            }),
        }
    }

    /// The agent for a message that names a conversation, or `None` if any agent will do.
    fn owner(
        &mut self,
        session: &str,
        method: &str,
        is_request: bool,
    ) -> Result<Option<AgentId>, Value> {
        let refuse = |why| Err(error(ErrorCode::InvalidParams, why));
        if let Some(conversation) = self.conversations.get(session) {
            self.latest = Some(conversation.agent);
            return Ok(self.latest);
        }
        let ended = "this conversation's agent has ended; load it again, or start a new one";
        if method == "session/prompt" {
            return refuse(ended);
        }
        if let Some(owner) = self.owners.children.get(session) {
            return Ok(Some(*owner));
        }
        let Some(workspace) = self.owners.stored.get(session) else {
            if method.starts_with("session/") && self.workspaces.len() > 1 {
                return refuse(
                    "nothing says which workspace this conversation belongs to; list that workspace's conversations, then try again",
                );
            }
            return Ok(None);
        };
        let site = Site {
            workspace: Some(workspace.clone()),
            ..Site::default()
        };
        match self.agents_where(|_, peer| peer.site.covers(&site)).first() {
            Some(running) => Ok(Some(*running)),
            None if is_request => self.agent_for(site).map(Some),
            None => refuse(ended),
        }
    }

    fn site(&mut self, params: &mut Value, place: Place<'_>) -> Result<Site, String> {
        let named = Path::new(params["cwd"].as_str().unwrap_or_default());
        if !named.is_absolute() {
            return Err("cwd must be an absolute path".into());
        }
        let Placement { workspace, cwd } = place(named)?;
        // An agent can make a link in its workspace, and have the editor name it by listing a conversation there.
        if let Some(left) = self
            .workspaces
            .iter()
            .find(|known| named.starts_with(known) && !cwd.starts_with(known))
        {
            return Err(format!(
                "{} leads out of the workspace {}; open its real path",
                named.display(),
                left.display()
            ));
        }
        let cwd = if cwd.starts_with(&workspace) {
            &cwd
        } else {
            &workspace
        };
        self.folders.insert(cwd.clone());
        let cwd = cwd
            .to_str()
            .ok_or_else(|| format!("ACP needs a UTF-8 path, and {} is not one", cwd.display()))?;
        rewrite::merge(params, json!({ "cwd": cwd }));
        let mut site = Site {
            workspace: Some(workspace),
            ..Site::default()
        };
        rewrite::mcp_servers(params, &mut site);
        Ok(site)
    }

    pub(super) fn deliver(&mut self, agent: AgentId, message: FromEditor) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return self.refuse(
                message.id.as_ref(),
                error(ErrorCode::InternalError, "the agent has ended"),
            );
        };
        if let Some(waiting) = &mut peer.waiting {
            return waiting.push(message);
        }
        let FromEditor {
            id,
            method,
            mut params,
        } = message;
        if method == "initialize" {
            let introduction = Ok(peer.introduction.clone());
            if let Some(id) = &id {
                self.answer_editor(id, &introduction);
            }
            return;
        }
        let session = params["sessionId"].as_str().map(str::to_owned);
        if let Err(refusal) = self.prepare(agent, &method, session.as_deref(), &mut params) {
            return self.refuse(id.as_ref(), refusal);
        }
        if let Some(session) = &session {
            let known = self.conversations.get(session);
            let id = known.map_or(agent_side(session), |conversation| &conversation.id);
            rewrite::merge(&mut params, json!({ "sessionId": id }));
        }
        let ended = session.clone().filter(|_| {
            matches!(
                &*method,
                "session/cancel" | "session/close" | "session/delete"
            )
        });
        if let Some(id) = id {
            let asked = Asked {
                id,
                method: method.clone(),
                session,
                login: (method == "authenticate").then(|| params.clone()),
                cancelled: false,
            };
            self.ask_agent(agent, &method, &params, Purpose::Editor(asked));
            self.show_notices(agent);
        } else {
            let frame = wire::relayed(None, &method, &params);
            self.actions.push(Action::ToAgent(agent, frame));
        }
        if let Some(session) = ended {
            self.cancel_turn(agent, &session);
        }
    }

    fn editor_cancelled(&mut self, mut params: Value) {
        let Ok(id) = serde_json::from_value::<RequestId>(params["requestId"].clone()) else {
            return;
        };
        for (&agent, peer) in &mut self.peers {
            let is_it = |message: &mut FromEditor| message.id.as_ref() == Some(&id);
            if peer
                .waiting
                .as_mut()
                .is_some_and(|waiting| waiting.extract_if(.., is_it).count() > 0)
            {
                return self.refuse(Some(&id), error(ErrorCode::RequestCancelled, "cancelled"));
            }
            let mut sent = peer.sent.iter();
            if let Some((ours, sent)) = sent
                .find(|(_, sent)| matches!(&sent.purpose, Purpose::Editor(asked) if asked.id == id))
            {
                rewrite::merge(&mut params, json!({ "requestId": ours }));
                let frame = wire::relayed(None, "$/cancel_request", &params);
                self.actions.push(Action::ToAgent(agent, frame));
                let turn = sent
                    .purpose
                    .asked()
                    .filter(|asked| asked.method == "session/prompt");
                if let Some(session) = turn.and_then(|turn| turn.session.clone()) {
                    self.cancel_turn(agent, &session);
                }
                return;
            }
        }
    }
}
