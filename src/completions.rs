//! `stockade completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(
    after_help = "In bash or zsh: source <(stockade completions SHELL). In fish: stockade completions fish | source"
)]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    // The generator panics when a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    let mut command = crate::Command::command();
    clap_complete::generate(args.shell, &mut command, "stockade", &mut script);
    crate::print::out(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
