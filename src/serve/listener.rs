//! The client as a run's observer.

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stockade_envguard::Redactor;
use stockade_harness::{
    Answer, Cancel, Config, Event, Harness, HostAnswer, HostQuestion, Observer, Request,
};
use stockade_jail::lock;
use stockade_text::safe_text;

use super::call::Call;
use super::client::{Client, Id};
use super::failure::Result;

/// How often progress is told, and a question looked at to see whether it still stands.
const GLANCE: Duration = Duration::from_millis(100);

/// The questions that a client answers.
#[derive(Clone, Copy, Default)]
pub(super) struct Answers {
    pub(super) permissions: bool,
    pub(super) hosts: bool,
}

struct Listener {
    client: Arc<Client>,
    handle: Id,
    cancel: Cancel,
    answers: Answers,
    last_progress: Mutex<Instant>,
}

/// A harness whose events and questions name this call, and which the call's cancellation ends.
pub(super) fn harness(call: &Call, config: Config, answers: Answers) -> Result<Harness> {
    let listener = Listener {
        client: call.client.clone(),
        handle: call.ticket.id,
        cancel: call.ticket.cancel.clone(),
        answers,
        last_progress: Mutex::new(Instant::now()),
    };
    let harness = Harness::new(config)?.observer(listener);
    Ok(harness.cancelled_by(&call.ticket.cancel))
}

/// Warns of something about the handle that this call opens.
pub(super) fn warn(call: &Call, message: &str) {
    let text = call.client.word(message);
    let event = json!({"handle": call.ticket.id, "kind": "warning", "text": text, "items": []});
    call.client.notify("event", event);
}

impl Listener {
    /// Sends a question, and waits. Without an answer, it gives `null`.
    fn put(&self, method: &str, params: Value, is_withdrawn: impl Fn() -> bool) -> Value {
        let (id, answered) = self.client.ask(self.handle, method, params);
        loop {
            if is_withdrawn() || self.cancel.is_cancelled() {
                self.client.settle(id, Value::Null);
            }
            match answered.recv_timeout(GLANCE) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => return answer.unwrap_or_default(),
            }
        }
    }
}

impl Observer for Listener {
    fn event(&self, event: Event<'_>) {
        let (kind, text, items): (_, String, &[String]) = match event {
            Event::Step(step) => ("step", format!("{step:?}").to_lowercase(), &[]),
            Event::Progress(progress) => {
                let mut last = lock(&self.last_progress);
                if last.elapsed() < GLANCE {
                    return;
                }
                *last = Instant::now();
                let total = progress.total.map(|total| format!(" of {total}"));
                let (phase, done) = (progress.phase, progress.done);
                let text = format!("{phase:?} {done}{}", total.unwrap_or_default());
                ("progress", text.to_lowercase(), &[])
            }
            Event::Note(text) => ("note", text.into(), &[]),
            Event::Warning(text) => ("warning", text.into(), &[]),
            Event::Error(text) => ("error", text.into(), &[]),
            Event::List(title, items) => ("list", self.word(title), items),
            Event::Output(title, lines) => ("output", title.into(), lines),
            Event::SetupOutput(line) => ("setup-output", line.into(), &[]),
            Event::Said { text, .. } => ("said", text.into(), &[]),
            Event::ToolCall(title) => ("tool-call", title.into(), &[]),
            Event::ToolFailed(why) => ("tool-failed", why.into(), &[]),
            Event::HostsDenied(rules) => {
                let title = self.word("setting `allow-host` would allow what was denied");
                ("hosts-denied", title, rules)
            }
            Event::Retry {
                reasons,
                next,
                most,
                ..
            } => (
                "retry",
                format!("attempt {next} of {most}"),
                &Vec::from_iter(reasons.iter().map(|reason| self.word(&reason.message))),
            ),
            _ => return,
        };
        let items = Vec::from_iter(items.iter().map(|item| safe_text(item)));
        let event =
            json!({"handle": self.handle, "kind": kind, "text": safe_text(&text), "items": items});
        self.client.notify("event", event);
    }

    fn can_ask(&self) -> bool {
        self.answers.permissions
    }

    fn ask(&self, request: &Request, secrets: &Redactor) -> Answer {
        let shown = |text: &str| safe_text(&secrets.redact_str(text)).into_owned();
        let command = request.command().map(|command| match command {
            Value::String(line) => shown(line),
            words => shown(&words.to_string()),
        });
        let paths = request.paths().into_iter();
        let question = json!({
            "handle": self.handle,
            "kind": request.kind(),
            "title": shown(&request.tool_call().title),
            "command": command,
            "paths": Vec::from_iter(paths.map(|path| shown(&path.to_string_lossy()))),
        });
        match self
            .put("permission", question, || request.is_withdrawn())
            .as_str()
        {
            Some("allow") => Answer::Allow,
            Some("allow-kind") => Answer::AllowKind,
            _ => Answer::Deny,
        }
    }

    fn can_ask_host(&self) -> bool {
        self.answers.hosts
    }

    fn ask_host(&self, question: &HostQuestion) -> HostAnswer {
        let target = question.target();
        let params = json!({
            "handle": self.handle,
            "host": target.host(),
            "port": target.port(),
            "private": target.is_private(),
            "name": question.name().map(|name| name.host()),
        });
        match self
            .put("host", params, || question.is_withdrawn())
            .as_str()
        {
            Some("once") => HostAnswer::Once,
            Some("run") => HostAnswer::Run,
            Some("save") => HostAnswer::Save,
            _ => HostAnswer::Deny,
        }
    }

    fn word(&self, message: &str) -> String {
        self.client.word(message)
    }
}
