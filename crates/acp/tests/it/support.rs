use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};
use stockade_acp::connection::{Connection, Event};
use stockade_acp::testing::{Script, Step};
use stockade_acp::{Client, ClientBuilder, Limits, SessionConfig};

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
