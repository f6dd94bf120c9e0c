//! What the tests of ACP share. The crates that build on this one reach the file through a link.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};
use stockade_acp::connection::{Connection, Event};
use stockade_acp::schema::{CreateTerminalRequest, TerminalExitStatus, TerminalOutputResponse};
use stockade_acp::{
    Client, ClientBuilder, Files, Limits, ServiceError, SessionConfig, Terminal, Terminals,
};
use stockade_scripted_agent::{Script, Step};

/// Long enough for any machine. Only a failing test waits it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// The updates that a client has received, as JSON.
#[derive(Clone, Default)]
pub(crate) struct Updates(Arc<Mutex<Vec<Value>>>);

impl Updates {
    pub(crate) fn watch(&self, builder: ClientBuilder) -> ClientBuilder {
        let seen = self.0.clone();
        builder.on_update(move |note| seen.lock().unwrap().push(json!(note.update)))
    }

    pub(crate) fn all(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn text(&self) -> String {
        self.all()
            .iter()
            .filter_map(|update| update["content"]["text"].as_str())
            .collect()
    }

    pub(crate) fn results(&self) -> Vec<Result<Value, Value>> {
        results(&self.all())
    }
}

/// The result of each scripted step.
pub(crate) fn results(updates: &[Value]) -> Vec<Result<Value, Value>> {
    let result = |update: &Value| match update["status"].as_str()? {
        "completed" => Some(Ok(update["rawOutput"].clone())),
        "failed" => Some(Err(update["rawOutput"].clone())),
        _ => None,
    };
    updates.iter().filter_map(result).collect()
}

pub(crate) fn script(json: Value) -> Script {
    serde_json::from_value(json).unwrap()
}

pub(crate) fn request(method: &str, params: Value) -> Step {
    Step::Request {
        method: method.into(),
        params,
    }
}

pub(crate) fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    (limits.turn, limits.control, limits.grace) = (PATIENCE, PATIENCE, PATIENCE);
    change(&mut limits);
    limits
}

pub(crate) fn builder() -> ClientBuilder {
    Client::builder().limits(limits(|_| {}))
}

pub(crate) fn connect(builder: ClientBuilder, script: Script) -> stockade_acp::Result<Client> {
    let (from_agent, to_agent) = script.spawn().unwrap();
    builder.connect(from_agent, to_agent)
}

/// Runs one turn, and gives each step's result.
pub(crate) fn turn(
    builder: ClientBuilder,
    cwd: &Path,
    steps: impl IntoIterator<Item = Step>,
) -> Vec<Result<Value, Value>> {
    let updates = Updates::default();
    let client = connect(updates.watch(builder), Script::new(steps)).unwrap();
    client
        .prompt(
            &client.open_session(&SessionConfig::new(cwd)).unwrap(),
            "go",
        )
        .unwrap();
    updates.results()
}

/// A state machine with the conversation `s` open.
pub(crate) fn connection(limits: Limits) -> Connection {
    let mut connection = Connection::new(limits);
    connection.request("session/new", &json!({})).unwrap();
    feed(
        &mut connection,
        json!({ "id": 1, "result": { "sessionId": "s" } }),
    )
    .unwrap();
    sent(&mut connection);
    connection
}

pub(crate) fn feed(
    connection: &mut Connection,
    mut message: Value,
) -> stockade_acp::Result<Option<Event>> {
    message["jsonrpc"] = json!("2.0");
    connection.receive(message.to_string().as_bytes())
}

pub(crate) fn sent(connection: &mut Connection) -> Vec<Value> {
    let output = connection.take_output();
    connection.take_output();
    output
        .lines()
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

/// Serves HTTP on loopback. Gives its URL, and each request's head and JSON body.
pub(crate) fn http_server(
    respond: impl Fn(&str, &Value) -> (&'static str, String) + Send + 'static,
) -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (seen, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            stream.read_exact(&mut body).unwrap();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let (status, answer) = respond(&head, &body);
            let _ = seen.send((head, body));
            let length = answer.len();
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{answer}"
            );
        }
    });
    (url, requests)
}

pub(crate) fn allowed(builder: ClientBuilder, steps: impl IntoIterator<Item = Step>) -> Vec<bool> {
    let chose_allow = |result: &Result<Value, Value>| {
        result
            .as_ref()
            .is_ok_and(|answer| answer["outcome"]["optionId"] == "allow")
    };
    turn(builder, "/ws".as_ref(), steps)
        .iter()
        .map(chose_allow)
        .collect()
}

pub(crate) const HOSTILE: &str = "a\x1b]0;t\x07\u{9b}2J\rb\x08\u{202e}c\u{2066}\x7f";

pub(crate) fn assert_inert(text: &str) {
    assert!(text.contains("\\u{1b}]0;t"), "{text:?}");
    assert!(
        text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
        "{text:?}"
    );
}

/// Terminals that run nothing, and count how often they are killed.
#[derive(Clone, Default)]
pub(crate) struct Pretend(pub(crate) Arc<AtomicUsize>);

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

/// Folders of these names in a scratch folder, by their canonical paths.
pub(crate) fn folders<const N: usize>(names: [&str; N]) -> (tempfile::TempDir, [PathBuf; N]) {
    let scratch = tempfile::tempdir().unwrap();
    let paths = names.map(|name| scratch.path().canonicalize().unwrap().join(name));
    paths.iter().try_for_each(std::fs::create_dir).unwrap();
    (scratch, paths)
}

pub(crate) fn create_terminal() -> Step {
    request("terminal/create", json!({ "command": "make" }))
}

/// Files that all hold one line, and that take every write.
pub(crate) struct PretendFiles;

impl Files for PretendFiles {
    fn read(&self, _: &Path) -> Result<String, ServiceError> {
        Ok("text\n".into())
    }

    fn write(&self, _: &Path, _: &str) -> Result<(), ServiceError> {
        Ok(())
    }
}
