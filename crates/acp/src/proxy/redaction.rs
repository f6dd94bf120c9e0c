//! Keeps secrets out of what an agent shows the editor, which stores it.

use std::borrow::Cow;
use std::collections::VecDeque;

use serde_json::{Value, json};

/// The most conversations of one agent in which text can be held back.
const MAX_STREAMS: usize = 64;

/// Members that the editor matches on or hands back, beside those that end in `Id`. A short secret would occur in
/// them by chance, and changing them would break the protocol.
const IDENTIFIERS: [&str; 14] = [
    "audience",
    "category",
    "currentValue",
    "cwd",
    "id",
    "kind",
    "mimeType",
    "nextCursor",
    "priority",
    "sessionUpdate",
    "status",
    "stopReason",
    "type",
    "value",
];

/// Members that hold whatever JSON a tool had. No name means anything beneath them.
const FREE_FORM: [&str; 4] = ["_meta", "data", "rawInput", "rawOutput"];

/// Knows the secrets.
pub(super) trait Mask: Send + Sync {
    fn text<'t>(&self, text: &'t str) -> Cow<'t, str>;

    fn stream(&self) -> Box<dyn MaskedStream>;
}

/// One text that comes in pieces.
pub(super) trait MaskedStream: Send {
    /// Gives what can be shown now. The rest may be the start of a secret.
    fn push(&mut self, piece: &str) -> String;

    fn finish(self: Box<Self>) -> String;
}

/// Redacts the strings of a message's parameters, result or error.
pub(super) fn redact(value: &mut Value, mask: &dyn Mask) {
    walk(value, mask, false);
}

fn walk(value: &mut Value, mask: &dyn Mask, free_form: bool) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(clean) = mask.text(text) {
                *text = clean;
            }
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| walk(item, mask, free_form)),
        Value::Object(members) if free_form => {
            let clean = |(name, mut member): (String, Value)| {
                walk(&mut member, mask, true);
                (mask.text(&name).into_owned(), member)
            };
            *members = std::mem::take(members).into_iter().map(clean).collect();
        }
        Value::Object(members) => {
            let is_media = members
                .get("type")
                .is_some_and(|kind| kind == "image" || kind == "audio");
            for (name, member) in members {
                let is_kept = name.ends_with("Id")
                    || IDENTIFIERS.contains(&name.as_str())
                    || is_media && name == "data";
                if !is_kept || member.is_object() {
                    walk(member, mask, FREE_FORM.contains(&name.as_str()));
                }
            }
        }
        _ => {}
    }
}

/// The message or thought that each conversation is in the middle of. A model writes a few characters at a time, so
/// a secret is seldom whole in one chunk.
#[derive(Default)]
pub(super) struct Streams(VecDeque<Stream>);

struct Stream {
    session: String,
    kind: Value,
    message: Value,
    text: Box<dyn MaskedStream>,
}

impl Stream {
    /// The parameters of an update with the text that was held back, if any was.
    fn finish(self) -> Option<Value> {
        let text = Some(self.text.finish()).filter(|text| !text.is_empty())?;
        let mut update =
            json!({ "sessionUpdate": self.kind, "content": { "type": "text", "text": text } });
        if !self.message.is_null() {
            update["messageId"] = self.message;
        }
        Some(json!({ "sessionId": self.session, "update": update }))
    }
}

impl Streams {
    /// Redacts the parameters of a `session/update`. Gives those of one to send ahead of it.
    pub(super) fn redact(&mut self, params: &mut Value, mask: &dyn Mask) -> Option<Value> {
        let session = params["sessionId"].as_str().unwrap_or_default().to_owned();
        let update = &params["update"];
        let (kind, message) = (update["sessionUpdate"].clone(), update["messageId"].clone());
        let is_chunk = kind.as_str().is_some_and(|kind| kind.ends_with("_chunk"));
        // A stream keeps its ids, so they must be small.
        let is_text = is_chunk
            && update["content"]["type"] == "text"
            && update["content"]["text"].is_string()
            && session.len() + json!([kind, message]).to_string().len()
                <= 2 * crate::message::MAX_ID;
        if !is_text {
            redact(params, mask);
            // Other updates, such as the usage, come in the middle of a sentence.
            let interrupts = is_chunk || kind == "tool_call";
            return interrupts.then(|| self.finish(&session)).flatten();
        }

        let piece = params["update"]["content"]["text"].take();
        redact(params, mask);
        let (mut stream, ended) = match self.remove(&session) {
            Some(stream) if stream.kind == kind && stream.message == message => (stream, None),
            other => {
                let is_full = self.0.len() >= MAX_STREAMS;
                let stream = Stream {
                    session,
                    kind,
                    message,
                    text: mask.stream(),
                };
                (stream, other.or_else(|| self.0.pop_front_if(|_| is_full)))
            }
        };
        params["update"]["content"]["text"] =
            stream.text.push(piece.as_str().unwrap_or_default()).into();
        self.0.push_back(stream);
        ended?.finish()
    }

    /// Ends a conversation's text. Gives the parameters of an update with the rest of it.
    pub(super) fn finish(&mut self, session: &str) -> Option<Value> {
        self.remove(session)?.finish()
    }

    fn remove(&mut self, session: &str) -> Option<Stream> {
        let index = self.0.iter().position(|stream| stream.session == session)?;
        self.0.remove(index)
    }
}

#[cfg(feature = "redact")]
mod envguard {
    use std::borrow::Cow;
    use std::io::Write;

    use stockade_envguard::{RedactingWriter, Redactor};

    use super::{Mask, MaskedStream};

    impl Mask for Redactor {
        fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
            if self.finds(text.as_bytes()) {
                self.redact_str(text).into()
            } else {
                text.into()
            }
        }

        fn stream(&self) -> Box<dyn MaskedStream> {
            Box::new(self.writer(Vec::new()))
        }
    }

    // A `Vec` takes every write, and a secret starts and ends where a character does.
    impl MaskedStream for RedactingWriter<Vec<u8>> {
        fn push(&mut self, piece: &str) -> String {
            let _ = self.write_all(piece.as_bytes());
            String::from_utf8_lossy(&std::mem::take(self.get_mut())).into_owned()
        }

        fn finish(self: Box<Self>) -> String {
            String::from_utf8_lossy(&(*self).finish().unwrap_or_default()).into_owned()
        }
    }
}
