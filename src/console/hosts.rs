//! A question about a host at the terminal, and the flags for what was denied.
//!
//! A command can print what looks like this question, make the terminal type a reply, or have the
//! user press a key at the right moment. So a yes needs a random number that only the question shows.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::getpgrp;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, Termios, tcflush,
    tcgetattr, tcgetpgrp, tcsetattr,
};
use stockade_harness::{HostAnswer, HostQuestion};
use stockade_jail::lock;

use super::keyboard::{KEYBOARD, Typed};
use super::loan::Loan;
use crate::print;

/// How long a question waits. After that, nobody seems to be there.
const PATIENCE: Duration = Duration::from_secs(60);
const TRIES: usize = 3;
/// Undoes what could hide or move part of the question: an unfinished sequence, held-back drawing,
/// margins, colours, another character set, inserting, and lines that do not wrap.
const RESET: &str =
    "\x18\x1b\\\x1b[?2026l\x1b7\x1b[?69l\x1b[r\x1b8\x1b[m\x0f\x1b(B\x1b[4l\x1b[?7h\r\n\x1b[J";

/// Whether the user has asked for no more questions, or has left one unanswered.
static SILENCED: AtomicBool = AtomicBool::new(false);
/// The rules that would allow what was denied so far.
static DENIED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Whether a question would be seen, and reading its answer would not stop this process.
pub(super) fn is_attended() -> bool {
    io::stdin().is_terminal()
        && io::stderr().is_terminal()
        && tcgetpgrp(io::stdin()).map_or(true, |group| group == getpgrp())
}

/// Asks. With `needs_relay`, the command has a terminal, and can be held off only while that is relayed.
pub(super) fn ask(question: &HostQuestion, needs_relay: bool) -> HostAnswer {
    let _keyboard = lock(&KEYBOARD);
    while !SILENCED.load(SeqCst) && !question.is_withdrawn() && is_attended() {
        let loan = Loan::take();
        if needs_relay && !loan.is_relayed() {
            break;
        }
        let answer = converse(question, &loan).unwrap_or(Some(HostAnswer::Deny));
        drop(loan);
        // What has waited is shown before the next question, or before this one comes again.
        std::thread::sleep(Duration::from_millis(100));
        if let Some(answer) = answer {
            return answer;
        }
    }
    HostAnswer::Deny
}

/// `None` means that the terminal was recalled.
fn converse(question: &HostQuestion, loan: &Loan) -> io::Result<Option<HostAnswer>> {
    let _lines = LineMode::enter()?;
    let number = 100 + getrandom::u32()? % 900;
    let target = question.target();
    let about = match question.name() {
        Some(name) => format!("{name} leads to {target}, which is not on the public internet"),
        None if target.is_private() => {
            format!("the sandbox wants to reach {target}, which is not on the public internet")
        }
        None => format!("the sandbox wants to reach {target}, which no rule allows"),
    };
    print::clear_status();
    let start = if loan.is_relayed() { RESET } else { "\n" };
    let mut screen = io::stderr();
    tcflush(io::stdin(), QueueSelector::IFlush)?;
    let text = format!(
        "{start}stockade: {about}.\n  \
        o{number} allows it once, r{number} for this run, and s{number} saves it for this workspace.\n  \
        Enter denies it, and q stops these questions.\n"
    );
    screen.write_all(text.as_bytes())?;
    let deadline = Instant::now() + PATIENCE;
    let is_over = || question.is_withdrawn() || loan.is_recalled() || Instant::now() > deadline;
    let mut typed = BufReader::new(Typed(&is_over));
    for _ in 0..TRIES {
        write!(screen, "Allow {target}? ")?;
        let mut line = Vec::new();
        typed.by_ref().take(4096).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            if Instant::now() > deadline {
                SILENCED.store(true, SeqCst);
                writeln!(screen, "no answer; this run asks no more")?;
            } else {
                writeln!(screen, "{}", if is_over() { "withdrawn" } else { "" })?;
            }
            return Ok((!loan.is_recalled()).then_some(HostAnswer::Deny));
        }
        let line = String::from_utf8_lossy(&line).trim().to_ascii_lowercase();
        match (line.strip_suffix(&number.to_string()), &*line) {
            (Some("o"), _) => return Ok(Some(HostAnswer::Once)),
            (Some("r"), _) => return Ok(Some(HostAnswer::Run)),
            (Some("s"), _) => return Ok(Some(HostAnswer::Save)),
            (_, "" | "n" | "no") => break,
            (_, "q") => {
                SILENCED.store(true, SeqCst);
                break;
            }
            _ => writeln!(
                screen,
                "  Type o{number}, r{number}, s{number}, or nothing."
            )?,
        }
    }
    Ok(Some(HostAnswer::Deny))
}

/// Has the terminal read whole lines, until it is dropped.
struct LineMode(Termios);

impl LineMode {
    fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut lines = saved.clone();
        lines.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        lines.input_modes |= InputModes::ICRNL;
        lines.output_modes |= OutputModes::OPOST;
        tcsetattr(io::stdin(), OptionalActions::Drain, &lines)?;
        Ok(Self(saved))
    }
}

impl Drop for LineMode {
    fn drop(&mut self) {
        // Half an answer is not for the command.
        let _ = tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
    }
}

pub(super) fn note_denied(rules: &[String]) {
    let mut denied = lock(&DENIED);
    for rule in rules {
        if !denied.contains(rule) {
            denied.push(rule.clone());
        }
    }
}

/// Prints the flags that would allow all that was denied. Call it last.
pub(crate) fn show_denied() {
    let flag = |rule: &String| match rule.starts_with('[') {
        // A shell would expand the brackets.
        true => format!(" setting `allow-host = '{rule}'`"),
        false => format!(" setting `allow-host = {rule}`"),
    };
    let flags = String::from_iter(lock(&DENIED).iter().map(flag));
    if !flags.is_empty() {
        print::note(format_args!("to allow what was denied, add{flags}"));
    }
}
