//! The operator's part of a plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stockade_verdict::Expect;

use super::Source;
use super::file::{Assessor, PlanFile};
use super::source::Mistake;
use crate::Error;

/// The part of a plan that only the operator can set. It needs at least one check, of any kind.
///
/// This crate starts nothing, so it only carries most of these. Run `setup` yourself. Give `frozen`, `runner`,
/// `check_files` and `allow_runner_edits` to whatever stages the work, such as `stockade-changes`, and pass
/// what that objects to on to [`Mission::observe`](crate::Mission::observe).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Terms {
    /// The commands that must pass on the final tree.
    pub checks: Vec<String>,
    /// The commands that must fail on the starting tree, and pass on the final one.
    pub check_fix: Vec<String>,
    /// The commands that must pass on the starting tree, and fail on the final one.
    pub check_regression: Vec<String>,
    /// The only programs that checks may start. With none, they may start any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_programs: Vec<String>,
    /// The files that checks see and no agent does, each as `SOURCE[=PATH]`. With any, no agent is
    /// told what a check printed.
    pub check_files: Vec<String>,
    /// The ports of the host's loopback that checks can reach, and no agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_forward: Vec<u16>,
    /// The variables that checks get and no agent does, each as `NAME[=VALUE]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_env: Vec<String>,
    /// The names of more such variables, whose values are secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_secret: Vec<String>,
    /// The commands that install dependencies on the starting tree.
    pub setup: Vec<String>,
    /// The hosts that they may reach.
    pub setup_hosts: Vec<String>,
    /// Patterns for the paths that no agent may change.
    pub frozen: Vec<String>,
    /// Patterns for more files that decide how the checks run.
    pub runner: Vec<String>,
    /// Whether the mission may pass although it edits what runs the tests.
    pub allow_runner_edits: bool,
    /// The JUnit reports that the checks write, each a file or a folder of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_reports: Vec<String>,
    /// The tests that may be corrected, skipped or removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accept_tests: Vec<String>,
    /// Whether each check runs once, and only its exit status counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_exit_status: bool,
    /// The command line of each agent that is not one of the harness's own.
    pub adapters: BTreeMap<String, String>,
    /// Every agent that the operator's file names. No task can have another.
    pub agents: BTreeSet<String>,
    pub(super) agent: Option<String>,
    pub(super) reviewer: Option<Assessor>,
    pub(super) judges: Vec<Assessor>,
}

impl Terms {
    /// Reads the operator's file, which is a plan that needs no brief, assertions or tasks.
    pub fn parse(source: &Source) -> Result<Self, Error> {
        Self::parse_over(source, &Self::default())
    }

    /// As [`parse`](Self::parse), and adds what the operator has said elsewhere: the lists and switches of `base`, and its
    /// [default agent](Self::set_default_agent) if the file needs one.
    pub fn parse_over(source: &Source, base: &Self) -> Result<Self, Error> {
        let written = PlanFile::parse(source)?;
        let needs_agent = written.needs_default_agent();
        if written.check_program.as_ref().is_some_and(Vec::is_empty) {
            let fix = "`check-program` is empty; list a program, or remove the key to allow any";
            return Err(source.mistake("check-program", fix));
        }
        let adapters = written.adapters.unwrap_or_default();
        let assessors = written
            .reviewer
            .iter()
            .chain(&written.judges)
            .map(|assessor| &assessor.agent);
        let named = written
            .tasks
            .iter()
            .map(|task| &task.agent)
            .chain(assessors)
            .chain([&written.agent]);
        let mut terms = Self {
            checks: written.checks.unwrap_or_default(),
            check_fix: written.check_fix.unwrap_or_default(),
            check_regression: written.check_regression.unwrap_or_default(),
            check_programs: written.check_program.unwrap_or_default(),
            check_files: written.check_files.unwrap_or_default(),
            check_forward: written.check_forward.unwrap_or_default(),
            check_env: written.check_env.unwrap_or_default(),
            check_secret: written.check_secret.unwrap_or_default(),
            runner: written.runner.unwrap_or_default(),
            setup: written.setup.unwrap_or_default(),
            setup_hosts: written.setup_hosts.unwrap_or_default(),
            frozen: written.frozen.unwrap_or_default(),
            allow_runner_edits: written.allow_runner_edits.unwrap_or_default(),
            check_reports: written.check_reports.unwrap_or_default(),
            accept_tests: written.accept_tests.unwrap_or_default(),
            by_exit_status: written.by_exit_status.unwrap_or_default(),
            agents: named.flatten().chain(adapters.keys()).cloned().collect(),
            adapters,
            agent: written.agent,
            reviewer: written.reviewer,
            judges: written.judges,
        };
        terms.inherit(base, needs_agent);
        terms.validate().map_err(|mistake| source.locate(mistake))?;
        Ok(terms)
    }

    pub(super) fn validate(&self) -> Result<(), Mistake> {
        let lists = [&self.checks, &self.check_fix, &self.check_regression];
        let mut all = lists.into_iter().flatten().peekable();
        if all.peek().is_none() || all.any(|check| check.trim().is_empty()) {
            let fix = "only a check can pass a mission; write checks = [\"cargo test\"], above the first [[table]]";
            return Err(Mistake("checks".into(), fix.into()));
        }
        match self
            .check_regression
            .iter()
            .find(|check| self.check_fix.contains(check))
        {
            Some(check) => Err(Mistake(
                "check-regression".into(),
                format!("`{check}` cannot show both a fix and a regression; drop one of them"),
            )),
            None => Ok(()),
        }
    }

    /// The checks, as the closure rule takes them.
    pub(crate) fn required(&self) -> stockade_verdict::Task {
        let fixes = self.check_fix.iter().map(|check| (check, Expect::Fix));
        let regressions = self
            .check_regression
            .iter()
            .map(|check| (check, Expect::Regression));
        let task = self
            .checks
            .iter()
            .fold(Default::default(), stockade_verdict::Task::check);
        fixes
            .chain(regressions)
            .fold(task, |task, (check, expect)| {
                task.differential(check, expect)
            })
    }

    /// Whether what was found of a tree under `other` still holds. A check is known by its command.
    pub(crate) fn judges_trees_like(&self, other: &Self) -> bool {
        self.check_files == other.check_files
            && self.setup == other.setup
            && self.frozen == other.frozen
            && self.runner == other.runner
            && self.allow_runner_edits == other.allow_runner_edits
    }
}
