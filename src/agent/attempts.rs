//! A run from its start to its outcome: set-up, then turns and checks until one passes.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use stockade_changes::{Candidate, Digest, Snapshot, Stage, Status, SweepReport};
use stockade_envguard::{Recheck, Redactor};
use stockade_verdict::{Attempt, Code, Fault, FaultKind, Outcome, Reason, close};

use super::args::{Args, Options};
use super::checks::{Checked, Checker};
use super::evidence::Out;
use super::job::Job;
use super::outcome::{self, Summary};
use super::record::{self, Record};
use super::turn::{self, Account, Assignment};
use super::words::Words;
use super::{home, interrupt};
use crate::exit::Usage;
use crate::policy::ReportFile;
use crate::print;
use crate::staging::{self, View, Watch};

/// One command's work on one task.
pub(super) struct Run {
    job: Job,
    id: String,
    /// Absent in a direct run.
    stage: Option<Stage>,
    record: Record,
    report_file: ReportFile,
    out: Option<Out>,
    seen: Seen,
}

/// What this command has observed. All of it is redacted.
#[derive(Default)]
struct Seen {
    trace: Vec<Value>,
    turn: Value,
    setup: Vec<Checked>,
    checks: Vec<Checked>,
    candidate: Option<Candidate>,
    sweeps: Vec<SweepReport>,
    /// What became of a login that did not come back as it was lent, and what is known of its values.
    changed_login: Option<(Recheck, Redactor)>,
}

impl Run {
    /// Finds what is wrong with a new task, then stages the workspace.
    pub(super) fn begin(args: &Args, prompt: Option<String>) -> Result<Self> {
        let options = &args.given;
        let Some(prompt) = prompt else {
            bail!(Usage(
                "say what the agent should do, with --prompt or --prompt-file".into()
            ));
        };
        let job = Job::new(options)?;
        let direct = !options.staging.is_staged(&job.settings, true);
        if direct {
            let ours = [
                ("setup", !job.setup.commands.is_empty()),
                ("attempts", options.attempts > 1),
            ];
            staging::refuse_direct(
                options
                    .staging
                    .staged_only()
                    .into_iter()
                    .chain(options.checks.staged_only())
                    .chain(ours),
            )?;
        }
        job.require_agent()?;
        let record = Record {
            words: args.words.kept(&job.grants.redactor()?),
            folder: job.settings.folder.clone().into(),
            prompt,
            is_set_up: false,
            turns: 0,
            last_turn: Account::faulted(Fault::new(FaultKind::NotStarted, "the run ended first")),
            failure: None,
            readable: None,
        };
        let mut run = Self::new(options, job, record, direct)?;
        if direct {
            run.id = format!("{:012x}", getrandom::u64()? >> 16);
        } else {
            let settings = &run.job.settings;
            let wanted = options
                .staging
                .options(settings)
                .hide(run.job.agent.preset.hidden());
            let stage = staging::stage(
                settings,
                options
                    .checks
                    .staging(wanted, staging::workspace(settings)?)?,
            )?;
            (run.id, run.stage) = (stage.id().to_owned(), Some(stage));
        }
        Ok(run)
    }

    /// Takes up staged work again, with its flags and then `later`.
    pub(super) fn resume(id: Option<&str>, later: &Words) -> Result<Self> {
        let mut stage = staging::open(&stockade_sandbox::Host::current()?, id)?;
        let mut record = Record::load(&stage)?;
        let words = record.words.followed_by(later)?;
        let options = words.parse(stage.workspace())?;
        let mut job = Job::new(&options)?;
        job.settings.folder = record.folder.clone().into();
        record.require_known_secrets(&stage, &job)?;
        record.words = words.kept(&job.grants.redactor()?);
        let run = Self::new(&options, job, record, false)?;
        if options.checks.allow_runner_edits {
            stage.allow_runner_edits()?;
        }
        Ok(Self {
            id: stage.id().to_owned(),
            stage: Some(stage),
            ..run
        })
    }

    fn new(options: &Options, job: Job, record: Record, direct: bool) -> Result<Self> {
        let out = options.evidence.out(&job.settings, direct)?;
        Ok(Self {
            report_file: ReportFile::create(&options.policy)?,
            out,
            job,
            id: String::new(),
            stage: None,
            record,
            seen: Seen::default(),
        })
    }

    /// Takes up to `attempts` turns. `more` is what the operator adds to a task that is continued.
    pub(super) fn work(mut self, mut more: Option<String>, attempts: u32) -> Result<Summary> {
        let is_new = self
            .stage
            .as_ref()
            .is_none_or(|stage| stage.record::<Value>().is_ok_and(|kept| kept.is_none()));
        if !is_new {
            if more.is_none()
                && self
                    .stage
                    .as_ref()
                    .is_some_and(|stage| stage.info().status == Status::Passed)
            {
                bail!(Usage(format!(
                    "{} has passed; say what more to do with --prompt",
                    self.id
                )));
            }
            self.job.require_agent()?;
        }
        interrupt::catch()?;
        let mut attempt = 1;
        loop {
            let began = Instant::now();
            let start = self.start_digest()?;
            if let Err(error) = self.take_turn(more.take()) {
                // A run that never got to its first turn has nothing to keep.
                if let Some(stage) = self
                    .stage
                    .take()
                    .filter(|_| is_new && self.record.turns == 0)
                {
                    staging::discard(&self.job.settings.host, stage)?;
                }
                return Err(error);
            }
            // What a faulted turn left behind proves nothing either way.
            let summary = self.judge(
                self.record.last_turn.faults.is_empty() && self.seen.changed_login.is_none(),
                start,
                began,
            )?;
            if attempt == attempts || !summary.invites_retry() || interrupt::fault().is_some() {
                return self.finish(summary);
            }
            summary.show();
            attempt += 1;
            print::heading(format_args!("Attempt {attempt} of {attempts}"));
        }
    }

    /// Runs only the checks. The last turn's verdict and faults still count.
    pub(super) fn check(mut self) -> Result<Summary> {
        interrupt::catch()?;
        let summary = self.judge(self.record.is_set_up, self.start_digest()?, Instant::now())?;
        self.finish(summary)
    }

    fn start_digest(&self) -> Result<Digest> {
        self.stage
            .as_ref()
            .map_or_else(|| self.checkout_digest(), |stage| Ok(stage.start_digest()))
    }

    fn checkout_digest(&self) -> Result<Digest> {
        Ok(Snapshot::options()
            .user_excludes()
            .take(staging::workspace(&self.job.settings)?)?
            .digest()?)
    }

    fn take_turn(&mut self, more: Option<String>) -> Result<()> {
        let mut policy = self.job.settings.sandbox.clone();
        let mut watch = None;
        if let Some(stage) = &mut self.stage {
            stage.reopen()?;
            if !self.record.is_set_up {
                let failed;
                (self.seen.setup, failed) =
                    self.job
                        .setup
                        .run(&self.job.settings, &self.job.grants, stage)?;
                if let Some(reason) = failed {
                    self.record.last_turn = Account::faulted(Fault::new(
                        FaultKind::NotStarted,
                        "the set-up did not succeed",
                    ));
                    self.record
                        .last_turn
                        .objections
                        .push(Reason::new(reason.code, print::redacted(&reason.message)));
                    self.record
                        .prompt
                        .extend(more.map(|more| format!("\n\n{more}")));
                    return Ok(());
                }
            }
            policy = View::for_turn(stage, &policy)?.policy().clone();
            policy.home = home::kept(stage, &self.job.settings)?.or(policy.home);
            self.record.readable = record::fingerprint(&self.job)?;
        } else {
            watch = Some(Watch::start(&self.job.settings)?);
        }
        self.record.is_set_up = true;

        // Should this process be killed, the next command finds a turn that was cut short.
        let session = self.record.last_turn.session.clone();
        let cut_short = Account {
            session: session.clone(),
            ..Account::faulted(Fault::new(FaultKind::Interrupted, "its run was cut short"))
        };
        let earlier = std::mem::replace(&mut self.record.last_turn, cut_short);
        self.save()?;

        let news: Vec<&str> = self
            .record
            .failure
            .iter()
            .chain(&more)
            .map(String::as_str)
            .collect();
        let news = if news.is_empty() {
            "Go on with the task.".into()
        } else {
            news.join("\n\n")
        };
        let is_first = self.record.turns == 0 && more.is_none();
        let prompt = if is_first {
            self.record.prompt.clone()
        } else {
            format!("{}\n\n{news}", self.record.prompt)
        };
        let Job {
            settings,
            agent,
            permits,
            task,
            grants,
            ..
        } = &self.job;
        let resume = session.as_deref().map(|session| (session, news.as_str()));
        let turn = turn::run(&Assignment {
            settings,
            agent,
            permits,
            policy: &policy,
            task,
            prompt: &prompt,
            resume,
            grants,
        });
        self.seen
            .sweeps
            .extend(watch.map(Watch::finish).transpose()?.flatten());
        let turn = match turn {
            Ok(turn) => turn,
            Err(error) => {
                self.record.last_turn = earlier;
                return self.save().and(Err(error));
            }
        };

        self.record.turns += 1;
        self.record
            .prompt
            .extend(more.map(|more| format!("\n\n{more}")));
        self.seen.trace.push(json!({"type": "turn", "data": {"number": self.record.turns, "prompt": turn.redactor.redact_str(&prompt)}}));
        self.seen.trace.extend(turn.trace);
        (self.seen.turn, self.record.last_turn) = (turn.report, turn.account);
        self.seen.changed_login = turn
            .login
            .filter(|login| *login != Recheck::Unchanged)
            .map(|login| (login, turn.redactor.clone()));
        self.save()?;
        self.stage
            .as_ref()
            .map_or(Ok(()), |stage| home::scrub(stage, &turn.redactor))
    }

    fn secrets(&self) -> Result<Redactor> {
        match &self.seen.changed_login {
            Some((_, secrets)) => Ok(secrets.clone()),
            None => Ok(self.job.grants.redactor()?),
        }
    }

    fn save(&self) -> Result<()> {
        let Some(stage) = &self.stage else {
            return Ok(());
        };
        let mut kept = serde_json::to_value(&self.record)?;
        kept["prompt"] = print::redacted(&self.record.prompt).into();
        Ok(stage.set_record(&kept)?)
    }

    /// Collects the work, runs the checks on it if `check`, and closes the attempt.
    fn judge(&mut self, check: bool, start: Digest, began: Instant) -> Result<Summary> {
        let (job, secrets) = (&self.job, self.secrets()?);
        let checker = Checker::new(&job.settings, &job.grants)?;
        let checks = if check { &job.checks[..] } else { &[] };
        let mut objections = self.record.last_turn.objections.clone();
        let digest = if let Some(stage) = &mut self.stage {
            let known = !matches!(self.seen.changed_login, Some((Recheck::Unreadable, _)));
            let candidate = self
                .seen
                .candidate
                .insert(staging::seal(stage, known.then_some(&secrets))?);
            objections.extend(outcome::objections(candidate));
            self.seen.checks = checker.on_candidate(stage, checks);
            Some(candidate.digest)
        } else {
            let digest = self
                .checkout_digest()
                .map_err(|error| {
                    objections.push(Reason::new(Code::TreeUnverified, format!("{error:#}")))
                })
                .ok();
            // A check runs the agent's code, which can plant as well as the agent can.
            let watch = Watch::start(&job.settings)?;
            self.seen.checks = checker.in_place(checks);
            self.seen.sweeps.extend(watch.finish()?);
            let planted = self
                .seen
                .sweeps
                .iter()
                .flat_map(|sweep| &sweep.findings)
                .find(|finding| finding.runs_code);
            objections.extend(planted.map(|finding| {
                Reason::new(
                    Code::ProtectedChanged,
                    format!("{} can run code, and changed during the run", finding.path),
                )
            }));
            digest
        };
        let last = &self.record.last_turn;
        if last.faults.is_empty() && interrupt::fault().is_some() {
            objections.push(Reason::new(
                Code::Interrupted,
                "the checks were interrupted",
            ));
        }

        let attempt = last
            .faults
            .iter()
            .cloned()
            .fold(Attempt::new(last.node.clone()), Attempt::fault);
        let attempt = objections.into_iter().fold(attempt, Attempt::objection);
        let attempt = self.seen.checks.iter().fold(attempt, |attempt, check| {
            attempt.check(&check.name, check.status.clone())
        });
        let closed = close(&job.task, &attempt);
        let (outcome, mut reasons) = match &closed {
            Ok(_sealed) => (Outcome::Passed, Vec::new()),
            Err(unsealed) => (unsealed.outcome(), unsealed.reasons().to_vec()),
        };
        for reason in &mut reasons {
            reason
                .subject
                .iter_mut()
                .chain([&mut reason.message])
                .for_each(|text| *text = secrets.redact_str(text));
        }
        let _ = (start, began, digest);
        let summary = Summary {
            id: self.id.clone(),
            outcome,
            reasons,
            receipt: None,
        };

        self.record.failure = summary
            .failure(&self.seen.checks, !job.has_hidden_files)
            .map(print::redacted);
        self.save()?;
        if let Some((stage, candidate)) = self.stage.as_mut().zip(self.seen.candidate.as_ref()) {
            let recorded = match outcome {
                Outcome::Passed => stockade_changes::Outcome::Passed,
                Outcome::Failed => stockade_changes::Outcome::Failed,
                Outcome::Inconclusive => stockade_changes::Outcome::Inconclusive,
            };
            stage
                .conclude(candidate, recorded)
                .context("cannot record the outcome")?;
        }
        Ok(summary)
    }

    /// Writes the report and the evidence, and says how it ended.
    fn finish(self, mut summary: Summary) -> Result<Summary> {
        let (seen, secrets) = (&self.seen, self.secrets()?);
        let mut report = json!(self.record.last_turn.sandbox)
            .as_object()
            .cloned()
            .unwrap_or_default();
        report.extend(seen.turn.as_object().cloned().unwrap_or_default());
        let changes = match &seen.candidate {
            Some(candidate) => {
                json!({"id": self.id, "digest": candidate.digest, "withheld": candidate.withheld, "test_edits": candidate.test_edits, "runner_edits": candidate.runner_edits})
            }
            None => json!({"sweeps": seen.sweeps}),
        };
        report.extend(
            [
                ("setup", json!(seen.setup)),
                ("checks", json!(seen.checks)),
                ("changes", changes),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        );
        self.report_file
            .write(super::trace::scrubbed(report.into(), &secrets))?;
        if let Some(out) = &self.out {
            out.save(
                self.stage.as_ref(),
                &seen.trace,
                &seen.setup,
                &seen.checks,
                &secrets,
            )?;
            summary.receipt = summary
                .receipt
                .as_deref()
                .map(|receipt| out.save_receipt(receipt))
                .transpose()?;
        }
        summary.show();
        summary.show_next(
            seen.candidate
                .as_ref()
                .map(|candidate| candidate.changes.len()),
            None,
        );
        Ok(summary)
    }
}
