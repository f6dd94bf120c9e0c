//! The operator's checks, each in a fresh sandbox with no network and no credential.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::Serialize;
use stockade_acp::StderrTail;
use stockade_sandbox::{Command, Exit, Limit, Network, Pipeline, Policy, Report, Sandbox};
use stockade_verdict::{CheckStatus, Fault, FaultKind};

use super::preflight::Job;
use super::show;
use crate::print;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// One check's result, and what its sandbox enforced if that started.
#[derive(Debug, Serialize)]
pub(super) struct Checked {
    pub(super) name: String,
    pub(super) status: CheckStatus,
    sandbox: Option<Report>,
}

/// Runs every check, even after one fails, so that the outcome has every reason.
pub(super) fn run(job: &Job) -> Vec<Checked> {
    let policy = isolated(&job.settings.sandbox);
    job.checks
        .iter()
        .map(|check| run_one(check, &policy, job))
        .collect()
}

/// The operator's policy without its ways out, and without a home that the agent could have prepared.
fn isolated(policy: &Policy) -> Policy {
    let mut policy = policy.clone();
    policy.network = Network::None;
    policy.forward.clear();
    policy.publish.clear();
    policy.socket.clear();
    policy.home = None;
    policy.limits.timeout.get_or_insert(DEFAULT_TIMEOUT);
    policy
}

fn run_one(check: &Pipeline, policy: &Policy, job: &Job) -> Checked {
    print::note(format_args!("checking `{check}`"));
    let (mut output, mut report) = (StderrTail::default(), None);
    let prepare = |command: &mut Command| {
        _ = command
            .envs(job.check_environment.iter())
            .current_dir(&job.settings.folder)
    };
    let ran = Sandbox::start_on(policy, &job.settings.host).and_then(|sandbox| {
        report = Some(sandbox.report().clone());
        check.run(&sandbox, None, prepare, &mut output)
    });
    let output = output.text();
    let status = match ran {
        Ok(ran) => status(&ran.decisive().1, &output),
        Err(error) => CheckStatus::Faulted(Fault::new(FaultKind::NotStarted, error.to_string())),
    };
    if status != CheckStatus::Passed {
        show::tail("its output ends", &output);
    }
    Checked {
        name: check.to_string(),
        status,
        sandbox: report,
    }
}

fn status(exit: &Exit, output: &str) -> CheckStatus {
    match (limit_fault(exit), exit.code) {
        (Some(fault), _) => CheckStatus::Faulted(fault),
        (None, Some(code)) => {
            CheckStatus::from_exit(ExitStatus::from_raw(code << 8), output.as_bytes())
        }
        (None, None) => CheckStatus::Faulted(Fault::new(FaultKind::Crash, format!("it {exit}"))),
    }
}

/// The fault of a command that hit a limit, whatever its exit code.
pub(super) fn limit_fault(exit: &Exit) -> Option<Fault> {
    exit.limit.map(|limit| {
        let kind = if limit == Limit::Timeout {
            FaultKind::Timeout
        } else {
            FaultKind::Limit
        };
        Fault::new(
            kind,
            format!(
                "it ran for {:.1?}; raise --{limit} to give it more",
                exit.elapsed
            ),
        )
    })
}
