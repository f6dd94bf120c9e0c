//! A permission question at the terminal.

use std::io::{self, BufReader, Read, Write};
use std::sync::{Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use stockade_acp::permission::{Answer, Prompt, Request};
use stockade_envguard::Redactor;

use crate::text_prompt::TextPrompt;

/// Every question shares the one keyboard.
pub(super) static KEYBOARD: Mutex<()> = Mutex::new(());
/// How often a question is looked at, to see whether it still stands.
pub(super) const GLANCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// Asks on stderr without these secrets, and takes for an answer only what is typed while the question stands.
pub(super) fn ask(request: &Request, secrets: &Redactor) -> Answer {
    let _keyboard = KEYBOARD.lock().unwrap_or_else(PoisonError::into_inner);
    if request.is_withdrawn() || tcflush(io::stdin(), QueueSelector::IFlush).is_err() {
        return Answer::Deny;
    }
    let is_over = || request.is_withdrawn();
    let mut prompt = TextPrompt {
        input: BufReader::new(Typed(&is_over)),
        output: io::stderr(),
        secrets: secrets.clone(),
    };
    let answer = prompt.ask(request);
    if request.is_withdrawn() {
        let _ = writeln!(io::stderr(), "withdrawn");
    }
    answer
}

/// The terminal's input, unbuffered, which ends once the function says that the question is over.
pub(super) struct Typed<'a, F>(pub(super) &'a F);

impl<F: Fn() -> bool> Read for Typed<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = io::stdin();
        loop {
            let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&GLANCE))?;
            if self.0() {
                return Ok(0);
            }
            if ready > 0 {
                return Ok(rustix::io::read(&stdin, buffer)?);
            }
        }
    }
}
