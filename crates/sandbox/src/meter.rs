//! The one way that a command's output takes: it is counted, capped and filtered.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::Write,
    sync::{Arc, Mutex},
};

use stockade_jail::lock;

const TAIL_BYTES: usize = 4096;

/// Rewrites one output stream of a command, as a redactor does. See
/// [`Command::filter_output`](crate::Command::filter_output).
pub trait Filter: Send {
    /// Takes the next bytes, and gives those that may be passed on now.
    fn push(&mut self, bytes: &[u8]) -> Vec<u8>;

    /// Gives the rest, once the command has [ended by itself](crate::Exit::ended_by_itself).
    fn finish(self: Box<Self>) -> Vec<u8>;

    /// Gives the rest of a stream that may have been cut at any byte.
    fn finish_cut(self: Box<Self>) -> Vec<u8>;
}

pub(crate) type NewFilter = Arc<dyn Fn() -> Box<dyn Filter> + Send + Sync>;

/// Counts and filters one command's output, and remembers the end of it.
pub(crate) struct Meter {
    cap: u64,
    new_filter: Option<NewFilter>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    count: u64,
    tail: Vec<u8>,
    /// By the index of the writer that each stream goes to.
    filters: BTreeMap<usize, Box<dyn Filter>>,
}

impl Meter {
    pub(crate) fn new(cap: Option<u64>, new_filter: Option<NewFilter>) -> Self {
        Self {
            cap: cap.unwrap_or(u64::MAX),
            new_filter,
            state: Mutex::default(),
        }
    }

    /// Returns what may be passed on of a chunk for this writer.
    pub(crate) fn admit<'a>(&self, sink: usize, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let State {
            count,
            tail,
            filters,
        } = &mut *lock(&self.state);
        let room = usize::try_from(self.cap.saturating_sub(*count)).unwrap_or(usize::MAX);
        *count += chunk.len() as u64;
        tail.extend(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        let admitted = &chunk[..chunk.len().min(room)];
        match &self.new_filter {
            Some(new_filter) if !admitted.is_empty() => {
                let filter = filters.entry(sink).or_insert_with(|| new_filter());
                filter.push(admitted).into()
            }
            _ => admitted.into(),
        }
    }

    /// Writes what the filters held back. Unless it is `whole`, the output counts as cut.
    pub(crate) fn finish(&self, whole: bool, sinks: &mut [impl Write]) {
        let filters = std::mem::take(&mut lock(&self.state).filters);
        for (index, filter) in filters {
            let rest = if whole {
                filter.finish()
            } else {
                filter.finish_cut()
            };
            let sink = &mut sinks[index];
            // As with any chunk, a writer that fails is the caller's to know of.
            let _ = sink.write_all(&rest).and_then(|()| sink.flush());
        }
    }

    pub(crate) fn exceeded(&self) -> bool {
        lock(&self.state).count > self.cap
    }

    pub(crate) fn tail(&self) -> String {
        String::from_utf8_lossy(&lock(&self.state).tail).into_owned()
    }
}
