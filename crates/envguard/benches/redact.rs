//! Redacts a stream with 20 secrets, beside aho-corasick's stream replace.
//!
//!     cargo bench -p stockade-envguard --bench redact [-- MIB]
//!
//! The peer gets each secret raw, in base64 and in hex, which is fewer spellings than ours.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::time::Instant;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, Engine};
use stockade_envguard::{Redactor, Secret};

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

struct Discard;

impl Write for Discard {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(black_box(bytes).len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let mebibytes: u64 = std::env::args()
        .find_map(|arg| arg.parse().ok())
        .unwrap_or(1024);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut word = |length: usize| -> String { (0..length).map(|_| rng.alphanumeric()).collect() };
    for shortest in [24, 8, 3] {
        let values: Vec<String> = (0..20).map(|index| word(shortest + 4 * index)).collect();
        let mut block = String::new();
        for line in 0..20_000 {
            let last = if line % 1000 == 0 {
                values[line / 1000].clone()
            } else {
                word(12)
            };
            block += &format!(
                "   Compiling {} v0.{line}.1 (src/{}.rs) {last}\n",
                word(8),
                word(6)
            );
        }
        let stream = || {
            Repeat {
                block: block.as_bytes(),
                rest: &[],
            }
            .take(mebibytes << 20)
        };

        let started = Instant::now();
        let secrets: Vec<Secret> = values.iter().map(Secret::new).collect();
        let mut writer = Redactor::new(&secrets)?.writer(Discard);
        io::copy(&mut stream(), &mut writer)?;
        writer.finish()?;
        let ours = started.elapsed().as_secs_f64();

        let started = Instant::now();
        let hex =
            |value: &str| -> String { value.bytes().map(|byte| format!("{byte:02x}")).collect() };
        let patterns: Vec<String> = values
            .iter()
            .flat_map(|value| [value.clone(), BASE64_STANDARD.encode(value), hex(value)])
            .collect();
        AhoCorasick::new(&patterns)?.try_stream_replace_all(
            stream(),
            Discard,
            &vec!["[REDACTED]"; patterns.len()],
        )?;
        let peer = started.elapsed().as_secs_f64();
        println!(
            "{mebibytes} MiB, shortest secret {shortest} bytes: {ours:.2} s, aho-corasick {peer:.2} s, ratio {:.2}",
            ours / peer
        );
    }
    Ok(())
}
