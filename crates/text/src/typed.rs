//! Files that a person typed: policies, plans, prompts and their like.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};

/// Bytes that are not text in an encoding that [`decode`] takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotText;

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it is not UTF-8 text; save it as UTF-8")
    }
}

impl std::error::Error for NotText {}

/// Text as editors and shells save it: UTF-8, or UTF-16 after a byte-order mark. The mark is left out.
///
/// # Errors
/// When the bytes are malformed or hold a NUL. Nothing is guessed, and nothing is replaced.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(NotText);
    }
    Ok(text.into_owned())
}

/// As [`decode`], for text that is only searched or shown: what is malformed is replaced, and a NUL stays.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads `source` to its end and [decodes](decode) it.
///
/// # Errors
/// [`FileTooLarge`](io::ErrorKind::FileTooLarge) past `max_bytes`, [`InvalidData`](io::ErrorKind::InvalidData) for
/// [`NotText`], and whatever `source` gives.
pub fn read(source: impl Read, max_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    let allowed = (max_bytes as u64).saturating_add(1);
    if source.take(allowed).read_to_end(&mut bytes)? > max_bytes {
        let why = format!("it is larger than {max_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    decode(&bytes).map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_marked_encoding_gives_the_same_text() {
        let marked = "\u{feff}é 🦀\r\n";
        let little = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        let big = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes));
        for bytes in [&little, &big, marked.as_bytes(), &marked.as_bytes()[3..]] {
            assert_eq!(decode(bytes).unwrap(), "é 🦀\r\n");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        let latin = b"caf\xe9";
        let unmarked = b"h\0i\0";
        let odd = b"\xff\xfeh\0i";
        let utf32 = b"\xff\xfe\0\0h\0\0\0";
        for bytes in [&latin[..], unmarked, odd, utf32] {
            assert_eq!(decode(bytes), Err(NotText));
        }
    }

    #[test]
    fn a_source_is_read_up_to_its_limit() {
        assert_eq!(read(&b"abc"[..], 3).unwrap(), "abc");
        let error = read(io::repeat(b'a'), 3).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
    }
}
