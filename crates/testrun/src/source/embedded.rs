//! Tests that live among the code that they test: examples in documentation, and Python's and JavaScript's own tests.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::mask::{Language, ascii, words};
use super::parts::{Part, is_page, parts};
use super::rewritten::{asks_no_less, import};
use super::{Definition, File};

/// How many examples of one test are compared with each other, where they are not simply the same.
const MAX_COMPARED: usize = 100;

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

/// The text of such tests in one tree, to compare with another.
#[derive(Debug, Default)]
pub struct Embedded {
    /// By path, and by the name of what they are about.
    tests: BTreeMap<String, HashMap<String, Vec<String>>>,
    /// The words of the code, and of its paths.
    names: HashSet<String>,
}

impl Embedded {
    /// Looks through files, each a path and its text. Give it all the changed source, so that it knows which names are gone.
    pub fn of(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut all = Self::default();
        for (path, text) in files {
            let mut code = match Language::of(&path) {
                Some(language) => Some(language.mask(&text)),
                None => (!is_page(&path)).then(|| text.clone()),
            };
            let mut tests = HashMap::<_, Vec<_>>::new();
            for ((item, _), part) in parts(&path, &text) {
                let own = tests.entry(last_name(&item).to_owned()).or_default();
                own.extend(part.tests);
                if let Some(code) = &mut code {
                    code.replace_range(part.span.clone(), &" ".repeat(part.span.len()));
                }
            }
            all.names
                .extend(code.iter().chain([&path]).flat_map(|it| words(it)));
            all.tests.insert(path, tests);
        }
        all
    }

    /// Whether a test of `new` asks all that one of these did, but for layout and for names that the code has lost. Each is a
    /// test's name, and the files that may hold it.
    pub fn is_kept(&self, old: (&str, &[&str]), new: &Self, now: (&str, &[&str])) -> bool {
        let (before, after) = (self.texts(old), new.texts(now));
        let same = HashSet::<_>::from_iter(&after);
        let changed = Vec::from_iter(before.iter().filter(|text| !same.contains(text)));
        let is_kept = |old: &&&str| {
            let is_lost = |word: &String| self.names.contains(word) && !new.names.contains(word);
            let (old, mut fixed) = (as_file(old), words(old));
            fixed.retain(|word| !is_lost(word));
            after.iter().take(MAX_COMPARED).any(|text| {
                let new = File {
                    words: fixed.clone(),
                    ..as_file(text)
                };
                let [old, new] = [&old, &new].map(|file| Definition {
                    file,
                    span: 0..file.text.len(),
                });
                asks_no_less(&old, &new)
            })
        };
        !before.is_empty() && changed.len() <= MAX_COMPARED && changed.iter().all(is_kept)
    }

    /// Whether two texts differ only in names that the code has lost for those that `new` has gained and, if a file is gone, in their imports.
    pub fn is_renamed(&self, old_text: &str, new: &Self, new_text: &str) -> bool {
        let has_moved = self.tests.keys().any(|path| !new.tests.contains_key(path));
        let is_kept = |line: &&str| !(has_moved && import().is_match(line));
        let [before, after] = [old_text, new_text]
            .map(|text| String::from_iter(text.split_inclusive('\n').filter(is_kept)));
        let [before, after] = [&before, &after].map(|text| {
            Vec::from_iter(
                regex!(r"\w+|\W")
                    .find_iter(text)
                    .map(|token| token.as_str()),
            )
        });
        let is_only_in = |one: &Self, other: &Self, word: &str| {
            word.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && one.names.contains(word)
                && !other.names.contains(word)
        };
        let is_same = |(was, now): (&&str, &&str)| {
            was == now || is_only_in(self, new, was) && is_only_in(new, self, now)
        };
        before.len() == after.len() && before.iter().zip(&after).all(is_same)
    }

    /// Whether two tests have one title, or are about items of one name.
    pub fn are_namesakes(one: &str, other: &str) -> bool {
        last_name(one) == last_name(other)
    }

    /// The examples or the definition of a test. Where its name tells nothing, they are those of its module, or all of its file's.
    fn texts(&self, (name, files): (&str, &[&str])) -> Vec<&str> {
        let files = files.iter().filter_map(|path| self.tests.get(*path));
        let named = files.flat_map(|tests| match tests.get(last_name(name)).or(tests.get("")) {
            Some(own) => Vec::from_iter(own),
            None => tests.values().flatten().collect(),
        });
        named.map(String::as_str).collect()
    }
}

/// The innermost name of an item or a test.
fn last_name(name: &str) -> &str {
    let name = name
        .split('[')
        .next()
        .unwrap_or(name)
        .trim_end_matches("::");
    let name = name.rsplit_once(" -").map_or(name, |(_, item)| item.trim());
    name.rsplit([':', '.']).next().unwrap_or(name)
}

/// Only what is quoted within a line is masked: a comment can turn an example off, and what one prints need not close its quotes.
fn as_file(test: &str) -> File {
    // A prompt with an answer is an assertion.
    let answered = regex!(r"(?m)^[ \t]*>>> .*(?:\n[ \t]*\.\.\..*)*(?:\n[ \t]*[^>.\s].*)+");
    let one_line = |found: &regex::Captures<'_>| format!("assert {}", found[0].replace('\n', " "));
    let test = &*answered.replace_all(test, one_line);
    let mut masked = ascii(test);
    for quoted in regex!(r#""[^"\n]*"|'[^'\n]*'"#).find_iter(test) {
        masked[quoted.start() + 1..quoted.end() - 1].fill(b'_');
    }
    let masked = masked.into_iter().map(char::from).collect();
    File::masked_as(String::new(), Language::Rust, test.to_owned(), masked)
}
