use std::time::Duration;

use serde_json::{Value, json};
use stockade_acp::connection::Event;
use stockade_acp::{Error, Framer, Limits, SessionConfig};
use stockade_scripted_agent::{Script, Step};

use crate::support::*;

fn failure(limits: Limits, step: Step) -> Error {
    let client = connect(builder().limits(limits), Script::new([step])).unwrap();
    client
        .prompt(
            &client.open_session(&SessionConfig::new("/ws")).unwrap(),
            "go",
        )
        .unwrap_err()
}

fn line(message: Value) -> String {
    format!("{message}\n")
}

#[test]
fn frames_are_the_same_however_the_stream_is_cut() {
    let stream = b"{\"a\":1}\n\n \r\n{\"b\":\"\xc3\xa9\"}\r\n0123456789ab\n";
    for size in 1..=stream.len() {
        let (mut framer, mut frames) = (Framer::new(12), Vec::new());
        for chunk in stream.chunks(size) {
            let keep = |frame: &[u8]| {
                frames.push(String::from_utf8(frame.to_vec()).unwrap());
                Ok(())
            };
            framer.push(chunk, keep).unwrap();
        }
        assert_eq!(frames, ["{\"a\":1}", "{\"b\":\"é\"}", "0123456789ab"]);
    }
}

#[test]
fn frame_bounds_endless_line() {
    let mut framer = Framer::new(4);
    framer.push(b"1234", |_| panic!()).unwrap();
    assert!(framer.push(b"5", |_| panic!()).is_err());
    assert!(framer.push(b"\n{}\n", |_| panic!()).is_err());
    let error = failure(limits(|_| {}), Step::Flood("x".into()));
    assert!(
        matches!(error, Error::Limit { limit, .. } if limit == 32 << 20),
        "{error}"
    );
}

/// An update whose tool call has this JSON as its input.
fn with_input(title: &str, input: &str) -> String {
    let update = format!(
        r#"{{"sessionUpdate":"tool_call","toolCallId":"t","title":{},"rawInput":{input}}}"#,
        json!(title)
    );
    format!(
        r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":"s","update":{update}}}}}"#
    )
}

#[test]
fn frame_bounds_hold_beside_a_long_string() {
    let title = "if a { \"é\" }, [\n".repeat(1000);
    let receive = |frame: &[u8], change: fn(&mut Limits)| connection(limits(change)).receive(frame);
    let frame = with_input(&title, "[[[1, 2, 3]]]");
    let Ok(Some(Event::Update(note))) = receive(frame.as_bytes(), |_| {}) else {
        panic!("not an update");
    };
    assert_eq!(
        json!(note),
        serde_json::from_str::<Value>(&frame).unwrap()["params"]
    );
    let changes: [fn(&mut Limits); 3] = [
        |limits| limits.depth = 5,
        |limits| limits.values = 10,
        |limits| limits.frame = 10_000,
    ];
    for change in changes {
        assert!(matches!(
            receive(frame.as_bytes(), change),
            Err(Error::Limit { .. })
        ));
    }
    let mut broken = frame.clone().into_bytes();
    broken[frame.rfind('é').unwrap()] = 0xff;
    let twice = frame.replace(r#""params""#, r#""method":"session/update","params""#);
    for frame in [&broken, twice.as_bytes()] {
        assert!(matches!(receive(frame, |_| {}), Err(Error::Protocol(_))));
    }
}

#[test]
fn frame_bounds_json_cannot_hide_in_a_string() {
    for name in [
        "$serde_json::private::RawValue",
        "\\u0024serde_json::private::RawValue",
    ] {
        let frame = with_input("", &format!(r#"{{"{name}" : "[0,0,0]"}}"#));
        let error = connection(Limits::default())
            .receive(frame.as_bytes())
            .unwrap_err();
        assert!(matches!(error, Error::Protocol(_)), "{error}");
        let as_text = with_input("", &format!(r#"["{name}"]"#));
        assert!(
            connection(Limits::default())
                .receive(as_text.as_bytes())
                .is_ok()
        );
    }
}

#[test]
fn frame_bounds_deep_and_wide_json() {
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 3), "]".repeat(depth - 3));
        let update = format!(
            r#"{{"sessionUpdate":"tool_call","toolCallId":"t","title":"[[\"\\","rawInput":{open}{close}}}"#
        );
        format!(
            r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":"s","update":{update}}}}}"#
        )
    };
    let mut connection = connection(Limits::default());
    assert!(matches!(
        connection.receive(nested(128).as_bytes()),
        Ok(Some(Event::Update(_)))
    ));
    assert!(matches!(
        connection.receive(nested(129).as_bytes()),
        Err(Error::Limit { limit: 128, .. })
    ));
    assert!(matches!(
        failure(limits(|_| {}), Step::Raw(nested(1_000_000) + "\n")),
        Error::Limit { limit: 128, .. }
    ));
    let wide = format!(
        r#"{{"jsonrpc":"2.0","method":"_x","params":[{}0]}}"#,
        "0,".repeat(1_000_000)
    );
    assert!(matches!(
        failure(limits(|_| {}), Step::Raw(wide + "\n")),
        Error::Limit {
            limit: 1_000_000,
            ..
        }
    ));
}

#[test]
fn frame_bounds_malformed_messages() {
    for frame in [
        &b"{\"jsonrpc\":\"2.0\",\"id\":"[..],
        b"{\"jsonrpc\":\"2.0\",\"method\":\"\xff\"}",
        b"{\"jsonrpc\":\"1.0\",\"method\":\"a\"}",
        b"{\"jsonrpc\":\"2.0\",\"method\":\"a\",\"method\":\"b\"}",
        b"{\"jsonrpc\":\"2.0\",\"id\":{},\"method\":\"a\"}",
        b"{\"jsonrpc\":\"2.0\",\"id\":3}",
        b"{\"jsonrpc\":\"2.0\",\"id\":3,\"result\":{\"stopReason\":\"victory\"}}",
        b"{\"jsonrpc\":\"2.0\",\"method\":\"a\"}{}",
    ] {
        let error = failure(limits(|_| {}), Step::Bytes([frame, b"\n"].concat()));
        assert!(
            matches!(error, Error::Protocol(_)),
            "{}: {error}",
            frame.escape_ascii()
        );
    }
}

#[test]
fn frame_bounds_unsolicited_messages() {
    for text in [
        "a log line\n".into(),
        line(json!({ "jsonrpc": "2.0", "id": 999, "result": {} })),
    ] {
        assert!(matches!(
            failure(limits(|_| {}), Step::Flood(text.clone())),
            Error::Protocol(_)
        ));
        assert_eq!(
            turn(
                builder(),
                "/ws".as_ref(),
                [Step::Raw(text), Step::Received("initialize".into())]
            )
            .len(),
            1
        );
    }
    let short = Duration::from_millis(100);
    let notifications = Step::Flood(line(json!({ "jsonrpc": "2.0", "method": "_noise" })));
    let error = failure(
        limits(|limits| (limits.turn, limits.grace) = (short, short)),
        notifications,
    );
    assert!(matches!(error, Error::Timeout { .. }), "{error}");
}

#[test]
fn frame_bounds_other_conversations_get_nothing() {
    let mut connection = connection(Limits::default());
    let update = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": "x" } });
    let note =
        |id| json!({ "method": "session/update", "params": { "sessionId": id, "update": update } });
    assert!(matches!(
        feed(&mut connection, note("s")),
        Ok(Some(Event::Update(_)))
    ));
    assert!(matches!(feed(&mut connection, note("other")), Ok(None)));
    let read = json!({ "id": 1, "method": "fs/read_text_file", "params": { "sessionId": "other", "path": "/a" } });
    assert!(matches!(feed(&mut connection, read), Ok(None)));
    assert_eq!(sent(&mut connection)[0]["error"]["code"], -32602);
}

#[test]
fn frame_bounds_open_requests() {
    let mut connection = connection(limits(|limits| limits.calls = 3));
    let mut admitted = 0;
    for id in 0..10 {
        let read = json!({ "id": id, "method": "fs/read_text_file", "params": { "sessionId": "s", "path": "/a" } });
        admitted += usize::from(feed(&mut connection, read).unwrap().is_some());
        // Cancelling does not stop the work, so it must not free the slot.
        feed(
            &mut connection,
            json!({ "method": "$/cancel_request", "params": { "requestId": id } }),
        )
        .unwrap();
    }
    let codes: Vec<_> = sent(&mut connection)
        .iter()
        .map(|answer| answer["error"]["code"].as_i64().unwrap())
        .collect();
    assert_eq!(
        (admitted, &codes[..3], &codes[3..]),
        (3, &[-32800; 3][..], &[-32603; 7][..])
    );
}

#[test]
fn frame_bounds_peer_that_stops_reading() {
    let requests = Step::Flood(line(
        json!({ "jsonrpc": "2.0", "id": 1, "method": "_unknown" }),
    ));
    let error = failure(limits(|limits| limits.frame = 64 << 10), requests);
    assert!(error.to_string().contains("has not read"), "{error}");

    let ((from_agent, _silent), (_deaf, to_agent)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let builder = builder().limits(limits(|limits| limits.control = Duration::from_millis(50)));
    let result = builder
        .client_info("x".repeat(1 << 20), "1")
        .connect(from_agent, to_agent);
    assert!(matches!(result, Err(Error::Timeout { .. })));
}

#[test]
fn frame_bounds_open_requests_count_by_their_parsed_size() {
    let admitted = |earlier: Value, input: Value| {
        let mut connection = connection(limits(|limits| limits.frame = 100_000));
        let update = json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "", "rawInput": earlier });
        feed(
            &mut connection,
            json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }),
        )
        .unwrap();
        let params = json!({ "sessionId": "s", "toolCall": { "toolCallId": "t", "rawInput": input }, "options": [] });
        let ask = json!({ "id": 1, "method": "session/request_permission", "params": params });
        (0..20)
            .filter(|_| feed(&mut connection, ask.clone()).unwrap().is_some())
            .count()
    };
    let wide = json!(vec![0; 1000]);
    assert_eq!(admitted(Value::Null, Value::Null), 20);
    assert!((1..=3).contains(&admitted(Value::Null, wide.clone())));
    assert!((1..=3).contains(&admitted(wide, Value::Null)));
}

#[test]
fn cut_then_shown_no_error_quotes_a_line_that_was_cut() {
    for (last, is_quoted) in [("{\"key\":\"sk-dec\n", true), ("{\"key\":\"sk-dec", false)] {
        let script = Script::new([Step::Raw(last.into()), Step::Exit(1)]);
        let client = connect(builder().limits(limits(|limits| limits.strays = 0)), script).unwrap();
        let session = client.open_session(&SessionConfig::new("/ws")).unwrap();
        let error = client.prompt(&session, "go").unwrap_err();
        assert_eq!(error.to_string().contains("sk-dec"), is_quoted, "{error}");
    }
}
