//! The flags that say what must hold of the agent's work.

use anyhow::{Result, bail};
use stockade_harness::Pipeline;
use stockade_mission::Terms;

use super::setup::Setup;
use crate::exit::Usage;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Checks")]
pub(super) struct Args {
    /// A command that must succeed afterwards, in a fresh sandbox with no network; at least one
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// A command that must fail on the starting tree and succeed afterwards, three times each
    #[arg(long, value_name = "CMD")]
    check_fix: Vec<String>,
    /// A command that must succeed on the starting tree and fail afterwards, three times each
    #[arg(long, value_name = "CMD")]
    check_regression: Vec<String>,
    /// A program that checks may start [default: any]
    #[arg(long, value_name = "NAME")]
    check_program: Vec<String>,
    /// A file or folder that checks see and the agent does not, and where in the workspace they see it
    #[arg(long, value_name = "SOURCE[=PATH]")]
    check_file: Vec<String>,
    /// Paths that the agent must not change, create or delete; with a /, from the workspace's top
    #[arg(long, value_name = "GLOB")]
    frozen: Vec<String>,
    /// More files that decide how the checks run, such as one that a check's script reads
    #[arg(long, value_name = "GLOB")]
    runner: Vec<String>,
    /// Let a run pass although it edits what runs the tests
    #[arg(long)]
    pub(super) allow_runner_edits: bool,
}

impl Args {
    pub(super) fn terms(&self, setup: &Setup) -> Result<Terms> {
        let mut terms = Terms::default();
        terms.checks = self.parse("check", &self.check)?;
        terms.check_fix = self.parse("check-fix", &self.check_fix)?;
        terms.check_regression = self.parse("check-regression", &self.check_regression)?;
        if self.check.is_empty() && self.check_fix.is_empty() && self.check_regression.is_empty() {
            bail!(Usage(
                "only a check can pass a run; add one, such as --check 'cargo test'".into()
            ));
        }
        terms.check_files.clone_from(&self.check_file);
        terms.frozen.clone_from(&self.frozen);
        terms.runner.clone_from(&self.runner);
        terms.allow_runner_edits = self.allow_runner_edits;
        terms.setup = setup.commands.iter().map(ToString::to_string).collect();
        Ok(terms)
    }

    fn parse(&self, flag: &str, lines: &[String]) -> Result<Vec<String>> {
        let listed = |check: Pipeline| {
            if self.check_program.is_empty() {
                Ok(check)
            } else {
                check.only(&self.check_program)
            }
        };
        let mut checks = Vec::new();
        for line in lines {
            let check = line
                .parse()
                .and_then(listed)
                .map_err(|error| Usage(format!("--{flag}: {error}")))?
                .to_string();
            checks.extend((!checks.contains(&check)).then_some(check));
        }
        Ok(checks)
    }

    pub(super) fn staged_only(&self) -> [(&'static str, bool); 5] {
        [
            ("check-fix", !self.check_fix.is_empty()),
            ("check-regression", !self.check_regression.is_empty()),
            ("check-file", !self.check_file.is_empty()),
            ("frozen", !self.frozen.is_empty()),
            ("runner", !self.runner.is_empty()),
        ]
    }
}
