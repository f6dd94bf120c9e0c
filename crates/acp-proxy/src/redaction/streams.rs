//! Texts that come in pieces. A model writes a few characters at a time, so a secret is seldom whole in one, and
//! the pieces of several messages may take turns.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use stockade_envguard::Redactor;

use super::{Ending, RedactedStream, redact};

/// The most texts of one agent that can be in the middle of a possible secret, and the most that each keeps of its ids.
const MAX_STREAMS: usize = 256;
const MAX_ENVELOPE: usize = 16 << 10;

/// Where a chunk has its text: in a message or thought, and in a tool call's content.
const IN_CHUNK: [&str; 2] = ["/update/content/text", "/update/content/content/text"];
/// Where Claude's and Codex's adapters put a command's output.
const IN_CALL: [&str; 2] = [
    "/update/_meta/terminal_output/data",
    "/update/_meta/terminal_output_delta/data",
];
/// Claude's subagents speak in their parent's conversation, under this mark.
const SUBAGENT: &str = "/_meta/claudeCode/parentToolUseId";

/// The texts in which a secret may have begun.
#[derive(Default)]
pub(crate) struct Streams(VecDeque<Stream>);

struct Stream {
    source: Source,
    /// The parameters of an update for the text that is held back, which belongs at `place`.
    envelope: Value,
    place: &'static str,
    text: RedactedStream,
}

/// Whose text an update is part of.
#[derive(PartialEq)]
struct Source {
    session: String,
    subagent: Option<Value>,
    kind: String,
    /// Such as `messageId` and `toolCallId`.
    ids: Map<String, Value>,
}

impl Source {
    fn of(params: &Value) -> Self {
        let update = &params["update"];
        let members = update.as_object().into_iter().flatten();
        let kind = update["sessionUpdate"].as_str().unwrap_or_default();
        Self {
            session: params["sessionId"].as_str().unwrap_or_default().to_owned(),
            subagent: update.pointer(SUBAGENT).filter(|id| !id.is_null()).cloned(),
            kind: kind.strip_suffix("_update").unwrap_or(kind).to_owned(),
            ids: members
                .filter(|(name, id)| name.ends_with("Id") && !id.is_null())
                .map(|(name, id)| (name.clone(), id.clone()))
                .collect(),
        }
    }

    fn is_same_call(&self, other: &Self) -> bool {
        let call = self.ids.get("toolCallId");
        self.session == other.session && call.is_some() && call == other.ids.get("toolCallId")
    }

    /// Whether the same speaker has gone on to something that an editor shows after this text.
    fn gives_way_to(&self, next: &Self) -> bool {
        let message = next.ids.get("messageId");
        (&self.session, &self.subagent) == (&next.session, &next.subagent)
            && !self.ids.contains_key("toolCallId")
            && (message.is_none() || message == self.ids.get("messageId"))
    }
}

fn filled(mut envelope: Value, place: &str, text: String) -> Option<Value> {
    let slot = envelope.pointer_mut(place).filter(|_| !text.is_empty())?;
    *slot = text.into();
    Some(envelope)
}

impl Stream {
    fn pause(&mut self) -> Option<Value> {
        let text = Some(self.text.pause()).filter(|text| !text.is_empty())?;
        filled(self.envelope.clone(), self.place, text)
    }

    fn finish(self, ending: Ending) -> Option<Value> {
        filled(self.envelope, self.place, self.text.finish(ending))
    }
}

impl Streams {
    /// Redacts the parameters of a `session/update`. Gives those of the updates to send ahead of it.
    pub(crate) fn redact(&mut self, params: &mut Value, secrets: &Redactor) -> Vec<Value> {
        let (source, update) = (Source::of(params), &params["update"]);
        let is_chunk = source.kind.ends_with("_chunk");
        // Other updates, such as the usage, come in the middle of a sentence.
        let interrupts = is_chunk || update["sessionUpdate"] == "tool_call";
        let call_ending = match update["status"].as_str() {
            Some("completed") => Some(Ending::Whole),
            Some("failed") => Some(Ending::Cut),
            _ => None,
        };
        let piece = (if is_chunk { IN_CHUNK } else { IN_CALL })
            .into_iter()
            .find_map(|place| match params.pointer_mut(place)? {
                Value::String(text) => Some((place, std::mem::take(text))),
                _ => None,
            });
        redact(params, secrets);

        let own = piece.as_ref().and_then(|(place, _)| {
            let is_own = |stream: &Stream| stream.source == source && stream.place == *place;
            self.0.remove(self.0.iter().position(is_own)?)
        });
        let mut ahead = Vec::new();
        if interrupts {
            let earlier = self.0.iter_mut();
            let earlier = earlier.filter(|stream| stream.source.gives_way_to(&source));
            ahead.extend(earlier.filter_map(Stream::pause));
        }
        if let Some(ending) = call_ending {
            ahead.extend(self.end(|other| other.is_same_call(&source), ending));
        }
        let Some((place, piece)) = piece else {
            return ahead;
        };
        let mut text = own.map_or_else(|| RedactedStream::new(secrets), |stream| stream.text);
        let mut shown = text.push(&piece);
        if !text.is_settled() {
            let envelope = envelope(params, is_chunk, place);
            let ids = json!([&source.subagent, &source.ids]);
            let is_large = envelope.to_string().len() + ids.to_string().len() > MAX_ENVELOPE;
            match call_ending.or(is_large.then_some(Ending::Cut)) {
                Some(ending) => shown += &text.finish(ending),
                None => self.0.push_back(Stream {
                    source,
                    envelope,
                    place,
                    text,
                }),
            }
        }
        if self.0.len() > MAX_STREAMS {
            ahead.extend(self.0.pop_front().and_then(|old| old.finish(Ending::Cut)));
        }
        if let Some(slot) = params.pointer_mut(place) {
            *slot = shown.into();
        }
        ahead
    }

    /// Gives the parameters of updates with each held text that is too short to give a secret away.
    pub(crate) fn pause(&mut self) -> Vec<Value> {
        self.0.iter_mut().filter_map(Stream::pause).collect()
    }

    /// As [`pause`](Self::pause), but for the text that `params` goes on with.
    pub(super) fn pause_others(&mut self, params: &Value) -> Vec<Value> {
        let source = Source::of(params);
        let others = self.0.iter_mut().filter(|stream| stream.source != source);
        others.filter_map(Stream::pause).collect()
    }

    /// Ends the texts of some conversations. Gives the parameters of updates with the rest of each.
    pub(crate) fn finish(&mut self, is_over: impl Fn(&str) -> bool, ending: Ending) -> Vec<Value> {
        self.end(|source| is_over(&source.session), ending)
    }

    fn end(&mut self, is_over: impl Fn(&Source) -> bool, ending: Ending) -> Vec<Value> {
        let (ended, open): (VecDeque<_>, _) =
            self.0.drain(..).partition(|stream| is_over(&stream.source));
        self.0 = open;
        let rest = ended.into_iter().filter_map(|stream| stream.finish(ending));
        rest.collect()
    }
}

/// An update that adds to the same text as `params`, and says nothing else again.
fn envelope(params: &Value, is_chunk: bool, place: &str) -> Value {
    if is_chunk {
        return params.clone();
    }
    let update = &params["update"];
    let name = place.split('/').nth(3).unwrap_or_default();
    json!({ "sessionId": params["sessionId"], "update": {
        "sessionUpdate": "tool_call_update",
        "toolCallId": update["toolCallId"],
        "_meta": { name: update["_meta"][name] },
    } })
}
