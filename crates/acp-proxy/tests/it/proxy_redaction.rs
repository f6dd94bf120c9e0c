use serde_json::{Value, json};
use stockade_acp_proxy::Profile;
use stockade_envguard::{Redactor, Secret};
use stockade_scripted_agent::{Script, Step};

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

fn update(session: &str, update: Value) -> Step {
    let params = json!({ "sessionId": session, "update": update });
    let note = json!({ "jsonrpc": "2.0", "method": "session/update", "params": params });
    Step::Raw(format!("{note}\n"))
}

/// A chunk with these further members.
fn chunk(session: &str, ids: &Value, text: &str) -> Step {
    let mut chunk = ids.clone();
    chunk["sessionUpdate"] = json!("agent_message_chunk");
    chunk["content"] = json!({ "type": "text", "text": text });
    update(session, chunk)
}

/// The text of the chunks with exactly these ids.
fn message(editor: &Editor, session: &str, ids: &Value) -> String {
    let params = editor.seen.iter().map(|seen| &seen["params"]);
    let updates = params.filter(|params| params["sessionId"] == session);
    updates
        .map(|params| &params["update"])
        .filter(|update| {
            ["messageId", "_meta"]
                .iter()
                .all(|id| update[id] == ids[id])
        })
        .filter_map(|update| update["content"]["text"].as_str())
        .collect()
}

#[test]
fn redaction_keeps_one_stream_for_each_message_and_ends_it_with_its_ids() {
    let (_scratch, [ws]) = folders(["ws"]);
    let (main, text) = ("scripted-1", format!("a {SECRET} b sécre"));
    let marked = json!({ "_meta": { "claudeCode": { "parentToolUseId": "task" } } });
    for (parent, session, subagent) in [
        (
            json!({ "messageId": "m1" }),
            main,
            json!({ "messageId": "m2" }),
        ),
        (json!({}), main, marked),
        (json!({}), "child", json!({ "messageId": "m2" })),
    ] {
        for (cut, _) in text.char_indices() {
            let (head, tail) = text.split_at(cut);
            let steps = [head, tail].into_iter().flat_map(|piece| {
                [
                    chunk(main, &parent, piece),
                    chunk(session, &subagent, piece),
                ]
            });
            let mut editor = redacting(SECRET, steps.collect());
            editor.turn(&ws);
            assert_eq!(message(&editor, main, &parent), "a [REDACTED] b sécre");
            assert_eq!(message(&editor, session, &subagent), "a [REDACTED] b sécre");
        }
    }
}

#[test]
fn cut_then_shown_a_turn_that_is_cut_shows_no_half_of_a_secret_and_loses_no_word() {
    let (_scratch, [ws]) = folders(["ws"]);
    let cancelled = Step::Stop(stockade_acp::schema::StopReason::Cancelled);
    for end in [
        cancelled,
        Step::Fail(json!({ "code": 1, "message": "" })),
        Step::Exit(1),
    ] {
        for (said, shown) in [("a sécret-\"4", "|a [REDACTED]"), ("yes", "|yes")] {
            let mut editor = redacting(SECRET, vec![Step::say(said), end.clone()]);
            let session = editor.open(&ws).unwrap();
            let _ = editor.prompt(&session);
            assert_eq!(transcript(&editor), shown);
        }
    }
}

#[test]
fn redaction_follows_a_secret_past_a_tool_call_and_through_a_commands_output() {
    let (_scratch, [ws]) = folders(["ws"]);
    let (head, tail) = SECRET.split_at(7);
    let output = |data: &str| {
        let meta = json!({ "terminal_output_delta": { "terminal_id": "t", "data": data } });
        Step::Update(
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": "t", "_meta": meta }),
        )
    };
    let steps = vec![
        Step::say(head),
        Step::Update(json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "" })),
        output(head),
        output(&format!("{tail} yes")),
        Step::Update(
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed" }),
        ),
        Step::say(tail),
    ];
    let mut editor = redacting(SECRET, steps);
    editor.turn(&ws);
    assert_eq!(message(&editor, "scripted-1", &json!({})), "[REDACTED]");
    let updates = editor.seen.iter().map(|seen| &seen["params"]["update"]);
    let printed: String = updates
        .take_while(|update| update["status"] != "completed")
        .filter_map(|update| update["_meta"]["terminal_output_delta"]["data"].as_str())
        .collect();
    assert_eq!(printed, "[REDACTED] yes");
}

#[test]
fn redaction_covers_a_secret_that_is_sent_as_a_number() {
    let (_scratch, [ws]) = folders(["ws"]);
    for secret in ["4711", "80412345678", "12345678901234567890123456"] {
        let call = json!({
            "sessionUpdate": "tool_call", "toolCallId": "t", "title": "",
            "rawInput": { "pin": ["NUMBER"], "count": 3 }, "locations": [{ "path": "/a", "line": 4711 }],
        });
        let Step::Raw(frame) = update("scripted-1", call) else {
            unreachable!()
        };
        let mut editor = redacting(secret, vec![Step::Raw(frame.replace("\"NUMBER\"", secret))]);
        editor.turn(&ws);
        let mut updates = editor.seen.iter().map(|seen| &seen["params"]["update"]);
        let call = updates.find(|update| update["toolCallId"] == "t").unwrap();
        assert_eq!(
            call["rawInput"],
            json!({ "pin": ["[REDACTED]"], "count": 3 })
        );
        assert_eq!(call["locations"][0]["line"], 4711);
    }
}
