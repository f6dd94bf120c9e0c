//! Edits that could make a check ask for less: to a linter's settings, say, or to a script on the way to it.

use std::collections::BTreeMap;

use stockade_changes::{Side, Stage, TreePath};

use super::trials::Trials;
use crate::agent::job::Job;
use crate::agent::listener::Tests;
use crate::error::Result;

impl Trials<'_> {
    /// Those that the suite does not pass without. It has just passed with them.
    pub(super) fn needed_edits(&self) -> Result<Vec<TreePath>> {
        let (edits, Some(scripts)) = (self.edits, &self.suite.scripts) else {
            return Ok(Vec::new());
        };
        let texts = [&edits.start, &edits.end];
        let edited = self
            .stage
            .changed_tool_settings(&edits.candidate, texts, scripts)?;
        if edited.is_empty() {
            return Ok(Vec::new());
        }
        let scope = &self.checker.settings.scope;
        scope.note("checking again, with the settings and scripts as they were");
        let (mut whole, mut texts) = (Vec::new(), BTreeMap::new());
        for (path, text) in edited.iter().cloned() {
            match text {
                Some(text) => {
                    drop(texts.insert(path.as_path().to_string_lossy().into_owned(), text))
                }
                None => whole.push(path),
            }
        }
        let make = |stage: &Stage| stage.mixed_copy(Side::Candidate, &whole, &texts);
        let mut job = Job::new(self.checker, self.stage, &make);
        let holds = (0..self.suite.checks.len()).all(|index| {
            self.step(&mut job, index, &Tests::All)
                .is_some_and(|run| run.passed)
        });
        drop(job);
        let paths = edited.into_iter().map(|(path, _)| path);
        Ok(paths.filter(|_| !holds).collect())
    }
}
