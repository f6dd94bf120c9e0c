//! `stockade agent`: one agent, one task, one checked outcome.

mod adapter;
mod checks;
mod permissions;
mod preflight;
mod show;
mod turn;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use stockade_sandbox::Report;
use stockade_verdict::{Attempt, Outcome, Reason, close};

use self::checks::Checked;
use self::preflight::Job;
use crate::policy::{Flags, ReportFile};
use crate::{exit, print};

/// Give an agent one task, and let your checks decide whether it passed
#[derive(Debug, clap::Args)]
#[command(after_help = "Exits 0 passed, 1 failed, 2 usage, 3 inconclusive, 125 refused.")]
pub(crate) struct Args {
    #[command(flatten)]
    adapter: adapter::Args,
    /// The task
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// A command that must succeed afterwards, in a fresh sandbox with no network; at least one
    #[arg(long = "check", value_name = "CMD")]
    checks: Vec<String>,
    #[command(flatten)]
    permissions: permissions::Args,
    #[command(flatten)]
    policy: Flags,
}

/// The object that `--json` prints.
#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    id: String,
    pub(crate) outcome: Outcome,
    reasons: Vec<Reason>,
    receipt: Option<PathBuf>,
}

/// What `--report` holds: the agent's sandbox, then each check's.
#[derive(Serialize)]
struct Enforced<'a> {
    #[serde(flatten)]
    agent: &'a Report,
    checks: &'a [Checked],
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let summary = attempt(&args)?;
    if args.policy.json {
        print::json(&summary)?;
    }
    Ok(exit::of(summary.outcome).into())
}

/// Runs the turn and the checks, and shows the outcome.
pub(crate) fn attempt(args: &Args) -> Result<Summary> {
    let job = Job::prepare(args)?;
    let id = format!("{:016x}", getrandom::u64()?);
    let report_file = ReportFile::create(&args.policy)?;

    let turn = turn::run(&job, &args.permissions)?;
    // What a faulted turn left behind proves nothing either way.
    let checked = if turn.fault.is_none() {
        checks::run(&job)
    } else {
        Vec::new()
    };
    report_file.write(Enforced {
        agent: &turn.report,
        checks: &checked,
    })?;

    let attempt = turn
        .fault
        .into_iter()
        .fold(Attempt::new(turn.record), Attempt::fault);
    let attempt = checked.into_iter().fold(attempt, |attempt, check| {
        attempt.check(check.name, check.status)
    });
    let (outcome, reasons) = match close(&job.task, &attempt) {
        Ok(_sealed) => (Outcome::Passed, Vec::new()),
        Err(unsealed) => (unsealed.outcome(), unsealed.reasons().to_vec()),
    };
    let summary = Summary {
        id,
        outcome,
        reasons,
        receipt: None,
    };
    show::outcome(&summary);
    permissions::explain_denials(&turn.decisions);
    Ok(summary)
}
