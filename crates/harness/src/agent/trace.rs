//! What an agent said and did, held in memory until all of the turn's secrets are known.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};
use stockade_acp::schema::{ContentBlock, ContentChunk, SessionUpdate, ToolCall, ToolCallId};
use stockade_acp_proxy::{Ending, MessageRedactor, Said};
use stockade_envguard::Redactor;

use crate::redaction::{Shape, scrubbed};

const MAX_BYTES: usize = 64 << 20;

/// One line of a trace. Its text is redacted, and a call is in its last state.
#[derive(Debug, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "kebab-case")]
enum Event<'a> {
    Message(String),
    Thought(String),
    ToolCall(&'a ToolCall),
}

/// The updates of one turn, not yet redacted: chunks of text, and one `ToolCall` for each call.
#[derive(Debug, Default)]
pub(super) struct Trace {
    pub(super) updates: Vec<SessionUpdate>,
    calls: HashMap<ToolCallId, usize>,
    bytes: usize,
}

impl Trace {
    pub(super) fn add(&mut self, update: &SessionUpdate) {
        use SessionUpdate::{AgentMessageChunk, AgentThoughtChunk};
        if self.is_truncated() {
            return;
        }
        self.bytes +=
            size_of::<ToolCall>() + serde_json::to_vec(update).map_or(0, |json| json.len());
        if self.is_truncated() {
            return;
        }
        let is_joined = match (update, self.updates.last_mut()) {
            (AgentMessageChunk(next), Some(AgentMessageChunk(last)))
            | (AgentThoughtChunk(next), Some(AgentThoughtChunk(last))) => join(last, next),
            _ => false,
        };
        match update {
            AgentMessageChunk(_) | AgentThoughtChunk(_) if !is_joined => {
                self.updates.push(update.clone())
            }
            SessionUpdate::ToolCall(call) => {
                self.calls.remove(&call.tool_call_id);
                self.change(&call.tool_call_id, |kept| kept.clone_from(call));
            }
            SessionUpdate::ToolCallUpdate(update) => self.change(&update.tool_call_id, |kept| {
                kept.update(update.fields.clone())
            }),
            _ => {}
        }
    }

    fn is_truncated(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// How its text ends, in a turn that ended so.
    pub(super) fn ending(&self, turn: Ending) -> Ending {
        if self.is_truncated() {
            Ending::Cut
        } else {
            turn
        }
    }

    fn change(&mut self, id: &ToolCallId, change: impl FnOnce(&mut ToolCall)) {
        let index = *self.calls.entry(id.clone()).or_insert_with(|| {
            self.updates
                .push(SessionUpdate::ToolCall(ToolCall::new(id.clone(), "")));
            self.updates.len() - 1
        });
        if let SessionUpdate::ToolCall(call) = &mut self.updates[index] {
            change(call);
            // Agents stream a command's output through this, in pieces.
            call.meta = None;
        }
    }

    /// One value for each event, fit to keep.
    pub(super) fn redacted(&self, secrets: &Redactor, turn: Ending) -> Vec<Value> {
        let mut messages = MessageRedactor::new(secrets.clone());
        let mut events = Vec::new();
        for update in &self.updates {
            if let SessionUpdate::ToolCall(call) = update {
                append(&mut events, messages.pause());
                events.push(Event::ToolCall(call));
            } else {
                append(&mut events, messages.push(update));
            }
        }
        append(&mut events, messages.finish(self.ending(turn)));
        let truncated = self
            .is_truncated()
            .then(|| json!({"type": "truncated", "data": "the rest is over 64 MiB"}));
        // Text again too: the end of one message and the start of the next are now one string.
        let redact = |mut event: Value| {
            event["data"] = scrubbed(event["data"].take(), secrets, Shape::Theirs);
            event
        };
        events
            .iter()
            .map(|event| redact(json!(event)))
            .chain(truncated)
            .collect()
    }
}

/// Adds `next` to `last` if both are text of one message.
fn join(last: &mut ContentChunk, next: &ContentChunk) -> bool {
    match (&mut last.content, &next.content) {
        (ContentBlock::Text(so_far), ContentBlock::Text(more))
            if last.message_id == next.message_id && last.meta == next.meta =>
        {
            so_far.text += &more.text;
            true
        }
        _ => false,
    }
}

fn append(events: &mut Vec<Event<'_>>, pieces: Vec<Said>) {
    for piece in pieces {
        match (piece, events.last_mut()) {
            (Said::Message(text), Some(Event::Message(so_far)))
            | (Said::Thought(text), Some(Event::Thought(so_far))) => *so_far += &text,
            (Said::Message(text), _) => events.push(Event::Message(text)),
            (Said::Thought(text), _) => events.push(Event::Thought(text)),
        }
    }
}
