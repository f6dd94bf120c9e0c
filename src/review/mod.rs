//! `stockade diff`, `apply`, `list`, `prune` and `discard`.

mod apply;
mod list;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::json;
use stockade_harness::{Config, Harness};

pub(crate) use self::apply::Apply;
pub(crate) use self::list::{List, Prune};
use crate::{console, print};

fn harness() -> Result<Harness> {
    console::harness(Config::default())
}

/// Show staged work, starting with what needs a closer look
#[derive(Debug, clap::Args)]
pub(crate) struct Diff {
    /// The work's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Show one line for each file
    #[arg(long, group = "form")]
    stat: bool,
    /// Print the exact changes, for `git apply`
    #[arg(long, group = "form")]
    patch: bool,
    /// Print one JSON object
    #[arg(long, group = "form")]
    json: bool,
    /// When to use colour
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
}

/// Throw staged work away; its receipts stay
#[derive(Debug, clap::Args)]
pub(crate) struct Discard {
    /// The work's id, or the start of it [default: this workspace's latest]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Discard all that `stockade list` shows, and whatever killed runs left
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub(crate) fn main(self) -> Result<ExitCode> {
        if self.patch {
            if io::stdout().is_terminal() {
                bail!(
                    "a patch holds the agent's exact bytes, which could drive your terminal; send it to a file or a pipe"
                );
            }
            harness()?.write_patch(self.id.as_deref(), io::stdout().lock())?;
            return Ok(ExitCode::SUCCESS);
        }
        let diff = harness()?.diff(self.id.as_deref())?;
        let colour = match self.color {
            clap::ColorChoice::Auto => {
                anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
            }
            choice => choice == clap::ColorChoice::Always,
        };
        match (self.json, self.stat) {
            (true, _) => print::json(&diff)?,
            (_, true) => page(&diff.stat(colour))?,
            _ => page(&diff.unified(colour))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Discard {
    pub(crate) fn main(self) -> Result<ExitCode> {
        let mut discarded = match self.all {
            true => harness()?.discard_all()?,
            false => harness()?.discard(&self.ids)?,
        };
        if let Some(last) = discarded.failures.pop() {
            discarded.failures.iter().for_each(print::error);
            return Err(last.into());
        }
        if self.json {
            print::json(&json!({"discarded": discarded.ids}))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn page(text: &str) -> Result<()> {
    print::clear_status();
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
