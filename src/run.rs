//! `stockade run`: one command, confined. It starts no runtime, so that a cold start stays cheap.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stockade_sandbox::{ErrorKind, Stdio};

use crate::policy::{Flags, ReportFile, Settings};
use crate::print;

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run one command in a sandbox, and exit with its status
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: Flags,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let settings = Settings::new(&args.policy)?;
    let environment = settings.env.build(&settings.parent)?;
    let report_file = ReportFile::create(&args.policy)?;
    let sandbox = settings.start(&settings.sandbox)?;

    let mut command = sandbox.command(&args.command[0]);
    command
        .args(&args.command[1..])
        .envs(environment.iter())
        .current_dir(&settings.folder);
    let ended = if args.policy.json {
        // Stdout is kept for the one object.
        command
            .stdin(Stdio::inherit())
            .stream(&mut io::stderr(), &mut io::stderr())
    } else {
        command.foreground()
    };
    sandbox.stop();
    report_file.write(sandbox.report())?;

    let (code, exit) = match ended {
        Ok(exit) => {
            if let Some(limit) = exit.limit {
                print::note(format_args!(
                    "the command {exit}; raise --{limit} to give it more"
                ));
            }
            (exit.shell_code(), Some(exit))
        }
        Err(error) => {
            let code = match error.kind() {
                ErrorKind::NotFound => NOT_FOUND,
                ErrorKind::NotExecutable => NOT_EXECUTABLE,
                _ => return Err(error.into()),
            };
            print::error(error);
            (code, None)
        }
    };
    if args.policy.json {
        print::json(&json!({"exit_code": code, "exit": exit, "report": sandbox.report()}))?;
    }
    Ok(code.into())
}
