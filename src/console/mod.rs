//! The terminal as a run's observer.

mod keyboard;
mod progress;

use std::io::{self, IsTerminal};

use anyhow::Result;
use stockade_envguard::Redactor;
use stockade_harness::{Answer, Config, Event, Harness, Observer, Request};
use stockade_verdict::{Outcome, Reason};

use self::progress::Meter;
use crate::print::{self, BAD, DIM, DOUBT, GOOD, PLAIN};
use crate::signals;

/// A harness that prints its events, and that signals stop.
pub(crate) fn harness(config: Config) -> Result<Harness> {
    let harness = Harness::new(config)?.observer(Console(Meter::new()));
    Ok(signals::heeded_by(harness))
}

struct Console(Meter);

impl Observer for Console {
    fn event(&self, event: Event<'_>) {
        match event {
            Event::Step(step) => signals::reached(step),
            Event::Progress(progress) => self.0.show(progress),
            Event::Note(text) => print::note(text),
            Event::Warning(text) => print::warning(text),
            Event::Error(text) => print::error(text),
            Event::List(title, items) => print::list(title, items),
            Event::Output(title, lines) => {
                print::note(format_args!("{title}:"));
                lines
                    .iter()
                    .for_each(|line| print::styled(PLAIN, format_args!("  | {line}\n")));
            }
            Event::SetupOutput(line) => print::styled(DIM, format_args!("  | {line}\n")),
            // Behind a margin, an agent's words cannot pass for ours.
            Event::Said { text, starts_line } => {
                print::styled(
                    PLAIN,
                    format_args!("{}{text}", if starts_line { "  | " } else { "" }),
                );
            }
            Event::ToolCall(title) => print::styled(DIM, format_args!("  > {title}\n")),
            Event::ToolFailed(why) => print::styled(DOUBT, format_args!("  ! {why}\n")),
            Event::Retry {
                reasons,
                outcome,
                next,
                most,
            } => {
                show_outcome(outcome, reasons);
                print::heading(format_args!("Attempt {next} of {most}"));
            }
            _ => {}
        }
    }

    fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    fn ask(&self, request: &Request, secrets: &Redactor) -> Answer {
        keyboard::ask(request, secrets)
    }

    fn keeps_nothing(&self) -> bool {
        io::stderr().is_terminal()
    }

    fn word(&self, message: &str) -> String {
        print::worded(message)
    }
}

pub(crate) fn show_outcome(outcome: Outcome, reasons: &[Reason]) {
    let style = match outcome {
        Outcome::Passed => GOOD,
        Outcome::Failed => BAD,
        Outcome::Inconclusive => DOUBT,
    };
    print::styled(style, format_args!("stockade: {outcome}\n"));
    reasons.iter().for_each(print::item);
}
