//! One `stockade mission` command, with its progress passed on.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

/// Clients give up on a call that reports nothing for long.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) async fn run(
    command: &str,
    words: &[String],
    input: &str,
    context: RequestContext<RoleServer>,
) -> Result<Value> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let mut child = Command::new(std::env::current_exe()?);
    child
        .args(["mission", command, "--json"])
        .args(words)
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = child
        .kill_on_drop(true)
        .spawn()
        .context("cannot start `stockade mission`")?;
    let (mut stdout, stderr) = child
        .stdout
        .take()
        .zip(child.stderr.take())
        .context("the child has no pipes")?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));

    let progress = async {
        let (mut lines, mut cancelled) = (BufReader::new(stderr).split(b'\n'), false);
        let (mut count, mut message) = (0.0, String::new());
        loop {
            tokio::select! {
                line = lines.next_segment() => match line {
                    Ok(Some(line)) => match String::from_utf8_lossy(&line).strip_prefix("stockade: ") {
                        Some(ours) => message = ours.to_owned(),
                        None => continue,
                    },
                    _ => break,
                },
                () = tokio::time::sleep(HEARTBEAT) => {}
                () = context.ct.cancelled(), if !cancelled => {
                    cancelled = true;
                    // It has not been waited for, so the id is still its own.
                    let _ = pid.map(|pid| kill_process(pid, Signal::TERM));
                }
            }
            if let Some(token) = context.meta.get_progress_token().filter(|_| !cancelled) {
                count += 1.0;
                let _ = context
                    .peer
                    .notify_progress(
                        ProgressNotificationParam::new(token, count).with_message(&message),
                    )
                    .await;
            }
        }
    };
    let mut printed = Vec::new();
    let ((), read) = tokio::join!(progress, stdout.read_to_end(&mut printed));
    read?;
    let status = child.wait().await?;
    let answer: Value = serde_json::from_slice(&printed)
        .with_context(|| format!("`stockade mission {command}` ended with {status}"))?;
    match answer["error"]["message"].as_str() {
        Some(message) => bail!(message.replace("/dev/stdin", "the patch")),
        None => Ok(answer),
    }
}
