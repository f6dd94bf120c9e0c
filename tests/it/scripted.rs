//! `stockade agent` with a scripted agent as its adapter.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use stockade_scripted_agent::{Script, Step};

use crate::support::{Finish, Project, STOCKADE};

/// The command line of an agent that plays these steps.
pub(crate) fn adapter(steps: impl IntoIterator<Item = Step>) -> String {
    playing(&Script::new(steps))
}

pub(crate) fn playing(script: &Script) -> String {
    shlex::try_join([STOCKADE, "scripted-agent", &json!(script).to_string()]).unwrap()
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
            UNATTENDED,
            "--check",
            check,
        ]);
        command
    }

    pub(crate) fn agent(&self, steps: impl IntoIterator<Item = Step>, check: &str) -> Command {
        self.agent_with(&adapter(steps), check)
    }

    /// The same in the checkout itself, where a test can see what the agent did.
    pub(crate) fn direct(&self, steps: impl IntoIterator<Item = Step>, check: &str) -> Command {
        let mut command = self.agent(steps, check);
        command.arg("--direct");
        command
    }

    /// A preset, with a scripted agent installed under the name of its program.
    pub(crate) fn preset(
        &self,
        name: &str,
        program: &str,
        script: &Script,
        check: &str,
    ) -> Command {
        let text = format!("#!/bin/sh\nexec {}\n", playing(script));
        let program = self.write(self.home.join("bin").join(program), &text);
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = self.stockade("agent");
        command.args([
            name,
            "--json",
            "--prompt",
            "Do the task",
            UNATTENDED,
            "--check",
            check,
            "--read",
            STOCKADE,
        ]);
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.home.display()));
        command
    }

    pub(crate) fn claude(&self, steps: impl IntoIterator<Item = Step>, check: &str) -> Command {
        self.preset("claude", "claude-agent-acp", &Script::new(steps), check)
    }

    /// Runs a script in the workspace, outside any sandbox, and gives its output.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.workspace)
            .env_clear();
        command
            .env("HOME", &self.home)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .exits(0)
            .stdout
    }

    /// Makes the workspace a repository, with all that it holds committed.
    pub(crate) fn commit(&self) {
        self.write(
            self.home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.invalid\n",
        );
        self.sh("git init -q . && git add -A && git commit -q --allow-empty -m start");
    }

    /// The files under the scratch home, state included, or in the folder of decoys that hold this text.
    pub(crate) fn holding(&self, text: &str) -> String {
        self.sh(&format!(
            "grep -rlsF -e '{text}' ../home/.local ../outside || true"
        ))
    }

    /// A JSON file in the folder of decoys.
    #[track_caller]
    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(self.outside.join(name)).unwrap()).unwrap()
    }

    /// `stockade verify` on what `--out ../outside` saved.
    pub(crate) fn verify_out(&self) -> Command {
        let mut command = self.stockade("verify");
        command.args([
            "../outside",
            "--key",
            "../home/.local/state/stockade/signing-key.pub",
        ]);
        command
    }

    /// The trace that `--out ../outside` saved.
    #[track_caller]
    pub(crate) fn trace(&self) -> String {
        self.read(self.outside.join("trace.jsonl")).unwrap()
    }
}

/// Lets an agent start without a terminal, allows it nothing of note, and goes with any mode or authorizer.
pub(crate) const UNATTENDED: &str = "--permission-rule=allow:think";
pub(crate) const OUT: [&str; 2] = ["--out", "../outside"];
pub(crate) const REPORT: [&str; 2] = ["--report", "../outside/report.json"];
