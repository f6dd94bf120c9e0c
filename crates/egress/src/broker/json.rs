//! Walks JSON of any size without building it.

use std::borrow::Cow;

use serde::de::IgnoredAny;

const MAX_DEPTH: usize = 128;

/// The keys that lead to a value. Lists leave no trace, since Google's APIs take one item for a list of one.
pub(super) type Path<'p> = [Cow<'p, str>];

/// A value as it is written. That of an object is only its `{`.
#[derive(Clone, Copy)]
pub(super) struct Raw<'j>(&'j str);

impl<'j> Raw<'j> {
    /// The text of a string. One with half a surrogate pair reads as a replacement character.
    pub(super) fn text(self) -> Option<Cow<'j, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        Some(match inner.contains('\\') {
            true => serde_json::from_str(self.0).map_or("\u{fffd}".into(), Cow::Owned),
            false => inner.into(),
        })
    }

    /// A number, also from a string, as lenient servers read it. It is rounded up, and never negative.
    pub(super) fn number(self) -> Option<u64> {
        let text = self.text().unwrap_or(self.0.into());
        let number: f64 = text.trim().parse().ok()?;
        Some(number.ceil() as u64)
    }

    /// Where it starts in the JSON that was walked.
    pub(super) fn offset_in(self, json: &[u8]) -> usize {
        self.0.as_ptr().addr() - json.as_ptr().addr()
    }

    pub(super) fn is(self, literal: &str) -> bool {
        self.0 == literal
    }
}

/// Visits each object and scalar in order, every one of a repeated key too. It gives false if the
/// bytes are not one JSON value, or are nested too deeply.
pub(super) fn walk<'j>(json: &'j [u8], mut visit: impl FnMut(&Path<'j>, Raw<'j>)) -> bool {
    let valid = |text: &&str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let Some(text) = str::from_utf8(json).ok().filter(valid) else {
        return false;
    };
    // For each open bracket, whether it is an object's.
    let (mut open, mut path) = (Vec::new(), Vec::new());
    let (mut at, mut wants_key) = (0, false);
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'{' | b'[' if open.len() == MAX_DEPTH => return false,
            b'{' => {
                visit(&path, Raw("{"));
                open.push(true);
                path.push(Cow::Borrowed(""));
                wants_key = true;
            }
            b'[' => open.push(false),
            b'}' | b']' => {
                if open.pop() == Some(true) {
                    path.pop();
                }
                wants_key = false;
            }
            b',' => wants_key = open.last() == Some(&true),
            b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
            b'"' => {
                while json[at] != b'"' {
                    at += if json[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
                let raw = Raw(&text[start..at]);
                match path.last_mut() {
                    Some(key) if wants_key => *key = raw.text().unwrap_or_default(),
                    _ => visit(&path, raw),
                }
                wants_key = false;
            }
            _ => {
                let rest = json[at..].iter();
                at += rest
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
                    .count();
                visit(&path, Raw(&text[start..at]));
            }
        }
    }
    true
}

/// Whether the path is these keys, exactly.
pub(super) fn is_at(path: &Path<'_>, keys: &[&str]) -> bool {
    path.len() == keys.len() && path.iter().zip(keys).all(|(key, wanted)| key == wanted)
}
