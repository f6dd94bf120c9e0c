//! Enough of an MCP client, over streamable HTTP, to call one tool.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::{Value, json};

use super::agent::Outcome;

const VERSION: &str = "2025-06-18";

pub(super) fn call(server: &Value, tool: &str, arguments: &Value) -> Outcome {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(60)));
    let mut peer = Peer {
        http: config.build().new_agent(),
        server,
        session: None,
    };
    let client = json!({ "name": "scripted", "version": env!("CARGO_PKG_VERSION") });
    peer.post(
        Some(1),
        "initialize",
        json!({ "protocolVersion": VERSION, "capabilities": {}, "clientInfo": client }),
    )?;
    peer.post(None, "notifications/initialized", json!({}))?;
    let result = peer.post(
        Some(2),
        "tools/call",
        json!({ "name": tool, "arguments": arguments }),
    )?;
    if result["isError"] == true {
        Err(result)
    } else {
        Ok(result)
    }
}

struct Peer<'a> {
    http: ureq::Agent,
    server: &'a Value,
    session: Option<ureq::http::HeaderValue>,
}

impl Peer<'_> {
    fn post(&mut self, id: Option<u64>, method: &str, params: Value) -> Outcome {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut request = (self.http.post(text(&self.server["url"])))
            .content_type("application/json")
            .header("Accept", "application/json, text/event-stream")
            .header("MCP-Protocol-Version", VERSION);
        for header in self.server["headers"].as_array().into_iter().flatten() {
            request = request.header(text(&header["name"]), text(&header["value"]));
        }
        if let Some(session) = &self.session {
            request = request.header("Mcp-Session-Id", session);
        }
        let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        if let Some(id) = id {
            message["id"] = json!(id);
        }
        let failed = |error: &dyn std::fmt::Display| json!(format!("{method}: {error}"));
        let response = request
            .send(message.to_string())
            .map_err(|error| failed(&error))?;
        if let Some(session) = response.headers().get("Mcp-Session-Id") {
            self.session = Some(session.clone());
        }
        let Some(id) = id else { return Ok(Value::Null) };
        let streams = response.body().mime_type() == Some("text/event-stream");
        let body = BufReader::new(response.into_body().into_reader());
        let answer: Value = if streams {
            (body.lines().map_while(Result::ok))
                .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok())
                .find(|event| event["id"] == id)
                .ok_or_else(|| failed(&"the stream ended without an answer"))?
        } else {
            serde_json::from_reader(body).map_err(|error| failed(&error))?
        };
        answer
            .get("result")
            .cloned()
            .ok_or_else(|| answer["error"].clone())
    }
}
