//! Gemini's `streamGenerateContent`.

use hyper::HeaderMap;
use serde_json::{Value, json};

use super::{Dialect, Reply, Request, Step, key, list, refusal, text};

pub(super) struct GenerateContent;

impl Dialect for GenerateContent {
    fn read(&self, path: &str, headers: &HeaderMap, body: &Value) -> Option<Request> {
        let model = path
            .strip_suffix(":streamGenerateContent")?
            .rsplit('/')
            .next()?;
        let declared = list(&body["tools"]).flat_map(|group| list(&group["functionDeclarations"]));
        let parts = list(&body["contents"]).flat_map(|content| list(&content["parts"]));
        Some(Request {
            key: key(headers, "x-goog-api-key"),
            tools: declared.map(|tool| text(&tool["name"])).collect(),
            results: parts
                .filter_map(|part| part.get("functionResponse"))
                .map(|result| result["response"].to_string())
                .collect(),
            model: model.to_owned(),
            text: body.to_string(),
        })
    }

    fn write(&self, step: &Step, _index: usize, _body: &Value) -> Reply {
        let part = match step {
            Step::Refuse(status) => return refusal(*status),
            Step::Say(words) => json!({"text": words}),
            Step::Call(name, input) => json!({"functionCall": {"name": name, "args": input}}),
        };
        Reply::Events(vec![json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
        })])
    }
}
