//! A model provider on loopback that plays a fixed script, so that a real agent can finish a turn
//! with no network and no key.
//!
//! The server keeps no state between requests: a conversation that holds N tool results gets step
//! N. Retries and an agent's side requests therefore cannot shift the script. Each wire format is
//! a [`Dialect`] in a file of its own, listed in [`DIALECTS`].

#![allow(dead_code, reason = "each test program uses its own part")]

mod anthropic;
mod clouds;
mod gemini;
mod openai;

use std::sync::{Arc, Mutex, OnceLock};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

const DIALECTS: &[&dyn Dialect] = &[
    &anthropic::Messages,
    &openai::Responses,
    &gemini::GenerateContent,
    &clouds::Converse,
];

/// A request that is signed as AWS wants must be signed with this.
pub(crate) const AWS_SECRET: &str = "decoy/secret+of-the-scripted-model";

/// One thing that the model does.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// Calls the offered tool of this name, with or without an MCP server's prefix.
    Call(String, Value),
    /// Says this and ends the turn.
    Say(String),
    /// Answers with this HTTP status.
    Refuse(u16),
}

impl Step {
    pub(crate) fn call(tool: &str, input: Value) -> Self {
        Self::Call(tool.to_owned(), input)
    }
}

/// A request for inference, reduced to what all providers share.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// The credential that came with it.
    pub(crate) key: Option<String>,
    /// The names of the tools that the model was offered.
    pub(crate) tools: Vec<String>,
    /// The results of the tool calls so far, as text.
    pub(crate) results: Vec<String>,
    /// The model that was asked for.
    pub(crate) model: String,
    /// The whole body.
    pub(crate) text: String,
}

enum Reply {
    Json(u16, Value),
    /// Server-sent events, each named by its `type` if it has one.
    Events(Vec<Value>),
    /// Amazon's event stream.
    Frames(Vec<u8>),
}

/// One provider's wire format.
trait Dialect: Sync {
    /// Reads a request for inference, or returns `None` if the path is not this provider's.
    fn read(&self, path: &str, headers: &HeaderMap, body: &Value) -> Option<Request>;
    /// Writes step number `index` as the answer to `body`.
    fn write(&self, step: &Step, index: usize, body: &Value) -> Reply;
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Content is either a string or a list of blocks.
fn text(content: &Value) -> String {
    content
        .as_str()
        .into_iter()
        .chain(list(content).filter_map(|block| block["text"].as_str()))
        .collect()
}

/// The key in the provider's own header, else the bearer token or the signature.
fn key(headers: &HeaderMap, own: &str) -> Option<String> {
    let header = |name| headers.get(name)?.to_str().ok();
    let key = header(own).or_else(|| header("authorization"))?;
    Some(key.trim_start_matches("Bearer ").to_owned())
}

fn refusal(status: u16) -> Reply {
    let error = json!({"type": "invalid_request_error", "code": status, "message": "the script refuses this request\x1b[2J"});
    Reply::Json(status, json!({"type": "error", "error": error}))
}

struct Script {
    steps: Vec<Step>,
    requests: Mutex<Vec<Request>>,
    paths: Mutex<Vec<String>>,
    unwelcome: OnceLock<&'static str>,
}

impl Script {
    fn step_for(&self, request: &Request) -> Step {
        if self
            .unwelcome
            .get()
            .is_some_and(|words| request.text.contains(words))
        {
            return Step::Refuse(404);
        }
        match self
            .steps
            .get(request.results.len())
            .filter(|_| !is_errand(request))
        {
            None => Step::Say("Done.".into()),
            Some(Step::Call(name, input)) => {
                let offered = request
                    .tools
                    .iter()
                    .find(|tool| *tool == name || tool.ends_with(&format!("_{name}")));
                match offered {
                    Some(tool) => Step::call(tool, input.clone()),
                    None => Step::Say(format!("I was not offered {name}.")),
                }
            }
            Some(step) => step.clone(),
        }
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
    ) -> hyper::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let bytes = body.collect().await?.to_bytes();
        if clouds::is_badly_signed(&head, &bytes) {
            let refusal = Response::builder().status(403);
            return Ok(refusal.body("the signature does not match".into()).unwrap());
        }
        let mut body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let asked = head.uri.path();
        self.paths.lock().unwrap().push(asked.into());
        let path = clouds::as_messages(asked, &mut body).unwrap_or(asked);
        let reply = DIALECTS.iter().find_map(|dialect| {
            let request = dialect.read(path, &head.headers, &body)?;
            let reply = dialect.write(&self.step_for(&request), request.results.len(), &body);
            self.requests.lock().unwrap().push(request);
            Some(reply)
        });
        let frames = "application/vnd.amazon.eventstream";
        let (status, kind, text): (_, _, Vec<u8>) = match reply {
            None => (404, "application/json", "{}".into()),
            Some(Reply::Json(status, value)) => {
                (status, "application/json", value.to_string().into())
            }
            Some(Reply::Events(events)) if asked.starts_with("/model/") => {
                (200, frames, events.iter().flat_map(clouds::chunk).collect())
            }
            Some(Reply::Events(events)) => {
                let text = String::from_iter(events.iter().map(event));
                (200, "text/event-stream", text.into())
            }
            Some(Reply::Frames(bytes)) => (200, frames, bytes),
        };
        Ok(Response::builder()
            .status(status)
            .header("content-type", kind)
            .body(text.into())
            .unwrap())
    }
}

fn event(data: &Value) -> String {
    let name = data["type"]
        .as_str()
        .map(|name| format!("event: {name}\n"))
        .unwrap_or_default();
    format!("{name}data: {data}\n\n")
}

/// A running server. It stops when dropped.
pub(crate) struct Model {
    pub(crate) port: u16,
    script: Arc<Script>,
    _runtime: Runtime,
}

impl Model {
    pub(crate) fn start(steps: impl Into<Vec<Step>>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let script = Arc::new(Script {
            steps: steps.into(),
            requests: Mutex::default(),
            paths: Mutex::default(),
            unwelcome: OnceLock::new(),
        });
        let served = Arc::clone(&script);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let script = Arc::clone(&served);
                tokio::spawn(async move {
                    let service = service_fn(|request| script.answer(request));
                    let _ = http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .await;
                });
            }
        });
        Self {
            port,
            script,
            _runtime: runtime,
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Answers 404 to each request that has these words.
    pub(crate) fn refuse_containing(&self, words: &'static str) {
        self.script.unwelcome.set(words).unwrap();
    }

    /// The path of every request so far.
    pub(crate) fn paths(&self) -> Vec<String> {
        self.script.paths.lock().unwrap().clone()
    }

    /// Every request for inference so far.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.script.requests.lock().unwrap().clone()
    }

    /// The last request that offered tools, which holds the whole conversation.
    pub(crate) fn conversation(&self) -> Request {
        let requests = self.script.requests.lock().unwrap();
        requests
            .iter()
            .rfind(|request| !is_errand(request))
            .expect("the agent never reached the model")
            .clone()
    }
}

/// Whether a request is beside the conversation, as one for its title is. Codex asks for that with all its tools.
fn is_errand(request: &Request) -> bool {
    request.tools.is_empty() || request.text.contains("User's first message:")
}
