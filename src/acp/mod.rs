//! `stockade acp`: a proxy on stdio, which an editor starts in place of its agent.

mod launcher;
mod project;

use std::io;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use stockade_acp::Canceller;
use stockade_acp_proxy::Proxy;
use stockade_agents::Preset;

use self::launcher::Sandboxes;
use crate::agent::adapter::{Agent, full_path};
use crate::exit::{self, Usage};
use crate::policy::{Flags, ReportFile, Settings};
use crate::print;

/// Stand between an editor and its agent; have the editor start this in the agent's place
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "stockade acp [OPTIONS] <NAME>\n       stockade acp [OPTIONS] -- <ADAPTER>...",
    after_help = "Exits 0 when the editor hangs up, 2 usage, 125 if no agent could start or a sweep failed.",
    mut_arg("permissions", |flag| flag.help("The answer when the agent asks to edit or run something [default: ask, in the editor]")),
    mut_arg("workspace", |flag| flag.help("The folder to work in [default: the git work tree around the editor's folder, else that folder]")),
    mut_arg("home", |flag| flag.help("A folder to keep as the home folder [default: one for each project, in the state folder]")),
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
    /// Work in the checkout itself, even if a policy file says `staged`
    #[arg(long, conflicts_with = "staged")]
    direct: bool,
    #[command(flatten)]
    policy: Flags,
}

impl Args {
    fn agent(&self, settings: &Settings) -> Result<Agent> {
        if settings.keys.staged == Some(true) && !self.direct {
            bail!(Usage(
                "an editor shows the checkout itself, so its agent cannot be staged; add --direct, or use `stockade agent`".into()
            ));
        }
        let mut agent = match &self.name {
            Some(name) => Agent::named(name, settings)?,
            None => {
                // The agent starts in a workspace, and a path is meant from where we did.
                let words = self.adapter.iter().enumerate().map(|(index, word)| {
                    full_path(word, index == 0, settings).unwrap_or_else(|| word.clone())
                });
                Agent::new(Preset::adapter(words), settings)
            }
        };
        agent.verdict_tool = false;
        Ok(agent)
    }
}

/// What has happened so far, which `--report` holds. It is redacted.
#[derive(Default, Serialize)]
struct Record {
    agents: Vec<Value>,
    sweeps: Vec<Value>,
    #[serde(skip)]
    broke: bool,
}

impl Record {
    /// Shows an error that came after an agent's end, when no editor waits for it.
    fn broke(&mut self, error: &anyhow::Error) {
        print::error(format_args!("{error:#}"));
        self.broke = true;
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    if args.policy.json {
        bail!(Usage(
            "stdout carries the protocol, so there is no --json; use --report FILE".into()
        ));
    }
    let report_file = ReportFile::create(&args.policy)?;
    let record = Arc::<Mutex<Record>>::default();
    let sandboxes = Sandboxes::new(args, record.clone())?;
    let starts = sandboxes.starts.clone();
    let proxy = Proxy::new(sandboxes).canceller(&on_signal()?);
    let served = proxy.serve(io::stdin(), io::stdout());

    let record = lock(&record);
    report_file.write(&*record)?;
    served.context("the connection to the editor broke")?;
    let failed = record.broke || starts.failed();
    Ok(if failed {
        exit::REFUSED.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// An editor that quits may send a signal rather than hang up, and the sweep must still run.
fn on_signal() -> Result<Canceller> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM]).context("cannot catch signals")?;
    let canceller = Canceller::new();
    let signalled = canceller.clone();
    let listen = move || signals.forever().for_each(|_| signalled.cancel());
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(listen)?;
    Ok(canceller)
}
