//! Running on a tree that has been merged with the operator's later edits.

use super::Runner;
use crate::by_test::Suites;
use crate::error::Result;
use crate::staging::new_base;

impl Runner {
    /// Whether a merge did not land, so that the next turn starts from the checkout as it is then.
    pub(crate) fn awaits_new_base(&self) -> bool {
        self.work_tree.stage().is_some_and(new_base::is_due)
    }

    /// Makes that so, if it is due, and gives what to tell the worker.
    pub(crate) fn take_new_base(&mut self) -> Result<Option<String>> {
        if !self.awaits_new_base() {
            return Ok(None);
        }
        self.baseline = None;
        if self.work_tree.is_uncollected() {
            self.observe(None)?;
        }
        let (scope, context) = (self.stored.scope.clone(), &self.run_context);
        let stage = self.work_tree.staged_mut()?;
        let had_commits = stage.candidate()?.commits > 0;
        let news = scope.stoppable(|| new_base::take(stage))?;
        scope.note(format_args!(
            "{} now starts from the checkout as it is, with its changes merged in",
            stage.id()
        ));
        if had_commits {
            scope.note("what the agent had committed is now uncommitted");
        }
        scope.list("for the agent to resolve", stage.conflicts());
        let checks = (&context.checks[..], &context.differentials[..]);
        let names = |name: &String| scope.redacted(name);
        self.suites = Suites::new(
            stage,
            &context.settings.folder,
            &context.terms,
            checks,
            &names,
        )?;
        (self.seen.candidate, self.seen.objections) = (None, None);
        self.record_new_base()?;
        new_base::settle(self.work_tree.staged_mut()?)?;
        Ok(Some(scope.redacted(news)))
    }

    /// Sets up a tree that has just been merged, and runs the checks on it.
    pub(crate) fn close_merged(&mut self) -> Result<()> {
        self.record_new_base()?;
        let failure = self.set_up()?;
        let objections = self.observe(None)?.into_iter().chain(failure);
        self.seen.objections = Some(objections.collect());
        self.close()
    }

    fn record_new_base(&mut self) -> Result<()> {
        let stage = self.work_tree.staged_mut()?;
        let (start, rules) = (stage.start_digest(), serde_json::to_value(stage.rules())?);
        self.stored.note(|record| {
            record.is_set_up = self.run_context.setup.commands.is_empty();
            record.failing = None;
            (record.run.start_tree, record.run.ignore_rules) = (Some(start), rules);
        })
    }
}
