//! Finding tests in their source.

mod canary;
mod compare;
mod embedded;
mod home;
mod inline;
mod mask;
mod parts;
mod rewritten;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use stockade_verdict::{TestResult, TestRun};

use self::compare::keeps;
pub use self::embedded::{Embedded, graft_embedded};
pub use self::home::{Home, is_all_tests};
pub use self::inline::{graft_inline_tests, is_test_module};
use self::mask::{Language, closing, indent, line_start, top_level};
use crate::name;

/// Bytes of one test. A longer one is not looked into.
const MAX_TEST: usize = 32 << 10;
/// How many tests of one file are found.
const MAX_IN_FILE: usize = 5_000;
/// How many tests that are gone, and how many that are new, are compared by their text.
const MAX_COMPARED: usize = 300;

/// Whether a file is in a language whose tests [`Definitions`] can find, and could hold some.
pub fn may_define_tests(path: &str) -> bool {
    match Language::of(path) {
        Some(Language::Rust) => true,
        Some(Language::Go) => path.ends_with("_test.go"),
        Some(_) => path.contains("test") || path.contains("spec"),
        None => false,
    }
}

#[derive(Debug)]
struct File {
    path: String,
    language: Language,
    text: String,
    masked: String,
    /// The offset of each newline.
    newlines: Vec<usize>,
    words: HashSet<String>,
    /// Whether it has no code under test.
    is_all_tests: bool,
}

impl File {
    fn new(path: String, language: Language, text: String) -> Self {
        let masked = language.mask(&text);
        Self::masked_as(path, language, text, masked)
    }

    fn masked_as(path: String, language: Language, text: String, masked: String) -> Self {
        Self {
            words: mask::words(&masked),
            is_all_tests: language != Language::Rust,
            newlines: text.match_indices('\n').map(|(at, _)| at).collect(),
            path,
            language,
            text,
            masked,
        }
    }

    fn line(&self, at: usize) -> u32 {
        u32::try_from(self.newlines.partition_point(|end| *end < at) + 1).unwrap_or(u32::MAX)
    }
}

/// One test's definition, from just after its name.
#[derive(Debug, Clone)]
struct Definition<'a> {
    file: &'a File,
    span: Range<usize>,
}

/// The tests that some files of Python, Rust, Go, JavaScript or TypeScript define.
#[derive(Debug, Default)]
pub struct Definitions {
    files: Vec<File>,
    by_title: BTreeMap<String, Vec<(usize, Range<usize>)>>,
}

impl Definitions {
    /// Looks through files, each a path and its text.
    pub fn of(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut all = Self::default();
        for (path, text) in files {
            let Some(language) = Language::of(&path) else {
                continue;
            };
            let file = File::new(path, language, text);
            for (title, span) in tests_in(&file) {
                all.by_title
                    .entry(title.to_owned())
                    .or_default()
                    .push((all.files.len(), span));
            }
            all.files.push(file);
        }
        all
    }

    /// Says which Rust files are for tests alone. In the others, only inline tests count.
    #[must_use]
    pub fn with_test_files(mut self, is_one: impl Fn(&str) -> bool) -> Self {
        for file in &mut self.files {
            file.is_all_tests |= is_one(&file.path);
        }
        self
    }

    /// Whether no test was found.
    pub fn is_empty(&self) -> bool {
        self.by_title.is_empty()
    }

    /// Whether the files define a test that `run` has no result for.
    pub fn reach_beyond(&self, run: &TestRun) -> bool {
        let mut seen = HashSet::new();
        for (name, result) in &run.tests {
            let found = self.candidates(name, result);
            seen.extend(found.map(|found| (&found.file.path, found.span.start)));
        }
        let mut defined = self.by_title.values().flatten();
        defined.any(|(file, span)| !seen.contains(&(&self.files[*file].path, span.start)))
    }

    /// The files that define tests, none of which is among these results.
    pub fn unread<'a>(
        &self,
        results: impl IntoIterator<Item = (&'a String, &'a TestResult)>,
    ) -> Vec<String> {
        let defining = self.by_title.values().flatten();
        let mut files = BTreeSet::from_iter(defining.map(|(file, _)| &self.files[*file].path));
        for (name, result) in results {
            for found in self.candidates(name, result) {
                files.remove(&found.file.path);
            }
        }
        files.into_iter().cloned().collect()
    }

    /// Whether a test may be in one of the files.
    pub fn may_hold(&self, name: &str, result: &TestResult) -> bool {
        let is_its_file = |file: &File| {
            result
                .file
                .as_ref()
                .is_some_and(|its| name::same_file(its, &file.path))
        };
        self.files.iter().any(is_its_file) || self.candidates(name, result).next().is_some()
    }

    fn candidates<'a>(
        &'a self,
        name: &str,
        result: &TestResult,
    ) -> impl Iterator<Item = Definition<'a>> {
        let all = self.by_title.get(name::title(name)).into_iter().flatten();
        let all = all.map(|(file, span)| Definition {
            file: &self.files[*file],
            span: span.clone(),
        });
        // A Rust test's file is where it panicked, which may be in the code under test.
        let its = result.file.as_ref().filter(|file| !file.ends_with(".rs"));
        all.filter(move |found| its.is_none_or(|its| name::same_file(its, &found.file.path)))
    }

    /// A test's definition, if only one fits.
    fn find(&self, name: &str, result: &TestResult) -> Option<Definition<'_>> {
        let mut found = Vec::from_iter(self.candidates(name, result));
        if found.len() > 1 {
            let holds_line = |found: &Definition<'_>| {
                let lines = found.file.line(found.span.start)..=found.file.line(found.span.end);
                result
                    .file
                    .as_ref()
                    .is_some_and(|its| name::same_file(its, &found.file.path))
                    && result.line.is_some_and(|line| lines.contains(&line))
            };
            found.retain(holds_line);
        }
        found.pop().filter(|_| found.is_empty())
    }

    /// The file and the line at which a test is defined.
    pub fn place(&self, name: &str, result: &TestResult) -> Option<(&str, u32)> {
        let found = self.find(name, result)?;
        Some((&found.file.path, found.file.line(found.span.start)))
    }

    /// Pairs each test that is gone from `after` with a new one that is the same test: one of the same title in
    /// another place or with other parameters, or one that keeps all of its text. `new` holds the final files.
    pub fn renamed(
        &self,
        new: &Self,
        before: &TestRun,
        after: &TestRun,
    ) -> BTreeMap<String, String> {
        let only_in = |one: &'_ TestRun, other: &TestRun| -> Vec<String> {
            one.tests
                .keys()
                .filter(|test| !other.tests.contains_key(*test))
                .cloned()
                .collect()
        };
        let (mut gone, mut added) = (only_in(before, after), only_in(after, before));
        let mut pairs = BTreeMap::new();
        // An example without its folder, the title with its parameters, and then without them.
        let keys: [fn(&str) -> String; 3] = [
            name::without_folder,
            |test| format!("{}{}", name::title(test), &test[name::family(test).len()..]),
            |test| name::family(test).to_owned(),
        ];
        for key in keys {
            let mut free = BTreeMap::<String, Vec<String>>::new();
            for test in added {
                free.entry(key(&test)).or_default().push(test);
            }
            gone.retain(|test| match free.get_mut(&key(test)).and_then(Vec::pop) {
                Some(now) => pairs.insert(test.clone(), now).is_some(),
                None => true,
            });
            added = free.into_values().flatten().collect();
        }
        let defined = added
            .iter()
            .filter_map(|test| Some((test, new.find(test, &after.tests[test])?)));
        let mut defined = Vec::from_iter(
            defined
                .take(MAX_COMPARED)
                .map(|(test, found)| (test, found.lines(), found.file)),
        );
        for test in gone.iter().take(MAX_COMPARED) {
            let Some(old) = self
                .find(test, &before.tests[test])
                .map(|found| found.lines())
            else {
                continue;
            };
            if let Some(at) = defined
                .iter()
                .position(|(_, lines, file)| keeps(&old, lines, file))
            {
                pairs.insert(test.clone(), defined.remove(at).0.clone());
            }
        }
        pairs
    }

    /// Gives each test that it can a wrong expected value. Each comes with the text of the line at which it
    /// once failed, if that is known.
    ///
    /// It returns the new text of each changed file, and the place of the assertion of each test that must now fail.
    /// A test is left alone unless it is sure to reach that assertion.
    pub fn plant_canaries<'a>(
        &self,
        tests: impl IntoIterator<Item = (&'a str, &'a TestResult, Option<String>)>,
        most: usize,
    ) -> (BTreeMap<String, String>, BTreeMap<String, (String, u32)>) {
        let (mut edits, mut planted) = (
            BTreeMap::<&str, (&File, Vec<canary::Edit>)>::new(),
            BTreeMap::new(),
        );
        let mut done = BTreeSet::new();
        for (test, result, failed_at) in tests {
            if planted.len() == most {
                break;
            }
            let Some(found) = self
                .find(test, result)
                .filter(|_| !done.contains(name::family(test)))
            else {
                continue;
            };
            let Some(edit) = canary::plant(
                found.file.language,
                &found.file.text,
                &found.file.masked,
                found.span,
                failed_at.as_deref(),
            ) else {
                continue;
            };
            let (file, at) = (found.file, edit.range.clone());
            let own = &mut edits.entry(&file.path).or_insert((file, Vec::new())).1;
            if own
                .iter()
                .all(|other| other.range.end <= at.start || at.end <= other.range.start)
            {
                own.push(edit);
                done.insert(name::family(test));
                // Only the parent is sure to hold the subtest with that assertion.
                let judged = if file.language == Language::Go {
                    name::family(test)
                } else {
                    test
                };
                planted.insert(judged.to_owned(), (file.path.clone(), file.line(at.start)));
            }
        }
        let rewrite = |(file, mut own): (&File, Vec<canary::Edit>)| {
            let mut text = file.text.clone();
            own.sort_by_key(|edit| edit.range.start);
            for edit in own.into_iter().rev() {
                text.replace_range(edit.range, &edit.text);
            }
            (file.path.clone(), text)
        };
        (edits.into_values().map(rewrite).collect(), planted)
    }
}

/// Each test's title, and its text from there on.
fn tests_in(file: &File) -> impl Iterator<Item = (&str, Range<usize>)> {
    let heads = match file.language {
        Language::Python => regex!(r"(?m)^[ \t]*(?:async )?def (test\w*)"),
        Language::Rust => {
            regex!(r"#\[(?:\w+::)*test\b[^\]]*\](?:\s*#\[[^\]]*\])*\s*(?:pub )?(?:async )?fn (\w+)")
        }
        Language::Go => regex!(r"(?m)^func (Test\w*)"),
        Language::Script => regex!(r#"\b(?:it|test)(?:\.only|\.concurrent)?\(\s*["'`](_*)["'`]"#),
    };
    heads
        .captures_iter(&file.masked)
        .take(MAX_IN_FILE)
        .filter_map(|head| {
            let (whole, title) = (head.get(0)?, head.get(1)?);
            let start = whole.end();
            let masked = &file.masked[..file.masked.len().min(start + MAX_TEST)];
            let end = match file.language {
                Language::Python => {
                    let outer = indent(&masked[line_start(masked, title.start())..]);
                    let ends = |at: usize| {
                        let line = masked[at + 1..].lines().next().unwrap_or_default();
                        !line.trim().is_empty() && indent(line) <= outer
                    };
                    let end =
                        top_level(masked, start).find(|(at, byte)| *byte == b'\n' && ends(*at));
                    end.map_or(masked.len(), |(at, _)| at)
                }
                Language::Script => closing(masked, whole.start() + whole.as_str().find('(')?)?,
                _ => closing(
                    masked,
                    top_level(masked, start).find(|(_, byte)| *byte == b'{')?.0,
                )?,
            };
            Some((file.text.get(title.range())?, start..end))
        })
}
