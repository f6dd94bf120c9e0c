//! Framing against `split`, and each frame's meaning against serde_json. A `~` stands for 4,000
//! letters, which puts what follows it in a long string.
#![no_main]

use serde_json::{Value, json};
use stockade_acp::connection::{Call, Connection, Event};
use stockade_acp::schema::SessionNotification;
use stockade_acp::{Error, Framer, Limits};
use stockade_fuzz::pieces;

const LINE: usize = 400;
const DEPTH: usize = 8;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    for frame in frames(stream).iter().take(4) {
        let parts: Vec<_> = frame.splitn(3, |byte| *byte == b'~').collect();
        meaning(&parts.join(&[b'x'; 4000][..]));
    }
});

fn frames(stream: &[u8]) -> Vec<Vec<u8>> {
    let (mut framer, mut frames, mut refused) = (Framer::new(LINE), Vec::new(), false);
    for piece in pieces(stream).chain([&b"\n"[..]]) {
        let pushed = framer.push(piece, |frame| {
            frames.push(frame.to_vec());
            Ok(())
        });
        assert!(pushed.is_err() || !refused, "it went on after a long line");
        refused = pushed.is_err();
    }
    let lines = || stream.split(|byte| *byte == b'\n');
    let expected = lines()
        .take_while(|line| line.len() <= LINE)
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    assert_eq!(frames, Vec::from_iter(expected));
    assert_eq!(refused, lines().any(|line| line.len() > LINE));
    frames
}

/// What a connection makes of a frame while it has the conversation `s` and the open request 1.
fn receive(frame: &[u8]) -> Result<Option<Event>, Error> {
    let mut limits = Limits::default();
    limits.depth = DEPTH;
    let mut connection = Connection::new(limits);
    connection.request("session/load", &json!({"sessionId": "s"}))?;
    connection.receive(frame)
}

fn meaning(frame: &[u8]) {
    let event = receive(frame);
    let Ok(value) = serde_json::from_slice::<Value>(frame) else {
        // A `Value` also refuses what is well formed but that it cannot hold, such as 1e999.
        let text = str::from_utf8(frame).unwrap_or("not text");
        let formed = serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok();
        assert!(formed || !matches!(event, Ok(Some(_))), "{event:?}");
        return;
    };
    if value.is_object() && depth(&value) > DEPTH {
        assert!(event.is_err(), "{event:?}");
        return;
    }
    let update = serde_json::from_value::<SessionNotification>(value["params"].clone()).ok();
    if let Ok(Some(event)) = event {
        assert_eq!(value["jsonrpc"], "2.0");
        agrees(event, &value, update.as_ref());
    }
    // Written anew it has no repeated key, so an update must get through.
    let plain = json!({"jsonrpc": "2.0", "method": "session/update", "params": value["params"]});
    if let Some(update) = update.filter(|update| &*update.session_id.0 == "s") {
        match receive(plain.to_string().as_bytes()) {
            Ok(Some(Event::Update(got))) => assert_eq!(got, update),
            Err(Error::Protocol(why)) if why.contains("RawValue") => {}
            other => panic!("an update was lost: {other:?}"),
        }
    }
}

fn agrees(event: Event, value: &Value, update: Option<&SessionNotification>) {
    let same = |raw: &str, member: &str| {
        assert_eq!(serde_json::from_str::<Value>(raw).unwrap(), value[member]);
    };
    match event {
        Event::Update(got) => {
            assert_eq!(value["method"], "session/update");
            assert_eq!((Some(&got), value.get("id")), (update, None));
        }
        Event::Notification(method, params) => {
            assert_eq!((&json!(method), value.get("id")), (&value["method"], None));
            same(params.get(), "params");
        }
        Event::Reply(_, result) => {
            assert_eq!((&value["id"], &value["method"]), (&json!(1), &Value::Null));
            assert_eq!(result.is_ok(), value["error"].is_null());
            result.iter().for_each(|raw| same(raw.get(), "result"));
        }
        Event::Call(_, call) => {
            assert!(value.get("id").is_some() && &*call.session().0 == "s");
            if let Call::Write(write) = call {
                assert_eq!(value["method"], "fs/write_text_file");
                assert_eq!(
                    write,
                    serde_json::from_value(value["params"].clone()).unwrap()
                );
            }
        }
        other => panic!("the model has no {other:?}"),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
