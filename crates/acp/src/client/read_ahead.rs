//! Keeps a pipe flowing while its last frame is parsed.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};
use std::sync::mpsc;
use std::thread;

use crate::frame::CHUNK;

/// Chunks that may wait to be parsed: 1 MiB at most.
const AHEAD: usize = 16;

/// Reads on a thread of its own. That ends with the stream, or at the first read after this is dropped.
pub(super) struct ReadAhead {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl ReadAhead {
    pub(super) fn start(mut source: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(AHEAD);
        let read = move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                let chunk = match source.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|count| buffer[..count].to_vec()),
                };
                let failed = chunk.is_err();
                if sender.send(chunk).is_err() || failed {
                    return;
                }
            }
        };
        thread::Builder::new().name("acp-read".into()).spawn(read)?;
        let current = Cursor::default();
        Ok(Self { chunks, current })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty()
            && let Ok(chunk) = self.chunks.recv()
        {
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer)
    }
}
