use serde_json::json;
use stockade_acp::Terminals;
use stockade_acp_proxy::Profile;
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
