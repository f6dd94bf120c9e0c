//! The ways in which ordinary tools write a value out.

use std::collections::BTreeSet;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::secret::DISTINCTIVE_LEN;

/// A line of a multi-line value with fewer letters and digits is punctuation, such as `{`.
const MIN_LINE: usize = 4;
/// A shorter stretch of base64 is found in any text.
const MIN_BASE64: usize = 4;

pub(super) fn add(value: &str, all: &mut BTreeSet<String>) {
    for value in BTreeSet::from([value, value.trim()]) {
        all.insert(value.into());
        // A terminal adds carriage returns.
        all.insert(value.replace('\n', "\r\n"));
        // Host names are recorded in lower case.
        if value.len() >= DISTINCTIVE_LEN {
            all.insert(value.to_ascii_lowercase());
        }
        utf16(value, all);
        base64(value, all);
        hex(value, all);
        percent(value, all);
        json(value, all);
    }
    all.remove("");
}

/// Adds each line of a value that has several.
pub(super) fn add_lines(value: &str, all: &mut BTreeSet<String>) {
    if value.contains('\n') {
        for line in value.lines().map(str::trim) {
            if line.chars().filter(|c| c.is_alphanumeric()).count() >= MIN_LINE {
                json(line, all);
                utf16(line, all);
                all.insert(line.into());
            }
        }
    }
}

/// PowerShell writes UTF-16, and a terminal does not show its NULs.
fn utf16(value: &str, all: &mut BTreeSet<String>) {
    if value.is_ascii() && value.len() >= DISTINCTIVE_LEN {
        let wide = String::from_iter(value.chars().flat_map(|c| [c, '\0']));
        // In big-endian text no NUL need follow the last character. An odd length would put the rest out of step.
        all.extend([wide[..wide.len() - 2].to_owned(), wide]);
    }
}

fn base64(value: &str, all: &mut BTreeSet<String>) {
    let whole = BASE64_STANDARD.encode(value);
    let mut forms = vec![whole.trim_end_matches('=').to_owned(), whole];
    for offset in 0..3 {
        let shifted = BASE64_STANDARD.encode([&[0; 2][..offset], value.as_bytes()].concat());
        // Only the characters whose six bits all come from the value.
        let core = shifted
            .get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6)
            .unwrap_or("");
        if offset == 0 {
            wrapped(core, 64, all);
            wrapped(core, 76, all);
        }
        forms.push(core.into());
    }
    for form in forms.into_iter().filter(|form| form.len() >= MIN_BASE64) {
        all.insert(form.replace('+', "-").replace('/', "_"));
        all.insert(form);
    }
}

fn hex(value: &str, all: &mut BTreeSet<String>) {
    let lower = hex::encode(value);
    wrapped(&lower, 60, all);
    all.insert(lower.to_ascii_uppercase());
    all.insert(lower);
}

/// `openssl`, `base64` and `xxd -p` break their lines.
fn wrapped(ascii: &str, width: usize, all: &mut BTreeSet<String>) {
    if ascii.len() > width {
        let lines: Vec<_> = ascii
            .as_bytes()
            .chunks(width)
            .map(String::from_utf8_lossy)
            .collect();
        all.extend([lines.join("\n"), lines.join("\r\n")]);
    }
}

fn percent(value: &str, all: &mut BTreeSet<String>) {
    // Encoders disagree on which marks to leave alone.
    for kept in ["-._~", "-._~/", "-._~!*'()", "-._*", "-._", ""] {
        for upper in [true, false] {
            let mut text = String::new();
            for byte in value.bytes() {
                let _ = match byte {
                    _ if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) => {
                        text.write_char(byte.into())
                    }
                    _ if upper => write!(text, "%{byte:02X}"),
                    _ => write!(text, "%{byte:02x}"),
                };
            }
            all.insert(text.replace("%20", "+"));
            all.insert(text);
        }
    }
}

fn json(value: &str, all: &mut BTreeSet<String>) {
    // Python escapes all but ASCII, Go escapes HTML's marks, and PHP escapes `/`.
    let dialects: [fn(char) -> bool; 3] = [|_| false, |c| !c.is_ascii(), |c| "<>&".contains(c)];
    for escapes in dialects {
        let mut text = String::new();
        for c in value.chars() {
            match c {
                '"' | '\\' => text.extend(['\\', c]),
                '\n' => text.push_str("\\n"),
                '\r' => text.push_str("\\r"),
                '\t' => text.push_str("\\t"),
                '\u{8}' => text.push_str("\\b"),
                '\u{c}' => text.push_str("\\f"),
                _ if c < ' ' || escapes(c) => {
                    text.extend(
                        c.encode_utf16(&mut [0; 2])
                            .iter()
                            .map(|unit| format!("\\u{unit:04x}")),
                    );
                }
                _ => text.push(c),
            }
        }
        all.insert(text.replace('/', "\\/"));
        all.insert(text);
    }
}
