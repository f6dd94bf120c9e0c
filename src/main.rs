//! The `stockade` command: flags, terminals and signals over the harness.
//!
//! Each command is a module with its own `Args` and `main`.

#![forbid(unsafe_code)]
#![allow(
    rustdoc::broken_intra_doc_links,
    reason = "comments on arguments are help text, where brackets mark what is optional"
)]

mod acp;
mod agent;
mod completions;
mod console;
mod demo;
mod digest;
mod doctor;
mod exit;
mod explain;
mod flags;
mod foreground;
mod init;
mod keygen;
mod logs;
mod mcp;
mod mission;
mod next;
mod print;
mod review;
mod run;
mod scripted_agent;
mod serve;
mod shell;
mod signals;
mod table;
mod text_prompt;
mod trust;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use stockade_harness::ErrorKind;

/// Run a coding agent you do not trust, and get back a result you can
#[derive(Debug, Parser)]
#[command(name = "stockade", version)]
#[allow(clippy::large_enum_variant, reason = "there is one value, made once")]
enum Command {
    Run(run::Args),
    Agent(agent::Args),
    Acp(acp::Args),
    Mission(mission::Args),
    Mcp(mcp::Args),
    Serve(serve::Args),
    Init(init::Args),
    Trust(trust::Args),
    Keygen(keygen::Args),
    Verify(verify::Args),
    Check(agent::CheckArgs),
    Shell(shell::Args),
    Logs(logs::Args),
    Diff(review::Diff),
    Apply(review::Apply),
    List(review::List),
    Discard(review::Discard),
    Prune(review::Prune),
    Doctor(doctor::Args),
    Explain(explain::Args),
    Digest(digest::Args),
    Completions(completions::Args),
    Demo(demo::Args),
    #[command(hide = true)]
    ScriptedAgent(scripted_agent::Args),
}

/// [`Command`] with `run` alone, and only the flags that were typed. Describing the rest would add a tenth to its time.
#[derive(Parser)]
enum OnlyRun {
    Run(run::Args<true>),
}

impl Command {
    fn main(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::main(args),
            Self::Agent(args) => agent::main(args),
            Self::Acp(args) => acp::main(args),
            Self::Mission(args) => mission::main(args),
            Self::Mcp(args) => mcp::main(args),
            Self::Serve(args) => serve::main(args),
            Self::Init(args) => init::main(args),
            Self::Trust(args) => trust::main(args),
            Self::Keygen(args) => keygen::main(args),
            Self::Verify(args) => verify::main(args),
            Self::Check(args) => agent::check(args),
            Self::Shell(args) => shell::main(args),
            Self::Logs(args) => logs::main(args),
            Self::Diff(args) => args.main(),
            Self::Apply(args) => args.main(),
            Self::List(args) => args.main(),
            Self::Discard(args) => args.main(),
            Self::Prune(args) => args.main(),
            Self::Doctor(args) => doctor::main(args),
            Self::Explain(args) => explain::main(args),
            Self::Digest(args) => digest::main(args),
            Self::Completions(args) => completions::main(args),
            Self::Demo(args) => demo::main(args),
            Self::ScriptedAgent(args) => scripted_agent::main(args),
        }
    }
}

fn main() -> ExitCode {
    let only_run = || OnlyRun::try_parse().ok().map(|OnlyRun::Run(args)| args);
    let ran = match run::Args::without_flags().or_else(only_run) {
        Some(args) => Ok(run::main(args)),
        None => Command::try_parse().map(Command::main),
    };
    match ran {
        Ok(ran) => ran
            .inspect(|_| console::show_denied())
            .unwrap_or_else(|error| {
                let message = format!("{error:#}");
                let kind = error.downcast_ref().map(stockade_harness::Error::kind);
                if kind == Some(ErrorKind::Cancelled) {
                    signals::end_if_deferred(&message);
                }
                print::error(&message);
                fail(
                    &message,
                    kind == Some(ErrorKind::Usage) || error.is::<exit::Usage>(),
                )
            }),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() {
                fail(error.to_string().trim_end(), true)
            } else {
                ExitCode::SUCCESS
            }
        }
    }
}

/// Ends a command that reached no result. It reads the raw arguments, since they may not have parsed.
fn fail(message: &str, usage: bool) -> ExitCode {
    let ours: Vec<_> = std::env::args_os()
        .skip(1)
        .take_while(|word| word != "--")
        .collect();
    // A child of `run` or `shell` may well exit 2 itself, so there every error of ours is a refusal.
    let usage = usage && ours.first().is_none_or(|it| it != "run" && it != "shell");
    if ours.iter().any(|word| word == "--json") {
        let _ = print::json(
            &json!({"error": {"kind": if usage { "usage" } else { "refused" }, "message": message}}),
        );
    }
    ExitCode::from(if usage { exit::USAGE } else { exit::REFUSED })
}
