//! `stockade mission`: work that takes several agents, and ends in one receipt and one staged change.
//!
//! `stockade agent` is a mission of one task: it shares [`Crew`], [`Kept`], [`Runner`] and [`conclude`].

mod bounds;
mod crew;
mod direct;
mod ending;
mod kept;
mod node;
mod record;
mod runner;
mod show;
mod site;
mod witness;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stockade_mission::{Decision, Mission, Patch, Plan, Source, Status};
use stockade_sandbox::Host;

pub(crate) use self::crew::{Crew, Spelling};
pub(crate) use self::ending::{Signature, conclude};
pub(crate) use self::kept::{Author, Kept};
pub(crate) use self::node::Told;
pub(crate) use self::record::Record;
pub(crate) use self::runner::Runner;
pub(crate) use self::show::{next_command, summary};
pub(crate) use self::site::Site;
use crate::exit::{self, Usage};
use crate::print;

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
        options: Spelling,
    },
    /// Run every task that is ready, until attention is needed or only closing is left
    Advance(Which),
    /// Answer the open attention items
    Decide(Decide),
    /// Run the checks, the judges and the reviewer, and sign the receipt if all is proved
    Close {
        #[command(flatten)]
        which: Which,
        /// Let the mission pass although it edits what runs the tests
        #[arg(long)]
        allow_runner_edits: bool,
    },
    /// Show the tasks, the assertions, the attention items and what still blocks closure
    Inspect(Which),
    /// Stop every agent and give the mission up; its changes stay staged
    Abort(Which),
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
    /// With retry: what more to tell them
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// With patch: the tasks to add, supersede or cancel, in TOML or JSON
    #[arg(long, value_name = "FILE", required_if_eq("answer", "patch"))]
    file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Answer {
    Retry,
    Patch,
    Abort,
}

impl Which {
    fn any(&self) -> Result<Kept> {
        Kept::find(&Host::current()?, self.id.as_deref())?.reclaim()
    }

    /// One with a written plan.
    fn find(&self) -> Result<Kept> {
        let kept = self.any()?;
        if kept.is_single() {
            bail!(
                "{0} is a run of `stockade agent`; go on with `stockade agent --continue {0}` or `stockade check {0}`",
                kept.id
            );
        }
        Ok(kept)
    }
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let done = |_: &Mission| exit::PASSED;
    let (kept, json, code): (Kept, bool, fn(&Mission) -> u8) = match &args.command {
        Command::Start { plan, options } => {
            let source = Source::read(plan).map_err(usage)?;
            let parsed = Plan::parse(&source).map_err(usage)?;
            (
                Kept::start(options, parsed, &source, plan, Author::Operator)?,
                options.given.policy.json,
                done,
            )
        }
        Command::Advance(which) => {
            let kept = which.find()?;
            Runner::open(&kept, false)?.advance(None)?;
            ending::sign(&kept)?;
            (kept, which.json, |mission| {
                if mission.awaits_closing() {
                    exit::PASSED
                } else {
                    blocked(mission)
                }
            })
        }
        Command::Decide(decide) => (decide.run()?, decide.which.json, done),
        Command::Close {
            which,
            allow_runner_edits,
        } => {
            let kept = which.find()?;
            if kept.store.read()?.status() == Status::Running {
                Runner::open(&kept, *allow_runner_edits)?.close()?;
            }
            ending::sign(&kept)?;
            (kept, which.json, |mission| {
                if mission.status() == Status::Closed {
                    exit::PASSED
                } else {
                    blocked(mission)
                }
            })
        }
        Command::Inspect(which) => (which.any()?, which.json, done),
        Command::Abort(which) => (abort(which.find()?)?, which.json, done),
    };
    let mission = kept.store.read()?;
    if json {
        print::json(&summary(&kept, &mission)?)?;
    } else {
        show::table(&kept, &mission)?;
    }
    if kept.is_staged()? {
        show::next(&kept, &mission)?;
    } else if !kept.is_single() && mission.status() == Status::Running {
        print::note(GONE);
    }
    Ok(code(&mission).into())
}

/// A mistake in a plan or a patch is the caller's.
pub(crate) fn usage(error: stockade_mission::Error) -> anyhow::Error {
    match error {
        stockade_mission::Error::Plan { .. } | stockade_mission::Error::Unreadable(..) => {
            Usage(format!("{:#}", anyhow::Error::from(error))).into()
        }
        other => other.into(),
    }
}

fn blocked(mission: &Mission) -> u8 {
    match mission.case().close() {
        _ if mission.status() == Status::Running && mission.open_attention().next().is_some() => {
            NEEDS_ATTENTION
        }
        Err(unsealed) => exit::of(unsealed.outcome()),
        Ok(_) => exit::INCONCLUSIVE,
    }
}

fn abort(kept: Kept) -> Result<Kept> {
    let status = kept.store.update(|mission| {
        mission.abort();
        Ok(mission.status())
    })?;
    if status == Status::Closed {
        bail!(
            "{0} has closed; `stockade discard {0}` throws its changes away",
            kept.id
        );
    }
    ending::sign(&kept)?;
    Ok(kept)
}

impl Decide {
    fn run(&self) -> Result<Kept> {
        let for_retry = !self.task.is_empty() || self.note.is_some();
        if (for_retry && self.answer != Answer::Retry)
            || (self.file.is_some() && self.answer != Answer::Patch)
        {
            bail!(Usage(
                "--task and --note go with retry, and --file with patch".into()
            ));
        }
        if self.answer == Answer::Abort && self.item.is_some() {
            bail!(Usage("abort gives up the whole mission, so it takes no item; a patch can cancel one task".into()));
        }
        let kept = self.which.find()?;
        let note = self.note.clone().unwrap_or_default();
        let (decision, text) = match &self.file {
            _ if self.answer == Answer::Abort => return abort(kept),
            Some(file) => {
                let source = Source::read(file).map_err(usage)?;
                (
                    Decision::Patch(Patch::parse(source.clone()).map_err(usage)?),
                    source.text().to_owned(),
                )
            }
            None => (Decision::retry(self.task.clone(), &note), note),
        };
        kept.crew(&kept.store.read()?)?
            .refuse_secret("the decision", &text)?;
        kept.store
            .update(|mission| mission.decide(self.item, &decision))
            .map_err(usage)?;
        Ok(kept)
    }
}
