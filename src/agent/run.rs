//! `stockade agent` as a mission of one task: its flags, its attempts, and where its results go.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde_json::json;
use stockade_changes::Status;
use stockade_mission::{Decision, Mission, Plan, Source};
use stockade_sandbox::Host;
use stockade_verdict::{Digest, Outcome};

use super::args::{Args, Options};
use super::evidence::Out;
use super::outcome::Summary;
use super::trace::{Shape, scrubbed};
use super::words::Words;
use super::{home, interrupt};
use crate::exit::Usage;
use crate::mission::{Author, Crew, Kept, Record, Runner, Signature, Site, Told, conclude};
use crate::policy::{ReportFile, Settings};
use crate::receipt::Signing;
use crate::{print, staging};

/// One command's work on one task.
pub(super) struct Run {
    runner: Runner,
    /// The task and whatever the operator has added to it. Only the stored copy is redacted.
    task: String,
    words: Words,
    /// How many turns this command may take.
    attempts: u32,
    outputs: Outputs,
    /// Since when the time spent has not been added to the record.
    clock: Instant,
}

/// Where the results go. Each is tried before anything runs, so that a bad one costs no run.
struct Outputs {
    report_file: ReportFile,
    out: Option<Out>,
    signing: Signing,
}

impl Outputs {
    fn new(options: &Options, crew: &Crew, direct: bool) -> Result<Self> {
        let signing = crew.signing()?;
        signing.probe()?;
        Ok(Self {
            signing,
            out: options.evidence.out(&crew.settings, direct)?,
            report_file: ReportFile::create(&options.policy)?,
        })
    }
}

fn crew(options: &Options) -> Result<Crew> {
    let setup = options.setup.setup()?;
    let (terms, settings) = (
        options.checks.terms(&setup)?,
        Settings::new(&options.policy)?,
    );
    let agent = options.adapter.agent(&settings)?;
    let agents = [(agent.preset.name().to_owned(), agent)].into();
    let crew = Crew::new(settings, agents, terms, setup, &options.evidence.receipt)?;
    plan(&crew, "")?;
    crew.require_programs()?;
    Ok(crew)
}

/// The plan to store, in which no secret is left.
fn plan(crew: &Crew, task: &str) -> Result<Plan> {
    let (secrets, mut terms) = (crew.grants.redactor()?, crew.terms.clone());
    let lists = [
        &mut terms.checks,
        &mut terms.check_fix,
        &mut terms.check_regression,
        &mut terms.check_files,
        &mut terms.frozen,
        &mut terms.runner,
        &mut terms.setup,
    ];
    for text in lists.into_iter().flatten() {
        *text = secrets.redact_str(text);
    }
    let agent = crew.agents.keys().next().context("there is no agent")?;
    Ok(Plan::single(secrets.redact_str(task), agent, terms)
        .map_err(|error| Usage(error.to_string()))?)
}

impl Run {
    /// Finds what is wrong with a new task, then stages the workspace.
    pub(super) fn begin(args: &Args, prompt: Option<String>) -> Result<Self> {
        let (options, clock) = (&args.given, Instant::now());
        let Some(task) = prompt else {
            bail!(Usage(
                "say what the agent should do, with --prompt or --prompt-file".into()
            ));
        };
        let crew = crew(options)?;
        let direct = !options.staging.is_staged(&crew.settings, true);
        if direct {
            let ours = [
                ("setup", !crew.setup.commands.is_empty()),
                ("attempts", options.attempts > 1),
            ];
            let theirs = options.staging.staged_only().into_iter();
            staging::refuse_direct(theirs.chain(options.checks.staged_only()).chain(ours))?;
        }
        crew.require_agents()?;
        let (outputs, plan) = (Outputs::new(options, &crew, direct)?, plan(&crew, &task)?);
        let words = args.words.kept(&crew.grants.redactor()?);
        let mut record = Record::new(&crew, words.clone());
        record.run.prompt = Some(Digest::of(&task));
        let site = match direct {
            true => Site::direct(&crew.settings)?,
            false => Site::staged(&crew, &options.staging, Path::new(""))?,
        };
        let source = Source::new("the task", plan.brief());
        let (kept, site) = Kept::create(&crew, site, Author::Flags, record, plan, &source)?;
        Ok(Self {
            runner: Runner::new(kept.right()?, kept, crew, site)?,
            task,
            words,
            attempts: options.attempts,
            outputs,
            clock,
        })
    }

    /// Takes up staged work again, with its flags and then `later`.
    pub(super) fn resume(id: Option<&str>, later: &Words) -> Result<Self> {
        let host = Host::current()?;
        let mut stage = staging::open(&host, id)?;
        let id = stage.id().to_owned();
        if stage.info().status == Status::Applied {
            bail!("{id} has been applied; start a new run");
        }
        let kept = match Kept::of(&host, &id)? {
            Some(kept) if kept.is_single() => kept,
            Some(_) => bail!(
                "{id} is a mission with a plan; `stockade mission inspect {id}` says what comes next"
            ),
            None => return Err(staging::has_no_agent(&stage)),
        };
        let (right, mission) = (kept.right()?, kept.store.read()?);
        let record = Record::of(&mission)?;
        record
            .words
            .refuse_new_policy_in(stage.workspace(), later)?;
        let words = record.words.followed_by(later)?;
        let options: Options = words.parse(stage.workspace())?;
        let mut crew = crew(&options)?;
        crew.settings.folder = record.folder.clone().into();
        record.require_known_secrets(&stage, &crew)?;
        let outputs = Outputs::new(&options, &crew, false)?;
        if stage.info().status == Status::Open {
            home::scrub(&stage, &crew.forbidden.redactor()?)?;
        }
        stage.allow_runner_edits(crew.terms.allow_runner_edits);
        Ok(Self {
            task: record
                .brief_as_told
                .unwrap_or_else(|| mission.plan().brief().to_owned()),
            words: words.kept(&crew.grants.redactor()?),
            attempts: options.attempts,
            runner: Runner::new(right, kept, crew, Site::Staged(Box::new(stage)))?,
            outputs,
            clock: Instant::now(),
        })
    }

    /// Takes the first turns on a new task. A run that is refused before any leaves nothing.
    pub(super) fn start(mut self) -> Result<Summary> {
        let cleared = self.outputs.out.iter().try_for_each(Out::clear);
        let ended = cleared.and_then(|()| self.attempt(None));
        let runner = &self.runner;
        let is_staged = runner.site.stage().is_some();
        match ended {
            Ok(summary) if is_staged => self.finish(summary),
            // Nothing can follow a direct run.
            Ok(summary) => runner.kept.forget().and_then(|()| self.finish(summary)),
            Err(error) if is_staged && runner.seen.took_turn => Err(self.cut_short(error)),
            Err(error) => {
                runner.kept.forget()?;
                let Runner { site, crew, .. } = self.runner;
                site.discard(&crew.settings.host).and(Err(error))
            }
        }
    }

    /// Takes further turns. `more` is what the operator adds to the task.
    pub(super) fn go_on(mut self, more: Option<String>) -> Result<Summary> {
        let (id, site) = (self.runner.kept.id.clone(), &self.runner.site);
        let concluded = site.concluded()?;
        if more.is_none() && matches!(concluded, Some((_, stockade_changes::Outcome::Passed))) {
            bail!(Usage(format!(
                "{id} has passed; say what more to do with --prompt"
            )));
        }
        self.runner.crew.require_agents()?;
        let earlier = self.runner.kept.store.read()?;
        match self.attempt(more) {
            Ok(summary) => self.finish(summary),
            Err(error) if self.runner.seen.took_turn => Err(self.cut_short(error)),
            Err(error) => {
                if let Err(lost) = self.runner.restore(earlier, concluded) {
                    print::warning(format_args!(
                        "{lost:#}; `stockade check {id}` gives the work an outcome again"
                    ));
                }
                Err(error)
            }
        }
    }

    /// Ends a command whose turn got no outcome.
    fn cut_short(&self, error: anyhow::Error) -> anyhow::Error {
        // An earlier receipt and patch must not pass for those of the tree as it is now.
        if let Some(Err(stale)) = self.outputs.out.as_ref().map(Out::clear) {
            print::warning(format_args!(
                "--out holds an earlier turn's files: {stale:#}"
            ));
        }
        print::next([(
            format!("stockade check {}", self.runner.kept.id),
            "the work is kept; give it an outcome once the error below is mended",
        )]);
        error
    }

    /// Runs only the checks. The last turn's verdict and faults still count.
    pub(super) fn check(mut self) -> Result<Summary> {
        self.amend(None, |_| Ok(()))?;
        self.runner.close()?;
        let (summary, _) = self.sign()?;
        self.finish(summary)
    }

    fn attempt(&mut self, mut more: Option<String>) -> Result<Summary> {
        let (mut attempt, attempts) = (1, self.attempts);
        loop {
            let (task, more) = (self.task.clone(), more.take());
            self.amend(more.as_deref(), |mission| {
                let again = mission.plan().tasks().iter().map(|task| task.id.clone());
                mission.decide(None, &Decision::retry(again, ""))
            })?;
            self.runner.advance(Some(&Told { task, more }))?;
            self.runner.close()?;
            let (summary, invites_retry) = self.sign()?;
            if attempt == attempts || !invites_retry || interrupt::fault().is_some() {
                return Ok(summary);
            }
            summary.show();
            attempt += 1;
            print::heading(format_args!("Attempt {attempt} of {attempts}"));
        }
    }

    /// Makes this command's flags, and what it adds to the task, the mission's own.
    fn amend(
        &mut self,
        more: Option<&str>,
        then: impl FnOnce(&mut Mission) -> Result<(), stockade_mission::Error>,
    ) -> Result<()> {
        let as_told = plan(&self.runner.crew, &self.task)?.brief().to_owned();
        self.task.extend(more.map(|more| format!("\n\n{more}")));
        let plan = plan(&self.runner.crew, &self.task)?;
        Ok(self.runner.kept.store.update(|mission| {
            mission.amend(plan)?;
            Record::change(mission, |record| {
                record.brief_as_told = more.map(|_| as_told);
                record.words = self.words.clone();
            })?;
            then(mission)
        })?)
    }

    /// Signs the attempt, and saves its evidence to `--out`. It also says whether another could do better.
    fn sign(&mut self) -> Result<(Summary, bool)> {
        let (secrets, out) = (self.runner.secrets()?, self.outputs.out.as_ref());
        let Runner {
            kept,
            crew,
            site,
            seen,
            ..
        } = &mut self.runner;
        let mut duration = std::mem::replace(&mut self.clock, Instant::now()).elapsed();
        kept.note(|record| {
            duration += record.spent;
            (record.spent, record.receipts) = (duration, record.receipts + 1);
        })?;
        let collected = site.stage().filter(|_| !site.is_uncollected());
        let saved = out.map(|out| out.save(collected, &kept.trace()?, &seen.logs(), &secrets));
        let signature = Signature {
            signing: &self.outputs.signing,
            duration,
            files: saved.transpose()?.unwrap_or_default(),
            secrets: &secrets,
        };
        let (mut receipt, closed) = conclude(kept, crew, Some(site), signature)?;
        if let Some(out) = out {
            receipt = out.save_receipt(&receipt)?;
        }
        let unsealed = closed.as_ref().err();
        let summary = Summary {
            id: kept.id.clone(),
            outcome: unsealed.map_or(Outcome::Passed, |unsealed| unsealed.outcome()),
            reasons: unsealed.map_or(Vec::new(), |unsealed| unsealed.reasons().to_vec()),
            receipt,
        };
        Ok((
            summary,
            unsealed.is_some_and(|unsealed| unsealed.invites_retry()),
        ))
    }

    /// Writes the report, and says how it ended.
    fn finish(self, summary: Summary) -> Result<Summary> {
        let seen = &self.runner.seen;
        let is_staged = self.runner.site.stage().is_some();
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
        let verify = self.verify_command(&summary);
        let report = scrubbed(report.into(), &self.runner.secrets()?, Shape::Ours);
        self.outputs.report_file.write(report)?;
        summary.show();
        let changes = seen
            .candidate
            .as_ref()
            .map(|candidate| candidate.changes.len());
        summary.show_next(changes.or(is_staged.then_some(0)), verify);
        Ok(summary)
    }

    /// For work that passed, it also matches the checkout, once that has been applied.
    fn verify_command(&self, summary: &Summary) -> Option<String> {
        let workspace = staging::workspace(&self.runner.crew.settings).ok();
        let tree = workspace.filter(|_| summary.outcome == Outcome::Passed);
        self.outputs.signing.verify_command(&summary.receipt, tree)
    }
}
