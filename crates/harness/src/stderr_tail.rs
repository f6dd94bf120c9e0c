//! The end of a command's output.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use stockade_envguard::Redactor;
use stockade_text::safe_text;

use crate::lock::lock;

/// The last bytes of an agent's stderr. An agent blocks once nobody reads that pipe, so always drain it.
///
/// Clones share one buffer, and each is a [`Write`] to it.
#[derive(Clone, derive_more::Debug)]
#[debug("StderrTail {{ .. }}")]
pub struct StderrTail(Arc<(Mutex<Tail>, Condvar)>);

/// The last `limit` bytes of a stream.
#[derive(Default)]
pub(crate) struct Tail {
    pub(crate) bytes: VecDeque<u8>,
    pub(crate) limit: usize,
    /// Whether there were more.
    pub(crate) is_cut: bool,
    /// Whether a thread is still reading the stream.
    pub(crate) is_open: bool,
}

impl Tail {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub(crate) fn keep(&mut self, bytes: &[u8]) {
        self.is_cut |= self.bytes.len() + bytes.len() > self.limit;
        let bytes = &bytes[bytes.len().saturating_sub(self.limit)..];
        let excess = (self.bytes.len() + bytes.len()).saturating_sub(self.limit);
        self.bytes.drain(..excess);
        self.bytes.extend(bytes);
    }
}

impl StderrTail {
    /// An empty tail that keeps `limit` bytes. The default keeps 64 KiB.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new((Mutex::new(Tail::new(limit)), Condvar::new())))
    }

    /// Reads `stderr` to its end on a thread. Fails if no thread can start.
    ///
    /// It redacts before it cuts. The writer may have been killed in the middle of a secret, so the end counts as cut too.
    pub fn drain(
        self,
        mut stderr: impl Read + Send + 'static,
        secrets: &Redactor,
    ) -> io::Result<Self> {
        lock(&self.0.0).is_open = true;
        let shared = self.0.clone();
        let mut clean = secrets.writer(self.clone());
        let read = move || {
            let _ = io::copy(&mut stderr, &mut clean);
            let _ = clean.finish_cut();
            lock(&shared.0).is_open = false;
            shared.1.notify_all();
        };
        std::thread::Builder::new()
            .name("tail".into())
            .spawn(read)?;
        Ok(self)
    }

    /// What has been kept so far, safe for a terminal.
    pub fn text(&self) -> String {
        self.finish(Duration::ZERO)
    }

    /// Waits up to `patience` for stderr to end, so that a crash's last words are in, then gives [`text`](Self::text).
    pub fn finish(&self, patience: Duration) -> String {
        safe_text(&self.unescaped(patience).0).into_owned()
    }

    /// As [`finish`](Self::finish), with the text as it was written, and whether there was more.
    pub(crate) fn unescaped(&self, patience: Duration) -> (String, bool) {
        let (tail, ended) = &*self.0;
        drop(ended.wait_timeout_while(lock(tail), patience, |tail| tail.is_open));
        let mut tail = lock(tail);
        let text = String::from_utf8_lossy(tail.bytes.make_contiguous()).into_owned();
        (text, tail.is_cut)
    }
}

impl Default for StderrTail {
    fn default() -> Self {
        Self::new(64 << 10)
    }
}

impl Write for StderrTail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0.0).keep(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
