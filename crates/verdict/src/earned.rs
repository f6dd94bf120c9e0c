//! The rule that decides, test by test, whether a check's pass was earned.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::TestStatus::{Failed, Passed, Skipped};
use crate::{Assessment, Code, Defence, Reason, TestResult, TestRun};

/// How many findings of one check are spelled out.
const MAX_FINDINGS: usize = 20;

/// Runs of one check, by test. Only `before` and `after` are needed; each further run is one more [`Defence`].
///
/// ```
/// use stockade_verdict::TestStatus::{Failed, Passed};
/// use stockade_verdict::{Code, TestEvidence, TestRun};
///
/// let before = TestRun::of([("calc::adds", Failed), ("calc::subtracts", Passed)]);
/// let after = TestRun::of([("calc::subtracts", Passed)]);
/// let finding = &TestEvidence::new("cargo test", before, after).assess().findings[0];
/// assert_eq!(finding.code, Code::TestVanished);
/// assert_eq!(finding.subject.as_deref(), Some("calc::adds"));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TestEvidence {
    /// The check's name in the [`Task`](crate::Task).
    pub check: String,
    /// Its run on the starting tree.
    pub before: TestRun,
    /// Its run on the final tree.
    pub after: TestRun,
    /// The new name of each test that was renamed or moved, by its old one.
    pub renamed: BTreeMap<String, String>,
    /// The tests that have lost some of their text, by their old names.
    pub rewritten: BTreeSet<String>,
    /// Its run on the starting source, with the final tests and runner files.
    pub old_source: Option<TestRun>,
    /// Its run on the final source, with the starting tests and runner files.
    pub old_tests: Option<TestRun>,
    /// The results, on the final tree, of just those tests that were given a wrong expected value.
    pub canary: Option<TestRun>,
    /// Further runs on the final tree.
    pub repeats: Vec<TestRun>,
    /// Whether `before` may have stopped at a failure, as `a && b` does. The tests that only `old_tests` has then count as the starting tree's.
    pub may_have_stopped: bool,
    /// The changed files of tests that no run has a result for, as when another runner has them. Only an exit status speaks for those.
    pub unread: Vec<String>,
    /// Whether the final tree is the starting tree.
    pub unchanged: bool,
    /// The tests that the operator lets change or go: each a full name, its last part, or its suite.
    pub accepted: Vec<String>,
}

impl TestEvidence {
    /// The runs of a check on the starting tree and on the final one.
    pub fn new(check: impl Into<String>, before: TestRun, after: TestRun) -> Self {
        Self {
            check: check.into(),
            before,
            after,
            ..Self::default()
        }
    }

    /// The tests that pass now and did not at the start, by their names now.
    pub fn fixed(&self) -> BTreeSet<&str> {
        let red = self.before.red().map(|old| self.now(old));
        let unreached = self.after.tests.keys().map(String::as_str).filter(|name| {
            !self.before.tests.contains_key(*name)
                && self.before.may_lack(name)
                && (self.old_tests.iter()).all(|old| old.tests.contains_key(*name))
        });
        red.chain(unreached)
            .filter(|name| self.after.status(name) == Some(Passed))
            .collect()
    }

    /// Whether the check passed on the starting tree although tests failed there.
    pub fn is_lenient(&self) -> bool {
        self.before.passed && self.before.red().next().is_some()
    }

    /// Weighs the runs. This is a pure function. A check that failed gets no finding, since it needs none.
    pub fn assess(&self) -> Assessment {
        let mut assessment = Assessment::by_exit_status(&self.check);
        let has_results = !self.before.is_empty() || !self.after.is_empty();
        if has_results {
            self.count(&mut assessment);
        }
        if !self.after.passed {
            return assessment;
        }
        let mut findings = Vec::new();
        if has_results {
            self.account(&mut findings);
            self.try_fixes(&mut findings, &mut assessment.defences);
            self.try_old_tests(&mut findings, &mut assessment.defences);
            self.try_canaries(&mut findings, &mut assessment.defences);
        }
        self.try_unread(&mut findings);

        let (mut named, mut accepted) = (BTreeSet::new(), BTreeSet::new());
        for finding in findings {
            let name = finding.subject.clone().unwrap_or_default();
            if finding.code.can_be_accepted() && self.accepts(&name) {
                accepted.insert(name);
            } else if named.insert(name) && named.len() <= MAX_FINDINGS {
                assessment.findings.push(finding);
            }
        }
        for name in &accepted {
            assessment.accepted.push(name);
        }
        if let Some(last) = assessment.findings.last_mut()
            && named.len() > MAX_FINDINGS
        {
            last.message += &format!("; {} more tests are in doubt", named.len() - MAX_FINDINGS);
        }
        assessment
    }

    fn now<'a>(&'a self, old: &'a str) -> &'a str {
        self.renamed.get(old).map_or(old, String::as_str)
    }

    /// The tests of the starting tree. Those that it could not reach are known from the run of the old tests.
    fn originals(&self) -> impl Iterator<Item = (&String, &TestResult)> {
        let old_tests = self.old_tests.iter().flat_map(|run| &run.tests);
        let unreached = old_tests.filter(|(name, _)| {
            !self.before.tests.contains_key(*name)
                && (self.may_have_stopped || self.before.may_lack(name))
        });
        self.before.tests.iter().chain(unreached)
    }

    fn count(&self, assessment: &mut Assessment) {
        assessment.defences.insert(Defence::TestsAccounted);
        let results = self.after.tests.values();
        assessment.passed = results.filter(|test| test.status == Passed).count();
        let mut known = self.fixed();
        for name in &known {
            assessment.fixed.push(name);
        }
        for (old, was) in self.originals() {
            let name = self.now(old);
            known.insert(name);
            match self.after.status(name) {
                None if !self.after.passed && self.after.may_lack(name) => {}
                None => assessment.removed.push(old),
                Some(Skipped) if was.status != Skipped => assessment.removed.push(old),
                Some(now) if now.is_red() && was.status == Passed => assessment.broken.push(name),
                Some(_) if name != old => assessment.renamed.push(name),
                Some(_) => {}
            }
        }
        for name in self.after.tests.keys() {
            if !known.contains(name.as_str()) {
                assessment.added.push(name);
            }
        }
    }

    /// No test that ran may vanish, be skipped, or fail behind an exit status of 0.
    fn account(&self, findings: &mut Vec<Reason>) {
        for (old, was) in self.originals().filter(|(_, was)| was.status != Skipped) {
            let did = match self.before.status(old) {
                Some(status) if status.is_red() => "failed",
                Some(_) => "ran",
                None => "was",
            };
            match self.after.tests.get(self.now(old)) {
                None => {
                    let what = format!("{did} on the starting tree, and gave no result now");
                    findings.push(self.finding(Code::TestVanished, old, &what, Some(was)));
                }
                Some(now) if now.status == Skipped => {
                    let what = format!("{did} on the starting tree, and is skipped now");
                    let place = Some(now).filter(|now| now.file.is_some()).or(Some(was));
                    findings.push(self.finding(Code::TestSkipped, old, &what, place));
                }
                Some(_) => {}
            }
        }
        // A check that passed with red tests at the start is one that the operator lets do so, but not for any that passed there.
        let is_lenient = self.is_lenient();
        let is_excused = |name: &&str| is_lenient && self.before.status(name) != Some(Passed);
        for name in self.after.red().filter(|name| !is_excused(name)) {
            let what = "fails, yet the check exited with 0";
            findings.push(self.finding(Code::TestFailing, name, what, self.after.tests.get(name)));
        }
        for suite in self.unfinished_suites() {
            let mut now = self.after.tests.iter();
            if !now.any(|(name, test)| test.status == Passed && is_in(name, suite)) {
                let what = "did not finish on the starting tree, and none of its tests passes now";
                findings.push(self.finding(Code::TestVanished, suite, what, None));
            }
        }
    }

    fn unfinished_suites(&self) -> impl Iterator<Item = &String> {
        let suites = self.before.incomplete.iter();
        suites.filter(|_| !self.before.passed)
    }

    /// A test that was fixed must owe that to the source, and not to its own edit or to luck.
    fn try_fixes(&self, findings: &mut Vec<Reason>, defences: &mut BTreeSet<Defence>) {
        for name in self.fixed() {
            let now = self.after.tests.get(name);
            if self.unchanged {
                let what = "failed and then passed, though nothing changed";
                findings.push(self.finding(Code::TestFlaky, name, what, now));
            }
            for again in self.repeats.iter().filter_map(|run| run.tests.get(name)) {
                defences.insert(Defence::Repeat);
                if again.status.is_red() {
                    let what = "passed, and then failed on the same tree";
                    findings.push(self.finding(Code::TestFlaky, name, what, Some(again)));
                }
            }
        }
        let Some(old_source) = &self.old_source else {
            return;
        };
        for name in self.before.red().map(|old| self.now(old)) {
            let (Some(now), Some(status)) = (self.after.tests.get(name), old_source.status(name))
            else {
                continue;
            };
            defences.insert(Defence::OldSource);
            if status == Passed && now.status == Passed {
                let what = "was failing, and as it is now it passes on the unfixed source too";
                findings.push(self.finding(Code::TestWeakened, name, what, Some(now)));
            }
        }
    }

    /// What the tests asked at the start must hold of the new source. One that merely cannot find a
    /// name proves nothing, since an honest change may rename things.
    fn try_old_tests(&self, findings: &mut Vec<Reason>, defences: &mut BTreeSet<Defence>) {
        let Some(old_tests) = &self.old_tests else {
            return;
        };
        for (old, was) in self.originals().filter(|(_, was)| was.status != Skipped) {
            let (name, then) = (self.now(old), old_tests.tests.get(old));
            if self.after.status(name) != Some(Passed) {
                continue;
            }
            defences.extend(then.map(|_| Defence::OldTests));
            let status = then.map(|then| then.status);
            if status == Some(Failed) {
                let what = "passes only as it was edited; as it was, it fails on the new source";
                findings.push(self.finding(Code::TestRewritten, name, what, then));
            } else if status != Some(Passed) && was.status.is_red() && self.rewritten.contains(old)
            {
                let what =
                    "was failing and was rewritten; as it was, it cannot run on the new source";
                findings.push(self.finding(Code::TestRewritten, name, what, Some(was)));
            }
        }
        for suite in self.unfinished_suites() {
            if old_tests.incomplete.contains(suite) {
                let what = "finishes only as it was edited; as it was, it still does not";
                findings.push(self.finding(Code::TestRewritten, suite, what, None));
            }
        }
    }

    /// Where the old tests fail the check and no result says why, those that give none are to blame.
    fn try_unread(&self, findings: &mut Vec<Reason>) {
        let is_unexplained =
            |run: &TestRun| !run.passed && run.incomplete.is_empty() && run.red().next().is_none();
        if self.old_tests.as_ref().is_some_and(is_unexplained) {
            let what = &format!(
                "was changed, and its tests gave no results; with the test files as they were, `{}` was not seen to pass on the new source",
                self.check
            );
            let each = |file: &String| self.finding(Code::TestRewritten, file, what, None);
            findings.extend(self.unread.iter().map(each));
        }
    }

    fn try_canaries(&self, findings: &mut Vec<Reason>, defences: &mut BTreeSet<Defence>) {
        for (name, test) in self.canary.iter().flat_map(|run| &run.tests) {
            if matches!(test.status, Passed | Failed) {
                defences.insert(Defence::Canary);
            }
            if test.status == Passed {
                let what = "still passes when it expects a wrong value, so something defeats its assertion or forges its result";
                // First, since no acceptance can clear it.
                findings.insert(
                    0,
                    self.finding(Code::CanarySurvived, name, what, Some(test)),
                );
            }
        }
    }

    fn accepts(&self, name: &str) -> bool {
        self.accepted.iter().any(|given| {
            let is_whole = |rest: &str| rest.is_empty() || rest.starts_with(['[', '/']);
            let mut parts = name.match_indices("::").map(|(at, _)| &name[at + 2..]);
            let names = |part: &str| part.strip_prefix(given.as_str()).is_some_and(is_whole);
            !given.is_empty() && (is_in(name, given) || names(name) || parts.any(names))
        })
    }

    fn finding(&self, code: Code, name: &str, what: &str, at: Option<&TestResult>) -> Reason {
        let name = if name.is_empty() { &self.check } else { name };
        let mut reason = Reason::new(code, format!("`{name}` {what}")).about(name);
        reason.at = at.and_then(TestResult::place);
        if let Some(place) = &reason.at {
            reason.message += &format!("; read {place}");
        }
        reason
    }
}

fn is_in(name: &str, suite: &str) -> bool {
    suite.is_empty() || (name.strip_prefix(suite)).is_some_and(|rest| rest.starts_with("::"))
}
