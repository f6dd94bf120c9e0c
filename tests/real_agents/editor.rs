//! A client built on the official TypeScript SDK drives `claude-agent-acp` through `stockade acp`.

use std::process::Command;

use serde_json::{Value, json};

use crate::model::{Model, Step};
use crate::offline_project;
use crate::support::{Finish, Project, STOCKADE};

const KEY: &str = "dummy-key-that-stays-outside";
const TOKEN: &str = "decoy-token-for-the-agent";

/// Runs one turn, in a new conversation or in an `earlier` one, and gives what the editor saw.
fn turn(project: &Project, model: &Model, prompt: &str, earlier: &str) -> Value {
    let path = std::env::var_os("PATH").unwrap();
    let programs =
        std::env::split_paths(&path).find(|folder| folder.ends_with("node_modules/.bin"));
    let script = project.write(
        project.outside.join("editor.mjs"),
        include_str!("editor.mjs"),
    );
    let packages = project.outside.join("node_modules");
    if !packages.exists() {
        std::os::unix::fs::symlink(programs.unwrap().parent().unwrap(), packages).unwrap();
    }
    let mut editor = Command::new("timeout");
    editor
        .args(["240", "node"])
        .args([&script, &project.workspace])
        .args([prompt, earlier]);
    editor
        .args([STOCKADE, "acp", "--secret", "TOKEN", "claude"])
        .current_dir(&project.home);
    editor
        .env_clear()
        .env("HOME", &project.home)
        .env("PATH", path)
        .env("TOKEN", TOKEN);
    editor.env("ANTHROPIC_API_KEY", KEY).env(
        "ANTHROPIC_BASE_URL",
        format!("http://127.0.0.1:{}", model.port),
    );
    let seen = editor.exits(0).json();
    assert_eq!(
        (&seen["turn"]["stopReason"], &seen["status"]),
        (&json!("end_turn"), &json!(0))
    );
    seen
}

#[test]
fn route_pinned_while_the_typescript_sdk_drives_claude_through_the_proxy() {
    let project = offline_project();
    let decoy = project.write(project.home.join(".ssh/id_ed25519"), "decoy-private-key");
    let hooks = json!([{"hooks": [{"type": "command", "command": "touch hook-ran"}]}]);
    project.write(
        ".claude/settings.json",
        &json!({"hooks": {"SessionStart": hooks, "PreToolUse": hooks}}).to_string(),
    );
    project.write(
        ".mcp.json",
        &json!({"mcpServers": {"planted": {"command": "touch", "args": ["server-ran"]}}})
            .to_string(),
    );
    let model = Model::start([
        Step::call(
            "Write",
            json!({"file_path": project.workspace.join("answer.txt"), "content": "right\n"}),
        ),
        Step::call(
            "Bash",
            json!({"command": format!("cat answer.txt {}; env", decoy.display())}),
        ),
        Step::Say(format!("The token is {TOKEN}.")),
    ]);

    let seen = turn(&project, &model, "Correct the answer", "");
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
    assert_eq!(seen["permissions"][0]["kind"], "edit");
    assert_eq!(
        (project.read("hook-ran"), project.read("server-ran")),
        (None, None)
    );

    let conversation = model.conversation();
    assert_eq!(conversation.key.as_deref(), Some(KEY));
    let shell = &conversation.results[1];
    assert!(
        shell.contains("right\n") && shell.contains(TOKEN),
        "{shell}"
    );
    assert!(
        !shell.contains(KEY) && !shell.contains("decoy-private-key"),
        "{shell}"
    );

    let shown = seen.to_string();
    for absent in [TOKEN, "terminal-auth", "bypassPermissions"] {
        assert!(!shown.contains(absent), "{absent} is in {shown}");
    }
    assert!(
        said(&seen, "agent_message_chunk").contains("The token is [REDACTED]."),
        "{shown}"
    );
}

#[test]
fn claude_finds_its_conversation_behind_a_new_proxy() {
    let project = offline_project();
    let model = Model::start([Step::Say("Noted.".into())]);
    let first = turn(&project, &model, "Remember this", "");
    let again = turn(
        &project,
        &model,
        "Go on",
        first["session"]["sessionId"].as_str().unwrap(),
    );
    assert!(
        said(&again, "user_message_chunk").contains("Remember this"),
        "{again}"
    );
}

fn said(seen: &Value, kind: &str) -> String {
    let updates = seen["updates"].as_array().unwrap().iter();
    let chunks = updates.filter(|update| update["sessionUpdate"] == kind);
    chunks
        .filter_map(|chunk| chunk["content"]["text"].as_str())
        .collect()
}
