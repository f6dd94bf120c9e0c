//! Stockade's own output. Progress goes to stderr, and a closed stderr never ends a run.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use rustix::termios::{OutputModes, tcgetattr};
use serde::Serialize;
use stockade_harness::reworded;
use stockade_text::{classify, reword, safe_line, safe_text};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const DOUBT: Style = AnsiColor::Yellow.on_default().bold();

const ERASE_LINE: &str = "\r\x1b[K";

/// Whether the cursor is at the end of a status line.
static STATUS_SHOWN: AtomicBool = AtomicBool::new(false);

/// One of Stockade's own messages, with each setting in it worded as its flag.
pub(crate) fn worded(message: impl Display) -> String {
    reword(&message.to_string(), |fix| match fix.value {
        Some(value) => format!("--{} {value}", fix.setting),
        None => format!("--{}", fix.setting),
    })
}

/// Writes to stderr. The text may quote an agent, so it is escaped; the style shows only at a terminal.
pub(crate) fn styled(style: Style, text: impl Display) {
    clear_status();
    let mut text = format!("{style}{}{style:#}", safe_text(&text.to_string()));
    // While a command has the terminal, a line feed does not return to the margin.
    if tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST)) {
        text = text.replace('\n', "\r\n");
    }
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

pub(crate) fn list(title: &str, items: impl IntoIterator<Item = impl Display>) {
    note(format_args!("{title}:"));
    items.into_iter().for_each(item);
}

/// One line of a list, whatever the text holds.
pub(crate) fn item(text: impl Display) {
    styled(PLAIN, format_args!("  - {}\n", safe_line(&worded(text))));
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

pub(crate) fn error(text: impl Display) {
    styled(BAD, "stockade: error: ");
    styled(PLAIN, format_args!("{}\n", worded(text)));
}

/// Writes a command's result to stdout.
pub(crate) fn out(text: impl Display) -> Result<()> {
    write!(io::stdout(), "{text}").context("cannot write to stdout")
}

/// Writes the one object that `--json` promises to stdout.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    clear_status();
    let value = reworded(serde_json::to_value(value)?, &|message| worded(message));
    let mut text = String::new();
    // JSON lets C1 and bidirectional controls stand as they are, and stdout may be a terminal.
    for (character, is_unsafe) in classify(&value.to_string()) {
        if !is_unsafe {
            text.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                text += &format!("\\u{unit:04x}");
            }
        }
    }
    out(text + "\n")
}
