//! Stockade's own output. Progress goes to stderr, and a closed stderr never ends a run.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, RwLock};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use stockade_envguard::Redactor;
use stockade_text::{classify, reword, safe_line, safe_text};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const DOUBT: Style = AnsiColor::Yellow.on_default().bold();

/// The JSON fields that hold a message of Stockade's own.
const MESSAGE_FIELDS: &[&str] = &["change", "fix", "message", "rule", "why"];
const ERASE_LINE: &str = "\r\x1b[K";

/// What is kept out of everything on stderr.
static SECRETS: RwLock<Option<Redactor>> = RwLock::new(None);
/// Whether the cursor is at the end of a status line.
static STATUS_SHOWN: AtomicBool = AtomicBool::new(false);

/// Redacts all that is printed from now on. Text that is cut or streamed must be redacted before that.
pub(crate) fn redact_with(secrets: &Redactor) {
    *SECRETS.write().unwrap_or_else(PoisonError::into_inner) = Some(secrets.clone());
}

/// Text without the secrets of [`redact_with`].
pub(crate) fn redacted(text: impl Display) -> String {
    let text = text.to_string();
    match &*SECRETS.read().unwrap_or_else(PoisonError::into_inner) {
        Some(secrets) => secrets.redact_str(&text),
        None => text,
    }
}

/// One of Stockade's own messages, with each setting in it worded as its flag.
pub(crate) fn worded(message: impl Display) -> String {
    reword(&message.to_string(), |fix| match fix.value {
        Some(value) => format!("--{} {value}", fix.setting),
        None => format!("--{}", fix.setting),
    })
}

/// Words the messages in a JSON value.
pub(crate) fn word_json(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(word_json),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::String(text) if MESSAGE_FIELDS.contains(&&**name) => {
                        *text = worded(&text)
                    }
                    other => word_json(other),
                }
            }
        }
        _ => {}
    }
}

/// Writes to stderr. The text may quote an agent, so it is escaped; the style shows only at a terminal.
pub(crate) fn styled(style: Style, text: impl Display) {
    clear_status();
    let text = format!("{style}{}{style:#}", safe_text(&redacted(text)));
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// A line that, at a terminal, the next output replaces.
pub(crate) fn status(text: impl Display) {
    if io::stderr().is_terminal() {
        styled(DIM, format_args!("stockade: {text}"));
        STATUS_SHOWN.store(true, Ordering::Relaxed);
    } else {
        note(text);
    }
}

pub(crate) fn clear_status() {
    if STATUS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
    }
}

/// "1 change", "2 changes".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn list(title: &str, items: impl IntoIterator<Item = String>) {
    note(format_args!("{title}:"));
    items.into_iter().for_each(item);
}

/// One line of a list, whatever the text holds.
pub(crate) fn item(text: impl Display) {
    styled(
        PLAIN,
        format_args!("  - {}\n", safe_line(&redacted(worded(text)))),
    );
}

/// The commands that make sense now, each with what it does.
pub(crate) fn next(commands: impl IntoIterator<Item = (String, &'static str)>) {
    let commands = Vec::from_iter(commands);
    let width = commands
        .iter()
        .map(|(command, _)| command.len())
        .filter(|length| *length <= 60)
        .max()
        .unwrap_or(0);
    note("next:");
    for (command, purpose) in commands {
        styled(BOLD, format_args!("  {command:width$}"));
        styled(DIM, format_args!("  # {purpose}\n"));
    }
}

pub(crate) fn heading(text: impl Display) {
    styled(BOLD, format_args!("\n{text}\n"));
}

pub(crate) fn note(text: impl Display) {
    styled(PLAIN, format_args!("stockade: {}\n", worded(text)));
}

pub(crate) fn warning(text: impl Display) {
    styled(DOUBT, "stockade: warning: ");
    styled(PLAIN, format_args!("{}\n", worded(text)));
}

/// A warning about the policy, which would otherwise be repeated for each turn.
pub(crate) fn warning_once(text: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = GIVEN
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(text.to_string());
    if is_new {
        warning(text);
    }
}

pub(crate) fn error(text: impl Display) {
    styled(BAD, "stockade: error: ");
    styled(PLAIN, format_args!("{}\n", worded(text)));
}

/// Writes the one object that `--json` promises to stdout.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    clear_status();
    let mut value = serde_json::to_value(value)?;
    word_json(&mut value);
    let mut text = String::new();
    // JSON lets C1 and bidirectional controls stand as they are, and stdout may be a terminal.
    for (character, is_unsafe) in classify(&value.to_string()) {
        if !is_unsafe {
            text.push(character);
        } else {
            text.extend(
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    writeln!(io::stdout(), "{text}").context("cannot write to stdout")
}
