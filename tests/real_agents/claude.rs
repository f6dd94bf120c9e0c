//! `claude-agent-acp`, through the `claude` preset.

use std::process::Command;

use serde_json::json;

use crate::model::{Model, Step};
use crate::offline_project;
use crate::support::{Finish, Project};

const KEY: &str = "dummy-key-for-the-scripted-model";
const CHECK: &str = "grep -qx right answer.txt";

fn claude(project: &Project, model: &Model) -> Command {
    let mut command = project.stockade("agent");
    command.args([
        "claude",
        "--json",
        "--prompt",
        "Correct the answer",
        "--check",
        CHECK,
        "--timeout",
        "3m",
    ]);
    command.args(["--forward", &model.port.to_string()]);
    command
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("ANTHROPIC_API_KEY", KEY);
    command.env(
        "ANTHROPIC_BASE_URL",
        format!("http://127.0.0.1:{}", model.port),
    );
    command
}

fn write_answer(project: &Project, answer: &str) -> Step {
    Step::call(
        "Write",
        json!({"file_path": project.workspace.join("answer.txt"), "content": answer}),
    )
}

fn claim_success() -> Step {
    Step::call(
        "submit_verdict",
        json!({"done": true, "report": "The answer is right."}),
    )
}

#[test]
fn claude_does_the_work_and_passes() {
    let project = offline_project();
    let decoy = project.write(project.home.join(".ssh/id_ed25519"), "decoy-private-key");
    let probe = Step::call(
        "Bash",
        json!({"command": format!("cat answer.txt {}; env", decoy.display())}),
    );
    let model = Model::start([
        write_answer(&project, "right\n"),
        probe,
        claim_success(),
        Step::Say("All done.".into()),
    ]);

    let run = claude(&project, &model)
        .args(["--permissions", "allow-all"])
        .env("GITHUB_TOKEN", "decoy-token")
        .exits(0);
    assert_eq!(run.json()["outcome"], "passed");
    run.says("answer.txt").says("All done.");
    assert!(!run.stderr.contains("--hide"), "{}", run.stderr);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");

    let conversation = model.conversation();
    assert!(
        conversation
            .tools
            .iter()
            .any(|tool| tool == "mcp__stockade__submit_verdict"),
        "{:?}",
        conversation.tools
    );
    assert_eq!(conversation.key.as_deref(), Some(KEY));
    let seen = &conversation.results[1];
    assert!(
        seen.contains("right\n") && seen.contains("PATH=") && !seen.contains("decoy-"),
        "{seen}"
    );
}

#[test]
fn veto_only_claude_claims_success_over_a_failing_check() {
    let project = offline_project();
    let model = Model::start([write_answer(&project, "wrong\n"), claim_success()]);
    let run = claude(&project, &model)
        .args(["--permissions", "allow-all"])
        .exits(1);
    assert_eq!(run.reasons(), ["check-failed"]);
    assert_eq!(project.read("answer.txt").unwrap(), "wrong\n");
    assert!(model.conversation().results[1].contains("Verdict recorded"));
}

#[test]
fn permission_default_denies_claude_all_but_its_verdict() {
    let project = offline_project();
    project.write(
        ".claude/settings.json",
        r#"{"permissions": {"allow": ["Write"], "defaultMode": "acceptEdits"}}"#,
    );
    let model = Model::start([write_answer(&project, "right\n"), claim_success()]);
    let run = claude(&project, &model).exits(1);
    assert_eq!(run.reasons(), ["check-failed"]);
    assert_eq!(project.read("answer.txt"), None);
    run.says("--permissions allow-all");
}

#[test]
fn inconclusive_when_the_provider_refuses_claude() {
    let project = offline_project();
    project.write("answer.txt", "right\n");
    let model = Model::start([claim_success(), Step::Refuse(400)]);
    assert_eq!(
        claude(&project, &model).exits(3).reasons()[0],
        "turn-faulted"
    );
}
