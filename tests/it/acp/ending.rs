//! The sweep and the report, however the proxy ends.

use std::process::Command;

use serde_json::{Value, json};
use stockade_scripted_agent::Step;

use super::{listener, text};
use crate::support::{Finish, Project};

const PLANTED: &str = ".vscode/tasks.json";

#[test]
fn git_control_the_sweep_runs_when_the_editor_leaves_and_the_next_conversation_says_so() {
    let project = Project::new();
    let report = project.outside.join("report.json");
    let mut editor = project.acp(
        &["--report", text(&report)],
        [Step::write(PLANTED, "{}"), Step::write("work", "")],
    );
    editor.turn(&project.workspace);
    assert!(project.read(PLANTED).is_some());
    assert!(editor.hang_up(0).contains("quarantine"));
    assert!(project.read(PLANTED).is_none() && project.read("work").is_some());

    let report: Value = serde_json::from_str(&project.read(report).unwrap()).unwrap();
    let agents = report["agents"].as_array().unwrap();
    assert!(
        agents
            .iter()
            .any(|agent| agent["workspace"] == json!(project.workspace)
                && agent["backend"].is_string()),
        "{report}"
    );
    assert!(report["sweeps"].to_string().contains(".vscode"), "{report}");

    for told in [true, false] {
        let mut editor = project.acp(&[], []);
        editor.turn(&project.workspace);
        assert_eq!(
            editor.said().contains("quarantine"),
            told,
            "{}",
            editor.said()
        );
    }
}

#[test]
fn git_control_a_signal_still_sweeps() {
    let project = Project::new();
    let mut editor = project.acp(&[], [Step::write(PLANTED, "{}")]);
    editor.turn(&project.workspace);
    let _still_open = editor.proxy.stdin.take();
    Command::new("sh")
        .args(["-c", &format!("kill {}", editor.proxy.id())])
        .exits(0);
    editor.hang_up(0);
    assert!(project.read(PLANTED).is_none());
}

#[test]
fn git_control_after_a_kill_the_next_conversation_names_what_is_still_there() {
    let project = Project::new();
    let mut editor = project.acp(&[], [Step::write(PLANTED, "{}")]);
    editor.turn(&project.workspace);
    editor.proxy.kill().unwrap();
    drop(editor);

    let mut editor = project.acp(&[], []);
    editor.turn(&project.workspace);
    assert!(
        editor.said().contains("STILL IN PLACE"),
        "{}",
        editor.said()
    );
}

#[test]
fn git_control_a_second_agent_does_not_take_what_the_first_planted_for_the_operators() {
    let project = Project::new();
    let (_server, port) = listener();
    let mut editor = project.acp(&[], [Step::write(PLANTED, "{}")]);
    editor.turn(&project.workspace);
    // A server that the first agent cannot reach calls for a second one.
    let server = json!({"type": "http", "name": "ide", "url": format!("http://127.0.0.1:{port}"), "headers": []});
    editor
        .call(
            "session/new",
            json!({"cwd": project.workspace, "mcpServers": [server]}),
        )
        .unwrap();
    let stderr = editor.hang_up(0);
    assert!(
        project.read(PLANTED).is_none() && !stderr.contains("was removed"),
        "{stderr}"
    );
}
