//! A permission question at the terminal.

use std::io::{self, BufReader, Read, Write};
use std::sync::{Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use stockade_acp::permission::{Answer, Prompt, Request};
use stockade_envguard::Redactor;

use crate::text_prompt::TextPrompt;

/// Asks on stderr without these secrets, and takes for an answer only what is typed while the question stands.
pub(super) fn ask(request: &Request, secrets: &Redactor) -> Answer {
    /// Every turn's policy shares the one keyboard.
    static KEYBOARD: Mutex<()> = Mutex::new(());
    let _keyboard = KEYBOARD.lock().unwrap_or_else(PoisonError::into_inner);
    if request.is_withdrawn() || tcflush(io::stdin(), QueueSelector::IFlush).is_err() {
        return Answer::Deny;
    }
    let mut prompt = TextPrompt {
        input: BufReader::new(Typed(request)),
        output: io::stderr(),
        secrets: secrets.clone(),
    };
    let answer = prompt.ask(request);
    if request.is_withdrawn() {
        let _ = writeln!(io::stderr(), "withdrawn");
    }
    answer
}

/// The terminal's input, unbuffered, which ends when the request is withdrawn.
struct Typed<'a>(&'a Request);

impl Read for Typed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const GLANCE: Timespec = Timespec {
            tv_sec: 0,
            tv_nsec: 50_000_000,
        };
        let stdin = io::stdin();
        loop {
            let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&GLANCE))?;
            if self.0.is_withdrawn() {
                return Ok(0);
            }
            if ready > 0 {
                return Ok(rustix::io::read(&stdin, buffer)?);
            }
        }
    }
}
