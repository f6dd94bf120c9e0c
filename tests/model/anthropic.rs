//! Anthropic's Messages API.

use hyper::HeaderMap;
use serde_json::{Value, json};

use super::{Dialect, Reply, Request, Step, key, list, refusal, text};

pub(super) struct Messages;

impl Dialect for Messages {
    fn read(&self, path: &str, headers: &HeaderMap, body: &Value) -> Option<Request> {
        let blocks = list(&body["messages"]).flat_map(|message| list(&message["content"]));
        path.ends_with("/v1/messages").then(|| Request {
            key: key(headers, "x-api-key"),
            model: text(&body["model"]),
            text: body.to_string(),
            tools: list(&body["tools"])
                .map(|tool| text(&tool["name"]))
                .collect(),
            results: blocks
                .filter(|block| block["type"] == "tool_result")
                .map(|block| text(&block["content"]))
                .collect(),
        })
    }

    fn write(&self, step: &Step, index: usize, body: &Value) -> Reply {
        let (block, field, empty, delta, stop_reason) = match step {
            Step::Refuse(status) => return refusal(*status),
            Step::Say(text) => (
                json!({"type": "text", "text": text}),
                "text",
                json!(""),
                json!({"type": "text_delta", "text": text}),
                "end_turn",
            ),
            Step::Call(name, input) => (
                json!({"type": "tool_use", "id": format!("toolu_step{index}"), "name": name, "input": input}),
                "input",
                json!({}),
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                "tool_use",
            ),
        };
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let message = |content: Value, stop_reason: Option<&str>| {
            json!({
                "type": "message",
                "id": format!("msg_step{index}"),
                "role": "assistant",
                "model": body["model"],
                "content": content,
                "stop_reason": stop_reason,
                "usage": usage,
            })
        };
        if body["stream"] != true {
            return Reply::Json(200, message(json!([block]), Some(stop_reason)));
        }
        let mut opening = block;
        opening[field] = empty;
        Reply::Events(vec![
            json!({"type": "message_start", "message": message(json!([]), None)}),
            json!({"type": "content_block_start", "index": 0, "content_block": opening}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ])
    }
}
