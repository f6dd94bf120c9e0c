//! Reads the long strings of a frame in one pass.
//!
//! A large frame is mostly one file or one output, with an escape every few bytes. Checking its shape and then
//! parsing it would stop at each escape twice. So such strings are decoded and lifted out first, and only the
//! outline that is left is checked and parsed.

use serde_json::Value;

use crate::frame::string_length;

/// Every string of this many bytes is lifted, and stands in the outline as its number, padded to this length. No
/// string that stays can pass for one of those.
const LONG: usize = 4096;

/// The strings that were lifted from a frame.
pub(crate) struct LongStrings(Vec<Option<String>>);

impl LongStrings {
    /// A frame's outline and its long strings. `None` if it has none, or one is not valid.
    pub(crate) fn lift(frame: &[u8]) -> Option<(Vec<u8>, Self)> {
        let (mut outline, mut strings) = (Vec::new(), Vec::new());
        let (mut copied, mut at) = (0, 0);
        while frame.len() - at >= LONG
            && let Some(quote) = memchr::memchr(b'"', &frame[at..])
        {
            at += quote + 1;
            let rest = &frame[at..];
            let length = string_length(&rest[..rest.len().min(LONG)]);
            if length < LONG {
                at += length;
                continue;
            }
            let (text, length) = decode(rest)?;
            outline.extend_from_slice(&frame[copied..at]);
            outline.extend_from_slice(format!("{:#<LONG$}\"", strings.len()).as_bytes());
            strings.push(Some(text));
            at += length;
            copied = at;
        }
        (copied > 0).then(|| {
            outline.extend_from_slice(&frame[copied..]);
            (outline, Self(strings))
        })
    }

    /// Puts them back in what was parsed from the outline. `None` unless each was a value in it.
    pub(crate) fn restore(mut self, mut value: Value) -> Option<Value> {
        self.fill(&mut value)?;
        self.0.iter().all(Option::is_none).then_some(value)
    }

    fn fill(&mut self, value: &mut Value) -> Option<()> {
        match value {
            Value::String(text) if text.len() == LONG => {
                let number: usize = text.split_once('#')?.0.parse().ok()?;
                *text = self.0.get_mut(number)?.take()?;
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(item))?,
            Value::Object(members) => members.values_mut().try_for_each(|item| self.fill(item))?,
            _ => {}
        }
        Some(())
    }
}

/// The string that `json` is the inside of, and its length there with the closing quote.
fn decode(json: &[u8]) -> Option<(String, usize)> {
    // The room that is not written to is never mapped.
    let (mut text, mut rest) = (Vec::with_capacity(json.len()), json);
    loop {
        while let Some(block) = rest.first_chunk() {
            // A copy of fixed size needs no call.
            let (plain, before) = (plain_bytes(block), text.len());
            text.extend_from_slice(block);
            if plain < block.len() {
                text.truncate(before + plain);
                rest = &rest[plain..];
                break;
            }
            rest = &rest[block.len()..];
        }
        rest = match rest {
            [b'"', after @ ..] => {
                text.shrink_to_fit();
                return Some((String::from_utf8(text).ok()?, json.len() - after.len()));
            }
            [b'\\', b'u', after @ ..] => {
                let (character, after) = unicode_escape(after)?;
                text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                after
            }
            [b'\\', letter, after @ ..] => {
                text.push(match letter {
                    b'"' | b'\\' | b'/' => *letter,
                    b'b' => 8,
                    b'f' => 12,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    _ => return None,
                });
                after
            }
            [byte @ b' '..=u8::MAX, after @ ..] => {
                text.push(*byte);
                after
            }
            _ => return None,
        };
    }
}

/// How many bytes come before the first quote, backslash or control character.
fn plain_bytes(block: &[u8; 16]) -> usize {
    const EACH: u128 = u128::MAX / 255;
    // Marks the bytes below `bound`. A borrow can mark more, but only after one that is marked rightly.
    let below = |bytes: u128, bound: u8| bytes.wrapping_sub(EACH * u128::from(bound)) & !bytes;
    let bytes = u128::from_le_bytes(*block);
    let equal = |byte: u8| below(bytes ^ (EACH * u128::from(byte)), 1);
    let marks = (below(bytes, b' ') | equal(b'"') | equal(b'\\')) & (EACH << 7);
    marks.trailing_zeros() as usize / 8
}

/// The character after a `\u`, which may take a second escape, and what follows it.
fn unicode_escape(json: &[u8]) -> Option<(char, &[u8])> {
    fn unit(json: &[u8]) -> Option<(u16, &[u8])> {
        let (digits, rest) = json.split_first_chunk::<4>()?;
        let add = |unit: u16, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16);
        Some((digits.iter().try_fold(0, add)?, rest))
    }
    let (first, rest) = unit(json)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some((character, rest));
    }
    let (second, rest) = unit(rest.strip_prefix(b"\\u")?)?;
    Some((char::decode_utf16([first, second]).next()?.ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_agrees(inside: &[u8]) {
        let json = [b"\"", inside].concat();
        let mut parser = serde_json::Deserializer::from_slice(&json);
        let expected: Option<String> = serde::Deserialize::deserialize(&mut parser).ok();
        let decoded = decode(inside);
        assert_eq!(
            decoded.clone().map(|(text, _)| text),
            expected,
            "{}",
            json.escape_ascii()
        );
        if let Some((_, length)) = decoded {
            assert_eq!(length, string_length(inside));
        }
    }

    #[test]
    fn every_byte_in_every_place_decodes_as_serde_json_does() {
        for (byte, place) in (0..=255).flat_map(|byte| (0..40).map(move |place| (byte, place))) {
            for middle in [
                &[byte][..],
                &[b'\\', byte],
                &[b'\\', b'u', byte, b'0', b'4', b'1'],
            ] {
                assert_agrees(
                    &[&[b'a'; 40][..place], middle, &[b'!'; 40][place..], b"\""].concat(),
                );
            }
        }
    }

    #[test]
    fn mixed_strings_decode_as_serde_json_does() {
        let pieces = [
            "a",
            " !#[]",
            "0123456789abcdef",
            "é",
            "😀",
            "\u{7f}",
            "\\n",
            "\\\"",
            "\\\\",
            "\\u0000",
            "\\u00E9",
            "\\ud83d\\ude00",
            "\\ud83d",
            "\\ude00",
            "\\u12",
            "\\",
            "\"",
            "\n",
        ];
        let mut seed = 1_u64;
        for round in 0..20_000 {
            // Most rounds leave out the pieces that end a string or break it.
            let choices = if round % 4 == 0 { pieces.len() } else { 12 };
            let mut pick = |_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                pieces[(seed >> 33) as usize % choices]
            };
            let inside: String = (0..round % 23).map(&mut pick).collect();
            assert_agrees(inside.as_bytes());
            assert_agrees(format!("{inside}\",\"tail of the frame\"").as_bytes());
        }
    }

    #[test]
    fn an_outline_and_its_strings_make_the_frame_again() {
        let lifted = |frame: &str| {
            let (outline, strings) = LongStrings::lift(frame.as_bytes())?;
            strings.restore(serde_json::from_slice(&outline).ok()?)
        };
        let long = "line \"one\"\n".repeat(LONG);
        for length in LONG - 4..LONG + 4 {
            for end in ["#", "\\", "\""] {
                let lookalike = format!("{:#<length$}{end}", 0);
                let frame = serde_json::json!({ "a": [lookalike, "\\"], "b": { "c": long }, "d": lookalike });
                assert_eq!(lifted(&frame.to_string()), Some(frame));
            }
        }
        assert_eq!(lifted(&serde_json::json!({ long: 1 }).to_string()), None);
    }
}
