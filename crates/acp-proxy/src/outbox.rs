use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;

/// Bytes on their way to a peer that may be slow to read them.
#[derive(Default)]
pub(crate) struct Outbox {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    writing: usize,
    closed: bool,
    broken: bool,
}

impl Queue {
    fn backlog(&self) -> usize {
        self.bytes.len() + self.writing
    }
}

impl Outbox {
    /// Never blocks. Gives the bytes that are now unread.
    pub(crate) fn push(&self, bytes: Vec<u8>) -> usize {
        let mut queue = lock(&self.queue);
        if queue.closed || queue.broken {
            return 0;
        }
        if queue.bytes.is_empty() {
            queue.bytes = bytes;
            self.changed.notify_all();
        } else {
            queue.bytes.extend(bytes);
        }
        queue.backlog()
    }

    /// Whether the peer has read all that it was sent.
    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.queue).backlog() == 0
    }

    /// Waits until at most `backlog` bytes are unread, or nothing more will be taken.
    pub(crate) fn wait_for_room(&self, backlog: usize) {
        drop(self.changed.wait_while(lock(&self.queue), |queue| {
            !queue.closed && queue.backlog() > backlog
        }));
    }

    /// Takes nothing more, and waits up to `patience` for the rest to be written.
    pub(crate) fn close(&self, patience: Duration) {
        let mut queue = lock(&self.queue);
        queue.closed = true;
        self.changed.notify_all();
        drop(
            self.changed
                .wait_timeout_while(queue, patience, |queue| queue.backlog() > 0),
        );
    }

    /// Writes to the peer until the outbox is closed and empty.
    pub(crate) fn pump(&self, mut peer: impl Write) -> io::Result<()> {
        loop {
            let idle = |queue: &mut Queue| queue.bytes.is_empty() && !queue.closed;
            let mut queue = self
                .changed
                .wait_while(lock(&self.queue), idle)
                .unwrap_or_else(PoisonError::into_inner);
            let bytes = std::mem::take(&mut queue.bytes);
            queue.writing = bytes.len();
            drop(queue);
            if bytes.is_empty() {
                return Ok(());
            }
            let written = peer.write_all(&bytes).and_then(|()| peer.flush());
            let mut queue = lock(&self.queue);
            queue.writing = 0;
            if written.is_err() {
                (queue.broken, queue.bytes) = (true, Vec::new());
            }
            self.changed.notify_all();
            written?;
        }
    }
}
