//! Checks that run in order on one copy, and what is known of their test runners.

use std::path::Path;
use std::time::Duration;

use stockade_changes::{Side, Stage, Texts};
use stockade_mission::Terms;
use stockade_testrun::{Reach, Runners, without_npm};
use stockade_verdict::Expect;

use crate::Pipeline;
use crate::agent::job::Extras;
use crate::agent::listener::{Ask, Tests};
use crate::error::Result;
use crate::paths::normalize_path;

/// The plain checks of a task, and each differential one.
#[derive(Debug, Default)]
pub(crate) struct Suites {
    pub(crate) plain: Suite,
    pub(super) differentials: Vec<(Suite, Expect)>,
}

impl Suites {
    /// Where tests can be run with the old runner files, it tells the stage not to judge an edit to one by its name.
    pub(crate) fn new(
        stage: &mut Stage,
        folder: &Path,
        terms: &Terms,
        (checks, differentials): (&[Pipeline], &[Pipeline]),
        stored_name: &dyn Fn(&String) -> String,
    ) -> Result<Self> {
        let start = stage.texts(Side::Start)?;
        let suite = |names: &[String], checks| {
            Suite::new(
                names.iter().map(stored_name).collect(),
                checks,
                terms,
                (&start, folder),
            )
        };
        let fixes = terms.check_fix.chunks(1).map(|name| (name, Expect::Fix));
        let regressions = terms
            .check_regression
            .chunks(1)
            .map(|name| (name, Expect::Regression));
        let each = fixes.chain(regressions).zip(differentials.chunks(1));
        let suites = Self {
            plain: suite(&terms.checks, checks),
            differentials: each
                .map(|((name, expect), check)| (suite(name, check), expect))
                .collect(),
        };
        if suites.plain.reach() > 0
            || suites
                .differentials
                .iter()
                .any(|(suite, _)| suite.reach() > 0)
        {
            stage.leave_runner_edits_to_caller();
        }
        Ok(suites)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Suite {
    /// What the plan calls each check.
    pub(super) names: Vec<String>,
    pub(super) checks: Vec<Pipeline>,
    /// The same, with a package's script in the place of npm.
    pub(super) shortcuts: Vec<Pipeline>,
    pub(super) runners: Vec<Runners>,
    /// Whether each may run tests that give no results.
    pub(super) has_other_tests: Vec<bool>,
    /// The scripts that the checks start, from the top of the workspace. It is `None` if only exit statuses are to count.
    pub(super) scripts: Option<Vec<String>>,
    pub(super) reports: Vec<String>,
}

impl Suite {
    /// The runners are found in the `start`ing tree, so the agent has no say in whether a check is assessed.
    fn new(
        names: Vec<String>,
        checks: &[Pipeline],
        terms: &Terms,
        (start, folder): (&Texts<'_>, &Path),
    ) -> Self {
        let from_top = |path: &str| {
            let path = normalize_path(&Path::new("/").join(folder).join(path));
            path.to_string_lossy().trim_start_matches('/').to_owned()
        };
        let read =
            |path: &str| Some(String::from_utf8_lossy(&start.bytes(&from_top(path))?).into());
        let list = |folder: &str| start.names_in(&from_top(folder));
        let stages = |check| Pipeline::stages(check).filter(|_| !terms.by_exit_status);
        let runners = |check| {
            let each = stages(check).map(|stage| Runners::mentioned(stage, read));
            each.fold(Runners::default(), Runners::with)
        };
        let reach = |check| Vec::from_iter(stages(check).map(|stage| Reach::of(stage, read, list)));
        let reached = Vec::from_iter(checks.iter().map(reach));
        let has_other_tests = |all: &Vec<Reach>| all.iter().any(|it| it.has_other_tests);
        let scripts = reached.iter().flatten().flat_map(|it| &it.scripts);
        let shorten = |stage: &mut Vec<String>| {
            if let Some(shorter) = without_npm(stage, read) {
                *stage = shorter;
            }
        };
        Self {
            names,
            checks: checks.to_vec(),
            shortcuts: checks.iter().map(|it| it.adjusted(shorten)).collect(),
            runners: checks.iter().map(runners).collect(),
            has_other_tests: reached.iter().map(has_other_tests).collect(),
            scripts: (!terms.by_exit_status).then(|| scripts.map(|it| from_top(it)).collect()),
            reports: if terms.by_exit_status {
                Vec::new()
            } else {
                terms.check_reports.clone()
            },
        }
    }

    /// Whether a check may give results by test.
    pub(super) fn is_asked(&self, index: usize) -> bool {
        !self.runners[index].is_empty() || !self.reports.is_empty()
    }

    /// How many of the checks must run to reach the last that may.
    pub(crate) fn reach(&self) -> usize {
        (0..self.checks.len())
            .rfind(|index| self.is_asked(*index))
            .map_or(0, |last| last + 1)
    }

    pub(super) fn extras(&self, index: usize, tests: Tests, timeout: Option<Duration>) -> Extras {
        let ask = Ask {
            runners: self.runners[index],
            reports: self.reports.clone(),
            clears_reports: index == 0 || !matches!(tests, Tests::Check | Tests::All),
            tests,
            rounds: None,
            timeout,
        };
        Extras {
            ask: self.is_asked(index).then_some(ask),
            ..Extras::default()
        }
    }

    /// All that decides what those checks report.
    pub(super) fn reached(&self) -> (&[Pipeline], &[String]) {
        (&self.checks[..self.reach()], &self.reports)
    }
}
