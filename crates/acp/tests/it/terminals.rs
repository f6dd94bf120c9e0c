use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use stockade_acp::proxy::Profile;
use stockade_acp::schema::{CreateTerminalRequest, TerminalExitStatus, TerminalOutputResponse};
use stockade_acp::testing::{Script, Step};
use stockade_acp::{ServiceError, SessionConfig, Terminal, Terminals};

use crate::editor::*;
use crate::support::*;

/// Terminals that run nothing, and count how often they are killed.
#[derive(Clone, Default)]
pub(crate) struct Pretend(Arc<AtomicUsize>);

impl Terminals for Pretend {
    fn create(&self, _: &CreateTerminalRequest) -> Result<Box<dyn Terminal>, ServiceError> {
        Ok(Box::new(self.clone()))
    }
}

impl Terminal for Pretend {
    fn output(&self) -> TerminalOutputResponse {
        TerminalOutputResponse::new("built\x1b[2J", false).exit_status(self.wait())
    }

    fn wait(&self) -> TerminalExitStatus {
        TerminalExitStatus::new().exit_code(0)
    }

    fn kill(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

pub(crate) fn on_first(method: &str) -> Step {
    request(method, json!({ "terminalId": "stockade-terminal-1" }))
}

fn create() -> Step {
    request("terminal/create", json!({ "command": "make" }))
}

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
fn terminals_are_counted_kept_to_their_conversation_and_killed_at_the_end() {
    let (terminals, updates) = (Pretend::default(), Updates::default());
    let builder = updates.watch(
        builder()
            .limits(limits(|limits| limits.terminals = 2))
            .terminals(terminals.clone()),
    );
    let from_other = request(
        "terminal/kill",
        json!({ "sessionId": "scripted-2", "terminalId": "stockade-terminal-1" }),
    );
    let steps = [
        create(),
        create(),
        create(),
        from_other,
        on_first("terminal/release"),
        on_first("terminal/output"),
        create(),
    ];
    let client = connect(builder, Script::new(steps)).unwrap();
    let sessions = [(); 2].map(|()| client.open_session(&SessionConfig::new("/ws")).unwrap());
    client.prompt(&sessions[0], "go").unwrap();
    assert!(
        updates
            .results()
            .iter()
            .map(Result::is_ok)
            .eq([true, true, false, false, true, false, true])
    );
    assert_eq!(terminals.0.load(Ordering::SeqCst), 1);
    drop(client);
    assert_eq!(terminals.0.load(Ordering::SeqCst), 3);
}

#[test]
fn the_proxy_serves_terminals_itself_and_shows_their_output_as_text() {
    let (_scratch, [ws]) = folders(["ws"]);
    let content = json!([{ "type": "terminal", "terminalId": "stockade-terminal-1" }]);
    let embed = Step::Update(
        json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "make", "content": content }),
    );
    let script = Script::new([create(), embed, on_first("terminal/wait_for_exit")]);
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
