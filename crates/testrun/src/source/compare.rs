//! Whether two texts are the same test, but for layout and for names that have changed everywhere.

use std::ops::Range;

use super::{Definition, File};

/// The tokens of a line, without comments.
pub(super) type Line<'a> = Vec<&'a str>;

impl File {
    pub(super) fn lines(&self, span: Range<usize>) -> Vec<Line<'_>> {
        let mut lines = vec![Vec::new()];
        for token in regex!(r#"\w+|"_*"|'_*'|\S|\n"#).find_iter(&self.masked[span.clone()]) {
            let text = self
                .text
                .get(span.start + token.start()..span.start + token.end());
            match (text, lines.last_mut()) {
                (Some("\n"), _) => lines.push(Vec::new()),
                // Formatters add and remove it.
                (Some(";"), _) => {}
                (Some(text), Some(line)) => line.push(text),
                _ => {}
            }
        }
        lines.retain(|line| !line.is_empty());
        lines
    }

    /// Whether `old` is `new`, which is of this file. A name that the whole file has lost may have become another.
    pub(super) fn is_same(&self, old: &[&str], new: &[&str]) -> bool {
        let is_name = |token: &str| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
        let is_fixed =
            |token: &str| regex!("^(assert|[Tt]rue$|[Ff]alse$|to[A-Z])|Equal$").is_match(token);
        let same = |(old, new): (&&str, &&str)| {
            old == new
                || old.starts_with('\'') && old.replace('\'', "\"") == **new
                || is_name(old) && is_name(new) && !self.words.contains(*old) && !is_fixed(old)
        };
        old.len() == new.len() && old.iter().zip(new).all(same)
    }
}

impl<'a> Definition<'a> {
    pub(super) fn lines(&self) -> Vec<Line<'a>> {
        self.file.lines(self.span.clone())
    }
}

/// The lines as one, without the comma that a formatter puts before a closing bracket on a new line.
pub(super) fn joined<'a>(lines: &[Line<'a>]) -> Line<'a> {
    let mut all = Vec::new();
    for line in lines {
        if matches!(line[..], [")" | "]" | "}", ..]) {
            all.pop_if(|last| *last == ",");
        }
        all.extend(line);
    }
    all
}

/// Whether `new`, which is of `file`, has every line of `old`, in order, and no new way around them.
pub(super) fn keeps(old: &[Line<'_>], new: &[Line<'_>], file: &File) -> bool {
    let ways_around = |lines: &[Line<'_>]| {
        let tokens = lines.iter().flatten();
        tokens
            .filter(|token| ["return", "try", "else"].contains(token))
            .count()
    };
    let mut rest = new.iter();
    let has_each = old
        .iter()
        .all(|line| rest.any(|other| file.is_same(line, other)));
    has_each && ways_around(new) <= ways_around(old) || file.is_same(&joined(old), &joined(new))
}
