//! `stockade agent` and `stockade check`: one agent, one task, one checked outcome.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use stockade_harness::{Config, Summary, Task, Topic};

use crate::exit::{self, Usage};
use crate::flags::{self, Flags, Offer};
use crate::{console, next, print};

const MAX_PROMPT: usize = 1 << 20;
const EXITS: &str = "Exits 0 passed, 1 failed, 2 usage, 3 inconclusive, 125 refused.";

/// Give an agent one task, and let your checks decide whether it passed
#[derive(Debug, clap::Args)]
#[command(after_help = EXITS)]
pub(crate) struct Args {
    /// claude, codex, gemini, opencode, hermes, or one from agents.toml in your config folder [default: the one that your settings name]
    agent: Option<String>,
    /// The task, in quotes
    #[arg(conflicts_with_all = ["prompt", "prompt_file"])]
    task: Option<String>,
    /// The task; with --continue, what more to tell the agent
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the task from a file, or with - from stdin
    #[arg(long, value_name = "FILE", conflicts_with = "prompt", value_parser = flags::path(), value_hint = clap::ValueHint::FilePath)]
    prompt_file: Option<PathBuf>,
    /// Take another turn on staged work, with its policy and checks [default: this workspace's latest]
    #[arg(long = "continue", value_name = "ID")]
    resume: Option<Option<String>>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Offer for Args {
    const TOPICS: &[Topic] = &[
        Topic::Task,
        Topic::Invocation,
        Topic::Policy,
        Topic::Staging,
        Topic::Receipt,
    ];
    const EXCEPT: &[&str] = &["agent"];
}

/// Run the checks of staged work again, with no agent
#[derive(Debug, clap::Args)]
#[command(
    after_help = EXITS,
    mut_arg("check", |flag| flag.help("One more check, from now on")),
    mut_arg("timeout", |flag| flag.help("A new deadline for each check, such as 90s or 10m"))
)]
pub(crate) struct CheckArgs {
    /// The work's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Offer for CheckArgs {
    const TOPICS: &[Topic] = &[Topic::Receipt];
    const ALSO: &[&str] = &[
        "check",
        "drop-check",
        "check-report",
        "accept-test",
        "by-exit-status",
        "profile",
        "image",
        "image-size",
        "rootfs",
        "allow-runner-edits",
        "timeout",
        "report",
        "out",
    ];
}

pub(crate) fn main(mut args: Args) -> Result<ExitCode> {
    // No name and no id has a space, so such words are the task.
    let is_task = |words: &mut String| words.trim().contains(char::is_whitespace);
    if args.task.is_none() && args.prompt.is_none() && args.prompt_file.is_none() {
        let id = args.resume.as_mut();
        args.task = (args.agent.take_if(is_task)).or_else(|| id?.take_if(is_task));
    }
    let harness = console::harness(Config::default())?;
    let prompt = args.prompt()?;
    let flags = &args.flags;
    let has_prompt = prompt.is_some();
    let task = args.agent.iter().fold(flags.task(prompt), Task::agent);
    let mut work = match &args.resume {
        Some(id) => harness.resume(id.as_deref(), task)?,
        None if !has_prompt => {
            let taken = args
                .agent
                .map(|word| format!("`{word}` is taken for the agent's name; "));
            bail!(Usage(
                taken.unwrap_or_default()
                    + "say what the agent should do, in quotes after its name, or with --prompt or --prompt-file"
            ))
        }
        None => harness.stage(task.with_an_agent())?,
    };
    let ended = work.turn();
    if ended.is_err() && work.has_staged_turn() {
        let purpose = "the work is kept; give it an outcome once the error below is mended";
        next::show([(format!("stockade check {}", work.id()), purpose)]);
    }
    drop(work);
    end(&*ended?, flags.json)
}

pub(crate) fn check(CheckArgs { id, flags }: CheckArgs) -> Result<ExitCode> {
    let outcome = console::harness(Config::default())?
        .resume(id.as_deref(), flags.task(None))?
        .check()?;
    end(&outcome, flags.json)
}

fn end(summary: &Summary, json: bool) -> Result<ExitCode> {
    if !summary.rivals.is_empty() {
        let rivals = summary.rivals.iter();
        print::list(
            "also tried, and kept",
            rivals.map(|it| format!("{} {}", it.id, it.outcome)),
        );
    }
    console::show_outcome(summary.outcome, &summary.reasons);
    next::show(next::after_task(summary));
    if json {
        print::json(summary)?;
    }
    Ok(exit::of(summary.outcome).into())
}

impl Args {
    fn prompt(&self) -> Result<Option<String>> {
        let (flag, prompt) = match (&self.prompt, &self.prompt_file) {
            (Some(text), _) => ("--prompt", text.clone()),
            (_, Some(path)) => {
                let unread = || Usage(format!("cannot read --prompt-file {}", path.display()));
                ("--prompt-file", read_prompt(path).with_context(unread)?)
            }
            _ => match &self.task {
                Some(text) => ("the task", text.clone()),
                None => return Ok(None),
            },
        };
        if prompt.trim().is_empty() {
            bail!(Usage(format!(
                "{flag} is empty; say what the agent should do"
            )));
        }
        Ok(Some(prompt))
    }
}

fn read_prompt(path: &Path) -> Result<String> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    match stockade_text::read(source, MAX_PROMPT) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            bail!("it is larger than 1 MiB; put the bulk in the workspace, and name it in the task")
        }
        text => Ok(text?),
    }
}
