//! What the operator sees of a turn while it runs, and of its outcome.

use std::collections::HashMap;

use stockade_acp::schema::{
    ContentBlock, SessionUpdate, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus,
};
use stockade_acp::{message_text, safe_line};
use stockade_verdict::Outcome;

use super::Summary;
use crate::print::{self, BAD, DIM, DOUBT, GOOD, PLAIN};

/// Bounds on what is kept and shown of an agent's tool calls, and of a program's output.
const OPEN_CALLS: usize = 256;
const LINE_CHARS: usize = 200;
const TAIL_LINES: usize = 40;

/// Prints an agent's messages as they stream, behind a margin so that they cannot pass for ours.
#[derive(Default)]
pub(super) struct Transcript {
    mid_line: bool,
    /// The title of each unfinished call, and whether it has been shown.
    open: HashMap<ToolCallId, (String, bool)>,
}

impl Transcript {
    pub(super) fn update(&mut self, update: SessionUpdate) {
        if let Some(text) = message_text(&update) {
            return self.message(text);
        }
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

    /// Ends a message that lacks its newline.
    pub(super) fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            print::styled(PLAIN, "\n");
        }
    }

    fn message(&mut self, text: &str) {
        for piece in text.split_inclusive('\n') {
            print::styled(
                PLAIN,
                format_args!("{}{piece}", if self.mid_line { "" } else { "  | " }),
            );
            self.mid_line = !piece.ends_with('\n');
        }
    }

    fn tool_call(&mut self, call: ToolCall, shown: bool) {
        let title = one_line(&call.title);
        // An agent announces a call under a stand-in title while the model still streams its input.
        let has_input = call
            .raw_input
            .as_ref()
            .is_some_and(|input| input.as_object().is_none_or(|fields| !fields.is_empty()));
        let ready =
            has_input || !call.locations.is_empty() || call.status != ToolCallStatus::Pending;
        if ready && !shown && !title.is_empty() {
            self.end_line();
            print::styled(DIM, format_args!("  > {title}\n"));
        }
        match call.status {
            ToolCallStatus::Failed => {
                self.end_line();
                print::styled(
                    DOUBT,
                    format_args!(
                        "  ! {}\n",
                        failure(&call).map_or(format!("{title} failed"), one_line)
                    ),
                );
            }
            ToolCallStatus::Completed => {}
            _ if self.open.len() < OPEN_CALLS && call.tool_call_id.0.len() <= LINE_CHARS => {
                self.open.insert(call.tool_call_id, (title, shown || ready));
            }
            _ => {}
        }
    }
}

/// The first line that says why a call failed.
fn failure(call: &ToolCall) -> Option<&str> {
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
    stderr
        .into_iter()
        .chain(content)
        .flat_map(str::lines)
        .find(|line| !line.trim().is_empty() && !line.starts_with("```"))
}

fn one_line(text: &str) -> String {
    match text.char_indices().nth(LINE_CHARS) {
        Some((end, _)) => format!("{}...", safe_line(&text[..end])),
        None => safe_line(text).into_owned(),
    }
}

/// Prints the last lines of some untrusted text, if it has any.
pub(super) fn tail(title: &str, text: &str) {
    let lines: Vec<&str> = text.trim_end().lines().collect();
    if !lines.is_empty() {
        print::note(format_args!("{title}:"));
        for line in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            print::styled(PLAIN, format_args!("  | {line}\n"));
        }
    }
}

pub(super) fn outcome(summary: &Summary) {
    let style = match summary.outcome {
        Outcome::Passed => GOOD,
        Outcome::Failed => BAD,
        Outcome::Inconclusive => DOUBT,
    };
    print::styled(style, format_args!("stockade: {}\n", summary.outcome));
    for reason in &summary.reasons {
        print::styled(
            PLAIN,
            format_args!("  - {}\n", safe_line(&reason.to_string())),
        );
    }
}
