//! `stockade run`: one command, confined.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stockade_harness::{ErrorKind, Topic};
use stockade_sandbox::Stdio;

use crate::flags::{Flags, Offer};
use crate::{console, foreground, next, print};

const TIMED_OUT: u8 = 124;

/// Run one command in a sandbox, and exit with its status
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with the command's status, or 124 timed out, 125 refused, 126 not executable, 127 not found."
)]
pub(crate) struct Args<const ONLY_TYPED: bool = false> {
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl<const ONLY_TYPED: bool> Offer for Args<ONLY_TYPED> {
    const ONLY_TYPED: bool = ONLY_TYPED;
    const TOPICS: &[Topic] = &[Topic::Invocation, Topic::Policy, Topic::Staging];
}

impl Args<true> {
    /// The arguments of `run -- CMD...`, which need no parser.
    pub(crate) fn without_flags() -> Option<Self> {
        let mut words = std::env::args_os().skip(1);
        let has_none = words.next()? == "run" && words.next()? == "--" && words.len() > 0;
        has_none.then(|| Self {
            command: words.collect(),
            flags: Flags::none(),
        })
    }
}

pub(crate) fn main<const ONLY_TYPED: bool>(args: Args<ONLY_TYPED>) -> Result<ExitCode> {
    let (words, flags) = (args.command, args.flags);
    let session = match console::for_command(flags.config(), !flags.json)?
        .without_default_limits()
        .open()
    {
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            print::error(error);
            if flags.json {
                print::json(&json!({"exit_code": TIMED_OUT, "exit": null, "report": null}))?;
            }
            return Ok(TIMED_OUT.into());
        }
        opened => opened?,
    };
    let mut command = session.command(&words[0]);
    command.args(&words[1..]);
    let exit = if flags.json {
        // Stdout is kept for the one object.
        command
            .stdin(Stdio::inherit())
            .stream(&mut io::stderr(), &mut io::stderr())
    } else {
        foreground::run(&command)
    };
    drop(command);
    let ended = session.end_after(exit)?;
    if let Some((id, passed)) = &ended.staged {
        match next::review(id, *passed) {
            [.., discard] if ended.unchanged => next::show([discard]),
            all => next::show(all),
        }
    }
    if flags.json {
        print::json(
            &json!({"exit_code": ended.exit_code, "exit": ended.report["exit"], "report": ended.report}),
        )?;
    }
    foreground::pass_on_interrupt();
    Ok(ended.exit_code.into())
}
