//! What the harness tells its caller, and asks of it.

use serde_json::Value;
use stockade_acp::permission::{Answer, Request};
use stockade_changes::Progress;
use stockade_envguard::Redactor;

use crate::hosts::{HostAnswer, HostQuestion};

/// The fields that hold a message of the harness's own.
const MESSAGES: &[&str] = &["change", "fix", "message", "rule", "why"];

/// Something that happened. Its text has none of the run's secrets, but may be an agent's: make it safe before it reaches a terminal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The run has reached a step.
    Step(Step),
    /// Files are being listed, read, copied or applied. It comes often, and from any thread.
    Progress(Progress),
    /// What is being done, or what was found.
    Note(&'a str),
    /// Something is weaker or other than was asked for.
    Warning(&'a str),
    /// A failure that no call is left to return.
    Error(&'a str),
    /// A title, and the paths or other items under it.
    List(&'a str, &'a [String]),
    /// A title, and the last lines of a check's or an agent's output.
    Output(&'a str, &'a [String]),
    /// One line of a set-up's output, as it is written.
    SetupOutput(&'a str),
    /// A piece of an agent's message, up to the end of a line at most.
    Said {
        /// The piece.
        text: &'a str,
        /// Whether the piece before it ended a line.
        starts_line: bool,
    },
    /// An agent calls a tool that has this title.
    ToolCall(&'a str),
    /// A tool failed, for this reason.
    ToolFailed(&'a str),
    /// A sandbox has ended, and these values of the setting `allow-host` would allow what it was denied.
    HostsDenied(&'a [String]),
    /// An attempt did not pass, and another follows.
    Retry {
        /// Why it did not pass.
        reasons: &'a [stockade_verdict::Reason],
        /// How it ended.
        outcome: stockade_verdict::Outcome,
        /// The next attempt's number.
        next: u32,
        /// How many attempts there may be.
        most: u32,
    },
}

/// The steps at which cancelling comes to mean something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// The workspace is being copied. Cancelling removes the copy.
    Staging,
    /// The copying is over, however it ended.
    Staged,
    /// Agents and checks are about to run. Cancelling ends them, and the run still gets its outcome.
    Running,
}

/// Hears a run's events, and answers its questions. A closure that takes an [`Event`] is one that answers none.
///
/// It is called on the run's own threads, which wait for it.
pub trait Observer: Send + Sync {
    /// Hears one event.
    fn event(&self, event: Event<'_>);

    /// Whether someone is there to answer [`ask`](Self::ask).
    fn can_ask(&self) -> bool {
        false
    }

    /// Answers a request that no rule settles. The request is the agent's own text: show it only through `secrets`.
    fn ask(&self, _request: &Request, _secrets: &Redactor) -> Answer {
        Answer::Deny
    }

    /// Whether someone is there to answer [`ask_host`](Self::ask_host). If so, every sandbox with a network of its own gets a proxy.
    fn can_ask_host(&self) -> bool {
        false
    }

    /// Answers whether a sandbox may reach a host that no rule allows or denies. Only that host's connections wait. Return once the
    /// question [is withdrawn](HostQuestion::is_withdrawn).
    fn ask_host(&self, _question: &HostQuestion) -> HostAnswer {
        HostAnswer::Deny
    }

    /// Whether events are only shown, and kept nowhere. If not, an agent that is lent a login is heard once its turn is over, since
    /// it could change that login to a secret that is not yet known.
    fn keeps_nothing(&self) -> bool {
        false
    }

    /// Words the [settings](stockade_text::Fix) that a message names, for events, reports and an editor.
    fn word(&self, message: &str) -> String {
        message.to_owned()
    }
}

impl<F: Fn(Event<'_>) + Send + Sync> Observer for F {
    fn event(&self, event: Event<'_>) {
        self(event);
    }
}

/// A report or a result, with each of its messages passed through `word`. See [`Observer::word`].
pub fn reworded(value: Value, word: &dyn Fn(&str) -> String) -> Value {
    let field = |(name, value): (String, Value)| match value {
        Value::String(text) if MESSAGES.contains(&&*name) => (name, word(&text).into()),
        other => (name, reworded(other, word)),
    };
    match value {
        Value::Array(items) => items.into_iter().map(|item| reworded(item, word)).collect(),
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        other => other,
    }
}
