//! The changed files that a check takes tests from, although their paths do not say so.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;

use stockade_changes::Texts;
use stockade_testrun::{Definitions, Embedded, Home, is_all_tests};
use stockade_verdict::{TestEvidence, TestResult, TestRun};

/// How many pairs of a test that is gone and one that is new are compared by their text.
const MAX_COMPARED: usize = 5_000;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Homes {
    /// The files that are for tests alone.
    pub(super) whole: BTreeSet<String>,
    /// The others, each after the file that the runner names for it. Those differ where a Rust file includes a page.
    mixed: BTreeSet<(String, String)>,
}

impl Homes {
    /// Adds those of the `changed` files that hold tests of these runs.
    pub(super) fn learn<'a>(
        &mut self,
        changed: &[String],
        [start, end]: [&Texts<'_>; 2],
        runs: impl IntoIterator<Item = &'a TestRun>,
    ) {
        let tests = runs.into_iter().flat_map(|run| &run.tests);
        let homes = BTreeSet::from_iter(tests.map(|(name, result)| Home::of(name, result)));
        let is_known = |path: &str| [start, end].iter().any(|it| it.has(path.as_ref()));
        // A path that the project has is that file, and no other that ends alike.
        let (exact, vague): (Vec<Home<'_>>, Vec<_>) = homes
            .iter()
            .partition(|home| home.path().is_some_and(is_known));
        let exact = BTreeSet::from_iter(exact.iter().filter_map(|home| home.path()));
        let is_home = |path: &str| {
            // Cargo may name a file from its package, which need not be the one at the top.
            let mut ends = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
            exact.contains(path)
                || path.ends_with(".rs") && ends.any(|end| exact.contains(end))
                || vague.iter().any(|home| home.is(path))
        };
        for path in changed {
            let text = LazyCell::new(|| {
                start
                    .read(path)
                    .or_else(|| end.read(path))
                    .unwrap_or_default()
            });
            // A test may run them by `doctest.testmod`, which gives them no result of their own.
            let has_only_examples = || {
                path.ends_with(".py")
                    && text.contains(">>> ")
                    && Definitions::of([(path.clone(), text.clone())]).is_empty()
            };
            if helps_tests(path, &exact) || is_home(path) && is_all_tests(path, &text) {
                self.whole.insert(path.clone());
            } else if is_home(path) || has_only_examples() {
                self.mixed.insert((path.clone(), path.clone()));
            }
        }
        let pages = Vec::from_iter(changed.iter().filter(|path| path.ends_with(".md")));
        let may_include = |path: &&str| !pages.is_empty() && path.ends_with(".rs") && is_home(path);
        for host in start.paths().filter(may_include) {
            let text = start.read(host).unwrap_or_default();
            for page in &pages {
                let name = page.rsplit('/').next().unwrap_or(page);
                if text.contains(&format!("{name}\"")) {
                    self.mixed.insert((host.to_owned(), (*page).clone()));
                }
            }
        }
    }

    /// The files that have tests among other things.
    pub(super) fn mixed(&self) -> BTreeSet<&str> {
        self.mixed.iter().map(|(_, path)| path.as_str()).collect()
    }

    /// Those of them that may hold a test.
    pub(super) fn holding(&self, name: &str, result: &TestResult) -> Vec<&str> {
        let home = LazyCell::new(|| Home::of(name, result));
        let its = |(host, _): &&(String, String)| home.is(host);
        let found = self.mixed.iter().filter(its);
        found.map(|(_, path)| path.as_str()).collect()
    }

    /// Adds what the text of those files shows: the tests that may now ask something else, and those that only have a new name.
    pub(super) fn compare<'a>(
        &self,
        texts: impl FnOnce() -> &'a [Embedded; 2],
        one: &mut TestEvidence,
    ) {
        let texts = LazyCell::new(texts);
        let is_kept = |(old, its): &(&String, Vec<&str>), (now, files): &(&String, Vec<&str>)| {
            texts[0].is_kept((old, its), &texts[1], (now, files))
        };
        let (before, after) = (&one.before.tests, &one.after.tests);
        let held = |(name, result)| {
            Some((name, self.holding(String::as_str(name), result)))
                .filter(|(_, files)| !files.is_empty())
        };
        let taken = BTreeSet::from_iter(one.renamed.values().cloned());
        let added = after
            .iter()
            .filter(|(name, _)| !before.contains_key(*name) && !taken.contains(*name));
        let mut added = Vec::from_iter(added.filter_map(held));
        let gone = before
            .iter()
            .filter(|(name, _)| !after.contains_key(*name) && !one.renamed.contains_key(*name));
        let mut room = 0..MAX_COMPARED;
        for old in Vec::from_iter(gone.filter_map(held)) {
            let namesake = added
                .iter()
                .position(|now| Embedded::are_namesakes(old.0, now.0));
            let by_text = || {
                added
                    .iter()
                    .zip(&mut room)
                    .position(|(now, _)| is_kept(&old, now))
            };
            if let Some(at) = namesake.or_else(by_text) {
                one.renamed
                    .insert(old.0.clone(), added.remove(at).0.clone());
            }
        }
        for old in before
            .iter()
            .filter(|(_, it)| it.status.is_red())
            .filter_map(held)
        {
            let now = after.get_key_value(one.renamed.get(old.0).unwrap_or(old.0));
            if now.and_then(held).is_some_and(|now| !is_kept(&old, &now)) {
                one.rewritten.insert(old.0.clone());
            }
        }
    }
}

/// Whether a file is in a folder `testing` that has `tests` of its own. Code is given that name too, and then has a test named after it.
fn helps_tests(path: &str, tests: &BTreeSet<&str>) -> bool {
    let folders = path.match_indices('/').map(|(at, _)| path.split_at(at + 1));
    let mut folders = folders.filter(|(folder, _)| Path::new(folder).ends_with("testing"));
    folders.any(|(folder, rest)| {
        let mut inside = tests.iter().filter_map(|it| it.strip_prefix(folder));
        inside.any(|name| !name.contains('/') && name.starts_with("test"))
            && !tests.contains(&*format!("{folder}test_{rest}"))
    })
}
