//! Runs one turn with an agent, and denies all that it asks for.
//!
//! This crate confines nothing, so name a command that starts the agent in a sandbox.

use std::process::{Command, Stdio};

use stockade_acp::permission::{Mode, Policy};
use stockade_acp::schema::SessionUpdate;
use stockade_acp::{Client, SessionConfig, message_text, safe_line, safe_text};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [prompt, program, arguments @ ..] = &words[..] else {
        return Err("usage: turn PROMPT PROGRAM [ARGUMENT]...".into());
    };
    let mut agent = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let pipes = agent.stdout.take().zip(agent.stdin.take());
    let (from_agent, to_agent) = pipes.ok_or("the agent has no pipes")?;

    let policy = Policy::new(Mode::Deny);
    let decisions = policy.log();
    let config = SessionConfig::new(std::env::current_dir()?);
    let ended = Client::builder()
        .permissions(policy)
        .on_update(|note| match &note.update {
            SessionUpdate::ToolCall(call) => println!("[{}]", safe_line(&call.title)),
            other => print!("{}", safe_text(message_text(other).unwrap_or_default())),
        })
        .connect(from_agent, to_agent)
        .and_then(|client| client.prompt(&client.open_session(&config)?, prompt));
    agent.kill()?;
    agent.wait()?;
    println!("\n{:?}, {} denied", ended?, decisions.denied());
    Ok(())
}
