//! The terminals that the proxy serves. The editor has never heard of them, so a tool call shows their output as text.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use serde_json::{Value, json};

use crate::Profile;
use stockade_acp::wire::MAX_ID;
use stockade_acp::{Terminal, safe_text};

/// The most terminals, and the most tool calls that show one.
const MAX_SCREENS: usize = 64;
/// How much of a terminal's output the editor is shown.
const MAX_SHOWN: usize = 64 << 10;
/// An update replaces all of a call's content, so the rest is sent again each time. A call with more than this shows
/// new output only when the agent updates it.
const MAX_CONTENT: usize = 1 << 20;

/// One agent's terminals.
#[derive(Default)]
pub(super) struct Screens {
    screens: VecDeque<Screen>,
    calls: VecDeque<ToolCall>,
    /// Whether a job is looking at those that run.
    pub(super) is_looking: bool,
}

struct Screen {
    terminal: Weak<dyn Terminal>,
    shown: Output,
}

/// What a terminal had printed at one moment, safe to show.
pub(super) struct Output {
    id: String,
    text: String,
    is_final: bool,
}

/// A tool call that shows a terminal.
struct ToolCall {
    /// As the editor knows it.
    session: String,
    id: String,
    /// As the agent gave it, less its secrets.
    content: Vec<Value>,
}

impl Output {
    pub(super) fn of(id: String, terminal: &dyn Terminal, profile: &Profile) -> Self {
        let kept = terminal.output();
        // The first line of a cut output may start with half a secret, which no redactor would know.
        let whole_lines = if kept.truncated && profile.secrets.is_some() {
            kept.output.split_once('\n').unwrap_or_default().1
        } else {
            &kept.output
        };
        let output = match kept.exit_status.as_ref().and_then(|it| it.exit_code) {
            Some(0) => profile.redacted(whole_lines),
            _ => profile.redacted_so_far(whole_lines),
        };
        let tail = &output[output.ceil_char_boundary(output.len().saturating_sub(MAX_SHOWN))..];
        Self {
            id,
            text: safe_text(tail).into_owned(),
            is_final: kept.exit_status.is_some(),
        }
    }
}

impl ToolCall {
    fn shows(&self, terminal: &str) -> bool {
        self.content.iter().any(|it| it["terminalId"] == terminal)
    }
}

impl Screens {
    pub(super) fn open(&mut self, id: String, terminal: &Arc<dyn Terminal>) {
        if self.screens.len() >= MAX_SCREENS {
            let is_over = |it: &Screen| it.shown.is_final || it.terminal.strong_count() == 0;
            let oldest = self.screens.iter().position(is_over);
            self.screens.remove(oldest.unwrap_or_default());
        }
        let shown = Output {
            id,
            text: String::new(),
            is_final: false,
        };
        let terminal = Arc::downgrade(terminal);
        self.screens.push_back(Screen { terminal, shown });
    }

    /// Puts text in place of the terminals in a tool call or an update of one, and remembers where they were.
    pub(super) fn embed(&mut self, session: &str, call: &mut Value) {
        let id = call["toolCallId"].as_str().map(str::to_owned);
        let Some(Value::Array(content)) = call.get_mut("content") else {
            return;
        };
        self.calls
            .retain(|it| it.session != session || Some(&it.id) != id.as_ref());
        if !content.iter().any(|item| self.find(item).is_some()) {
            return;
        }
        if let Some(id) = id.filter(|id| id.len().max(session.len()) <= MAX_ID)
            && serde_json::to_vec(content).is_ok_and(|bytes| bytes.len() <= MAX_CONTENT)
        {
            if self.calls.len() >= MAX_SCREENS {
                self.calls.pop_front();
            }
            self.calls.push_back(ToolCall {
                session: session.to_owned(),
                id,
                content: content.clone(),
            });
        }
        self.render(content);
    }

    fn find(&self, item: &Value) -> Option<&Output> {
        let id = item["terminalId"].as_str()?;
        let mut outputs = self.screens.iter().map(|screen| &screen.shown);
        outputs.find(|shown| shown.id == id)
    }

    fn render(&self, content: &mut [Value]) {
        let mut rendered = Vec::new();
        for item in content {
            if let Some(Output { id, text, .. }) = self.find(item) {
                // Once each, or a frame that names one terminal many times would grow as many times.
                let text = if rendered.contains(&id) {
                    ""
                } else {
                    rendered.push(id);
                    text
                };
                let block = String::from_iter(text.lines().flat_map(|line| ["    ", line, "\n"]));
                *item = json!({ "type": "content", "content": { "type": "text", "text": block } });
            }
        }
    }

    /// The terminals that a tool call shows, and that may print more.
    pub(super) fn running(&self) -> Vec<(String, Arc<dyn Terminal>)> {
        let live = self.screens.iter().filter(|Screen { shown, .. }| {
            !shown.is_final && self.calls.iter().any(|call| call.shows(&shown.id))
        });
        live.filter_map(|it| Some((it.shown.id.clone(), it.terminal.upgrade()?)))
            .collect()
    }

    /// Takes new output, and gives the parameters of the updates that show it.
    pub(super) fn update(&mut self, outputs: Vec<Output>) -> Vec<Value> {
        let mut changed = Vec::new();
        for output in outputs {
            let mut shown = self.screens.iter_mut().map(|screen| &mut screen.shown);
            // Jobs can finish in any order, and the last word must stand.
            if let Some(shown) = shown.find(|it| it.id == output.id && !it.is_final) {
                changed.extend((shown.text != output.text).then(|| output.id.clone()));
                *shown = output;
            }
        }
        let calls = self.calls.iter();
        let calls = calls.filter(|call| changed.iter().any(|id| call.shows(id)));
        let update = |call: &ToolCall| {
            let mut content = call.content.clone();
            self.render(&mut content);
            let update = json!({ "sessionUpdate": "tool_call_update", "toolCallId": call.id, "content": content });
            json!({ "sessionId": call.session, "update": update })
        };
        calls.map(update).collect()
    }
}
