//! Messages from an agent.

use serde_json::Value;

use super::conversations::opens_conversation;
use super::{Action, AgentId, Asked, Outcome, Purpose, Relay};
use crate::Ending;
use crate::rewrite;
use stockade_acp::schema::{ErrorCode, RawValue, RequestId};
use stockade_acp::wire::{Checked, Message, parse};
use stockade_acp::{Error, Result};

/// Reads a payload for the editor. It is written out again, so the editor's parser cannot see in it a repeated
/// key that ours passed over.
pub(super) fn scrubbed(raw: &RawValue) -> Result<Value> {
    let mut value = parse(raw.get()).map_err(|why| Error::Protocol(why.to_string()))?;
    rewrite::remove_editor_commands(&mut value);
    Ok(value)
}

/// Whether the method would have the editor touch the host's files or run a command.
pub(super) fn acts_on_host(method: &str) -> bool {
    let family = method.split('/').next().unwrap_or_default().trim();
    family.eq_ignore_ascii_case("fs") || family.eq_ignore_ascii_case("terminal")
}

impl Relay {
    /// Takes one frame from an agent. One that breaks the protocol or a limit ends that agent. Gives whether
    /// the agent is still worth reading.
    pub(crate) fn agent_sent(&mut self, agent: AgentId, frame: &[u8]) -> bool {
        if self.peers.contains_key(&agent)
            && let Err(why) = self.receive(agent, frame)
        {
            self.ended(agent, &why.to_string());
        }
        self.peers.contains_key(&agent)
    }

    fn receive(&mut self, agent: AgentId, frame: &[u8]) -> Result<()> {
        let checked = Checked::new(frame, &self.limits)?;
        let message = checked.map_or(Ok(Message::Stray), Checked::message)?;
        let weight = checked.map_or(0, Checked::weight);
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        match message {
            Message::Request { id, method, params } => {
                self.call(agent, id, &method, params, weight)
            }
            Message::Notification { method, params } => {
                self.notification(agent, &method, params, weight)
            }
            Message::Response {
                id: RequestId::Number(id),
                result,
            } if peer.sent.contains_key(&id) => {
                let (Ok(payload) | Err(payload)) = result;
                let mut payload = scrubbed(payload)?;
                peer.profile.redact(&mut payload);
                let outcome = if result.is_ok() {
                    Ok(payload)
                } else {
                    Err(payload)
                };
                let purpose = peer.sent.remove(&id).ok_or(Error::Closed)?.purpose;
                let waiting = purpose.asked().map(|asked| asked.id.clone());
                self.answered(agent, purpose, outcome).inspect_err(|why| {
                    let failure = Err(super::error(ErrorCode::InternalError, &why.to_string()));
                    if let Some(id) = &waiting {
                        self.answer_editor(id, &failure);
                    }
                })
            }
            Message::Response { .. } | Message::Stray => peer.strays.count(frame, &self.limits),
        }
    }

    /// On an error, the editor's request is still unanswered.
    fn answered(&mut self, agent: AgentId, purpose: Purpose, outcome: Outcome) -> Result<()> {
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        match purpose {
            Purpose::Editor(asked) => return self.answer_asked(agent, asked, outcome),
            Purpose::Setting(opening) => return self.setting_answered(agent, *opening, outcome),
            Purpose::Greeting => {
                let mut result = outcome
                    .map_err(|error| Error::Protocol(format!("initialize failed: {error}")))?;
                if result["protocolVersion"] != 1 {
                    return Err(Error::Version(result["protocolVersion"].to_string()));
                }
                // The sandbox shows one workspace.
                rewrite::remove(
                    &mut result,
                    "/agentCapabilities/sessionCapabilities",
                    "additionalDirectories",
                );
                peer.introduction = result;
                peer.is_greeting = false;
                self.actions
                    .push(Action::Greeted(peer.site.clone(), Ok(())));
                if let Some(login) = self.login.clone() {
                    self.ask_agent(agent, "authenticate", &login, Purpose::Login);
                    return Ok(());
                }
            }
            // If it failed, the agent says so again when the editor opens a conversation.
            Purpose::Login => {}
        }
        for message in peer.waiting.take().unwrap_or_default() {
            self.deliver(agent, message);
        }
        Ok(())
    }

    fn answer_asked(&mut self, agent: AgentId, asked: Asked, mut outcome: Outcome) -> Result<()> {
        let ending = match (asked.method.as_str(), &outcome) {
            ("session/prompt", Ok(result)) if result["stopReason"] == "end_turn" => {
                Some(Ending::Whole)
            }
            ("session/load", Ok(_)) => Some(Ending::Whole),
            ("session/prompt" | "session/load" | "session/close", _) => Some(Ending::Cut),
            // Other answers can come in the middle of a sentence.
            _ => None,
        };
        if let Some((session, ending)) = asked.session.as_ref().zip(ending) {
            self.finish_text(agent, session, ending)?;
        }
        if opens_conversation(&asked.method) {
            return self.opened(agent, asked, outcome);
        }
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        if let Ok(result) = &mut outcome {
            if let Some(mode) = rewrite::forbidden_mode(result, &peer.profile) {
                return Err(stockade_acp::wire::forbidden(&mode));
            }
            rewrite::hide_forbidden_modes(result, &peer.profile);
            match (asked.method.as_str(), &asked.session) {
                ("authenticate" | "logout", _) => self.login = asked.login,
                ("session/list", _) => {
                    rewrite::keep_listed_inside(result, peer.site.workspace(), &self.folders);
                    self.listed(agent, result);
                }
                ("session/close" | "session/delete", Some(session)) => {
                    self.close_conversation(session)
                }
                _ => {}
            }
        }
        if asked.method == "session/prompt" {
            self.turn_ended(agent);
        }
        self.answer_editor(&asked.id, &outcome);
        Ok(())
    }
}
