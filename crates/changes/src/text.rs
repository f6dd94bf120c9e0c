//! Making an agent's text safe to show.

use std::fmt::Write;

/// Rewrites as `\u{..}` whatever could drive a terminal, reorder text or hide in it: control
/// characters other than newline and tab, bidirectional controls, and invisible separators and tags.
pub fn neutralize(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_unicode());
        } else {
            safe.push(character);
        }
    }
    safe
}

pub(crate) fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
        )
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

/// Writes `bytes` as text, with `escape` standing in for each byte of what is `special` or not UTF-8.
pub(crate) fn escape_bytes(
    bytes: &[u8],
    special: impl Fn(char) -> bool,
    escape: fn(u8) -> String,
) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if special(character) {
                text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(escape));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().copied().map(escape));
    }
    text
}

/// One word for a shell, which is also safe to print.
pub(crate) fn shell_word(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(is_unsafe) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let special = |character| is_unsafe(character) || matches!(character, '\'' | '\\');
            format!(
                "$'{}'",
                escape_bytes(bytes, special, |byte| format!("\\{byte:03o}"))
            )
        }
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
