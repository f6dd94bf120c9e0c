//! The peer of the ACP comparisons: a client built on the official SDK.
//!
//! It starts the agent that its arguments name and has it take one turn. Then it prints the turn's nanoseconds, and
//! how many messages and bytes of text came.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::*;
use agent_client_protocol::{AcpAgent, Agent, Client, Result, on_receive_notification};

static MESSAGES: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

#[tokio::main]
async fn main() -> Result<()> {
    let count = async |note: SessionNotification, _: ConnectionTo<Agent>| {
        if let SessionUpdate::AgentMessageChunk(chunk) = &note.update
            && let ContentBlock::Text(content) = &chunk.content
        {
            MESSAGES.fetch_add(1, Relaxed);
            BYTES.fetch_add(content.text.len(), Relaxed);
        }
        Ok(())
    };
    let turn = async |agent: ConnectionTo<Agent>| {
        let hello = InitializeRequest::new(ProtocolVersion::V1);
        agent.send_request(hello).block_task().await?;
        let session = NewSessionRequest::new("/");
        let session = agent.send_request(session).block_task().await?.session_id;
        let began = Instant::now();
        let prompt = PromptRequest::new(session, vec!["go".into()]);
        agent.send_request(prompt).block_task().await?;
        Ok(began.elapsed())
    };
    let argv: Vec<String> = std::env::args().skip(1).collect();
    let took = Client
        .v1()
        .on_receive_notification(count, on_receive_notification!())
        .connect_with(AcpAgent::from_args(&argv)?, turn)
        .await?;
    let (messages, bytes) = (MESSAGES.load(Relaxed), BYTES.load(Relaxed));
    println!("{} {messages} {bytes}", took.as_nanos());
    Ok(())
}
