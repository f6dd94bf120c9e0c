//! OpenAI's Responses API.

use hyper::HeaderMap;
use serde_json::{Value, json};

use super::{Dialect, Reply, Request, Step, key, list, refusal, text};

pub(super) struct Responses;

/// Each tool's name, after that of its namespace if it has one. Tools may be listed among the input too.
fn tools(body: &Value) -> Vec<(Option<String>, String)> {
    let offered =
        list(&body["tools"]).chain(list(&body["input"]).flat_map(|item| list(&item["tools"])));
    let members = |tool: &Value| match tool["type"].as_str() {
        Some("namespace") => list(&tool["tools"])
            .map(|member| (Some(text(&tool["name"])), text(&member["name"])))
            .collect(),
        _ => vec![(None, text(&tool["name"]))],
    };
    offered.flat_map(members).collect()
}

impl Dialect for Responses {
    fn read(&self, path: &str, headers: &HeaderMap, body: &Value) -> Option<Request> {
        let outputs = list(&body["input"]).filter(|item| text(&item["type"]).ends_with("_output"));
        path.ends_with("/v1/responses").then(|| Request {
            key: key(headers, "api-key"),
            tools: tools(body).into_iter().map(|(_, name)| name).collect(),
            results: outputs.map(|item| text(&item["output"])).collect(),
            model: text(&body["model"]),
            text: body.to_string(),
        })
    }

    fn write(&self, step: &Step, index: usize, body: &Value) -> Reply {
        let id = format!("item_step{index}");
        let (opening, delta, item) = match step {
            Step::Refuse(status) => return refusal(*status),
            Step::Say(words) => {
                let message = |content| json!({"type": "message", "id": id, "role": "assistant", "content": content});
                let delta = json!({"type": "response.output_text.delta", "item_id": id, "output_index": 0, "content_index": 0, "delta": words});
                (
                    message(json!([])),
                    Some(delta),
                    message(json!([{"type": "output_text", "text": words, "annotations": []}])),
                )
            }
            Step::Call(name, input) => {
                // A tool whose input is plain text is a custom one.
                let mut call = match input {
                    Value::String(_) => json!({"type": "custom_tool_call", "input": input}),
                    _ => json!({"type": "function_call", "arguments": input.to_string()}),
                };
                let namespace = tools(body)
                    .into_iter()
                    .find(|(_, offered)| offered == name)
                    .and_then(|(namespace, _)| namespace);
                let fields = [
                    ("id", id),
                    ("call_id", format!("call_step{index}")),
                    ("name", name.clone()),
                    ("status", "completed".into()),
                ];
                fields
                    .into_iter()
                    .chain(namespace.map(|namespace| ("namespace", namespace)))
                    .for_each(|(field, value)| call[field] = value.into());
                (call.clone(), None, call)
            }
        };
        let response = json!({"id": format!("resp_step{index}"), "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}});
        let mut events = vec![
            json!({"type": "response.created", "response": {"id": response["id"]}}),
            json!({"type": "response.output_item.added", "output_index": 0, "item": opening}),
        ];
        events.extend(delta);
        events.push(json!({"type": "response.output_item.done", "output_index": 0, "item": item}));
        events.push(json!({"type": "response.completed", "response": response}));
        Reply::Events(events)
    }
}
