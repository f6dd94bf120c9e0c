//! Checks as the steps of one job: in order, on one copy of a tree, each in a new sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use stockade_changes::{Restored, Stage, Throwaway};
use stockade_verdict::CheckStatus;

use super::checks::{Checked, Checker};
use super::listener::{Ask, Listener};
use crate::Pipeline;
use crate::error::{Context, Result};
use crate::staging::View;

/// Makes a fresh copy of the tree that a job runs on, as [`Stage::check_copy`] does.
pub(crate) type MakeCopy<'a> = &'a dyn Fn(&Stage) -> stockade_changes::Result<Throwaway>;

/// What one run of a check gets beyond what all get.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    /// They replace the checks' own variables of the same names.
    pub(crate) variables: Vec<(String, OsString)>,
    /// Host folders that it can write, at their own paths.
    pub(crate) write: Vec<PathBuf>,
    /// What to ask its test runners.
    pub(crate) ask: Option<Ask>,
}

/// One copy of a tree, which keeps what its steps build.
pub(crate) struct Job<'a> {
    checker: &'a Checker<'a>,
    stage: &'a Stage,
    make: MakeCopy<'a>,
    /// Made for the first step, so that a failure to make it is that step's fault.
    tree: Option<(View, Throwaway)>,
    /// Whether a later step may follow, and must then find what this one wrote.
    has_steps: bool,
    /// Whether a step finds the source as the one before left it.
    keeps_edits: bool,
    /// What was last undone between two steps.
    restored: Restored,
}

impl<'a> Job<'a> {
    /// A job of any number of steps. Each finds the source as `make` gave it.
    pub(crate) fn new(checker: &'a Checker<'a>, stage: &'a Stage, make: MakeCopy<'a>) -> Self {
        Self {
            checker,
            stage,
            make,
            tree: None,
            has_steps: true,
            keeps_edits: false,
            restored: Restored::default(),
        }
    }

    /// Runs one check on a copy of its own.
    pub(crate) fn single(mut self, check: &Pipeline, extras: &Extras) -> Checked {
        self.has_steps = false;
        self.step(check, extras)
    }

    /// Runs the next step, and says nothing of it.
    pub(crate) fn step(&mut self, check: &Pipeline, extras: &Extras) -> Checked {
        let checker = self.checker;
        let mut extras = extras.clone();
        let listener = match extras.ask.as_ref().map(Listener::start).transpose() {
            Ok(listener) => listener,
            Err(error) => return checker.run(check, &[], || Err(error)),
        };
        if let Some(listener) = &listener {
            extras
                .variables
                .extend(listener.variables(&checker.environment));
            extras.write.push(listener.folder());
        }
        checker.run_heard(
            check,
            &extras.variables,
            listener,
            &mut std::io::sink(),
            || {
                let mut policy = self.ready()?.policy().clone();
                policy.write.extend_from_slice(&extras.write);
                policy.limits = checker.policy().limits;
                checker.settings.start(&policy)
            },
        )
    }

    /// Removes its copy now. A further step would get a new one.
    pub(crate) fn clear(&mut self) {
        self.tree = None;
    }

    /// Gives some source files other texts, for the steps that follow.
    pub(crate) fn rewrite(&mut self, texts: &BTreeMap<String, String>) -> Result<()> {
        self.ready()?;
        let (_, copy) = self.tree.as_mut().context("there is no copy")?;
        Ok(self.stage.rewrite(copy, texts)?)
    }

    fn ready(&mut self) -> Result<&View> {
        self.restored = Restored::default();
        match &mut self.tree {
            Some((view, copy)) => {
                if !self.keeps_edits {
                    let restored = self.stage.restore(copy);
                    self.restored = restored
                        .context("cannot put back the source that an earlier check changed")?;
                }
                Ok(view)
            }
            tree => {
                let (copy, mut policy) = ((self.make)(self.stage)?, self.checker.policy());
                // With this limit an overlay's writes stay in memory, and would end with their step.
                policy.limits.scratch.take_if(|_| self.has_steps);
                let view = View::throwaway(self.stage, copy.mounts(), &policy)?;
                Ok(&tree.insert((view, copy)).0)
            }
        }
    }

    /// Runs every check, even after one fails, so that the outcome has every reason. `extras` is
    /// asked before each run, with the check's index.
    ///
    /// A file that a check rewrote may be committed build output, and putting it back would have the
    /// next check test an old build. So such a job must also pass with the source left as it was changed.
    pub(crate) fn run(
        &mut self,
        checks: &[Pipeline],
        extras: &mut dyn FnMut(usize) -> Extras,
    ) -> Vec<Checked> {
        self.has_steps = checks.len() > 1;
        let (ran, was_rewritten) = self.run_steps(checks, extras);
        if !was_rewritten || ran.iter().any(|run| run.status != CheckStatus::Passed) {
            return ran;
        }
        let scope = &self.checker.settings.scope;
        scope.note("checking again, with the source left as each check changes it");
        (self.tree, self.keeps_edits) = (None, true);
        self.run_steps(checks, extras).0
    }

    /// Also says whether a source file had to be written again.
    fn run_steps(
        &mut self,
        checks: &[Pipeline],
        extras: &mut dyn FnMut(usize) -> Extras,
    ) -> (Vec<Checked>, bool) {
        let scope = &self.checker.settings.scope;
        let (mut ran, mut was_rewritten) = (Vec::new(), false);
        for (index, check) in checks.iter().enumerate() {
            if scope.cancel.is_cancelled() {
                break;
            }
            scope.note(format_args!("checking `{check}`"));
            let checked = self.step(check, &extras(index));
            let Restored {
                rewritten, added, ..
            } = &self.restored;
            scope.list(
                "the check before it changed these source files, which were put back",
                rewritten,
            );
            scope.list(
                "the check before it made these files, which were removed; have git ignore what a later check needs",
                added,
            );
            was_rewritten |= !rewritten.is_empty();
            ran.push(checked.shown(scope));
        }
        (ran, was_rewritten)
    }
}
