//! One task, from staging it to applying it.

mod adopt;
mod attempts;
mod best_of;
pub(crate) mod merged;
mod outcome;
mod resume;
mod terms;
mod visit;

use std::cell::RefCell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use stockade_changes::{ApplyOptions, Diff};

use self::attempts::Run;
use self::best_of::Field;
pub use self::outcome::{Outcome, Passed, Rival, Summary};
pub use self::visit::Visited;
use crate::apply::{Applied, apply};
use crate::config::Task;
use crate::error::{Context, Result, misuse, refuse};
use crate::harness::Harness;
use crate::review;
use crate::scope::Scope;
use crate::session::{ModelLoop, Session};
use crate::settings::Settings;
use crate::staging;

/// A task on a private copy of the workspace. It holds that copy against other processes.
///
/// Once it has had a turn, dropping it keeps the work, for [`Harness::resume`] or the command line. Before that, nothing is left.
#[must_use]
pub struct Work {
    id: String,
    scope: Scope,
    /// `None` only while it is being dropped.
    run: Option<Run>,
    /// The runs that take the first turn beside it.
    field: Option<Field>,
}

impl Harness {
    /// Finds what is wrong with a task, then copies the workspace for it. With the setting `direct`, it claims the checkout itself.
    pub fn stage(&self, task: Task) -> Result<Work> {
        self.run(|scope| {
            let Some(prompt) = task.prompt.filter(|prompt| !prompt.trim().is_empty()) else {
                misuse!("the task is empty; say what the agent should do");
            };
            let settings = Settings::with_checks(&self.config.followed_by(&task.settings), scope)?;
            best_of::begin(settings, prompt).map(|(run, field)| Work::new(run, field))
        })
    }

    /// Takes up staged work again: that with this id, or else the latest of the config's workspace.
    ///
    /// It keeps its own settings, whatever this harness's config says. Those of `more` are added, unless staging settled them, and
    /// its prompt is added to the task.
    pub fn resume(&self, id: Option<&str>, more: Task) -> Result<Work> {
        self.run(|scope| Run::resume(id, more, scope).map(|run| Work::new(run, None)))
    }
}

impl Work {
    fn new(run: Run, field: Option<Field>) -> Self {
        Self {
            id: run.runner.stored.id.clone(),
            scope: run.scope().clone(),
            run: Some(run),
            field,
        }
    }

    fn with<T>(&mut self, step: impl FnOnce(&mut Run) -> Result<T>) -> Result<T> {
        self.scope
            .redacting(|| step(self.run.as_mut().context("the work is gone")?))
    }

    fn take_turns(&mut self, model_loop: Option<&ModelLoop<'_>>) -> Result<Outcome> {
        let Some(field) = self.field.take() else {
            return self.with(|run| run.turn(model_loop));
        };
        let ended = self.with(|run| field.race(run, model_loop));
        if let Some(best) = &self.run {
            (self.id, self.scope) = (best.runner.stored.id.clone(), best.scope().clone());
        }
        ended
    }

    /// Its id. With the setting `best-of`, the first turn changes that to the id of the best run.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Adds to the task, for the next turn.
    pub fn tell(&mut self, more: impl Into<String>) -> &mut Self {
        let (more, others) = (more.into(), self.field.iter_mut().flat_map(Field::runs));
        for run in self.run.iter_mut().chain(others) {
            run.more = Some(more.clone());
        }
        self
    }

    /// Gives the task's agent a turn, runs the checks, and signs. With `attempts`, it does so again while that could help.
    ///
    /// With `best-of`, the first call does all that on several copies side by side. This work is then the best of them.
    pub fn turn(&mut self) -> Result<Outcome> {
        self.take_turns(None)
    }

    /// As [`turn`](Self::turn), with your own model loop as the agent.
    ///
    /// The loop gets a live session on the copy, and the prompt, which after a failed attempt says why. It returns its report. When
    /// it does, every process of the session is ended, and only then do the checks run. Its error makes the turn inconclusive.
    /// So does its panic, which goes on once the turn has been swept and signed.
    pub fn turn_with(
        &mut self,
        model_loop: impl FnMut(&Session, &str) -> Result<String>,
    ) -> Result<Outcome> {
        let (model_loop, panicked) = (RefCell::new(model_loop), RefCell::new(None));
        let guarded = |session: &Session, prompt: &str| {
            if panicked.borrow().is_none() {
                match catch_unwind(AssertUnwindSafe(|| {
                    model_loop.borrow_mut()(session, prompt)
                })) {
                    Ok(report) => return report,
                    Err(panic) => *panicked.borrow_mut() = Some(panic),
                }
            }
            refuse!("the model loop panicked")
        };
        let outcome = self.take_turns(Some(&guarded));
        panicked
            .into_inner()
            .map_or(outcome, |panic| resume_unwind(panic))
    }

    /// Runs only the checks again, and signs. The last turn's verdict and faults still count.
    pub fn check(&mut self) -> Result<Outcome> {
        self.with(Run::check)
    }

    /// Whether a turn has changed the staged copy through this handle. If its error left no outcome, [`check`](Self::check) gives one.
    pub fn has_staged_turn(&self) -> bool {
        self.run
            .as_ref()
            .is_some_and(|run| run.runner.seen.took_turn && run.runner.work_tree.stage().is_some())
    }

    /// Takes the secrets of its turns out of a text, such as a [diff](Self::diff).
    pub fn redact(&self, text: &str) -> String {
        self.scope.redacted(text)
    }

    /// Its changes. Their unchanged lines may hold a secret that your own file had.
    pub fn diff(&mut self) -> Result<Diff> {
        self.with(|run| Ok(run.stage()?.diff()?))
    }

    /// Writes the tree that passed to the checkout, all or nothing. To take work that did not pass, drop this and use [`Harness::apply`].
    pub fn apply(&mut self, passed: &Passed) -> Result<Applied> {
        let scope = self.scope.clone();
        self.with(|run| {
            let stage = run.stage()?;
            let tree = passed
                .tree
                .filter(|_| passed.summary.id == stage.id())
                .context("that pass is for other work")?;
            apply(&scope, stage, &[], ApplyOptions::new().reviewed(tree))
        })
    }

    /// Throws the work away. Its receipts stay.
    pub fn discard(self) -> Result<()> {
        let (scope, id) = (self.scope.clone(), self.id.clone());
        drop(self);
        let mut discarded = review::discard_each(&scope, &staging::store(&scope)?, &[id], false)?;
        discarded.failures.pop().map_or(Ok(()), Err)
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if let Some(run) = self.run.take() {
            leave(run);
        }
        staging::fold_older(&self.scope, &self.id);
    }
}

fn leave(run: Run) {
    let scope = run.scope().clone();
    if let Err(error) = run.leave() {
        scope.warning(error);
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
