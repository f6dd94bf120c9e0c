use serde_json::{Value, json};
use stockade_envguard::Redactor;

use super::{Ending, Streams};
use stockade_acp::schema::SessionUpdate;

/// Redacts what an agent says and thinks in one conversation, for a transcript or a log.
///
/// Each message is one stream, so a secret is found across its chunks, whatever comes between them. Where something
/// else comes between, or the turn is cut, at most the first two bytes of a secret are shown.
#[derive(derive_more::Debug)]
#[debug("MessageRedactor {{ .. }}")]
pub struct MessageRedactor {
    secrets: Redactor,
    streams: Streams,
}

/// A redacted piece of text. Pass it through [`safe_text`](stockade_acp::safe_text) before printing.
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
