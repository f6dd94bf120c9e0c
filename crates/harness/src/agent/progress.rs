//! Showing a long command while it runs.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use stockade_text::safe_line;

use crate::event::Event;
use crate::scope::Scope;

const MAX_LINES: usize = 1000;
const MAX_LINE: usize = 1000;
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Shows the first lines of output that has been redacted already.
pub(super) struct Echo<'a> {
    scope: &'a Scope,
    line: Vec<u8>,
    lines: usize,
}

impl<'a> Echo<'a> {
    pub(super) fn new(scope: &'a Scope) -> Self {
        Self {
            scope,
            line: Vec::new(),
            lines: 0,
        }
    }

    /// Shows an unfinished last line, and says whether every line was shown.
    pub(super) fn finish(mut self) -> bool {
        self.end_line();
        self.lines <= MAX_LINES
    }

    fn end_line(&mut self) {
        if !self.line.trim_ascii().is_empty() {
            self.lines += 1;
            if self.lines <= MAX_LINES {
                let line = String::from_utf8_lossy(&self.line);
                self.scope.emit(Event::SetupOutput(&safe_line(&line)));
            }
        }
        self.line.clear();
    }
}

impl Write for Echo<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' => self.end_line(),
                _ if self.line.len() < MAX_LINE => self.line.push(byte),
                _ => {}
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes to both.
pub(super) struct Tee<A, B>(pub(super) A, pub(super) B);

impl<A: Write, B: Write> Write for Tee<A, B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().and(self.1.flush())
    }
}

/// Does `work`, and says now and then that it goes on, since an installer may print nothing until it ends.
pub(super) fn with_heartbeat<T>(scope: &Scope, doing: &str, work: impl FnOnce() -> T) -> T {
    let (began, (running, ended)) = (Instant::now(), mpsc::channel::<()>());
    std::thread::scope(|threads| {
        let beat = move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                scope.note(format_args!(
                    "still {doing}, after {} s",
                    began.elapsed().as_secs()
                ));
            }
        };
        // Without a thread, the work is only quieter.
        let _ = std::thread::Builder::new().spawn_scoped(threads, beat);
        let _running = running;
        work()
    })
}
