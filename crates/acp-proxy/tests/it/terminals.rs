use std::sync::{Arc, Condvar, Mutex};

use serde_json::json;
use stockade_acp::schema::{CreateTerminalRequest, TerminalExitStatus, TerminalOutputResponse};
use stockade_acp::{ServiceError, Terminal, Terminals};
use stockade_acp_proxy::Profile;
use stockade_envguard::{Redactor, Secret};
use stockade_scripted_agent::{Script, Step};

use crate::editor::*;
use crate::support::*;

#[test]
fn terminal_off_is_unadvertised_and_refused_by_default() {
    struct Unwritten;
    impl Terminals for Unwritten {}

    let (_scratch, [ws]) = folders(["ws"]);
    let steps = [
        Step::Received("initialize".into()),
        Step::Terminal(vec!["touch".into(), "ran".into()]),
        on_first("terminal/output"),
    ];
    let script = Script::new(steps.clone());
    let mut editor = Editor::start(move |_| (script.clone(), Profile::new()));
    for results in [turn(builder(), &ws, steps.clone()), editor.turn(&ws)] {
        assert_eq!(
            results[0].as_ref().unwrap()["clientCapabilities"]["terminal"],
            false
        );
        assert!(
            results[1..]
                .iter()
                .all(|result| result.as_ref().unwrap_err()["code"] == -32601)
        );
    }
    assert!(turn(builder().terminals(Unwritten), &ws, steps)[1].is_err());
    assert!(editor.asked().is_empty() && !ws.join("ran").exists());
}

#[test]
fn the_proxy_serves_terminals_itself_and_shows_their_output_as_text() {
    let (_scratch, [ws]) = folders(["ws"]);
    let content = json!([{ "type": "terminal", "terminalId": "stockade-terminal-1" }]);
    let embed = Step::Update(
        json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "make", "content": content }),
    );
    let script = Script::new([create_terminal(), embed, on_first("terminal/wait_for_exit")]);
    let mut editor =
        Editor::start(move |_| (script.clone(), Profile::new().terminals(Pretend::default())));
    assert_eq!(editor.turn(&ws)[1], Ok(json!({ "exitCode": 0 })));
    let updates = editor
        .seen
        .iter()
        .map(|message| &message["params"]["update"])
        .filter(|update| update["toolCallId"] == "t");
    assert!(
        updates
            .map(|update| &update["content"][0]["content"]["text"])
            .eq(["", "    built\\u{1b}[2J\n"])
    );
    assert!(editor.asked().is_empty());
}

/// A command that runs until it is killed, and prints what the test puts here.
#[derive(Clone, Default)]
struct Running(Arc<(Mutex<(String, bool)>, Condvar)>);

impl Terminals for Running {
    fn create(&self, _: &CreateTerminalRequest) -> Result<Box<dyn Terminal>, ServiceError> {
        Ok(Box::new(self.clone()))
    }
}

impl Terminal for Running {
    fn output(&self) -> TerminalOutputResponse {
        let (text, has_ended) = self.0.0.lock().unwrap().clone();
        TerminalOutputResponse::new(text, false).exit_status(has_ended.then(|| self.wait()))
    }

    fn wait(&self) -> TerminalExitStatus {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |it| !it.1));
        TerminalExitStatus::new().exit_code(0)
    }

    fn kill(&self) {
        self.0.0.lock().unwrap().1 = true;
        self.0.1.notify_all();
    }
}

#[test]
fn a_terminal_in_a_tool_call_is_live_and_redacted_and_the_rest_of_the_call_is_kept() {
    let (_scratch, [ws]) = folders(["ws"]);
    let text = |text| json!({ "type": "content", "content": { "type": "text", "text": text } });
    let diff = json!({ "type": "diff", "path": "/ws/a", "newText": "new" });
    let terminal = json!({ "type": "terminal", "terminalId": "stockade-terminal-1" });
    let content = json!([text("before"), terminal, diff]);
    let embed = Step::Update(
        json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "make", "content": content }),
    );
    let script = Script::new([create_terminal(), embed, on_first("terminal/wait_for_exit")]);
    let running = Running::default();
    let terminals = running.clone();
    let mut editor = Editor::start(move |_| {
        let secrets = Redactor::new([&Secret::new("decoy-secret-value")]).unwrap();
        let profile = Profile::new().terminals(terminals.clone());
        (script.clone(), profile.redactor(secrets))
    });
    let session = editor.open(&ws).unwrap();
    let turn = editor.begin("session/prompt", go(&session));
    let mut shown_after = |printed: &str| {
        running.0.0.lock().unwrap().0.push_str(printed);
        let mut message = editor.until(|it| it["params"]["update"]["toolCallId"] == "t");
        let content = message["params"]["update"]["content"].take();
        assert_eq!((&content[0], &content[2]), (&text("before"), &diff));
        content[1]["content"]["text"].as_str().unwrap().to_owned()
    };
    assert_eq!(shown_after(""), "");
    assert_eq!(shown_after("one\n"), "    one\n");
    for printed in ["two decoy-secr", "et-value three\n"] {
        let shown = shown_after(printed);
        assert!(shown.contains("two") && !shown.contains("decoy"), "{shown}");
    }
    running.kill();
    editor.until(|message| message["id"] == turn);
}
