//! Edits that could make a check ask for less: to a linter's settings, say, or to a script on the way to it.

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
        return Ok(edited);
    }
    let scope = &checker.settings.scope;
    scope.note("checking again, with the settings and scripts as they were");
    let make = |stage: &Stage| stage.mixed_copy(Side::Candidate, &edited, &Default::default());
    let mut job = Job::new(checker, stage, &make);
    let holds = suite.checks.iter().enumerate().all(|(index, check)| {
        let extras = suite.extras(index, Tests::All, Some(patience));
        job.step(check, &extras).status == CheckStatus::Passed
    });
    drop(job);
    Ok(if holds { Vec::new() } else { edited })
}
