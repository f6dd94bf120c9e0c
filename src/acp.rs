//! `stockade acp`: a proxy on stdio, which an editor starts in place of its agent.

use std::io;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stockade_harness::{EditorAgent, Topic};

use crate::exit::{self, Usage};
use crate::flags::{Flags, Offer};
use crate::{console, signals};

/// Stand between an editor and its agent; have the editor start this in the agent's place
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "stockade acp [OPTIONS] <NAME>\n       stockade acp [OPTIONS] -- <ADAPTER>...",
    after_help = "Exits 0 when the editor hangs up, 2 usage, 125 if no agent could start or a sweep failed.",
    mut_arg("permissions", |flag| flag.help("The answer when the agent asks to edit or run something [default: ask, in the editor]")),
    mut_arg("workspace", |flag| flag.help("The folder to work in [default: the git work tree around the editor's folder, else that folder]")),
    mut_arg("home", |flag| flag.help("A folder to keep as the home folder [default: one for each project, in the state folder]")),
    mut_arg("direct", |flag| flag.help("Work in the checkout itself, even if a policy file says `staged`")),
    mut_arg("staged", |flag| flag.hide(true)),
    mut_arg("json", |flag| flag.hide(true))
)]
pub(crate) struct Args {
    /// claude, codex, gemini, opencode, hermes, or one from agents.toml in your config folder
    #[arg(required_unless_present = "adapter")]
    name: Option<String>,
    /// The program and arguments of any other ACP agent
    #[arg(last = true, conflicts_with = "name")]
    adapter: Vec<String>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Offer for Args {
    const TOPICS: &[Topic] = &[Topic::Invocation, Topic::Policy];
    const ALSO: &[&str] = &["direct"];
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    if args.flags.json {
        bail!(Usage(
            "stdout carries the protocol, so there is no --json; use --report FILE".into()
        ));
    }
    let agent = args
        .name
        .map_or(EditorAgent::Command(args.adapter), EditorAgent::Preset);
    // An editor that quits may send a signal rather than hang up, and the sweep must still run.
    signals::cancel_quietly()?;
    let served =
        console::harness(args.flags.config())?.serve_editor(agent, io::stdin(), io::stdout())?;
    Ok(if served { exit::PASSED } else { exit::REFUSED }.into())
}
