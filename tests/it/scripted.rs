//! `stockade agent` with a scripted agent as its adapter.

use std::process::Command;

use serde_json::json;
use stockade_acp::testing::{Script, Step};

use crate::support::{Project, STOCKADE};

/// The command line of an agent that plays these steps.
pub(crate) fn adapter(steps: impl IntoIterator<Item = Step>) -> String {
    shlex::try_join([
        STOCKADE,
        "scripted-agent",
        &json!(Script::new(steps)).to_string(),
    ])
    .unwrap()
}

pub(crate) fn verdict(done: bool) -> Step {
    Step::mcp(
        "submit_verdict",
        json!({"done": done, "report": "my report"}),
    )
}

pub(crate) fn shell(script: &str) -> Step {
    Step::run(["sh", "-c", script])
}

impl Project {
    pub(crate) fn agent_with(&self, adapter: &str, check: &str) -> Command {
        let mut command = self.stockade("agent");
        command.args([
            "--json",
            "--prompt",
            "Do the task",
            "--adapter",
            adapter,
            "--check",
            check,
        ]);
        command
    }

    pub(crate) fn agent(&self, steps: impl IntoIterator<Item = Step>, check: &str) -> Command {
        self.agent_with(&adapter(steps), check)
    }
}
