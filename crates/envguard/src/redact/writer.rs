use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;

use aho_corasick::automaton::StateID;

use super::Redactor;

/// How much of a write is taken at once, which bounds the matches that wait.
const PIECE: usize = 64 << 10;
/// The longest start of a secret that a pause shows. Ordinary words end in one as short, and it gives little away.
const HARMLESS_START: usize = 2;

/// Redacts what is written through it, with the same result however the stream is cut.
///
/// Text that cannot begin a secret is passed on at once. The rest, never more than the longest
/// spelling of a secret, waits for the next write; `flush` does not release it. End with
/// [`finish`](Self::finish) only if the stream came to its own end. After a cap, a timeout or an
/// error, use [`finish_cut`](Self::finish_cut). Dropping the writer does that, and ignores errors.
///
/// After an error from the inner writer, every call fails. For asynchronous output, wrap a `Vec` and
/// empty it through [`get_mut`](Self::get_mut) after each write.
#[derive(derive_more::Debug)]
#[debug("RedactingWriter {{ .. }}")]
pub struct RedactingWriter<W: Write> {
    redactor: Redactor,
    inner: Option<W>,
    broken: bool,
    state: StateID,
    /// The stream's bytes from `sent` up to `read`.
    held: Vec<u8>,
    read: u64,
    sent: u64,
    /// Matches, merged and in order, whose marker is not written yet.
    spans: VecDeque<Range<u64>>,
    /// Where the last marker's match ends.
    masked: Option<u64>,
}

impl<W: Write> RedactingWriter<W> {
    pub(super) fn new(redactor: Redactor, inner: W) -> Self {
        let state = redactor.matcher.start();
        Self {
            redactor,
            inner: Some(inner),
            broken: false,
            state,
            held: Vec::new(),
            read: 0,
            sent: 0,
            spans: VecDeque::new(),
            masked: None,
        }
    }

    /// The inner writer. What is written to it directly is not redacted.
    pub fn get_mut(&mut self) -> &mut W {
        self.inner.as_mut().expect("only `finish` takes the writer")
    }

    /// Writes what was held back, flushes, and returns the inner writer.
    ///
    /// # Errors
    /// When the inner writer fails.
    pub fn finish(mut self) -> io::Result<W> {
        self.end()?;
        Ok(self.inner.take().expect("only `finish` takes the writer"))
    }

    /// As [`finish`](Self::finish), for a stream that was cut short: what was held back is masked,
    /// since it may be all but the last byte of a secret.
    ///
    /// # Errors
    /// When the inner writer fails.
    pub fn finish_cut(mut self) -> io::Result<W> {
        self.mask_held();
        self.finish()
    }

    /// Writes what was held back if that is at most the first two bytes of a secret, so that the end
    /// of a word keeps its place when other output follows. The rest of that secret is still masked.
    ///
    /// # Errors
    /// When the inner writer fails.
    pub fn pause(&mut self) -> io::Result<()> {
        if self.redactor.matcher.depth(self.state) > HARMLESS_START {
            return Ok(());
        }
        self.send(&[], self.read)
    }

    /// Whether no secret has begun, so that a new writer would do the same from here on.
    pub fn is_settled(&self) -> bool {
        self.redactor.matcher.depth(self.state) == 0
    }

    fn mask_held(&mut self) {
        if self.sent < self.read {
            self.spans.clear();
            self.spans.push_back(self.sent..self.read);
        }
    }

    fn end(&mut self) -> io::Result<()> {
        self.send(&[], self.read)?;
        self.flush()
    }

    /// Sends the stream up to `settled`, before which no further match can begin. `fresh` is the end
    /// of what was read, and follows `held`.
    fn send(&mut self, fresh: &[u8], settled: u64) -> io::Result<()> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(io::Error::other(
                "an earlier write of redacted output failed",
            ));
        }
        let Some(inner) = &mut self.inner else {
            return Ok(());
        };
        let base = self.sent;
        let held = &self.held;
        let copy = |inner: &mut W, range: Range<u64>| {
            let from = (range.start - base) as usize;
            let to = (range.end - base) as usize;
            let split = held.len();
            inner.write_all(&held[from.min(split)..to.min(split)])?;
            inner.write_all(&fresh[from.max(split) - split..to.max(split) - split])
        };
        while let Some(span) = self.spans.pop_front_if(|span| span.start <= settled) {
            if self.masked.is_none_or(|end| span.start > end) {
                // After a pause, a match can begin in what has been sent.
                copy(inner, self.sent..span.start.max(self.sent))?;
                inner.write_all(self.redactor.marker.as_bytes())?;
            }
            self.sent = span.end;
            self.masked = Some(span.end);
        }
        if self.sent < settled {
            copy(inner, self.sent..settled)?;
            self.sent = settled;
        }
        let done = (self.sent - base) as usize;
        let split = self.held.len();
        self.held.drain(..done.min(split));
        self.held
            .extend_from_slice(&fresh[done.max(split) - split..]);
        self.broken = false;
        Ok(())
    }
}

impl<W: Write> Write for RedactingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.chunks(PIECE) {
            self.redactor
                .matcher
                .advance(&mut self.state, piece, |end, length| {
                    let end = self.read + end as u64;
                    let mut start = end - length as u64;
                    while let Some(earlier) = self.spans.pop_back_if(|earlier| earlier.end >= start)
                    {
                        start = start.min(earlier.start);
                    }
                    self.spans.push_back(start..end);
                });
            self.read += piece.len() as u64;
            self.send(
                piece,
                self.read - self.redactor.matcher.depth(self.state) as u64,
            )?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.as_mut().map_or(Ok(()), W::flush)
    }
}

impl<W: Write> Drop for RedactingWriter<W> {
    fn drop(&mut self) {
        self.mask_held();
        let _ = self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Secret;

    #[test]
    fn redaction_memory_does_not_grow_with_the_stream() {
        let redactor = Redactor::new(&[Secret::new("aaaa"), Secret::new("aaaab-aaaab-c")]).unwrap();
        for unit in ["a", "aaaab-", "aaa ", "plain"] {
            let mut writer = redactor.writer(io::sink());
            let piece = unit.repeat(50);
            for _ in 0..2000 {
                writer.write_all(piece.as_bytes()).unwrap();
            }
            assert!(
                writer.held.capacity() <= 64 && writer.spans.capacity() <= 128,
                "{unit}"
            );
        }
    }
}
