//! Stockade's own output. Progress goes to stderr, and a closed stderr never ends a run.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;
use stockade_acp::safe_text;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const DOUBT: Style = AnsiColor::Yellow.on_default().bold();

/// Writes to stderr. The text may quote an agent, so it is escaped; the style shows only at a terminal.
pub(crate) fn styled(style: Style, text: impl Display) {
    let text = format!("{style}{}{style:#}", safe_text(&text.to_string()));
    let _ = anstream::stderr().write_all(text.as_bytes());
}

pub(crate) fn heading(text: impl Display) {
    styled(BOLD, format_args!("\n{text}\n"));
}

pub(crate) fn note(text: impl Display) {
    styled(PLAIN, format_args!("stockade: {text}\n"));
}

pub(crate) fn warning(text: impl Display) {
    styled(DOUBT, "stockade: warning: ");
    styled(PLAIN, format_args!("{text}\n"));
}

pub(crate) fn error(text: impl Display) {
    styled(BAD, "stockade: error: ");
    styled(PLAIN, format_args!("{text}\n"));
}

/// Writes the one object that `--json` promises to stdout.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?).context("cannot write to stdout")
}
