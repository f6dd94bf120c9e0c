//! Hearing what one run of a check says of each test.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stockade_confine::Root;
use stockade_envguard::{Environment, Redactor};
use stockade_sandbox::Sandbox;
use stockade_testrun::{MAX_BYTES, Probe, Runners, Selection};
use stockade_verdict::{CheckStatus, TestRun};

use crate::Pipeline;
use crate::error::{Context, Result};
use crate::paths::normalize_path;

/// How many files of a folder of reports are read.
const MAX_REPORTS: usize = 10_000;

/// What to ask of one run of a check.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ask {
    pub(crate) runners: Runners,
    /// JUnit files, or folders of them, from the folder in which checks start.
    pub(crate) reports: Vec<String>,
    /// Whether to remove those first. A later step of a job may need an earlier one's.
    pub(crate) clears_reports: bool,
    pub(crate) tests: Tests,
    /// For [`Probe::looping`]. A run that has not looped counts as incomplete as a whole.
    pub(crate) rounds: Option<RangeInclusive<usize>>,
    pub(crate) timeout: Option<Duration>,
}

/// An owned [`Selection`].
#[derive(Clone, Debug, Default)]
pub(crate) enum Tests {
    #[default]
    Check,
    All,
    Only(Arc<(BTreeSet<String>, TestRun)>),
}

pub(crate) struct Listener {
    ask: Ask,
    probe: Probe,
    output: Vec<u8>,
    /// What the report files held before the run, which is not this run's word.
    stale: Vec<Vec<u8>>,
}

impl Listener {
    pub(crate) fn start(ask: &Ask) -> Result<Self> {
        let selection = match &ask.tests {
            Tests::Check => Selection::Check,
            Tests::All => Selection::All,
            Tests::Only(only) => Selection::Only(&only.0, &only.1),
        };
        let probe = Probe::start(ask.runners, &selection).and_then(|probe| match &ask.rounds {
            Some(rounds) => probe.looping(rounds),
            None => Ok(probe),
        });
        Ok(Self {
            probe: probe.context("cannot make a temporary folder for the tests' reports")?,
            ask: ask.clone(),
            output: Vec::new(),
            stale: Vec::new(),
        })
    }

    /// The sandbox must be able to write it.
    pub(crate) fn folder(&self) -> PathBuf {
        self.probe.folder().to_owned()
    }

    pub(crate) fn variables(&self, own: &Environment) -> Vec<(String, OsString)> {
        let variables = self.probe.variables(|name| own.get(name).map(Into::into));
        variables
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// Runs the check, as [`Pipeline::run`] does.
    pub(crate) fn run(
        &mut self,
        check: &Pipeline,
        (sandbox, folder): (&Sandbox, &Path),
        prepare: impl Fn(&mut stockade_sandbox::Command),
        log: &mut dyn Write,
    ) -> stockade_sandbox::Result<crate::PipelineExit> {
        for (root, path) in self.report_files(sandbox, folder) {
            let held = root.read(&path).ok();
            // A folder of reports may also hold a `pom.xml`, or a test's data.
            let is_report = held.as_deref().is_none_or(is_junit);
            if !(self.ask.clears_reports && is_report) || root.remove_file(&path).is_err() {
                self.stale.extend(held);
            }
        }
        let check = check.adjusted(|stage| self.probe.adjust(stage));
        check.run(
            sandbox,
            self.ask.timeout,
            prepare,
            &mut Tee(log, &mut self.output),
        )
    }

    /// What it heard. It is `None` if that is too much to read.
    pub(crate) fn finish(
        self,
        (sandbox, folder): (&Sandbox, &Path),
        secrets: &Redactor,
    ) -> Option<TestRun> {
        let files = self.report_files(sandbox, folder);
        let falls_short = self.ask.rounds.is_some() && !self.probe.has_looped();
        let mut reports = self.probe.finish().ok()?;
        for (root, path) in files {
            if reports.len() <= MAX_BYTES {
                let report = root.read(&path).unwrap_or_default();
                reports.extend(if self.stale.contains(&report) {
                    Vec::new()
                } else {
                    report
                });
            }
        }
        let reports = secrets.redact_str(&String::from_utf8_lossy(&reports));
        let top = sandbox.workspace()?.to_string_lossy();
        let mut run = stockade_testrun::read(reports.as_bytes(), &self.output, &top).ok()?;
        run.incomplete.extend(falls_short.then(String::new));
        Some(run)
    }

    /// Those that exist, as the sandbox sees them: they often lie in a folder of build output.
    fn report_files(&self, sandbox: &Sandbox, folder: &Path) -> Vec<(Root, PathBuf)> {
        let open = || Root::from_fd(sandbox.workspace_fd().ok()?, sandbox.workspace()?).ok();
        let Some(root) = (!self.ask.reports.is_empty()).then(open).flatten() else {
            return Vec::new();
        };
        let root = root.with_max_file_size(MAX_BYTES as u64);
        let mut files = Vec::new();
        for report in &self.ask.reports {
            let path = normalize_path(&root.path().join(folder).join(report));
            match root.list(&path) {
                Ok(entries) => {
                    let inside = entries.iter().map(|entry| path.join(entry.name()));
                    files.extend(
                        inside.filter(|file| file.extension().is_some_and(|end| end == "xml")),
                    );
                }
                Err(_) => files.push(path),
            }
        }
        files
            .into_iter()
            .take(MAX_REPORTS)
            .map(|path| (root.clone(), path))
            .collect()
    }
}

fn is_junit(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains("<testsuite") || text.contains("<testcase")
}

/// Says how the check that gave `run` ended.
pub(crate) fn ended(mut run: TestRun, status: &CheckStatus) -> TestRun {
    run.passed = *status == CheckStatus::Passed;
    if matches!(status, CheckStatus::Faulted(_)) && !run.is_empty() {
        run.incomplete.insert(String::new());
    }
    run
}

struct Tee<'a>(&'a mut dyn Write, &'a mut Vec<u8>);

impl Write for Tee<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1.len() <= MAX_BYTES {
            self.1.extend(bytes);
        }
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
