//! Bytes as text: names for a terminal or a shell.

use stockade_text::{classify, safe_line};

/// Writes `bytes` as text, with `escape` standing in for each byte of what is `special` or not UTF-8.
pub(crate) fn escape_bytes(
    bytes: &[u8],
    special: impl Fn(char) -> bool,
    escape: fn(u8) -> String,
) -> String {
    escape_where(bytes, |character, _| special(character), escape)
}

/// As [`escape_bytes`], for whatever may not reach a terminal and for `marks`.
pub(crate) fn escape_for_terminal(bytes: &[u8], marks: &str, escape: fn(u8) -> String) -> String {
    let special = |character, is_unsafe| is_unsafe || marks.contains(character);
    escape_where(bytes, special, escape)
}

fn escape_where(
    bytes: &[u8],
    special: impl Fn(char, bool) -> bool,
    escape: fn(u8) -> String,
) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for (character, is_unsafe) in classify(chunk.valid()) {
            if special(character, is_unsafe) {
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
        Ok(text) if safe_line(text) == text => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let octal = |byte| format!("\\{byte:03o}");
            format!("$'{}'", escape_for_terminal(bytes, r"'\", octal))
        }
    }
}
