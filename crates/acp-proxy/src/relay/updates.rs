//! An agent's notifications, and the updates that the proxy adds.

use serde::Deserialize;
use serde_json::{Value, json};

use super::agent::{acts_on_host, scrubbed};
use super::conversations::{Stage, agent_side};
use super::screens::Output;
use super::task::Next;
use super::{Action, AgentId, Relay};
use crate::Ending;
use crate::rewrite;
use stockade_acp::schema::{RawValue, SessionNotification};
use stockade_acp::wire::forbidden;
use stockade_acp::wire::whole_or_size;
use stockade_acp::wire::{self, parse};
use stockade_acp::{Error, Result, safe_line};

const MAX_NOTICES: usize = 32;

/// The notices of the current turn.
#[derive(Default)]
pub(super) struct Notices {
    texts: Vec<String>,
    shown: usize,
}

/// Enough of an update to tell that no rule applies to it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    session_id: &'a str,
    #[serde(borrow)]
    update: Kind<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Kind<'a> {
    session_update: &'a str,
}

impl Relay {
    pub(super) fn notification(
        &mut self,
        agent: AgentId,
        method: &str,
        raw: &RawValue,
        weight: usize,
    ) -> Result<()> {
        let is_update = method == "session/update";
        let profile = self.peers.get(&agent).ok_or(Error::Closed)?.profile.clone();
        if is_update
            && profile.secrets.is_none()
            && let Ok(head) = parse::<Head<'_>>(raw.get())
            && matches!(
                head.update.session_update,
                "agent_message_chunk" | "agent_thought_chunk" | "user_message_chunk"
            )
            && self.is_known_as(agent, head.session_id)
        {
            return self.pass(head.session_id, wire::request(None, method, raw)?);
        }
        let mut params = scrubbed(raw)?;
        if method == "$/cancel_request" {
            self.agent_cancelled(agent, &params["requestId"]);
            return Ok(());
        }
        if acts_on_host(method) || !self.rename_session(agent, &mut params) {
            return Ok(());
        }
        let session = params["sessionId"].as_str().unwrap_or_default().to_owned();
        let known = self.conversations.get(&session);
        let is_known = known.is_some();
        let is_open = known.is_some_and(|known| matches!(known.stage, Stage::Open));
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        let mut late = Vec::new();
        if let Some(update) = params.get_mut("update").filter(|_| is_update) {
            // Until a conversation is open, its mode is about to be set, and the answer to the editor will have it.
            let about_modes = ["current_mode_update", "config_option_update"]
                .iter()
                .any(|kind| update["sessionUpdate"] == *kind);
            match rewrite::forbidden_mode(update, &peer.profile) {
                Some(mode) if is_open => return Err(forbidden(&mode)),
                Some(mode) if !is_known => {
                    peer.unclaimed.note(agent_side(&session), &mode)?;
                    peer.refuse_unclaimed_modes()?;
                }
                _ => {}
            }
            if about_modes && !is_open && peer.profile.config.mode.is_some() {
                return Ok(());
            }
            rewrite::hide_forbidden_modes(update, &peer.profile);
            if peer.profile.policy.is_some()
                && let Ok(note) = parse::<SessionNotification>(raw.get())
            {
                peer.tool_calls.observe(&note, weight);
            }
            let secrets = profile.secrets.as_ref();
            let ahead = secrets.map(|secrets| peer.streams.redact(&mut params, secrets));
            peer.screens.embed(&session, &mut params["update"]);
            // Outside a turn, no answer is coming that would end the text.
            if peer.asked().next().is_none() {
                late = peer.streams.pause();
            }
            self.pass_updates(ahead.unwrap_or_default())?;
        } else {
            profile.redact(&mut params);
        }
        self.pass(&session, wire::relayed(None, method, &params))?;
        self.pass_updates(late)
    }

    fn pass_updates(&mut self, updates: Vec<Value>) -> Result<()> {
        updates.iter().try_for_each(|params| {
            let session = params["sessionId"].as_str().unwrap_or_default();
            self.pass(session, wire::relayed(None, "session/update", params))
        })
    }

    /// Shows the ends of a conversation's texts, which were held back in case they began a secret. Those of
    /// subagents end with their agent's last turn.
    pub(super) fn finish_text(
        &mut self,
        agent: AgentId,
        session: &str,
        ending: Ending,
    ) -> Result<()> {
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        let is_last = peer.turns().next().is_none();
        let is_over = |id: &str| id == session || is_last && !self.conversations.contains_key(id);
        let rest = peer.streams.finish(is_over, ending);
        self.pass_updates(rest)
    }

    fn pass(&mut self, session: &str, frame: Vec<u8>) -> Result<()> {
        match self
            .conversations
            .get_mut(session)
            .map(|conversation| &mut conversation.stage)
        {
            Some(Stage::Pinning(held)) if held.len() + frame.len() > self.limits.frame => {
                return Err(Error::limit(
                    "bytes of updates before the mode was set",
                    self.limits.frame,
                ));
            }
            Some(Stage::Pinning(held)) => held.extend(frame),
            _ => self.actions.push(Action::ToEditor(frame)),
        }
        Ok(())
    }

    /// Has a job look at the running terminals that the editor shows. Call it a few times a second, while the editor keeps up.
    pub(crate) fn look_at_terminals(&mut self) {
        for agent in self.agents_where(|_, peer| !peer.screens.is_looking) {
            let Some(peer) = self.peers.get_mut(&agent) else {
                continue;
            };
            let (running, profile) = (peer.screens.running(), peer.profile.clone());
            if running.is_empty() {
                continue;
            }
            peer.screens.is_looking = true;
            self.start_job(agent, 0, false, move || {
                let running = running.into_iter();
                let outputs = running.map(|(id, it)| Output::of(id, &*it, &profile));
                Next::Looked(outputs.collect())
            });
        }
    }

    pub(super) fn show_output(&mut self, agent: AgentId, outputs: Vec<Output>) {
        let peer = self.peers.get_mut(&agent);
        let updates = peer.map(|peer| peer.screens.update(outputs));
        for params in updates.unwrap_or_default() {
            self.tell_editor("session/update", &params);
        }
    }

    /// Shows `text` in an agent's conversations, as [`Notifier::notify`](crate::Notifier::notify) says.
    pub(crate) fn notify(&mut self, agent: AgentId, text: &str) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        let text = safe_line(&whole_or_size(&peer.profile.redacted(text))).into_owned();
        let texts = &mut peer.notices.texts;
        if texts.len() < MAX_NOTICES && !texts.contains(&text) {
            texts.push(text);
            self.show_notices(agent);
        }
    }

    pub(super) fn show_notices(&mut self, agent: AgentId) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        let sessions: Vec<_> = peer
            .turns()
            .filter_map(|asked| asked.session.clone())
            .collect();
        if sessions.is_empty() {
            return;
        }
        let Notices { texts, shown } = &mut peer.notices;
        let text: String = texts[*shown..]
            .iter()
            .map(|text| format!("\n\n> stockade: {text}\n\n"))
            .collect();
        *shown = texts.len();
        let update = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } });
        for session in sessions.iter().filter(|_| !text.is_empty()) {
            self.tell_editor(
                "session/update",
                &json!({ "sessionId": session, "update": update }),
            );
        }
    }

    pub(super) fn turn_ended(&mut self, agent: AgentId) {
        if let Some(Notices { texts, shown }) =
            self.peers.get_mut(&agent).map(|peer| &mut peer.notices)
        {
            texts.drain(..std::mem::take(shown));
        }
    }
}
