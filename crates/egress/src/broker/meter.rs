//! Reads the model, the token counts and any error from an answer as it passes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::json::{self, Path, Raw};

/// The most of one event, or of an answer that is not a stream, that is held to be read.
const MAX_EVENT: usize = 32 << 20;
/// Longer words are left out. Cutting them could hide a secret from later redaction.
const MAX_WORDS: usize = 4 << 10;
/// An event stream's frame starts with its length, that of its headers and a checksum, and ends with another checksum.
const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;

/// What Bedrock adds to the last event of any model.
const BEDROCK_METRICS: &str = "amazon-bedrock-invocationMetrics";
/// Where APIs put their counts.
const USAGE: [&[&str]; 5] = [
    &["usage"],
    &["message", "usage"],
    &["response", "usage"],
    &["usageMetadata"],
    &[BEDROCK_METRICS],
];

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Json,
    /// Server-sent events.
    Lines,
    /// Amazon's binary event stream.
    Frames,
}

/// The highest that each count has been. A stream repeats them as they grow.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    input: Option<u64>,
    /// These three are beside `input`.
    cache_read: u64,
    cache_write: u64,
    tool_input: u64,
    /// This one is within `input`.
    cached: u64,
    output: u64,
    thoughts: u64,
    total: u64,
    /// Anthropic counts each step of a long answer, and leaves some steps out of its other counts.
    step_input: u64,
    step_output: u64,
}

/// What an answer has said of itself so far.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub(super) model: Option<String>,
    /// Whether it carried an error, and the provider's words for that.
    pub(super) error: Option<Option<String>>,
    counts: Counts,
    /// Whether its last event has passed.
    ended: bool,
    /// Whether some of it could not be read.
    lost: bool,
}

impl Reading {
    /// Input tokens, cached or not, if it has counted them.
    pub(super) fn input(&self) -> Option<u64> {
        let counts = &self.counts;
        let parts = [counts.cache_read, counts.cache_write, counts.tool_input];
        let sum = parts.into_iter().fold(counts.input?, u64::saturating_add);
        Some(sum.max(counts.step_input))
    }

    pub(super) fn cached(&self) -> u64 {
        self.counts.cached.max(self.counts.cache_read)
    }

    /// Some APIs have reasoning only in their total.
    pub(super) fn output(&self) -> u64 {
        let counts = &self.counts;
        let rest = counts.total.saturating_sub(self.input().unwrap_or(0));
        let sum = counts.output.saturating_add(counts.thoughts);
        sum.max(rest).max(counts.step_output)
    }

    /// Whether the counts are those of the whole answer.
    pub(super) fn is_final(&self) -> bool {
        self.ended && !self.lost && self.error.is_none() && self.input().is_some_and(|n| n > 0)
    }

    fn document(&mut self, bytes: &[u8]) {
        let mut steps = Counts::default();
        let mut failed = false;
        self.lost |= !json::walk(bytes, |path, value| {
            let at = |keys| json::is_at(path, keys);
            let usage = USAGE.iter().find_map(|keys| {
                let (top, rest) = path.split_at_checked(keys.len())?;
                json::is_at(top, keys).then_some(rest)
            });
            if let Some(field) = usage {
                self.counts.take(field, value, &mut steps);
                self.ended |= path[0] == BEDROCK_METRICS;
            } else if at(&["model"])
                || at(&["message", "model"])
                || at(&["response", "model"])
                || at(&["modelVersion"])
            {
                let named = value.text().filter(|name| !name.is_empty());
                self.model = named.map(String::from).or(self.model.take());
            } else if at(&["type"]) {
                match value.text().as_deref() {
                    Some("message_stop" | "response.completed" | "response.incomplete") => {
                        self.ended = true
                    }
                    Some("error" | "response.failed") => failed = true,
                    _ => {}
                }
            } else if at(&["error"]) {
                failed |= !value.is("null");
            } else if at(&["candidates", "finishReason"])
                || at(&["promptFeedback", "blockReason"])
                || at(&["metrics", "latencyMs"])
            {
                self.ended |= !value.is("null");
            }
        });
        self.counts.step_input = self.counts.step_input.max(steps.step_input);
        self.counts.step_output = self.counts.step_output.max(steps.step_output);
        if failed {
            self.error = Some(words(bytes));
        }
    }

    fn frame(&mut self, headers: &[u8], payload: &[u8]) {
        // A header is its name after that name's length, the type 7 for a string, and the string after its length.
        const EVENT: &[u8] = b"\x0d:message-type\x07\x00\x05event";
        if !headers.windows(EVENT.len()).any(|header| header == EVENT) {
            self.error = Some(words(payload));
            return;
        }
        let mut wrapped = None;
        json::walk(payload, |path, value| {
            if json::is_at(path, &["bytes"]) {
                wrapped = value.text();
            }
        });
        match wrapped.map(|text| STANDARD.decode(&*text)) {
            Some(Ok(event)) => self.document(&event),
            Some(Err(_)) => self.lost = true,
            None => self.document(payload),
        }
    }
}

impl Counts {
    fn take(&mut self, field: &Path<'_>, value: Raw<'_>, steps: &mut Self) {
        let Some(number) = value.number() else { return };
        let count = match Vec::from_iter(field.iter().map(|key| &**key))[..] {
            [
                "input_tokens" | "prompt_tokens" | "promptTokenCount" | "inputTokens"
                | "inputTokenCount",
            ] => self.input.get_or_insert(0),
            ["cache_read_input_tokens" | "cacheReadInputTokens" | "cacheReadInputTokenCount"] => {
                &mut self.cache_read
            }
            [
                "cache_creation_input_tokens"
                | "cacheWriteInputTokens"
                | "cacheWriteInputTokenCount",
            ] => &mut self.cache_write,
            ["toolUsePromptTokenCount"] => &mut self.tool_input,
            ["cachedContentTokenCount"]
            | [
                "input_tokens_details" | "prompt_tokens_details",
                "cached_tokens",
            ] => &mut self.cached,
            [
                "output_tokens"
                | "completion_tokens"
                | "candidatesTokenCount"
                | "outputTokens"
                | "outputTokenCount",
            ] => &mut self.output,
            ["thoughtsTokenCount"] => &mut self.thoughts,
            ["total_tokens" | "totalTokenCount" | "totalTokens"] => &mut self.total,
            ["iterations", name] if name.ends_with("input_tokens") => {
                return steps.step_input = steps.step_input.saturating_add(number);
            }
            ["iterations", "output_tokens"] => {
                return steps.step_output = steps.step_output.saturating_add(number);
            }
            _ => return,
        };
        *count = number.max(*count);
    }
}

/// Takes a successful answer in pieces of any size.
pub(super) struct Meter {
    framing: Option<Framing>,
    pending: Vec<u8>,
    /// Whether it has given up on the rest.
    stopped: bool,
    pub(super) reading: Reading,
}

impl Meter {
    pub(super) fn new(content_type: &[u8]) -> Self {
        let is_binary = content_type.starts_with(b"application/vnd.amazon.eventstream");
        Self {
            framing: is_binary.then_some(Framing::Frames),
            pending: Vec::new(),
            stopped: false,
            reading: Reading::default(),
        }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        let bytes = match self.framing {
            Some(_) => bytes,
            None => bytes.trim_ascii_start(),
        };
        // Gateways are careless with the type of a text.
        self.framing = self.framing.or(match bytes.first() {
            Some(b'{' | b'[') => Some(Framing::Json),
            Some(_) => Some(Framing::Lines),
            None => None,
        });
        match self.framing.filter(|_| !self.stopped) {
            Some(Framing::Json) => self.pending.extend(bytes),
            Some(Framing::Lines) => {
                for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                    self.pending.extend(piece);
                    if piece.ends_with(b"\n") {
                        self.line();
                    }
                }
            }
            Some(Framing::Frames) => {
                self.pending.extend(bytes);
                self.frames();
            }
            None => {}
        }
        if self.pending.len() > MAX_EVENT {
            self.stop();
        }
    }

    /// Says that the answer has come to its end.
    pub(super) fn finish(&mut self) {
        match self.framing.filter(|_| !self.stopped) {
            Some(Framing::Json) => self.reading.document(&self.pending),
            Some(Framing::Lines) => self.line(),
            Some(Framing::Frames) => self.reading.lost |= !self.pending.is_empty(),
            None => {}
        }
        // A stream that is cut can look whole, so only its own last event ends it.
        self.reading.ended |= self.framing == Some(Framing::Json);
    }

    fn stop(&mut self) {
        (self.stopped, self.reading.lost) = (true, true);
        self.pending = Vec::new();
    }

    fn line(&mut self) {
        let line = self.pending.trim_ascii();
        let field = |name: &[u8]| Some(line.strip_prefix(name)?.trim_ascii());
        match (field(b"data:"), field(b"event:")) {
            (Some(b"[DONE]"), _) => self.reading.ended = true,
            (Some(data), _) if data.starts_with(b"{") => self.reading.document(data),
            (_, Some(b"error" | b"response.failed")) => _ = self.reading.error.get_or_insert(None),
            _ => {}
        }
        self.pending.clear();
    }

    fn frames(&mut self) {
        let mut rest = &self.pending[..];
        while let Some(prelude) = rest.first_chunk::<PRELUDE>() {
            let word = |index: usize| u32::from_be_bytes(prelude.as_chunks().0[index]) as usize;
            let (total, payload) = (word(0), word(1).saturating_add(PRELUDE));
            if total < payload.saturating_add(CHECKSUM) {
                return self.stop();
            }
            let Some((frame, after)) = rest.split_at_checked(total) else {
                break;
            };
            self.reading
                .frame(&frame[PRELUDE..payload], &frame[payload..total - CHECKSUM]);
            rest = after;
        }
        let read = self.pending.len() - rest.len();
        self.pending.drain(..read);
    }
}

/// The provider's own words in an error: the message of any vendor's JSON, or a short plain text.
pub(super) fn words(body: &[u8]) -> Option<String> {
    const PLACES: [&[&str]; 6] = [
        &["error", "message"],
        &["response", "error", "message"],
        &["message"],
        &["Message"],
        &["error"],
        &["detail"],
    ];
    let mut best = None;
    json::walk(body, |path, value| {
        let rank = PLACES.iter().position(|keys| json::is_at(path, keys));
        if let Some(found) = rank.and_then(|rank| Some((rank, value.text()?)))
            && best.as_ref().is_none_or(|(known, _)| found.0 < *known)
        {
            best = Some(found);
        }
    });
    let text = best.map_or_else(|| String::from_utf8_lossy(body), |(_, text)| text);
    let text = text.trim();
    (!text.is_empty() && text.len() <= MAX_WORDS && !text.starts_with('<')).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_before_an_answer_counts_the_same_in_any_pieces() {
        let answer = b"\x0c {\"usage\": {\"input_tokens\": 4}}";
        for size in [1, answer.len()] {
            let mut meter = Meter::new(b"");
            answer.chunks(size).for_each(|piece| meter.feed(piece));
            meter.finish();
            assert_eq!(meter.reading.input(), Some(4));
        }
    }
}
