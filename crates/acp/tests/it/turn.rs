use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde_json::json;
use stockade_acp::permission::{Decision, Policy, Request};
use stockade_acp::schema::StopReason;
use stockade_acp::{Canceller, Error, Permissions, SessionConfig};
use stockade_scripted_agent::{Script, Step};

use crate::support::*;

#[test]
fn a_whole_turn_reaches_the_mcp_server_with_its_headers() {
    let (url, requests) = http_server(|_, body| match body["method"].as_str().unwrap() {
        "initialize" => (
            "200 OK\r\nMcp-Session-Id: m1",
            json!({ "id": body["id"], "result": {} }).to_string(),
        ),
        "tools/call" => (
            "200 OK\r\nContent-Type: text/event-stream",
            format!(
                "data:\n\ndata: {}\n\n",
                json!({ "id": body["id"], "result": { "noted": true } })
            ),
        ),
        _ => ("202 Accepted", String::new()),
    });
    let folder = tempfile::tempdir().unwrap();
    let steps = script(json!({ "modes": ["auto", "default"], "steps": [
        { "say": "Working" },
        { "write": { "path": "d/a.txt", "content": "hello" } },
        { "read": "d/a.txt" },
        { "run": ["cat", "d/a.txt"] },
        { "mcp": { "tool": "submit_verdict", "arguments": { "done": true } } },
        { "received": "session/new" },
        { "received": "session/set_mode" },
        { "read": "absent" },
    ] }));
    let updates = Updates::default();
    let policy = Policy::default().trust_tool("stockade", "submit_verdict");
    let client = connect(updates.watch(builder().permissions(policy)), steps).unwrap();
    let mut config = SessionConfig::new(folder.path())
        .mcp_http("stockade", url, [("Authorization", "Bearer decoy")])
        .mode("default");
    config
        .meta
        .insert("vendor".into(), json!({ "quiet": true }));
    assert!(!format!("{config:?}").contains("decoy"));
    assert_eq!(
        client
            .prompt(&client.open_session(&config).unwrap(), "go")
            .unwrap(),
        StopReason::EndTurn
    );

    let results = updates.results();
    assert_eq!(updates.text(), "Working");
    assert_eq!(results[1], Ok(json!("hello")));
    assert_eq!(results[2].as_ref().unwrap()["stdout"], "hello");
    assert_eq!(results[3], Ok(json!({ "noted": true })));
    assert_eq!(
        results[4].as_ref().unwrap()["_meta"],
        json!({ "vendor": { "quiet": true } })
    );
    assert_eq!(results[5].as_ref().unwrap()["modeId"], "default");
    assert!(results[6].is_err());
    let (head, body) = requests.try_iter().last().unwrap();
    assert!(head.contains("authorization: bearer decoy") && head.contains("mcp-session-id: m1"));
    assert_eq!(
        body["params"],
        json!({ "name": "submit_verdict", "arguments": { "done": true } })
    );
}

#[test]
fn another_protocol_version_is_a_clear_error() {
    let agent = script(
        json!({ "answers": { "initialize": { "protocolVersion": 2, "agentCapabilities": 7 } } }),
    );
    let error = connect(builder(), agent).unwrap_err();
    assert!(
        matches!(error, Error::Version(_)) && error.to_string().contains("version 2"),
        "{error}"
    );
}

#[test]
fn agent_mode_that_cannot_be_set_ends_the_run() {
    let selector = json!([{ "id": "mode", "name": "Mode", "type": "select", "currentValue": "auto",
        "options": [{ "value": "auto", "name": "a" }, { "value": "default", "name": "d" }] }]);
    for agent in [
        json!({ "modes": ["auto"] }),
        json!({ "modes": [] }),
        json!({ "answers": { "session/set_mode": { "error": { "code": -32603, "message": "no" } } } }),
        json!({ "answers": {
            "session/new": { "configOptions": selector },
            "session/set_config_option": { "configOptions": selector },
        } }),
    ] {
        let client = connect(builder(), script(agent.clone())).unwrap();
        let error = client
            .open_session(&SessionConfig::new("/ws").mode("default"))
            .unwrap_err();
        assert!(matches!(error, Error::Mode { .. }), "{agent}: {error}");
        assert!(
            matches!(
                client.open_session(&SessionConfig::new("/ws")),
                Err(Error::Mode { .. })
            ),
            "{agent}"
        );
    }
}

#[test]
fn agent_mode_that_is_forbidden_ends_the_run() {
    let mut config = SessionConfig::new("/ws");
    config.forbidden_modes.push("yolo".into());
    let client = connect(builder(), script(json!({ "modes": ["yolo"] }))).unwrap();
    assert!(matches!(
        client.open_session(&config),
        Err(Error::Mode { .. })
    ));

    for update in [
        json!({ "sessionUpdate": "current_mode_update", "currentModeId": "yolo" }),
        json!({ "sessionUpdate": "config_option_update", "configOptions": [{ "id": "m", "name": "Mode",
            "category": "mode", "type": "select", "currentValue": "yolo", "options": [] }] }),
    ] {
        let client = connect(builder(), Script::new([Step::Update(update)])).unwrap();
        assert!(matches!(
            client.prompt(&client.open_session(&config).unwrap(), "go"),
            Err(Error::Mode { .. })
        ));
    }
}

/// A person who never answers.
struct Absent(mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>);

impl Permissions for Absent {
    fn decide(&self, _: &Request) -> Decision {
        self.0.send(()).unwrap();
        let _ = self.1.lock().unwrap().recv();
        Decision::Allow
    }
}

#[test]
fn cancelling_answers_an_open_permission_request_and_the_next_turn_works() {
    let ((asked, is_asked), (_leave, leaves)) = (mpsc::channel(), mpsc::channel());
    let updates = Updates::default();
    let builder = updates.watch(builder().permissions(Absent(asked, Mutex::new(leaves))));
    let client = connect(
        builder,
        Script::new([Step::permission("edit", "x"), Step::say("again")]),
    )
    .unwrap();
    let session = client.open_session(&SessionConfig::new("/ws")).unwrap();
    std::thread::scope(|scope| {
        let turn = scope.spawn(|| client.prompt(&session, "go"));
        is_asked.recv_timeout(PATIENCE).unwrap();
        assert!(matches!(
            client.prompt(&session, "meanwhile"),
            Err(Error::Usage(_))
        ));
        client.cancel(&session);
        assert_eq!(turn.join().unwrap().unwrap(), StopReason::Cancelled);
    });
    assert_eq!(
        updates.results(),
        [Err(json!({ "outcome": { "outcome": "cancelled" } }))]
    );
    assert_eq!(client.prompt(&session, "go").unwrap(), StopReason::EndTurn);
    assert_eq!(updates.text(), "again");
}

#[test]
fn a_canceller_stops_the_turn_and_all_that_follows() {
    let canceller = Canceller::new();
    let from_callback = canceller.clone();
    let builder = builder()
        .canceller(&canceller)
        .on_update(move |_| from_callback.cancel());
    let client = connect(builder, Script::new([Step::say("x"), Step::Hang])).unwrap();
    let session = client.open_session(&SessionConfig::new("/ws")).unwrap();
    assert_eq!(
        client.prompt(&session, "go").unwrap(),
        StopReason::Cancelled
    );
    assert!(matches!(
        client.prompt(&session, "go"),
        Err(Error::Cancelled)
    ));
}

#[test]
fn a_turn_past_its_deadline_is_a_timeout_whether_or_not_the_agent_listens() {
    let short = Duration::from_millis(50);
    for step in [Step::Hang, Step::Freeze] {
        let builder = builder().limits(limits(|limits| {
            (limits.turn, limits.grace) = (short, short)
        }));
        let client = connect(builder, Script::new([step])).unwrap();
        let result = client.prompt(
            &client.open_session(&SessionConfig::new("/ws")).unwrap(),
            "go",
        );
        assert!(matches!(result, Err(Error::Timeout { .. })), "{result:?}");
    }
}

#[test]
fn a_crash_an_error_and_a_panicking_callback_each_end_the_turn() {
    let run = |builder, step| {
        let client = connect(builder, Script::new([step])).unwrap();
        client
            .prompt(
                &client.open_session(&SessionConfig::new("/ws")).unwrap(),
                "go",
            )
            .unwrap_err()
    };
    assert!(matches!(run(builder(), Step::Exit(3)), Error::Closed));
    assert!(
        run(
            builder(),
            Step::Fail(json!({ "code": -32000, "message": "log in" }))
        )
        .is_auth_required()
    );
    assert!(matches!(
        run(
            builder().on_update(|_| panic!("on purpose")),
            Step::say("x")
        ),
        Error::Usage(_)
    ));
}

#[test]
fn a_server_that_the_agent_cannot_reach_is_an_error() {
    let client = connect(
        builder(),
        script(json!({ "answers": { "initialize": { "agentCapabilities": {} } } })),
    )
    .unwrap();
    let config = SessionConfig::new("/ws").mcp_http("s", "http://127.0.0.1:1", [("a", "b")]);
    assert!(matches!(
        client.open_session(&config),
        Err(Error::Unsupported(_))
    ));
    assert!(matches!(
        client.open_session(&SessionConfig::new("relative")),
        Err(Error::Usage(_))
    ));
}
