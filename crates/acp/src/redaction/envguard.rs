//! Redaction with a [`Redactor`].

use std::borrow::Cow;
use std::io::Write;

use serde_json::{Value, json};
use stockade_envguard::{RedactingWriter, Redactor};

use super::{Ending, Mask, MaskedStream, Streams};
use crate::schema::SessionUpdate;

/// Redacts what an agent says and thinks in one conversation, for a transcript or a log.
///
/// Each message is one stream, so a secret is found across its chunks, whatever comes between them. Where something
/// else comes between, or the turn is cut, at most the first two bytes of a secret are shown.
pub struct MessageRedactor {
    secrets: Redactor,
    streams: Streams,
}

/// A redacted piece of text. Pass it through [`safe_text`](crate::safe_text) before printing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Said {
    /// Part of a message.
    Message(String),
    /// Part of a thought.
    Thought(String),
}

impl MessageRedactor {
    /// A redactor that has heard nothing yet.
    pub fn new(secrets: Redactor) -> Self {
        Self {
            secrets,
            streams: Streams::default(),
        }
    }

    /// Takes the next update, and gives the text that can be shown now.
    pub fn push(&mut self, update: &SessionUpdate) -> Vec<Said> {
        if !matches!(
            update,
            SessionUpdate::AgentMessageChunk(_) | SessionUpdate::AgentThoughtChunk(_)
        ) {
            return Vec::new();
        }
        let mut params = json!({ "update": update });
        let mut updates = self.streams.pause_others(&params);
        updates.extend(self.streams.redact(&mut params, &self.secrets));
        updates.push(params);
        said(updates)
    }

    /// Gives the ends of words that were held back. Call it before showing something else, such as a tool call.
    pub fn pause(&mut self) -> Vec<Said> {
        said(self.streams.pause())
    }

    /// Gives the rest of each text, at the end of a turn.
    pub fn finish(&mut self, ending: Ending) -> Vec<Said> {
        said(self.streams.finish(|_| true, ending))
    }
}

impl std::fmt::Debug for MessageRedactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MessageRedactor").finish_non_exhaustive()
    }
}

fn said(updates: Vec<Value>) -> Vec<Said> {
    let said = |params: &Value| {
        let update = &params["update"];
        let text = update["content"]["text"].as_str();
        let text = text.filter(|text| !text.is_empty())?.to_owned();
        Some(match update["sessionUpdate"] == "agent_thought_chunk" {
            true => Said::Thought(text),
            false => Said::Message(text),
        })
    };
    updates.iter().filter_map(said).collect()
}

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

    fn pause(&mut self) -> String {
        let _ = RedactingWriter::pause(self);
        self.push("")
    }

    fn is_settled(&self) -> bool {
        RedactingWriter::is_settled(self)
    }

    fn finish(mut self: Box<Self>, ending: Ending) -> String {
        let rest = match ending {
            Ending::Whole => (*self).finish(),
            Ending::Cut => RedactingWriter::pause(&mut self).and_then(|()| self.finish_cut()),
        };
        String::from_utf8_lossy(&rest.unwrap_or_default()).into_owned()
    }
}
