//! What Bedrock and Vertex put around a model: its name in the path, Amazon's signature and its event stream.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::http::request::Parts;
use ring::{digest, hmac};
use serde_json::{Value, json};

use super::{AWS_SECRET, Dialect, Reply, Request, Step, key, list, refusal, text};

/// If the path is a cloud's for Anthropic's Messages, puts what it says back into the body.
pub(super) fn as_messages(path: &str, body: &mut Value) -> Option<&'static str> {
    let (model, call) = match path.split_once("/publishers/anthropic/models/") {
        Some((_, call)) => call.split_once(':')?,
        None => path.strip_prefix("/model/")?.split_once("/invoke")?,
    };
    body["model"] = model.into();
    body["stream"] = call.contains("stream").into();
    Some("/v1/messages")
}

pub(super) fn chunk(event: &Value) -> Vec<u8> {
    frame(
        "chunk",
        &json!({"bytes": STANDARD.encode(event.to_string())}),
    )
}

pub(super) fn frame(name: &str, payload: &Value) -> Vec<u8> {
    let header = |(name, value): (&str, &str)| {
        let lengths = ([name.len() as u8], [7, 0, value.len() as u8]);
        [&lengths.0, name.as_bytes(), &lengths.1, value.as_bytes()].concat()
    };
    let headers = [
        (":event-type", name),
        (":content-type", "application/json"),
        (":message-type", "event"),
    ];
    let (headers, payload) = (headers.map(header).concat(), payload.to_string());
    let checked = |bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        [&bytes[..], &crc.sum().to_be_bytes()].concat()
    };
    let lengths = [headers.len() + payload.len() + 16, headers.len()];
    let prelude = checked(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    checked([prelude, headers, payload.into()].concat())
}

/// Whether a request is signed, and not by [`AWS_SECRET`] over all that arrived.
pub(super) fn is_badly_signed(head: &Parts, body: &[u8]) -> bool {
    let header = |name: &str| {
        head.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    };
    let Some(fields) = header("authorization").strip_prefix("AWS4-HMAC-SHA256 ") else {
        return false;
    };
    let fields = Vec::from_iter(
        fields
            .split(", ")
            .map(|field| field.split_once('=').unwrap().1),
    );
    let (scope, names) = (fields[0].split_once('/').unwrap().1, fields[1]);
    let hash = |bytes: &[u8]| hex::encode(digest::digest(&digest::SHA256, bytes));
    let mut query = Vec::from_iter(head.uri.query().unwrap_or_default().split('&'));
    query.sort_unstable();
    let canonical = format!(
        "{}\n{}\n{}\n{}\n{names}\n{}",
        head.method,
        head.uri.path().replace('%', "%25").replace(':', "%3A"),
        query.join("&"),
        String::from_iter(
            names
                .split(';')
                .map(|name| format!("{name}:{}\n", header(name)))
        ),
        hash(body)
    );
    let text = [
        "AWS4-HMAC-SHA256",
        header("x-amz-date"),
        scope,
        &hash(canonical.as_bytes()),
    ]
    .join("\n");
    let mut signature = format!("AWS4{AWS_SECRET}").into_bytes();
    for part in scope.split('/').chain([&*text]) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &signature);
        signature = hmac::sign(&key, part.as_bytes()).as_ref().into();
    }
    let mut sent = head.headers.keys().map(|name| name.as_str());
    hex::encode(signature) != fields[2]
        || sent.any(|name| (name == "host" || name.starts_with("x-amz-")) && !names.contains(name))
}

/// Bedrock's own API for every model.
pub(super) struct Converse;

impl Dialect for Converse {
    fn read(&self, path: &str, headers: &HeaderMap, body: &Value) -> Option<Request> {
        let model = path
            .strip_prefix("/model/")?
            .strip_suffix("/converse-stream")?;
        let blocks = list(&body["messages"]).flat_map(|message| list(&message["content"]));
        Some(Request {
            key: key(headers, "authorization"),
            tools: list(&body["toolConfig"]["tools"])
                .map(|tool| text(&tool["toolSpec"]["name"]))
                .collect(),
            results: blocks
                .filter_map(|block| Some(text(&block.get("toolResult")?["content"])))
                .collect(),
            model: model.to_owned(),
            text: body.to_string(),
        })
    }

    fn write(&self, step: &Step, index: usize, _body: &Value) -> Reply {
        let (start, delta, reason) = match step {
            Step::Refuse(status) => return refusal(*status),
            Step::Say(words) => (json!({}), json!({"text": words}), "end_turn"),
            Step::Call(name, input) => (
                json!({"toolUse": {"toolUseId": format!("step{index}"), "name": name}}),
                json!({"toolUse": {"input": input.to_string()}}),
                "tool_use",
            ),
        };
        let usage = json!({"inputTokens": 1, "outputTokens": 1, "totalTokens": 2});
        let frames = [
            frame("messageStart", &json!({"role": "assistant"})),
            frame(
                "contentBlockStart",
                &json!({"contentBlockIndex": 0, "start": start}),
            ),
            frame(
                "contentBlockDelta",
                &json!({"contentBlockIndex": 0, "delta": delta}),
            ),
            frame("contentBlockStop", &json!({"contentBlockIndex": 0})),
            frame("messageStop", &json!({"stopReason": reason})),
            frame(
                "metadata",
                &json!({"usage": usage, "metrics": {"latencyMs": 1}}),
            ),
        ];
        Reply::Frames(frames.concat())
    }
}
