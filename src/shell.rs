//! `stockade shell`: the operator in staged work.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use stockade_harness::{Config, Session};
use stockade_sandbox::{ErrorKind, Exit};

use crate::{console, foreground, next, print};

/// Open staged work in its sandbox, to look around or to change it by hand
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with the command's status, or 125 refused, 126 not executable, 127 not found."
)]
pub(crate) struct Args {
    /// The work's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Let your word replace the agent's last turn, if that gave up or broke off; the checks still decide
    #[arg(long)]
    take_over: bool,
    /// The program and its arguments [default: your shell]
    #[arg(value_name = "CMD", last = true, value_hint = clap::ValueHint::CommandName)]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let harness = console::for_command(Config::default(), true)?;
    let visited = harness.visit(args.id.as_deref(), args.take_over, |session| {
        match &*args.command {
            [program, rest @ ..] => foreground::run(session.command(program).args(rest)),
            [] => shell(session),
        }
    })?;
    let id = &visited.id;
    if visited.needs_checks {
        let flag = if visited.has_checks {
            ""
        } else {
            " --check CMD"
        };
        next::show([match visited.is_mission {
            true => (
                format!("stockade mission advance {id}"),
                "have the work judged as it is now",
            ),
            false => (
                format!("stockade check {id}{flag}"),
                "judge the work as it is now",
            ),
        }]);
    }
    let code = match visited.result {
        Ok(exit) => exit.shell_code(),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotExecutable) => {
            print::error(&error);
            126 + u8::from(error.kind() == ErrorKind::NotFound)
        }
        Err(error) => return Err(error.into()),
    };
    foreground::pass_on_interrupt();
    Ok(code.into())
}

/// The user's own shell, if the sandbox has it.
fn shell(session: &Session) -> stockade_sandbox::Result<Exit> {
    let own = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    match own.map(|shell| foreground::run(&session.command(shell))) {
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => {}
        Some(ended) => return ended,
        None => {}
    }
    foreground::run(&session.command("sh"))
}
