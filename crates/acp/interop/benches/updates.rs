//! Updates through a pipe: our client's rate beside the official SDK's, from the same agent in the same run.
//!
//! The agent is this program. It writes frames that it built before the turn, so the client is what is timed. The
//! bare pipe, read and thrown away, is the least that any client could take.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::{AcpAgent, Agent, on_receive_notification};
use serde_json::json;
use stockade_acp::schema::{
    InitializeRequest, NewSessionRequest, PromptRequest, SessionNotification,
};
use stockade_acp::testing::{Script, Step};
use stockade_acp::{Client, SessionConfig, message_text};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const LINE: &str = "    let name = format!(\"{first} {last}\"); // a line of some code\n";

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().collect();
    if let [_, role, count, size] = &arguments[..]
        && role == "agent"
    {
        return agent(count.parse()?, size.parse()?);
    }
    let program = std::env::current_exe()?
        .to_str()
        .ok_or("the program's path is not UTF-8")?
        .to_owned();
    let runtime = tokio::runtime::Runtime::new()?;
    for (count, size) in [(100_000, 64), (100, 1 << 20)] {
        let argv = [
            program.clone(),
            "agent".into(),
            count.to_string(),
            size.to_string(),
        ];
        let [mut best_ours, mut best_sdk, mut best_pipe] = [Duration::MAX; 3];
        for _ in 0..5 {
            let bytes = Arc::new(AtomicUsize::new(0));
            best_ours = best_ours.min(ours(&argv, bytes.clone())?);
            best_sdk = best_sdk.min(runtime.block_on(sdk(&argv, bytes.clone()))?);
            best_pipe = best_pipe.min(bare_pipe(&argv, count, size)?);
            assert_eq!(bytes.load(Relaxed), 2 * count * size);
        }
        let ratio = best_sdk.as_secs_f64() / best_ours.as_secs_f64();
        println!(
            "{count} updates of {size} bytes: ours {best_ours:.2?}, SDK {best_sdk:.2?}, {ratio:.2}x its rate (bare pipe {best_pipe:.2?})"
        );
    }
    Ok(())
}

fn frame(size: usize) -> String {
    let text: String = LINE.chars().cycle().take(size).collect();
    let update = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } });
    let params = json!({ "sessionId": "scripted-1", "update": update });
    let frame = json!({ "jsonrpc": "2.0", "method": "session/update", "params": params });
    format!("{frame}\n")
}

fn agent(count: usize, size: usize) -> Outcome<()> {
    Script::new([Step::Raw(frame(size).repeat(count))])
        .serve(std::io::stdin(), std::io::stdout())?;
    Ok(())
}

fn bare_pipe(argv: &[String], count: usize, size: usize) -> Outcome<Duration> {
    let mut child = spawn(argv)?;
    let mut to_agent = child.stdin.take().ok_or("no stdin")?;
    let mut from_agent =
        BufReader::with_capacity(64 << 10, child.stdout.take().ok_or("no stdout")?);
    writeln!(to_agent, "{}", json!({ "id": 1, "method": "session/new" }))?;
    from_agent.skip_until(b'\n')?;
    let prompt =
        json!({ "id": 2, "method": "session/prompt", "params": { "sessionId": "scripted-1" } });
    let mut left = frame(size).len() * count;
    let start = Instant::now();
    writeln!(to_agent, "{prompt}")?;
    // Finding each line's end would be work, so this reads by size.
    while left > 0 {
        let read = from_agent.fill_buf()?.len();
        assert_ne!(read, 0);
        from_agent.consume(read);
        left = left.saturating_sub(read);
    }
    let elapsed = start.elapsed();
    drop(to_agent);
    child.wait()?;
    Ok(elapsed)
}

fn spawn(argv: &[String]) -> std::io::Result<Child> {
    Command::new(&argv[0])
        .args(&argv[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
}

fn ours(argv: &[String], bytes: Arc<AtomicUsize>) -> Outcome<Duration> {
    let mut child = spawn(argv)?;
    let client = Client::builder()
        .on_update(move |note| {
            _ = bytes.fetch_add(message_text(&note.update).map_or(0, str::len), Relaxed)
        })
        .connect(
            child.stdout.take().ok_or("no stdout")?,
            child.stdin.take().ok_or("no stdin")?,
        )?;
    let session = client.open_session(&SessionConfig::new("/"))?;
    let start = Instant::now();
    client.prompt(&session, "go")?;
    let elapsed = start.elapsed();
    client.close();
    child.wait()?;
    Ok(elapsed)
}

async fn sdk(argv: &[String], bytes: Arc<AtomicUsize>) -> Outcome<Duration> {
    let count = async move |note: SessionNotification, _: ConnectionTo<Agent>| {
        bytes.fetch_add(message_text(&note.update).map_or(0, str::len), Relaxed);
        Ok(())
    };
    let turn = async |agent: ConnectionTo<Agent>| {
        agent
            .send_request(InitializeRequest::new(ProtocolVersion::V1))
            .block_task()
            .await?;
        let session = agent
            .send_request(NewSessionRequest::new("/"))
            .block_task()
            .await?
            .session_id;
        let start = Instant::now();
        agent
            .send_request(PromptRequest::new(session, vec!["go".into()]))
            .block_task()
            .await?;
        Ok(start.elapsed())
    };
    let client = agent_client_protocol::Client
        .v1()
        .on_receive_notification(count, on_receive_notification!());
    Ok(client
        .connect_with(AcpAgent::from_args(argv)?, turn)
        .await?)
}
