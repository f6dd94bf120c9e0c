//! Tests that live among the code that they test: examples in documentation, and Python's and JavaScript's own tests.

use std::collections::HashMap;
use std::ops::Range;

use super::mask::{Language, ascii, indent, line_start};
use super::rewritten::asks_no_less;
use super::{Definition, File, tests_in};

/// How many tests of one file are compared with each other.
const MAX_COMPARED: usize = 1_000;

/// One text of the file at `path`, with the examples and tests of another wherever both have one of a name. It is `None` if those are the same.
///
/// ```
/// let [old, new] = [(0, 1), (1, 2)].map(|(code, want)| format!("def one():\n  '''\n  >>> one()\n  {want}\n  '''\n  return {code}\n"));
/// let grafted = stockade_testrun::graft_embedded("a.py", &old, &new).unwrap();
/// assert!(grafted.contains("  2\n") && grafted.contains("return 0"));
/// ```
pub fn graft_embedded(path: &str, code_from: &str, tests_from: &str) -> Option<String> {
    let others = HashMap::<_, _>::from_iter(parts(path, tests_from));
    let (mut all, mut at) = (String::new(), 0);
    for (item, own) in parts(path, code_from) {
        let differs = |other: &&Part| other.tests != own.tests && at <= own.span.start;
        if let Some(other) = others.get(&item).filter(differs) {
            all.extend([
                &code_from[at..own.span.start],
                &tests_from[other.span.clone()],
            ]);
            at = own.span.end;
        }
    }
    (at > 0).then(|| all + &code_from[at..])
}

/// Whether the `new` files have each such test of the `old` one, but for layout and for names that have changed everywhere. Each is a path and its text.
pub fn keeps_embedded(old: (&str, &str), new: &[(&str, &str)]) -> bool {
    fn each((file, spans): &(File, Vec<Range<usize>>)) -> impl Iterator<Item = Definition<'_>> {
        spans
            .iter()
            .cloned()
            .map(move |span| Definition { file, span })
    }
    let (old, new) = (only_tests(&[old]), only_tests(new));
    old.1.len().max(new.1.len()) <= MAX_COMPARED
        && each(&old).all(|old| each(&new).any(|new| asks_no_less(&old, &new)))
}

/// A file of nothing but the tests of these, and where each is in it.
fn only_tests(files: &[(&str, &str)]) -> (File, Vec<Range<usize>>) {
    let (mut all, mut spans) = (String::new(), Vec::new());
    let parts = files.iter().flat_map(|(path, text)| parts(path, text));
    for test in parts.flat_map(|(_, part)| part.tests) {
        spans.push(all.len()..all.len() + test.len());
        all.extend([&test, "\n"]);
    }
    // Nothing is masked: a comment can turn an example off, and what one prints need not close its quotes.
    let masked = ascii(&all).into_iter().map(char::from).collect();
    (
        File::masked_as(String::new(), Language::Rust, all, masked),
        spans,
    )
}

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
type Item = (String, usize);

/// A comment, a docstring or a page with its examples, or the definition of one test.
struct Part {
    span: Range<usize>,
    tests: Vec<String>,
}

/// The parts of a file that hold tests, in its order.
fn parts(path: &str, text: &str) -> Vec<(Item, Part)> {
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
        let decorators = regex!(r"(?m)^[ \t]*@.*\n(?:[ \t]*[^\s].*\n)*\z");
        let decorators = decorators.find(file.masked.get(done..head)?);
        let start = decorators.map_or(head, |first| done + first.start());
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
    let heads = regex!(
        r#"(?m)^[ \t]*(?:pub(?:\([\w: ]*\))? )?(?:(?:const|async|unsafe|extern(?: "_*")?) )*(?:(?:fn|struct|enum|trait|mod|type|const|static|union|macro_rules!) +(\w+)|(impl\b[^{\n]*))"#
    );
    let mut heads = heads.captures_iter(&masked).peekable();
    let comment = regex!(r"(?m)(?:^[ \t]*///.*\n)+|(?:^[ \t]*//!.*\n)+|^[ \t]*/\*[*!](?s:.*?)\*/");
    let (mut outline, mut all) = (Outline::default(), Vec::new());
    for found in comment.find_iter(text) {
        if !masked[found.range()].trim().is_empty() {
            // It is part of a string.
            continue;
        }
        while let Some(head) = heads.next_if(|head| head.get_match().start() < found.start()) {
            outline.enter(&head);
        }
        let mut name = outline.around(indent(found.as_str()));
        if !found.as_str().trim_start()[2..].starts_with('!') {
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
