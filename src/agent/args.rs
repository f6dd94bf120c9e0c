//! The arguments of `stockade agent` and `stockade check`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueHint;

use super::words::Spelled;
use super::{adapter, check_flags, evidence, setup};
use crate::exit::Usage;
use crate::policy::{Flags, path_value};
use crate::staging;

const MAX_PROMPT: usize = 1 << 20;
const EXITS: &str = "Exits 0 passed, 1 failed, 2 usage, 3 inconclusive, 125 refused.";

pub(crate) type Args = Spelled<Options>;
pub(crate) type CheckArgs = Spelled<CheckOptions>;

/// Give an agent one task, and let your checks decide whether it passed
#[derive(Debug, clap::Args)]
#[command(after_help = EXITS)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(super) adapter: adapter::Args,
    /// The task; with --continue, what more to tell the agent
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the task from a file, or with - from stdin
    #[arg(long, value_name = "FILE", conflicts_with = "prompt", value_parser = path_value(), value_hint = ValueHint::FilePath)]
    prompt_file: Option<PathBuf>,
    /// Take another turn on staged work, with its policy and checks [default: this workspace's latest]
    #[arg(long = "continue", value_name = "ID")]
    pub(super) resume: Option<Option<String>>,
    /// How many turns to take at most, each told why the last did not pass
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) attempts: u32,
    #[command(flatten)]
    pub(super) checks: check_flags::Args,
    #[command(flatten)]
    pub(super) setup: setup::Args,
    #[command(flatten)]
    pub(super) staging: staging::Args,
    #[command(flatten)]
    pub(super) evidence: evidence::Args,
    #[command(flatten)]
    pub(super) policy: Flags,
}

/// Run the checks of staged work again, with no agent
#[derive(Debug, clap::Args)]
#[command(after_help = EXITS)]
pub(crate) struct CheckOptions {
    /// The work's id, or the start of it [default: this workspace's latest]
    pub(super) id: Option<String>,
    /// One more check, from now on
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Let the work pass although it edits what runs the tests
    #[arg(long)]
    allow_runner_edits: bool,
    /// A new deadline for each check, such as 90s or 10m
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// Write what was really enforced to a file, as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    report: Option<PathBuf>,
    /// Print the result as one JSON object, and nothing else, on stdout
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    evidence: evidence::Args,
}

impl Options {
    /// The text of `--prompt` or `--prompt-file`.
    pub(super) fn prompt(&self) -> Result<Option<String>> {
        let read = |path: &Path| {
            read_prompt(path)
                .with_context(|| Usage(format!("cannot read --prompt-file {}", path.display())))
        };
        let prompt = self
            .prompt_file
            .as_deref()
            .map(read)
            .transpose()?
            .or(self.prompt.clone());
        if prompt
            .as_ref()
            .is_some_and(|prompt| prompt.trim().is_empty())
        {
            let flag = if self.prompt.is_some() {
                "--prompt"
            } else {
                "--prompt-file"
            };
            bail!(Usage(format!(
                "{flag} is empty; say what the agent should do"
            )));
        }
        Ok(prompt)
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
