//! Git's configuration syntax.

use crate::{
    Error, Result,
    files::{is_over, read_small},
};
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

const MAX_BYTES: u64 = 1 << 20;
const MAX_INCLUDES: usize = 64;

/// The settings of a file and of those that it includes, in order.
#[derive(Default)]
pub(crate) struct Config {
    settings: Vec<(String, OsString)>,
    /// Every file that an include names, whether or not it exists or applies.
    pub(crate) includes: Vec<PathBuf>,
    /// A file that git would read more of.
    cut_short: Option<PathBuf>,
}

impl Config {
    /// Reads a file; one that cannot be read is empty. `applies` decides an `includeIf` condition.
    pub(crate) fn read(file: &Path, applies: &dyn Fn(&str) -> bool, home: Option<&Path>) -> Self {
        let mut config = Self::default();
        config.add(file, applies, home);
        config
    }

    pub(crate) fn add(&mut self, file: &Path, applies: &dyn Fn(&str) -> bool, home: Option<&Path>) {
        let text = read_small(file, MAX_BYTES);
        if text.is_none() && is_over(file, MAX_BYTES) {
            self.cut_short = Some(file.to_owned());
        }
        for (key, value) in parse(&text.unwrap_or_default()) {
            let condition = key
                .strip_prefix("includeif.")
                .and_then(|rest| rest.strip_suffix(".path"));
            if key != "include.path" && condition.is_none() {
                self.settings.push((key, value));
            } else if self.includes.len() < MAX_INCLUDES {
                let included = expand(&value, file.parent().unwrap_or(file), home);
                self.includes.push(included.clone());
                if condition.is_none_or(applies) {
                    self.add(&included, applies, home);
                }
            } else {
                self.cut_short = Some(file.to_owned());
            }
        }
    }

    /// Refuses settings that were not all read, since what the rest names would go unprotected.
    pub(crate) fn require_whole(&self) -> Result<()> {
        self.cut_short.as_ref().map_or(Ok(()), |file| {
            Err(Error::refused(format!(
                "{file:?} takes git's settings past the limit of {MAX_BYTES} bytes a file or {MAX_INCLUDES} includes, so the hooks that they name cannot be protected; shorten it"
            )))
        })
    }

    /// Every value of a key, which is written with its section and name in lower case.
    pub(crate) fn all(&self, key: &str) -> impl Iterator<Item = &OsStr> {
        self.settings
            .iter()
            .filter(move |(name, _)| name == key)
            .map(|(_, value)| value.as_os_str())
    }

    /// The value that git would use.
    pub(crate) fn last(&self, key: &str) -> Option<&OsStr> {
        self.all(key).last()
    }
}

/// Resolves a path setting as git does.
pub(crate) fn expand(value: &OsStr, base: &Path, home: Option<&Path>) -> PathBuf {
    match (Path::new(value).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(value),
    }
}

/// Writes a value so that git reads it back unchanged.
pub(crate) fn quote(value: &OsStr) -> Vec<u8> {
    let escaped = value.as_bytes().iter().flat_map(|&byte| match byte {
        b'"' | b'\\' => vec![b'\\', byte],
        b'\n' => b"\\n".to_vec(),
        _ => vec![byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

fn parse(text: &[u8]) -> Vec<(String, OsString)> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    // A carriage return is part of a value, unless it ends the line.
    let mut bytes = (0..text.len())
        .filter(|&at| !text[at..].starts_with(b"\r\n"))
        .map(|at| text[at])
        .peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(first) = bytes.next() {
        match first {
            b'[' => section = header(&mut bytes),
            _ if first.is_ascii_alphabetic() => {
                let mut key = format!("{section}.{}", first.to_ascii_lowercase() as char);
                while let Some(byte) =
                    bytes.next_if(|byte| byte.is_ascii_alphanumeric() || *byte == b'-')
                {
                    key.push(byte.to_ascii_lowercase() as char);
                }
                while bytes.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
                if bytes.next_if_eq(&b'=').is_some() {
                    // A NUL in a subsection ends the whole key.
                    key.truncate(before_nul(key.as_bytes()).len());
                    settings.push((key, value(&mut bytes)));
                }
            }
            _ if first.is_ascii_whitespace() => {}
            _ => skip_line(&mut bytes),
        }
    }
    settings
}

/// Git keeps its text in C strings, so it sees nothing after a NUL.
pub(super) fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}

fn skip_line(bytes: &mut impl Iterator<Item = u8>) {
    bytes.find(|&byte| byte == b'\n');
}

fn header(bytes: &mut impl Iterator<Item = u8>) -> String {
    let (mut name, mut quoted) = (Vec::new(), false);
    while let Some(byte) = bytes.next() {
        match (quoted, byte) {
            (_, b'\n') | (false, b']') => break,
            (false, b'"') => {
                name.push(b'.');
                quoted = true;
            }
            (true, b'"') => quoted = false,
            (true, b'\\') => name.extend(bytes.next()),
            (true, _) => name.push(byte),
            (false, b' ' | b'\t' | b'\r') => {}
            (false, _) => name.push(byte.to_ascii_lowercase()),
        }
    }
    String::from_utf8_lossy(&name).into_owned()
}

fn value(bytes: &mut impl Iterator<Item = u8>) -> OsString {
    // `kept` leaves out unquoted blanks at the end.
    let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\n' => break,
            b'#' | b';' if !quoted => {
                skip_line(bytes);
                break;
            }
            b' ' | b'\t' | b'\r' if !quoted => {
                value.extend((!value.is_empty()).then_some(byte));
                continue;
            }
            b'"' => quoted = !quoted,
            b'\\' => value.extend(match bytes.next() {
                Some(b'\n') => None,
                Some(b'n') => Some(b'\n'),
                Some(b't') => Some(b'\t'),
                Some(b'b') => Some(8),
                other => other,
            }),
            _ => value.push(byte),
        }
        kept = value.len();
    }
    value.truncate(before_nul(&value[..kept]).len());
    OsString::from_vec(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sections_quotes_comments_and_continuations() {
        let text = b"\xef\xbb\xbf# c\r\n[Core] HooksPath = \"a ;b\" c  ; note\r\n bare\n[includeIf \"gitdir:~/W\\\"x/\"]\n\tpath = one\\\ntwo\n";
        let expected = [
            ("core.hookspath", "a ;b c"),
            ("includeif.gitdir:~/W\"x/.path", "onetwo"),
        ];
        assert_eq!(
            parse(text),
            expected.map(|(key, value)| (key.to_owned(), OsString::from(value)))
        );
    }

    #[test]
    fn a_quoted_value_reads_back() {
        let name = OsStr::new(" A \"b\" \\ #c\n[core] ");
        assert_eq!(
            parse(&[b"[user]\nname = ".as_slice(), &quote(name)].concat()),
            [("user.name".to_owned(), name.to_owned())]
        );
    }
}
