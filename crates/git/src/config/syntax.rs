//! The text of a settings file.

use std::iter::Peekable;
use std::path::Path;

use super::{Config, Setting};
use crate::error::Error;
use crate::files::before_nul;

impl Config {
    /// Parses the text of one file, and follows no include.
    pub fn parse(text: &[u8]) -> Self {
        Self::parse_file(text, Path::new("config"))
    }

    /// Goes on past a line that git would refuse, since its owner may yet mend it.
    pub(super) fn parse_file(text: &[u8], file: &Path) -> Self {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        // A carriage return is part of a value, unless it ends the line.
        let kept = (0..text.len()).filter(|&at| !text[at..].starts_with(b"\r\n"));
        let input = &mut kept.map(|at| text[at]).peekable();
        let (mut config, mut section) = (Self::default(), Vec::new());
        while let Some(first) = input.next() {
            let read = match first {
                b' ' | b'\t' | b'\r' | b'\n' => continue,
                b'#' | b';' => {
                    skip_line(input);
                    continue;
                }
                b'[' => header(input).map(|name| section = name),
                _ if first.is_ascii_alphabetic() => {
                    setting(input, &section, first).map(|setting| config.settings.push(setting))
                }
                _ => None,
            };
            if read.is_none() {
                skip_line(input);
                let why = "its syntax is wrong; `git config --list` shows where";
                config
                    .malformed
                    .get_or_insert_with(|| Error::new(file, why));
            }
        }
        config
    }

    /// The text of a file that git reads back as these settings. One whose name no file can hold is left out.
    pub fn to_bytes(&self) -> Vec<u8> {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| is_name(&byte));
        let writable = self.settings.iter().filter(|setting| {
            is_word(&setting.section)
                && is_word(&setting.key)
                && setting
                    .key
                    .starts_with(|first: char| first.is_ascii_alphabetic())
                && !setting
                    .subsection
                    .as_ref()
                    .is_some_and(|name| name.contains(&b'\n'))
        });
        let (mut text, mut open) = (Vec::new(), None);
        for setting in writable {
            let header = Some((&setting.section, &setting.subsection));
            if std::mem::replace(&mut open, header) != header {
                text.extend(format!("[{}", setting.section).bytes());
                text.extend(
                    setting
                        .subsection
                        .iter()
                        .flat_map(|name| quoted(b" ", name)),
                );
                text.extend(b"]\n");
            }
            text.extend(format!("\t{}", setting.key).bytes());
            text.extend(setting.value.iter().flat_map(|value| quoted(b" = ", value)));
            text.push(b'\n');
        }
        text
    }
}

fn quoted(before: &[u8], value: &[u8]) -> Vec<u8> {
    let mut text = [before, b"\""].concat();
    for byte in value {
        match byte {
            b'"' | b'\\' => text.extend([b'\\', *byte]),
            b'\n' => text.extend(b"\\n"),
            _ => text.push(*byte),
        }
    }
    text.push(b'"');
    text
}

fn is_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'-'
}

/// The next byte, unless the line ends here.
fn on_line(input: &mut Peekable<impl Iterator<Item = u8>>) -> Option<u8> {
    input.next_if(|byte| *byte != b'\n')
}

fn skip_line(input: &mut Peekable<impl Iterator<Item = u8>>) {
    while on_line(input).is_some() {}
}

/// A section's name, with the dot that goes before a key.
fn header(input: &mut Peekable<impl Iterator<Item = u8>>) -> Option<Vec<u8>> {
    let mut name = Vec::new();
    while let Some(byte) = input.next_if(|byte| is_name(byte) || *byte == b'.') {
        name.push(byte.to_ascii_lowercase());
    }
    if input.next_if(|byte| b" \t\r".contains(byte)).is_some() {
        while input.next_if(|byte| b" \t\r".contains(byte)).is_some() {}
        input.next_if_eq(&b'"')?;
        name.push(b'.');
        loop {
            match on_line(input)? {
                b'"' => break,
                b'\\' => name.push(on_line(input)?),
                other => name.push(other),
            }
        }
    }
    input.next_if_eq(&b']').filter(|_| !name.is_empty())?;
    name.push(b'.');
    Some(name)
}

fn setting(
    input: &mut Peekable<impl Iterator<Item = u8>>,
    section: &[u8],
    first: u8,
) -> Option<Setting> {
    let mut name = [section, &[first]].concat();
    name.extend(std::iter::from_fn(|| input.next_if(is_name)));
    while input.next_if(|byte| b" \t".contains(byte)).is_some() {}
    let value = match on_line(input) {
        None => None,
        Some(b'=') => Some(value(input)?),
        Some(_) => return None,
    };
    Some(Setting::named(before_nul(&name), value))
}

fn value(input: &mut Peekable<impl Iterator<Item = u8>>) -> Option<Vec<u8>> {
    // `kept` leaves out unquoted blanks at the end.
    let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
    while let Some(byte) = on_line(input) {
        match byte {
            b'#' | b';' if !quoted => {
                skip_line(input);
                break;
            }
            b' ' | b'\t' | b'\r' if !quoted => {
                value.extend((!value.is_empty()).then_some(byte));
                continue;
            }
            b'"' => quoted = !quoted,
            b'\\' => value.extend(match input.next() {
                None | Some(b'\n') => None,
                Some(b'n') => Some(b'\n'),
                Some(b't') => Some(b'\t'),
                Some(b'b') => Some(8),
                Some(literal @ (b'\\' | b'"')) => Some(literal),
                Some(_) => return None,
            }),
            _ => value.push(byte),
        }
        kept = value.len();
    }
    (!quoted).then(|| before_nul(&value[..kept]).to_vec())
}
