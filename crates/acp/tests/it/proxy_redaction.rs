use serde_json::{Value, json};
use stockade_acp::proxy::Profile;
use stockade_acp::testing::{Script, Step};
use stockade_envguard::{Redactor, Secret};

use crate::editor::*;
use crate::support::*;

const SECRET: &str = "sécret-\"42\"";

fn redacting(secret: &str, steps: Vec<Step>) -> Editor {
    let redactor = Redactor::new([&Secret::new(secret)]).unwrap();
    Editor::start(move |_| {
        let profile = Profile::new().redactor(redactor.clone());
        (Script::new(steps.clone()), profile)
    })
}

/// The texts in order, with a mark wherever the kind of update changes.
fn transcript(editor: &Editor) -> String {
    let (mut text, mut last) = (String::new(), &Value::Null);
    for update in editor.seen.iter().map(|seen| &seen["params"]["update"]) {
        let kind = &update["sessionUpdate"];
        if kind.is_string() && kind != "usage_update" {
            text += if kind == last { "" } else { "|" };
            text += update["content"]["text"].as_str().unwrap_or_default();
            last = kind;
        }
    }
    text
}

#[test]
fn redaction_finds_a_secret_however_a_message_is_cut() {
    let (_scratch, [ws]) = folders(["ws"]);
    let text = format!("a {SECRET} b sécre");
    let usage = Step::Update(json!({ "sessionUpdate": "usage_update", "used": 1, "size": 2 }));
    for (cut, _) in text.char_indices() {
        let (head, tail) = text.split_at(cut);
        let mut editor = redacting(
            SECRET,
            vec![Step::say(head), usage.clone(), Step::say(tail)],
        );
        editor.turn(&ws);
        assert_eq!(transcript(&editor), "|a [REDACTED] b sécre");
    }
}

#[test]
fn text_that_was_held_back_keeps_its_place() {
    let (_scratch, [ws]) = folders(["ws"]);
    let thought = json!({ "sessionUpdate": "agent_thought_chunk", "content": { "type": "text", "text": "hms" } });
    let call = json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "" });
    let steps = vec![
        Step::Update(thought),
        Step::say("yes"),
        Step::Update(call),
        Step::say("ends"),
    ];
    let mut editor = redacting(SECRET, steps);
    editor.turn(&ws);
    assert_eq!(transcript(&editor), "|hms|yes||ends");
}

#[test]
fn redaction_covers_tool_calls_requests_errors_and_notices() {
    let (_scratch, [ws]) = folders(["ws"]);
    let input = json!({ "id": SECRET, "value": [SECRET], SECRET: 1 });
    let note = json!({ "jsonrpc": "2.0", "method": "_vendor/log", "params": { "line": SECRET } });
    let steps = vec![
        Step::Permission(json!({ "title": SECRET, "rawInput": input })),
        Step::Raw(format!("{note}\n")),
        Step::Fail(json!({ "code": 1, "message": SECRET, "data": { "id": SECRET } })),
        Step::Raw(format!("{{{SECRET}\n")),
    ];
    let mut editor = redacting(SECRET, steps);
    let session = editor.open(&ws).unwrap();
    let notifier = editor.launches.lock().unwrap().started[1].1.clone();
    notifier.notify(SECRET);
    assert_eq!(editor.prompt(&session).unwrap_err(), "[REDACTED]");
    assert!(editor.prompt(&session).unwrap_err().contains("[REDACTED]"));
    assert_eq!(
        editor.asked(),
        ["session/request_permission", "_vendor/log"]
    );
    assert!(transcript(&editor).contains("stockade: [REDACTED]"));
    let seen = json!(editor.seen).to_string();
    assert!(!seen.contains("cret"), "{seen}");
}

#[test]
fn a_short_secret_does_not_break_the_protocol() {
    let (_scratch, [ws]) = folders(["ws"]);
    let mut editor = redacting("e", vec![Step::permission("execute", "rm e")]);
    editor.answer = Box::new(|_, request| {
        assert_eq!(request["toolCall"]["kind"], "execute");
        assert_eq!(request["toolCall"]["title"], "rm [REDACTED]");
        assert_eq!(request["options"][2]["optionId"], "reject");
        json!({ "outcome": { "outcome": "selected", "optionId": "allow" } })
    });
    let session = editor.open(&ws).unwrap();
    assert_eq!(session["modes"]["currentModeId"], "default");
    let answer = editor.call("session/prompt", go(&session)).unwrap();
    assert_eq!(answer["stopReason"], "end_turn");
    let updates: Vec<_> = editor
        .seen
        .iter()
        .map(|seen| seen["params"]["update"].clone())
        .collect();
    assert!(results(&updates)[0].is_ok());
}
