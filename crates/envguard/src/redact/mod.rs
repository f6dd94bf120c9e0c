mod fields;
mod matcher;
mod spellings;
mod writer;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use aho_corasick::automaton::StateID;

use crate::{Error, Secret};
use matcher::Matcher;
pub use writer::RedactingWriter;

/// The limit on all values together. The automaton takes some hundred times as much memory.
const MAX_SECRET_BYTES: usize = 1 << 20;

/// Finds secrets in text and replaces them with `[REDACTED]`. Clones share one automaton.
///
/// It knows each value raw, in base64 (both alphabets, at any alignment), in hex, with percent, form
/// or JSON escapes, line by line if it has several, and field by field if it is JSON. Matches that
/// overlap or touch become one marker. Redact first and truncate afterwards; where something else
/// made the cut, end with [`RedactingWriter::finish_cut`].
///
/// It finds exact values, so it catches accidents. A program that means to leak can always encode
/// a value some other way.
///
/// ```
/// use std::io::Write;
/// use stockade_envguard::{Redactor, Secret};
///
/// let redactor = Redactor::new([&Secret::new("hunter2")])?;
/// let mut log = redactor.writer(Vec::new());
/// log.write_all(b"key=hun")?;
/// log.write_all(b"ter2 hex=68756e74657232")?;
/// assert_eq!(log.finish()?, b"key=[REDACTED] hex=[REDACTED]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Redactor {{ .. }}")]
pub struct Redactor {
    matcher: Arc<Matcher>,
    /// Knows only what is certain to be secret.
    certain: Arc<Matcher>,
    marker: &'static str,
}

impl Redactor {
    /// A redactor for these values. If one is part of `[REDACTED]`, the marker is `***` instead.
    ///
    /// # Errors
    /// When the values come to more than 1 MiB.
    pub fn new<'s>(secrets: impl IntoIterator<Item = &'s Secret>) -> Result<Self, Error> {
        let (mut certain, mut possible) = (BTreeSet::new(), BTreeSet::new());
        let mut size = 0;
        for secret in secrets {
            size += secret.expose().len();
            if size > MAX_SECRET_BYTES {
                return Err(Error::TooLarge);
            }
            let value = secret.expose();
            spellings::add(value, &mut certain);
            spellings::add_lines(
                value,
                if fields::is_object(value) {
                    &mut possible
                } else {
                    &mut certain
                },
            );
            fields::each(value, true, &mut |field, is_credential| {
                let patterns = if is_credential {
                    &mut certain
                } else {
                    &mut possible
                };
                spellings::add(field, patterns);
                spellings::add_lines(field, patterns);
            });
        }
        let patterns = Vec::from_iter(certain.union(&possible).cloned());
        let matcher = Arc::new(Matcher::new(&patterns)?);
        let certain = match certain.len() == patterns.len() {
            true => matcher.clone(),
            false => Arc::new(Matcher::new(&Vec::from_iter(certain))?),
        };
        let clean = |marker: &&str| !patterns.iter().any(|pattern| marker.contains(pattern));
        let marker = ["[REDACTED]", "***", "###"]
            .into_iter()
            .find(clean)
            .unwrap_or("");
        Ok(Self {
            matcher,
            certain,
            marker,
        })
    }

    /// The text that takes a secret's place.
    pub fn marker(&self) -> &'static str {
        self.marker
    }

    /// Redacts a whole record.
    pub fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        let mut writer = self.writer(Vec::with_capacity(bytes.len()));
        io::Write::write_all(&mut writer, bytes)
            .and_then(|()| writer.finish())
            .expect("a Vec takes every write")
    }

    /// Redacts a whole text.
    pub fn redact_str(&self, text: &str) -> String {
        if !self.finds(text.as_bytes()) {
            return text.to_owned();
        }
        String::from_utf8_lossy(&self.redact(text.as_bytes())).into_owned()
    }

    /// Redacts a stream on its way to `inner`.
    pub fn writer<W: io::Write>(&self, inner: W) -> RedactingWriter<W> {
        RedactingWriter::new(self.clone(), inner)
    }

    /// Whether `bytes` holds anything that [`redact`](Self::redact) would replace.
    pub fn finds(&self, bytes: &[u8]) -> bool {
        let mut found = false;
        self.matcher
            .advance(&mut self.matcher.start(), bytes, |_, _| found = true);
        found
    }

    /// Searches a stream without keeping any of it, to decide whether it may be kept.
    ///
    /// Of a JSON value, only the whole and the fields that are named as credentials count. A project's id belongs in its files.
    pub fn scanner(&self) -> Scanner {
        Scanner {
            matcher: self.certain.clone(),
            state: self.certain.start(),
            found: false,
        }
    }
}

/// Tells whether a stream holds a secret. It is also a [`Write`](io::Write), for [`io::copy`].
#[derive(derive_more::Debug)]
#[debug("Scanner {{ found: {found:?}, .. }}")]
pub struct Scanner {
    matcher: Arc<Matcher>,
    state: StateID,
    found: bool,
}

impl Scanner {
    /// Reads the next piece, and returns [`found`](Self::found).
    pub fn scan(&mut self, bytes: &[u8]) -> bool {
        if !self.found {
            self.matcher
                .advance(&mut self.state, bytes, |_, _| self.found = true);
        }
        self.found
    }

    /// Whether the stream has held a secret so far.
    pub fn found(&self) -> bool {
        self.found
    }
}

impl io::Write for Scanner {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
