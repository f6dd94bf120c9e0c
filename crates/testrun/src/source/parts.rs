//! Finding the tests in a file that also has code or prose.

use std::collections::HashMap;
use std::ops::Range;

use super::mask::{Language, indent, line_start, top_level};
use super::{File, tests_in};

/// Whether a file is prose, whose examples a runner may take for tests.
pub(super) fn is_page(path: &str) -> bool {
    regex!(r"\.(?:md|rst|txt)$").is_match(path)
}

/// The examples in one comment, docstring or page.
fn examples(path: &str, document: &str) -> Vec<String> {
    let (text, example) = match Language::of(path) {
        Some(Language::Rust) => (
            regex!(r"(?m)^[ \t]*(?://[/!]|/\*[*!]|\*/?) ?").replace_all(document, ""),
            regex!(r"(?m)(?s:(?:```|~~~).*?(?:^[ \t]*(?:```|~~~)|\z))|^\r?\n(?: {4}.*\n?)+"),
        ),
        Some(_) => (
            regex!(r#"^[^"']*["']+|(?:"""|''')\s*$"#).replace_all(document, ""),
            regex!(r">>>.*(?:\n[ \t]*\S.*)*"),
        ),
        None => (
            document.into(),
            regex!(r"(?m)(?s:(?:```|~~~).*?(?:^[ \t]*(?:```|~~~)|\z))|>>>.*(?:\n[ \t]*\S.*)*"),
        ),
    };
    let found = example.find_iter(&text);
    found.map(|it| it.as_str().trim().to_owned()).collect()
}

/// The names of an item and of those around it, and how many parts of that name came before.
pub(super) type Item = (String, usize);

/// A comment, a docstring or a page with its examples, or the definition of one test.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) span: Range<usize>,
    pub(super) tests: Vec<String>,
}

/// The parts of a file that hold tests, in its order.
pub(super) fn parts(path: &str, text: &str) -> Vec<(Item, Part)> {
    let language = Language::of(path);
    let documents = match language {
        Some(Language::Rust) => comments(text),
        Some(Language::Python) => docstrings(text),
        None if is_page(path) => vec![(String::new(), 0..text.len())],
        _ => Vec::new(),
    };
    let mut all = Vec::from_iter(documents.into_iter().map(|(name, span)| {
        let tests = examples(path, &text[span.clone()]);
        (name, Part { span, tests })
    }));
    if let Some(language @ (Language::Python | Language::Script)) = language {
        all.extend(definitions(&File::new(path.into(), language, text.into())));
    }
    all.retain(|(_, part)| !part.tests.is_empty());
    all.sort_by_key(|(_, part)| part.span.start);
    let mut namesakes = HashMap::<_, usize>::new();
    let numbered = all.into_iter().map(|(name, part)| {
        let count = namesakes.entry(name.clone()).or_default();
        *count += 1;
        ((name, *count), part)
    });
    numbered.collect()
}

/// Each test from the start of its line, or from its first decorator.
fn definitions(file: &File) -> Vec<(String, Part)> {
    let mut done = 0;
    let all = tests_in(file).filter_map(|(title, span)| {
        let head = line_start(&file.masked, span.start).max(done);
        let (mut start, mut line) = (None, done);
        for (end, _) in top_level(&file.masked[..head], done).filter(|(_, byte)| *byte == b'\n') {
            match file.masked[line..end].trim_start().bytes().next() {
                Some(b'@') => start = start.or(Some(line)),
                Some(_) => start = None,
                None => {}
            }
            line = end + 1;
        }
        let start = start.unwrap_or(head);
        let tests = vec![file.text.get(start..span.end)?.trim().to_owned()];
        done = span.end;
        let span = start..span.end;
        Some((title.to_owned(), Part { span, tests }))
    });
    all.collect()
}

/// Rust's documentation, each with the name of the item that follows it.
fn comments(text: &str) -> Vec<(String, Range<usize>)> {
    let masked = Language::Rust.mask(text);
    // Each line that starts with a name: of an item, a field or a variant.
    let heads = regex!(
        r#"(?m)^[ \t]*(?:pub(?:\([\w: ]*\))? )?(?:(?:const|async|unsafe|extern(?: "_*")?|fn|struct|enum|trait|mod|type|static|union|macro_rules!) +)*(?:(impl\b[^{\n]*)|\$?(\w+))"#
    );
    let mut heads = heads.captures_iter(&masked).peekable();
    let comment = regex!(
        r"(?m)(?:^[ \t]*(?:///.*|#\[doc\s*=(?s:.*?)\]\r?)\n(?:[ \t\r]*\n)*)+|(?:^[ \t]*//!.*\n(?:[ \t\r]*\n)*)+|^[ \t]*/\*[*!](?s:.*?)\*/"
    );
    let (mut outline, mut all) = (Outline::default(), Vec::new());
    for found in comment.find_iter(text) {
        if masked[found.start()..].starts_with('_') {
            // It is part of a string.
            continue;
        }
        while let Some(head) = heads.next_if(|head| head.get_match().start() < found.end()) {
            outline.enter(&head);
        }
        let mut name = outline.around(indent(found.as_str()));
        if !found
            .as_str()
            .trim_start()
            .get(2..)
            .is_some_and(|it| it.starts_with('!'))
        {
            name.extend(heads.peek().map(Outline::name));
        }
        all.push((name, found.range()));
    }
    all
}

/// Python's strings that stand alone, each with the name of the item that it is in.
fn docstrings(text: &str) -> Vec<(String, Range<usize>)> {
    let masked = Language::Python.mask(text);
    let marks =
        regex!(r#"(?m)^[ \t]*(?:(?:(?:async )?def|class) +(\w+)|[rRuU]?(?:"_*"|'_*')[ \t\r]*$)"#);
    let (mut outline, mut all) = (Outline::default(), Vec::new());
    for mark in marks.captures_iter(&masked) {
        match mark.get(1) {
            Some(_) => outline.enter(&mark),
            None => all.push((outline.around(indent(&mark[0])), mark.get_match().range())),
        }
    }
    all
}

/// The items that are open, each with how far it is indented.
#[derive(Default)]
struct Outline<'a>(Vec<(usize, &'a str)>);

impl<'a> Outline<'a> {
    /// How many names, and how many bytes of each, tell one item from another.
    const LIMITS: (usize, usize) = (8, 200);

    fn name(head: &regex::Captures<'a>) -> &'a str {
        let name = head.get(1).or(head.get(2)).map_or("", |it| it.as_str());
        &name[..name.len().min(Self::LIMITS.1)]
    }

    fn enter(&mut self, head: &regex::Captures<'a>) {
        let depth = indent(&head[0]);
        while self.0.pop_if(|(open, _)| *open >= depth).is_some() {}
        self.0.push((depth, Self::name(head)));
    }

    fn around(&self, depth: usize) -> String {
        let open = self.0.iter().take(Self::LIMITS.0);
        let open = open.take_while(|(open, _)| *open < depth);
        open.flat_map(|(_, name)| [name, "::"]).collect()
    }
}
