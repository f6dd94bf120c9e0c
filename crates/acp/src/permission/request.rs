use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Decision;
use crate::message::{invalid_params, params};
use crate::schema::{
    self, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome, SessionId,
    ToolCall, ToolCallContent, ToolCallLocation, ToolCallUpdateFields, ToolKind,
};
use crate::tool_calls::ToolCalls;

/// The keys under which agents put a file's path in a tool's input.
const PATH_KEYS: [&str; 5] = ["file_path", "filePath", "filepath", "notebook_path", "path"];

/// A permission request, joined with what the agent said earlier about the same tool call.
#[derive(Debug)]
pub struct Request {
    session: SessionId,
    call: ToolCall,
    options: Vec<PermissionOption>,
    readable: bool,
    /// The server and tool, where the agent program names them apart from anything that the model writes.
    mcp_tool: Option<(String, String)>,
    /// The memory of what was joined in.
    pub(crate) joined_weight: usize,
    withdrawn: Arc<AtomicBool>,
}

impl Request {
    /// A question from a tool layer of your own, with no ACP agent behind it.
    ///
    /// ```
    /// use stockade_acp::permission::{Decision, Mode, Permissions, Policy, Request};
    /// use stockade_acp::schema::ToolKind;
    ///
    /// let policy = Policy::new(Mode::AllowRead);
    /// let read = Request::new(ToolKind::Read, "Read the notes").with_path("/project/notes.txt");
    /// assert_eq!(policy.decide(&read), Decision::Allow);
    /// let run = Request::new(ToolKind::Execute, "Clean up").with_command("rm -r build");
    /// assert_eq!(policy.decide(&run), Decision::Deny);
    /// ```
    pub fn new(kind: ToolKind, title: impl Into<String>) -> Self {
        ToolCall::new("local", title).kind(kind).into()
    }

    /// Adds a path that the call touches.
    #[must_use]
    pub fn with_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.call.locations.push(ToolCallLocation::new(path));
        self
    }

    /// Sets the call's input to this command, which makes its [`kind`](Self::kind) `Execute`.
    #[must_use]
    pub fn with_command(mut self, command: impl Into<String>) -> Self {
        self.call.raw_input = Some(json!({ "command": command.into() }));
        self
    }

    pub(crate) fn parse(raw: &RawValue, tool_calls: &ToolCalls) -> Result<Self, schema::Error> {
        let json: Value = params(raw)?;
        let request = RequestPermissionRequest::deserialize(&json).map_err(invalid_params)?;
        let id = request.tool_call.tool_call_id;
        let (earlier, joined_weight) = tool_calls.get(&request.session_id, &id).unzip();
        let readable = nothing_was_dropped(&json["toolCall"], &request.tool_call.fields);
        let mcp_tool = mcp_tool(&json, earlier);
        let mut call = earlier.cloned().unwrap_or_else(|| ToolCall::new(id, ""));
        call.update(request.tool_call.fields);
        Ok(Self {
            session: request.session_id,
            call,
            options: request.options,
            readable,
            mcp_tool,
            joined_weight: joined_weight.unwrap_or(0),
            withdrawn: Arc::default(),
        })
    }

    /// The conversation.
    pub fn session(&self) -> &SessionId {
        &self.session
    }

    /// The tool call, as the agent describes it.
    pub fn tool_call(&self) -> &ToolCall {
        &self.call
    }

    /// The call's kind, or `None` when its kind, name, locations or content could not be read in full.
    ///
    /// A call whose input has a `command` is `Execute`: agents label a shell command by what it seems to do.
    pub fn kind(&self) -> Option<ToolKind> {
        let kind = self.command().map_or(self.call.kind, |_| ToolKind::Execute);
        self.readable.then_some(kind)
    }

    /// The `command` in the call's input: a line, or a list of words.
    pub fn command(&self) -> Option<&Value> {
        self.call
            .raw_input
            .as_ref()?
            .get("command")
            .filter(|command| !command.is_null())
    }

    /// Every path that the call names in its locations, its diffs or its input.
    pub fn paths(&self) -> Vec<&Path> {
        let located = self
            .call
            .locations
            .iter()
            .map(|location| location.path.as_path());
        let changed = self
            .call
            .content
            .iter()
            .filter_map(|content| match content {
                ToolCallContent::Diff(diff) => Some(diff.path.as_path()),
                _ => None,
            });
        let given = PATH_KEYS
            .iter()
            .filter_map(|key| self.call.raw_input.as_ref()?[key].as_str())
            .map(Path::new);
        let mut paths: Vec<_> = located.chain(changed).chain(given).collect();
        paths.sort_unstable();
        paths.dedup();
        paths
    }

    /// Whether this calls `tool` of the MCP server `server`.
    ///
    /// A title proves nothing, since a model picks it by naming a command or a file. This goes by what the agent
    /// program fills in: the call's `name` (`mcp__server__tool`), or the MCP markers of Codex and Gemini.
    pub(super) fn is_mcp_tool(&self, server: &str, tool: &str) -> bool {
        self.readable
            && match &self.mcp_tool {
                Some(named) => named.0 == server && named.1 == tool,
                None => self.call.name.as_deref() == Some(&format!("mcp__{server}__{tool}")),
            }
    }

    /// Whether nobody waits for the answer any more: the turn was cancelled, or the connection ended.
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(Ordering::Relaxed)
    }

    /// The flag behind [`is_withdrawn`](Self::is_withdrawn). Set it from any thread to withdraw the request.
    pub fn withdrawal(&self) -> Arc<AtomicBool> {
        self.withdrawn.clone()
    }

    /// The result that tells the agent `decision`.
    ///
    /// The option is chosen by its kind. `allow_always` is never chosen, because the agent would stop asking; a
    /// request without `allow_once` is denied. Without an option that rejects, the outcome is `cancelled`.
    pub fn answer(&self, decision: Decision) -> RequestPermissionResponse {
        let option = (decision == Decision::Allow)
            .then(|| self.option(PermissionOptionKind::AllowOnce))
            .flatten()
            .or_else(|| self.option(PermissionOptionKind::RejectOnce))
            .or_else(|| self.option(PermissionOptionKind::RejectAlways));
        let chosen = option.map(|option| SelectedPermissionOutcome::new(option.option_id.clone()));
        RequestPermissionResponse::new(chosen.map_or(
            RequestPermissionOutcome::Cancelled,
            RequestPermissionOutcome::Selected,
        ))
    }

    /// What choosing the option with this id amounts to.
    pub fn meaning(&self, chosen: Option<&str>) -> Decision {
        use PermissionOptionKind::{AllowAlways, AllowOnce};
        let allows = |option: &PermissionOption| {
            Some(&*option.option_id.0) == chosen && matches!(option.kind, AllowOnce | AllowAlways)
        };
        if self.options.iter().any(allows) {
            Decision::Allow
        } else {
            Decision::Deny
        }
    }

    pub(crate) fn can_be_allowed(&self) -> bool {
        self.option(PermissionOptionKind::AllowOnce).is_some()
    }

    /// Only the id goes back, so one that options of different kinds share is no answer.
    fn option(&self, kind: PermissionOptionKind) -> Option<&PermissionOption> {
        let chosen = self.options.iter().find(|option| option.kind == kind)?;
        self.options
            .iter()
            .all(|other| other.option_id != chosen.option_id || other.kind == kind)
            .then_some(chosen)
    }
}

/// As [`Request::new`], for a call with more to show, such as a diff.
impl From<ToolCall> for Request {
    fn from(call: ToolCall) -> Self {
        Self {
            session: SessionId::new("local"),
            call,
            options: vec![
                PermissionOption::new("allow", "Allow", PermissionOptionKind::AllowOnce),
                PermissionOption::new("deny", "Deny", PermissionOptionKind::RejectOnce),
            ],
            readable: true,
            mcp_tool: None,
            joined_weight: 0,
            withdrawn: Arc::default(),
        }
    }
}

/// The schema crate turns a field that it cannot read into a default, and skips such items of a list.
fn nothing_was_dropped(sent: &Value, read: &ToolCallUpdateFields) -> bool {
    let whole = |key: &str, count: Option<usize>| {
        sent[key].is_null() || count.is_some() && sent[key].as_array().map(Vec::len) == count
    };
    serde_json::to_value(read.kind).is_ok_and(|kind| kind == sent["kind"])
        && (sent["name"].is_null() || read.name.is_some())
        && whole("locations", read.locations.as_ref().map(Vec::len))
        && whole("content", read.content.as_ref().map(Vec::len))
}

fn mcp_tool(request: &Value, earlier: Option<&ToolCall>) -> Option<(String, String)> {
    let pair = |object: &Value, server: &str, tool: &str| {
        Some((
            object[server].as_str()?.to_owned(),
            object[tool].as_str()?.to_owned(),
        ))
    };
    // A model writes a tool's input, so `server` and `tool` in it count only beside Codex's marker.
    if request["_meta"]["is_mcp_tool_approval"] == true {
        return pair(earlier?.raw_input.as_ref()?, "server", "tool");
    }
    pair(
        &request["toolCall"]["_meta"]["gemini-cli"]["mcp"],
        "server_name",
        "tool_name",
    )
}
