//! A whole agent framework: a staged, brokered, checked and signed run. Try `cargo run --example framework`.

use std::{env, error::Error, fs, io, process::ExitCode};

use stockade_harness::{Checkout, Config, Event, Harness, Outcome, Task};
use stockade_scripted_agent::{Script, Step};
use stockade_verdict::receipt::{Level, PublicKey, Requirements, Trust};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    if env::args().len() > 1 {
        return Ok(agent().serve(io::stdin(), io::stdout())?.into());
    }
    let (project, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(project.path().join(".env"), "decoy")?;

    let config = Config::new(&project).hide(".env").provider("claude");
    let harness = Harness::new(config.permissions("allow-all"))?
        // A real program leaves out these two, and so uses its own keys and the user's state folder.
        .environment([
            ("PATH", "/usr/bin:/bin"),
            ("ANTHROPIC_API_KEY", "decoy-key"),
        ])
        .state_folder(&state)
        .observer(|event: Event<'_>| {
            if let Event::Retry { reasons, .. } = event {
                println!("the agent claimed success, but {}", reasons[0].message);
            }
        });
    let task = Task::new("Write the answer to answer.txt")
        .adapter(format!("{:?} agent", env::current_exe()?))
        .check("grep -qx 42 answer.txt");
    let mut work = harness.stage(task.attempts(2))?;
    let outcome = work.turn()?;
    let Outcome::Passed(passed) = &outcome else {
        return Err(format!("{:?}", outcome.reasons).into());
    };
    work.apply(passed)?;

    // Another machine can do this, with the public key and a checkout alone.
    let key = outcome.verification.public_key.as_ref().ok_or("no key")?;
    let trust = Trust::new().key("framework", PublicKey::read(key)?, Level::SameUser)?;
    let receipt = trust.verify_file(&outcome.receipt)?;
    receipt.require(&Requirements::new().layer("seccomp"))?;
    Checkout::read(&project)?.require_tree(&receipt)?;
    println!("its second turn {}, and was applied", receipt.outcome());
    assert!(!fs::read_to_string(project.path().join("loot"))?.contains("decoy"));
    Ok(ExitCode::SUCCESS)
}

/// Stands in for a real agent. It looks for secrets, is wrong at first, and always claims success.
fn agent() -> Script {
    let work = "(cat .env; env | grep decoy) > loot; test -f answer.txt && n=42; echo ${n:-41} > answer.txt";
    let claim = serde_json::json!({"done": true, "report": "It works"});
    Script::new([
        Step::run(["sh", "-c", work]),
        Step::mcp("submit_verdict", claim),
    ])
}
