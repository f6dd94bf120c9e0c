//! A task as a mission of one: its attempts, and where their results go.

use std::path::Path;
use std::time::Instant;

use serde_json::json;
use stockade_changes::{Stage, Status};
use stockade_mission::{Decision, Mission, Source};
use stockade_verdict::{Digest, Outcome as Ending};

use super::outcome::{Outcome, Passed, Summary};
use super::resume::take_up;
use super::terms::{plan, run_context};
use crate::agent::evidence::{Out, keep_trace};
use crate::config::{SavedConfig, Task};
use crate::error::{Result, misuse, refuse};
use crate::event::Event;
use crate::join::join;
use crate::mission::{
    Author, FollowUpPrompt, Record, RunContext, Runner, Signature, StoredMission, WorkTree,
    conclude, redacted,
};
use crate::redaction::{Shape, scrubbed};
use crate::report_file::ReportFile;
use crate::scope::Scope;
use crate::session::ModelLoop;
use crate::settings::Settings;
use crate::signing::Signing;
use crate::staging::{self, find};

/// One caller's work on one task.
pub(super) struct Run {
    pub(super) runner: Runner,
    /// The task and whatever the operator has added to it. Only the stored copy is redacted.
    task: String,
    /// What the next turn adds to the task.
    pub(super) more: Option<String>,
    config: SavedConfig,
    /// It has had no turn and no outcome, so there is nothing to keep.
    is_new: bool,
    outputs: Outputs,
    /// Since when the time spent has not been added to the record.
    clock: Instant,
}

/// Where the results go. Each is tried before anything runs, so that a bad one costs no run.
struct Outputs {
    report_file: ReportFile,
    out: Option<Out>,
    signing: Signing,
    is_held_back: bool,
}

impl Outputs {
    fn out(&self) -> Option<&Out> {
        self.out.as_ref().filter(|_| !self.is_held_back)
    }

    fn new(run_context: &RunContext, signing: Signing, direct: bool) -> Result<Self> {
        signing.probe()?;
        Ok(Self {
            signing,
            is_held_back: false,
            out: Out::named(&run_context.settings, direct)?,
            report_file: ReportFile::create(
                run_context.settings.options.report.as_deref(),
                &run_context.settings.scope,
            )?,
        })
    }
}

impl Run {
    /// Finds what is wrong with a new task, then stages the workspace.
    pub(super) fn begin(settings: Settings, task: String) -> Result<Self> {
        let clock = Instant::now();
        let run_context = run_context(settings)?;
        let direct = !run_context.settings.is_staged(true);
        if direct {
            staging::refuse_direct(&run_context.settings)?;
        }
        run_context.require_agents()?;
        let (signing, checked) = join(|| run_context.signing(), || run_context.preflight());
        checked?;
        let (outputs, plan) = (
            Outputs::new(&run_context, signing?, direct)?,
            plan(&run_context, &task)?,
        );
        let config = SavedConfig::of(
            &run_context.settings.config,
            &run_context.grants.redactor()?,
        );
        let mut record = Record::new(&run_context, config.clone());
        record.run.prompt = Some(Digest::of(&task));
        record.run.best_of = run_context
            .settings
            .options
            .best_of
            .filter(|tried| *tried > 1);
        let work_tree = match direct {
            true => WorkTree::direct(&run_context)?,
            false => WorkTree::staged(&run_context, Path::new(""))?,
        };
        let source = Source::new("the task", plan.brief());
        let (stored, work_tree) =
            StoredMission::create(&run_context, work_tree, Author::Task, record, plan, &source)?;
        Ok(Self {
            runner: Runner::new(stored.lock_runner()?, stored, run_context, work_tree)?,
            task,
            more: None,
            config,
            is_new: true,
            outputs,
            clock,
        })
    }

    /// Takes up staged work again, with its settings and then those of `later`.
    pub(super) fn resume(id: Option<&str>, later: Task, scope: &Scope) -> Result<Self> {
        let stage = find::open(scope, id)?;
        let runner = take_up(stage, &later.settings, scope)?;
        let (run_context, mission) = (&runner.run_context, runner.stored.store.read()?);
        Ok(Self {
            task: Record::of(&mission)?
                .brief_as_told
                .unwrap_or_else(|| mission.plan().brief().to_owned()),
            more: later.prompt,
            config: SavedConfig::of(
                &run_context.settings.config,
                &run_context.grants.redactor()?,
            ),
            is_new: false,
            outputs: Outputs::new(run_context, run_context.signing()?, false)?,
            runner,
            clock: Instant::now(),
        })
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.runner.stored.scope
    }

    /// Keeps its results from the places that the settings name, until it is known to be the one to [`publish`](Self::publish).
    pub(super) fn hold_back(&mut self) -> Result<()> {
        self.outputs.out().map(Out::clear).transpose()?;
        self.outputs.is_held_back = true;
        Ok(())
    }

    /// Writes the results that were held back. Those in a folder need a receipt that binds them.
    pub(super) fn publish(&mut self, outcome: Result<Outcome>) -> Result<Outcome> {
        self.outputs.is_held_back = false;
        let summary = match (outcome?, self.outputs.out()) {
            (_, Some(_)) => self.sign()?.0,
            (outcome, None) => outcome.into_summary(),
        };
        self.finish(summary)
    }

    pub(super) fn stage(&mut self) -> Result<&mut Stage> {
        self.runner.work_tree.staged_mut()
    }

    /// Keeps the work, unless there is nothing to keep. Nothing can follow a direct run.
    pub(super) fn leave(mut self) -> Result<()> {
        self.runner.baseline = None;
        if !self.is_new && self.runner.work_tree.stage().is_some() {
            return Ok(());
        }
        self.runner.stored.forget()?;
        self.runner
            .work_tree
            .discard(&self.runner.run_context.settings.scope)
    }

    /// Takes as many turns as the settings allow. One that is refused before it starts changes nothing.
    pub(super) fn turn(&mut self, model_loop: Option<&ModelLoop<'_>>) -> Result<Outcome> {
        let (id, mut concluded) = (
            self.runner.stored.id.clone(),
            self.runner.work_tree.concluded()?,
        );
        if model_loop.is_some() != self.runner.run_context.agents.is_empty() {
            misuse!(
                "a task has either an agent or a model loop of your own; name an agent, such as claude, or give setting `adapter = 'CMD'`"
            );
        }
        if self.is_new {
            self.outputs.out().map(Out::clear).transpose()?;
        } else {
            self.require_open()?;
            if self.more.is_none()
                && !self.runner.awaits_new_base()
                && matches!(concluded, Some((_, stockade_changes::Outcome::Passed)))
            {
                misuse!("{id} has passed; say what more to do with setting `prompt`");
            }
            self.runner.run_context.require_agents()?;
            self.runner.run_context.checker()?.review_grants()?;
            if let Some(news) = self.runner.take_new_base()? {
                (self.runner.seen.news, concluded) = (news, None);
            }
        }
        let earlier = self.runner.stored.store.read()?;
        self.runner.seen.took_turn = false;
        let ended = self.attempt(model_loop);
        let (scope, took_turn) = (self.runner.stored.scope.clone(), self.runner.seen.took_turn);
        self.is_new &= ended.is_err() && !took_turn;
        match &ended {
            // An earlier receipt and patch must not pass for those of the tree as it is now.
            Err(_) if took_turn => {
                if let Some(Err(stale)) = self.outputs.out().map(Out::clear) {
                    scope.warning(format_args!(
                        "setting `out` holds an earlier turn's files: {stale}"
                    ));
                }
            }
            Err(_) if !self.is_new => {
                if let Err(lost) = self.runner.restore(earlier, concluded) {
                    scope.warning(format_args!(
                        "{lost}; `stockade check {id}` gives the work an outcome again"
                    ));
                }
            }
            _ => {}
        }
        self.finish(ended?)
    }

    fn require_open(&mut self) -> Result<()> {
        if self.stage()?.info().status == Status::Applied {
            refuse!(
                "{} has been applied; start a new run",
                self.runner.stored.id
            );
        }
        Ok(())
    }

    /// Runs only the checks. The last turn's verdict and faults still count.
    pub(super) fn check(&mut self) -> Result<Outcome> {
        self.require_open()?;
        self.runner.seen.objections = None;
        self.amend(None, |_| Ok(()))?;
        self.runner.close()?;
        let (summary, _) = self.sign()?;
        self.is_new = false;
        self.finish(summary)
    }

    fn attempt(&mut self, model_loop: Option<&ModelLoop<'_>>) -> Result<Summary> {
        let (scope, most) = (
            self.runner.stored.scope.clone(),
            self.runner
                .run_context
                .settings
                .options
                .attempts
                .unwrap_or(1),
        );
        let mut next = 1;
        loop {
            let (task, more) = (self.task.clone(), self.more.take());
            let news = std::mem::take(&mut self.runner.seen.news);
            self.amend(more.as_deref(), |mission| {
                let again = mission.plan().tasks().iter().map(|task| task.id.clone());
                mission.decide(None, &Decision::retry(again, news))
            })?;
            self.runner.advance(Some(&FollowUpPrompt {
                task,
                more,
                model_loop,
            }))?;
            self.runner.close()?;
            let (summary, invites_retry) = self.sign()?;
            if next == most || !invites_retry || scope.cancel.is_cancelled() {
                return Ok(summary);
            }
            next += 1;
            scope.emit(Event::Retry {
                reasons: &summary.reasons,
                outcome: summary.outcome,
                next,
                most,
            });
        }
    }

    /// Makes this caller's settings, and what it adds to the task, the mission's own.
    fn amend(
        &mut self,
        more: Option<&str>,
        then: impl FnOnce(&mut Mission) -> Result<(), stockade_mission::Error>,
    ) -> Result<()> {
        let as_told = plan(&self.runner.run_context, &self.task)?
            .brief()
            .to_owned();
        self.task.extend(more.map(|more| format!("\n\n{more}")));
        let plan = plan(&self.runner.run_context, &self.task)?;
        Ok(self.runner.stored.store.update(|mission| {
            mission.amend(plan)?;
            Record::change(mission, |record| {
                record.brief_as_told = more.map(|_| as_told);
                record.config = self.config.clone();
            })?;
            then(mission)
        })?)
    }

    /// Signs the attempt, and saves its evidence. It also says whether another could do better.
    fn sign(&mut self) -> Result<(Summary, bool)> {
        let (secrets, out) = (self.runner.secrets()?, self.outputs.out());
        let Runner {
            stored,
            run_context,
            work_tree,
            seen,
            ..
        } = &mut self.runner;
        let mut duration = std::mem::replace(&mut self.clock, Instant::now()).elapsed();
        stored.note(|record| {
            duration += record.spent;
            (record.spent, record.receipts) = (duration, record.receipts + 1);
        })?;
        let collected = work_tree.stage().filter(|_| !work_tree.is_uncollected());
        let files = match out {
            Some(out) => out.save(collected, &stored.trace()?, &seen.logs(), &secrets)?,
            None => vec![keep_trace(
                &stored.receipt(&stored.store.read()?)?,
                &stored.trace()?,
            )?],
        };
        let signature = Signature {
            signing: &self.outputs.signing,
            duration,
            files,
            secrets: &secrets,
        };
        let (mut receipt, closed) = conclude(stored, run_context, Some(work_tree), signature)?;
        if let Some(out) = out {
            receipt = out.save_receipt(&receipt)?;
        }
        let unsealed = closed.as_ref().err();
        let outcome = unsealed.map_or(Ending::Passed, |unsealed| unsealed.outcome());
        // Work that passed also matches the checkout, once it has been applied.
        let tree = run_context
            .settings
            .workspace()
            .ok()
            .filter(|_| outcome == Ending::Passed);
        let reasons = unsealed.iter().flat_map(|unsealed| unsealed.reasons());
        let summary = Summary {
            id: stored.id.clone(),
            outcome,
            reasons: reasons.map(|it| redacted(it, &secrets)).collect(),
            tests: seen.tests.clone(),
            unchanged: stored.record()?.run.start_tree == Some(stored.store.read()?.tree()),
            changes: work_tree.stage().map(|_| {
                seen.candidate
                    .as_ref()
                    .map_or(0, |candidate| candidate.changes.len())
            }),
            has_agent: !run_context.agents.is_empty(),
            verification: self.outputs.signing.verifier(&receipt, tree),
            receipt,
            rivals: Vec::new(),
        };
        Ok((
            summary,
            unsealed.is_some_and(|unsealed| unsealed.invites_retry()),
        ))
    }

    /// Writes the report.
    fn finish(&self, summary: Summary) -> Result<Outcome> {
        let seen = &self.runner.seen;
        let is_staged = self.runner.work_tree.stage().is_some();
        let mut report = seen.report.clone();
        let changes = match &seen.candidate {
            Some(candidate) => json!({
                "id": summary.id,
                "digest": candidate.digest,
                "withheld": candidate.withheld,
                "test_edits": candidate.test_edits,
                "runner_edits": candidate.runner_edits,
            }),
            None if is_staged => json!({"id": summary.id}),
            None => json!({"sweeps": seen.sweeps}),
        };
        let rest = [
            ("setup", json!(seen.setup)),
            ("checks", json!(seen.checks)),
            ("differentials", json!(seen.compared)),
            ("changes", changes),
        ];
        report.extend(rest.map(|(key, value)| (key.to_owned(), value)));
        let report = scrubbed(report.into(), &self.runner.secrets()?, Shape::Ours);
        if !self.outputs.is_held_back {
            self.outputs.report_file.write(report, self.scope())?;
        }
        Ok(match summary.outcome {
            Ending::Passed => Outcome::Passed(Passed {
                summary,
                tree: seen.candidate.as_ref().map(|candidate| candidate.digest),
            }),
            Ending::Failed => Outcome::Failed(summary),
            Ending::Inconclusive => Outcome::Inconclusive(summary),
        })
    }
}
