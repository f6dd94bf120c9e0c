//! The agent's turn: its sandbox, its verdict endpoint and the conversation.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use stockade_acp::permission::Log;
use stockade_acp::schema::StopReason;
use stockade_acp::{Client, Error, Limits, StderrTail};
use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};
use stockade_sandbox::{Child, Exit, Policy, Report, Sandbox, Stdio};
use stockade_verdict::mcp::{Endpoint, SERVER_NAME, SUBMIT_VERDICT};
use stockade_verdict::{Fault, FaultKind, Node, NodeRecord};

use super::preflight::Job;
use super::show::{self, Transcript};
use super::{checks, permissions};
use crate::print;

/// How long an agent that hung up gets to exit and to finish its last words.
const PATIENCE: Duration = Duration::from_secs(2);

/// What is known of a turn once its token is dead and all its processes are gone.
pub(super) struct Turn {
    pub(super) record: NodeRecord,
    pub(super) fault: Option<Fault>,
    pub(super) decisions: Log,
    pub(super) report: Report,
}

/// An error means that the agent never started. Whatever goes wrong later is the turn's fault.
pub(super) fn run(job: &Job, permissions: &permissions::Args) -> Result<Turn> {
    let (launch, mut policy, mut limits) = (
        &job.adapter.launch,
        job.adapter.policy.clone(),
        Limits::default(),
    );
    limits.turn = *policy.limits.timeout.get_or_insert(limits.turn);
    let sandbox = start(job, &policy)?;
    if !launch.home_files().is_empty() {
        launch.write_home(&Root::from_fd(
            sandbox.home_fd()?,
            sandbox.home().context("the sandbox has no home folder")?,
        )?)?;
    }
    let files = workspace_files(&sandbox, &policy)?;
    let folder: std::path::PathBuf = files
        .path()
        .join(&job.settings.folder)
        .components()
        .collect();
    let prompt = prompt(job, &launch.instructions(&files, files.path())?);

    let (cited, from) = (files.clone(), folder.clone());
    let exists = move |path: &str| {
        [&from, cited.path()]
            .iter()
            .any(|base| cited.exists(base.join(path)).unwrap_or(false))
    };
    let node = Node::builder(&job.task).confirm_evidence(exists).start()?;
    let endpoint = Endpoint::new(sandbox.listen(0)?, node.inbox())?;
    let authorization = [("Authorization", format!("Bearer {}", node.token().expose()))];
    let session =
        launch
            .session_config(&folder)
            .mcp_http(SERVER_NAME, endpoint.url(), authorization);
    let _serving = endpoint.spawn()?;

    let permissions = permissions.policy();
    let decisions = permissions.log();
    let transcript = Arc::new(Mutex::new(Transcript::default()));
    let shown = Arc::clone(&transcript);
    let mut client = Client::builder().limits(limits).permissions(permissions);
    client = client.on_update(move |note| {
        shown
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .update(note.update)
    });
    if launch.takes_files() {
        client = client.files(files);
    }

    let mut command = sandbox.command(&launch.command()[0]);
    command
        .args(&launch.command()[1..])
        .envs(job.adapter.environment.iter())
        .current_dir(&folder);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let stderr = StderrTail::drain(child.stderr.take().context("the agent has no stderr")?)?;
    let (from_agent, to_agent) = child
        .stdout
        .take()
        .zip(child.stdin.take())
        .context("the agent has no pipes")?;
    let ended = client
        .connect(from_agent, to_agent)
        .and_then(|client| client.prompt(&client.open_session(&session)?, prompt));

    let record = node.end();
    let exit = end(
        &mut child,
        matches!(ended, Err(Error::Closed | Error::Io(_))),
    )?;
    sandbox.stop();
    transcript
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .end_line();

    let fault = checks::limit_fault(&exit).or_else(|| fault(ended, &exit));
    if let Some(verdict) = &record.verdict {
        show::tail(
            if verdict.done {
                "the agent says that it is done"
            } else {
                "the agent says that it is not done"
            },
            &verdict.report,
        );
    }
    if fault.is_some() {
        show::tail("the agent's stderr", &stderr.finish(PATIENCE));
    }
    Ok(Turn {
        record,
        fault,
        decisions,
        report: sandbox.report().clone(),
    })
}

/// Starts the agent's sandbox and shows its warnings. A preset's pattern that matches nothing is no
/// slip of the operator's, so that one is left out.
fn start(job: &Job, policy: &Policy) -> Result<Sandbox> {
    let sandbox = Sandbox::start_on(policy, &job.settings.host)?;
    let from_preset = |pattern: &String| job.adapter.launch.hidden().contains(pattern);
    for warning in &sandbox.report().warnings {
        if warning.code != "unmatched-pattern" || !warning.subject.as_ref().is_some_and(from_preset)
        {
            print::warning(warning);
        }
    }
    Ok(sandbox)
}

/// The tree that the agent sees, under the same patterns as its sandbox.
fn workspace_files(sandbox: &Sandbox, policy: &Policy) -> Result<Root> {
    let defaults = if policy.default_protections {
        DEFAULT_PROTECTED
    } else {
        &[]
    };
    let patterns = Patterns::builder()
        .hide(&policy.hide)
        .protect(defaults)
        .protect(&policy.protect)
        .unprotect(&policy.unprotect);
    let root = Root::from_fd(
        sandbox.workspace_fd()?,
        sandbox
            .workspace()
            .context("the sandbox has no workspace")?,
    )?;
    let root = root.with_patterns(patterns.build()?);
    Ok(if policy.read_only {
        root.read_only()
    } else {
        root
    })
}

fn prompt(job: &Job, instructions: &str) -> String {
    let checks: String = job
        .task
        .checks()
        .map(|check| format!("\n- {check}"))
        .collect();
    format!(
        "{}{instructions}\n\nAfter your turn these checks run, with no network, and each must succeed:{checks}\n\n\
         Finish by calling the `{SUBMIT_VERDICT}` tool once. Set `done` to false if you could not complete the task.",
        job.prompt
    )
}

/// Ends the agent. One that `hung_up` is probably exiting, and its own status says more than our signal.
fn end(child: &mut Child, hung_up: bool) -> Result<Exit> {
    let since = Instant::now();
    while hung_up && since.elapsed() < PATIENCE && child.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill();
    Ok(child.wait()?)
}

fn fault(ended: Result<StopReason, Error>, exit: &Exit) -> Option<Fault> {
    Some(match ended {
        Ok(StopReason::EndTurn) => return None,
        Ok(StopReason::MaxTokens) => Fault::new(FaultKind::Limit, "the model ran out of tokens"),
        Ok(StopReason::MaxTurnRequests) => Fault::new(
            FaultKind::Limit,
            "the agent made too many requests to its model",
        ),
        Ok(StopReason::Refusal) => Fault::new(FaultKind::Provider, "the model refused to go on"),
        Ok(StopReason::Cancelled) | Err(Error::Cancelled) => {
            Fault::new(FaultKind::Cancelled, "the agent stopped before its end")
        }
        Ok(other) => Fault::new(
            FaultKind::Protocol,
            format!("the agent stopped for the reason {other:?}"),
        ),
        Err(Error::Closed | Error::Io(_)) => {
            Fault::new(FaultKind::Crash, format!("the agent hung up, and {exit}"))
        }
        Err(error @ Error::Timeout { .. }) => Fault::new(FaultKind::Timeout, error.to_string()),
        Err(error @ Error::Limit { .. }) => Fault::new(FaultKind::Limit, error.to_string()),
        Err(error) => Fault::new(FaultKind::Protocol, error.to_string()),
    })
}
