//! The same claim of success, decided by a check that passes, fails and crashes.
//!
//! Run it with `cargo run -p stockade-verdict --example checked_outcome`.

use std::error::Error;
use std::process::Command;

use stockade_verdict::{Case, CheckStatus, Digest, Node, Task, Verdict};

fn main() -> Result<(), Box<dyn Error>> {
    for check in ["exit 0", "exit 1", "kill -KILL $$"] {
        let task = Task::new().check(check);
        let node = Node::builder(&task).start()?;
        node.inbox()
            .authorize(node.token().expose())?
            .submit(Verdict::done("it all works"))?;
        let case = Case::single(&task, Digest::of("stands for a tree"), node.end());

        // A check of real work runs the agent's code, so it belongs in a sandbox.
        let status = Command::new("sh").args(["-c", check]).status()?;
        match case.check(check, CheckStatus::from_exit(status)).close() {
            Ok(_sealed) => println!("passed"),
            Err(unsealed) => println!("{unsealed}"),
        }
    }
    Ok(())
}
