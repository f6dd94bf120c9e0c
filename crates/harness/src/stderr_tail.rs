use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stockade_text::safe_text;

/// The last bytes of an agent's stderr. An agent blocks once nobody reads that pipe, so always drain it.
///
/// Clones share one buffer. To redact before the cut, put your redactor around a clone, which is a [`Write`], and
/// use [`drain_through`](Self::drain_through).
#[derive(Clone)]
pub struct StderrTail(Arc<(Mutex<Tail>, Condvar)>);

struct Tail {
    bytes: VecDeque<u8>,
    limit: usize,
    readers: usize,
}

impl StderrTail {
    /// An empty tail that keeps `limit` bytes. The default keeps 64 KiB.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new((
            Mutex::new(Tail {
                bytes: VecDeque::new(),
                limit,
                readers: 0,
            }),
            Condvar::new(),
        )))
    }

    /// Reads `stderr` to its end on a thread, into a tail of the default size. Fails if no thread can start.
    pub fn drain(stderr: impl Read + Send + 'static) -> io::Result<Self> {
        let tail = Self::default();
        tail.drain_through(stderr, tail.clone())?;
        Ok(tail)
    }

    /// Copies `stderr` on a thread to `filter`, a writer that leads to this tail, and then drops `filter`.
    pub fn drain_through(
        &self,
        mut stderr: impl Read + Send + 'static,
        mut filter: impl Write + Send + 'static,
    ) -> io::Result<()> {
        let reading = Reading::new(self);
        std::thread::Builder::new()
            .name("acp-stderr".into())
            .spawn(move || {
                if io::copy(&mut stderr, &mut filter)
                    .and_then(|_| filter.flush())
                    .is_err()
                {
                    let _ = io::copy(&mut stderr, &mut io::sink());
                }
                drop(filter);
                drop(reading);
            })?;
        Ok(())
    }

    /// What has been kept so far, safe for a terminal.
    pub fn text(&self) -> String {
        safe_text(&String::from_utf8_lossy(
            self.tail().bytes.make_contiguous(),
        ))
        .into_owned()
    }

    /// Waits up to `patience` for stderr to end, so that a crash's last words are in, then gives [`text`](Self::text).
    pub fn finish(&self, patience: Duration) -> String {
        let waited = self
            .0
            .1
            .wait_timeout_while(self.tail(), patience, |tail| tail.readers > 0);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        self.text()
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, bytes: &[u8]) {
        let mut tail = self.tail();
        let bytes = &bytes[bytes.len().saturating_sub(tail.limit)..];
        let excess = (tail.bytes.len() + bytes.len()).saturating_sub(tail.limit);
        tail.bytes.drain(..excess);
        tail.bytes.extend(bytes);
    }
}

impl Default for StderrTail {
    fn default() -> Self {
        Self::new(64 << 10)
    }
}

impl Write for StderrTail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.keep(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl std::fmt::Debug for StderrTail {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StderrTail").finish_non_exhaustive()
    }
}

/// Marks the tail as unfinished while it lives.
struct Reading(StderrTail);

impl Reading {
    fn new(tail: &StderrTail) -> Self {
        tail.tail().readers += 1;
        Self(tail.clone())
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.tail().readers -= 1;
        self.0.0.1.notify_all();
    }
}
