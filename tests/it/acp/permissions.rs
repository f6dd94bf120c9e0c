//! An editor cannot have the agent stop asking while the operator's settings depend on its requests.

use serde_json::json;
use stockade_scripted_agent::{Script, Step};

use super::editor::Editor;
use super::program;
use crate::support::{Project, STOCKADE};

#[test]
fn agent_mode_is_pinned_while_the_policy_can_deny() {
    let project = Project::new();
    let mut script = Script::default();
    script.modes = ["default", "plan", "acceptEdits"].map(String::from).into();
    let line = format!("exec {STOCKADE} scripted-agent '{}'", json!(script));
    let adapter = program(&project, "claude-agent-acp", &line);
    let path = format!("{}:/usr/bin:/bin", adapter.parent().unwrap().display());
    for (flag, is_free) in [
        ("--permission-rule=allow:edit", true),
        ("--permission-rule=deny:edit:*.pem", false),
        ("--permission-rule=ask:edit", false),
        ("--permissions=deny", false),
        ("--permissions=allow-read", false),
    ] {
        let mut command = project.stockade("acp");
        command.args([flag, "--read", STOCKADE, "claude"]);
        let mut editor = Editor::start(
            command
                .env("PATH", &path)
                .env("ANTHROPIC_API_KEY", "dummy-key"),
        );
        let session = editor.open(&project.workspace).unwrap();
        assert_eq!(
            session.to_string().contains("acceptEdits"),
            is_free,
            "{flag}"
        );
        for (mode, is_set) in [("acceptEdits", is_free), ("plan", true), ("default", true)] {
            let params = json!({"sessionId": session["sessionId"], "modeId": mode});
            let answer = editor.call("session/set_mode", params);
            assert_eq!(answer.is_ok(), is_set, "{flag} {mode} {answer:?}");
        }
        editor.prompt(&session).unwrap();
        assert!(!editor.said().contains(".mcp.json"), "{}", editor.said());
    }
}

#[test]
fn allow_always_is_not_offered_beside_a_deny_rule() {
    let project = Project::new();
    for (flags, offered) in [(&[][..], true), (&["--permission-rule=deny:edit"], false)] {
        let mut editor = project.acp(flags, [Step::permission("execute", "make")]);
        assert!(editor.turn(&project.workspace)[0].is_ok());
        assert_eq!(
            json!(editor.seen).to_string().contains("allow_always"),
            offered
        );
    }
}
