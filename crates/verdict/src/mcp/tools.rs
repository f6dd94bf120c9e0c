//! The tools that a node offers its agent.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::{SERVER_NAME, SUBMIT_VERDICT};
use crate::Authorized;

pub(super) struct Tools(pub(super) Authorized);

impl Tools {
    fn submit_verdict_tool(&self) -> Tool {
        let mut properties = json!({
            "done": {"type": "boolean", "description": "true if the task is complete, false if it is not"},
            "report": {"type": "string", "description": "What you did, and what remains"},
            "evidence": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Paths of existing workspace files that support the report",
            },
        });
        let targets = self.0.targets();
        if !targets.is_empty() {
            properties["items"] = json!({
                "type": "array",
                "description": "One judgement for each assertion that you were given",
                "items": {
                    "type": "object",
                    "properties": {"id": {"type": "string", "enum": targets}, "passed": {"type": "boolean"}},
                    "required": ["id", "passed"],
                },
            });
        }
        let schema = JsonObject::from_iter([
            ("type".to_owned(), json!("object")),
            ("properties".to_owned(), properties),
            ("required".to_owned(), json!(["done", "report"])),
        ]);
        let description = "Report whether the task is done. Call this once, as your last action: \
                           an accepted verdict cannot be changed.";
        Tool::new(SUBMIT_VERDICT, description, schema)
    }

    fn submit_verdict(&self, arguments: JsonObject) -> Result<(), String> {
        let verdict = serde_json::from_value(Value::Object(arguments)).map_err(|error| {
            format!("that is not a verdict: {error}; correct it and submit again")
        })?;
        self.0
            .submit(verdict)
            .map_err(|rejection| rejection.to_string())
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![
            self.submit_verdict_tool(),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != SUBMIT_VERDICT {
            return Err(ErrorData::invalid_params(
                format!("no such tool; call {SUBMIT_VERDICT}"),
                None,
            ));
        }
        // A tool error, unlike a protocol error, reaches the model, which can then correct itself.
        let result = match self.submit_verdict(request.arguments.unwrap_or_default()) {
            Ok(()) => CallToolResult::success(vec![ContentBlock::text(
                "Verdict recorded. End your turn now.",
            )]),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
        };
        Ok(result.into())
    }
}
