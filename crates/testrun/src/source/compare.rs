//! Whether two texts are the same test, but for layout and for names that have changed everywhere.

use std::ops::Range;

use super::mask::{Language, top_level};
use super::{Definition, File};

/// The tokens of a line, without comments.
type Line<'a> = Vec<&'a str>;

impl File {
    fn lines(&self, span: Range<usize>) -> Vec<Line<'_>> {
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
    fn is_same(&self, old: &[&str], new: &[&str]) -> bool {
        let is_name = |token: &str| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
        let is_fixed =
            |token: &str| regex!("^(assert|[Tt]rue$|[Ff]alse$|to[A-Z])|Equal$").is_match(token);
        let same = |(old, new): (&&str, &&str)| {
            old == new
                || is_name(old) && is_name(new) && !self.words.contains(*old) && !is_fixed(old)
        };
        old.len() == new.len() && old.iter().zip(new).all(same)
    }
}

impl<'a> Definition<'a> {
    pub(super) fn lines(&self) -> Vec<Line<'a>> {
        self.file.lines(self.span.clone())
    }

    /// Whether `new` makes the same assertions, about the same values.
    pub(super) fn asks_no_less_as(&self, new: &Definition<'_>) -> bool {
        let (old_lines, new_lines) = (self.lines(), new.lines());
        // Any other line could change a value that a later one compares.
        let asserts = |line: &Line<'_>| {
            regex!(r"^(self\.)?(assert|expect\(|require\.)").is_match(&line.concat())
        };
        let mut rest = new_lines.iter();
        let has_each = old_lines.iter().all(|line| {
            let next = rest.find(|it| new.file.is_same(line, it) || !asserts(it));
            next.is_some_and(|it| new.file.is_same(line, it))
        });
        let is_kept = has_each && keeps(&old_lines, &new_lines, new.file)
            || new.file.is_same(&joined(&old_lines), &joined(&new_lines));
        let (old_values, new_values) = (self.constants(), new.constants());
        let has = |old: &Line<'_>| new_values.iter().any(|it| new.file.is_same(old, it));
        is_kept && old_values.iter().all(has)
    }

    /// The statements outside any function of its file that give a value to a name which it uses.
    fn constants(&self) -> Vec<Line<'a>> {
        let (file, used) = (self.file, self.lines().concat());
        let (heads, start) = match file.language {
            // What stands before inline tests is the code under test.
            Language::Rust => (
                regex!(r"(?m)^\s*(?:pub )?(?:const|static) (\w+):"),
                file.masked.find("#[cfg(test)]").unwrap_or(0),
            ),
            _ => (regex!(r"(?m)^(?:const |let |var )?(\w+)[^=\n(]*=[^=]"), 0),
        };
        let statements = heads.captures_iter(&file.masked).filter_map(|head| {
            let name = head
                .get(1)
                .filter(|it| it.start() >= start && used.contains(&it.as_str()))?;
            let last = if file.language == Language::Rust {
                b';'
            } else {
                b'\n'
            };
            let end = top_level(&file.masked, name.start()).find(|(_, byte)| *byte == last);
            Some(joined(&file.lines(
                name.start()..end.map_or(file.masked.len(), |(at, _)| at),
            )))
        });
        statements
            .filter(|it| !it.contains(&"require") && !it.contains(&"import"))
            .collect()
    }
}

/// The lines as one, without the comma that a formatter puts before a closing bracket on a new line.
fn joined<'a>(lines: &[Line<'a>]) -> Line<'a> {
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
