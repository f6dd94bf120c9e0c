//! `stockade run`: one command, confined. Unless the policy opens a way out, it starts no runtime,
//! so that a cold start stays cheap.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use stockade_envguard::Recheck;
use stockade_sandbox::{ErrorKind, Exit, Report, Sandbox, Stdio};

use crate::agent::permissions::Permits;
use crate::both::both;
use crate::policy::{Connection, Flags, ReportFile, Settings, Traffic, Wiring, redact_error};
use crate::staging::{self, Place};
use crate::{exit, first_run, foreground, print, redacted};

const TIMED_OUT: u8 = 124;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run one command in a sandbox, and exit with its status
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with the command's status, or 124 timed out, 125 refused, 126 not executable, 127 not found."
)]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    staging: staging::Args,
    #[command(flatten)]
    policy: Flags,
}

/// What `--report` holds.
#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    sandbox: &'a Report,
    exit_code: u8,
    exit: Option<&'a Exit>,
    egress: &'a stockade_egress::Report,
    login: Option<Recheck>,
    /// What was staged, or what the sweep found.
    changes: serde_json::Value,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let mut settings = Settings::for_command(&args.policy)?;
    // A command asks no permission, but a policy that names an authorizer means that nothing starts without it.
    let permits = Permits::new(&mut settings)?;
    let mut wiring = Wiring::new(&settings, None)?;
    if let Some(token) = permits.secret() {
        wiring.grants.add(token);
        wiring.redactor = wiring.grants.redactor()?;
    }
    let redactor = wiring.redactor.clone();
    permits
        .require_authorizer()
        .and_then(|()| run(&args, &settings, wiring))
        .map_err(|error| redact_error(&redactor, error))
}

fn run(args: &Args, settings: &Settings, wiring: Wiring) -> Result<ExitCode> {
    let report_file = ReportFile::create(&args.policy)?;
    let (place, sandbox) = match Place::start(&args.staging, settings) {
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error| is_timeout(error, settings)) =>
        {
            print::error("the time was up before the sandbox had started; raise --timeout");
            if args.policy.json {
                print::json(&json!({"exit_code": TIMED_OUT, "exit": null, "report": null}))?;
            }
            return Ok(TIMED_OUT.into());
        }
        started => started?,
    };
    settings.warn_of(&sandbox)?;
    let mut connection = wiring.connect(&sandbox)?;
    first_run::prepare(settings, &sandbox, &mut connection.environment)?;
    let ended = execute(args, settings, &sandbox, &connection);
    sandbox.stop();
    let traffic = connection.finish()?;
    traffic.show();

    let exit_code = match &ended {
        Ok(exit) => exit.shell_code(),
        Err(error) if error.kind() == ErrorKind::NotFound => NOT_FOUND,
        Err(error) if error.kind() == ErrorKind::NotExecutable => NOT_EXECUTABLE,
        Err(error) if is_timeout(error, settings) => TIMED_OUT,
        Err(_) => exit::REFUSED,
    };
    let (report, hints) = (sandbox.report().clone(), sandbox.hints());
    // Letting go of the last mounts waits on the kernel.
    let ((), changes) = both(|| drop(sandbox), || place.finish(&traffic, exit_code == 0));
    let record = traffic.redacted(Record {
        sandbox: &report,
        exit_code,
        exit: ended.as_ref().ok(),
        egress: &traffic.egress,
        login: traffic.login,
        changes: changes?,
    })?;
    report_file.write(&record)?;
    for hint in hints {
        print::note(traffic.redactor.redact_str(&hint.message));
    }
    explain(ended, exit_code, &traffic)?;
    if args.policy.json {
        print::json(&json!({"exit_code": exit_code, "exit": record["exit"], "report": record}))?;
    }
    foreground::pass_on_interrupt();
    Ok(exit_code.into())
}

fn is_timeout(error: &stockade_sandbox::Error, settings: &Settings) -> bool {
    error.kind() == ErrorKind::Ended && settings.sandbox.limits.timeout.is_some()
}

fn execute(
    args: &Args,
    settings: &Settings,
    sandbox: &Sandbox,
    connection: &Connection,
) -> stockade_sandbox::Result<Exit> {
    let mut command = sandbox.command(&args.command[0]);
    command
        .args(&args.command[1..])
        .envs(connection.environment.iter())
        .current_dir(&settings.folder);
    if connection.has_secrets() {
        redacted::output(&mut command, &connection.redactor);
    }
    if args.policy.json {
        // Stdout is kept for the one object.
        command
            .stdin(Stdio::inherit())
            .stream(&mut io::stderr(), &mut io::stderr())
    } else {
        foreground::run(&command)
    }
}

/// Says what the sandbox had to do with how the command ended, and which flag changes that.
fn explain(ended: stockade_sandbox::Result<Exit>, exit_code: u8, traffic: &Traffic) -> Result<()> {
    match ended {
        Ok(exit) => {
            if let Some(limit) = exit.limit {
                print::note(format_args!(
                    "the command {exit}; raise --{limit} to give it more"
                ));
            }
            if exit.needs_nesting {
                print::note(
                    "the command seems to build a sandbox of its own; --nested allows that",
                );
            }
        }
        Err(error) if exit_code == exit::REFUSED => return Err(error.into()),
        Err(error) => print::error(traffic.redactor.redact_str(&error.to_string())),
    }
    Ok(())
}
