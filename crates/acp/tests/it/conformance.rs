//! The client, with everything that we send checked against the protocol's JSON schema.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use stockade_acp::permission::{Mode, Policy};
use stockade_acp::schema::*;
use stockade_acp::{Error, SessionConfig};
use stockade_scripted_agent::Step;

use crate::support::*;

/// Copies what passes through a pipe.
struct Tap<T>(T, Arc<Mutex<Vec<u8>>>);

impl<T: Read> Read for Tap<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|&count| self.1.lock().unwrap().extend(&buffer[..count]))
    }
}

impl<T: Write> Write for Tap<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.lock().unwrap().extend(bytes);
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn messages(bytes: &Mutex<Vec<u8>>) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&bytes.lock().unwrap())
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// The schema allows unknown members, which the specification forbids us to send, so those are looked for too.
fn check<T: schemars::JsonSchema + serde::Serialize + serde::de::DeserializeOwned>(
    value: &Value,
) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource("urn:acp", schemars::schema_for!(T).to_value())
        .unwrap();
    let schema = compiler.compile("urn:acp", &mut schemas).unwrap();
    schemas
        .validate(value, schema)
        .map_err(|error| format!("{error:#}"))?;
    let known = json!(serde_json::from_value::<T>(value.clone()).unwrap());
    let unknown = value
        .as_object()
        .unwrap()
        .keys()
        .find(|key| known.get(key).is_none());
    unknown.map_or(Ok(()), |key| Err(format!("unknown member {key}")))
}

/// Checks the parameters of the client's methods, and the results of the agent's.
pub(crate) fn conforms(method: &str, value: &Value) -> Result<(), String> {
    (match method {
        "initialize" => check::<InitializeRequest>,
        "authenticate" => check::<AuthenticateRequest>,
        "logout" => check::<LogoutRequest>,
        "session/new" => check::<NewSessionRequest>,
        "session/load" => check::<LoadSessionRequest>,
        "session/resume" => check::<ResumeSessionRequest>,
        "session/list" => check::<ListSessionsRequest>,
        "session/close" => check::<CloseSessionRequest>,
        "session/delete" => check::<DeleteSessionRequest>,
        "session/set_mode" => check::<SetSessionModeRequest>,
        "session/set_config_option" => check::<SetSessionConfigOptionRequest>,
        "session/prompt" => check::<PromptRequest>,
        "session/cancel" => check::<CancelNotification>,
        "session/update" => check::<SessionNotification>,
        "$/cancel_request" => check::<CancelRequestNotification>,
        "session/request_permission" => check::<RequestPermissionResponse>,
        "fs/read_text_file" => check::<ReadTextFileResponse>,
        "fs/write_text_file" => check::<WriteTextFileResponse>,
        "terminal/create" => check::<CreateTerminalResponse>,
        "terminal/output" => check::<TerminalOutputResponse>,
        "terminal/wait_for_exit" => check::<WaitForTerminalExitResponse>,
        "terminal/kill" => check::<KillTerminalResponse>,
        "terminal/release" => check::<ReleaseTerminalResponse>,
        "error" => check::<stockade_acp::schema::Error>,
        other => panic!("no schema for {other}"),
    })(value)
}

#[test]
fn the_schema_check_can_fail() {
    assert!(conforms("session/new", &json!({ "cwd": "/ws" })).is_err());
    assert!(conforms("session/cancel", &json!({ "sessionId": "s", "extra": 1 })).is_err());
}

#[test]
fn everything_that_the_client_sends_fits_the_schema() {
    let folder = tempfile::tempdir().unwrap();
    let options = json!({ "configOptions": [
        { "id": "m", "name": "", "category": "model", "type": "select", "currentValue": "small", "options": [] },
        { "id": "fast", "name": "", "type": "boolean", "currentValue": true },
    ] });
    let capabilities = json!({ "loadSession": true, "mcpCapabilities": { "http": true }, "auth": { "logout": {} },
        "sessionCapabilities": { "list": {}, "delete": {}, "resume": {}, "close": {}, "additionalDirectories": {} } });
    let mut agent = script(json!({ "answers": {
        "initialize": { "agentCapabilities": capabilities, "authMethods": [{ "id": "key", "name": "" }], "novelty": 1 },
        "authenticate": {}, "logout": {}, "session/close": {}, "session/delete": {}, "session/list": { "sessions": [] },
        "session/new": options, "session/load": options, "session/resume": options, "session/set_config_option": options,
    } }));
    agent.steps = vec![
        Step::FsWrite {
            path: "a".into(),
            content: "x".into(),
        },
        Step::FsRead("a".into()),
        Step::permission("edit", "a"),
        request("terminal/create", json!({ "command": "make" })),
        on_first("terminal/kill"),
        Step::Terminal(vec!["make".into()]),
        request("_vendor/unknown", json!({})),
        Step::say("cancel me"),
        Step::Hang,
    ];
    let (from_agent, to_agent) = agent.spawn().unwrap();
    let (heard, said, (spoke, has_spoken)) =
        (Arc::default(), Arc::default(), std::sync::mpsc::channel());
    let client = builder()
        .files(PretendFiles)
        .terminals(Pretend::default())
        .permissions(Policy::new(Mode::AllowAll))
        .on_update(move |note| {
            stockade_acp::message_text(&note.update)
                .iter()
                .for_each(|_| spoke.send(()).unwrap())
        })
        .connect(
            Tap(from_agent, Arc::clone(&heard)),
            Tap(to_agent, Arc::clone(&said)),
        )
        .unwrap();
    client.authenticate("key").unwrap();
    let mut config = SessionConfig::new(folder.path())
        .mcp_http("s", "http://127.0.0.1:1", [("a", "b")])
        .mcp_server(McpServer::Stdio(McpServerStdio::new("t", "/bin/t")))
        .mode("default");
    config.meta.insert("k".into(), json!(1));
    config.model = Some("small".into());
    config.options.push(("fast".into(), true.into()));
    let session = client.open_session(&config).unwrap();
    std::thread::scope(|scope| {
        let turn = scope.spawn(|| client.prompt(&session, "go"));
        has_spoken.recv_timeout(PATIENCE).unwrap();
        client.cancel(&session);
        assert_eq!(turn.join().unwrap().unwrap(), StopReason::Cancelled);
    });
    client.load_session(session.id(), &config).unwrap();
    client.resume_session(session.id(), &config).unwrap();

    let method = |message: &Value| message["method"].as_str().map(str::to_owned);
    let asked: HashMap<_, _> = messages(&heard)
        .iter()
        .filter_map(|ask| Some((ask["id"].as_i64()?, method(ask)?)))
        .collect();
    let mut checked = BTreeSet::new();
    for message in messages(&said) {
        let (method, value) = match (method(&message), message.get("error")) {
            (Some(method), _) => (method, &message["params"]),
            (None, Some(error)) => ("error".to_owned(), error),
            (None, None) => (
                asked[&message["id"].as_i64().unwrap()].clone(),
                &message["result"],
            ),
        };
        assert_eq!(
            (&message["jsonrpc"], conforms(&method, value)),
            (&json!("2.0"), Ok(())),
            "{message}"
        );
        checked.insert(method);
    }
    assert_eq!(checked.len(), 18, "{checked:?}");
    messages(&heard)
        .iter()
        .filter(|note| note["method"] == "session/update")
        .for_each(|note| {
            assert_eq!(conforms("session/update", &note["params"]), Ok(()));
        });
}

#[test]
fn what_the_agent_does_not_offer_is_not_sent() {
    let methods = json!([{ "id": "tui", "name": "", "type": "terminal" }]);
    let answers = json!({ "initialize": { "agentCapabilities": {}, "authMethods": methods }, "authenticate": {} });
    let client = connect(builder(), script(json!({ "answers": answers }))).unwrap();
    let config = SessionConfig::new("/ws");
    let mut session = client.open_session(&config).unwrap();
    for result in [
        client.authenticate("tui"),
        client.load_session(session.id(), &config).map(drop),
        client.set_model(&mut session, "small"),
        client.set_option(&mut session, "fast", true),
        client
            .prompt_blocks(
                &session,
                vec![ContentBlock::Image(ImageContent::new("", "image/png"))],
            )
            .map(drop),
    ] {
        assert!(matches!(result, Err(Error::Unsupported(_))), "{result:?}");
    }
    assert!(matches!(
        client.request("session/set_mode", &json!({})),
        Err(Error::Usage(_))
    ));
}

#[test]
fn unknown_updates_and_notifications_are_passed_over() {
    let reordered = r#"{"params":{"update":{"title":"","toolCallId":"t","status":"completed","rawOutput":7,"sessionUpdate":"tool_call"},"sessionId":"scripted-1"},"extra":1,"method":"session\/update","jsonrpc":"2.0"}"#;
    let steps = [
        Step::Update(json!({ "sessionUpdate": "from_the_future" })),
        Step::Raw("{\"jsonrpc\":\"2.0\",\"method\":\"auth/status_update\"}\n".into()),
        Step::Raw(format!("{reordered}\r\n")),
    ];
    assert_eq!(turn(builder(), "/ws".as_ref(), steps), [Ok(json!(7))]);
}

#[test]
fn answers_find_their_requests_in_any_order() {
    let mut connection = connection(stockade_acp::Limits::default());
    let tickets = [(); 2].map(|()| connection.request("_slow", &json!({})).unwrap());
    connection.cancel(tickets[0]).unwrap();
    let sent = sent(&mut connection);
    assert_eq!(conforms("$/cancel_request", &sent[2]["params"]), Ok(()));
    assert_eq!(sent[2]["params"]["requestId"], sent[0]["id"]);
    for index in [1, 0] {
        let event = feed(
            &mut connection,
            json!({ "id": sent[index]["id"], "result": null }),
        )
        .unwrap();
        assert!(
            matches!(event, Some(stockade_acp::connection::Event::Reply(ticket, Ok(_))) if ticket == tickets[index])
        );
    }
}

#[test]
fn agent_mode_reported_between_turns_holds_back_the_next_until_it_is_set() {
    let mut connection = connection(stockade_acp::Limits::default());
    connection.forbid_mode("auto");
    let update = json!({ "sessionUpdate": "current_mode_update", "currentModeId": "auto" });
    feed(
        &mut connection,
        json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }),
    )
    .unwrap();
    let in_session = json!({ "sessionId": "s" });
    assert!(matches!(
        connection.request("session/prompt", &in_session),
        Err(Error::Mode { .. })
    ));
    connection.request("session/set_mode", &in_session).unwrap();
    let id = sent(&mut connection)[0]["id"].take();
    feed(&mut connection, json!({ "id": id, "result": {} })).unwrap();
    connection.request("session/prompt", &in_session).unwrap();
}
