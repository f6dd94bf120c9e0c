//! `stockade mission`: work that takes several agents, and ends in one receipt and one staged change.

mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stockade_harness::{Config, Mission, MissionState, NextStep, Topic, Verification};
use stockade_mission::Source;
use stockade_verdict::Outcome;

use crate::exit::{self, Usage};
use crate::flags::{self, Flags, Offer};
use crate::{console, next, print};

const GONE: &str =
    "this mission's changes were applied or discarded, so only `stockade mission abort` is left";
const NEEDS_ATTENTION: u8 = 4;

/// Run several agents to one plan, and close only on what was proved
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 0 done, 1 failed, 2 usage, 3 inconclusive, 4 needs attention, 125 refused."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value, made once")]
enum Command {
    /// Copy a plan and stage the workspace; the flags hold for the whole mission
    Start {
        /// The plan, in TOML or JSON; `stockade init` writes an example
        plan: PathBuf,
        #[command(flatten)]
        flags: Flags<Args>,
    },
    /// Run every task that is ready, until attention is needed or only closing is left
    Advance {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        attempts: Attempts,
    },
    /// Answer the open attention items
    Decide(Decide),
    /// Run the checks, the judges and the reviewer, and sign the receipt if all is proved
    Close {
        #[command(flatten)]
        which: Which,
        /// Let the mission pass although it edits what runs the tests
        #[arg(long)]
        allow_runner_edits: bool,
        /// A test, or a file of tests, that may be corrected, skipped or removed
        #[arg(long, value_name = "NAME")]
        accept_test: Vec<String>,
        #[command(flatten)]
        attempts: Attempts,
        #[command(flatten)]
        out: Out,
    },
    /// Show the tasks, the assertions, the attention items and what still blocks closure
    Inspect(Which),
    /// Stop every agent and give the mission up; its changes stay staged
    Abort {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        out: Out,
    },
}

#[derive(Debug, clap::Args)]
struct Which {
    /// The mission's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Print the mission as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
struct Attempts {
    /// How many turns a task may take in this command, each told why the last did not clear [default: as at the start]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempts: Option<u32>,
}

#[derive(Debug, clap::Args)]
struct Out {
    /// If this command signs, save the receipt, the patch, the traces and the logs in this folder [default: as at the start]
    #[arg(long, value_name = "DIR", value_parser = flags::path(), value_hint = clap::ValueHint::DirPath)]
    out: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
struct Decide {
    /// What to do
    answer: Answer,
    #[command(flatten)]
    which: Which,
    /// With retry or patch: answer only this attention item [default: all that are open]
    #[arg(long, value_name = "N")]
    item: Option<usize>,
    /// With retry: a task to run again [default: those that each item lists]
    #[arg(long, value_name = "ID")]
    task: Vec<String>,
    /// With retry: what more to tell the workers among them
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// With patch: the tasks to add, supersede or cancel, in TOML or JSON
    #[arg(long, value_name = "FILE", required_if_eq("answer", "patch"))]
    file: Option<PathBuf>,
    /// With checks: one more check, from now on
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// With checks: take back a check of any kind; the receipt lists it
    #[arg(long, value_name = "CMD")]
    drop_check: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Answer {
    Retry,
    Patch,
    Checks,
    Abort,
}

impl Offer for Args {
    const TOPICS: &[Topic] = &[
        Topic::Invocation,
        Topic::Policy,
        Topic::Staging,
        Topic::Receipt,
        Topic::Task,
    ];
    const EXCEPT: &[&str] = &["agent"];
}

impl Which {
    /// Takes a step, and says where the mission then stands.
    fn step(
        &self,
        step: impl FnOnce(&Mission) -> stockade_harness::Result<Option<Verification>>,
    ) -> Result<MissionState> {
        self.step_with(None, None, step)
    }

    fn step_with(
        &self,
        attempts: Option<u32>,
        out: Option<PathBuf>,
        step: impl FnOnce(&Mission) -> stockade_harness::Result<Option<Verification>>,
    ) -> Result<MissionState> {
        let mission = console::harness(Config::default())?.mission(self.id.as_deref())?;
        let mission = attempts.into_iter().fold(mission, Mission::attempts);
        let mission = out.into_iter().fold(mission, Mission::out);
        if let Some(command) = step(&mission)?.as_ref().and_then(next::verify) {
            print::note(format_args!("signed; `{command}` checks it"));
        }
        shown(&mission, self.json)
    }
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let code = match args.command {
        Command::Start { plan, flags } => {
            shown(
                &console::harness(flags.config())?.start_mission(plan)?,
                flags.json,
            )?;
            exit::PASSED
        }
        Command::Advance { which, attempts } => {
            match which.step_with(attempts.attempts, None, Mission::advance)? {
                state if state.awaits_closing => exit::PASSED,
                state => blocked(&state),
            }
        }
        Command::Close {
            which,
            allow_runner_edits,
            accept_test,
            attempts,
            out,
        } => {
            let close =
                |mission: &Mission| mission.close_accepting(allow_runner_edits, &accept_test);
            match which.step_with(attempts.attempts, out.out, close)? {
                state if state.outcome == Some(Outcome::Passed) => exit::PASSED,
                state => blocked(&state),
            }
        }
        Command::Decide(decide) => decide.run().map(|_| exit::PASSED)?,
        Command::Inspect(which) => which.step(|_| Ok(None)).map(|_| exit::PASSED)?,
        Command::Abort { which, out } => which
            .step_with(None, out.out, Mission::abort)
            .map(|_| exit::PASSED)?,
    };
    Ok(code.into())
}

fn shown(mission: &Mission, json: bool) -> Result<MissionState> {
    let state = mission.state()?;
    if json {
        print::json(&state)?;
    } else {
        show::table(&state)?;
    }
    if state
        .staged
        .is_some_and(|status| status != stockade_changes::Status::Applied)
    {
        next::show(show::next(&state));
    } else if state.next.is_some() {
        print::note(GONE);
    }
    Ok(state)
}

fn blocked(state: &MissionState) -> u8 {
    match state.outcome_now {
        _ if state.next == Some(NextStep::Decide) => NEEDS_ATTENTION,
        Outcome::Passed => exit::INCONCLUSIVE,
        outcome => exit::of(outcome),
    }
}

impl Decide {
    fn run(&self) -> Result<MissionState> {
        let for_retry = !self.task.is_empty() || self.note.is_some();
        if (for_retry && self.answer != Answer::Retry)
            || (self.file.is_some() && self.answer != Answer::Patch)
        {
            bail!(Usage(
                "--task and --note go with retry, and --file with patch".into()
            ));
        }
        let for_checks = !self.check.is_empty() || !self.drop_check.is_empty();
        if for_checks != (self.answer == Answer::Checks) || for_checks && self.item.is_some() {
            bail!(Usage(
                "checks takes --check or --drop-check, and nothing else does".into()
            ));
        }
        if self.answer == Answer::Abort && self.item.is_some() {
            bail!(Usage("abort gives up the whole mission, so it takes no item; a patch can cancel one task".into()));
        }
        let patch = self.file.as_deref().map(Source::read).transpose();
        let patch = patch.map_err(|error| Usage(format!("{:#}", anyhow::Error::from(error))))?;
        self.which.step(|mission| match &patch {
            _ if self.answer == Answer::Abort => mission.abort(),
            _ if for_checks => mission
                .change_checks(&self.drop_check, &self.check)
                .map(|()| None),
            Some(patch) => mission.patch(self.item, patch).map(|()| None),
            None => mission
                .retry(
                    self.item,
                    &self.task,
                    self.note.as_deref().unwrap_or_default(),
                )
                .map(|()| None),
        })
    }
}
