//! Opening conversations, with their settings pinned, and keeping each to its agent.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::{Action, AgentId, Asked, Outcome, Peer, Purpose, Relay, error};
use crate::rewrite::{self, merge, selector};
use stockade_acp::schema::ErrorCode;
use stockade_acp::wire::MAX_ID;
use stockade_acp::wire::forbidden;
use stockade_acp::{Error, Result};

/// Marks an id that was changed because another agent had given out the same one.
pub(super) const ALIAS: &str = "~stockade-";

pub(super) struct Conversation {
    pub(super) agent: AgentId,
    /// The agent's id for it.
    pub(super) id: String,
    pub(super) stage: Stage,
    mode_selector: Option<Value>,
    needs_instructions: bool,
}

pub(super) enum Stage {
    /// The agent is replaying it.
    Loading,
    /// The editor has not heard of it yet, and would drop these updates.
    Pinning(Vec<u8>),
    Open,
}

/// A conversation that the agent has opened, and whose settings are being made.
pub(super) struct Opening {
    pub(super) asked: Asked,
    session: String,
    result: Value,
    /// The first is the one that the agent is being asked for.
    settings: VecDeque<Setting>,
}

enum Setting {
    Model(String),
    Option(String, Value),
    Mode(String),
}

pub(super) fn opens_conversation(method: &str) -> bool {
    matches!(
        method,
        "session/new" | "session/load" | "session/resume" | "session/fork"
    )
}

fn reopens(method: &str) -> bool {
    matches!(method, "session/load" | "session/resume")
}

pub(super) fn agent_side(id: &str) -> &str {
    id.rsplit_once(ALIAS).map_or(id, |(id, _)| id)
}

impl Peer {
    /// Fails if a conversation that the editor never opened, which is a subagent's, is in a forbidden mode.
    pub(super) fn refuse_unclaimed_modes(&self) -> Result<()> {
        let names_one = |method| opens_conversation(method) && !reopens(method);
        if self.asked().any(|asked| names_one(&asked.method)) {
            return Ok(());
        }
        self.unclaimed.refuse()
    }
}

impl Relay {
    /// Applies the profile to a message of the editor's.
    pub(super) fn prepare(
        &mut self,
        agent: AgentId,
        method: &str,
        session: Option<&str>,
        params: &mut Value,
    ) -> Result<(), Value> {
        let profile = self
            .peers
            .get(&agent)
            .map(|peer| peer.profile.clone())
            .unwrap_or_default();
        if opens_conversation(method) && !profile.config.meta.is_empty() {
            merge(params, json!({ "_meta": profile.config.meta }));
        }
        rewrite::remove_closed_servers(params, &profile);
        if let Some(session) = session.filter(|_| reopens(method)) {
            self.register(agent, session, agent_side(session), Stage::Loading);
        }
        let conversation = session.and_then(|session| self.conversations.get_mut(session));
        let selector = conversation
            .as_ref()
            .and_then(|conversation| conversation.mode_selector.as_ref());
        let mode = match method {
            "session/set_mode" => params["modeId"].as_str(),
            "session/set_config_option" if selector.is_none_or(|id| *id == params["configId"]) => {
                params["value"].as_str()
            }
            _ => None,
        };
        // Without a selector, an option's value may as well be a model's name.
        let is_mode =
            method == "session/set_mode" || selector.is_some() || params["configId"] == "mode";
        if let Some(mode) = mode.filter(|mode| profile.forbids_by_name(mode)) {
            let why = format!(
                "the mode `{mode}` bypasses approvals, and the operator has not made this agent unrestricted"
            );
            return Err(error(ErrorCode::InvalidParams, &why));
        }
        if let Some(mode) = mode.filter(|mode| is_mode && profile.forbids(mode)) {
            let why = format!(
                "in the mode `{mode}` the agent may stop asking, which would turn off the operator's permission settings"
            );
            return Err(error(ErrorCode::InvalidParams, &why));
        }
        let Some(conversation) = conversation.filter(|_| method == "session/prompt") else {
            return Ok(());
        };
        if !matches!(conversation.stage, Stage::Open) {
            return Err(error(
                ErrorCode::InvalidRequest,
                "this conversation is not open yet",
            ));
        }
        let is_command = params["prompt"][0]["text"]
            .as_str()
            .is_some_and(|text| text.starts_with('/'));
        if let Some(Value::Array(blocks)) = params.get_mut("prompt")
            && !is_command
            && std::mem::take(&mut conversation.needs_instructions)
            && !profile.instructions.is_empty()
        {
            blocks.push(json!({ "type": "text", "text": profile.instructions }));
        }
        Ok(())
    }

    fn register(&mut self, agent: AgentId, session: &str, id: &str, stage: Stage) {
        let conversation = Conversation {
            agent,
            id: id.to_owned(),
            stage,
            mode_selector: None,
            needs_instructions: false,
        };
        self.owners.children.remove(session);
        self.conversations.insert(session.to_owned(), conversation);
    }

    pub(super) fn opened(&mut self, agent: AgentId, asked: Asked, outcome: Outcome) -> Result<()> {
        let reopened = asked.session.clone().filter(|_| reopens(&asked.method));
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        let Ok(mut result) = outcome else {
            peer.unclaimed.forget();
            if let Some(session) = &reopened {
                self.close_conversation(session);
            }
            self.answer_editor(&asked.id, &outcome);
            return Ok(());
        };
        peer.unclaimed
            .claim(result["sessionId"].as_str().unwrap_or_default());
        peer.refuse_unclaimed_modes()?;
        let (session, id) = if let Some(session) = reopened {
            (session.clone(), agent_side(&session).to_owned())
        } else {
            let id = result["sessionId"]
                .as_str()
                .filter(|id| id.len() <= MAX_ID)
                .map(str::to_owned);
            let id = id.ok_or_else(|| {
                Error::Protocol(format!(
                    "the answer to {} has no usable sessionId",
                    asked.method
                ))
            })?;
            let mut session = self.free_name(agent, &id);
            while self.conversations.contains_key(&session) {
                session = format!("{id}{ALIAS}{}", self.next_serial());
            }
            merge(&mut result, json!({ "sessionId": session }));
            (session, id)
        };
        self.register(agent, &session, &id, Stage::Pinning(Vec::new()));
        let config = &self.peers.get(&agent).ok_or(Error::Closed)?.profile.config;
        let mut settings = VecDeque::from_iter(config.model.clone().map(Setting::Model));
        for (id, value) in &config.options {
            settings.push_back(Setting::Option(id.clone(), json!(value)));
        }
        settings.extend(config.mode.clone().map(Setting::Mode));
        let opening = Opening {
            asked,
            session,
            result,
            settings,
        };
        self.pin(agent, opening)
    }

    /// Makes the next setting, or with none left, tells the editor of the conversation.
    fn pin(&mut self, agent: AgentId, mut opening: Opening) -> Result<()> {
        let profile = &self.peers.get(&agent).ok_or(Error::Closed)?.profile;
        let conversation = self
            .conversations
            .get_mut(&opening.session)
            .ok_or(Error::Closed)?;
        if let Some(setting) = opening.settings.front() {
            let (method, mut params) = setting.request(&opening.result)?;
            merge(&mut params, json!({ "sessionId": conversation.id }));
            self.ask_agent(agent, method, &params, Purpose::Setting(Box::new(opening)));
            return Ok(());
        }
        if let Some(mode) = rewrite::forbidden_mode(&opening.result, profile) {
            return Err(forbidden(&mode));
        }
        rewrite::hide_forbidden_modes(&mut opening.result, profile);
        conversation.mode_selector =
            selector(&opening.result, "mode").map(|option| option["id"].clone());
        conversation.needs_instructions = opening.asked.method == "session/new";
        let stage = std::mem::replace(&mut conversation.stage, Stage::Open);
        self.answer_editor(&opening.asked.id, &Ok(opening.result));
        if let Stage::Pinning(held) = stage
            && !held.is_empty()
        {
            self.actions.push(Action::ToEditor(held));
        }
        Ok(())
    }

    pub(super) fn setting_answered(
        &mut self,
        agent: AgentId,
        mut opening: Opening,
        outcome: Outcome,
    ) -> Result<()> {
        let setting = opening.settings.pop_front().ok_or(Error::Closed)?;
        let (method, params) = setting.request(&opening.result)?;
        let answer = outcome.map_err(|error| setting.failed(&error.to_string()))?;
        if method == "session/set_config_option" {
            let mut options = rewrite::items(&answer["configOptions"]);
            if !options.any(|option| {
                option["id"] == params["configId"] && option["currentValue"] == params["value"]
            }) {
                return Err(setting.failed("the agent kept another value"));
            }
            merge(
                &mut opening.result,
                json!({ "configOptions": answer["configOptions"] }),
            );
        }
        if let (Setting::Mode(mode), Some(current)) =
            (&setting, opening.result.pointer_mut("/modes/currentModeId"))
        {
            *current = json!(mode);
        }
        self.pin(agent, opening)
    }

    pub(super) fn close_conversation(&mut self, session: &str) {
        let Some(Conversation { agent, id, .. }) = self.conversations.remove(session) else {
            return;
        };
        let Some(peer) = self.peers.get(&agent) else {
            return;
        };
        self.owners.store(session, peer.site.workspace());
        let profile = peer.profile.clone();
        self.start_chore(agent, move || {
            profile
                .services
                .release_terminals(|owner, _| *owner.0 == *id)
        });
    }
}

impl Setting {
    /// The request that makes it, given what the conversation offers.
    fn request(&self, offered: &Value) -> Result<(&'static str, Value)> {
        let select = |option: &Value, value| {
            (
                "session/set_config_option",
                json!({ "configId": option["id"], "value": value }),
            )
        };
        let mut modes = rewrite::items(&offered["modes"]["availableModes"]);
        let request = match self {
            Self::Model(model) => selector(offered, "model").map(|option| select(option, model)),
            Self::Option(id, value) => {
                let mut params = json!({ "configId": id });
                merge(&mut params, value.clone());
                Some(("session/set_config_option", params))
            }
            Self::Mode(mode) => selector(offered, "mode")
                .map(|option| select(option, mode))
                .or_else(|| {
                    modes
                        .any(|known| known["id"] == **mode)
                        .then(|| ("session/set_mode", json!({ "modeId": mode })))
                }),
        };
        request.ok_or_else(|| self.failed("the agent does not offer it"))
    }

    fn failed(&self, why: &str) -> Error {
        match self {
            Self::Mode(mode) => Error::Mode {
                mode: mode.clone(),
                reason: format!("it could not be set: {why}"),
            },
            Self::Model(model) => Error::Unsupported(format!("the model `{model}`: {why}")),
            Self::Option(id, _) => {
                Error::Unsupported(format!("the value for the config option `{id}`: {why}"))
            }
        }
    }
}
