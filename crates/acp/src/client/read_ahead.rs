//! Keeps an agent writing while a large frame is parsed.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::frame::CHUNK;

/// How many chunks may wait: 1 MiB.
const AHEAD: usize = 16;

/// A reader that a thread reads ahead of us. Once this is dropped, that ends after its next read.
pub(super) struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl ReadAhead {
    pub(super) fn new(mut source: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(AHEAD);
        let read = move || {
            let mut chunk = vec![0; CHUNK];
            loop {
                match source.read(&mut chunk) {
                    Ok(0) => break,
                    Ok(count) if sender.send(Ok(chunk[..count].into())).is_err() => break,
                    Err(error) if error.kind() != ErrorKind::Interrupted => {
                        break drop(sender.send(Err(error)));
                    }
                    _ => {}
                }
            }
        };
        thread::Builder::new()
            .name("acp-ahead".into())
            .spawn(read)?;
        let current = Cursor::default();
        Ok(Self { chunks, current })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.current.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Says when it is read, and gives a full chunk each time.
    struct Endless(mpsc::Sender<()>);

    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.send(()).unwrap();
            Ok(buffer.len())
        }
    }

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::ConnectionReset.into())
        }
    }

    #[test]
    fn it_reads_only_so_far_ahead_and_lets_go_of_its_source() {
        let (sender, heard) = mpsc::channel();
        let reader = ReadAhead::new(Endless(sender)).unwrap();
        assert_eq!(heard.iter().take(AHEAD + 1).count(), AHEAD + 1);
        thread::sleep(std::time::Duration::from_millis(50));
        drop(reader);
        assert_eq!(heard.iter().count(), 0);
    }

    #[test]
    fn an_error_comes_after_all_that_was_read() {
        let sent = Vec::from_iter((0..3 * CHUNK + 1).map(|at| (at % 251) as u8));
        let mut reader = ReadAhead::new(Cursor::new(sent.clone()).chain(Broken)).unwrap();
        let mut got = Vec::new();
        let error = reader.read_to_end(&mut got).unwrap_err();
        assert_eq!((error.kind(), got), (ErrorKind::ConnectionReset, sent));
    }
}
