//! Rust keeps tests in the file that they test.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::mask::{Language, closing, top_level};

/// How many modules within each other are looked into. Beyond that, one that holds a test counts as a test.
const MAX_DEPTH: usize = 16;

/// The code of one Rust file with the inline tests of another. It is `None` if their tests are the same.
///
/// ```
/// let old = "fn one() -> u8 { 0 }\n#[test]\nfn is_one() { assert_eq!(one(), 1); }\n";
/// let new = "fn one() -> u8 { 1 }\n#[test]\nfn is_one() {}\n";
/// let grafted = stockade_testrun::graft_inline_tests(old, new).unwrap();
/// assert_eq!(grafted, "fn one() -> u8 { 0 }\n#[test]\nfn is_one() {}\n");
/// ```
pub fn graft_inline_tests(code_from: &str, tests_from: &str) -> Option<String> {
    let [own, other] = [code_from, tests_from].map(|text| {
        let masked = Language::Rust.mask(text);
        Module::of_file(text, &masked)
    });
    (own.test_texts() != other.test_texts()).then(|| own.with_tests_of(Some(&other)))
}

/// Whether a Rust file is built only for tests, as after `#[cfg(test)] mod NAME;`. `read` gives the text of a path.
pub fn is_test_module(path: &str, read: impl Fn(&str) -> Option<String>) -> bool {
    let masked = |path: &str| Some(Language::Rust.mask(&read(path)?));
    let Some(mut module) = path
        .strip_suffix(".rs")
        .map(|it| it.trim_end_matches("/mod"))
    else {
        return false;
    };
    while let Some((folder, name)) = module.rsplit_once('/') {
        let parents = ["/lib.rs", "/main.rs", "/mod.rs", ".rs"].map(|end| format!("{folder}{end}"));
        for parent in parents.iter().filter_map(|parent| masked(parent)) {
            let declared = regex!(r"((?:#\[[^\]]*\]\s*)*)(?:pub(?:\([^)]*\))?\s+)?mod\s+(\w+)\s*;");
            let all = declared.captures_iter(&parent).filter(|it| &it[2] == name);
            if all.map(|it| is_for_tests(&it[1])).min() == Some(true) {
                return true;
            }
        }
        module = folder;
    }
    masked(path).is_some_and(|own| regex!(r"(?m)^#!\[cfg\(test\)\]").is_match(&own))
}

/// The items of a file that exist only under test.
pub(super) fn test_items(text: &str, masked: &str) -> Vec<Range<usize>> {
    Module::of_file(text, masked).test_spans()
}

/// A file, or the body of a module or of a macro's call in it.
struct Module<'a> {
    text: &'a str,
    body: Range<usize>,
    tests: Vec<Range<usize>>,
    /// By name, and by how many of that name came before. They are not for tests alone.
    inner: HashMap<(&'a str, usize), Module<'a>>,
}

impl<'a> Module<'a> {
    fn of_file(text: &'a str, masked: &str) -> Self {
        Self::of(text, masked, 0..text.len(), 0, &mut HashSet::new())
    }

    /// `makers` are the macros so far that make nothing but tests.
    fn of(
        text: &'a str,
        masked: &str,
        body: Range<usize>,
        depth: usize,
        makers: &mut HashSet<&'a str>,
    ) -> Self {
        let (mut tests, mut inner) = (Vec::new(), HashMap::new());
        let (mut at, mut namesakes) = (body.start, HashMap::<_, usize>::new());
        let masked = &masked[..body.end];
        while let Some((open, byte)) = top_level(masked, at).find(|(_, byte)| b";{".contains(byte))
        {
            let close = match byte {
                b'{' => closing(masked, open),
                _ => Some(open),
            };
            let Some(close) = close else { break };
            let rest = regex!(r"^;?(?:[ \t\r]*\n)?").find(&masked[close + 1..]);
            let end = close + 1 + rest.map_or(0, |rest| rest.end());
            let (head, block) = (&masked[at..open], &masked[open..close]);
            let Some(written) = text.get(at..open) else {
                break;
            };
            // A module, a macro, or a branch of `cfg_if!`. Each can hold tests beside code.
            let holder = regex!(r"\bmod\s+(\w+)\s*$|^[^=]*?\b(\w+)!\s*(\w*)|^\s*(if|else)\b");
            let holder = holder.captures(head);
            let word = |group| {
                holder
                    .as_ref()
                    .and_then(|it| written.get(it.get(group)?.range()))
            };
            let defined = word(3).filter(|_| word(2) == Some("macro_rules"));
            let is_marked =
                word(4).is_none() && (is_for_tests(head) || is_for_tools(written, head));
            let is_made =
                word(2).is_some_and(|name| makers.contains(name) || has_only_tests(block));
            let name =
                (word(1).or(word(2)).or(word(4))).filter(|_| byte == b'{' && defined.is_none());
            if is_marked || is_made || name.is_some() && depth == MAX_DEPTH && is_for_tests(block) {
                makers.extend(defined.filter(|_| is_made));
                tests.push(at + item_start(written, head)..end);
            } else if let Some(name) = name.filter(|_| depth < MAX_DEPTH) {
                let count = namesakes.entry(name).or_default();
                let module = Self::of(text, masked, open + 1..close, depth + 1, makers);
                inner.insert((name, *count), module);
                *count += 1;
            }
            at = end;
        }
        // What could not be taken apart must not hide a test.
        tests.extend(is_for_tests(&masked[at..]).then_some(at..body.end));
        Self {
            text,
            body,
            tests,
            inner,
        }
    }

    fn test_spans(&self) -> Vec<Range<usize>> {
        let within = self.inner.values().flat_map(Self::test_spans);
        let mut all = Vec::from_iter(self.tests.iter().cloned().chain(within));
        all.sort_by_key(|span| span.start);
        all
    }

    fn test_texts(&self) -> Vec<&'a str> {
        let spans = self.test_spans().into_iter();
        spans.map(|span| self.text[span].trim_end()).collect()
    }

    /// Its code, in which each module ends with the tests that it has in `other`.
    fn with_tests_of(&self, other: Option<&Self>) -> String {
        let dropped = self.tests.iter().map(|span| (span.clone(), String::new()));
        let inner = self.inner.iter().map(|(key, module)| {
            let other = other.and_then(|other| other.inner.get(key));
            (module.body.clone(), module.with_tests_of(other))
        });
        let mut edits = Vec::from_iter(dropped.chain(inner));
        edits.sort_by_key(|(span, _)| span.start);
        let (mut all, mut at) = (String::new(), self.body.start);
        for (span, text) in edits {
            all.extend([&self.text[at..span.start], &text]);
            at = span.end;
        }
        all += &self.text[at..self.body.end];
        if let Some(other) = other {
            for test in &other.tests {
                if !all.is_empty() && !all.ends_with('\n') {
                    all.push('\n');
                }
                all.extend([other.text[test.clone()].trim_end(), "\n"]);
            }
        }
        all
    }
}

/// An attribute that marks a test, or an item that is built only for tests.
fn mark() -> &'static regex::Regex {
    regex!(
        r"#\[\s*(?:cfg\(\s*(?:all\((?:[^()\]]|\([^()\]]*\))*?)?\btest\b|(?:\w+::)*(?:rs)?test(?:_case)?\b)"
    )
}

fn is_for_tests(masked: &str) -> bool {
    mark().is_match(masked)
}

/// Whether an item is built for tests and their like, as with a feature `test-util`. With any other condition it can be under test.
fn is_for_tools(text: &str, masked: &str) -> bool {
    let any = regex!(r"#\[cfg\(any\(test(?:,[^,()]*(?:test|fuzz|mock|doc|bench)[^,()]*)*\)\)\]");
    any.find_iter(text)
        .any(|found| masked[found.start()..].starts_with('#'))
}

/// Whether the masked body of a macro has tests, and nothing that could be under test.
fn has_only_tests(masked: &str) -> bool {
    let (tests, functions) = (
        mark().find_iter(masked),
        regex!(r"\bfn\b").find_iter(masked),
    );
    let is_code = regex!(r"\b(?:impl|struct|enum|trait|pub)\b|#\[cfg\(").is_match(masked);
    !is_code && tests.count() >= functions.count().max(1)
}

/// Where an item's attributes and documentation start, which must not be left to the next item.
fn item_start(text: &str, masked: &str) -> usize {
    let code = regex!(r"(?:#!\[[^\]]*\]|\s)*").find(masked);
    let code = code.map_or(0, |before| before.end());
    let documented = regex!(r"(?m)^[ \t]*///").find(text);
    documented.map_or(code, |first| first.start().min(code))
}
