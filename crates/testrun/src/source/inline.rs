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
            // With a feature, others can use it too, and so it can be under test.
            let shared = regex!(r"cfg\(\s*any");
            if all
                .map(|it| is_for_tests(&it[1]) && !shared.is_match(&it[1]))
                .min()
                == Some(true)
            {
                return true;
            }
        }
        module = folder;
    }
    masked(path).is_some_and(|own| regex!(r"(?m)^#!\[cfg\(test\)\]").is_match(&own))
}

/// The items of a file that exist only under test.
pub(super) fn test_items(text: &str, masked: &str) -> Vec<Range<usize>> {
    let mut all = Module::of_file(text, masked).test_spans();
    all.sort_by_key(|span| span.start);
    all
}

/// A file, or the body of a module in it.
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
        makers: &mut HashSet<String>,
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
            let head = &masked[at..open];
            let module = regex!(r"\bmod\s+(\w+)\s*$").captures(head);
            let name = module.and_then(|module| text.get(at..)?.get(module.get(1)?.range()));
            let mut is_test = || {
                let block = &masked[open..close];
                let call = regex!(r"(\w+)!\s*(\w*)")
                    .captures(head)
                    .filter(|_| !head.contains('='));
                match call.map(|call| call.extract().1) {
                    Some(["macro_rules", name]) if makes_only_tests(block) => {
                        makers.insert(name.to_owned());
                        true
                    }
                    Some(["macro_rules", _]) => false,
                    // A macro such as `proptest!` takes tests as its argument.
                    Some([name, _]) => makers.contains(name) || is_for_tests(block),
                    None => name.is_some() && is_for_tests(block),
                }
            };
            match name.filter(|_| byte == b'{' && depth < MAX_DEPTH) {
                Some(name) if !is_for_tests(head) => {
                    let count = namesakes.entry(name).or_default();
                    let module = Self::of(text, masked, open + 1..close, depth + 1, makers);
                    inner.insert((name, *count), module);
                    *count += 1;
                }
                _ if is_test() || is_for_tests(head) => {
                    tests.push(at + item_start(&text[at..open], head)..end);
                }
                _ => {}
            }
            at = end;
        }
        Self {
            text,
            body,
            tests,
            inner,
        }
    }

    fn test_spans(&self) -> Vec<Range<usize>> {
        let within = self.inner.values().flat_map(Self::test_spans);
        self.tests.iter().cloned().chain(within).collect()
    }

    fn test_texts(&self) -> Vec<&'a str> {
        let mut spans = self.test_spans();
        spans.sort_by_key(|span| span.start);
        Vec::from_iter(spans.into_iter().map(|span| self.text[span].trim_end()))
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

/// Whether masked text has an attribute that marks a test, or an item that is built only for tests.
fn is_for_tests(masked: &str) -> bool {
    let mark = regex!(
        r"#\[\s*(?:cfg\(\s*(?:any\(\s*|all\((?:[^()\]]|\([^()\]]*\))*?)?\btest\b|(?:\w+::)*(?:rs)?test(?:_case)?\b)"
    );
    mark.is_match(masked)
}

/// Whether the masked body of a macro has tests, and nothing that could be under test.
fn makes_only_tests(masked: &str) -> bool {
    is_for_tests(masked) && !regex!(r"\b(?:impl|struct|enum|trait|pub)\b").is_match(masked)
}

/// Where an item's attributes and documentation start, which must not be left to the next item.
fn item_start(text: &str, masked: &str) -> usize {
    let code = regex!(r"(?:#!\[[^\]]*\]|\s)*").find(masked);
    let code = code.map_or(0, |before| before.end());
    let documented = regex!(r"(?m)^[ \t]*///").find(text);
    documented.map_or(code, |first| first.start().min(code))
}
