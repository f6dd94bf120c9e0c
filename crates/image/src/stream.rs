//! Readers that hash, decompress and bound what passes through them.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom, Write};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use sha2::{Digest as _, Sha256};

use crate::digest::Digest;
use crate::error::{During, Error, ErrorKind, Result, fail};
use crate::limits::{Budget, MAX_DOCUMENT};

const BUFFER: usize = 64 << 10;

/// Hashes what is read, and fails once that is more than its own copy of the budget allows.
pub(crate) struct Measured<'a, R> {
    source: R,
    hash: Sha256,
    budget: Budget<'a>,
    pub(crate) count: u64,
}

impl<'a, R: Read> Measured<'a, R> {
    pub(crate) fn new(source: R, budget: Budget<'a>) -> Self {
        Self {
            source,
            hash: Sha256::new(),
            budget,
            count: 0,
        }
    }

    /// Reads the rest, and gives the digest of all.
    pub(crate) fn finish(&mut self) -> Result<Digest> {
        copy(self, &mut io::sink())?;
        Ok(Digest(self.hash.clone().finalize().into()))
    }
}

impl<R: Read> Read for Measured<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hash.update(&buffer[..count]);
        self.count += count as u64;
        let spent = self.budget.spend_bytes(count as u64);
        spent.map(|()| count).map_err(io::Error::other)
    }
}

/// As [`io::copy`], but it tells a damaged image from a disk that is full.
pub(crate) fn copy(from: &mut impl Read, to: &mut impl Write) -> Result<u64> {
    let (mut buffer, mut total) = ([0; BUFFER], 0);
    loop {
        let count = match from.read(&mut buffer) {
            Ok(0) => return Ok(total),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.map_err(Error::reading)?,
        };
        to.write_all(&buffer[..count])
            .during("write to the store of images")?;
        total += count as u64;
    }
}

/// Reads an index, a manifest or a config.
pub(crate) fn document(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if copy(&mut source.take(MAX_DOCUMENT + 1), &mut bytes)? > MAX_DOCUMENT {
        fail!(
            TooLarge,
            "one of its JSON documents is too large, at over {} MiB; build the image again",
            MAX_DOCUMENT >> 20
        );
    }
    Ok(bytes)
}

/// The plain bytes, and whether they were compressed. Only the first bytes can tell, since an archive's layers have no media type.
pub(crate) fn decompressed<'a>(mut source: impl Read + 'a) -> Result<(Box<dyn Read + 'a>, bool)> {
    let mut start = Vec::new();
    copy(&mut source.by_ref().take(4), &mut start)?;
    let whole = BufReader::with_capacity(BUFFER, Cursor::new(start.clone()).chain(source));
    Ok(match start[..] {
        [0x1f, 0x8b, 8, _] => {
            let plain = BufReader::with_capacity(BUFFER, MultiGzDecoder::new(whole));
            (Box::new(plain), true)
        }
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let frames = ZstdFrames {
                source: whole,
                decoder: FrameDecoder::new(),
            };
            (Box::new(frames), true)
        }
        _ => (Box::new(whole), false),
    })
}

/// The library's own reader stops after one frame, and a chunked layer has one for each file.
struct ZstdFrames<R> {
    source: R,
    decoder: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use {
            FrameDecoderError::ReadFrameHeaderError as InHeader, ReadFrameHeaderError::SkipFrame,
        };
        let Self { source, decoder } = self;
        while decoder.can_collect() == 0 {
            if !decoder.is_finished() {
                decoder
                    .decode_blocks(&mut *source, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
            } else if source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match decoder.reset(&mut *source) {
                    Err(InHeader(SkipFrame { length, .. })) => {
                        io::copy(&mut source.take(length.into()), &mut io::sink())?;
                    }
                    begun => begun.map_err(io::Error::other)?,
                }
            }
        }
        decoder.read(buffer)
    }
}

/// For all the headers of one entry of a tar archive.
pub(crate) const MAX_HEADERS: u64 = 1 << 20;

/// Fails once more is read than the cell allows. The tar library holds a long name in memory, however long it is.
pub(crate) struct Rationed<'a, R>(pub(crate) R, pub(crate) &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64).ok_or_else(|| {
            let why = "a header in it is too large, at over 1 MiB; build the image again";
            io::Error::other(ErrorKind::TooLarge.error(why))
        })?;
        self.1.set(left);
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
