//! The flags that say what must hold of the agent's work.

use std::path::Path;

use anyhow::{Result, bail};
use stockade_changes::StageOptions;
use stockade_sandbox::Pipeline;
use stockade_verdict::{Expect, Task};

use super::patterns;
use crate::exit::Usage;
use crate::policy::Settings;
use crate::staging;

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
    pub(super) frozen: Vec<String>,
    /// More files that decide how the checks run, such as one that a check's script reads
    #[arg(long, value_name = "GLOB")]
    runner: Vec<String>,
    /// Let a run pass although it edits what runs the tests
    #[arg(long)]
    pub(super) allow_runner_edits: bool,
}

impl Args {
    /// What is required, then the plain checks and the differential ones.
    pub(super) fn task(&self) -> Result<(Task, Vec<Pipeline>, Vec<Pipeline>)> {
        let plain = self.parse("check", &self.check)?;
        let mut task = plain
            .iter()
            .map(Pipeline::to_string)
            .fold(Task::new(), Task::check);
        let mut differentials = Vec::new();
        for (flag, lines, expect) in [
            ("check-fix", &self.check_fix, Expect::Fix),
            (
                "check-regression",
                &self.check_regression,
                Expect::Regression,
            ),
        ] {
            for check in self.parse(flag, lines)? {
                if differentials.contains(&check) {
                    bail!(Usage(format!(
                        "`{check}` cannot show both a fix and a regression; drop one of them"
                    )));
                }
                task = task.differential(check.to_string(), expect);
                differentials.push(check);
            }
        }
        if plain.is_empty() && differentials.is_empty() {
            bail!(Usage(
                "only a check can pass a run; add one, such as --check 'cargo test'".into()
            ));
        }
        Ok((task, plain, differentials))
    }

    fn parse(&self, flag: &str, lines: &[String]) -> Result<Vec<Pipeline>> {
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
                .map_err(|error| Usage(format!("--{flag}: {error}")))?;
            checks.extend((!checks.contains(&check)).then_some(check));
        }
        Ok(checks)
    }

    /// Adds what these flags ask of a stage.
    pub(super) fn staging(
        &self,
        options: StageOptions,
        settings: &Settings,
    ) -> Result<StageOptions> {
        let workspace = staging::workspace(settings)?;
        let anchored = |flag, patterns: &[String]| -> Result<Vec<String>> {
            patterns
                .iter()
                .map(|pattern| patterns::anchored(flag, pattern, settings))
                .collect()
        };
        let (_, plain, differentials) = self.task()?;
        let mut options = options
            .frozen(anchored("frozen", &self.frozen)?)
            .runner(anchored("runner", &self.runner)?)
            .runner(patterns::scripts(
                settings,
                plain.iter().chain(&differentials),
            )?)
            .allow_runner_edits(self.allow_runner_edits);
        for text in &self.check_file {
            let (source, at) = match text.rsplit_once('=') {
                Some((source, at)) => (Path::new(source), at.into()),
                None => {
                    let inside = Path::new(text)
                        .canonicalize()
                        .ok()
                        .zip(workspace.canonicalize().ok());
                    let Some(at) = inside.and_then(|(source, workspace)| {
                        Some(source.strip_prefix(workspace).ok()?.to_owned())
                    }) else {
                        bail!(Usage(format!(
                            "--check-file {text} is not in the workspace; say where checks should see it, as in {text}=tests/hidden"
                        )));
                    };
                    (Path::new(text), at)
                }
            };
            options = options.check_file(source, at);
        }
        Ok(options)
    }

    /// Whether a check's output may quote what the agent must not see.
    pub(super) fn has_hidden_files(&self) -> bool {
        !self.check_file.is_empty()
    }

    pub(super) fn staged_only(&self) -> [(&'static str, bool); 5] {
        [
            ("check-fix", !self.check_fix.is_empty()),
            ("check-regression", !self.check_regression.is_empty()),
            ("check-file", self.has_hidden_files()),
            ("frozen", !self.frozen.is_empty()),
            ("runner", !self.runner.is_empty()),
        ]
    }
}
