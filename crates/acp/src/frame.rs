use std::io::{ErrorKind, Read};

use crate::{Error, Limits, Result};

/// Bytes asked of a pipe at once: its default capacity on Linux.
pub(crate) const CHUNK: usize = 64 << 10;

/// Cuts a byte stream into newline-delimited frames of bounded size. It does no I/O.
///
/// ```
/// let mut framer = stockade_acp::Framer::new(1024);
/// let mut frames = Vec::new();
/// for chunk in ["{}\n{\"a\"", ":1}\r\n"] {
///     framer.push(chunk.as_bytes(), |frame| Ok(frames.push(frame.to_vec())))?;
/// }
/// assert_eq!(frames, [&b"{}"[..], b"{\"a\":1}"]);
/// # Ok::<(), stockade_acp::Error>(())
/// ```
#[derive(Debug)]
pub struct Framer {
    partial: Vec<u8>,
    limit: usize,
    overflowed: bool,
}

impl Framer {
    /// A framer that refuses a line of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            partial: Vec::new(),
            limit,
            overflowed: false,
        }
    }

    /// Calls `each` with every frame that `bytes` completes, without the white space around it. Blank lines are
    /// skipped. A frame that lies wholly in `bytes` is not copied.
    ///
    /// # Errors
    /// The first error of `each`, or [`Error::Limit`] as soon as a line is too long. The rest of such a line could
    /// pass for a frame, so every later call fails too.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        loop {
            let end = memchr::memchr(b'\n', bytes);
            let line = &bytes[..end.unwrap_or(bytes.len())];
            self.overflowed |= line.len() > self.limit - self.partial.len();
            if self.overflowed {
                self.partial = Vec::new();
                return Err(Error::limit("bytes in one frame", self.limit));
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(line);
                return Ok(());
            };
            let frame = if self.partial.is_empty() {
                line.trim_ascii()
            } else {
                self.partial.extend_from_slice(line);
                self.partial.trim_ascii()
            };
            let result = if frame.is_empty() {
                Ok(())
            } else {
                each(frame)
            };
            self.partial.clear();
            result?;
            bytes = &bytes[end + 1..];
        }
    }

    /// Ends the stream. A last line needs no newline, but one that is not whole JSON is dropped: it may have been cut
    /// in the middle of a secret, where no redactor would know it if an error quoted it.
    pub(crate) fn finish(&mut self, each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if serde_json::from_slice::<serde::de::IgnoredAny>(&self.partial).is_err() {
            self.partial.clear();
        }
        self.push(b"\n", each)
    }
}

/// Feeds `each` the frames of `reader` until it ends. A last line needs no newline.
pub fn read_frames(
    mut reader: impl Read,
    limit: usize,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut framer = Framer::new(limit);
    let mut chunk = vec![0; CHUNK];
    loop {
        match reader.read(&mut chunk) {
            Ok(0) => return framer.finish(each),
            Ok(count) => framer.push(&chunk[..count], &mut each)?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Refuses JSON that is too deep or has too many values, before a parser recurses into it or allocates for it.
/// Gives the number of values.
pub(crate) fn check_shape(json: &[u8], limits: &Limits) -> Result<usize> {
    let (mut depth, mut values, mut at) = (0_usize, 1_usize, 0);
    while let Some(&byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let (start, length) = (at - 1, string_length(&json[at..]));
                at += length;
                if json[at..].trim_ascii_start().starts_with(b":") && hides_json(&json[start..at]) {
                    return Err(Error::Protocol(format!("a member is named {RAW_VALUE}")));
                }
            }
            b'{' | b'[' => {
                depth += 1;
                values += 1;
                if depth > limits.depth {
                    return Err(Error::limit("levels of JSON nesting", limits.depth));
                }
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
    }
    if values > limits.values {
        return Err(Error::limit("JSON values in one frame", limits.values));
    }
    Ok(values)
}

/// serde_json parses the string under this name as more JSON, whose depth and values nobody has counted.
const RAW_VALUE: &str = "$serde_json::private::RawValue";

fn hides_json(quoted_name: &[u8]) -> bool {
    let spellings = RAW_VALUE.len() + 2..=RAW_VALUE.len() * "\\u0000".len() + 2;
    spellings.contains(&quoted_name.len())
        && serde_json::from_slice::<String>(quoted_name).is_ok_and(|name| name == RAW_VALUE)
}

/// The length of the string that `rest` is the inside of, with its closing quote.
fn string_length(rest: &[u8]) -> usize {
    let unescaped = |&quote: &usize| {
        rest[..quote]
            .iter()
            .rev()
            .take_while(|&&byte| byte == b'\\')
            .count()
            % 2
            == 0
    };
    memchr::memchr_iter(b'"', rest)
        .find(unescaped)
        .map_or(rest.len(), |quote| quote + 1)
}
