//! Whether a test may now ask something else, going by its text alone. That is all there is to go by after a rename in the source.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use stockade_verdict::{TestResult, TestRun};

use super::compare::{Line, joined, keeps};
use super::inline::test_items;
use super::mask::{Language, line_start, top_level};
use super::{Definition, Definitions, File, tests_in};
use crate::name;

/// How many tests of one title are compared, where the runner does not say which is meant.
const MAX_NAMESAKES: usize = 32;

impl Definitions {
    /// The tests that did not pass `before`, and that `new` defines otherwise. `renamed` gives their names in `after`.
    ///
    /// A test is rewritten if it has lost a line, or has more than assertions between its old ones. So is each test of a file whose
    /// other code, such as a constant, a fixture or a table of cases, has lost a line or gives a name a second value.
    pub fn rewritten(
        &self,
        new: &Self,
        (before, after): (&TestRun, &TestRun),
        renamed: &BTreeMap<String, String>,
    ) -> BTreeSet<String> {
        // Thousands of cases can share one definition, and one file.
        let (mut tests, mut files) = (HashMap::new(), HashMap::new());
        let mut is_rewritten = |test: &str| {
            let (now, result) = after
                .tests
                .get_key_value(renamed.get(test).map_or(test, String::as_str))?;
            let (old, old_files) = self.possible(test, &before.tests[test]);
            let (new, new_files) = new.possible(now, result);
            let is_lost = |old: &Definition<'_>| {
                !new.iter().any(|new| {
                    let key = [old, new].map(|it| (it.file.path.clone(), it.span.start));
                    *tests.entry(key).or_insert_with(|| asks_no_less(old, new))
                })
            };
            let is_bent = |old: &&File| {
                !new_files.iter().any(|new| {
                    let key = [old, new].map(|it| it.path.clone());
                    *files.entry(key).or_insert_with(|| keeps_support(old, new))
                })
            };
            (!new_files.is_empty())
                .then(|| old.iter().any(is_lost) || old_files.iter().any(is_bent))
        };
        let red = before.red().filter(|test| is_rewritten(test) == Some(true));
        red.map(str::to_owned).collect()
    }

    /// The definitions that may be a test's, and the files that may hold it.
    fn possible(&self, test: &str, result: &TestResult) -> (Vec<Definition<'_>>, Vec<&File>) {
        let found = match self.find(test, result) {
            Some(only) => vec![only],
            None => self.candidates(test, result).take(MAX_NAMESAKES).collect(),
        };
        if !found.is_empty() {
            let files = found.iter().map(|it| it.file).collect();
            return (found, files);
        }
        // Its title is computed, or written with escapes.
        let its = result.file.as_deref().unwrap_or(name::suite(test));
        let is_its = |file: &&File| name::same_file(its, &file.path);
        let odd = self
            .by_title
            .iter()
            .filter(|(title, _)| title.contains(['$', '\\']));
        let found = odd
            .flat_map(|(_, places)| places)
            .map(|(file, span)| Definition {
                file: &self.files[*file],
                span: span.clone(),
            });
        let found = found.filter(|it| is_its(&it.file)).take(MAX_NAMESAKES);
        (found.collect(), self.files.iter().filter(is_its).collect())
    }
}

/// Whether `new` makes the assertions of `old`. Any other line before the last of those could change a value that it compares.
pub(super) fn asks_no_less(old: &Definition<'_>, new: &Definition<'_>) -> bool {
    let (old_lines, new_lines) = (old.lines(), new.lines());
    let statements = match &old_lines[..] {
        [body @ .., last] if old.file.language == Language::Script && last[..] == ["}"] => body,
        all => all,
    };
    let (mut rest, mut open) = (new_lines.iter(), 0);
    let has_each = statements.iter().all(|line| {
        for next in rest.by_ref() {
            if open == 0 && new.file.is_same(line, next) {
                return true;
            }
            let harmless =
                regex!(r#"^((await)?(self\.|t\.)?(assert|expect\(|require\.)|""".*"""$)"#);
            if open == 0 && !harmless.is_match(&next.concat().replace('\n', "")) {
                break;
            }
            let count =
                |brackets: [&str; 3]| next.iter().filter(|it| brackets.contains(it)).count();
            open = (open + count(["(", "[", "{"])).saturating_sub(count([")", "]", "}"]));
        }
        false
    });
    has_each && keeps(&old_lines, &new_lines, new.file)
        || new.file.is_same(&joined(&old_lines), &joined(&new_lines))
}

/// Whether `new` has each line of what supports the tests of `old`, and assigns none of its names once more.
fn keeps_support(old: &File, new: &File) -> bool {
    fn assigned<'a>(line: &'a [&'a str]) -> Option<&'a [&'a str]> {
        Some(&line[..line.iter().position(|token| *token == "=")?])
    }
    let (old_lines, new_lines) = (support(old), support(new));
    let names = HashSet::<_>::from_iter(old_lines.iter().filter_map(|line| assigned(line)));
    let (mut wanted, mut assigns_again) = (old_lines.iter().peekable(), false);
    for line in &new_lines {
        let is_old = wanted.next_if(|old| new.is_same(old, line)).is_some();
        assigns_again |= !is_old && assigned(line).is_some_and(|name| names.contains(name));
    }
    wanted.next().is_none() && !assigns_again
        || new.is_same(&joined(&old_lines), &joined(&new_lines))
}

/// The start of a statement that imports something, in any language.
pub(super) fn import() -> &'static regex::Regex {
    regex!(
        r"(?m)^[ \t]*(?:(?:from|import|package|use|extern|require|require_relative|#include) |(?:const|let|var)\s[^=;]*=\s*(?:require|await import)\()"
    )
}

/// A file's lines but for its tests, its imports, and any code under test.
fn support(file: &File) -> Vec<Line<'_>> {
    let masked = &file.masked;
    let imports = import().find_iter(masked).map(|head| {
        let end = top_level(masked, head.start()).find(|(_, byte)| *byte == b'\n');
        head.start()..end.map_or(masked.len(), |(at, _)| at)
    });
    let tests = tests_in(file).map(|(_, span)| line_start(masked, span.start)..span.end);
    let mut gaps = Vec::from_iter(imports.chain(tests).chain(code_under_test(file)));
    gaps.sort_by_key(|gap| gap.start);
    gaps.push(masked.len()..masked.len());
    let (mut lines, mut at) = (Vec::new(), 0);
    for gap in gaps {
        lines.append(&mut file.lines(at..gap.start.max(at)));
        at = at.max(gap.end);
    }
    // Such a line moves with a test, and holds no value.
    lines.retain(|line| {
        !regex!(r"^([)}]+|#\[(\w+::)*test\]|#\[cfg\((.*\W)?test(\W.*)?\)\]|mod\w+\{?)$")
            .is_match(&line.concat())
    });
    lines
}

/// The parts of a file that are not for its tests.
fn code_under_test(file: &File) -> Vec<Range<usize>> {
    if file.is_all_tests {
        return Vec::new();
    }
    let (mut code, mut at) = (Vec::new(), 0);
    for item in test_items(&file.text, &file.masked) {
        code.push(at..item.start);
        at = item.end;
    }
    code.push(at..file.masked.len());
    code
}
