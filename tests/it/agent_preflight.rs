//! Whatever is missing is reported before anything starts, with the fix.

use std::os::unix::fs::symlink;
use std::process::Command;

use stockade_scripted_agent::Step;

use crate::scripted::adapter;
use crate::support::{Finish, Project};

#[test]
fn a_missing_or_malformed_check_stops_the_agent_from_starting() {
    let project = Project::new();
    let adapter = adapter([Step::write("started", "")]);
    let run = project
        .stockade("agent")
        .args(["--json", "--prompt", "p", "--adapter", &adapter])
        .exits(2);
    assert_eq!(
        run.says("--check 'cargo test'").json()["error"]["kind"],
        "usage"
    );
    for check in ["", "  ", "echo 'unclosed", "true; true", "true > log"] {
        project.agent_with(&adapter, check).exits(2).says("--check");
    }
    let run = project
        .agent_with(&adapter, "no-such-checker --all")
        .exits(125);
    assert_eq!(
        run.says("no-such-checker").says("PATH").json()["error"]["kind"],
        "refused"
    );
    project
        .agent_with(&adapter, "true && false")
        .args(["--check-program", "true"])
        .exits(2)
        .says("not among the allowed");
    project.stockade("list").exits(0).says("no staged work");
}

#[test]
fn a_missing_adapter_or_prompt_is_named() {
    let project = Project::new();
    project
        .agent_with("no-such-adapter --acp", "true")
        .exits(125)
        .says("no-such-adapter");
    project.agent_with("", "true").exits(2).says("--adapter");
    project
        .stockade("agent")
        .args(["--prompt", "p", "--check", "true"])
        .exits(2)
        .says("--adapter");
    project
        .stockade("agent")
        .args(["cluade", "--prompt", "p", "--check", "true"])
        .exits(2)
        .says("claude");
    project
        .stockade("agent")
        .args(["--adapter", "true", "--prompt", " ", "--check", "true"])
        .exits(2)
        .says("--prompt");
}

#[test]
fn the_claude_preset_names_its_missing_adapter_and_key() {
    let project = Project::new();
    let claude = || -> Command {
        let mut command = project.stockade("agent");
        command
            .args(["claude", "--prompt", "p", "--check", "/bin/true"])
            .env("PATH", &project.outside);
        command
    };
    claude()
        .exits(125)
        .says("npm install -g @agentclientprotocol/claude-agent-acp")
        .says("ANTHROPIC_API_KEY");
    symlink("/bin/true", project.outside.join("claude-agent-acp")).unwrap();
    claude().exits(125).says("export").says("ANTHROPIC_API_KEY");
}

#[test]
fn an_agent_that_nobody_could_allow_anything_is_refused_before_its_turn() {
    let project = Project::with_plan(&crate::mission::plan());
    let adapter = adapter([Step::write("started", ""), crate::scripted::verdict(true)]);
    let agent = |flags: &str| {
        let mut command = project.stockade("agent");
        command
            .args([
                "--direct",
                "--prompt=p",
                "--check=true",
                "--adapter",
                &adapter,
            ])
            .args(flags.split_whitespace());
        command
    };
    for flags in ["", "--permissions=ask", "--permission-rule=deny:fetch"] {
        agent(flags).exits(125).says("--permissions allow-all");
        assert_eq!(project.read("started"), None);
    }
    project
        .mission("start ../outside/plan.json")
        .exits(125)
        .says("--permissions allow-all");
    project.stockade("list").exits(0).says("no staged work");
    for flags in ["--permissions=deny", "--permission-rule=allow:edit"] {
        agent(flags).exits(0);
    }
    assert!(project.read("started").is_some());
}
