//! `stockade logs`: the turns and the checks of some work, during its run or after.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::{Context, Result};
use stockade_harness::{Config, LogEntry};
use stockade_text::{safe_line, safe_text};
use stockade_verdict::CheckStatus;

use crate::{console, print};

/// Show what the agents said and did, and what the checks printed
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The id of the work or the mission, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Go on showing a run that is still going, until it ends
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object; with --follow, one to a line for each entry
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let (mut entries, mut mid_line, mut written) = (Vec::new(), false, Ok(()));
    console::harness(Config::default())?.logs(args.id.as_deref(), args.follow, |entry| {
        written = match (args.json, args.follow) {
            (true, false) => {
                entries.push(entry);
                Ok(())
            }
            (true, true) => print::json(&entry),
            (false, _) => {
                let (text, mut out) = (shown(&entry, &mut mid_line), io::stdout());
                let written = out.write_all(safe_text(&text).as_bytes());
                written
                    .and_then(|()| out.flush())
                    .context("cannot write to stdout")
            }
        };
        match written {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    })?;
    if args.json && !args.follow {
        written = print::json(&serde_json::json!({"entries": entries}));
    }
    // A reader that has seen enough, such as `head`, is no error.
    let is_enough = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match written {
        Err(error) if !error.downcast_ref().is_some_and(is_enough) => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Behind a margin, an agent's words cannot pass for ours.
fn shown(entry: &LogEntry, mid_line: &mut bool) -> String {
    let behind = |margin: &str, text: &str| -> String {
        text.lines()
            .map(|line| format!("  {margin} {line}\n"))
            .collect()
    };
    let item = |text: &str| format!("  - {}\n", safe_line(text));
    let text = match entry {
        LogEntry::Said { text } => {
            let mut shown = String::new();
            for piece in text.split_inclusive('\n') {
                shown.extend([if *mid_line { "" } else { "  | " }, piece]);
                *mid_line = !piece.ends_with('\n');
            }
            return shown;
        }
        LogEntry::Turn { task, prompt } => {
            format!("turn of {task}, told:\n{}", behind(":", prompt))
        }
        LogEntry::ToolCall { title } => format!("  > {}\n", safe_line(title)),
        LogEntry::ToolFailed { text } => format!("  ! {}\n", safe_line(text)),
        LogEntry::Output { title, lines } => {
            format!("{title}:\n{}", behind("|", &lines.join("\n")))
        }
        LogEntry::Note { text, items } => {
            let items = String::from_iter(items.iter().map(|text| item(text)));
            format!("{}\n{items}", print::worded(text))
        }
        LogEntry::Ran {
            kind,
            command,
            status,
            output,
        } => {
            let command = command.as_ref().map(|it| format!(" `{}`", safe_line(it)));
            let ended = match status {
                Some(CheckStatus::Passed) => " passed".into(),
                Some(CheckStatus::Failed { code }) => format!(" exited with code {code}"),
                Some(CheckStatus::Faulted(fault)) => {
                    format!(" {}", safe_line(&print::worded(fault)))
                }
                _ => String::new(),
            };
            format!(
                "{kind}{}{ended}\n{}",
                command.unwrap_or_default(),
                behind("|", output)
            )
        }
        LogEntry::Outcome { outcome, reasons } => {
            let reasons = reasons.iter().map(|reason| item(&print::worded(reason)));
            format!("outcome: {outcome}\n{}", String::from_iter(reasons))
        }
        _ => return String::new(),
    };
    format!("{}{text}", if std::mem::take(mid_line) { "\n" } else { "" })
}
