//! What an agent said and did, held in memory until all of the turn's secrets are known.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};
use stockade_acp::schema::{ContentBlock, ContentChunk, SessionUpdate, ToolCall, ToolCallId};
use stockade_envguard::Redactor;

const MAX_BYTES: usize = 64 << 20;
/// Well within what JSON parsers take, so that no agent can make its trace unreadable.
const MAX_DEPTH: usize = 64;

/// The pieces of a message are joined, and a call is kept in its last state, so that no secret is
/// cut in two.
#[derive(Debug, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "kebab-case")]
pub(crate) enum Event {
    Message(String),
    Thought(String),
    ToolCall(Box<ToolCall>),
}

/// The events of one turn, not yet redacted.
#[derive(Debug, Default)]
pub(super) struct Trace {
    pub(super) events: Vec<Event>,
    calls: HashMap<ToolCallId, usize>,
    bytes: usize,
}

impl Trace {
    pub(super) fn add(&mut self, update: &SessionUpdate) {
        if self.bytes > MAX_BYTES {
            return;
        }
        self.bytes +=
            size_of::<ToolCall>() + serde_json::to_vec(update).map_or(0, |json| json.len());
        if self.bytes > MAX_BYTES {
            // The last text may end in the first half of a secret.
            return drop(self.events.pop());
        }
        match (update, self.events.last_mut()) {
            (SessionUpdate::AgentMessageChunk(chunk), Some(Event::Message(so_far)))
            | (SessionUpdate::AgentThoughtChunk(chunk), Some(Event::Thought(so_far))) => {
                *so_far += text(chunk)
            }
            (SessionUpdate::AgentMessageChunk(chunk), _) => {
                self.events.push(Event::Message(text(chunk).into()))
            }
            (SessionUpdate::AgentThoughtChunk(chunk), _) => {
                self.events.push(Event::Thought(text(chunk).into()))
            }
            (SessionUpdate::ToolCall(call), _) => {
                self.calls.remove(&call.tool_call_id);
                self.change(&call.tool_call_id, |kept| kept.clone_from(call));
            }
            (SessionUpdate::ToolCallUpdate(update), _) => self
                .change(&update.tool_call_id, |kept| {
                    kept.update(update.fields.clone())
                }),
            _ => {}
        }
    }

    fn change(&mut self, id: &ToolCallId, change: impl FnOnce(&mut ToolCall)) {
        let index = *self.calls.entry(id.clone()).or_insert_with(|| {
            self.events
                .push(Event::ToolCall(Box::new(ToolCall::new(id.clone(), ""))));
            self.events.len() - 1
        });
        if let Event::ToolCall(call) = &mut self.events[index] {
            change(call);
            // Agents stream a command's output through this, in pieces.
            call.meta = None;
        }
    }

    /// One value for each event, fit to keep.
    pub(super) fn redacted(&self, secrets: &Redactor) -> Vec<Value> {
        let truncated = (self.bytes > MAX_BYTES)
            .then(|| json!({"type": "truncated", "data": "the rest is over 64 MiB"}));
        let redact = |mut event: Value| {
            event["data"] = scrubbed(event["data"].take(), secrets);
            event
        };
        self.events
            .iter()
            .map(|event| redact(json!(event)))
            .chain(truncated)
            .collect()
    }
}

fn text(chunk: &ContentChunk) -> &str {
    match &chunk.content {
        ContentBlock::Text(content) => &content.text,
        _ => "",
    }
}

/// Redacts keys and numbers too, since an agent chooses the shape of a tool's input.
pub(crate) fn scrubbed(value: Value, secrets: &Redactor) -> Value {
    scrub(value, secrets, MAX_DEPTH)
}

fn scrub(value: Value, secrets: &Redactor, room: usize) -> Value {
    match value {
        Value::Array(_) | Value::Object(_) if room == 0 => "(nested too deeply)".into(),
        Value::String(text) => secrets.redact_str(&text).into(),
        Value::Number(number) if secrets.finds(number.to_string().as_bytes()) => {
            secrets.redact_str(&number.to_string()).into()
        }
        Value::Array(items) => items
            .into_iter()
            .map(|item| scrub(item, secrets, room - 1))
            .collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (secrets.redact_str(&key), scrub(field, secrets, room - 1)))
            .collect(),
        other => other,
    }
}
