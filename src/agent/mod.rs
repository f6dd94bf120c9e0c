//! `stockade agent` and `stockade check`: one agent, one task, one checked outcome.
//!
//! Such a run is a [mission](crate::mission) of one task. [`turn`], [`checks`] and [`setup`] each run
//! on whatever tree they are given, and know nothing of these commands' arguments.

pub(crate) mod adapter;
mod args;
mod check_flags;
pub(crate) mod checks;
pub(crate) mod differential;
pub(crate) mod disk;
mod ending;
pub(crate) mod evidence;
pub(crate) mod home;
pub(crate) mod interrupt;
mod outcome;
pub(crate) mod patterns;
pub(crate) mod permissions;
mod run;
pub(crate) mod setup;
pub(crate) mod show;
pub(crate) mod sight;
pub(crate) mod trace;
pub(crate) mod turn;
pub(crate) mod words;

use std::process::ExitCode;

use anyhow::{Result, anyhow};

pub(crate) use self::args::{Args, CheckArgs};
use self::outcome::Summary;
use self::run::Run;
use crate::{exit, print};

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    end(attempt(&args), args.given.policy.json)
}

pub(crate) fn check(args: CheckArgs) -> Result<ExitCode> {
    end(
        Run::resume(args.given.id.as_deref(), &args.words).and_then(Run::check),
        args.given.json,
    )
}

/// Runs the turns and their checks, and shows the outcome.
fn attempt(args: &Args) -> Result<Summary> {
    let prompt = args.given.prompt()?;
    match &args.given.resume {
        Some(id) => Run::resume(id.as_deref(), &args.words)?.go_on(prompt),
        None => Run::begin(args, prompt)?.start(),
    }
}

fn end(summary: Result<Summary>, json: bool) -> Result<ExitCode> {
    let summary = summary.map_err(|error| {
        let message = format!("{error:#}");
        match print::redacted(&message) {
            clean if clean == message => error,
            clean => anyhow!(clean),
        }
    })?;
    if json {
        print::json(&summary)?;
    }
    Ok(exit::of(summary.outcome).into())
}
