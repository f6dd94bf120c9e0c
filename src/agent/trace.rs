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
            event["data"] = scrubbed(event["data"].take(), secrets, Shape::Theirs);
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

/// Who chose a JSON value's keys and numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Stockade, so they stay readable even where a short secret occurs in one by chance.
    Ours,
    /// An agent, as in a tool's input, so they are redacted too.
    Theirs,
}

/// A value with no secret in it. Redacting its text instead could break the JSON.
pub(crate) fn scrubbed(value: Value, secrets: &Redactor, shape: Shape) -> Value {
    scrub(value, secrets, shape == Shape::Theirs, MAX_DEPTH)
}

fn scrub(value: Value, secrets: &Redactor, theirs: bool, room: usize) -> Value {
    let inner = |value| scrub(value, secrets, theirs, room - 1);
    let key = |key: String| {
        if theirs {
            secrets.redact_str(&key)
        } else {
            key
        }
    };
    match value {
        Value::Array(_) | Value::Object(_) if room == 0 => "(nested too deeply)".into(),
        Value::String(text) => secrets.redact_str(&text).into(),
        Value::Number(number) if theirs && secrets.finds(number.to_string().as_bytes()) => {
            secrets.redact_str(&number.to_string()).into()
        }
        Value::Array(items) => items.into_iter().map(inner).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, field)| (key(name), inner(field)))
            .collect(),
        other => other,
    }
}
