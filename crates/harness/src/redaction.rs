//! Keeps secrets out of what a sandboxed command writes, and out of records.

use std::io::Write;

use serde_json::Value;
use stockade_envguard::{RedactingWriter, Redactor};
use stockade_sandbox::{Command, Filter};

/// Well within what JSON parsers take, so that no agent can make its trace unreadable.
const MAX_DEPTH: usize = 64;

/// Redacts each output stream of `command`, so that no limit, timeout or signal leaves part of a secret in it.
pub(crate) fn output(command: &mut Command, secrets: &Redactor) {
    let secrets = secrets.clone();
    command.filter_output(move || Redacting(secrets.writer(Vec::new())));
}

struct Redacting(RedactingWriter<Vec<u8>>);

// A `Vec` takes every write.
impl Filter for Redacting {
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let _ = self.0.write_all(bytes);
        std::mem::take(self.0.get_mut())
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.0.finish().unwrap_or_default()
    }

    fn finish_cut(self: Box<Self>) -> Vec<u8> {
        self.0.finish_cut().unwrap_or_default()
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
