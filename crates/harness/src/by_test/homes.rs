//! The changed files that a check takes tests from, although their paths do not say so.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use stockade_changes::Texts;
use stockade_testrun::{Home, is_all_tests, keeps_embedded};
use stockade_verdict::{TestEvidence, TestResult, TestRun};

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
        let is_home = |path: &str| homes.iter().any(|home| home.is(path));
        for path in changed.iter().filter(|path| is_home(path)) {
            let text = start.read(path).or_else(|| end.read(path));
            match is_all_tests(path, &text.unwrap_or_default()) {
                true => self.whole.insert(path.clone()),
                false => self.mixed.insert((path.clone(), path.clone())),
            };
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
    pub(super) fn compare(&self, [start, end]: [&Texts<'_>; 2], one: &mut TestEvidence) {
        let now = self.mixed().into_iter();
        let now = Vec::from_iter(now.filter_map(|path| Some((path, end.read(path)?))));
        let now = Vec::from_iter(now.iter().map(|(path, text)| (*path, text.as_str())));
        let mut kept = BTreeMap::new();
        let mut is_kept = |path| {
            let compare =
                || (start.read(path)).is_none_or(|old| keeps_embedded((path, &old), &now));
            *kept.entry(path).or_insert_with(compare)
        };
        let taken = BTreeSet::from_iter(one.renamed.values().cloned());
        let mut added = one.after.tests.iter().filter(|(name, result)| {
            let is_known = one.before.tests.contains_key(*name) || taken.contains(*name);
            !is_known && !self.holding(name, result).is_empty()
        });
        for (name, result) in &one.before.tests {
            let is_gone = !one.after.tests.contains_key(name) && !one.renamed.contains_key(name);
            let files = self.holding(name, result);
            if files.is_empty() || !is_gone && !result.status.is_red() {
                continue;
            }
            if !files.into_iter().all(&mut is_kept) {
                one.rewritten.insert(name.clone());
            } else if is_gone && let Some((now, _)) = added.next() {
                one.renamed.insert(name.clone(), now.clone());
            }
        }
    }
}
