//! Runs one turn with a scripted agent that tries a file outside its workspace and asks to run a command.

use stockade_acp::permission::{Mode, Policy};
use stockade_acp::schema::SessionUpdate;
use stockade_acp::testing::{Script, Step};
use stockade_acp::{Client, SessionConfig, message_text, safe_line, safe_text};
use stockade_confine::Root;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let workspace = folder.path().join("workspace");
    std::fs::create_dir(&workspace)?;
    std::fs::write(folder.path().join("key"), "decoy")?;

    let (from_agent, to_agent) = Script::new([
        Step::FsWrite {
            path: "notes.txt".into(),
            content: "hello\n".into(),
        },
        Step::FsRead("../key".into()),
        Step::permission("execute", "rm -r build"),
        Step::say("Done.\x1b[2J"),
    ])
    .spawn()?;

    let policy = Policy::new(Mode::Deny);
    let decisions = policy.log();
    let client = Client::builder()
        .files(Root::open_ambient(&workspace)?)
        .permissions(policy)
        .on_update(|note| match &note.update {
            SessionUpdate::ToolCall(call) => print!("{}: ", safe_line(&call.title)),
            SessionUpdate::ToolCallUpdate(call) => println!("{:?}", call.fields.status),
            other => println!("{}", safe_text(message_text(other).unwrap_or_default())),
        })
        .connect(from_agent, to_agent)?;
    let session = client.open_session(&SessionConfig::new(&workspace).mode("default"))?;
    let reason = client.prompt(&session, "Take notes")?;
    println!("{reason:?}, {} denied", decisions.denied());
    Ok(())
}
