//! A run from its start to its outcome: set-up, then turns and checks until one passes.

mod judging;
mod signing;
mod turns;

use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::Value;
use stockade_changes::{Candidate, Outcome, Snapshot, Stage, Status, SweepReport};
use stockade_envguard::{Recheck, Redactor};
use stockade_sandbox::Host;

use super::args::{Args, Options};
use super::checks::Checked;
use super::differential::Compared;
use super::evidence::Out;
use super::job::Job;
use super::outcome::Summary;
use super::record::Record;
use super::words::Words;
use super::{home, interrupt};
use crate::exit::Usage;
use crate::policy::ReportFile;
use crate::print;
use crate::receipt::Signing;
use crate::staging;

/// One command's work on one task.
pub(super) struct Run {
    job: Job,
    id: String,
    site: Site,
    record: Record,
    outputs: Outputs,
    seen: Seen,
    /// The flags to go back to if this command is refused.
    earlier_words: Words,
    /// Since when the time spent has not been added to the record.
    clock: Instant,
}

/// Where the agent works.
enum Site {
    Staged(Box<Stage>),
    /// In the checkout, which began as this.
    Direct(Box<Snapshot>),
}

impl Site {
    fn stage(&self) -> Option<&Stage> {
        match self {
            Self::Staged(stage) => Some(stage),
            Self::Direct(_) => None,
        }
    }
}

/// Where the results go. Each is tried before anything runs, so that a bad one costs no run.
struct Outputs {
    report_file: ReportFile,
    out: Option<Out>,
    signing: Signing,
}

impl Outputs {
    fn new(options: &Options, job: &Job, direct: bool) -> Result<Self> {
        let settings = &job.settings;
        Ok(Self {
            signing: Signing::prepare(&options.evidence.receipt, settings, &job.widest_policy())?,
            out: options.evidence.out(settings, direct)?,
            report_file: ReportFile::create(&options.policy)?,
        })
    }
}

/// What this command has observed. All of it is redacted.
#[derive(Default)]
struct Seen {
    trace: Vec<Value>,
    turn: Value,
    setup: Vec<Checked>,
    checks: Vec<Checked>,
    compared: Vec<Compared>,
    candidate: Option<Candidate>,
    sweeps: Vec<SweepReport>,
    /// What became of a login that did not come back as it was lent, and what is known of its values.
    changed_login: Option<(Recheck, Redactor)>,
}

impl Run {
    /// Finds what is wrong with a new task, then stages the workspace.
    pub(super) fn begin(args: &Args, prompt: Option<String>) -> Result<Self> {
        let (options, clock) = (&args.given, Instant::now());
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
        let (outputs, settings) = (Outputs::new(options, &job, direct)?, &job.settings);
        let record = Record::new(args.words.kept(&job.grants.redactor()?), settings, prompt);
        let workspace = staging::workspace(settings)?;
        let (id, site) = if direct {
            let start = Snapshot::options().user_excludes().take(workspace)?;
            start.digest()?;
            (
                format!("{:012x}", getrandom::u64()? >> 16),
                Site::Direct(Box::new(start)),
            )
        } else {
            let wanted = options
                .staging
                .options(settings)
                .hide(job.agent.preset.hidden());
            let stage = staging::stage(settings, options.checks.staging(wanted, settings)?)?;
            (stage.id().to_owned(), Site::Staged(Box::new(stage)))
        };
        Ok(Self {
            job,
            id,
            site,
            record,
            outputs,
            seen: Seen::default(),
            earlier_words: Words::default(),
            clock,
        })
    }

    /// Takes up staged work again, with its flags and then `later`.
    pub(super) fn resume(id: Option<&str>, later: &Words) -> Result<Self> {
        let mut stage = staging::open(&Host::current()?, id)?;
        let mut record = Record::load(&stage)?;
        let words = record.words.followed_by(later)?;
        let options: Options = words.parse(stage.workspace())?;
        let mut job = Job::new(&options)?;
        job.settings.folder = record.folder.clone().into();
        record.require_known_secrets(&stage, &job)?;
        let secrets = job.grants.redactor()?;
        let earlier_words = std::mem::replace(&mut record.words, words.kept(&secrets));
        let seen = Seen {
            trace: Record::trace(&stage)?,
            ..Seen::default()
        };
        let outputs = Outputs::new(&options, &job, false)?;
        if stage.info().status == Status::Open {
            home::scrub(&stage, &job.forbidden.redactor()?)?;
        }
        if options.checks.allow_runner_edits {
            stage.allow_runner_edits()?;
        }
        Ok(Self {
            job,
            id: stage.id().to_owned(),
            site: Site::Staged(Box::new(stage)),
            record,
            outputs,
            seen,
            earlier_words,
            clock: Instant::now(),
        })
    }

    /// Takes the first turns on a new task. A run that is refused before any leaves no stage.
    pub(super) fn start(mut self, attempts: u32) -> Result<Summary> {
        let cleared = self.outputs.out.iter().try_for_each(Out::clear);
        match cleared.and_then(|()| self.attempt(None, attempts)) {
            Ok(summary) => self.finish(summary),
            Err(error) => {
                match self.site {
                    Site::Staged(stage) if self.record.turns == 0 => {
                        staging::discard(&self.job.settings.host, *stage)?
                    }
                    Site::Staged(_) => print::next([(
                        format!("stockade check {}", self.id),
                        "the work is kept; give it an outcome once the error below is mended",
                    )]),
                    Site::Direct(_) => {}
                }
                Err(error)
            }
        }
    }

    /// Takes further turns. `more` is what the operator adds to the task.
    pub(super) fn go_on(mut self, more: Option<String>, attempts: u32) -> Result<Summary> {
        let id = self.id.clone();
        if more.is_none()
            && self
                .site
                .stage()
                .is_some_and(|stage| stage.info().status == Status::Passed)
        {
            bail!(Usage(format!(
                "{id} has passed; say what more to do with --prompt"
            )));
        }
        self.job.require_agent()?;
        let (turns, concluded) = (self.record.turns, self.concluded()?);
        match self.attempt(more, attempts) {
            Ok(summary) => self.finish(summary),
            Err(error) => {
                if self.record.turns == turns
                    && let Err(lost) = self.restore(concluded)
                {
                    print::warning(format_args!(
                        "{lost:#}; `stockade check {id}` gives the work an outcome again"
                    ));
                }
                Err(error)
            }
        }
    }

    fn concluded(&self) -> Result<Option<(Candidate, Outcome)>> {
        let Some(stage) = self.site.stage() else {
            return Ok(None);
        };
        let outcome = match stage.info().status {
            Status::Passed => Outcome::Passed,
            Status::Failed => Outcome::Failed,
            Status::Inconclusive => Outcome::Inconclusive,
            _ => return Ok(None),
        };
        Ok(Some((stage.candidate()?, outcome)))
    }

    /// Undoes a command that was refused before its turn. The outcome returns only for the same candidate.
    fn restore(&mut self, concluded: Option<(Candidate, Outcome)>) -> Result<()> {
        self.record.words = self.earlier_words.clone();
        self.save()?;
        let forbidden = self.forbidden()?;
        if let (Site::Staged(stage), Some((candidate, outcome))) = (&mut self.site, concluded) {
            staging::seal(stage, forbidden.as_ref())?;
            stage.conclude(&candidate, outcome)?;
        }
        Ok(())
    }

    /// Runs only the checks. The last turn's verdict and faults still count.
    pub(super) fn check(mut self) -> Result<Summary> {
        interrupt::catch()?;
        let summary = self.judge(self.record.is_set_up)?;
        self.finish(summary)
    }

    fn attempt(&mut self, mut more: Option<String>, attempts: u32) -> Result<Summary> {
        interrupt::catch()?;
        let mut attempt = 1;
        loop {
            self.take_turn(more.take())?;
            // What a faulted turn left behind proves nothing either way.
            let summary = self.judge(
                self.record.last_turn.faults.is_empty() && self.seen.changed_login.is_none(),
            )?;
            if attempt == attempts || !summary.invites_retry() || interrupt::fault().is_some() {
                return Ok(summary);
            }
            summary.show();
            attempt += 1;
            print::heading(format_args!("Attempt {attempt} of {attempts}"));
        }
    }

    /// What no change may hold. After a login that could not be read again, there is no telling.
    fn forbidden(&self) -> Result<Option<Redactor>> {
        Ok(match &self.seen.changed_login {
            Some((Recheck::Unreadable, _)) => None,
            Some((_, secrets)) => Some(secrets.clone()),
            None => Some(self.job.forbidden.redactor()?),
        })
    }

    fn secrets(&self) -> Result<Redactor> {
        match &self.seen.changed_login {
            Some((_, secrets)) => Ok(secrets.clone()),
            None => Ok(self.job.grants.redactor()?),
        }
    }

    fn save(&mut self) -> Result<()> {
        self.record.spent += std::mem::replace(&mut self.clock, Instant::now()).elapsed();
        self.site
            .stage()
            .map_or(Ok(()), |stage| self.record.save(stage, &self.secrets()?))
    }
}
