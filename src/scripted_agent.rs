//! `stockade scripted-agent`: the adapter that the demo and the tests run inside a sandbox.

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};
use stockade_scripted_agent::Script;

/// Play an ACP agent on stdio, from a script
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The script, as JSON text
    script: String,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let script: Script = serde_json::from_str(&args.script).context("the script is not valid")?;
    Ok(script.serve(io::stdin(), io::stdout())?.into())
}
