//! Redacting a stream with 20 secrets, beside aho-corasick's stream replace.
//!
//! The peer looks for each secret raw, in base64 and in hex. Those are the spellings in the stream.
//! The redactor looks for more, so the peer has the smaller and faster automaton.

use std::hint::black_box;
use std::io::{self, Read, Write};

use aho_corasick::AhoCorasick;
use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use stockade_envguard::{Redactor, Secret};

use super::{Growth, Row, Unit};
use crate::measure::{Bench, Figures, Turn, own_memory};

const MARKER: &str = "[REDACTED]";
const BLOCK: usize = 1 << 20;
const KEY_BYTES: usize = 24;

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, measure| {
        Row::new(name, work, "aho-corasick", measure)
            .at_most(1.0)
            .grows(Growth::FlatMemory("Bytes"))
    };
    vec![
        row("redact-keys", "Redacting 1 GiB with 20 secrets", |bench| {
            race(bench, KEY_BYTES)
        }),
        row("redact-short", "The same, one of them 3 bytes", |bench| {
            race(bench, 3)
        }),
        Row {
            unit: Unit::Bytes,
            ..Row::new(
                "redact-memory",
                "Peak memory after redacting 1 GiB",
                "After 16 MiB",
                memory,
            )
            .at_most(1.05)
        },
    ]
}

/// A block of a build's log, which a stream repeats.
struct Log {
    secrets: Vec<Secret>,
    patterns: Vec<String>,
    block: String,
    redacted: String,
}

impl Log {
    fn new(shortest: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |length| -> String { (0..length).map(|_| random.alphanumeric()).collect() };
        // Whole groups of three need no padding, and a last `?` is `/` in base64. So neither a
        // secret nor its base64 is in a random word.
        let lengths = (1..20).map(|number| KEY_BYTES + 3 * number);
        let lengths = [shortest].into_iter().chain(lengths);
        let values: Vec<String> = lengths.map(|length| word(length - 1) + "?").collect();
        let spellings = |value: &String| {
            let base64 = BASE64_STANDARD_NO_PAD.encode(value);
            [value.clone(), base64, hex::encode(value)]
        };
        let patterns: Vec<String> = values.iter().flat_map(spellings).collect();

        let (mut block, mut redacted) = (String::new(), String::new());
        for line in 0.. {
            if block.len() >= BLOCK {
                break;
            }
            let (name, file, last) = (word(8), word(6), word(12));
            let (plain, safe) = match line % 250 {
                0 => (&*patterns[line / 250 % patterns.len()], MARKER),
                _ => (&*last, &*last),
            };
            let start = format!("   Compiling {name} v0.{line}.1 (src/{file}.rs)");
            block += &format!("{start} {plain}\n");
            redacted += &format!("{start} {safe}\n");
        }
        Self {
            secrets: values.iter().map(Secret::new).collect(),
            patterns,
            block,
            redacted,
        }
    }

    fn stream(&self, blocks: usize) -> impl Read {
        let block = self.block.as_bytes();
        Repeat { block, rest: &[] }.take((blocks * block.len()) as u64)
    }

    fn ours<W: Write>(&self, blocks: usize, output: W) -> Result<W> {
        let mut writer = Redactor::new(&self.secrets)?.writer(output);
        io::copy(&mut self.stream(blocks), &mut writer)?;
        Ok(writer.finish()?)
    }

    fn peer<W: Write>(&self, blocks: usize, mut output: W) -> Result<W> {
        let markers = vec![MARKER; self.patterns.len()];
        let automaton = AhoCorasick::new(&self.patterns)?;
        automaton.try_stream_replace_all(self.stream(blocks), &mut output, &markers)?;
        Ok(output)
    }
}

fn race(bench: &Bench, shortest: usize) -> Result<Figures> {
    let (log, blocks) = (Log::new(shortest), bench.sized(1024));
    for output in [log.ours(1, Vec::new())?, log.peer(1, Vec::new())?] {
        let output = String::from_utf8(output)?;
        let wrong = output
            .lines()
            .zip(log.redacted.lines())
            .find(|(a, b)| a != b);
        ensure!(output == log.redacted, "the output is wrong: {wrong:?}");
    }
    bench.race(
        3,
        &Count(blocks * log.redacted.len()),
        || Turn::time(|| log.ours(blocks, Count(0))),
        || Turn::time(|| log.peer(blocks, Count(0))),
    )
}

fn memory(bench: &Bench) -> Result<Figures> {
    let log = Log::new(KEY_BYTES);
    let peak_after = |blocks| {
        let Count(written) = log.ours(blocks, Count(0))?;
        ensure!(written == blocks * log.redacted.len(), "bytes are missing");
        own_memory("VmHWM")
    };
    let (short, peak) = (peak_after(16)?, peak_after(bench.sized(1024))?);
    Ok(Figures {
        ours: peak as f64,
        peer: Some(short as f64),
        peak,
    })
}

struct Repeat<'a> {
    block: &'a [u8],
    rest: &'a [u8],
}

impl Read for Repeat<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            self.rest = self.block;
        }
        self.rest.read(buffer)
    }
}

/// Counts the bytes that it is given, and keeps none.
#[derive(Debug, PartialEq)]
struct Count(usize);

impl Write for Count {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += black_box(bytes).len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
