//! What the observer hears of a turn while it runs.

use std::collections::HashMap;

use stockade_acp::schema::{
    ContentBlock, SessionUpdate, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus,
};
use stockade_acp_proxy::{Ending, MessageRedactor, Said};
use stockade_envguard::Redactor;
use stockade_text::safe_line;

use super::trace::Trace;
use crate::event::Event;
use crate::scope::Scope;

/// Bounds on what is kept and shown of an agent's tool calls, and of a program's output.
const OPEN_CALLS: usize = 256;
const LINE_CHARS: usize = 200;
const TAIL_LINES: usize = 40;
const TAIL_LINE_BYTES: usize = 2000;

/// Passes on an agent's messages and tool calls as they stream.
pub(super) struct Transcript {
    scope: Scope,
    secrets: Redactor,
    messages: MessageRedactor,
    mid_line: bool,
    /// The title of each unfinished call, and whether it has been shown.
    open: HashMap<ToolCallId, (String, bool)>,
}

impl Transcript {
    pub(super) fn new(scope: &Scope, secrets: &Redactor) -> Self {
        Self {
            scope: scope.clone(),
            secrets: secrets.clone(),
            messages: MessageRedactor::new(secrets.clone()),
            mid_line: false,
            open: HashMap::new(),
        }
    }

    /// Shows a turn that is over.
    pub(super) fn replay(mut self, trace: &Trace, turn: Ending) {
        for update in &trace.updates {
            self.update(update.clone());
        }
        self.finish(trace.ending(turn));
    }

    pub(super) fn update(&mut self, update: SessionUpdate) {
        let said = self.messages.push(&update);
        self.say(said);
        match update {
            SessionUpdate::ToolCall(call) => self.tool_call(call, false),
            SessionUpdate::ToolCallUpdate(update) => {
                let (title, shown) = self.open.remove(&update.tool_call_id).unwrap_or_default();
                let mut call = ToolCall::new(update.tool_call_id, title);
                call.update(update.fields);
                self.tool_call(call, shown);
            }
            _ => {}
        }
    }

    /// Shows what was held back, once the turn is over.
    pub(super) fn finish(&mut self, ending: Ending) {
        let rest = self.messages.finish(ending);
        self.say(rest);
        self.end_line();
    }

    /// Ends a message that lacks its newline.
    fn end_line(&mut self) {
        let ends = self.messages.pause();
        self.say(ends);
        if std::mem::take(&mut self.mid_line) {
            self.scope.emit(Event::Said {
                text: "\n",
                starts_line: false,
            });
        }
    }

    fn say(&mut self, said: Vec<Said>) {
        let messages = said.iter().filter_map(|piece| match piece {
            Said::Message(text) => Some(text),
            Said::Thought(_) => None,
        });
        for piece in messages.flat_map(|text| text.split_inclusive('\n')) {
            self.scope.emit(Event::Said {
                text: &self.scope.redacted(piece),
                starts_line: !self.mid_line,
            });
            self.mid_line = !piece.ends_with('\n');
        }
    }

    fn tool_call(&mut self, call: ToolCall, shown: bool) {
        let title = shortened(&self.secrets.redact_str(&call.title));
        // An agent announces a call under a stand-in title while the model still streams its input.
        let has_input = call
            .raw_input
            .as_ref()
            .is_some_and(|input| input.as_object().is_none_or(|fields| !fields.is_empty()));
        let ready =
            has_input || !call.locations.is_empty() || call.status != ToolCallStatus::Pending;
        if ready && !shown && !title.is_empty() {
            self.end_line();
            self.scope.emit(Event::ToolCall(&title));
        }
        match call.status {
            ToolCallStatus::Failed => {
                self.end_line();
                let why = failure(&call, &self.secrets)
                    .map_or(format!("{title} failed"), |why| shortened(&why));
                self.scope.emit(Event::ToolFailed(&why));
            }
            ToolCallStatus::Completed => {}
            _ if self.open.len() < OPEN_CALLS && call.tool_call_id.0.len() <= LINE_CHARS => {
                self.open.insert(call.tool_call_id, (title, shown || ready));
            }
            _ => {}
        }
    }
}

/// Text that has been redacted, on one short line.
fn shortened(text: &str) -> String {
    match text.char_indices().nth(LINE_CHARS) {
        Some((end, _)) => format!("{}...", safe_line(&text[..end])),
        None => safe_line(text).into_owned(),
    }
}

/// The first line that says why a call failed, redacted.
fn failure(call: &ToolCall, secrets: &Redactor) -> Option<String> {
    let stderr = call
        .raw_output
        .as_ref()
        .and_then(|output| output["stderr"].as_str());
    let content = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Content(inner) => match &inner.content {
            ContentBlock::Text(text) => Some(text.text.as_str()),
            _ => None,
        },
        _ => None,
    });
    stderr.into_iter().chain(content).find_map(|text| {
        let text = secrets.redact_str(text);
        let says_why = |line: &&str| !line.trim().is_empty() && !line.starts_with("```");
        text.lines().find(says_why).map(str::to_owned)
    })
}

/// The end of some output that has been redacted.
pub(crate) fn last_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.trim_end().lines().rev().take(TAIL_LINES).collect();
    lines.reverse();
    let end = |line: &'_ str| line.ceil_char_boundary(line.len().saturating_sub(TAIL_LINE_BYTES));
    lines.into_iter().map(|line| &line[end(line)..]).collect()
}

/// Passes on the last lines of some untrusted text, if it has any.
pub(super) fn tail(scope: &Scope, title: &str, text: &str) {
    let lines = Vec::from_iter(
        last_lines(text)
            .into_iter()
            .map(|line| scope.redacted(line)),
    );
    if !lines.is_empty() {
        scope.emit(Event::Output(title, &lines));
    }
}
