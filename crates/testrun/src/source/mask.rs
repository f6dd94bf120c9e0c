//! Source text with its comments and strings blanked, so that brackets and words can be trusted.

use std::collections::HashSet;

use crate::name;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    Rust,
    Go,
    Script,
}

impl Language {
    pub(super) fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "py" => Some(Self::Python),
            "rs" => Some(Self::Rust),
            "go" => Some(Self::Go),
            _ => name::is_script(path).then_some(Self::Script),
        }
    }

    /// ASCII of the same length as `text`, with spaces for comments and `_` for what is between quotes.
    pub(super) fn mask(self, text: &str) -> String {
        let hidden = match self {
            Self::Python => regex!(
                r#"#.*|(?s:"""(?:\\.|[^\\])*?"""|'''(?:\\.|[^\\])*?''')|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\(?s:.)|[^'\\\n])*'"#
            ),
            // Of a block comment or a raw string, only the start.
            Self::Rust => {
                regex!(r##"//.*|/\*|\b[bc]?r#*"|(?s:"(?:\\.|[^"\\])*")|'(?:\\.[^'\n]*|[^'\\\n])'"##)
            }
            Self::Go => {
                regex!(r#"//.*|(?s:/\*.*?\*/)|`[^`]*`|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#)
            }
            Self::Script => regex!(
                r#"//.*|(?s:/\*.*?\*/|`(?:\\.|[^`\\])*`)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#
            ),
        };
        let (mut bytes, mut end) = (ascii(text), 0);
        while let Some(found) = hidden.find_at(text, end) {
            end = found.end();
            if self == Self::Rust {
                end += rest_in_rust(found.as_str(), &text[end..]).unwrap_or(text.len() - end);
            }
            let part = &mut bytes[found.start()..end];
            let is_quote = |byte: &u8| b"\"'`".contains(byte);
            match (
                part[0],
                part.iter().position(is_quote),
                part.iter().rposition(is_quote),
            ) {
                (b'#' | b'/', ..) => part
                    .iter_mut()
                    .filter(|byte| **byte != b'\n')
                    .for_each(|byte| *byte = b' '),
                (_, Some(first), Some(last)) if first < last => part[first + 1..last].fill(b'_'),
                _ => {}
            }
        }
        bytes.into_iter().map(char::from).collect()
    }
}

/// How many bytes of `rest` belong to the comment or string that begins with `start`. It is `None` if that never ends.
fn rest_in_rust(start: &str, rest: &str) -> Option<usize> {
    if start == "/*" {
        let mut depth = 1;
        let last = regex!(r"/\*|\*/").find_iter(rest).find(|mark| {
            depth += if mark.as_str() == "/*" { 1 } else { -1 };
            depth == 0
        });
        last.map(|mark| mark.end())
    } else if start.starts_with(['b', 'c', 'r']) {
        let close = format!("\"{}", start.trim_matches(['b', 'c', 'r', '"']));
        rest.find(&close).map(|at| at + close.len())
    } else {
        Some(0)
    }
}

/// The bytes of a text, with `_` for each that is not ASCII.
pub(super) fn ascii(text: &str) -> Vec<u8> {
    let plain = |byte: u8| if byte.is_ascii() { byte } else { b'_' };
    text.bytes().map(plain).collect()
}

/// The names and numbers in a text.
pub(super) fn words(text: &str) -> HashSet<String> {
    let all = HashSet::<_>::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    all.into_iter().map(str::to_owned).collect()
}

/// Each offset of masked text from `start` that is outside any bracket opened since, up to a bracket that closes an earlier one.
pub(super) fn top_level(masked: &str, start: usize) -> impl Iterator<Item = (usize, u8)> + '_ {
    let mut depth = 0_isize;
    let bytes = masked.bytes().enumerate().skip(start);
    let levels = bytes.map_while(move |(at, byte)| {
        let before = depth;
        depth += isize::from(b"([{".contains(&byte)) - isize::from(b")]}".contains(&byte));
        (before >= 0).then_some((at, byte, before))
    });
    levels
        .filter(|(_, _, depth)| *depth == 0)
        .map(|(at, byte, _)| (at, byte))
}

/// The offset of the bracket that closes the one at `open`.
pub(super) fn closing(masked: &str, open: usize) -> Option<usize> {
    let mut inside = top_level(masked, open + 1);
    inside
        .find(|(_, byte)| b")]}".contains(byte))
        .map(|(at, _)| at)
}

/// The offset at which the line that holds `at` starts.
pub(super) fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

pub(super) fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
