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

const BLOCK: usize = 64;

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
        if !rest.starts_with(b"\\u") {
            rest = decode_blocks(rest, &mut text);
        }
        rest = match rest {
            [b'"', after @ ..] => {
                // glibc reuses only blocks as large as one that was freed, so a small trim would cost
                // each later frame fresh pages.
                if text.len() < text.capacity() / 4 * 3 {
                    text.shrink_to_fit();
                }
                return Some((String::from_utf8(text).ok()?, json.len() - after.len()));
            }
            [b'\\', b'u', after @ ..] => {
                let (character, after) = unicode_escape(after)?;
                text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                after
            }
            [b'\\', letter, after @ ..] => {
                text.push(unescaped(*letter)?);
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

/// Decodes plain bytes and one-letter escapes a block at a time, and gives what is left for a closer look.
fn decode_blocks<'j>(mut json: &'j [u8], text: &mut Vec<u8>) -> &'j [u8] {
    // A copy of fixed size needs no call, so it takes a whole block and gives back what was too much.
    let copy = |text: &mut Vec<u8>, window: &[u8; 2 * BLOCK], from: usize, to: usize| {
        let length = text.len() + to - from;
        text.extend_from_slice(&window[from..from + BLOCK]);
        text.truncate(length);
    };
    while let Some(window) = json.first_chunk() {
        let (mut marks, mut done) = (special_bytes(window), 0);
        while marks != 0 {
            let at = marks.trailing_zeros() as usize;
            copy(text, window, done, at);
            match unescaped(window[at + 1]) {
                Some(byte) if window[at] == b'\\' => text.push(byte),
                _ => return &json[at..],
            }
            (marks, done) = (marks & !(0b11 << at), at + 2);
        }
        if done < BLOCK {
            copy(text, window, done, BLOCK);
        }
        json = &json[done.max(BLOCK)..];
    }
    json
}

/// A bit for each quote, backslash and control character in the window's first block.
fn special_bytes(window: &[u8; 2 * BLOCK]) -> u64 {
    // Not `array::from_fn`, whose closure is a call for each byte in a build without LTO.
    let mut flags = [0; BLOCK];
    for (flag, &byte) in flags.iter_mut().zip(window) {
        *flag = u8::from((byte < b' ') | (byte == b'"') | (byte == b'\\'));
    }
    // The product's top byte gathers the lowest bit of each byte.
    let gather =
        |eight: [u8; 8]| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let eights = flags.as_chunks().0.iter().enumerate();
    eights.fold(0, |marks, (at, &eight)| marks | gather(eight) << (8 * at))
}

fn unescaped(letter: u8) -> Option<u8> {
    // A table, since a branch on the letter is mispredicted.
    static BYTES: [u8; 256] = {
        let (letters, bytes) = (br#""\/bfnrt"#, b"\"\\/\x08\x0c\n\r\t");
        let (mut table, mut at) = ([0; 256], 0);
        while at < letters.len() {
            table[letters[at] as usize] = bytes[at];
            at += 1;
        }
        table
    };
    Some(BYTES[usize::from(letter)]).filter(|&byte| byte != 0)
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
        for (byte, place) in (0..=255).flat_map(|byte| (0..70).map(move |place| (byte, place))) {
            for middle in [
                &[byte][..],
                &[b'\\', byte],
                &[b'\\', b'u', byte, b'0', b'4', b'1'],
            ] {
                assert_agrees(
                    &[&[b'a'; 70][..place], middle, &[b'!'; 200][place..], b"\""].concat(),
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
        for round in 0..5_000 {
            // Most rounds leave out the pieces that end a string or break it.
            let choices = if round % 4 == 0 { pieces.len() } else { 12 };
            let mut pick = |_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                pieces[(seed >> 33) as usize % choices]
            };
            let inside: String = (0..round % 101).map(&mut pick).collect();
            assert_agrees(inside.as_bytes());
            assert_agrees(format!("{inside}\"{:150}", "").as_bytes());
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
