//! Updates through a pipe, beside the official Rust SDK. Both clients have the same agent.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use stockade_acp::{Client, SessionConfig, message_text};

use super::{Growth, Row};
use crate::measure::{Bench, Figures, Turn, printed, sibling};

const LINE: &str = "    let name = format!(\"{first} {last}\"); // a line of some code\n";

/// Messages, and the bytes of text in them all.
type Received = (usize, usize);

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, measure| {
        Row::new(name, work, "The official SDK", measure)
            .needs("sdk-client")
            .grows(Growth::FlatMemory("Updates"))
    };
    vec![
        row("acp-small", "100,000 ACP updates of 64 bytes", |bench| {
            race(bench, 100_000, 64)
        })
        .at_most(0.5),
        row("acp-large", "200 ACP updates of 1 MiB", |bench| {
            race(bench, 200, 1 << 20)
        })
        .at_most(1.0),
    ]
}

fn race(bench: &Bench, usual_messages: usize, bytes: usize) -> Result<Figures> {
    let messages = bench.sized(usual_messages);
    let mut agent = Command::new(std::env::current_exe()?);
    agent.args(["agent", &messages.to_string(), &bytes.to_string()]);
    let mut sdk = Command::new(sibling("sdk-client")?);
    sdk.arg(agent.get_program()).args(agent.get_args());
    bench.race(
        15,
        &(messages, messages * bytes),
        || ours(&mut agent),
        || peer(&mut sdk),
    )
}

fn ours(agent: &mut Command) -> Result<Turn<Received>> {
    let mut child = agent.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let received = Arc::new(Mutex::new((0, 0)));
    let counted = received.clone();
    let client = Client::builder()
        .on_update(move |note| {
            if let (Some(text), Ok(mut counted)) = (message_text(&note.update), counted.lock()) {
                *counted = (counted.0 + 1, counted.1 + text.len());
            }
        })
        .connect(
            child.stdout.take().context("no output")?,
            child.stdin.take().context("no input")?,
        )?;
    let session = client.open_session(&SessionConfig::new("/"))?;
    let turn = Turn::time(|| Ok(client.prompt(&session, "go")?))?
        .then(|_| Ok(*received.lock().expect("counting does not panic")));
    client.close();
    child.wait()?;
    turn
}

fn peer(sdk: &mut Command) -> Result<Turn<Received>> {
    let text = printed(sdk)?;
    let numbers: Result<Vec<usize>, _> = text.split_whitespace().map(str::parse).collect();
    let Ok(&[nanoseconds, messages, bytes]) = numbers.as_deref() else {
        bail!("it printed {text:?}");
    };
    Ok(Turn {
        took: Duration::from_nanos(nanoseconds as u64),
        work: (messages, bytes),
    })
}

/// Answers a prompt with frames that it built beforehand, so that the client is what is timed.
pub(crate) fn agent(messages: usize, bytes: usize) -> Result<()> {
    let text: String = LINE.chars().cycle().take(bytes).collect();
    let content = json!({ "type": "text", "text": text });
    let update = json!({ "sessionUpdate": "agent_message_chunk", "content": content });
    let params = json!({ "sessionId": "only", "update": update });
    let frame = json!({ "jsonrpc": "2.0", "method": "session/update", "params": params });
    let frame = format!("{frame}\n");
    let at_once = (1_usize << 20).div_ceil(frame.len());
    let batch = frame.repeat(at_once);

    let mut output = std::io::stdout().lock();
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match request["method"].as_str() {
            Some("initialize") => json!({ "protocolVersion": 1 }),
            Some("session/new") => json!({ "sessionId": "only" }),
            Some("session/prompt") => {
                for sent in (0..messages).step_by(at_once) {
                    let length = at_once.min(messages - sent) * frame.len();
                    output.write_all(&batch.as_bytes()[..length])?;
                }
                json!({ "stopReason": "end_turn" })
            }
            _ => bail!("the agent has no answer to {request}"),
        };
        let answer = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
        writeln!(output, "{answer}")?;
    }
    Ok(())
}
