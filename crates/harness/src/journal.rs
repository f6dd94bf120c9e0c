//! The file in which a run's events are kept as they come, for whoever looks later or from another process.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use stockade_verdict::{CheckStatus, Outcome, Reason};

use crate::event::Event;
use crate::lock::lock;

/// How many bytes of events one command keeps.
const MAX_BYTES: usize = 64 << 20;

/// One thing that happened to some work. Its text has no secret of the run, but may be an agent's: make it safe before it
/// reaches a terminal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LogEntry {
    /// A turn begins.
    Turn {
        /// Its task's id.
        task: String,
        /// What the agent is told.
        prompt: String,
    },
    /// A piece of an agent's message.
    Said {
        /// The piece.
        text: String,
    },
    /// An agent calls a tool.
    ToolCall {
        /// The call's title.
        title: String,
    },
    /// A tool failed.
    ToolFailed {
        /// Its reason.
        text: String,
    },
    /// The agent's report, or the end of its stderr.
    Output {
        /// What it is.
        title: String,
        /// Its last lines.
        lines: Vec<String>,
    },
    /// One of Stockade's own notes, warnings or lists.
    Note {
        /// The note, or the list's title.
        text: String,
        /// The list's items.
        items: Vec<String>,
    },
    /// A check or a set-up command has ended.
    Ran {
        /// `setup`, `check`, or for a differential check `before` or `after`.
        kind: String,
        /// The command. Work of the first release did not keep it.
        command: Option<String>,
        /// How it ended. Nor did that work keep this.
        status: Option<CheckStatus>,
        /// The end of what it printed.
        output: String,
    },
    /// A receipt was signed.
    Outcome {
        /// What it says.
        outcome: Outcome,
        /// Why that is no pass.
        reasons: Vec<Reason>,
    },
}

/// A line of the file. What is kept in the logs folder anyway is only named.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Line {
    Entry(LogEntry),
    Trace(String),
    Log {
        file: String,
        command: Option<String>,
        status: Option<CheckStatus>,
    },
}

/// Where a run's events go, once it has a folder. No failure to keep them ends the run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Journal(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// It is locked for sharing, by which a reader knows that more may come.
    file: Option<File>,
    written: usize,
    /// How many turns are going, and how many of those may yet gain a secret.
    turns: usize,
    unsafe_turns: usize,
}

/// Undoes what the call that returned it began.
#[must_use]
pub(crate) struct Until(Journal, fn(&mut State));

impl Drop for Until {
    fn drop(&mut self) {
        (self.1)(&mut lock(&self.0.0));
    }
}

impl Journal {
    /// Adds to the file at `path`, unless that has begun already. A new file starts with what came `before`.
    pub(crate) fn open(&self, path: &Path, before: impl FnOnce() -> Vec<Line>) -> Until {
        let open = || -> io::Result<File> {
            let mut options = File::options();
            let file = options.append(true).create(true).mode(0o600).open(path)?;
            file.lock_shared().map(|()| file)
        };
        if lock(&self.0).file.is_some() {
            return Until(self.clone(), |_| {});
        }
        let is_new = !path.exists();
        let mut file = open().ok();
        // A writer that was killed may have left half a line.
        if let Some(file) = file.as_mut().filter(|_| !is_new) {
            let _ = file.write_all(b"\n");
        }
        lock(&self.0).file = file;
        if is_new {
            before().into_iter().for_each(|line| self.write(&line));
        }
        Until(self.clone(), |state| {
            // Closing is not enough while a child that another thread forked still shares the file.
            let _ = state.file.take().map(|file| file.unlock());
        })
    }

    /// Marks a turn. One that is lent a login may gain a secret that only its end shows, so nothing is kept meanwhile.
    pub(crate) fn turn(&self, task: &str, prompt: String, lends_login: bool) -> Until {
        let task = task.to_owned();
        self.write(&Line::Entry(LogEntry::Turn { task, prompt }));
        let mut state = lock(&self.0);
        if lends_login {
            state.unsafe_turns += 1;
            Until(self.clone(), |state| state.unsafe_turns -= 1)
        } else {
            state.turns += 1;
            Until(self.clone(), |state| state.turns -= 1)
        }
    }

    pub(crate) fn hear(&self, event: Event<'_>) {
        if matches!(event, Event::Step(_) | Event::Progress(_)) {
            return;
        }
        let in_turn = match &*lock(&self.0) {
            State { file: None, .. } => return,
            state if state.unsafe_turns > 0 || state.written > MAX_BYTES => return,
            state => state.turns > 0,
        };
        let note = |text: String, items: &[String]| LogEntry::Note {
            text,
            items: items.to_vec(),
        };
        let entry = match event {
            Event::Said { text, .. } => LogEntry::Said { text: text.into() },
            Event::ToolCall(title) => LogEntry::ToolCall {
                title: title.into(),
            },
            Event::ToolFailed(text) => LogEntry::ToolFailed { text: text.into() },
            // Outside a turn it is the end of a log that is kept whole.
            Event::Output(title, lines) if in_turn => LogEntry::Output {
                title: title.into(),
                lines: lines.to_vec(),
            },
            Event::Note(text) => note(text.into(), &[]),
            Event::Warning(text) => note(format!("warning: {text}"), &[]),
            Event::Error(text) => note(format!("error: {text}"), &[]),
            Event::List(title, items) => note(format!("{title}:"), items),
            _ => return,
        };
        self.write(&Line::Entry(entry));
        if lock(&self.0).written > MAX_BYTES {
            let cut = note("the rest of the messages is over 64 MiB".into(), &[]);
            self.write(&Line::Entry(cut));
        }
    }

    /// Keeps a line that has been redacted.
    pub(crate) fn write(&self, line: &Line) {
        let state = &mut *lock(&self.0);
        if let (Some(file), Ok(text)) = (&mut state.file, serde_json::to_string(line)) {
            state.written += text.len();
            let _ = file.write_all((text + "\n").as_bytes());
        }
    }
}
