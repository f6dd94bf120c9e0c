//! Edits that could make a check ask for less: to a linter's settings, say, or to a script on the way to it.

use std::collections::BTreeMap;
use std::time::Duration;

use stockade_changes::{Side, Stage, TreePath};
use stockade_verdict::CheckStatus;

use super::suite::Suite;
use crate::agent::checks::Checker;
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::error::Result;

/// Those that the checks of `suite` do not pass without. The checks have just passed, and a run may take `patience`.
pub(super) fn needed_edits(
    checker: &Checker<'_>,
    stage: &Stage,
    suite: &Suite,
    patience: Duration,
) -> Result<Vec<TreePath>> {
    let edited = match &suite.scripts {
        Some(scripts) => stage.changed_tool_settings(scripts)?,
        None => Vec::new(),
    };
    if edited.is_empty() {
        return Ok(Vec::new());
    }
    let scope = &checker.settings.scope;
    scope.note("checking again, with the settings and scripts as they were");
    let (mut whole, mut texts) = (Vec::new(), BTreeMap::new());
    for (path, text) in edited.iter().cloned() {
        match text {
            Some(text) => drop(texts.insert(path.as_path().to_string_lossy().into_owned(), text)),
            None => whole.push(path),
        }
    }
    let make = |stage: &Stage| stage.mixed_copy(Side::Candidate, &whole, &texts);
    let mut job = Job::new(checker, stage, &make);
    let holds = suite.checks.iter().enumerate().all(|(index, check)| {
        let extras = suite.extras(index, Tests::All, Some(patience));
        job.step(check, &extras).status == CheckStatus::Passed
    });
    drop(job);
    let paths = edited.into_iter().map(|(path, _)| path);
    Ok(paths.filter(|_| !holds).collect())
}
