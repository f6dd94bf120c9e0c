//! The terminal as a run's observer.

mod hosts;
mod keyboard;
mod loan;
mod progress;

use std::io::{self, IsTerminal};

use anyhow::Result;
use rustix::fs::FileType;
use stockade_envguard::Redactor;
use stockade_harness::{
    Answer, Config, Event, Harness, HostAnswer, HostQuestion, Observer, Request, Step,
};
use stockade_jail::files::{file_type, standard};
use stockade_verdict::{Outcome, Reason};

pub(crate) use self::hosts::show_denied;
pub(crate) use self::loan::Relay;
use self::progress::Meter;
use crate::print::{self, BAD, DIM, DOUBT, GOOD, PLAIN};
use crate::signals;

/// A harness that prints its events, and that signals stop.
pub(crate) fn harness(config: Config) -> Result<Harness> {
    observed(config, Output::Events)
}

/// As [`harness`], for a command that writes to this process's streams: through the foreground's relay, or not.
pub(crate) fn for_command(config: Config, is_relayed: bool) -> Result<Harness> {
    // What a pipe's reader prints could land on a question.
    let is_piped = matches!(file_type(standard(1)), FileType::Fifo | FileType::Socket);
    match is_relayed && !is_piped {
        true => observed(config, Output::Relayed),
        false => observed(config, Output::Unchecked),
    }
}

fn observed(config: Config, output: Output) -> Result<Harness> {
    let meter = Meter::new();
    let harness = Harness::new(config)?.observer(Console { meter, output });
    Ok(signals::heeded_by(harness))
}

/// How what a sandbox says reaches the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Events,
    Relayed,
    /// In a way that cannot be held back for a question.
    Unchecked,
}

struct Console {
    meter: Meter,
    output: Output,
}

impl Observer for Console {
    fn event(&self, event: Event<'_>) {
        let _terminal = loan::hold();
        match event {
            Event::HostsDenied(rules) => hosts::note_denied(rules),
            Event::Step(step) => {
                if step == Step::Staging {
                    stockade_jail::expect_large_heaps();
                }
                signals::reached(step)
            }
            Event::Progress(progress) => self.meter.show(progress),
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

    fn can_ask_host(&self) -> bool {
        self.output != Output::Unchecked && hosts::is_attended()
    }

    fn ask_host(&self, question: &HostQuestion) -> HostAnswer {
        hosts::ask(question, self.output == Output::Relayed)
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
